"""`Precision`: a fixed pattern with traced entries, and its Cholesky factor.

It is plain JAX, so it runs on any device and can be differentiated. A matrix that is not positive
definite gives NaN.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.linalg import band, border
from probjax.linalg.indexing import add_at, take
from probjax.linalg.pattern import Pattern, Stage

_FEW_ROWS = 8


class Precision(NamedTuple):
    """A symmetric matrix P, whose `entries` are at the `Pattern.places` of their rows and columns."""

    pattern: Pattern
    entries: Array

    def factor(self, shift: Array) -> "Factor":
        """P = L Lᵀ, for the normal distribution whose log density is shiftᵀu - uᵀPu / 2."""
        pattern = self.pattern
        *parts, sides, square = pattern.lengths
        rest, beside, corner = lax.split(self.entries, [sum(parts), sides, square])
        shift, last = lax.split(take(shift, pattern.order), [pattern.inner, pattern.border])
        # The border's columns and the shift are solved for in the pass that makes the factor.
        columns = jnp.concatenate([beside, shift]).reshape(pattern.border + 1, pattern.inner)
        stages, solved = [], [columns[:, :0]]
        for stage in pattern.stages:
            upper, own, rest, columns = _eliminate_leaves(stage, rest, columns)
            stages.append(upper)
            solved.append(own)
        upper_band = upper_corner = None
        if pattern.band:
            upper_band, own = band.eliminate(rest.reshape(-1, pattern.band), columns)
            solved.append(own)
        inner = lax.optimization_barrier(jnp.hstack(solved))
        if pattern.border:
            corner = corner.reshape(pattern.border, -1)
            taken = _products(inner)
            schur = corner + jnp.tril(corner, -1).T - taken[:-1, :-1]
            upper_corner, last = border.eliminate(schur, last - taken[-1, :-1])
        centre = jnp.concatenate([inner[-1], last])
        return Factor(pattern, tuple(stages), upper_band, inner[:-1], upper_corner, centre)

    def log_determinant(self) -> Array:
        """log det P."""
        return self.factor(jnp.zeros(self.pattern.size)).log_determinant

    def solve(self, vector: Array) -> Array:
        """P⁻¹ times a vector."""
        return self.factor(vector).mean

    def variances(self, diagonal: np.ndarray) -> Array:
        """The diagonal of P⁻¹, given its places: the log determinant's slope in those entries."""
        slopes = jax.grad(lambda x: Precision(self.pattern, x).log_determinant())(self.entries)
        return take(slopes, diagonal)


class Factor(NamedTuple):
    """The parts of Lᵀ, laid out as their entries were; and L⁻¹ times the shift, as the `centre`."""

    pattern: Pattern
    stages: tuple[Array, ...]
    band: Array | None
    sides: Array
    corner: Array | None
    centre: Array

    @property
    def log_determinant(self) -> Array:
        """log det P."""
        pivots = [upper[0] for upper in self.stages]
        pivots += [] if self.band is None else [self.band[0]]
        pivots += [] if self.corner is None else [jnp.diagonal(self.corner)]
        return 2 * jnp.sum(jnp.log(jnp.concatenate(pivots)))

    @property
    def mean(self) -> Array:
        """P⁻¹ times the shift."""
        return self._substitute(self.centre)

    def draw(self, noise: Array) -> Array:
        """The mean plus L⁻ᵀ times the noise: a draw, if that is standard normal."""
        return self._substitute(self.centre + take(noise, self.pattern.order))

    def _substitute(self, vector: Array) -> Array:
        pattern = self.pattern
        vector, last = lax.split(vector, [pattern.inner, pattern.border])
        if self.corner is not None:
            last = border.substitute(self.corner, last)
            vector -= last @ self.sides
        counts = [upper.shape[1] for upper in self.stages]
        *leaves, later = lax.split(vector, [*counts, pattern.band])
        if self.band is not None:
            later = band.substitute(self.band, later)
        for stage, upper, own in list(zip(pattern.stages, self.stages, leaves, strict=True))[::-1]:
            if len(stage.neighbours):
                own -= jnp.sum(upper[1:] * take(later, stage.neighbours), axis=0)
            later = jnp.concatenate([own / upper[0], later])
        return take(jnp.concatenate([later, last]), pattern.position)


def _products(rows: Array) -> Array:
    """Each row times each. For a few long ones, a matrix product is slower than plain sums."""
    if len(rows) > _FEW_ROWS:
        return rows @ rows.T
    return jnp.sum(rows[:, None] * rows, axis=-1)


def _eliminate_leaves(stage: Stage, entries: Array, columns: Array) -> tuple[Array, ...]:
    """The leaves' rows of Lᵀ and their solved columns; and the entries and columns that are left."""
    links, count = stage.neighbours.shape
    own, entries = lax.split(entries, [(links + 1) * count, len(entries) - (links + 1) * count])
    solved, columns = lax.split(columns, [count, columns.shape[1] - count], axis=1)
    inverse_root = lax.rsqrt(own[:count])
    upper = own.reshape(-1, count) * inverse_root
    solved *= inverse_root
    if links:
        pairs = zip(*np.tril_indices(links), strict=True)
        products = jnp.stack([upper[one + 1] * upper[other + 1] for one, other in pairs])
        entries = add_at(entries, stage.updated, -products)
        columns = add_at(columns.T, stage.neighbours, -upper[1:, :, None] * solved.T).T
    return upper, solved, entries, columns
