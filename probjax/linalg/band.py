"""Cholesky's method on a band, a row at a time, with a window of the updates that are pending.

A band has shape (bandwidth + 1, row): its diagonals, from the main one outwards.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.runtime.joining import join, split
from probjax.runtime.scanning import Carry, Results, Rows, scan_in_blocks

# A window of up to this many entries is carried as scalars, which XLA keeps in registers.
_MOST_SCALARS = 32
_NUMBERS_A_BLOCK = 2**14  # Of the rows that one loop goes through.

Band = Array | list[Array]  # A narrow one is a list of its diagonals.
Scalars = list[list[Array]]


def eliminate(band: Array, columns: Array) -> tuple[Band, Array]:
    """Lᵀ as a band, for a `band` that is L Lᵀ; and L⁻¹ times `columns` of shape (column, row)."""
    width = len(band) - 1
    is_narrow = width * (width + len(columns)) <= _MOST_SCALARS
    # Outside the loop the roots are taken side by side, and no step waits for one.
    if not is_narrow:
        whole = _by_arrays(band, columns)
        upper, solved = split(whole * lax.rsqrt(whole[0]), [width + 1, len(columns)])
        return upper, solved
    rows = _by_scalars(_unstacked(band), _unstacked(columns))
    inverse_root = lax.rsqrt(rows[0])
    rows = [row * inverse_root for row in rows]
    return rows[: width + 1], join(rows[width + 1 :]).reshape(columns.shape)


def substitute(upper: Band, vector: Array) -> Array:
    """L⁻ᵀ times a vector."""
    return _recur(_multipliers(upper), vector / upper[0], reverse=True)


def substitute_forwards(upper: Band, vector: Array) -> Array:
    """L⁻¹ times a vector."""
    links = _multipliers(upper)
    if isinstance(links, list):
        links = [jnp.pad(link, (lag, 0))[:-lag] for lag, link in enumerate(links, 1)]
    else:
        # Read as rows that are one shorter, each diagonal lies one further on than the last.
        width, size = links.shape
        padded = jnp.pad(links, ((0, 0), (1, width))).ravel()
        links = padded[:-width].reshape(width, -1)[:, :size]
    return _recur(links, vector, reverse=False) / upper[0]


def invert(upper: Band) -> Array:
    """The band of (L Lᵀ)⁻¹. The window holds the inverse among the rows just after this one."""
    width = len(upper) - 1
    links = _multipliers(upper)

    def by_scalars(window: Scalars, row: list[Array]) -> tuple[Scalars, list[Array]]:
        beside = [-_dot(row[1:], line) for line in window]
        own = [row[0] - _dot(row[1:], beside), *beside]
        later = [[x, *line[:-1]] for x, line in zip(beside, window, strict=True)]
        return [own[:-1], *later[:-1]], own

    def by_arrays(window: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        beside = lax.optimization_barrier(-jnp.sum(window * row[1], axis=1))
        own = jnp.concatenate([(row[0] - jnp.sum(row[1] * beside))[None], beside])
        later = jnp.column_stack([beside[:-1], window[:-1, :-1]])
        return jnp.concatenate([own[None, :-1], later]), own

    if isinstance(links, list):
        nothing = [[jnp.zeros(())] * width] * width
        return jnp.stack(_sweep(by_scalars, nothing, [upper[0] ** -2, *links], reverse=True))
    return _sweep(by_arrays, jnp.zeros((width, width)), (upper[0] ** -2, links.T), reverse=True).T


def gram(width: int, vectors: Array) -> Array:
    """The band of V Vᵀ, for V of shape (row, column)."""
    padded = jnp.pad(vectors, ((0, width), (0, 0)))

    def diagonal(lag: Array) -> Array:
        return jnp.sum(vectors * lax.dynamic_slice_in_dim(padded, lag, len(vectors)), axis=1)

    return lax.map(diagonal, jnp.arange(width + 1))


def _multipliers(upper: Band) -> Band:
    """The other diagonals, over the main one."""
    if isinstance(upper, list):
        return [diagonal / upper[0] for diagonal in upper[1:]]
    return upper[1:] / upper[0]


def _recur(links: Band, values: Array, reverse: bool) -> Array:
    """Each result is its value, less its links times the results just before, nearest first."""

    def by_scalars(last: list[Array], row: list[Array]) -> tuple[list[Array], Array]:
        value = row[0] - _dot(row[1:], last)
        return [value, *last[:-1]], value

    def by_arrays(last: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        value = row[0] - jnp.sum(row[1] * last)
        return jnp.concatenate([value[None], last[:-1]]), value

    if isinstance(links, list):
        return _sweep(by_scalars, [jnp.zeros(())] * len(links), [values, *links], reverse)
    return _sweep(by_arrays, jnp.zeros(len(links)), (values, links.T), reverse)


def _dot(one: list[Array], other: list[Array]) -> Array:
    return functools.reduce(jnp.add, (x * y for x, y in zip(one, other, strict=True)))


def _sweep(
    step: Callable[[Carry, Rows], tuple[Carry, Results]],
    first: Carry,
    rows: Rows,
    reverse: bool = False,
) -> Results:
    """Rows of the identity fill the last block up, so that the step is compiled only once."""
    arrays, structure = jax.tree.flatten(rows)
    length = len(arrays[0])
    blocks = math.ceil(sum(map(jnp.size, arrays)) / _NUMBERS_A_BLOCK)
    block = math.ceil(length / blocks)
    if extra := -length % block:
        fillers = [np.zeros((extra, *array.shape[1:])) for array in arrays]
        fillers[0].reshape(extra, -1)[:, 0] = 1
        pairs = (
            [filler, x] if reverse else [x, filler]
            for x, filler in zip(arrays, fillers, strict=True)
        )
        rows = jax.tree.unflatten(structure, map(jnp.concatenate, pairs))
    results = scan_in_blocks(step, first, rows, length + extra, reverse, block)[1]
    return jax.tree.map(lambda x: x[extra:] if reverse else x[:length], results)


def _by_arrays(band: Array, columns: Array) -> Array:
    width = len(band) - 1

    def step(pending: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        square, beside = pending
        row = lax.optimization_barrier(row - jnp.concatenate([square[0], jnp.zeros(1), beside[0]]))
        multipliers = (row[1 : width + 1] / row[0])[:, None]
        square = jnp.pad(square[1:, 1:], (0, 1)) + multipliers * row[1 : width + 1]
        beside = jnp.pad(beside[1:], ((0, 1), (0, 0))) + multipliers * row[width + 1 :]
        return (square, beside), row

    nothing = (jnp.zeros((width, width)), jnp.zeros((width, len(columns))))
    return _sweep(step, nothing, join([band, columns]).T).T


def _unstacked(array: Array) -> list[Array]:
    return list(split(array.ravel(), [array.shape[1]] * len(array)))


def _by_scalars(band: list[Array], columns: list[Array]) -> list[Array]:
    """Each later row has its pending updates from its own diagonal outwards, then the columns'."""
    width = len(band) - 1

    def step(pending: Scalars, row: list[Array]) -> tuple[Scalars, list[Array]]:
        row = updated(row, pending[0])
        fresh = [[-row[i] / row[0] * x for x in row[i:]] for i in range(1, width + 1)]
        return [*map(updated, fresh, pending[1:]), fresh[-1]], row

    def updated(row: list[Array], updates: list[Array]) -> list[Array]:
        """A row's outermost entry has had no update yet."""
        outermost = len(row) - len(columns) - 1
        others = row[:outermost] + row[outermost + 1 :]
        left = [x + update for x, update in zip(others, updates, strict=True)]
        return [*left[:outermost], row[outermost], *left[outermost:]]

    nothing = [[jnp.zeros(())] * (width - i + len(columns)) for i in range(width)]
    return _sweep(step, nothing, [*band, *columns])
