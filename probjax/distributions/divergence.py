"""The Kullback-Leibler divergence between two distributions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln

from probjax.distributions.base import Distribution, compiled
from probjax.distributions.categorical import Categorical, Multinomial, OrderedLogistic
from probjax.distributions.counts import Bernoulli, Binomial, Geometric, Poisson
from probjax.distributions.location_scale import Cauchy, Gumbel, HalfNormal, Laplace, Normal
from probjax.distributions.multivariate import Dirichlet, MultivariateNormal, diagonal, whiten
from probjax.distributions.nonnegative import (
    Beta,
    ChiSquared,
    Exponential,
    Gamma,
    InverseGamma,
    LogNormal,
    Rayleigh,
    Uniform,
    Weibull,
)
from probjax.runtime.errors import ModelError


def kl_divergence(p: Distribution, q: Distribution, *, draws: int = 10_000, seed: int = 0) -> Array:
    """The Kullback-Leibler divergence of `p` from `q`: the mean of log(p / q) under `p`, in nats.

    It comes from a formula for most pairs of the same family, and otherwise from an average over
    draws from `p`.

    Args:
        p: The distribution over which the mean is taken.
        q: The distribution that it is compared with. The two batches broadcast.
        draws: How many draws to average over, if there is no formula.
        seed: The seed of those draws.

    Returns:
        An array of the broadcast batch shape. It is infinite if `p` gives values that `q` cannot.

    Raises:
        ModelError: Unless both are distributions of the same event shape, and both are discrete or
            both continuous.

    Examples:
        >>> print(pj.kl_divergence(pj.Normal(1, 1), pj.Normal(0, 1)))
        0.5
    """
    if not isinstance(p, Distribution) or not isinstance(q, Distribution):
        raise ModelError(
            "kl_divergence takes two distributions, such as pj.Normal(0, 1), not "
            f"{type(p).__name__} and {type(q).__name__}."
        )
    if p.event_shape != q.event_shape or p.support.discrete != q.support.discrete:
        raise ModelError(
            f"There is no divergence between this {type(p).__name__} and this {type(q).__name__}: "
            "both must be discrete or both continuous, with values of the same shape."
        )
    if has_closed_form_kl(p, q):
        return _exact(p, q)
    batch = np.broadcast_shapes(p.batch_shape, q.batch_shape)

    def log_ratio(x: Array) -> Array:
        # q rules out a value beyond its censoring limits, or one where p has a mass and q none.
        is_beyond = (q._read(x) != x).any(tuple(range(-q.support.event_ndim, 0)))
        is_ruled_out = is_beyond | (p._dimension_at(x) < q._dimension_at(x))
        return jnp.where(is_ruled_out, jnp.inf, p.log_prob(x) - q.log_prob(x))

    return p._average(log_ratio, batch, draws, seed)


def has_closed_form_kl(p: Distribution, q: Distribution) -> bool:
    """Whether `kl_divergence(p, q)` is exact, and so differentiable in both.

    Numbers of trials must agree. If they are traced and turn out not to, the divergence is NaN.
    """
    if type(p) not in _FORMULAS or _FORMULAS[type(p)] is not _FORMULAS.get(type(q)):
        return False
    if isinstance(p, Categorical):
        return p._parameter_shape()[-1] == q._parameter_shape()[-1]
    first, second = p._trial_count(), q._trial_count()
    if first is None or second is None:
        return True
    is_traced = isinstance(first, jax.core.Tracer) or isinstance(second, jax.core.Tracer)
    return is_traced or bool(np.all(np.asarray(first) == np.asarray(second)))


@compiled
def _exact(p: Distribution, q: Distribution) -> Array:
    return p._or_nan(q._or_nan(_FORMULAS[type(p)](p, q)))


def _gap(log_ratio: Array) -> Array:
    """r - 1 - log r, from log r."""
    return jnp.expm1(log_ratio) - log_ratio


def _half_normal(p: Any, q: Any) -> Array:
    return _gap(2 * jnp.log(p.scale / q.scale)) / 2


def _normal(p: Any, q: Any) -> Array:
    return _half_normal(p, q) + ((p.loc - q.loc) / q.scale) ** 2 / 2


def _cauchy(p: Any, q: Any) -> Array:
    return jnp.log1p(((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))


def _laplace(p: Any, q: Any) -> Array:
    ratio = p.scale / q.scale
    distance = jnp.where(p.loc < q.loc, q.loc - p.loc, p.loc - q.loc) / p.scale
    return _gap(jnp.log(ratio)) + ratio * _gap(-distance)


def _extreme_value(ratio: Array, shift: Array) -> Array:
    """Between Gumbels whose scales have this ratio, `shift` apart on the second's scale."""
    tail = jnp.expm1(gammaln(1 + ratio) - shift)
    return tail + shift + jnp.euler_gamma * (ratio - 1) - jnp.log(ratio)


