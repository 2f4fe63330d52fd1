"""Cholesky's method on a band, a row at a time, with a window of the updates that are pending.

A band has shape (bandwidth + 1, row): each row's entries from the diagonal outwards.
"""

import jax.numpy as jnp
from jax import Array, lax

# A window of up to this many entries is carried as scalars, which XLA keeps in registers.
MOST_SCALARS = 32

Scalars = list[list[Array]]


def eliminate(band: Array, columns: Array) -> tuple[Array, Array]:
    """Lᵀ as a band, for a `band` that is L Lᵀ; and L⁻¹ times `columns` of shape (column, row)."""
    width = len(band) - 1
    is_narrow = width * (width + len(columns)) <= MOST_SCALARS
    rows = (_by_scalars if is_narrow else _by_arrays)(band, columns)
    # Outside the loop the roots are taken side by side, and no step waits for one.
    rows *= lax.rsqrt(rows[0])
    return rows[: width + 1], rows[width + 1 :]


def substitute(upper: Array, vector: Array) -> Array:
    """L⁻ᵀ times a vector."""
    links, values = upper[1:] / upper[0], vector / upper[0]

    def by_scalars(later: list[Array], row: list[Array]) -> tuple[list[Array], Array]:
        value = row[0] - sum(link * x for link, x in zip(row[1:], later, strict=True))
        return [value, *later[:-1]], value

    def by_arrays(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        value = row[0] - jnp.sum(row[1] * later)
        return jnp.concatenate([value[None], later[:-1]]), value

    if len(links) ** 2 <= MOST_SCALARS:
        return lax.scan(by_scalars, [jnp.zeros(())] * len(links), [values, *links], reverse=True)[1]
    return lax.scan(by_arrays, jnp.zeros(len(links)), (values, links.T), reverse=True)[1]


def _by_arrays(band: Array, columns: Array) -> Array:
    width = len(band) - 1

    def step(pending: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        square, beside = pending
        row -= jnp.concatenate([square[0], jnp.zeros(1), beside[0]])
        multipliers = (row[1 : width + 1] / row[0])[:, None]
        square = jnp.pad(square[1:, 1:], (0, 1)) + multipliers * row[1 : width + 1]
        beside = jnp.pad(beside[1:], ((0, 1), (0, 0))) + multipliers * row[width + 1 :]
        return (square, beside), row

    nothing = (jnp.zeros((width, width)), jnp.zeros((width, len(columns))))
    return lax.scan(step, nothing, jnp.vstack([band, columns]).T)[1].T


def _by_scalars(band: Array, columns: Array) -> Array:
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
    return jnp.stack(lax.scan(step, nothing, [*band, *columns])[1])
