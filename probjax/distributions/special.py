"""Elementary functions whose values and derivatives keep their relative accuracy everywhere."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from probjax.distributions.arrays import log, log1p, on_host_if_known, reciprocal, where
from probjax.program.offsets import flat_log
from probjax.program.offsets import refined as refined

LOG_2 = math.log(2)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
Tails = tuple[Array, Array]  # log P(X <= x) and log P(X > x)

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_MILLS = tuple((-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(13))
_FAR_TAIL = -12.0  # Where the series above has converged, and erfc has not underflowed in float32.


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The polynomial with these coefficients, lowest power first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _with_slope(slope: Callable[[Array, Array], Array]) -> Callable[[Any], Any]:
    """Give a function of one array the derivative `slope(x, value)`."""

    def decorate(function: Callable[[Array], Array]) -> Any:
        wrapped = jax.custom_jvp(function)
        wrapped.defjvps(lambda dx, value, x: dx * slope(x, value))
        return wrapped

    return decorate


def _minus_abs(x: Array) -> Array:
    return lax.neg(lax.abs(x))


def _sigmoid_slope(x: Array, value: Array) -> Array:
    return value * sigmoid(-x)


@_with_slope(_sigmoid_slope)
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)). It shares its one exponential with `log_sigmoid`."""
    small = lax.exp(_minus_abs(x))
    return jnp.where(x < 0, small, 1.0) / (1 + small)


@_with_slope(lambda x, _: sigmoid(-x))
def log_sigmoid(x: Array) -> Array:
    """-log(1 + exp(-x))."""
    return jnp.minimum(x, 0.0) - lax.log1p(lax.exp(_minus_abs(x)))


def tails_from_odds(odds: Array) -> Tails:
    """Both tails, from the log of their ratio."""
    return log_sigmoid(odds), log_sigmoid(-odds)


def tails_from_smaller(is_lower: Array, smaller: Array) -> Tails:
    """Both tails, from the smaller one."""
    larger = log1mexp(smaller)
    return jnp.where(is_lower, smaller, larger), jnp.where(is_lower, larger, smaller)


