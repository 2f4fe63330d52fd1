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
from probjax.runtime.errors import ModelError
from probjax.runtime.pytree import Pytree


class Support(Pytree):
    """A set of values, with a smooth map onto it from unconstrained real numbers.

    Every distribution has one as its `support`. Given to `m.param` in place of a prior, a support
    means a flat prior on that set. Samplers and optimisers move in the unconstrained space, and the
    map keeps the parameter within its set.

    Attributes:
        event_ndim: How many of an array's last axes make up one value: 0 for numbers, 1 for vectors
            and 2 for matrices. Any earlier axes are a batch.
        discrete: Whether any single value has a probability of its own.
        integer: Whether all the values are whole numbers.
        description: The set in words, as error messages give it.
    """

    event_ndim = 0
    discrete = False  # Whether single values have mass.
    integer = False
    description = "a real number"

    def contains(self, x: ArrayLike) -> Array:
        """Test whether values are in the set. NaN and infinities never are.

        Args:
            x: Values, whose last `event_ndim` axes make up one.

        Returns:
            An array with one boolean for each value.
        """
        raise NotImplementedError

    def constrain(self, u: ArrayLike) -> Array:
        """Map unconstrained real numbers into the set.

        Args:
            u: Any real numbers, in the shape that `unconstrained_shape` gives.

        Returns:
            The values that they stand for.
        """
        raise NotImplementedError

    def unconstrain(self, x: ArrayLike) -> Array:
        """Map values in the set to unconstrained real numbers. It is the inverse of `constrain`.

        Args:
            x: Values in the set.

        Returns:
            An array of the shape that `unconstrained_shape` gives.
        """
        raise NotImplementedError

    def log_jacobian(self, u: ArrayLike) -> Array:
        """The log of the absolute Jacobian determinant of `constrain`.

        Adding it to the log density of `constrain(u)` gives the log density of `u`.

        Args:
            u: Unconstrained numbers, as for `constrain`.

        Returns:
            An array with one number for each value.
        """
        raise NotImplementedError

    def unconstrained_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained numbers behind some values.

        Args:
            shape: The shape of the values.

        Returns:
            The same shape, unless a constraint ties the elements: K probabilities need K - 1.
        """
        return shape

    def inner_point(self, shape: Shape) -> Array:
        """Some value in the set, at which a density is safe to compute in place of a missing one.

        Args:
            shape: The shape that is wanted, including the axes of one value.

        Returns:
            An array of that shape, broadcast with any bounds.
        """
        return self.constrain(jnp.zeros(self.unconstrained_shape(shape)))

    def extremes(self) -> tuple[Any, Any]:
        """The ends of a set of single numbers.

        Returns:
            The lower and the upper bound, either of which may be infinite.
        """
        return -math.inf, math.inf

    def between(self, low: ArrayLike | None, high: ArrayLike | None) -> "Support":
        """The part of a set of single numbers that lies between two limits, which are included.

        Args:
            low: The lower limit, or None for no limit.
            high: The upper limit, or None for no limit.

        Returns:
            Another support.
        """
        return _within(low, high)


class Real(Support):
    """The support `pj.real`: all finite numbers. Its map is the identity.

    Examples:
        >>> print(pj.real.contains([-3.0, np.inf]))
        [ True False]
    """

    def contains(self, x: ArrayLike) -> Array:
        return jnp.isfinite(as_parameter(x))

    def constrain(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return jnp.asarray(u)

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return jnp.asarray(x)

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return jnp.zeros_like(u)


class Interval(Support):
    """The numbers between two bounds: `pj.positive`, `pj.unit_interval` or `pj.interval(...)`.

    `pj.positive` is x ≥ 0, and `pj.unit_interval` is 0 ≤ x ≤ 1. With one bound, the unconstrained
    number gives the log of the distance from it. With two, it is the logit of the share of the way
    from `low` to `high`.

    Attributes:
        low: The lower bound, or None.
        high: The upper bound, or None.
        closed: Whether each of the two bounds is included.

    Examples:
        >>> print(pj.positive.constrain(0.0), pj.positive.description)
        1.0 a number that is at least 0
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

    def contains(self, x: ArrayLike) -> Array:
        inside = jnp.isfinite(x := as_parameter(x))
        if self.low is not None:
            inside &= x >= self.low if self.closed[0] else x > self.low
        if self.high is not None:
            inside &= x <= self.high if self.closed[1] else x < self.high
        return inside

    def constrain(self, u: ArrayLike) -> Array:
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

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return self._by_kind(
            lambda low, high: jnp.log(x - low) - jnp.log(high - x),
            lambda end, sign, _: sign * jnp.log(sign * (x - end)),
            x,
        )

    def log_jacobian(self, u: ArrayLike) -> Array:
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

    def between(self, low: ArrayLike | None, high: ArrayLike | None) -> Support:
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

    def contains(self, x: ArrayLike) -> Array:
        return super().contains(x := as_parameter(x)) & (floor(x) == x)

    def constrain(self, u: ArrayLike) -> Array:
        return jax.lax.stop_gradient(jnp.clip(jnp.round(u), self.low, self.high)).astype(int)

    def unconstrain(self, x: ArrayLike) -> Array:
        return jnp.asarray(as_parameter(x))

    def log_jacobian(self, u: ArrayLike) -> Array:
        return jnp.where(super().contains(jnp.round(u)), 0.0, -jnp.inf)

    def inner_point(self, shape: Shape) -> Array:
        return jnp.broadcast_to(self.low, np.broadcast_shapes(np.shape(self.low), shape))

    def between(self, low: ArrayLike | None, high: ArrayLike | None) -> Support:
        low, high = super().between(low, high).extremes()
        return Integers(ceil(low), as_limit(floor(high)))


