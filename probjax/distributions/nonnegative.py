"""Families of positive numbers, and of numbers in an interval."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import digamma
from jax.typing import ArrayLike

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, isfinite, lgamma, log, reciprocal, where
from probjax.distributions.base import Distribution, derived, is_built_in
from probjax.distributions.declarations import LocationScale, TypicalStart
from probjax.distributions.draws import log_gamma_draws
from probjax.distributions.family import Family, both
from probjax.distributions.incomplete import beta_odds, gamma_odds
from probjax.distributions.location_scale import Normal
from probjax.distributions.special import Tails
from probjax.distributions.supports import Interval, Support, above_zero, positive, unit_interval

# Above this shape, the terms of a textbook density cancel by enough to matter.
_LARGE_SHAPE = 100.0


class LogNormal(Family):
    """The distribution whose log is `Normal(loc, scale)`, on x > 0.

    Its median is exp(loc), and its mean is exp(loc + scale² / 2).

    Args:
        loc: The mean of log x.
        scale: The standard deviation of log x, above 0.

    Examples:
        >>> print(f"{pj.LogNormal(0, 1).mean:.4f}")
        1.6487
    """

    loc: Any
    scale: Any
    support = above_zero
    _positive = ("scale",)

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._set(loc=loc, scale=scale)

    def _location_scale(self) -> LocationScale | None:
        return LocationScale(self.loc, self.scale) if is_built_in(self) else None

    def _standardized(self) -> Distribution:
        return LogNormal()

    def _typical_start(self) -> TypicalStart | None:
        if not self._keeps_meaning_of(LogNormal, "loc", "scale"):
            return None
        return TypicalStart(self.loc, self.scale, unconstrained=True)

    @property
    def _normal(self) -> Normal:
        return Normal(self.loc, self.scale)

    def _log_prob(self, x: Array) -> Array:
        log_x = log(x)
        return self._normal._log_prob(log_x) - log_x

    def _tails(self, x: Array) -> Tails:
        return self._normal._tails(log(x))

    def _quantile(self, odds: Array) -> Array:
        return jnp.exp(self._normal._quantile(odds))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.exp(self._normal._sample(key, shape))

    def _moments(self) -> tuple[Any, Any]:
        mean = jnp.exp(self.loc + self.scale**2 / 2)
        return mean, mean**2 * jnp.expm1(self.scale**2)

    def _entropy(self) -> Array:
        return self._normal._entropy() + self.loc


class _Shaped(Family):
    """A family of positive numbers with a shape parameter, `alpha`.

    Data may not be 0, where the density is 0 or infinite unless the shape is exactly 1. `log_prob`
    gives the limit there.
    """

    alpha: Any
    support = above_zero
    _positive = ("alpha", "rate", "scale", "df")

    def _has_density(self, x: Array) -> Array:
        return positive.contains(x)

    def _inside(self, draws: Array) -> Array:
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)


class Gamma(_Shaped):
    """The gamma distribution, on x > 0.

    Its density is rate^alpha x^(alpha - 1) exp(-rate x) / Γ(alpha). A model refuses an observed 0.

    Args:
        alpha: The shape, above 0.
        rate: The rate, above 0, as in Stan. The mean is alpha / rate.
        scale: 1 / rate, as in SciPy, in place of `rate`.

    Attributes:
        rate: The rate, whichever form was given.
        scale: The scale, whichever form was given.

    Raises:
        ModelError: Unless exactly one of `rate` and `scale` is given.

    Examples:
        >>> print(pj.Gamma(3, 2).mean, pj.Gamma(3, scale=2).mean)
        1.5 6.0
    """

    def __init__(
        self, alpha: ArrayLike, rate: ArrayLike | None = None, *, scale: ArrayLike | None = None
    ) -> None:
        self._set(alpha=alpha, **self._one_of(rate=rate, scale=scale))

    rate = derived(lambda self: reciprocal(self.scale))
    scale = derived(lambda self: reciprocal(self.rate))

    def _log_prob(self, x: Array) -> Array:
        alpha, rate, log_x = self.alpha, self.rate, sp.safe_log(x)
        plain = sp.times(alpha - 1, log_x) - rate * x + (alpha * log(rate) - lgamma(alpha))
        if (large := alpha > _LARGE_SHAPE) is False:
            return plain
        accurate = sp.log_gamma_kernel(*lax.stop_gradient((alpha, rate * x, log(rate) + log_x)))
        return sp.refined(plain, where(large & (x > 0), accurate - log_x, plain))

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(gamma_odds(self.alpha, self.rate * x, log(self.rate) + log(x)))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self._inside(jnp.exp(log_gamma_draws(key, self.alpha, shape)) * self.scale)

    def _moments(self) -> tuple[Any, Any]:
        return self.alpha * self.scale, self.alpha * self.scale**2

    def _entropy(self) -> Array:
        return sp.log_gamma_entropy(self.alpha) + digamma(self.alpha) + log(self.scale)


class ChiSquared(Gamma):
    """The chi-squared distribution, on x > 0. It is `Gamma(df / 2, rate=0.5)`.

    Args:
        df: The degrees of freedom, above 0, which need not be whole. It is also the mean.

    Attributes:
        alpha: The shape of that gamma distribution, df / 2.
        rate: Always 0.5.
        scale: Always 2.

    Examples:
        >>> print(pj.ChiSquared(3).mean, pj.ChiSquared(3).variance)
        3.0 6.0
    """

    df: Any
    rate, scale = 0.5, 2.0
    alpha = derived(lambda self: self.df / 2)

    def __init__(self, df: ArrayLike) -> None:
        self._set(df=df)


class Exponential(Gamma):
    """The waiting time for an event that occurs at a constant rate, on x ≥ 0.

    Its density is rate exp(-rate x).

    Args:
        rate: The number of events in a unit of time, above 0.
        scale: The mean, 1 / rate, in place of `rate`.

    Attributes:
        rate: The rate, whichever form was given.
        scale: The mean, whichever form was given.
        alpha: Always 1, its shape as a gamma distribution.

    Raises:
        ModelError: Unless exactly one of `rate` and `scale` is given.

    Examples:
        >>> print(pj.Exponential(4).mean, pj.Exponential(scale=4).mean)
        0.25 4.0
    """

    alpha = 1.0
    support = positive

    def __init__(self, rate: ArrayLike | None = None, *, scale: ArrayLike | None = None) -> None:
        self._set(**self._one_of(rate=rate, scale=scale))

    def _tails(self, x: Array) -> Tails:
        return sp.gumbel_tails(log(self.rate) + log(x))[0], -self.rate * x

    def _quantile(self, odds: Array) -> Array:
        return -sp.log_sigmoid(-odds) * self.scale

    _sample = Family._sample


class InverseGamma(Family):
    """The distribution whose reciprocal is `Gamma(alpha, rate=scale)`, on x > 0.

    Its density is scale^alpha x^(-alpha - 1) exp(-scale / x) / Γ(alpha).

    Args:
        alpha: The shape, above 0.
        scale: The scale, above 0. The mean is scale / (alpha - 1), if `alpha` is above 1.

    Examples:
        >>> print(pj.InverseGamma(5, 2).mean)
        0.5
    """

    alpha: Any
    scale: Any
    support = above_zero
    _positive = ("alpha", "scale")

    def __init__(self, alpha: ArrayLike, scale: ArrayLike = 1.0) -> None:
        self._set(alpha=alpha, scale=scale)

    def _log_prob(self, x: Array) -> Array:
        return Gamma(self.alpha, self.scale)._log_prob(1 / x) - 2 * log(x)

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(-gamma_odds(self.alpha, self.scale / x, log(self.scale) - log(x)))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.scale * jnp.exp(-log_gamma_draws(key, self.alpha, shape))

    def _moments(self) -> tuple[Any, Any]:
        mean = jnp.where(self.alpha > 1, self.scale / (self.alpha - 1), jnp.inf)
        return mean, jnp.where(self.alpha > 2, mean**2 / (self.alpha - 2), jnp.inf)

    def _entropy(self) -> Array:
        return sp.log_gamma_entropy(self.alpha) - digamma(self.alpha) + log(self.scale)


class Weibull(_Shaped):
    """The Weibull distribution of lifetimes, on x > 0.

    Its survival function is exp(-(x / scale)^alpha). A model refuses an observed 0.

    Args:
        alpha: The shape, above 0. The hazard falls with age if it is below 1, and rises if above.
        scale: The age by which a share 1 - 1/e, or 63%, have failed. It is above 0.

    Examples:
        >>> print(f"{pj.Weibull(1.5, 10).cdf(10):.3f}")
        0.632
    """

    scale: Any
    _unit = derived(lambda self: self.scale)

    def __init__(self, alpha: ArrayLike, scale: ArrayLike = 1.0) -> None:
        self._set(alpha=alpha, scale=scale)

    def _log_prob(self, x: Array) -> Array:
        log_unit = log(self._unit)
        log_z = sp.safe_log(x) - log_unit
        power = sp.times(self.alpha - 1, log_z) - lax.exp(self.alpha * log_z)
        return power + (log(self.alpha) - log_unit)

    def _tails(self, x: Array) -> Tails:
        return sp.gumbel_tails(self.alpha * (log(x) - log(self._unit)))

    def _quantile(self, odds: Array) -> Array:
        return self._inside(self._unit * jnp.exp(sp.log_hazard_at(odds) / self.alpha))

    def _moments(self) -> tuple[Any, Any]:
        first, second = lgamma(1 + 1 / self.alpha), lgamma(1 + 2 / self.alpha)
        mean = self._unit * jnp.exp(first)
        return mean, mean**2 * jnp.expm1(second - 2 * first)

    def _entropy(self) -> Array:
        return jnp.euler_gamma * (1 - 1 / self.alpha) + log(self._unit / self.alpha) + 1


class Rayleigh(Weibull):
    """The length of a vector of two independent `Normal(0, scale)` variables, on x > 0.

    Its survival function is exp(-x² / (2 scale²)). A model refuses an observed 0.

    Args:
        scale: The standard deviation of each normal, above 0. It is also the mode.

    Attributes:
        alpha: Always 2, its shape as a Weibull distribution.

    Examples:
        >>> print(f"{pj.Rayleigh(1).mean:.4f}")  # √(π / 2)
        1.2533
    """

    alpha = 2.0
    _unit = derived(lambda self: self.scale * math.sqrt(2))

    def __init__(self, scale: ArrayLike = 1.0) -> None:
        self._set(scale=scale)


class Pareto(Family):
    """The Pareto or power-law distribution, on x ≥ scale.

    Its survival function is (scale / x)^alpha. Stan takes the two arguments in the other order.

    Args:
        alpha: The tail index, above 0. The mean is finite only if it is above 1.
        scale: The least possible value, above 0.

    Examples:
        >>> print(f"{pj.Pareto(2, 10).sf(20):.2f}")
        0.25
    """

    alpha: Any
    scale: Any
    support = derived(lambda self: Interval(self.scale, None))
    _positive = ("alpha", "scale")

    def __init__(self, alpha: ArrayLike, scale: ArrayLike = 1.0) -> None:
        self._set(alpha=alpha, scale=scale)

    def _log_survival(self, x: Array) -> Array:
        is_near = x < 2 * self.scale
        near = lax.log1p((jnp.where(is_near, x, self.scale) - self.scale) / self.scale)
        return -self.alpha * jnp.where(is_near, near, log(x) - log(self.scale))

    def _log_prob(self, x: Array) -> Array:
        return log(self.alpha) - log(x) + self._log_survival(x)

    def _tails(self, x: Array) -> Tails:
        upper = self._log_survival(x)
        return sp.log1mexp(upper), upper

    def _quantile(self, odds: Array) -> Array:
        return self.scale * jnp.exp(-sp.log_sigmoid(-odds) / self.alpha)

    def _moments(self) -> tuple[Any, Any]:
        a = self.alpha
        mean = jnp.where(a > 1, self.scale * a / (a - 1), jnp.inf)
        return mean, jnp.where(a > 2, mean**2 / (a * (a - 2)), jnp.inf)

    def _entropy(self) -> Array:
        return log(self.scale / self.alpha) + 1 / self.alpha + 1


class Uniform(Family):
    """The uniform distribution, with density 1 / (high - low) from `low` to `high` inclusive.

    Args:
        low: The lower end, which must be finite.
        high: The upper end (not the width), which must be finite and above `low`.

    Examples:
        >>> print(pj.Uniform(2, 5).mean)
        3.5
    """

    low: Any
    high: Any
    support = derived(lambda self: Interval(self.low, self.high))

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        self._set(low=low, high=high)

    def _valid(self) -> Any:
        return both(self.low < self.high, isfinite(self.high - self.low))

    def _log_prob(self, x: Array) -> Array:
        return -log(self.high - self.low)

    def _tails(self, x: Array) -> Tails:
        under, over = x - self.low, self.high - x
        lower, upper = (log(part / (self.high - self.low)) for part in (under, over))
        values = sp.tails_from_odds(lower - upper)
        return sp.refined(lower, values[0]), sp.refined(upper, values[1])

    def _quantile(self, odds: Array) -> Array:
        return self.low * sp.sigmoid(-odds) + self.high * sp.sigmoid(odds)

    def _moments(self) -> tuple[Any, Any]:
        return (self.low + self.high) / 2, (self.high - self.low) ** 2 / 12

    def _entropy(self) -> Array:
        return log(self.high - self.low)


class Beta(Family):
    """The beta distribution of a probability or a proportion, on 0 < x < 1.

    Its density is x^(alpha - 1) (1 - x)^(beta - 1) / B(alpha, beta). A model refuses an observed 0
    or 1, though `log_prob` gives the limit there.

    Args:
        alpha: The first shape, above 0. The mean is alpha / (alpha + beta).
        beta: The second shape, above 0.

    Examples:
        >>> print(pj.Beta(2, 6).mean)
        0.25
    """

    alpha: Any
    beta: Any
    support: Support = Interval(0.0, 1.0, closed=(False, False))
    _positive = ("alpha", "beta")

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._set(alpha=alpha, beta=beta)

    def _has_density(self, x: Array) -> Array:
        return unit_interval.contains(x)

    def _log_prob(self, x: Array) -> Array:
        a, b, log_x, log_y = self.alpha, self.beta, sp.safe_log(x), sp.safe_log1p(-x)
        plain = sp.times(a - 1, log_x) + sp.times(b - 1, log_y) - sp.log_beta(a, b)
        if (large := (a > _LARGE_SHAPE) & (b > _LARGE_SHAPE)) is False:
            return plain
        accurate = sp.log_beta_kernel(*lax.stop_gradient((a, b, x, 1 - x, log_x, log_y)))
        return sp.refined(plain, where(large & (x > 0) & (x < 1), accurate - log_x - log_y, plain))

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(beta_odds(self.alpha, self.beta, log(x) - lax.log1p(-x)))

    def _sample(self, key: Array, shape: Shape) -> Array:
        shapes = jnp.stack([jnp.broadcast_to(part, shape) for part in (self.alpha, self.beta)])
        first, second = log_gamma_draws(key, shapes, shapes.shape)
        limits = jnp.finfo(first.dtype)
        return jnp.clip(sp.sigmoid(first - second), limits.tiny, 1 - limits.epsneg)

    def _moments(self) -> tuple[Any, Any]:
        total = self.alpha + self.beta
        return self.alpha / total, self.alpha / total * (self.beta / total) / (total + 1)

    def _entropy(self) -> Array:
        return sp.dirichlet_entropy(jnp.stack(jnp.broadcast_arrays(self.alpha, self.beta), -1))
