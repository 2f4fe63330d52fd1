"""Families of whole numbers."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jax.typing import ArrayLike

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, floor, isfinite, log, log1p, minimum, where
from probjax.distributions.base import Distribution, derived, is_built_in
from probjax.distributions.draws import log_gamma_draws, poisson_draws
from probjax.distributions.family import Family, both
from probjax.distributions.incomplete import beta_odds, gamma_odds, looping
from probjax.distributions.location_scale import NEARLY_INFINITE
from probjax.distributions.nonnegative import Beta
from probjax.distributions.special import Tails
from probjax.distributions.supports import Integers, positive, unit_interval


def is_whole(n: Any, least: float = 0.0) -> Any:
    """Whether each number is whole and at least `least`."""
    return (floor(n) == n) & (n >= least) & isfinite(n)


class Chance(Family):
    """A family with a probability, given as `p` or as `logits`."""

    _ranges: ClassVar = {"p": unit_interval}
    p = derived(lambda self: sp.sigmoid(jnp.asarray(self.logits)))
    logits = derived(lambda self: sp.safe_log(self.p) - sp.safe_log1p(-self.p))
    _q = derived(lambda self: 1 - self.p if self._given("p") else sp.sigmoid(-self.logits))

    def _log_chances(self) -> tuple[Any, Any]:
        if self._given("p"):
            return sp.safe_log(self.p), sp.safe_log1p(-self.p)
        return sp.tails_from_odds(jnp.asarray(self.logits))

    def _valid(self) -> Any:
        return (self.p >= 0) & (self.p <= 1) if self._given("p") else True

    def _trial_entropy(self) -> Array:
        log_p, log_q = self._log_chances()
        return -sp.times(self.p, log_p) - sp.times(self._q, log_q)


class Bernoulli(Chance):
    """One trial, whose value is 1 with probability `p`, and otherwise 0.

    Args:
        p: The probability of a 1, from 0 to 1.
        logits: The log odds, log(p / (1 - p)), in place of `p`. It keeps its accuracy where `p`
            would round to 0 or 1.

    Attributes:
        p: The probability, whichever form was given.
        logits: The log odds, whichever form was given.
        n: Always 1, the number of trials.

    Raises:
        ModelError: Unless exactly one of `p` and `logits` is given.

    Examples:
        >>> print(pj.Bernoulli(0.25).mean, pj.Bernoulli(logits=0).mean)
        0.25 0.5
    """

    n = 1.0
    support = Integers(0, 1)
    _entropy = Chance._trial_entropy

    def __init__(self, p: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        self._set(**self._one_of(p=p, logits=logits))

    def _trial_count(self) -> ArrayLike:
        return self.n

    def _log_prob(self, x: Array) -> Array:
        if self._given("p"):
            return jnp.where(x == 1, *self._log_chances())
        return sp.log_sigmoid((2 * x - 1) * self.logits)

    def _mean_is_sufficient(self) -> bool:
        return is_built_in(self)

    def _pooling_remainder(self, x: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.zeros(len(x))

    def _pooled_log_prob(self, mean: Array) -> Array:
        if self._given("p"):
            log_p, log_q = self._log_chances()
            return where(self._valid(), sp.times(mean, log_p) + sp.times(1 - mean, log_q), math.nan)
        # From the likelier outcome, so that one logarithm serves and nothing cancels.
        likelier = (jnp.asarray(self.logits) > 0).astype(mean.dtype)
        return self._log_prob(likelier) + sp.times(mean - likelier, self.logits)

    def _tails(self, x: Array) -> Tails:
        return self._log_chances()[::-1]

    def _quantile(self, odds: Array) -> Array:
        return jnp.heaviside(odds + self.logits, 0)

    def _moments(self) -> tuple[Any, Any]:
        return self.p, self.p * self._q


class Binomial(Chance):
    """The number of successes in `n` independent trials: 0, 1, ..., n.

    The probability of x is C(n, x) p^x (1 - p)^(n - x).

    Args:
        n: The number of trials, a whole number of at least 0.
        p: The probability of success in each trial, from 0 to 1.
        logits: The log odds, log(p / (1 - p)), in place of `p`. It keeps its accuracy where `p`
            would round to 0 or 1.

    Attributes:
        p: The probability, whichever form was given.
        logits: The log odds, whichever form was given.

    Raises:
        ModelError: Unless exactly one of `p` and `logits` is given.

    Examples:
        >>> print(pj.Binomial([10, 20], 0.25).mean)
        [2.5 5. ]
    """

    n: Any
    support = derived(lambda self: Integers(0, self.n))

    def __init__(
        self, n: ArrayLike, p: ArrayLike | None = None, *, logits: ArrayLike | None = None
    ) -> None:
        self._set(n=n, **self._one_of(p=p, logits=logits))

    def _trial_count(self) -> ArrayLike:
        return self.n

    def _valid(self) -> Any:
        return both(is_whole(self.n), super()._valid())

    def _log_prob(self, x: Array) -> Array:
        log_p, log_q = self._log_chances()
        plain = sp.times(x, log_p) + sp.times(self.n - x, log_q)
        parts = lax.stop_gradient((x, self.n - x, self.p, self._q, log_p, log_q))
        return sp.refined(plain, -sp.split_deviance(*parts))

    def _log_base(self, x: Array) -> Array:
        return (
            sp.factorial_excess(self.n) - sp.factorial_excess(x) - sp.factorial_excess(self.n - x)
        )

    def _for_small_counts(self) -> Distribution:
        return _PlainBinomial(**vars(self)) if type(self) is Binomial else self

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(-beta_odds(x + 1, jnp.maximum(self.n - x, 1), self.logits))

    def _sample(self, key: Array, shape: Shape) -> Array:
        flipped = self.p > 0.5  # The rarer outcome is the one whose probability is exact.
        rare = jnp.where(flipped, self._q, self.p)
        count = jax.random.binomial(key, self.n, lax.stop_gradient(rare), shape, rare.dtype)
        return jnp.where(flipped, self.n - count, count)

    def _moments(self) -> tuple[Any, Any]:
        return self.n * self.p, self.n * self.p * self._q


class _PlainBinomial(Binomial):
    """The textbook's formula, which is quicker, but loses digits at large counts.

    `n` may be a discrete unknown less some count, as in a removal model. So a negative `n` is
    valid here, and gives every value the probability 0.
    """

    def _valid(self) -> Any:
        return both(is_whole(self.n, -math.inf), Chance._valid(self))

    def _log_prob(self, x: Array) -> Array:
        log_p, log_q = self._log_chances()
        return sp.times(x, log_p) + sp.times(self.n - x, log_q)

    def _log_base(self, x: Array) -> Array:
        share = x / jnp.maximum(self.n, 1)
        at_best = sp.times(x, log(share)) + sp.times(self.n - x, log1p(-share))
        return lax.stop_gradient(super()._log_base(x) - at_best)


class Geometric(Chance):
    """The number of trials up to and including the first success: 1, 2, ...

    The probability of x is p (1 - p)^(x - 1). R counts only the failures, so its values are 1 less.

    Args:
        p: The probability of success in each trial, above 0 and at most 1.
        logits: The log odds, log(p / (1 - p)), in place of `p`.

    Attributes:
        p: The probability, whichever form was given.
        logits: The log odds, whichever form was given.

    Raises:
        ModelError: Unless exactly one of `p` and `logits` is given.

    Examples:
        >>> print(pj.Geometric(0.25).mean)
        4.0
    """

    support = Integers(1)

    def __init__(self, p: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        self._set(**self._one_of(p=p, logits=logits))

    def _valid(self) -> Any:
        return (self.p > 0) & (self.p <= 1) if self._given("p") else self.logits > -math.inf

    def _log_prob(self, x: Array) -> Array:
        log_p, log_q = self._log_chances()
        return log_p + sp.times(x - 1, log_q)

    def _tails(self, x: Array) -> Tails:
        upper = x * self._log_chances()[1]
        return sp.log1mexp(upper), upper

    def _quantile(self, odds: Array) -> Array:
        return jnp.maximum(jnp.ceil(sp.log_sigmoid(-odds) / self._log_chances()[1]), 1)

    def _moments(self) -> tuple[Any, Any]:
        return 1 / self.p, self._q / self.p**2

    def _entropy(self) -> Array:
        return self._trial_entropy() / self.p


class Poisson(Family):
    """The number of events that occur independently at some rate: 0, 1, 2, ...

    The probability of x is rate^x exp(-rate) / x!.

    Args:
        rate: The mean, which is also the variance. It is at least 0.
        log_rate: The log of the mean, such as a linear predictor, in place of `rate`.

    Attributes:
        rate: The mean, whichever form was given.
        log_rate: Its log, whichever form was given.

    Raises:
        ModelError: Unless exactly one of `rate` and `log_rate` is given.

    Examples:
        >>> print(f"{np.exp(pj.Poisson(2).log_prob(0)):.4f}")  # exp(-2)
        0.1353
    """

    _ranges: ClassVar = {"rate": positive}
    support = Integers(0)
    rate = derived(lambda self: jnp.exp(self.log_rate))
    log_rate = derived(lambda self: sp.safe_log(self.rate))

    def __init__(self, rate: ArrayLike | None = None, *, log_rate: ArrayLike | None = None) -> None:
        self._set(**self._one_of(rate=rate, log_rate=log_rate))

    def _valid(self) -> Any:
        return self.rate >= 0 if self._given("rate") else True

    def _log_prob(self, x: Array) -> Array:
        log_rate, rate = self.log_rate, self.rate
        return sp.refined(
            x * log_rate - rate, _poisson_kernel(*lax.stop_gradient((x, rate, log_rate)))
        )

    def _log_base(self, x: Array) -> Array:
        return -sp.factorial_excess(x)

    def _mean_is_sufficient(self) -> bool:
        return is_built_in(self)

    def _for_small_counts(self) -> Distribution:
        return _PlainPoisson(**vars(self)) if type(self) is Poisson else self

    def _pooling_remainder(self, x: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return scipy.special.xlogy(x, mean) - mean - scipy.special.gammaln(x + 1)

    def _pooled_log_prob(self, mean: Array) -> Array:
        return where(self._valid(), self._log_prob(mean), math.nan)

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(-gamma_odds(x + 1, self.rate, self.log_rate))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return poisson_draws(key, self.rate, shape)

    def _moments(self) -> tuple[Any, Any]:
        return self.rate, self.rate


class _PlainPoisson(Poisson):
    """The textbook's formula, which is quicker, but loses digits at large counts."""

    def _log_prob(self, x: Array) -> Array:
        return sp.times(x, self.log_rate) - self.rate

    def _log_base(self, x: Array) -> Array:
        return -lax.lgamma(x + 1)


