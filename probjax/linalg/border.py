"""Cholesky's method on a dense square. For a few rows, a call of LAPACK costs more than the work."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

_MOST_UNROLLED = 3


def eliminate(square: Array, vector: Array) -> tuple[Array, Array]:
    """Lᵀ, for a symmetric `square` that is L Lᵀ; and L⁻¹ times the vector."""
    if len(square) > _MOST_UNROLLED:
        lower = lax.linalg.cholesky(square, symmetrize_input=False)
        return lower.T, solve_triangular(lower, vector, lower=True)
    rest, rows = jnp.column_stack([square, vector]), []
    for pivot in range(len(square)):
        rows.append(rest[pivot] * lax.rsqrt(rest[pivot, pivot]))
        rest -= rows[-1][:-1, None] * rows[-1]
    upper = jnp.stack(rows)
    return upper[:, :-1], upper[:, -1]


def substitute(upper: Array, vector: Array) -> Array:
    """L⁻ᵀ times a vector. Only the upper triangle of Lᵀ is read."""
    if len(upper) > _MOST_UNROLLED:
        return solve_triangular(upper.T, vector, trans=1, lower=True)
    solved = []
    for pivot in reversed(range(len(upper))):
        solved.append(vector[pivot] / upper[pivot, pivot])
        vector -= solved[-1] * upper[:, pivot]
    return jnp.stack(solved[::-1])