@_with_slope(lambda x, value: -lax.exp(jnp.where(x == 0, -jnp.inf, x - value)))
def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)), for x <= 0."""
    return jnp.where(x > -LOG_2, lax.log(-lax.expm1(x)), lax.log1p(-lax.exp(x)))


@_with_slope(lambda x, _: 1 / jnp.where(x == -1, jnp.inf, 1 + x))
def _flat_log1p(x: Array) -> Array:
    return lax.log1p(x)


# Logs whose slope is 0 where they are -inf, so that an impossible case spoils no gradient.
safe_log = on_host_if_known(log, flat_log)
safe_log1p = on_host_if_known(log1p, _flat_log1p)


def times(factor: Any, logarithm: Any) -> Any:
    """The product, taking 0 × ±inf as 0."""
    if isinstance(factor, float):
        return factor * logarithm if factor else 0.0
    return factor * where((factor == 0) & (abs(logarithm) == math.inf), 0.0, logarithm)


def log1p_square(x: Array) -> Array:
    """log(1 + x²), with one logarithm and no overflow."""
    huge = lax.abs(x) > 1e17
    return lax.log1p(x * jnp.where(huge, lax.sign(x), x)) * jnp.where(huge, 2.0, 1.0)


def log_mix(weights: Any, logs: Array, axis: int = -1) -> Array:
    """log Σ weights exp(logs). A weight of 0 has its true derivative."""
    top = lax.stop_gradient(jnp.where(weights > 0, logs, -jnp.inf)).max(axis, keepdims=True)
    return log_mix_terms([weights], [logs], top, axis).squeeze(axis)


def log_mix_terms(
    weights: Sequence[Any], logs: Sequence[Any], top: Any = None, axis: int | None = None
) -> Array:
    """`log_mix` of separate arrays, which compiles to faster code than a short axis does."""
    pairs = list(zip(weights, logs, strict=True))
    if top is None:
        top = functools.reduce(jnp.maximum, (where(w > 0, x, -math.inf) for w, x in pairs))
    top = lax.stop_gradient(jnp.where(jnp.isinf(top), 0.0, top))
    # Only a term with no weight can exceed the top; its exponential must not overflow.
    terms = [w * lax.exp(x - where(w > 0, top, jnp.maximum(top, x - 80))) for w, x in pairs]
    total = sum(terms[1:], terms[0])
    return top + flat_log(total if axis is None else total.sum(axis, keepdims=True))


def log_add(a: Any, b: Any) -> Array:
    """log(exp(a) + exp(b)), where either or both may be -inf."""
    return log_mix_terms((1.0, 1.0), (a, b))


def log_softmax(logits: Array) -> Array:
    """Log probabilities along the last axis, accurate for one that is nearly 1."""
    best = jnp.arange(logits.shape[-1]) == jnp.argmax(logits, axis=-1, keepdims=True)
    top = jnp.where(best, logits, 0.0).sum(-1, keepdims=True)
    gaps = jnp.where(best & (top > -jnp.inf), 0.0, logits - top)
    return gaps - lax.log1p(jnp.where(best, 0.0, lax.exp(gaps)).sum(-1, keepdims=True))


def gumbel_tails(log_hazard: Array) -> Tails:
    """The tails where the cumulative hazard is exp(log_hazard), which may underflow."""
    hazard = lax.exp(log_hazard)
    small = lax.exp(jnp.minimum(log_hazard, 0.0))
    series = log_hazard + small * polynomial(small, (-1 / 2, 1 / 24, 0, -1 / 2880))
    direct = log1mexp(-lax.exp(jnp.clip(log_hazard, -6.0, 8.0)))
    return jnp.where(log_hazard < -5, series, direct), -hazard


def log_hazard_at(odds: Array) -> Array:
    """The log of the cumulative hazard, -log P(X > x), where the tails have these log odds."""
    return jnp.where(odds < -40, odds, lax.log(-log_sigmoid(-jnp.maximum(odds, -41.0))))


def _normal_hazard(z: Array, log_cdf: Array) -> Array:
    is_far = z < _FAR_TAIL
    far, near = jnp.where(is_far, z, _FAR_TAIL), jnp.where(is_far, 0.0, jnp.minimum(z, 40.0))
    direct = lax.exp(-0.5 * near * near - LOG_ROOT_2PI - jnp.where(is_far, 0.0, log_cdf))
    return jnp.where(is_far, -far / polynomial((1 / far) ** 2, _MILLS), direct)


@_with_slope(_normal_hazard)
def log_ndtr(z: Array) -> Array:
    """The log of the standard normal distribution function."""
    tail = 0.5 * lax.erfc(lax.abs(z) * math.sqrt(0.5))
    far = lax.log(polynomial(1 / (z * z), _MILLS) / -z) - 0.5 * z * z - LOG_ROOT_2PI
    return jnp.where(z > 0, lax.log1p(-tail), jnp.where(z < _FAR_TAIL, far, lax.log(tail)))


@_with_slope(lambda _, z: 1 / _normal_hazard(z, log_ndtr(z)))
def inverse_log_ndtr(log_p: Array) -> Array:
    """The inverse of `log_ndtr`, for probabilities up to a half."""
    z = -lax.sqrt(-2 * (log_p + LOG_ROOT_2PI) - lax.log(-2 * log_p))
    for _ in range(2):  # Newton's method, where the probability itself might underflow.
        z += (log_ndtr(z) - log_p) * polynomial(1 / (z * z), _MILLS[:4]) / z
    return jnp.where(log_p < -80, z, jax.scipy.special.ndtri(lax.exp(log_p)))


def _shared(function: Callable[..., Any]) -> Any:
    """Known arguments are worked out on the host; the rest are traced once for each shape."""
    return on_host_if_known(function, jax.jit(function))


def _stirling_error(a: Any) -> Any:
    """log Γ(a) less Stirling's formula, (a - ½) log a - a + ½ log 2π."""
    is_small = a < 8
    small = where(is_small, a, 1.0)
    inverse = reciprocal(where(is_small, a + 8, a))
    # Γ(a + 8) / Γ(a + 1), with its factors paired from both ends.
    paired = small * (small + 8)
    rising = (paired + 7) * (paired + 12) * (paired + 15) * (small + 4)
    shift = (small + 7.5) * log(small + 8) - (small + 0.5) * log(small) - log(rising) - 8
    return inverse * polynomial(inverse * inverse, _STIRLING) + where(is_small, shift, 0.0)