def _poisson_kernel(x: Array, rate: Any, log_rate: Any) -> Array:
    """Minus the deviance, as `special.deviance` has it but with no division."""
    gap = log_rate - lax.log(x)
    near = x * gap * gap * sp.polynomial(gap, (-1 / 2, -1 / 6, -1 / 24, -1 / 120))
    return jnp.where(lax.abs(gap) < 0.01, near, jnp.where(gap < jnp.inf, x * gap, 0.0) + (x - rate))


class NegativeBinomial(Family):
    """Counts that vary more than a Poisson's: 0, 1, 2, ...

    It is a Poisson whose rate has a gamma distribution. Its variance is mean + mean² /
    concentration, as in Stan's `neg_binomial_2`.

    Args:
        mean: The mean, at least 0.
        concentration: The shape of that gamma distribution, above 0, which R calls `size` or
            `theta`. A smaller one gives more overdispersion, and infinity gives the Poisson.

    Examples:
        >>> visits = pj.NegativeBinomial(4, 2)
        >>> print(visits.mean, visits.variance)
        4.0 12.0
    """

    _ranges: ClassVar = {"mean": positive, "concentration": positive}

    concentration: Any
    support = Integers(0)
    _mean = derived(lambda self: vars(self)["mean"])
    _size = derived(lambda self: minimum(self.concentration, NEARLY_INFINITE))

    def __init__(self, mean: ArrayLike, concentration: ArrayLike) -> None:
        self._set(mean=mean, concentration=concentration)

    @property
    def mean(self) -> Array:
        """The mean, for each distribution in the batch."""
        return self._mean_and_variance()[0]

    def _valid(self) -> Any:
        return (self._mean >= 0) & (self.concentration > 0)

    def _log_prob(self, x: Array) -> Array:
        return _negative_binomial_kernel(x, self._mean, self._size)

    def _log_base(self, x: Array) -> Array:
        return -sp.factorial_excess(x)

    def _tails(self, x: Array) -> Tails:
        logit = log(self._size) - sp.safe_log(self._mean)
        return sp.tails_from_odds(beta_odds(self._size, x + 1, logit))

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        frailty = jnp.exp(log_gamma_draws(first, self._size, shape)) / self._size
        return poisson_draws(second, self._mean * frailty, shape)

    def _moments(self) -> tuple[Any, Any]:
        return self._mean, self._mean * (1 + self._mean / self.concentration)


