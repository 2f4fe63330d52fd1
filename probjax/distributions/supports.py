"""The sets that values live in, each with its map from unconstrained space."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import (
    Shape,
    as_limit,
    as_parameter,
    ceil,
    every,
    floor,
    isfinite,
    log,
    maximum,
    minimum,
    where,
)
from probjax.distributions.special import log_sigmoid
from probjax.program.offsets import NEAR, offset
from probjax.runtime.pytree import Pytree


class Support(Pytree):
    """A set of values. Its last `event_ndim` axes belong to one value; the rest are a batch."""

    event_ndim = 0
    discrete = False  # Whether single values have mass.
    integer = False
    description = "a real number"

    def contains(self, x: Any) -> Array:
        """Whether each value is in the set. NaN and infinities never are."""
        raise NotImplementedError

    def constrain(self, u: Any) -> Array:
        """The value that an unconstrained array stands for."""
        raise NotImplementedError

    def unconstrain(self, x: Any) -> Array:
        """The inverse of `constrain`."""
        raise NotImplementedError

    def log_jacobian(self, u: Any) -> Array:
        """The log of the volume that `constrain` turns a unit volume at `u` into, by value."""
        raise NotImplementedError

    def unconstrained_shape(self, shape: Shape) -> Shape:
        """The shape of `u` for a value of this shape."""
        return shape

    def inner_point(self, shape: Shape) -> Array:
        """Some value in the set, to stand in for one that is left out."""
        return self.constrain(jnp.zeros(self.unconstrained_shape(shape)))

    def extremes(self) -> tuple[Any, Any]:
        """The least and the greatest element, which may be infinite."""
        return -math.inf, math.inf

    def between(self, low: Any, high: Any) -> "Support":
        """The part of a set of numbers from `low` to `high` inclusive; either may be None."""
        return interval(low, high)


class Real(Support):
    """The whole line."""

    def contains(self, x: Any) -> Array:
        return jnp.isfinite(x)

    def constrain(self, u: Any) -> Array:
        u = as_parameter(u)
        return jnp.asarray(u)

    def unconstrain(self, x: Any) -> Array:
        x = as_parameter(x)
        return jnp.asarray(x)

    def log_jacobian(self, u: Any) -> Array:
        u = as_parameter(u)
        return jnp.zeros_like(u)


class Interval(Support):
    """Numbers between two bounds, either of which may be None or infinite.

    `closed` says of each bound whether it is included.
    """

    def __init__(self, low: Any, high: Any, *, closed: tuple[bool, bool] = (True, True)) -> None:
        self.low, self.high, self.closed = low, high, closed

    @property
    def description(self) -> str:  # type: ignore[override]
        words = (("above", "at least")[self.closed[0]], ("below", "at most")[self.closed[1]])
        parts = []
        for word, end, bound in zip(words, ("lower", "upper"), self.extremes(), strict=True):
            if not isinstance(bound, float | np.floating):
                parts.append(f" {word} its {end} limit")
            elif not math.isinf(bound):
                parts.append(f" {word} {bound:.12g}")
        kind = "a whole number" if self.integer else "a number"
        return f"{kind} that is{' and'.join(parts)}" if parts else kind

    def contains(self, x: Any) -> Array:
        inside = jnp.isfinite(x := as_parameter(x))
        if self.low is not None:
            inside &= x >= self.low if self.closed[0] else x > self.low
        if self.high is not None:
            inside &= x <= self.high if self.closed[1] else x < self.high
        return inside

    def constrain(self, u: Any) -> Array:
        u = as_parameter(u)

        def from_nearer_end(low: ArrayLike, high: ArrayLike) -> Array:
            is_upper = jnp.asarray(u) > 0
            sign = jnp.where(is_upper, -1.0, 1.0)
            width = jnp.subtract(high, low)
            gap = sign * width * jax.nn.sigmoid(sign * u)
            return _beside(jnp.where(is_upper, high, low), gap, width)

        return self._by_kind(
            from_nearer_end,
            lambda end, sign, used: _beside(end, sign * jnp.exp(sign * where(used, u, 0.0))),
            u,
        )

    def unconstrain(self, x: Any) -> Array:
        x = as_parameter(x)
        return self._by_kind(
            lambda low, high: jnp.log(x - low) - jnp.log(high - x),
            lambda end, sign, _: sign * jnp.log(sign * (x - end)),
            x,
        )

    def log_jacobian(self, u: Any) -> Array:
        u = as_parameter(u)
        u = jnp.asarray(u)
        return self._by_kind(
            lambda low, high: log(high - low) + (2 * log_sigmoid(u) - u),
            lambda _, sign, __: sign * u,
            0.0,
        )

    def inner_point(self, shape: Shape) -> Array:
        # The second step is for an end so large that adding 1 would leave it as it is.
        point = self._by_kind(
            lambda low, high: low / 2 + high / 2,
            lambda end, sign, _: end + sign * maximum(1.0, 1e-6 * abs(end)),
            0.0,
        )
        return jnp.broadcast_to(point, np.broadcast_shapes(np.shape(point), shape))

    def extremes(self) -> tuple[Any, Any]:
        low, high = self.low, self.high
        return -math.inf if low is None else low, math.inf if high is None else high

    def between(self, low: Any, high: Any) -> Support:
        ends, closed = [self.low, self.high], list(self.closed)
        for side, (limit, tighter) in enumerate(((low, maximum), (high, minimum))):
            if limit is not None:
                own = ends[side]
                ends[side] = limit if own is None else tighter(own, limit)
                closed[side] |= (ends[side] == own) is not True
        return Interval(*ends, closed=(closed[0], closed[1]))

    def _by_kind(
        self, two_sided: Callable[..., Any], one_sided: Callable[..., Any], free: Any
    ) -> Any:
        """Apply the formula for the bounds that are finite, which may be known only at run time."""
        low, high = self.extremes()
        has_low, has_high = isfinite(low), isfinite(high)
        result = free
        for has, other, end, sign in ((has_low, has_high, low, 1), (has_high, has_low, high, -1)):
            if has is not False and other is not True:
                value = one_sided(where(has, end, 0.0), sign, where(other, False, has))
                result = where(has, value, result)
        if has_low is not False and has_high is not False:
            finite = has_low & has_high
            value = two_sided(where(finite, low, 0.0), where(finite, high, 1.0))
            result = where(finite, value, result)
        return result


class Integers(Interval):
    """Whole numbers from `low` to `high` inclusive; `high` may be None.

    A discrete unknown's block is its value, as a float. Outside the limits it has no density, and
    stands for the nearest limit, so that the model can still be computed.
    """

    discrete = integer = True

    def __init__(self, low: Any, high: Any = None) -> None:
        super().__init__(as_parameter(low), as_parameter(high))

    def contains(self, x: Any) -> Array:
        return super().contains(x := as_parameter(x)) & (floor(x) == x)

    def constrain(self, u: Any) -> Array:
        return jax.lax.stop_gradient(jnp.clip(jnp.round(u), self.low, self.high)).astype(int)

    def unconstrain(self, x: Any) -> Array:
        return jnp.asarray(as_parameter(x))

    def log_jacobian(self, u: Any) -> Array:
        return jnp.where(super().contains(jnp.round(u)), 0.0, -jnp.inf)

    def inner_point(self, shape: Shape) -> Array:
        return jnp.broadcast_to(self.low, np.broadcast_shapes(np.shape(self.low), shape))

    def between(self, low: Any, high: Any) -> Support:
        low, high = super().between(low, high).extremes()
        return Integers(ceil(low), as_limit(floor(high)))


class Ordered(Support):
    """Increasing vectors: a first element in `first`, then positive steps."""

    event_ndim = 1

    def __init__(self, first: Support) -> None:
        self.first = first

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"an increasing vector that starts with {self.first.description}"

    def contains(self, x: Any) -> Array:
        steps = jnp.diff(x)
        return self.first.contains(x[..., 0]) & jnp.all((steps >= 0) & (steps < jnp.inf), axis=-1)

    def constrain(self, u: Any) -> Array:
        u = as_parameter(u)
        steps = jnp.concatenate([self.first.constrain(u[..., :1]), jnp.exp(u[..., 1:])], axis=-1)
        return jnp.cumsum(steps, axis=-1)

    def unconstrain(self, x: Any) -> Array:
        x = as_parameter(x)
        return jnp.concatenate([self.first.unconstrain(x[..., :1]), jnp.log(jnp.diff(x))], axis=-1)

    def log_jacobian(self, u: Any) -> Array:
        u = as_parameter(u)
        return self.first.log_jacobian(u[..., 0]) + jnp.sum(u[..., 1:], axis=-1)


class OrderedWithin(Support):
    """Increasing vectors inside an interval, whose own map keeps their order."""

    event_ndim = 1
    description = "an increasing vector within its prior's bounds"

    def __init__(self, bounds: Interval) -> None:
        self.bounds = bounds

    def contains(self, x: Any) -> Array:
        return ordered.contains(x) & jnp.all(self.bounds.contains(x), axis=-1)

    def constrain(self, u: Any) -> Array:
        u = as_parameter(u)
        return self.bounds.constrain(ordered.constrain(u))

    def unconstrain(self, x: Any) -> Array:
        x = as_parameter(x)
        return ordered.unconstrain(self.bounds.unconstrain(x))

    def log_jacobian(self, u: Any) -> Array:
        u = as_parameter(u)
        squeeze = self.bounds.log_jacobian(ordered.constrain(u))
        return ordered.log_jacobian(u) + jnp.sum(squeeze, axis=-1)


class SumToZero(Support):
    """Vectors that sum to zero, reached by a reflection, so that no element is special."""

    event_ndim = 1
    description = "a vector that sums to 0"

    def contains(self, x: Any) -> Array:
        return jnp.abs(jnp.sum(x, axis=-1)) < slack(x) * (1 + jnp.sum(jnp.abs(x), axis=-1))

    def constrain(self, u: Any) -> Array:
        u = as_parameter(u)
        root = math.sqrt(u.shape[-1] + 1)
        last = -jnp.sum(u, axis=-1, keepdims=True) / root
        return jnp.concatenate([u + last / (root + 1), last], axis=-1)

    def unconstrain(self, x: Any) -> Array:
        x = as_parameter(x)
        return jnp.subtract(x[..., :-1], x[..., -1:] / (math.sqrt(x.shape[-1]) + 1))

    def log_jacobian(self, u: Any) -> Array:
        u = as_parameter(u)
        # Volume is that of the first K - 1 elements, as it is for the simplex.
        return jnp.full_like(u, -0.5 * math.log(u.shape[-1] + 1), shape=u.shape[:-1])

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class Simplex(Support):
    """Probability vectors: the softmax of a vector that sums to zero."""

    event_ndim = 1
    description = "a vector of probabilities that sum to 1"

    def contains(self, x: Any) -> Array:
        return is_probabilities(jnp.asarray(x))

    def constrain(self, u: Any) -> Array:
        u = as_parameter(u)
        x = jax.nn.softmax(sum_to_zero.constrain(u))
        # An element next to 1 falls short of it by the sum of the others.
        is_near = x > 1 - NEAR
        others = jnp.where(is_near, 0.0, x).sum(-1, keepdims=True)
        return jnp.where(is_near, 1.0, x) + offset(jnp.where(is_near, -others, 0.0))

    def unconstrain(self, x: Any) -> Array:
        x = as_parameter(x)
        logs = jnp.log(x)
        return sum_to_zero.unconstrain(logs - jnp.mean(logs, axis=-1, keepdims=True))

    def log_jacobian(self, u: Any) -> Array:
        u = as_parameter(u)
        logs = jax.nn.log_softmax(sum_to_zero.constrain(u))
        return jnp.sum(logs, axis=-1) + 0.5 * math.log(u.shape[-1] + 1)

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return sum_to_zero.unconstrained_shape(shape)

    def inner_point(self, shape: Shape) -> Array:
        return jnp.full(shape, 1 / shape[-1])


class CorrelationCholesky(Support):
    """Cholesky factors of correlation matrices; tanh(u) are their partial correlations."""

    event_ndim = 2
    description = "a lower-triangular matrix with rows of length 1 and a positive diagonal"

    def contains(self, x: Any) -> Array:
        unit = jnp.abs(jnp.sum(jnp.square(x), axis=-1) - 1) < slack(x)
        lower = jnp.all(jnp.triu(x, 1) == 0, axis=-1)
        return jnp.all(unit & lower & (jnp.diagonal(x, axis1=-2, axis2=-1) > 0), axis=-1)

    def constrain(self, u: Any) -> Array:
        u = as_parameter(u)
        angles = _below_diagonal(u)
        shrink = _log_sech(angles)
        # What earlier columns left of each row's length, in logs so that it cannot reach 0.
        remaining = jnp.exp(jnp.cumsum(shrink, axis=-1) - shrink)
        return (jnp.tanh(angles) + jnp.eye(angles.shape[-1], dtype=angles.dtype)) * remaining

    def unconstrain(self, x: Any) -> Array:
        x = as_parameter(x)
        rows, columns = np.tril_indices(x.shape[-1], -1)
        from_here_on = jnp.cumsum(jnp.square(x)[..., ::-1], axis=-1)[..., ::-1]
        return jnp.arcsinh(x[..., rows, columns] / jnp.sqrt(from_here_on[..., rows, columns + 1]))

    def log_jacobian(self, u: Any) -> Array:
        u = as_parameter(u)
        rows, columns = np.tril_indices(_side(u), -1)
        return jnp.sum(jnp.asarray(rows - columns + 1, u.dtype) * _log_sech(u), axis=-1)

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def inner_point(self, shape: Shape) -> Array:
        return jnp.broadcast_to(jnp.eye(shape[-1]), shape)


def _beside(end: ArrayLike, gap: Array, width: Array | float = math.inf) -> Array:
    """`end + gap`, in a form from which a model's program can recover the gap exactly."""
    if isinstance(end, float) and end == 0:
        return end + gap
    is_near = jnp.abs(gap) < NEAR * minimum(where(end == 0, 1.0, abs(end)), width)
    return jnp.where(is_near, end, end + gap) + offset(jnp.where(is_near, gap, 0.0))


