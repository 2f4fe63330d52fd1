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
from probjax.linalg.band import Band
from probjax.linalg.indexing import add_at, take
from probjax.linalg.pattern import Pattern, Stage
from probjax.runtime.joining import join, split

_FEW_ROWS = 8


class Precision(NamedTuple):
    """A symmetric matrix P, whose `entries` are where `Pattern.places` says."""

    pattern: Pattern
    entries: Array

    def factor(self, shift: Array) -> "Factor":
        """P = L Lᵀ, for the normal distribution whose log density is shiftᵀu - uᵀPu / 2."""
        pattern = self.pattern
        *parts, sides, square = pattern.lengths
        rest, beside, corner = split(self.entries, [sum(parts), sides, square])
        shift, last = split(take(shift, pattern.order), [pattern.inner, pattern.border])
        # The border's columns and the shift are solved for in the pass that makes the factor.
        columns = join([beside, shift]).reshape(pattern.border + 1, pattern.inner)
        stages, solved = [], [columns[:, :0]]
        for stage in pattern.stages:
            upper, own, rest, columns = _eliminate_leaves(stage, rest, columns)
            stages.append(upper)
            solved.append(own)
        upper_band = upper_corner = None
        if pattern.band:
            upper_band, own = band.eliminate(rest.reshape(-1, pattern.band), columns)
            solved.append(own)
        inner = join(solved, axis=1)
        if pattern.border:
            corner = corner.reshape(pattern.border, -1)
            taken = _products(inner)
            schur = corner + jnp.tril(corner, -1).T - taken[:-1, :-1]
            upper_corner, last = border.eliminate(schur, last - taken[-1, :-1])
        centre = join([inner[-1], last])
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
    stages: tuple[list[Array], ...]
    band: Band | None
    sides: Array
    corner: Array | None
    centre: Array

    @property
    def log_determinant(self) -> Array:
        """log det P."""
        pivots = [upper[0] for upper in self.stages]
        pivots += [] if self.band is None else [self.band[0]]
        pivots += [] if self.corner is None else [jnp.diagonal(self.corner)]
        return 2 * sum((jnp.sum(jnp.log(own)) for own in pivots), start=jnp.zeros(()))

    @property
    def mean(self) -> Array:
        """P⁻¹ times the shift."""
        return self._substitute(self.centre)

    def draw(self, noise: Array) -> Array:
        """The mean plus L⁻ᵀ times the noise: a draw, if that is standard normal."""
        return self._substitute(self.centre + take(noise, self.pattern.order))

    def _substitute(self, vector: Array) -> Array:
        pattern = self.pattern
        vector, last = split(vector, [pattern.inner, pattern.border])
        if self.corner is not None:
            last = border.substitute(self.corner, last)
            vector -= last @ self.sides
        counts = [len(upper[0]) for upper in self.stages]
        *leaves, later = split(vector, [*counts, pattern.band])
        if self.band is not None:
            later = band.substitute(self.band, later)
        for stage, upper, own in list(zip(pattern.stages, self.stages, leaves, strict=True))[::-1]:
            for neighbour, link in zip(stage.neighbours, upper[1:], strict=True):
                own -= link * take(later, neighbour)
            later = join([own / upper[0], later])
        return take(join([later, last]), pattern.position)


def _products(rows: Array) -> Array:
    """Each row times each. For a few long ones, a matrix product is slower than plain sums."""
    if len(rows) > _FEW_ROWS:
        return rows @ rows.T
    return jnp.sum(rows[:, None] * rows, axis=-1)


def _eliminate_leaves(
    stage: Stage, entries: Array, columns: Array
) -> tuple[list[Array], Array, Array, Array]:
    """The leaves' rows of Lᵀ and their solved columns; and the entries and columns left."""
    links, count = stage.neighbours.shape
    sizes = [count] * (links + 1)
    *own, entries = split(entries, [*sizes, len(entries) - sum(sizes)])
    solved, columns = split(columns, [count, columns.shape[1] - count], axis=1)
    inverse_root = lax.rsqrt(own[0])
    upper = [row * inverse_root for row in own]
    solved *= inverse_root
    if links:
        pairs = zip(*np.tril_indices(links), strict=True)
        products = join([upper[one + 1] * upper[other + 1] for one, other in pairs])
        entries = add_at(entries, stage.updated.ravel(), -products)
        columns = columns.T
        for neighbour, link in zip(stage.neighbours, upper[1:], strict=True):
            columns = add_at(columns, neighbour, -(link * solved).T)
        columns = columns.T
    return upper, solved, entries, columns
