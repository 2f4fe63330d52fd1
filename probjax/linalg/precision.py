"""`Precision`: a fixed pattern with traced entries, and its Cholesky factor.

It is plain JAX, so it runs on any device and can be differentiated. A matrix that is not positive
definite gives NaN.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from probjax.linalg import core, square
from probjax.linalg.core import Core
from probjax.linalg.indexing import Index, take
from probjax.linalg.pattern import Pattern
from probjax.runtime.joining import join, split

_FEW_ROWS = 8


class Precision(NamedTuple):
    """A symmetric matrix P, whose `entries` are where `Pattern.places` says, and else zero."""

    pattern: Pattern
    entries: Array

    def factor(self, shift: Array) -> "Factor":
        """P = L Lᵀ, for the normal distribution whose log density is shiftᵀu - uᵀPu / 2.

        Args:
            shift: Of shape (row,). Zeros give the distribution whose mean is zero.
        """
        pattern = self.pattern
        *parts, in_sides, in_corner = pattern.lengths
        rest, beside, corner = split(self.entries, [sum(parts), in_sides, in_corner])
        shift, last = split(_permuted(shift, pattern.order), [pattern.inner, pattern.border])
        # The border's columns and the shift are solved for in the pass that makes the factor.
        columns = join([beside, shift]).reshape(pattern.border + 1, pattern.inner)
        stages, solved = [], [columns[:, :0]]
        for stage in pattern.stages:
            upper, own, rest, columns = stage.eliminate(rest, columns)
            stages.append(upper)
            solved.append(own)
        upper_core = upper_corner = None
        if pattern.core:
            upper_core, own = core.eliminate(pattern, rest, columns)
            solved.append(own)
        inner = join(solved, axis=1)
        if pattern.border:
            corner = corner.reshape(pattern.border, -1)
            taken = _products(inner)
            schur = square.mirrored(corner) - taken[:-1, :-1]
            upper_corner, (last,) = square.eliminate(schur, last - taken[-1:, :-1])
        centre = join([inner[-1], last])
        return Factor(pattern, tuple(stages), upper_core, inner[:-1], upper_corner, centre)


class Factor(NamedTuple):
    """The parts of Lᵀ, laid out as their entries were; and L⁻¹ times the shift, as the `centre`."""

    pattern: Pattern
    stages: tuple[list[Array], ...]
    core: Core | None
    sides: Array
    corner: Array | None
    centre: Array

    @property
    def log_determinant(self) -> Array:
        """log det P."""
        pivots = [upper[0] for upper in self.stages]
        pivots += [] if self.core is None else [core.pivots(self.pattern, self.core)]
        pivots += [] if self.corner is None else [jnp.diagonal(self.corner)]
        return 2 * sum((jnp.sum(jnp.log(own)) for own in pivots), start=jnp.zeros(()))

    @property
    def mean(self) -> Array:
        """P⁻¹ times the shift."""
        return self._substitute(self.centre)

    def draw(self, noise: Array) -> Array:
        """The mean plus L⁻ᵀ times the noise: a draw, if that is standard normal.

        Args:
            noise: Of shape (row,).
        """
        return self._substitute(self.centre + _permuted(noise, self.pattern.order))

    def deviation(self, noise: Array) -> Array:
        """L⁻ᵀ times the noise: a draw less the mean. `jax.vmap` makes many.

        Args:
            noise: Standard normals, of shape (row,).
        """
        return self._substitute(_permuted(noise, self.pattern.order))

    def solve(self, vector: Array) -> Array:
        """P⁻¹ times a vector. `jax.vmap` solves for many.

        Args:
            vector: Of shape (row,).
        """
        return self._substitute(self._substitute_forwards(vector))

    def inverse_entries(self) -> Array:
        """The selected inverse: P⁻¹ at the pattern's places, and zero at those that are padding.

        The recursion of Takahashi, Fagan and Chin (1973) gives it for the rows before the border.
        The border then adds a term of low rank, as in the inverse of any partitioned matrix.
        """
        pattern = self.pattern
        inverse = jnp.zeros(0) if self.core is None else core.invert(pattern, self.core)
        for stage, upper in zip(pattern.stages[::-1], self.stages[::-1], strict=True):
            inverse = stage.invert(upper, inverse)
        if self.corner is not None:
            corner = square.invert(self.corner)
            sides = self.sides
            if pattern.inner:
                regression = jax.vmap(self._substitute_inner)(sides)
                sides = -corner @ regression
                inverse += _gram(pattern, square.substitute_forwards(self.corner, regression).T)
            inverse = join([inverse, sides.ravel(), corner.ravel()])
        return jnp.where(_in_use(pattern), inverse, 0)

    def _substitute_forwards(self, vector: Array) -> Array:
        """L⁻¹ times a vector, in the order of elimination."""
        pattern = self.pattern
        later, last = split(_permuted(vector, pattern.order), [pattern.inner, pattern.border])
        solved = []
        for stage, upper in zip(pattern.stages, self.stages, strict=True):
            own, later = stage.substitute_forwards(upper, later)
            solved.append(own)
        if self.core is not None:
            later = core.substitute_forwards(pattern, self.core, later)
        inner = join([*solved, later])
        if self.corner is not None:
            last = square.substitute_forwards(self.corner, last - self.sides @ inner)
        return join([inner, last])

    def _substitute(self, vector: Array) -> Array:
        """L⁻ᵀ times a vector that is in the order of elimination."""
        pattern = self.pattern
        vector, last = split(vector, [pattern.inner, pattern.border])
        if self.corner is not None:
            last = square.substitute(self.corner, last)
            vector -= last @ self.sides
        return _permuted(join([self._substitute_inner(vector), last]), pattern.position)

    def _substitute_inner(self, vector: Array) -> Array:
        pattern = self.pattern
        counts = [stage.size for stage in pattern.stages]
        *parts, later = split(vector, [*counts, pattern.core])
        if self.core is not None:
            later = core.substitute(pattern, self.core, later)
        for stage, upper, own in list(zip(pattern.stages, self.stages, parts, strict=True))[::-1]:
            later = stage.substitute(upper, own, later)
        return later


def _permuted(vector: Array, order: Index) -> Array:
    return take(vector, order, distinct=True)


def _gram(pattern: Pattern, vectors: Array) -> Array:
    """V Vᵀ at the places before the border's, for V of shape (row, column)."""
    parts = []
    for stage in pattern.stages:
        parts.append(stage.gram(vectors))
        vectors = vectors[stage.size :]
    if pattern.core:
        parts.append(core.gram(pattern, vectors))
    return join(parts)


def _in_use(pattern: Pattern) -> Array:
    """Whether each place holds an entry of the matrix, and is not padding."""
    parts = [
        *(stage.in_use() for stage in pattern.stages),
        core.in_use(pattern),
        jnp.ones(pattern.inner * pattern.border, bool),
        jnp.tri(pattern.border, dtype=bool),
    ]
    return join([part.ravel() for part in parts])


def _products(rows: Array) -> Array:
    """Each row times each. For a few long ones, a matrix product is slower than plain sums."""
    if len(rows) > _FEW_ROWS:
        return rows @ rows.T
    return jnp.sum(rows[:, None] * rows, axis=-1)