@jax.jit
def _stirling_slope(a: Array) -> Array:
    is_small = a < 8
    small, inverse = jnp.where(is_small, a, 1.0), 1 / jnp.where(is_small, a + 8, a)
    paired, middle = small * (small + 8), small + 4
    poles = 0.5 / paired + 1 / (paired + 7) + 1 / (paired + 12) + 1 / (paired + 15)
    shift = lax.log1p(8 / small) - 2 * middle * poles - 1 / middle
    square = inverse * inverse
    series = polynomial(square, [-(2 * k + 1) * c for k, c in enumerate(_STIRLING)])
    return square * series + jnp.where(is_small, shift, 0.0)


stirling_error = on_host_if_known(
    _stirling_error, _with_slope(lambda a, _: _stirling_slope(a))(jax.jit(_stirling_error))
)


@_shared
def factorial_excess(k: Any) -> Any:
    """log k! less k log k - k."""
    positive = where(k > 0, k, 1.0)
    return where(k > 0, stirling_error(positive) + 0.5 * log(positive) + LOG_ROOT_2PI, 0.0)


@_shared
def log_beta(a: Any, b: Any) -> Any:
    """log B(a, b), without the cancellation of three log-gammas."""
    errors = stirling_error(a) + stirling_error(b) - stirling_error(a + b)
    powers = (a - 0.5) * log1p(b * reciprocal(a)) + (b - 0.5) * log1p(a * reciprocal(b))
    return errors - powers - 0.5 * log(a + b) + LOG_ROOT_2PI


@_shared
def log_student_peak(df: Any) -> Any:
    """The log density of Student's t at its centre."""
    half = df / 2
    errors = stirling_error(half + 0.5) - stirling_error(half)
    return errors + (half * log1p(reciprocal(df)) - 0.5) - LOG_ROOT_2PI


def log_gamma_entropy(a: Any) -> Array:
    """log Γ(a) + a - a ψ(a): the entropy of the log of a gamma variable."""
    a = jnp.asarray(a)
    return LOG_ROOT_2PI + 0.5 - 0.5 * log(a) + stirling_error(a) - a * _stirling_slope(a)


def dirichlet_entropy(alpha: Array) -> Array:
    """The entropy of Dirichlet(alpha), from terms that do not cancel at large shapes."""
    total = alpha.sum(-1)
    log_means = lax.digamma(alpha) - lax.digamma(total)[..., None]
    return (log_gamma_entropy(alpha) + log_means).sum(-1) - log_gamma_entropy(total)


@jax.jit
def deviance(k: Any, excess: Any, log_ratio: Any) -> Array:
    """m - k - k log(m / k), given `excess` = m - k and `log_ratio` = log(m / k).

    Loader's (2000) series keeps its accuracy when m is near k, however large both are.
    """
    is_near = jnp.abs(excess) < 0.1 * k
    near = jnp.where(is_near, excess, 0.0)
    v = near / jnp.where(is_near, 2 * k + near, 1.0)
    series = v * (near - 2 * k * v * v * polynomial(v * v, (1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11)))
    return jnp.where(is_near, series, excess - times(k, log_ratio))


@jax.jit
def log_gamma_kernel(a: Any, z: Any, log_z: Any) -> Array:
    """log(z^a exp(-z) / Γ(a))."""
    log_a = log(a)
    return 0.5 * log_a - LOG_ROOT_2PI - stirling_error(a) - deviance(a, z - a, log_z - log_a)


def split_deviance(a: Any, b: Any, x: Any, y: Any, log_x: Any, log_y: Any) -> Array:
    """How much less likely a successes and b failures are at odds x : y than at odds a : b."""
    excess, log_n = b * x - a * y, safe_log(a + b)
    first = deviance(a, excess, log_x + where(a > 0, log_n - safe_log(a), 0.0))
    return first + deviance(b, -excess, log_y + where(b > 0, log_n - safe_log(b), 0.0))


@jax.jit
def log_beta_kernel(a: Any, b: Any, x: Any, y: Any, log_x: Any, log_y: Any) -> Array:
    """log(x^a y^b / B(a, b)), where y = 1 - x."""
    errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    peak = errors - 0.5 * log(reciprocal(a) + reciprocal(b)) - LOG_ROOT_2PI
    return peak - split_deviance(a, b, x, y, log_x, log_y)
