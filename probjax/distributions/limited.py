"""A scalar distribution cut off at limits, piled up on them, or given extra zeros."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, as_limit, ceil, floor, minimum, precision, where
from probjax.distributions.base import Distribution, derived, is_built_in
from probjax.distributions.composed_supports import WithAtoms
from probjax.distributions.counts import Bernoulli, Chance
from probjax.distributions.declarations import TypicalStart
from probjax.distributions.family import Family, both
from probjax.distributions.moments import Part, integrate_moments, merge
from probjax.distributions.special import Tails
from probjax.distributions.supports import Interval
from probjax.runtime.errors import ModelError

# Gauss's rule replaces a difference of tails if the interval holds less than this share of the
# smaller tail, and the log density varies by less than this across it.
_NARROW_SHARE = 1e-3
_FLAT_LOG_DENSITY = 0.01


def _require_scalar_base(owner: Any, base: Any) -> Distribution:
    if not isinstance(base, Distribution) or base.support.event_ndim:
        name = type(owner).__name__
        given = f"the class {base.__name__}" if isinstance(base, type) else type(base).__name__
        raise ModelError(
            f"The base of {name} must be a distribution of numbers, not {given}: its support "
            "must be a set of single numbers, and its event_shape ()."
        )
    return base


def has_only_masses(distribution: Distribution, x: Array) -> bool:
    """Whether it is a family of whole numbers with no censoring, so that all values are masses."""
    return distribution.support.integer and distribution._read(x) is x


def log_prob_where(counts: Array, distribution: Distribution, x: Array) -> Array:
    """`log_prob(x)` where it `counts`, and elsewhere -inf, with no effect on any gradient."""
    support = lax.stop_gradient(distribution.support)
    kept = jnp.expand_dims(counts, range(-support.event_ndim, 0))
    stand_in = support.inner_point(np.broadcast_shapes(kept.shape, x.shape))
    logs = distribution.log_prob(jnp.where(kept, x, stand_in).astype(x.dtype))
    return jnp.where(counts, logs, -jnp.inf)


def nearest(x: Array, limits: Array) -> Array:
    """The finite limit along the last axis that is closest to `x`, or else NaN."""
    gaps = jnp.abs(limits - x[..., None])
    gaps = jnp.where(jnp.isnan(gaps), jnp.inf, gaps)
    is_closest = jnp.isfinite(gaps) & (gaps == gaps.min(-1, keepdims=True))
    return jnp.where(is_closest.any(-1), jnp.where(is_closest, limits, -jnp.inf).max(-1), jnp.nan)


class _Limited(Family):
    """A base distribution with limits, which count as within them."""

    low: Any = None
    high: Any = None

    def __init__(
        self, base: Distribution, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> None:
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
    """A distribution restricted to an interval: values outside it never occur.

    Its density is that of `base`, divided by the probability that `base` gives the interval. If
    values outside it do occur, but are recorded at the limit, use `Censored`.

    Args:
        base: Any distribution of single numbers, continuous or discrete.
        low: The least possible value, which is included. None or -inf is no limit.
        high: The greatest possible value, which is included. None or inf is no limit.

    Raises:
        ModelError: If `base` is not a distribution of single numbers.

    Examples:
        >>> late = pj.Truncated(pj.Exponential(1), low=2)
        >>> print(f"{late.log_prob(3):.1f} {late.log_prob(1)}")
        -1.0 -inf
    """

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

    def _nearest_limit(self, x: Array) -> Array:
        return self.base._nearest_limit(x)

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
        narrow = (gap > -_NARROW_SHARE) & jnp.isfinite(high - low) & (whole > -jnp.inf)
        column = (3,) + (1,) * gap.ndim
        nodes = jnp.asarray(0.5 + math.sqrt(0.15) * np.arange(-1, 2), gap.dtype).reshape(column)
        width = jnp.where(narrow, high - low, 0.0)
        origin = jnp.where(narrow, low, self.base.support.inner_point(gap.shape)).astype(gap.dtype)
        logs = self.base.log_prob(origin + width * nodes)
        narrow &= jnp.ptp(lax.stop_gradient(logs), axis=0) < _FLAT_LOG_DENSITY
        rule = sp.log_mix_terms((5 / 18, 8 / 18, 5 / 18), list(logs)) + sp.safe_log(width)
        return jnp.where(narrow, rule, whole + sp.log1mexp(jnp.where(narrow, -1.0, gap)))

    def _ends(self) -> tuple[Any, Any]:
        return self._tails_before(self.low), self._tails_at(self.high)

    def _log_total(self) -> Array:
        """The base's log probability of lying within the limits."""
        return self._log_mass(self.low, self.high, *self._ends())

    def _log_prob(self, x: Array) -> Array:
        mass = self._log_total()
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

    def _part_between(self, low: ArrayLike | None, high: ArrayLike | None) -> Part:
        part = part_between(self.base, *_overlap(self.low, self.high, low, high))
        return part._replace(log_mass=part.log_mass - self._log_total())

    def _moments(self) -> tuple[Any, Any]:
        log_mass, *moments = part_between(self.base, self.low, self.high)
        mean, variance = (jnp.where(log_mass == -jnp.inf, jnp.nan, m) for m in moments)
        return mean, variance


