"""The rows between the leaves and the border: choose among a narrow band, a wide one, and a square.

Their entries, and those of their selected inverse, are one vector, as in a `Pattern`.
"""

import jax.numpy as jnp
from jax import Array

from probjax.linalg import band, blocks, cyclic, square
from probjax.linalg.band import Band
from probjax.linalg.blocks import Blocks
from probjax.linalg.cyclic import Reduction
from probjax.linalg.pattern import Pattern

# These rows' part of Lᵀ. A square's is an array, as a band's may be.
Core = Band | Blocks | Reduction


def eliminate(pattern: Pattern, entries: Array, columns: Array) -> tuple[Core, Array]:
    """Lᵀ; and L⁻¹ times `columns` of shape (column, row)."""
    matrix = entries.reshape(-1, pattern.core)
    if pattern.square:
        return square.eliminate(square.mirrored(matrix), columns)
    if pattern.is_cyclic:
        return cyclic.eliminate(matrix, columns)
    if pattern.bandwidth >= blocks.LEAST_WIDTH:
        return blocks.eliminate(matrix, columns)
    return band.eliminate(matrix, columns)


def pivots(pattern: Pattern, upper: Core) -> Array:
    """Numbers whose product is that of L's diagonal."""
    if isinstance(upper, Reduction):
        return cyclic.pivots(upper)
    if isinstance(upper, Blocks):
        return blocks.pivots(upper)
    return jnp.diagonal(jnp.asarray(upper)) if pattern.square else upper[0]


def substitute(pattern: Pattern, upper: Core, vector: Array) -> Array:
    """L⁻ᵀ times a vector."""
    if isinstance(upper, Reduction):
        return cyclic.substitute(upper, vector)
    if isinstance(upper, Blocks):
        return blocks.substitute(upper, vector)
    if pattern.square:
        return square.substitute(jnp.asarray(upper), vector)
    return band.substitute(upper, vector)


def substitute_forwards(pattern: Pattern, upper: Core, vector: Array) -> Array:
    """L⁻¹ times a vector."""
    if isinstance(upper, Reduction):
        return cyclic.substitute_forwards(upper, vector)
    if isinstance(upper, Blocks):
        return blocks.substitute_forwards(upper, vector)
    if pattern.square:
        return square.substitute_forwards(jnp.asarray(upper), vector)
    return band.substitute_forwards(upper, vector)


def invert(pattern: Pattern, upper: Core) -> Array:
    """The selected inverse."""
    if isinstance(upper, Reduction):
        return cyclic.invert(upper, pattern.band).ravel()
    if isinstance(upper, Blocks):
        return blocks.invert(upper, pattern.band).ravel()
    if pattern.square:
        return square.invert(jnp.asarray(upper)).ravel()
    return band.invert(upper).ravel()


def gram(pattern: Pattern, vectors: Array) -> Array:
    """V Vᵀ at these rows' places, for V of shape (row, column)."""
    if pattern.square:
        return (vectors @ vectors.T).ravel()
    return band.gram(pattern.bandwidth, vectors).ravel()


def in_use(pattern: Pattern) -> Array:
    """Whether each place holds an entry of the matrix: one in a square's lower triangle does."""
    if pattern.square:
        return jnp.tri(pattern.square, dtype=bool)
    return jnp.arange(pattern.bandwidth + 1)[:, None] + jnp.arange(pattern.band) < pattern.band