def _side(u: Any) -> int:
    return (1 + math.isqrt(1 + 8 * u.shape[-1])) // 2


def _below_diagonal(u: Any) -> Array:
    side = _side(u)
    rows, columns = np.tril_indices(side, -1)
    return jnp.zeros_like(u, shape=(*u.shape[:-1], side, side)).at[..., rows, columns].set(u)


def _log_sech(u: Any) -> Array:
    return math.log(2) - jnp.logaddexp(u, -u)


def slack(x: Any) -> float:
    """How far a sum or a norm may be from its required value: what a printed number loses."""
    return max(1e-6, 100 * float(jnp.finfo(jnp.result_type(x, float)).eps))


def is_probabilities(x: Any) -> Any:
    """Whether each vector is on the simplex."""
    return every(x >= 0) & (abs(x.sum(-1) - 1) < slack(x))


def interval(low: Any, high: Any) -> Support:
    """The numbers from `low` to `high`. A bound may be None, infinite, or another parameter."""
    low, high = as_limit(low), as_limit(high)
    return real if low is None and high is None else Interval(low, high)


real = Real()
positive = Interval(0.0, None)
above_zero = Interval(0.0, None, closed=(False, True))
unit_interval = Interval(0.0, 1.0)
ordered = Ordered(real)
positive_ordered = Ordered(positive)
sum_to_zero = SumToZero()
simplex = Simplex()
correlation_cholesky = CorrelationCholesky()
