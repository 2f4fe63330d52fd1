"""Cholesky's method on a band, a row at a time, with a window of the updates that are pending."""

import jax.numpy as jnp
from jax import Array, lax


def eliminate(band: Array, columns: Array) -> tuple[Array, Array]:
    """Factorise a band as L Lᵀ, and apply L⁻¹ to some columns.

    Args:
        band: Of shape (row, bandwidth + 1): each row's entries from the diagonal outwards.
        columns: Of shape (row, column).

    Returns:
        The rows of Lᵀ, laid out like `band`, and the solved columns.
    """
    width = band.shape[1] - 1

    def step(pending: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        square, beside = pending
        row -= jnp.concatenate([square[0], jnp.zeros(1), beside[0]])
        multipliers = (row[1 : width + 1] / row[0])[:, None]
        square = jnp.pad(square[1:, 1:], (0, 1)) + multipliers * row[1 : width + 1]
        beside = jnp.pad(beside[1:], ((0, 1), (0, 0))) + multipliers * row[width + 1 :]
        return (square, beside), row

    nothing = (jnp.zeros((width, width)), jnp.zeros((width, columns.shape[1])))
    _, rows = lax.scan(step, nothing, jnp.hstack([band, columns]))
    # Outside the loop the roots are taken side by side, and no step waits for one.
    rows *= lax.rsqrt(rows[:, :1])
    return rows[:, : width + 1], rows[:, width + 1 :]


def substitute(upper: Array, vector: Array) -> Array:
    """L⁻ᵀ times a vector, given the rows of Lᵀ."""

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        links, value = row
        value -= jnp.sum(links * later)
        return jnp.concatenate([value[None], later[:-1]]), value

    rows = (upper[:, 1:] / upper[:, :1], vector / upper[:, 0])
    return lax.scan(step, jnp.zeros(upper.shape[1] - 1), rows, reverse=True)[1]