class Ordered(Support):
    """Increasing vectors: the supports `pj.ordered` and, for positive ones, `pj.positive_ordered`.

    Pass one as `support=` to `m.param`, for the cutpoints of an ordinal model or the means of a
    mixture. The unconstrained numbers are the first element (its log, if it is positive), and then
    the logs of the steps.

    Attributes:
        first: The support of the first element.

    Examples:
        >>> print(pj.ordered.constrain([-1.0, 0.0, 0.0]))
        [-1.  0.  1.]
    """

    event_ndim = 1

    def __init__(self, first: Support) -> None:
        self.first = first

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"an increasing vector that starts with {self.first.description}"

    def contains(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        steps = jnp.diff(x)
        return self.first.contains(x[..., 0]) & jnp.all((steps >= 0) & (steps < jnp.inf), axis=-1)

    def constrain(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        steps = jnp.concatenate([self.first.constrain(u[..., :1]), jnp.exp(u[..., 1:])], axis=-1)
        return jnp.cumsum(steps, axis=-1)

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return jnp.concatenate([self.first.unconstrain(x[..., :1]), jnp.log(jnp.diff(x))], axis=-1)

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return self.first.log_jacobian(u[..., 0]) + jnp.sum(u[..., 1:], axis=-1)


class OrderedWithin(Support):
    """Increasing vectors inside an interval, whose own map keeps their order."""

    event_ndim = 1
    description = "an increasing vector within its prior's bounds"

    def __init__(self, bounds: Interval) -> None:
        self.bounds = bounds

    def contains(self, x: ArrayLike) -> Array:
        return ordered.contains(x) & jnp.all(self.bounds.contains(x), axis=-1)

    def constrain(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return self.bounds.constrain(ordered.constrain(u))

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return ordered.unconstrain(self.bounds.unconstrain(x))

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        squeeze = self.bounds.log_jacobian(ordered.constrain(u))
        return ordered.log_jacobian(u) + jnp.sum(squeeze, axis=-1)


class SumToZero(Support):
    """The support `pj.sum_to_zero`: vectors of K numbers that sum to zero.

    The map from K - 1 unconstrained numbers is a reflection. It keeps lengths and angles, so no
    element is treated differently from the others. `pj.ZeroSumNormal` is a prior on this set.

    Examples:
        >>> pj.sum_to_zero.unconstrained_shape((4,))
        (3,)
    """

    event_ndim = 1
    description = "a vector that sums to 0"

    def contains(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return jnp.abs(jnp.sum(x, axis=-1)) < slack(x) * (1 + jnp.sum(jnp.abs(x), axis=-1))

    def constrain(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        root = math.sqrt(u.shape[-1] + 1)
        last = -jnp.sum(u, axis=-1, keepdims=True) / root
        return jnp.concatenate([u + last / (root + 1), last], axis=-1)

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return jnp.subtract(x[..., :-1], x[..., -1:] / (math.sqrt(x.shape[-1]) + 1))

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        # Volume is that of the first K - 1 elements, as it is for the simplex.
        return jnp.full_like(u, -0.5 * math.log(u.shape[-1] + 1), shape=u.shape[:-1])

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class Simplex(Support):
    """The support `pj.simplex`: vectors of K probabilities that sum to 1.

    The map takes K - 1 unconstrained numbers to a vector that sums to zero, and then takes its
    softmax. `pj.Dirichlet` is a prior on this set.

    Examples:
        >>> print(pj.simplex.contains([0.2, 0.3, 0.5]))
        True
    """

    event_ndim = 1
    description = "a vector of probabilities that sum to 1"

    def contains(self, x: ArrayLike) -> Array:
        return is_probabilities(jnp.asarray(as_parameter(x)))

    def constrain(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        x = jax.nn.softmax(sum_to_zero.constrain(u))
        # An element next to 1 falls short of it by the sum of the others.
        is_near = x > 1 - NEAR
        others = jnp.where(is_near, 0.0, x).sum(-1, keepdims=True)
        return jnp.where(is_near, 1.0, x) + offset(jnp.where(is_near, -others, 0.0))

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        logs = jnp.log(x)
        return sum_to_zero.unconstrain(logs - jnp.mean(logs, axis=-1, keepdims=True))

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        logs = jax.nn.log_softmax(sum_to_zero.constrain(u))
        return jnp.sum(logs, axis=-1) + 0.5 * math.log(u.shape[-1] + 1)

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return sum_to_zero.unconstrained_shape(shape)

    def inner_point(self, shape: Shape) -> Array:
        return jnp.full(shape, 1 / shape[-1])


class CorrelationCholesky(Support):
    """The support `pj.correlation_cholesky`: the Cholesky factors of K × K correlation matrices.

    A factor is lower triangular, with rows of length 1 and a positive diagonal. Its partial
    correlations are the tanh of K (K - 1) / 2 unconstrained numbers. `pj.LKJCholesky` is a prior on
    this set.

    Examples:
        >>> pj.correlation_cholesky.unconstrained_shape((4, 4))
        (6,)
    """

    event_ndim = 2
    description = "a lower-triangular matrix with rows of length 1 and a positive diagonal"

    def contains(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        unit = jnp.abs(jnp.sum(jnp.square(x), axis=-1) - 1) < slack(x)
        lower = jnp.all(jnp.triu(x, 1) == 0, axis=-1)
        return jnp.all(unit & lower & (jnp.diagonal(x, axis1=-2, axis2=-1) > 0), axis=-1)

    def constrain(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        angles = _below_diagonal(u)
        shrink = _log_sech(angles)
        # What earlier columns left of each row's length, in logs so that it cannot reach 0.
        remaining = jnp.exp(jnp.cumsum(shrink, axis=-1) - shrink)
        return (jnp.tanh(angles) + jnp.eye(angles.shape[-1], dtype=angles.dtype)) * remaining

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        rows, columns = np.tril_indices(x.shape[-1], -1)
        from_here_on = jnp.cumsum(jnp.square(x)[..., ::-1], axis=-1)[..., ::-1]
        return jnp.arcsinh(x[..., rows, columns] / jnp.sqrt(from_here_on[..., rows, columns + 1]))

    def log_jacobian(self, u: ArrayLike) -> Array:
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


def interval(low: ArrayLike | None, high: ArrayLike | None) -> Support:
    """The support of the numbers from `low` to `high`, both included.

    Pass it to `m.param` for a flat prior between the bounds, or make it the `support` of a
    distribution of your own. To put bounds on another prior, use `pj.Truncated`.

    Args:
        low: The lower bound: a number, an array or another parameter. None or -inf is no bound.
        high: The upper bound, above `low`. None or inf is no bound.

    Returns:
        The support.

    Raises:
        ModelError: If the bounds are known numbers, and `low` is above `high`.

    Examples:
        >>> pj.interval(-1, 1).description
        'a number that is at least -1 and at most 1'
    """
    ends = Interval(as_parameter(low), as_parameter(high)).extremes()
    if not any(isinstance(end, jax.Array) for end in ends) and np.any(ends[0] > ends[1]):
        raise ModelError(f"interval needs low below high, but they are {low} and {high}.")
    return _within(low, high)


def _within(low: ArrayLike | None, high: ArrayLike | None) -> Support:
    """As `interval`, but it may be empty."""
    low, high = as_limit(low), as_limit(high)
    return real if low is None and high is None else Interval(low, high)


above_zero = Interval(0.0, None, closed=(False, True))

real = Real()
"""The support of all finite numbers."""

positive = Interval(0.0, None)
"""The support of the numbers from 0 up. The unconstrained number is the log."""

unit_interval = Interval(0.0, 1.0)
"""The support of the numbers from 0 to 1. The unconstrained number is the logit."""

ordered = Ordered(real)
"""The support of increasing vectors. Pass it as `support=` to `m.param`."""

positive_ordered = Ordered(positive)
"""The support of increasing vectors of positive numbers. Pass it as `support=` to `m.param`."""

sum_to_zero = SumToZero()
"""The support of vectors that sum to zero."""

simplex = Simplex()
"""The support of vectors of probabilities that sum to 1."""

correlation_cholesky = CorrelationCholesky()
"""The support of the lower-triangular Cholesky factors of correlation matrices."""