class SummedTruncated(Truncated):
    """Whole numbers, no more than `count` of them, whose mass is found by adding it up.

    For a few hundred that is quicker than the base's tails, and far quicker to differentiate.
    """

    _settings = ("count",)

    def __init__(self, truncated: Truncated, count: int) -> None:
        super().__init__(truncated.base._for_small_counts(), truncated.low, truncated.high)
        self.count = count

    def _log_total(self) -> Array:
        low, high = self.support.extremes()
        values = low + jnp.arange(self.count).reshape(-1, *[1] * len(self.batch_shape))
        return sp.log_mix(values <= high, self.base.log_prob(values), axis=0)


class Censored(_Limited):
    """A distribution whose values beyond a limit are recorded at that limit, as in a tobit model.

    Between the limits it has the density of `base`. A value at or beyond a limit has the
    probability of that whole tail, the limit included. For data in which a column says which rows
    are censored, pass `censored=` to `m.observe` instead.

    Args:
        base: Any distribution of single numbers, continuous or discrete.
        low: The lower limit. None or -inf is no limit.
        high: The upper limit, above `low`. None or inf is no limit.

    Raises:
        ModelError: If `base` is not a distribution of single numbers.

    Examples:
        >>> reading = pj.Censored(pj.Normal(0, 1), low=0)
        >>> print(f"{np.exp(reading.log_prob(0)):.1f}")
        0.5
    """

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
        least, greatest = self.base.support.extremes()
        # A limit that the base cannot pass gathers no mass.
        is_piled_up = ((x <= low) & (low > least)) | ((x >= high) & (high < greatest))
        return jnp.where(is_piled_up, 0, self.base._dimension_at(x))

    def _read(self, x: Array) -> Array:
        low, high = super()._limits()
        least, greatest = self._limits()
        within = jnp.clip(self.base._read(x), least, greatest)
        return jnp.where(x <= low, least, jnp.where(x >= high, greatest, within))

    def _nearest_limit(self, x: Array) -> Array:
        low, high = super()._limits()
        limits = jnp.broadcast_arrays(x, low, high, self.base._nearest_limit(x))[1:]
        return jnp.where((low < x) & (x < high), nearest(x, jnp.stack(limits, -1)), jnp.nan)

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

    def _part_between(self, low: ArrayLike | None, high: ArrayLike | None) -> Part:
        least, greatest = self._limits()
        own_low = None if self.low is None else least
        own_high = None if self.high is None else greatest
        parts = [part_between(self.base, *_overlap(own_low, own_high, low, high))]
        if own_low is not None:
            parts.append(_atom(least, self._tails_before(least)[0], low, high))
        if own_high is not None:
            parts.append(_atom(greatest, self._tails_at(greatest)[1], low, high))
        return merge(parts)

    def _moments(self) -> tuple[Any, Any]:
        return self._part_between(None, None)[1:]


