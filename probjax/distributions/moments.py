"""Means and variances of mixtures, and of any scalar distribution that lacks a formula for them.

Each numerical rule checks itself, and gives NaN in place of a number that fails the check.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape
from probjax.distributions.supports import Support

_COUNT_ODDS = 45.0  # Counts are summed between the quantiles with minus and plus these log odds.
_PANELS = 160
_HALVINGS = 4
_STEPS = 2**_HALVINGS  # In one panel.

_NODES = 400  # Of the tanh-sinh rule, on each side of the median.
_LAST_ODDS = 1e8  # To which a tail is extrapolated as a power law.
# A rule with half the nodes must agree this well. A smooth case then has twice as many digits.
_COARSE_TOLERANCE = 1e-3


class Scalar(Protocol):
    """What the rules need of a distribution."""

    support: Support

    @property
    def batch_shape(self) -> Shape: ...

    def log_prob(self, x: ArrayLike) -> Array: ...

    def _invert(self, odds: Array) -> Array: ...


class Part(NamedTuple):
    """Some of a distribution's mass, with the mean and variance of the values that have it."""

    log_mass: ArrayLike
    mean: ArrayLike
    variance: ArrayLike


def mix_moments(weights: Array, means: Array, variances: Array, axis: int) -> tuple[Array, Array]:
    """The mean and variance of a mixture. A part with no weight may have any moments."""
    means, variances = (jnp.where(weights > 0, moment, 0.0) for moment in (means, variances))
    mean = (weights * means).sum(axis, keepdims=True)
    variance = (weights * (variances + (means - mean) ** 2)).sum(axis)
    return mean.squeeze(axis), jnp.where(jnp.isinf(mean.squeeze(axis)), jnp.inf, variance)


def merge(parts: Sequence[Part]) -> Part:
    """The union of parts that do not overlap."""
    fields = jnp.broadcast_arrays(*(field for part in parts for field in part))
    count = len(Part._fields)
    return merge_last_axis(Part(*(jnp.stack(fields[i::count], -1) for i in range(count))))


def merge_last_axis(parts: Part) -> Part:
    """`merge`, for parts that lie along the last axis."""
    logs, means, variances = jnp.broadcast_arrays(*parts)
    is_empty = (logs == -jnp.inf).all(-1)
    logs = jnp.where(is_empty[..., None], 0.0, logs)
    log_mass = jnp.where(is_empty, -jnp.inf, jax.nn.logsumexp(logs, -1))
    return Part(log_mass, *mix_moments(jax.nn.softmax(logs), means, variances, axis=-1))


def integrate_moments(distribution: Scalar, dtype: np.dtype) -> tuple[Array, Array]:
    """The mean and variance, as sums over whole numbers or over quantiles."""
    rule = _sum_over_counts if distribution.support.integer else _sum_over_quantiles
    return rule(distribution, dtype)


def _tolerance(dtype: np.dtype) -> float:
    """The share of a sum that may be unaccounted for: 1e-6 in double precision."""
    return max(1e-6, 1e4 * float(jnp.finfo(dtype).eps))


def _column(values: ArrayLike, distribution: Scalar, dtype: np.dtype) -> Array:
    """A vector whose axis comes before those of the batch."""
    return jnp.asarray(values, dtype).reshape((-1,) + (1,) * len(distribution.batch_shape))


