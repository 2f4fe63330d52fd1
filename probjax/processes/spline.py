"""A penalised natural cubic spline, as a normal prior on its coefficients.

It is the cubic regression spline of Wood (2017), Generalized Additive Models, section 5.3.1. The
penalty, the integral of the squared second derivative, is the sum of squares of all the
coefficients but the first, which is that of a straight line.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.interpolate import PPoly

from probjax.distributions.arrays import Shape
from probjax.distributions.base import Distribution
from probjax.distributions.composed_supports import real_vector
from probjax.distributions.declarations import LocationScale
from probjax.distributions.fields import GaussianField, Sparse, normal_log_density
from probjax.distributions.location_scale import Normal
from probjax.processes.base import Extension, Index, Points, Process, per_copy, require_one_column
from probjax.processes.coordinates import Measured, at_each_row, calendar_of, measure
from probjax.runtime.errors import DataError, ModelError, require_count

MOST_KNOTS = 1000
_LEAST_KNOTS = 3


@dataclass(frozen=True, eq=False)
class Pieces(Measured):
    """Cubics in the distance from each of some `starts`, the first and last of which are straight.

    `coefficients` has shape (power from the highest, piece, function).
    """

    starts: np.ndarray
    coefficients: np.ndarray


class Spline(Process[Pieces]):
    """A smooth effect of one predictor: a penalised natural cubic spline.

    Pass it to `m.process`, beside an intercept, since it sums to zero over the fitted rows. It is
    mgcv's `s(x, bs="cr")`: a straight line plus a penalised curve, which goes on straight beyond
    the fitted range. A result holds its `k - 1` coefficients, of which the first is the slope for
    one standard deviation of the predictor.

    Args:
        scale: The curve's typical standard deviation about the line, in the units of the effect.
            The smaller it is, the smoother the fit. With `by=`, it may have an entry for each copy.
        k: The number of knots, from 3 to 1,000. They lie at evenly spaced quantiles of the
            predictor's distinct values.
        slope: A `pj.Normal` prior for the first coefficient. None is a flat prior, under which the
            model can be fitted, but not simulated.

    Raises:
        ModelError: If `scale` is not numbers, or `slope` is not a `pj.Normal`.
        ValueError: If `k` is not a whole number from 3 to 1,000.

    Examples:
        >>> @pj.model
        ... def growth(m, age):
        ...     f = m.process("coef", pj.Spline(1.0, k=5, slope=pj.Normal(0, 1)), at=age)
        ...     m.derive("effect", f)
        >>> draws = growth(np.arange(20.0)).simulate(10)
        >>> draws["coef"].shape, np.allclose(draws["effect"].sum(axis=1), 0)
        ((10, 4), True)
    """

    scale: Array

    def __init__(self, scale: ArrayLike, *, k: int = 10, slope: Normal | None = None) -> None:
        if slope is not None and type(slope) is not Normal:
            raise ModelError("slope= of Spline must be a pj.Normal, or None for a flat prior.")
        self._set(scale=scale)
        self.k = require_count(k, "k of Spline", _LEAST_KNOTS)
        self.slope = slope
        if self.k > MOST_KNOTS:
            raise ModelError(f"k of Spline may be {MOST_KNOTS:,} at most, not {self.k:,}.")

    def _survey(self, at: Points) -> Pieces:
        require_one_column(at, self)
        calendar = calendar_of(at)
        x = measure(at, calendar)
        if len(distinct := np.unique(x)) < self.k:
            raise DataError(
                f"{at.name!r} has k={self.k} knots, but at= has only {len(distinct)} distinct "
                f"values. Lower k (to no less than {_LEAST_KNOTS}), or treat them as groups."
            )
        curves = _curves(np.quantile(distinct, np.linspace(0, 1, self.k)))
        line = PPoly(np.zeros((*curves.c.shape[:2], 2)), curves.x)
        line.c[-1, :, 0] = 1
        line.c[-2:, :, 1] = np.stack([np.ones(self.k + 1), curves.x[:-1] - x.mean()]) / x.std()
        # The line's two functions are orthonormal over the rows, so this is their projection.
        straight, bent = line(x), curves(x)
        shares = straight.T @ bent / len(x)
        size = np.sqrt(np.sum(np.square(bent - straight @ shares)) / len(x))
        coefficients = np.concatenate([line.c[..., 1:], (curves.c - line.c @ shares) / size], -1)
        return Pieces(self.k - 1, None, calendar, curves.x[:-1], coefficients)

    def _prior(self, domain: Pieces) -> Distribution:
        return Coefficients(self, domain.size)

    def _design(self, domain: Pieces, at: Points) -> Array:
        def design(x: Array) -> Array:
            piece = jnp.sum(x[:, None] >= domain.starts[1:], axis=1)
            distance = (x - jnp.asarray(domain.starts)[piece])[:, None]
            total = jnp.asarray(domain.coefficients[0])[piece]
            for coefficients in domain.coefficients[1:]:
                total = total * distance + jnp.asarray(coefficients)[piece]
            return total

        return at_each_row(design, at, domain.calendar)

    def _extend(self, domain: Pieces, value: Array, at: Points, key: Array) -> Extension:
        measure(at, domain.calendar)  # For its checks.
        return Extension(value, self._design(domain, at), False)

    def _by_copy(self) -> list[Array]:
        return [self.scale, *jax.tree.leaves(self.slope)]


class SplineAboutLine(Spline):
    """A spline whose `line`, a slope per sd of the predictor, is given. Its value is the curve's.

    The slope can then be an ordinary coefficient, which maximum likelihood estimates, as in mgcv.
    """

    line: Array

    def __init__(self, scale: ArrayLike, line: ArrayLike, *, k: int) -> None:
        super().__init__(scale, k=k)
        self._set(line=line)

    def _survey(self, at: Points) -> Pieces:
        domain = super()._survey(at)
        return replace(domain, size=domain.size - 1)

    def _prior(self, domain: Pieces) -> Distribution:
        return Normal(0.0, per_copy(self.scale))

    def _read(self, value: Array, design: Index, copy: Index | None) -> Array:
        slope = jnp.asarray(self.line)[copy] if np.ndim(self.line) else self.line
        return design[:, 0] * slope + super()._read(value, design[:, 1:], copy)

    def _by_copy(self) -> list[Array]:
        return [self.scale, self.line]


class Coefficients(GaussianField):
    """A spline's prior: independent normals, of which the first may be flat."""

    support = real_vector

    def __init__(self, spline: Spline, size: int) -> None:
        slope = Normal() if spline.slope is None else spline.slope
        self.size = size
        is_slope = np.arange(size) == 0
        self.loc = jnp.where(is_slope, per_copy(slope.loc), 0.0)
        self.scale = jnp.where(is_slope, per_copy(slope.scale), per_copy(spline.scale))
        self._lacks = "slope=" if spline.slope is None else ""

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density, in which a flat slope has no part."""
        first = 1 if self._lacks else 0
        return normal_log_density(jnp.subtract(x, self.loc)[..., first:], self.scale[..., first:])

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Independent draws of exactly this shape."""
        return self.loc + self.scale * jax.random.normal(key, value_shape)

    def _log_prob_of_block(self, block: Array) -> Array:
        return self.log_prob(block)

    def _flat_directions(self) -> np.ndarray:
        return np.eye(1, self.size)

    def _has_sparse_form(self, scales_may_vanish: bool) -> bool:
        return scales_may_vanish

    def _sparse(self, coordinates: Array) -> Sparse:
        value = self.loc + self.scale * coordinates
        first = 1 if self._lacks else 0
        return Sparse(value, value, normal_log_density(coordinates[..., first:], 1.0))

    def _location_scale(self) -> LocationScale:
        return LocationScale(self.loc, self.scale)


def _curves(knots: np.ndarray) -> PPoly:
    """Natural cubic splines whose second derivatives are orthonormal."""
    widths = np.diff(knots)
    # The integrals of products of the hat functions at the inner knots.
    beside = np.diag(widths[1:-1] / 6, 1)
    gram = np.diag((widths[:-1] + widths[1:]) / 3) + beside + beside.T
    second_derivatives = np.pad(np.linalg.inv(np.linalg.cholesky(gram)).T, ((2, 2), (0, 0)))
    span = knots[-1] - knots[0]
    ends = np.concatenate([[knots[0] - span], knots, [knots[-1] + span]])
    slopes = np.diff(second_derivatives, axis=0) / np.diff(ends)[:, None]
    return PPoly(np.stack([slopes, second_derivatives[:-1]]), ends).antiderivative(2)
