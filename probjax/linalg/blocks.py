"""Cholesky's method on a wide band, as a block tridiagonal matrix, so that BLAS does the work.

The blocks are as large as the bandwidth, and an identity matrix fills up the last one. Bands come
and go in the shape that `band.py` describes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

LEAST_WIDTH = 32  # A narrower band is quicker a row at a time.


class Blocks(NamedTuple):
    """The blocks of Lᵀ, each in the shape (block, row, column)."""

    diagonal: Array
    beside: Array  # To the right of the diagonal.


def eliminate(band: Array, columns: Array) -> tuple[Blocks, Array]:
    """Lᵀ, for a `band` that is L Lᵀ; and L⁻¹ times `columns` of shape (column, row)."""
    width, size = len(band) - 1, band.shape[1]
    is_upper = jnp.tri(width, dtype=bool).T

    def step(
        pending: tuple[Array, Array], block: tuple[Array, Array, Array]
    ) -> tuple[tuple[Array, Array], tuple[Blocks, Array]]:
        diagonals, own, is_filler = block
        square, beside = jnp.split(as_rows(diagonals), 2, axis=1)
        square = jnp.where(is_upper, square, square.T) + jnp.diag(is_filler) - pending[0]
        lower = lax.linalg.cholesky(square.T, symmetrize_input=False)
        beside = solve_triangular(lower, beside, lower=True)
        solved = solve_triangular(lower, (own - pending[1]).T, lower=True).T
        return (beside.T @ beside, solved @ beside), (Blocks(lower.T, beside), solved)

    nothing = (jnp.zeros((width, width)), jnp.zeros((len(columns), width)))
    is_filler = 1 - _in_blocks(jnp.ones(size), width)
    rows = (_in_blocks(band, width), _in_blocks(columns, width), is_filler)
    upper, solved = lax.scan(step, nothing, rows)[1]
    return upper, _joined(solved, size)


def pivots(upper: Blocks) -> Array:
    """The diagonal of L, and then a 1 for each row that fills up the last block."""
    return jnp.diagonal(upper.diagonal, axis1=1, axis2=2).ravel()


def substitute(upper: Blocks, vector: Array) -> Array:
    """L⁻ᵀ times a vector."""
    width = upper.diagonal.shape[1]

    def step(later: Array, block: tuple[Blocks, Array]) -> tuple[Array, Array]:
        (diagonal, beside), own = block
        solved = solve_triangular(diagonal.T, own - beside @ later, trans=1, lower=True)
        return solved, solved

    rows = (upper, _in_blocks(vector, width))
    return _joined(lax.scan(step, jnp.zeros(width), rows, reverse=True)[1], len(vector))


def substitute_forwards(upper: Blocks, vector: Array) -> Array:
    """L⁻¹ times a vector."""
    width = upper.diagonal.shape[1]

    def step(pending: Array, block: tuple[Blocks, Array]) -> tuple[Array, Array]:
        (diagonal, beside), own = block
        solved = solve_triangular(diagonal.T, own - pending, lower=True)
        return solved @ beside, solved

    rows = (upper, _in_blocks(vector, width))
    return _joined(lax.scan(step, jnp.zeros(width), rows)[1], len(vector))


def invert(upper: Blocks, size: int) -> Array:
    """The band of (L Lᵀ)⁻¹, which has `size` rows, by Takahashi's recursion on the blocks.

    With U and B a block row of Lᵀ, and S the next diagonal block of the inverse, this block row
    of the inverse is U⁻¹(I + B S Bᵀ)U⁻ᵀ and -U⁻¹ B S.
    """
    width = upper.diagonal.shape[1]

    def step(later: Array, block: Blocks) -> tuple[Array, Array]:
        def divided(matrix: Array) -> Array:
            return solve_triangular(block.diagonal.T, matrix, trans=1, lower=True)

        product = block.beside @ later
        square = divided(divided(jnp.eye(width) + product @ block.beside.T).T)
        return square, as_diagonals(jnp.hstack([square, -divided(product)]))

    return _joined(lax.scan(step, jnp.zeros((width, width)), upper, reverse=True)[1], size)


def as_rows(diagonals: Array) -> Array:
    """Two blocks side by side, from their band. Any axes before the last two are a stack's.

    Read as rows that are one shorter, each row moves one further on.
    """
    *stack, _, width = diagonals.shape
    padded = jnp.pad(diagonals.mT, [*[(0, 0)] * len(stack), (0, 0), (0, width)])
    return padded.reshape(*stack, -1)[..., :-width].reshape(*stack, width, 2 * width)


def as_diagonals(rows: Array) -> Array:
    """The reverse of `as_rows`."""
    *stack, width, _ = rows.shape
    padded = jnp.pad(rows.reshape(*stack, -1), [*[(0, 0)] * len(stack), (0, width)])
    return padded.reshape(*stack, width, -1)[..., : width + 1].mT


def _in_blocks(array: Array, width: int) -> Array:
    """The last axis, filled up with zeros and cut into blocks, which go along a new first axis."""
    *others, size = array.shape
    padded = jnp.pad(array, [*[(0, 0)] * len(others), (0, -size % width)])
    return jnp.moveaxis(padded.reshape(*others, -1, width), -2, 0)


def _joined(blocks: Array, size: int) -> Array:
    """The reverse of `_in_blocks`."""
    return lax.collapse(jnp.moveaxis(blocks, 0, -2), blocks.ndim - 2)[..., :size]
