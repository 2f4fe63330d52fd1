"""Cholesky's method on a band by cyclic reduction (Heller, 1976), for a GPU.

The band is a block tridiagonal matrix. Its odd blocks are not linked to each other, so they are
eliminated at once, and leave another such matrix of half the size. That takes log₂ n rounds in
place of n turns of a loop. It is Cholesky's method in a nested dissection order, and as stable.

An identity matrix fills up the first block, which is eliminated last. L's columns run from that
block back to the first round's, so L differs from a band's own factor. Bands come and go in the
shape that `band.py` describes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from probjax.linalg.blocks import as_diagonals, as_rows
from probjax.linalg.stacks import cholesky, product, solve

# It follows each round, or XLA would work earlier rounds out again inside later ones' kernels.
_barrier = lax.optimization_barrier


class Round(NamedTuple):
    """The odd blocks' part of the factor, each in the shape (block, row, column)."""

    lower: Array
    before: Array  # `lower`⁻¹ times the links to the even block before.
    after: Array  # Likewise; zeros if there is no block after.


class Reduction(NamedTuple):
    """The rounds in order, and the factor of the one block that they leave."""

    rounds: tuple[Round, ...]
    last: Array


def eliminate(band: Array, columns: Array) -> tuple[Reduction, Array]:
    """The factor of a `band` that is L Lᵀ; and L⁻¹ times `columns` of shape (column, row)."""
    width = len(band) - 1
    is_filler = 1 - _in_blocks(jnp.ones((1, band.shape[1])), width)
    diagonals = _in_blocks(band, width) + jnp.pad(is_filler, ((0, 0), (0, 0), (0, width)))
    squares, links = jnp.split(as_rows(diagonals.mT), 2, axis=-1)
    squares = jnp.where(jnp.tri(width, dtype=bool), squares.mT, squares)
    rounds = []
    while len(squares) > 1:
        squares, own = _even_and_odd(squares)
        to_odd, from_odd = _even_and_odd(links)
        lower = cholesky(own)
        found = Round(lower, solve(lower, to_odd[: len(own)].mT), solve(lower, from_odd))
        squares, found = _barrier((squares, found))
        rounds.append(found)
        _, before, after = found
        squares = _less(squares, product(before.mT, before), product(after.mT, after))
        links = _padded(-product(before.mT, after), 0, len(squares))
    factor = Reduction(tuple(rounds), cholesky(squares))
    return factor, _forwards(factor, columns)


def pivots(factor: Reduction) -> Array:
    """The diagonal of L, with a 1 for each row that fills up the first block."""
    lowers = jnp.concatenate([factor.last, *(each.lower for each in factor.rounds)])
    return jnp.sum(lowers * jnp.eye(lowers.shape[-1]), axis=-1).ravel()


def substitute_forwards(factor: Reduction, vector: Array) -> Array:
    """L⁻¹ times a vector."""
    return _forwards(factor, vector[None])[0]


def substitute(factor: Reduction, vector: Array) -> Array:
    """L⁻ᵀ times a vector."""
    blocks = _in_blocks(vector[None], factor.last.shape[-1])
    last, *parts = lax.split(blocks, [1, *(len(each.lower) for each in factor.rounds[::-1])])
    solved = solve(factor.last, last, transposed=True)
    for (lower, before, after), own in zip(factor.rounds[::-1], parts, strict=True):
        earlier, later = _neighbours(solved, len(own))
        own -= product(before, earlier) + product(after, later)
        solved = _barrier(_interleaved(solved, solve(lower, own, transposed=True)))
    return _joined(solved, len(vector))[0]


def invert(factor: Reduction, size: int) -> Array:
    """The band of (L Lᵀ)⁻¹, which has `size` rows, by Takahashi's recursion on the rounds."""
    squares = _inverse(factor.last)
    links = jnp.zeros_like(squares)
    for lower, before, after in factor.rounds[::-1]:
        on_earlier = -solve(lower, before, transposed=True)
        on_later = -solve(lower, after, transposed=True)
        earlier, later = _neighbours(squares, len(lower))
        across = links[: len(lower)]
        with_earlier = product(on_earlier, earlier) + product(on_later, across.mT)
        with_later = product(on_earlier, across) + product(on_later, later)
        explained = product(with_earlier, on_earlier.mT) + product(with_later, on_later.mT)
        links = _interleaved(_padded(with_earlier.mT, 0, len(squares)), with_later)
        squares = _interleaved(squares, _inverse(lower) + explained)
        squares, links = _barrier((squares, links))
    return _joined(as_diagonals(jnp.concatenate([squares, links], axis=-1)).mT, size)


def _forwards(factor: Reduction, columns: Array) -> Array:
    """L⁻¹ times `columns` of shape (column, row)."""
    rest = _in_blocks(columns, factor.last.shape[-1])
    parts = []
    for lower, before, after in factor.rounds:
        rest, own = _even_and_odd(rest)
        rest, own = _barrier((rest, solve(lower, own)))
        parts.append(own)
        rest = _less(rest, product(before.mT, own), product(after.mT, own))
    return _joined(jnp.concatenate([solve(factor.last, rest), *parts[::-1]]), columns.shape[1])


def _inverse(lower: Array) -> Array:
    """(L Lᵀ)⁻¹ for each block."""
    root = solve(lower, jnp.broadcast_to(jnp.eye(lower.shape[-1]), lower.shape))
    return product(root.mT, root)


def _in_blocks(columns: Array, width: int) -> Array:
    """From the shape (column, row) to (block, row, column), with zeros first to fill it up."""
    padded = jnp.pad(columns.T, ((-columns.shape[1] % width, 0), (0, 0)))
    return padded.reshape(-1, width, len(columns))


def _joined(blocks: Array, size: int) -> Array:
    """The reverse of `_in_blocks`."""
    return lax.collapse(blocks, 0, 2)[-size:].T


def _even_and_odd(blocks: Array) -> tuple[Array, Array]:
    return lax.slice_in_dim(blocks, 0, None, 2), lax.slice_in_dim(blocks, 1, None, 2)


def _interleaved(even: Array, odd: Array) -> Array:
    """The reverse of `_even_and_odd`."""
    pairs = jnp.stack([even, _padded(odd, 0, len(even))], axis=1)
    return lax.collapse(pairs, 0, 2)[: len(even) + len(odd)]


def _neighbours(even: Array, count: int) -> tuple[Array, Array]:
    """The block before each of `count` odd ones, and the block after it."""
    return even[:count], _padded(even, -1, count)


def _less(even: Array, for_earlier: Array, for_later: Array) -> Array:
    """The even blocks, less what the odd ones pass to their neighbours."""
    return even - _padded(for_earlier, 0, len(even)) - _padded(for_later, 1, len(even))


def _padded(blocks: Array, shift: int, count: int) -> Array:
    """`count` blocks: these, moved on by `shift`, and zeros where there are none."""
    edges = (shift, count - len(blocks) - shift, 0)
    return lax.pad(blocks, jnp.zeros((), blocks.dtype), (edges, (0, 0, 0), (0, 0, 0)))