def part_between(distribution: Distribution, low: ArrayLike | None, high: ArrayLike | None) -> Part:
    """The mass and moments of the values from `low` to `high` inclusive. Either may be None.

    A composed family passes the limits on to its parts, so no sum has to find an atom or a gap.
    """
    if low is None and high is None:
        return Part(0.0, distribution.mean, distribution.variance)
    if (part := distribution._part_between(low, high)) is not None:
        return part
    if (corner := distribution._corner()) is None:
        return _smooth_part(distribution, low, high)
    sides = (_overlap(low, high, None, corner), _overlap(low, high, corner, None))
    return merge([_smooth_part(distribution, *side) for side in sides])


def _smooth_part(distribution: Distribution, low: ArrayLike | None, high: ArrayLike | None) -> Part:
    support = lax.stop_gradient(distribution.support)
    first, last = support.between(low, high).extremes()
    is_empty = first > last if support.discrete else first >= last
    # Limits with nothing between them are replaced, since NaN would spoil gradients.
    inner = support.inner_point(())
    within = Truncated(
        distribution,
        None if low is None else jnp.where(is_empty, inner - 1, low),
        None if high is None else jnp.where(is_empty, inner + 1, high),
    )
    moments = integrate_moments(within, precision(within))
    return Part(jnp.where(is_empty, -jnp.inf, within._log_total()), *moments)


def _overlap(
    low: ArrayLike | None,
    high: ArrayLike | None,
    other_low: ArrayLike | None,
    other_high: ArrayLike | None,
) -> tuple[ArrayLike | None, ArrayLike | None]:
    """The limits of what two intervals share."""
    overlap = Interval(low, high).between(other_low, other_high)
    assert isinstance(overlap, Interval)
    return overlap.low, overlap.high


def _atom(at: ArrayLike, log_mass: Array, low: ArrayLike | None, high: ArrayLike | None) -> Part:
    """The part of a point mass that lies between two limits."""
    return Part(jnp.where(Interval(low, high).contains(at), log_mass, -jnp.inf), at, 0.0)


class ZeroInflated(Chance):
    """A distribution with extra zeros: 0 with probability `p`, and otherwise a draw from `base`.

    If `base` has no zeros of its own, because it is continuous or is truncated above 0, this is a
    hurdle model.

    Args:
        base: Any distribution of single numbers, continuous or discrete.
        p: The probability of an extra zero, from 0 to 1.
        logits: The log odds, log(p / (1 - p)), in place of `p`. It keeps its accuracy where `p`
            would round to 0 or 1.

    Attributes:
        p: The probability, whichever form was given.
        logits: The log odds, whichever form was given.

    Raises:
        ModelError: If `base` is not a distribution of single numbers, or unless exactly one of `p`
            and `logits` is given.

    Examples:
        >>> print(pj.ZeroInflated(pj.Poisson(4), 0.25).mean)
        3.0
    """

    support = derived(lambda self: WithAtoms(self.base.support, zero=True))
    _guarded = False

    def __init__(
        self, base: Distribution, p: ArrayLike | None = None, *, logits: ArrayLike | None = None
    ) -> None:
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

    def _nearest_limit(self, x: Array) -> Array:
        return self.base._nearest_limit(x)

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
        mean = jnp.where(self._q > 0, self.base.mean, 0.0)
        variance = jnp.where(self._q > 0, self.base.variance, 0.0)
        return self._q * mean, self._q * (variance + sp.times(self.p, mean**2))

    def _part_between(self, low: ArrayLike | None, high: ArrayLike | None) -> Part:
        log_p, log_q = self._log_chances()
        drawn = part_between(self.base, low, high)
        zero = _atom(0.0, log_p, low, high)
        return merge([zero, drawn._replace(log_mass=log_q + drawn.log_mass)])