def _sum_over_counts(distribution: Scalar, dtype: np.dtype) -> tuple[Array, Array]:
    low, high = distribution.support.extremes()
    odds = _column(np.array([-_COUNT_ODDS, _COUNT_ODDS]), distribution, dtype)
    ends = lax.stop_gradient(distribution)._invert(odds)
    # The margin is for a tiny variance, all of which may lie beyond those quantiles.
    first = lax.stop_gradient(jnp.maximum(ends[0] - _STEPS, low))
    last = lax.stop_gradient(jnp.minimum(ends[1] + _STEPS, high))
    x, counts = _romberg_rule(last - first)
    is_inside = x <= last - first
    x = jnp.where(is_inside, x, 0.0)
    masses = jnp.where(is_inside, counts * jnp.exp(distribution.log_prob(first + x)), 0.0)
    total = masses.sum(0)
    mean = (masses * x).sum(0) / total
    variance = (masses * (x - mean) ** 2).sum(0) / total

    # The masses must add up to 1, and what lies beyond the range must not count.
    tolerance = _tolerance(dtype)
    is_whole = jnp.abs(total - 1) < tolerance
    reach = jnp.maximum(jnp.where(first > low, mean, 0), jnp.where(last < high, last - first, 0))
    beyond = np.exp(-_COUNT_ODDS) * jnp.where(reach > _PANELS * _STEPS, reach, 0.0)
    return (
        jnp.where(is_whole & (beyond <= tolerance * mean), first + mean, jnp.nan),
        jnp.where(is_whole & (beyond * reach <= tolerance * variance), variance, jnp.nan),
    )


def _romberg_rule(span: Array) -> tuple[Array, Array]:
    """Whole numbers and weights with which to sum a smooth function over 0, 1, ..., `span`.

    The range is cut into panels that narrow towards both ends, where masses may change fast. By
    the Euler-Maclaurin formula a panel's trapezoid sum is a series in the square of its step. As
    in Romberg's method, the sums at several steps are extrapolated, but to a step of 1, not of 0.
    A short range has steps of 1 throughout, and then some of the numbers lie beyond it.
    """

    def along(values: np.ndarray, axes: int) -> Array:
        return jnp.asarray(values, span.dtype).reshape((-1,) + (1,) * (axes + span.ndim))

    total = jnp.maximum(jnp.floor(span / _STEPS), _PANELS)  # Of all the panels' steps.
    reach = jnp.log(total * _STEPS)  # Far enough for the outermost panels to have steps of 1.
    shares = jax.nn.sigmoid(along(np.linspace(-1, 1, _PANELS + 1), 0) * reach)
    spare = jnp.round((total - _PANELS) * (shares - shares[0]) / (shares[-1] - shares[0]))
    edges = along(np.arange(_PANELS + 1), 0) + spare
    step = jnp.diff(edges, axis=0)
    places = np.arange(_STEPS + 1)
    x = _STEPS * edges[:-1] + along(places, 1) * step

    weights = jnp.zeros_like(x)
    strides = [2**k for k in range(_HALVINGS + 1)]
    for stride in strides:
        trapezoid = stride * (places % stride == 0) / np.where(places % _STEPS, 1, 2)
        lagrange = step
        for other in strides:
            if other != stride:
                lagrange *= (step**-2 - other**2) / (stride**2 - other**2)
        weights += along(trapezoid, 1) * lagrange

    # The trapezoids count only half of the first and last numbers, and stop short of the end.
    rest = jnp.concatenate([jnp.zeros_like(total)[None], _STEPS * total + along(places[:-1], 0)])
    rest_weights = jnp.broadcast_to(along(np.r_[0.5, 0.5, np.ones(_STEPS - 1)], 0), rest.shape)
    return (
        jnp.concatenate([x.reshape(-1, *span.shape), rest]),
        jnp.concatenate([weights.reshape(-1, *span.shape), rest_weights]),
    )


