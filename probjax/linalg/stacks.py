"""Dense algebra on stacks of square blocks, whose rows and columns are the last two axes.

Tiny blocks are written out as arithmetic, which a GPU does in one kernel for the whole stack.
"""

import jax.numpy as jnp
from jax import Array, lax

_MOST_WRITTEN_OUT = 4
_MOST_WITHOUT_BLAS = 16  # Rows of a product's right factor.


def cholesky(squares: Array) -> Array:
    """Each symmetric block's lower factor L."""
    size = squares.shape[-1]
    if size > _MOST_WRITTEN_OUT:
        return lax.linalg.cholesky(squares, symmetrize_input=False)
    columns = []
    for pivot in range(size):
        column = squares[..., pivot] * lax.rsqrt(squares[..., pivot, pivot, None])
        columns.append(column)
        squares -= column[..., :, None] * column[..., None, :]
    return jnp.tril(jnp.stack(columns, axis=-1))


def solve(lower: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹, or else L⁻ᵀ, times a stack of matrices."""
    size = lower.shape[-1]
    if size > _MOST_WRITTEN_OUT:
        return lax.linalg.triangular_solve(
            lower, right, left_side=True, lower=True, transpose_a=transposed
        )
    matrix = lower.mT if transposed else lower
    solved: dict[int, Array] = {}
    for row in reversed(range(size)) if transposed else range(size):
        rest = right[..., row, :]
        for column, known in solved.items():
            rest -= matrix[..., row, column, None] * known
        solved[row] = rest / matrix[..., row, row, None]
    return jnp.stack([solved[row] for row in range(size)], axis=-2)


def product(left: Array, right: Array) -> Array:
    """`left @ right`."""
    if right.shape[-2] > _MOST_WITHOUT_BLAS:
        return left @ right
    return jnp.sum(left[..., :, :, None] * right[..., None, :, :], axis=-2)
