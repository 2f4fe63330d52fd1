"""Cholesky's method on a dense square.

On a CPU a small one is factorised by a loop. LAPACK would be no quicker, and a call of it stops XLA
from compiling a sampler's whole loop as one function.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from probjax.linalg import stacks
from probjax.runtime.devices import current_place

# Before JAX 0.11, XLA did not compile such loops as one function, so LAPACK wins sooner.
MOST_WITHOUT_LAPACK = 24 if jax.__version_info__ >= (0, 11) else 3
_MOST_INVERTED_WHOLE = 320


def mirrored(square: Array) -> Array:
    """The symmetric matrix that has this lower triangle."""
    return jnp.where(jnp.tri(len(square), dtype=bool), square, square.T)


def eliminate(square: Array, columns: Array) -> tuple[Array, Array]:
    """Lᵀ, for a symmetric `square` that is L Lᵀ; and L⁻¹ times `columns` of shape (column, row)."""
    size = len(square)
    if not current_place().is_cpu:
        lower = stacks.cholesky(square)
        return lower.T, stacks.solve(lower, columns.T).T
    if size > MOST_WITHOUT_LAPACK:
        lower = lax.linalg.cholesky(square, symmetrize_input=False)
        return lower.T, solve_triangular(lower, columns.T, lower=True).T

    def step(rest: Array, unit: Array) -> tuple[Array, Array]:
        row = jnp.sum(unit[:, None] * rest, axis=0)
        row *= lax.rsqrt(jnp.sum(unit * row[:size]))
        return rest - row[:size, None] * row, row

    _, rows = lax.scan(step, jnp.column_stack([square, columns.T]), jnp.eye(size))
    return rows[:, :size], rows[:, size:].T


def substitute(upper: Array, vector: Array) -> Array:
    """L⁻ᵀ times a vector. Below its diagonal, Lᵀ may hold rounding errors."""
    size = len(upper)
    if not current_place().is_cpu:
        return stacks.solve(upper.T, vector[:, None], transposed=True)[:, 0]
    if size > MOST_WITHOUT_LAPACK:
        return solve_triangular(upper.T, vector, trans=1, lower=True)

    def step(solved: Array, equation: tuple[Array, ...]) -> tuple[Array, None]:
        unit, row, value = equation
        return solved + unit * (value - jnp.sum(row * solved)) / jnp.sum(unit * row), None

    return lax.scan(step, jnp.zeros(size), (jnp.eye(size), upper, vector), reverse=True)[0]


def substitute_forwards(upper: Array, vectors: Array) -> Array:
    """L⁻¹ times a vector or a matrix."""
    return solve_triangular(upper.T, vectors, lower=True)


def invert(upper: Array) -> Array:
    """(L Lᵀ)⁻¹. Takahashi's recursion on halves skips the zeros, two thirds of the work."""
    size = len(upper)
    if size <= _MOST_INVERTED_WHOLE:
        root = substitute_forwards(upper, jnp.eye(size))
        return root.T @ root
    half = size // 2
    multipliers = solve_triangular(upper[:half, :half], upper[:half, half:])
    last = invert(upper[half:, half:])
    beside = -(multipliers @ last)
    first = invert(upper[:half, :half]) - beside @ multipliers.T
    return jnp.block([[first, beside], [beside.T, last]])