def _sum_over_quantiles(distribution: Scalar, dtype: np.dtype) -> tuple[Array, Array]:
    """The tanh-sinh rule of Takahasi and Mori, over probabilities."""
    # Quantiles are found out to probabilities whose reciprocals can still be squared.
    step = np.arcsinh(np.log(float(jnp.finfo(dtype).max)) / 2.5 / np.pi) / _NODES
    odds, log_weights = _tanh_sinh(np.arange(-_NODES, _NODES + 1), step)
    x = distribution._invert(_column(odds, distribution, dtype))
    median = x[_NODES]
    x -= median
    # Each sum has a last axis for the whole rule, and for the coarse one of every other node.
    weights = np.exp(log_weights)[:, None] * _fine_and_coarse(np.arange(-_NODES, _NODES + 1))
    low, high = distribution.support.extremes()
    left = _tail(-x[2::-1], jnp.isinf(low), step)
    right = _tail(x[-3:], jnp.isinf(high), step)

    def total(values: Array) -> Array:
        return jnp.tensordot(values, weights.astype(dtype), (0, 0), precision="highest")

    mean = total(x) + right.first - left.first
    size = total(jnp.abs(x)) + right.first + left.first
    square = total(x**2) + right.second + left.second
    variance = jnp.where(jnp.isfinite(mean), square - mean**2, jnp.inf)
    rounding = 100 * jnp.finfo(dtype).eps * jnp.abs(median)

    def checked(value: Array, scale: Array, noise: Array, tails: Sequence[Array]) -> Array:
        fine, coarse = value[..., 0], value[..., 1]
        is_rough = jnp.abs(fine - coarse) > _COARSE_TOLERANCE * scale + noise
        guessed = jnp.where(left.is_power_law, 0.0, tails[0][..., 0])
        guessed += jnp.where(right.is_power_law, 0.0, tails[1][..., 0])
        is_guessed = (guessed > _tolerance(dtype) * scale + noise) | jnp.isinf(guessed)
        return jnp.where(is_rough | is_guessed | jnp.isnan(median), jnp.nan, fine)

    noise = rounding * (size[..., 0] + rounding)
    return (
        median + checked(mean, size[..., 0], rounding, (left.first, right.first)),
        checked(variance, variance[..., 0], noise, (left.second, right.second)),
    )


def _fine_and_coarse(nodes: np.ndarray) -> np.ndarray:
    """How much each node counts in the two rules."""
    return np.stack([np.ones(len(nodes)), 2.0 * (nodes % 2 == 0)], -1)


def _tanh_sinh(nodes: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The log odds and the log weights of these nodes."""
    odds = np.pi * np.sinh(nodes * step)
    log_slope = -np.logaddexp(0, odds) - np.logaddexp(0, -odds)
    return odds, np.log(step * np.pi * np.cosh(nodes * step)) + log_slope


class _Tail(NamedTuple):
    """What a tail adds to the first two moments of the distance from the median.

    It `is_power_law` if its index has settled and no bound cuts it off. If not, these are guesses.
    """

    first: Array
    second: Array
    is_power_law: Array


def _tail(distances: Array, is_unbounded: Array, step: float) -> _Tail:
    """Continue the distances at the last three nodes as a power law.

    Its index is the slope of their logs in the log odds. The k-th moment needs one under 1 / k.
    """
    dtype = distances.dtype
    known = _tanh_sinh(np.arange(_NODES - 2, _NODES + 1), step)[0].tolist()
    logs = jnp.log(jnp.where(distances > 0, distances, jnp.finfo(dtype).tiny))
    before, index = ((logs[i + 1] - logs[i]) / (known[i + 1] - known[i]) for i in range(2))
    has_overflowed = jnp.isinf(distances[-1])
    is_steady = jnp.abs(index - before) <= _tolerance(dtype) * index

    nodes = np.arange(_NODES + 1, int(np.arcsinh(_LAST_ODDS / np.pi) / step))
    odds, log_weights = _tanh_sinh(nodes, step)
    further = odds - known[-1]

    def moment(power: int) -> Array:
        decay = (1 - power * index)[..., None]
        diverges = (decay < _tolerance(dtype)) | has_overflowed[..., None]
        terms = (log_weights + further).astype(dtype) + power * logs[-1][..., None]
        terms -= jnp.where(diverges, 1.0, decay) * further.astype(dtype)
        sums = jnp.dot(jnp.exp(terms), _fine_and_coarse(nodes).astype(dtype), precision="highest")
        return jnp.where(diverges, jnp.inf, sums)

    return _Tail(moment(1), moment(2), is_unbounded & (is_steady | has_overflowed))