@jax.jit
def _negative_binomial_kernel(x: Array, mean: Any, size: Any) -> Array:
    """The log mass plus `factorial_excess(x)`, in terms that each have a Poisson limit."""
    grown = log1p(x / size)
    shift, excess = grown - log1p(mean / size), (mean - x) / (1 + mean / size)
    own = sp.deviance(x, excess, sp.safe_log(mean) - log(jnp.maximum(x, 1)) + shift)
    errors = sp.stirling_error(x + size) - sp.stirling_error(size)
    return errors - grown / 2 - own - sp.deviance(size, -excess, shift)


class BetaBinomial(Family):
    """The number of successes in `n` trials that share a random probability: 0, 1, ..., n.

    That probability is drawn from `Beta(alpha, beta)`, so the counts vary more than a binomial's.
    The probability of x is C(n, x) B(x + alpha, n - x + beta) / B(alpha, beta).

    Args:
        n: The number of trials, a whole number of at least 0.
        alpha: The first shape, above 0. The mean is n alpha / (alpha + beta).
        beta: The second shape, above 0.

    Examples:
        >>> print(pj.BetaBinomial(10, 2, 6).mean)
        2.5
    """

    n: Any
    alpha: Any
    beta: Any
    support = derived(lambda self: Integers(0, self.n))
    _positive = ("alpha", "beta")

    def __init__(self, n: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._set(n=n, alpha=alpha, beta=beta)

    def _trial_count(self) -> ArrayLike:
        return self.n

    def _valid(self) -> Any:
        return both(is_whole(self.n), super()._valid())

    def _log_prob(self, x: Array) -> Array:
        # Two negative binomials given their sum: this form holds up to the binomial limit.
        n, a, b = self.n, self.alpha, self.beta
        successes = _negative_binomial_kernel(x, n * a / (a + b), a)
        failures = _negative_binomial_kernel(n - x, n * b / (a + b), b)
        total = sp.stirling_error(n + a + b) - sp.stirling_error(a + b) - log1p(n / (a + b)) / 2
        return successes + failures - total

    _log_base = Binomial._log_base

    def _tails(self, x: Array) -> Tails:
        n = jnp.where(self._valid(), jnp.maximum(self.n, 1), 1)
        return sp.tails_from_odds(
            _beta_binomial_odds(*lax.stop_gradient((x, n)), self.alpha, self.beta)
        )

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        return Binomial(self.n, Beta(self.alpha, self.beta)._sample(first, shape))._sample(
            second, shape
        )

    def _moments(self) -> tuple[Any, Any]:
        mean, variance = Beta(self.alpha, self.beta)._moments()
        return self.n * mean, self.n * variance * (self.alpha + self.beta + self.n)


@looping
def _beta_binomial_odds(x: Array, n: Array, a: Array, b: Array) -> Array:
    """Sum each tail outwards from x, in n steps, relative to the mass at x."""

    def log_rise(k: Array) -> Array:
        return log((n - k) / (k + 1)) + log(a + k) - log(b + (n - k - 1))

    def add(state: Any) -> Any:
        k, term, total = state
        going = (k >= 0) & (k < n)
        term += jnp.where(going, sides * log_rise(k), 0.0)
        return k + sides, term, jnp.where(going, total - sp.log_sigmoid(total - term), total)

    sides = jnp.asarray([-1, 1], x.dtype).reshape((2,) + (1,) * x.ndim)
    first = jnp.stack([jnp.zeros_like(x), log_rise(x)])
    start = (x + sides, first, first)
    lower, upper = lax.while_loop(lambda s: ((s[0] >= 0) & (s[0] < n)).any(), add, start)[2]
    return lower - upper


class DiscreteUniform(Family):
    """Equal probability for each whole number from `low` to `high`, both included.

    Args:
        low: The least value, a whole number.
        high: The greatest value, a whole number that is at least `low`.

    Examples:
        >>> print(pj.DiscreteUniform(1, 6).mean)  # A die.
        3.5
    """

    low: Any
    high: Any
    support = derived(lambda self: Integers(self.low, self.high))
    _count = derived(lambda self: self.high - self.low + 1)

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._set(low=low, high=high)

    def _valid(self) -> Any:
        return both(is_whole(self.low, -math.inf), is_whole(self.high - self.low))

    def _log_prob(self, x: Array) -> Array:
        return -log(self._count)

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(log((x - self.low + 1) / (self.high - x)))

    def _quantile(self, odds: Array) -> Array:
        return self.low + jnp.clip(jnp.ceil(self._count * sp.sigmoid(odds)), 1, self._count) - 1

    def _moments(self) -> tuple[Any, Any]:
        return (self.low + self.high) / 2, (self._count**2 - 1) / 12

    def _entropy(self) -> Array:
        return log(self._count)
