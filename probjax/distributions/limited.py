"""A scalar distribution cut off at limits, piled up on them, or given extra zeros."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, as_limit, ceil, floor, minimum, precision, where
from probjax.distributions.base import Distribution, derived, is_built_in
from probjax.distributions.composed_supports import WithAtoms
from probjax.distributions.counts import Bernoulli, Chance
from probjax.distributions.declarations import TypicalStart
from probjax.distributions.family import Family, both
from probjax.distributions.special import Tails
from probjax.runtime.errors import ModelError


def _require_scalar_base(owner: Any, base: Any) -> Distribution:
    if not isinstance(base, Distribution) or base.support.event_ndim:
        name, given = type(owner).__name__, type(base).__name__
        raise ModelError(
            f"The base of {name} must be a distribution of numbers, not a {given}: its support "
            "must be a set of single numbers, and its event_shape ()."
        )
    return base


def has_only_masses(distribution: Distribution, x: Array) -> bool:
    """Whether it is a family of whole numbers that reads every value as it stands."""
    return distribution.support.integer and distribution._read(x) is x


def log_prob_where(counts: Array, distribution: Distribution, x: Array) -> Array:
    """`log_prob(x)` where it `counts`, and elsewhere -inf, with no effect on any gradient."""
    support = lax.stop_gradient(distribution.support)
    kept = jnp.expand_dims(counts, range(-support.event_ndim, 0))
    stand_in = support.inner_point(np.broadcast_shapes(kept.shape, x.shape))
    logs = distribution.log_prob(jnp.where(kept, x, stand_in).astype(x.dtype))
    return jnp.where(counts, logs, -jnp.inf)


class _Limited(Family):
    """A base distribution with limits, which count as within them."""

    low: Any = None
    high: Any = None

    def __init__(self, base: Distribution, low: Any = None, high: Any = None) -> None:
        self.base = _require_scalar_base(self, base)
        limits = {"low": low, "high": high}
        # A limit that is known to be infinite, on its own side, is no limit.
        for (name, limit), sign in zip(limits.items(), (-1, 1), strict=True):
            if as_limit(limit) is not None or (
                limit is not None and np.any(sign * np.array(limit) < 0)
            ):
                self._set(**{name: limit})

    def _has_elementwise_parameters(self) -> bool:
        return is_built_in(self) and self.base._has_elementwise_parameters()

    def _parameter_shape(self) -> Shape:
        return np.broadcast_shapes(self.base.batch_shape, np.shape(self.low), np.shape(self.high))

    def _limits(self) -> tuple[Any, Any]:
        low, high = self.low, self.high
        return -math.inf if low is None else low, math.inf if high is None else high

    def _valid(self) -> Any:
        low, high = self._limits()
        return both(self.base._valid(), low <= high if self.base.support.integer else low < high)

    def _tails_at(self, x: Any, absent: tuple[float, float] = (0.0, -math.inf)) -> Any:
        return absent if x is None else self.base._log_tails(jnp.asarray(x, precision(self)))

    def _tails_before(self, x: Any) -> Any:
        """The base's log P(X < x) and log P(X >= x)."""
        support, limits = self.base.support, jnp.finfo(precision(self))
        if x is not None and support.integer:
            x = ceil(x) - 1
        elif x is not None and support.discrete:
            x = x - jnp.clip(jnp.abs(x) * limits.eps, limits.tiny, limits.max)
        return self._tails_at(x, (-math.inf, 0.0))


