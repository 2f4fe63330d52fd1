"""Families on the real line, and those that are one of them folded at zero."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import digamma
from jax.typing import ArrayLike

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, log, minimum, reciprocal, sqrt
from probjax.distributions.base import Distribution, is_built_in
from probjax.distributions.declarations import LocationScale, TypicalStart
from probjax.distributions.draws import log_gamma_draws
from probjax.distributions.family import Family
from probjax.distributions.incomplete import beta_odds
from probjax.distributions.special import LOG_2, LOG_ROOT_2PI, Tails
from probjax.distributions.supports import positive, real

# A shape this large gives the limiting family to the last bit, and unlike inf can be computed with.
NEARLY_INFINITE = 1e30
_NEAR_CENTRE = 1e-5  # Within this squared distance of 0, a Student's t has its cdf from a series.
_LARGE_DF = 500  # Above this, the digammas in its entropy cancel, and a series replaces them.


class _LocationScale(Family):
    """loc + scale Z, where the subclass describes Z."""

    loc: Any
    scale: Any
    support = real
    _positive = ("scale", "df")
    _guarded = False
    _log_constant: Any = 0.0
    _standard_moments: Any

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._set(loc=loc, scale=scale)

    def _location_scale(self) -> LocationScale | None:
        return LocationScale(self.loc, self.scale) if is_built_in(self) else None

    def _standardized(self) -> Distribution:
        return type(self)()

    def _typical_start(self) -> TypicalStart | None:
        if not self._keeps_meaning_of(_LocationScale, "loc", "scale"):
            return None
        return TypicalStart(self.loc, self.scale)

    def _kernel(self, z: Array) -> Array:
        raise NotImplementedError

    def _standard_tails(self, z: Array) -> Tails:
        raise NotImplementedError

    def _lower_quantile(self, odds: Array) -> Array:
        """The quantile of a symmetric Z, for log odds up to 0."""
        raise NotImplementedError

    def _log_prob(self, x: Array) -> Array:
        z = (x - self.loc) * reciprocal(self.scale)
        return self._kernel(z) + (self._log_constant - log(self.scale))

    def _tails(self, x: Array) -> Tails:
        return self._standard_tails((x - self.loc) / self.scale)

    def _quantile(self, odds: Array) -> Array:
        side = jnp.where(odds > 0, -1, 1)
        return self.loc + self.scale * side * self._lower_quantile(side * odds)

    def _moments(self) -> tuple[Any, Any]:
        mean, variance = self._standard_moments
        return self.loc + self.scale * mean, self.scale**2 * variance


class Normal(_LocationScale):
    """The normal distribution, on the real line.

    Its density is exp(-z² / 2) / (scale √(2π)), where z = (x - loc) / scale.

    Args:
        loc: The mean.
        scale: The standard deviation (not the variance or the precision), above 0.

    Examples:
        >>> height = pj.Normal(170, 10)
        >>> print(f"{height.cdf(180):.4f}")
        0.8413
    """

    _log_constant = -LOG_ROOT_2PI
    _standard_moments = (0.0, 1.0)

    def _kernel(self, z: Array) -> Array:
        return -0.5 * lax.square(z)

    def _standard_tails(self, z: Array) -> Tails:
        return sp.log_ndtr(z), sp.log_ndtr(-z)

    def _lower_quantile(self, odds: Array) -> Array:
        return sp.inverse_log_ndtr(sp.log_sigmoid(odds))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.normal(key, shape, self.scale.dtype)

    def _entropy(self) -> Array:
        return log(self.scale) + (LOG_ROOT_2PI + 0.5)


class StudentT(_LocationScale):
    """Student's t distribution, on the real line: like the normal, but with heavier tails.

    Its density is proportional to (1 + z² / df)^(-(df + 1) / 2), where z = (x - loc) / scale.

    Args:
        df: The degrees of freedom, above 0. 1 gives the Cauchy, and infinity the normal.
        loc: The median, which is also the mean if `df` is above 1.
        scale: The scale, above 0. The variance is scale² df / (df - 2), if `df` is above 2.

    Examples:
        >>> print(f"{pj.StudentT(4, 0, 3).variance:.1f}")
        18.0
    """

    df: Any
    _quantile = Distribution._quantile

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._set(df=df, loc=loc, scale=scale)

    def _location_scale(self) -> LocationScale | None:
        return LocationScale(self.loc, self.scale, (self.df,)) if is_built_in(self) else None

    def _standardized(self) -> Distribution:
        return StudentT(self.df)

    @property
    def _df(self) -> Any:
        return minimum(self.df, NEARLY_INFINITE)

    @property
    def _log_constant(self) -> Any:
        return sp.log_student_peak(self._df)

    def _kernel(self, z: Array) -> Array:
        return -0.5 * (self._df + 1) * sp.log1p_square(z * reciprocal(sqrt(self._df)))

    def _folded_odds(self, size: Array) -> Array:
        return beta_odds(0.5, self._df / 2, 2 * log(size) - log(self._df))

    def _standard_tails(self, z: Array) -> Tails:
        # The beta function is singular in z at 0, so a series takes over near there.
        inverse = 1 / self._df
        is_near = z * z * (1 + inverse) < _NEAR_CENTRE
        near = jnp.where(is_near, z, 0.0)
        correction = near * near * (1 + inverse) * (1 / 6 - near * near * (1 + 3 * inverse) / 40)
        mass = jnp.exp(self._log_constant) * near * (1 - correction)
        odds = self._folded_odds(jnp.where(is_near, 1.0, jnp.abs(z)))
        lower, upper = sp.tails_from_smaller(z < 0, sp.log_sigmoid(-odds) - LOG_2)
        return jnp.where(is_near, log(0.5 + mass), lower), jnp.where(
            is_near, log(0.5 - mass), upper
        )

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        log_precision = log_gamma_draws(first, self._df / 2, shape) - log(self._df / 2)
        return Normal(self.loc, self.scale * jnp.exp(-log_precision / 2))._sample(second, shape)

    @property
    def _standard_moments(self) -> tuple[Array, Array]:
        mean = jnp.where(self.df > 1, 0.0, jnp.nan)
        return mean, mean + jnp.where(self.df > 2, 1 / (1 - 2 / self.df), jnp.inf)

    def _entropy(self) -> Array:
        df = self._df
        series = sp.polynomial(1 / df, (1 / 2, 3 / 4, 1 / 4, -1 / 8, -1 / 8))
        spread = jnp.where(
            df > _LARGE_DF, series, (df + 1) / 2 * (digamma((df + 1) / 2) - digamma(df / 2))
        )
        return spread - self._log_constant + log(self.scale)


class Cauchy(_LocationScale):
    """The Cauchy distribution, on the real line. It has no mean or variance.

    Its density is 1 / (π scale (1 + z²)), where z = (x - loc) / scale.

    Args:
        loc: The median.
        scale: The distance from the median to either quartile, above 0.

    Examples:
        >>> print(f"{pj.Cauchy(0, 2.5).cdf(2.5):.2f}")
        0.75
    """

    _log_constant = -math.log(math.pi)
    _standard_moments = (math.nan, math.nan)

    def _kernel(self, z: Array) -> Array:
        return -sp.log1p_square(z)

    def _standard_tails(self, z: Array) -> Tails:
        is_far = jnp.abs(z) > 1
        angle = jnp.arctan(jnp.where(is_far, 1 / jnp.where(is_far, z, 1.0), z)) / math.pi
        angle = jnp.where(z < 0, -angle, angle)
        return sp.tails_from_smaller(z < 0, log(jnp.where(is_far, angle, 0.5 - angle)))

    def _lower_quantile(self, odds: Array) -> Array:
        return -jnp.sin(-math.pi / 2 * jnp.tanh(odds / 2)) / jnp.sin(math.pi * sp.sigmoid(odds))

    def _entropy(self) -> Array:
        return log(4 * math.pi * self.scale)


class Laplace(_LocationScale):
    """The Laplace or double exponential distribution, on the real line.

    Its density is exp(-|x - loc| / scale) / (2 scale).

    Args:
        loc: The mean and median.
        scale: The mean distance from `loc`, above 0. The variance is 2 scale².

    Examples:
        >>> print(pj.Laplace(0, 3).variance)
        18.0
    """

    _log_constant = -LOG_2
    _standard_moments = (0.0, 2.0)

    def _corner(self) -> ArrayLike | None:
        return self.loc if self._keeps_meaning_of(Laplace, "loc") else None

    def _kernel(self, z: Array) -> Array:
        return -jnp.abs(z)

    def _standard_tails(self, z: Array) -> Tails:
        return sp.tails_from_smaller(z < 0, jnp.where(z < 0, z, -z) - LOG_2)

    def _lower_quantile(self, odds: Array) -> Array:
        return sp.log_sigmoid(odds) + LOG_2

    def _entropy(self) -> Array:
        return log(2 * self.scale) + 1


class Logistic(_LocationScale):
    """The logistic distribution, on the real line.

    Its distribution function is 1 / (1 + exp(-z)), where z = (x - loc) / scale.

    Args:
        loc: The mean and median.
        scale: The scale, above 0. The standard deviation is π scale / √3.

    Examples:
        >>> print(f"{pj.Logistic(0, 1).cdf(np.log(3)):.2f}")
        0.75
    """

    _standard_moments = (0.0, math.pi**2 / 3)

    def _kernel(self, z: Array) -> Array:
        return sp.log_sigmoid(z) + sp.log_sigmoid(-z)

    def _standard_tails(self, z: Array) -> Tails:
        return sp.tails_from_odds(z)

    def _lower_quantile(self, odds: Array) -> Array:
        return odds

    def _entropy(self) -> Array:
        return log(self.scale) + 2


class Gumbel(_LocationScale):
    """The Gumbel distribution of maxima, on the real line. Its long tail is on the right.

    Its distribution function is exp(-exp(-z)), where z = (x - loc) / scale.

    Args:
        loc: The mode. The mean is about `loc + 0.577 * scale`.
        scale: The scale, above 0. The standard deviation is π scale / √6.

    Examples:
        >>> flood = pj.Gumbel(5, 1)
        >>> print(f"{flood.quantile(0.99):.2f}")  # The level passed once in 100 years.
        9.60
    """

    _standard_moments = (float(jnp.euler_gamma), math.pi**2 / 6)

    def _kernel(self, z: Array) -> Array:
        return jnp.minimum(-z, 1e4) - lax.exp(-z)  # z itself may overflow, and inf - inf is NaN.

    def _standard_tails(self, z: Array) -> Tails:
        return sp.gumbel_tails(-z)[::-1]

    def _quantile(self, odds: Array) -> Array:
        return self.loc - self.scale * sp.log_hazard_at(-odds)

    def _entropy(self) -> Array:
        return log(self.scale) + (1 + jnp.euler_gamma)


class _Folded(Family):
    """|X|, where X is symmetric about 0."""

    scale: Any
    support = positive
    _positive = ("scale", "df")
    _unfolded: Any

    def __init__(self, scale: ArrayLike = 1.0) -> None:
        self._set(scale=scale)

    def _log_prob(self, x: Array) -> Array:
        return self._unfolded._log_prob(x)

    def _log_base(self, x: Array) -> float:
        return LOG_2

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.abs(self._unfolded._sample(key, shape))

    def _entropy(self) -> Array:
        return self._unfolded._entropy() - LOG_2


class HalfNormal(_Folded):
    """The absolute value of `Normal(0, scale)`, on x ≥ 0. It is a common prior for a scale.

    Its density is twice that normal's.

    Args:
        scale: The standard deviation of the normal before it is folded, above 0.

    Examples:
        >>> print(f"{pj.HalfNormal(1).mean:.4f}")  # √(2 / π)
        0.7979
    """

    _unfolded = property(lambda self: Normal(0.0, self.scale))

    def _tails(self, x: Array) -> Tails:
        z = x / self.scale
        return sp.tails_from_odds(log(lax.erf(z * math.sqrt(0.5))) - sp.log_ndtr(-z) - LOG_2)

    def _quantile(self, odds: Array) -> Array:
        small = math.sqrt(2) * lax.erf_inv(sp.sigmoid(jnp.minimum(odds, 1.0)))
        large = -sp.inverse_log_ndtr(sp.log_sigmoid(-odds) - LOG_2)
        return self.scale * jnp.where(odds < 0, small, large)

    def _moments(self) -> tuple[Any, Any]:
        return self.scale * math.sqrt(2 / math.pi), self.scale**2 * (1 - 2 / math.pi)


class HalfCauchy(_Folded):
    """The absolute value of `Cauchy(0, scale)`, on x ≥ 0. Its mean is infinite.

    Its density is 2 / (π scale (1 + (x / scale)²)).

    Args:
        scale: The median, above 0.

    Examples:
        >>> print(f"{pj.HalfCauchy(5).quantile(0.5):.1f}")
        5.0
    """

    _unfolded = property(lambda self: Cauchy(0.0, self.scale))

    def _tails(self, x: Array) -> Tails:
        beyond = x > self.scale
        ratio = jnp.where(beyond, self.scale, x) / jnp.where(beyond, x, self.scale)
        return sp.tails_from_smaller(~beyond, log(jnp.arctan(ratio) * (2 / math.pi)))

    def _quantile(self, odds: Array) -> Array:
        rise, run = (jnp.sin(math.pi / 2 * sp.sigmoid(side)) for side in (odds, -odds))
        return self.scale * rise / run

    def _moments(self) -> tuple[Any, Any]:
        return math.inf, math.inf


class HalfStudentT(_Folded):
    """The absolute value of `StudentT(df, 0, scale)`, on x ≥ 0.

    Its density is twice that Student's t's.

    Args:
        df: The degrees of freedom, above 0. 1 gives `HalfCauchy`, and infinity `HalfNormal`.
        scale: The scale of the t distribution before it is folded, above 0.

    Examples:
        >>> print(f"{pj.HalfStudentT(4, 2.5).mean:.2f}")
        2.50
    """

    df: Any
    _unfolded = property(lambda self: StudentT(self.df, 0.0, self.scale))

    def __init__(self, df: ArrayLike, scale: ArrayLike = 1.0) -> None:
        self._set(df=df, scale=scale)

    def _typical_start(self) -> TypicalStart | None:
        return TypicalStart(self.scale, None) if is_built_in(self) else None

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(self._unfolded._folded_odds(x / self.scale))

    def _moments(self) -> tuple[Any, Any]:
        mean = 2 * self.scale * jnp.exp(self._unfolded._log_constant) / (1 - 1 / self.df)
        variance = self.scale**2 / (1 - 2 / self.df) - mean**2
        return jnp.where(self.df > 1, mean, jnp.inf), jnp.where(self.df > 2, variance, jnp.inf)