def _gumbel(p: Any, q: Any) -> Array:
    return _extreme_value(p.scale / q.scale, (p.loc - q.loc) / q.scale)


def _weibull(p: Any, q: Any) -> Array:
    return _extreme_value(jnp.divide(q.alpha, p.alpha), q.alpha * jnp.log(q._unit / p._unit))


def _unit_gamma(a: Any, b: Any) -> Array:
    """The divergence of Gamma(a, 1) from Gamma(b, 1)."""
    return gammaln(b) - gammaln(a) + (a - b) * digamma(a)


def _gamma(p: Any, q: Any, sign: int = 1) -> Array:
    log_ratio = sign * jnp.log(p.scale / q.scale)
    return _unit_gamma(p.alpha, q.alpha) + p.alpha * jnp.expm1(log_ratio) - q.alpha * log_ratio


def _beta(p: Any, q: Any) -> Array:
    total = _unit_gamma(p.alpha + p.beta, q.alpha + q.beta)
    return _unit_gamma(p.alpha, q.alpha) + _unit_gamma(p.beta, q.beta) - total


def _dirichlet(p: Any, q: Any) -> Array:
    return _unit_gamma(p.alpha, q.alpha).sum(-1) - _unit_gamma(p.alpha.sum(-1), q.alpha.sum(-1))


def _uniform(p: Any, q: Any) -> Array:
    covered = (q.low <= p.low) & (p.high <= q.high)
    return jnp.where(covered, jnp.log((q.high - q.low) / (p.high - p.low)), jnp.inf)


def _outcome_term(mass: Array, log_p: Array, log_q: Array) -> Array:
    """One outcome's term, p log(p / q), which is 0 where p is."""
    return mass * jnp.where(log_p == -jnp.inf, 0.0, log_p - log_q)


def _trial(p: Any, q: Any) -> Array:
    success, failure = map(_outcome_term, (p.p, p._q), p._log_chances(), q._log_chances())
    return success + failure


def _choice(p: Any, q: Any) -> Array:
    return _outcome_term(p.p, p._log_p, q._log_p).sum(-1)


def _repeated(once: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    return lambda p, q: jnp.where(p.n == q.n, p.n, jnp.nan) * once(p, q)


def _poisson(p: Any, q: Any) -> Array:
    return _outcome_term(p.rate, p.log_rate, q.log_rate) + (q.rate - p.rate)


def _multivariate_normal(p: Any, q: Any) -> Array:
    spread = whiten(q.chol[..., None, :, :], p.chol.mT) ** 2
    shift = whiten(q.chol, p.loc - q.loc + jnp.zeros(p.event_shape, spread.dtype)) ** 2
    log_ratio = jnp.log(diagonal(q.chol) / diagonal(p.chol))
    return ((spread.sum(-1) + shift - 1) / 2 + log_ratio).sum(-1)


# Two families have a formula if they map to the same function.
_FORMULAS: dict[type, Callable[[Any, Any], Array]] = {
    Normal: _normal,
    LogNormal: lambda p, q: _normal(p, q),
    HalfNormal: _half_normal,
    Cauchy: _cauchy,
    Laplace: _laplace,
    Gumbel: _gumbel,
    **dict.fromkeys((Weibull, Rayleigh), _weibull),
    **dict.fromkeys((Gamma, Exponential, ChiSquared), _gamma),
    InverseGamma: lambda p, q: _gamma(p, q, -1),
    Uniform: _uniform,
    Beta: _beta,
    Dirichlet: _dirichlet,
    **dict.fromkeys((Bernoulli, Binomial), _repeated(_trial)),
    Geometric: lambda p, q: _trial(p, q) / p.p,
    Poisson: _poisson,
    **dict.fromkeys((Categorical, OrderedLogistic), _choice),
    Multinomial: _repeated(_choice),
    MultivariateNormal: _multivariate_normal,
}