class Truncated(_Limited):
    """`base`, given that it lies from `low` to `high` inclusive."""

    support = derived(lambda self: self.base.support.between(self.low, self.high))

    def _typical_start(self) -> TypicalStart | None:
        if isinstance(self.base, Truncated) or type(self).log_prob is not Family.log_prob:
            return None
        return self.base._typical_start()

    def _dimension_at(self, x: Array) -> Array:
        low, high = self._limits()
        # An atom that is cut off is no atom, unless the base has nothing else.
        is_cut_off = (x < low) | (x > high)
        return jnp.where(is_cut_off, int(not self.support.integer), self.base._dimension_at(x))

    def _read(self, x: Array) -> Array:
        low, high = self._limits()
        read = self.base._read(x)
        return x if read is x else jnp.where((x < low) | (x > high), x, read)

    def _log_mass(self, low: Any, high: Any, start: Any, end: Any, exact: bool = True) -> Any:
        """The base's log probability between two points, given its tails at them."""
        if low is None or high is None:
            return end[0] if low is None else start[1]
        use_upper = start[0] > end[1]  # Subtract within whichever tail is smaller.
        whole, part = jnp.where(use_upper, start[1], end[0]), jnp.where(use_upper, end[1], start[0])
        gap = jnp.where(whole == -jnp.inf, 0.0, jnp.minimum(part - whole, 0.0))
        if self.base.support.discrete or not exact:
            return whole + sp.log1mexp(gap)
        # Tails that nearly agree leave few digits, but then Gauss's three-point rule is exact.
        narrow = (gap > -1e-3) & jnp.isfinite(high - low) & (whole > -jnp.inf)
        column = (3,) + (1,) * gap.ndim
        nodes = jnp.asarray(0.5 + math.sqrt(0.15) * np.arange(-1, 2), gap.dtype).reshape(column)
        width = jnp.where(narrow, high - low, 0.0)
        origin = jnp.where(narrow, low, self.base.support.inner_point(gap.shape)).astype(gap.dtype)
        logs = self.base.log_prob(origin + width * nodes)
        narrow &= jnp.ptp(lax.stop_gradient(logs), axis=0) < 0.01
        rule = sp.log_mix_terms((5 / 18, 8 / 18, 5 / 18), list(logs)) + sp.safe_log(width)
        return jnp.where(narrow, rule, whole + sp.log1mexp(jnp.where(narrow, -1.0, gap)))

    def _ends(self) -> tuple[Any, Any]:
        return self._tails_before(self.low), self._tails_at(self.high)

    def _log_prob(self, x: Array) -> Array:
        mass = self._log_mass(self.low, self.high, *self._ends())
        log_base = self.base.log_prob(x)
        if (read := self.base._read(x)) is not x:
            low, high = self._limits()
            log_base = jnp.where((read < low) | (read > high), -jnp.inf, log_base)
        return log_base - where(mass > -math.inf, mass, math.nan)

    def _tails(self, x: Array) -> Tails:
        (start, end), middle = self._ends(), self._tails_at(x)
        lower = self._log_mass(self.low, x, start, middle)
        upper = self._log_mass(x, self.high, middle, end)
        log_cdf, log_sf = sp.tails_from_odds(lower - upper)
        if self.base.support.discrete:
            return log_cdf, log_sf
        # Just inside a limit the odds bend sharply, so derivatives come from the plain ratio.
        mass = self._log_mass(self.low, self.high, start, end)
        return (
            sp.refined(jnp.where(upper < minimum(*end), lower - mass, log_cdf), log_cdf),
            sp.refined(jnp.where(lower < minimum(*start), upper - mass, log_sf), log_sf),
        )

    def _quantile(self, odds: Array) -> Array:
        start, end = self._ends()
        mass = self._log_mass(self.low, self.high, start, end, exact=False)
        lower = sp.log_add(start[0], mass + sp.log_sigmoid(odds))
        upper = sp.log_add(end[1], mass + sp.log_sigmoid(-odds))
        x = jnp.clip(self.base._invert(lower - upper), *self.support.extremes())
        return where(mass > -math.inf, x, math.nan)


class Censored(_Limited):
    """`base` clipped to its limits: a value at or beyond one has the whole tail's probability."""

    support = derived(lambda self: WithAtoms(self.base.support, self.low, self.high))
    _guarded = False

    def _limits(self) -> tuple[Any, Any]:
        low, high = super()._limits()
        return (floor(low), ceil(high)) if self.base.support.integer else (low, high)

    def _valid(self) -> Any:
        low, high = self._limits()
        return both(self.base._valid(), low < high)

    def _dimension_at(self, x: Array) -> Array:
        low, high = super()._limits()
        return jnp.where((x <= low) | (x >= high), 0, self.base._dimension_at(x))

    def _read(self, x: Array) -> Array:
        low, high = super()._limits()
        least, greatest = self._limits()
        within = jnp.clip(self.base._read(x), least, greatest)
        return jnp.where(x <= low, least, jnp.where(x >= high, greatest, within))

    def _log_prob(self, x: Array) -> Array:
        low, high = super()._limits()
        if self.base._read(x) is not x:
            x = self._read(x)
        outside = (x <= low) | (x >= high)
        stand_in = self.base.support.inner_point(outside.shape)
        result = self.base.log_prob(jnp.where(outside, stand_in, x).astype(x.dtype))
        result = jnp.where(x <= low, self._tails_at(self.low, (-math.inf, 0.0))[0], result)
        upper = -math.inf if self.high is None else self._tails_before(self.high)[1]
        return where(self._valid(), jnp.where(x >= high, upper, result), math.nan)

    def _tails(self, x: Array) -> Tails:
        low, high = self._limits()
        return self.base._log_tails(jnp.where(x < low, -jnp.inf, jnp.where(x >= high, jnp.inf, x)))

    def _invert(self, odds: Array) -> Array:
        return self._or_nan(jnp.clip(self.base._invert(odds), *self._limits()))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.clip(self.base.sample_like(key, shape), *self._limits())

    def _moments(self) -> tuple[Any, Any]:
        low, high = self._limits()
        between = Truncated(
            self.base, *(None if a is None else b for a, b in ((self.low, low), (self.high, high)))
        )
        start, end = between._ends()
        logs = (
            start[0],
            between._log_mass(between.low, between.high, start, end, exact=False),
            end[1],
        )
        mean, variance = between._moments()
        parts = (logs, (low, mean, high), (0.0, variance, 0.0))
        masses, means, variances = (jnp.stack(jnp.broadcast_arrays(mean, *p)[1:]) for p in parts)
        return mix_moments(jnp.exp(masses), means, variances, axis=0)


def mix_moments(weights: Array, means: Array, variances: Array, axis: int) -> tuple[Array, Array]:
    """The mean and variance of a mixture. A part with no weight may have any moments."""
    means, variances = (jnp.where(weights > 0, moment, 0.0) for moment in (means, variances))
    mean = (weights * means).sum(axis, keepdims=True)
    variance = (weights * (variances + (means - mean) ** 2)).sum(axis)
    return mean.squeeze(axis), jnp.where(jnp.isinf(mean.squeeze(axis)), jnp.inf, variance)


class ZeroInflated(Chance):
    """0 with probability `p` (or log odds `logits`), and otherwise a draw from `base`.

    A continuous base gives no zeros of its own, so that makes a hurdle model.
    """

    support = derived(lambda self: WithAtoms(self.base.support, zero=True))
    _guarded = False

    def __init__(self, base: Distribution, p: Any = None, *, logits: Any = None) -> None:
        self.base = _require_scalar_base(self, base)
        self._set(**self._one_of(p=p, logits=logits))

    def _has_elementwise_parameters(self) -> bool:
        return is_built_in(self) and self.base._has_elementwise_parameters()

    def _parameter_shape(self) -> Shape:
        chance = self.p if self._given("p") else self.logits
        return np.broadcast_shapes(self.base.batch_shape, np.shape(chance))

    def _valid(self) -> Any:
        return both(self.base._valid(), super()._valid())

    def _mix(self, includes_zero: Array, log_base: Array) -> Array:
        extra = jnp.where(includes_zero, 0.0, -jnp.inf)
        if self._given("p"):
            return sp.log_mix_terms((self.p, self._q), (extra, log_base))
        log_p, log_q = self._log_chances()
        return sp.log_add(log_p + extra, log_q + log_base)

    def _dimension_at(self, x: Array) -> Array:
        return jnp.where(x == 0, 0, self.base._dimension_at(x))

    def _read(self, x: Array) -> Array:
        read = self.base._read(x)
        return x if read is x else jnp.where(x == 0, x, read)

    def _log_prob(self, x: Array) -> Array:
        x = self._read(x)
        zero = x == 0
        if has_only_masses(self.base, x):
            log_base = self.base.log_prob(x)
        else:
            has_own_zeros = (self.base._dimension_at(x) == 0) & (self.base._read(x) == x)
            log_base = log_prob_where(~zero | has_own_zeros, self.base, x)
        return where(self._valid(), self._mix(zero, log_base), math.nan)

    def _tails(self, x: Array) -> Tails:
        lower, upper = self.base._log_tails(x)
        return sp.tails_from_odds(self._mix(x >= 0, lower) - self._mix(x < 0, upper))

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        kept = Bernoulli(logits=-self.logits)._sample(first, shape)
        return jnp.where(kept == 1, self.base.sample_like(second, shape), kept)

    def _moments(self) -> tuple[Any, Any]:
        mean = self.base.mean
        return self._q * mean, self._q * (self.base.variance + self.p * mean**2)
