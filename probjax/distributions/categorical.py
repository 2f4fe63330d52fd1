"""Families over the categories 0, 1, ..., K - 1."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, every
from probjax.distributions.base import derived
from probjax.distributions.composed_supports import Counts
from probjax.distributions.counts import is_whole
from probjax.distributions.family import Family, both
from probjax.distributions.moments import Part, merge_last_axis
from probjax.distributions.special import Tails
from probjax.distributions.supports import (
    Integers,
    Interval,
    Support,
    is_probabilities,
    ordered,
    simplex,
)


def pick(options: Any, index: Array, axis: int = -1) -> Array:
    """For each index, that entry along an axis of `options`; the axes before it broadcast."""
    index = jnp.expand_dims(index.astype(int), range(axis, 0))
    ndim = max(np.ndim(options), index.ndim)
    options, index = (jnp.expand_dims(a, range(ndim - a.ndim)) for a in (options, index))
    return jnp.take_along_axis(options, index, axis, mode="clip").squeeze(axis)


class _Choice(Family):
    """A family with probabilities along a last axis, given as `p` or as `logits`."""

    _ranges: ClassVar[Mapping[str, Support]] = {"p": simplex}
    p = derived(lambda self: jnp.exp(self._log_p))
    logits = derived(lambda self: sp.safe_log(self.p))

    @derived
    def _log_p(self) -> Array:
        return self.logits if self._given("p") else sp.log_softmax(jnp.asarray(self.logits))

    def _has_elementwise_parameters(self) -> bool:
        return False

    def _valid(self) -> Any:
        return is_probabilities(self.p) if self._given("p") else True


class Categorical(_Choice):
    """One of K categories, which are numbered 0, 1, ..., K - 1.

    Category k has probability `p[k]`. Stan and R number them from 1.

    Args:
        p: The probability of each of K categories, of shape `(..., K)`. They must sum to 1.
        logits: The logs of `p`, plus any constant, in place of `p`.

    Attributes:
        p: The probabilities, of shape `(..., K)`, whichever form was given.
        logits: As given, or else the logs of `p`.

    Raises:
        ModelError: Unless exactly one of `p` and `logits` is given, with at least one axis.

    Examples:
        >>> print(f"{np.exp(pj.Categorical([0.2, 0.5, 0.3]).log_prob(0)):.1f}")
        0.2
    """

    support = derived(lambda self: Integers(0, self._parameter_shape()[-1] - 1))
    batch_shape = derived(lambda self: self._parameter_shape()[:-1])
    _categories = derived(lambda self: jnp.arange(self._parameter_shape()[-1]))

    def __init__(self, p: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        self._set(**self._one_of(p=p, logits=logits))
        self._require_axes(p=1, logits=1)

    def _has_order(self) -> bool:
        """Whether the categories' numbers are more than names, so that they have a mean."""
        return False

    def _log_prob(self, x: Array) -> Array:
        return pick(self._log_p, x)

    def _tails(self, x: Array) -> Tails:
        included = self._categories <= x[..., None]
        lower, upper = (sp.log_mix(mask, self._log_p) for mask in (included, ~included))
        return sp.tails_from_odds(lower - upper)

    def _quantile(self, odds: Array) -> Array:
        logs = lax.stop_gradient(self._log_p)
        axis = logs.ndim - 1
        lower, upper = (lax.cumlogsumexp(logs, axis, reverse=reverse) for reverse in (False, True))
        return jnp.heaviside(odds[..., None] - (lower[..., :-1] - upper[..., 1:]), 0).sum(-1)

    def _moments(self) -> tuple[Any, Any]:
        mean = (self.p * self._categories).sum(-1)
        return mean, (self.p * (self._categories - mean[..., None]) ** 2).sum(-1)

    def _part_between(self, low: ArrayLike | None, high: ArrayLike | None) -> Part:
        limits = (None if x is None else jnp.expand_dims(x, -1) for x in (low, high))
        categories = self._categories.astype(self._log_p.dtype)
        logs = jnp.where(Interval(*limits).contains(categories), self._log_p, -jnp.inf)
        return merge_last_axis(Part(logs, categories, 0.0))

    def _entropy(self) -> Array:
        return -sp.times(self.p, self._log_p).sum(-1)


class OrderedLogistic(Categorical):
    """One of K ordered categories, numbered 0, 1, ..., K - 1: the proportional odds model.

    The log odds that the category is at most k are `cutpoints[k] - eta`.

    Args:
        eta: The linear predictor. A greater one favours higher categories. It needs no intercept,
            since the cutpoints do that job.
        cutpoints: The thresholds, increasing, of shape `(..., K - 1)`. In a model, declare them
            with `support=pj.ordered`.

    Attributes:
        p: The probability of each category, of shape `(*batch_shape, K)`.
        logits: The logs of `p`.

    Raises:
        ModelError: If `cutpoints` is a single number, and not a vector.

    Examples:
        >>> rating = pj.OrderedLogistic(0, [-1, 1])
        >>> print(f"{rating.cdf(0):.3f} {rating.cdf(1):.3f}")
        0.269 0.731
    """

    _ranges: ClassVar = {"cutpoints": ordered}

    eta: Any
    cutpoints: Any

    def __init__(self, eta: ArrayLike, cutpoints: ArrayLike) -> None:
        self._set(eta=eta, cutpoints=cutpoints)
        self._require_axes(cutpoints=1)

    def _parameter_shape(self) -> Shape:
        *batch, count = self.cutpoints.shape
        return (*np.broadcast_shapes(np.shape(self.eta), tuple(batch)), count + 1)

    def _valid(self) -> Any:
        return every(self.cutpoints[..., 1:] >= self.cutpoints[..., :-1])

    def _has_order(self) -> bool:
        return True

    def _edges(self) -> tuple[Array, Array, Array]:
        """Each category's lower and upper cutpoint, and the log of 1 - exp(-width)."""
        end = jnp.full_like(self.cutpoints, jnp.inf, shape=(*self.cutpoints.shape[:-1], 1))
        edges = jnp.concatenate([-end, self.cutpoints, end], axis=-1)
        return edges[..., :-1], edges[..., 1:], sp.log1mexp(edges[..., :-1] - edges[..., 1:])

    @derived
    def _log_p(self) -> Array:
        return _between(jnp.expand_dims(self.eta, -1), *self._edges())

    def _log_prob(self, x: Array) -> Array:
        return _between(self.eta, *(pick(part, x) for part in self._edges()))

    def _tails(self, x: Array) -> Tails:
        return sp.tails_from_odds(pick(self.cutpoints, x) - self.eta)


def _between(eta: Any, lower: Array, upper: Array, log_width: Array) -> Array:
    return sp.log_sigmoid(upper - eta) + sp.log_sigmoid(eta - lower) + log_width


class Numbered(Categorical):
    """The categories of `base` under other whole `numbers`, such as ratings from 1 to 5."""

    _settings = ("numbers",)
    support = derived(lambda self: Integers(min(self.numbers), max(self.numbers)))
    _categories = derived(lambda self: jnp.array(self.numbers))
    _log_p = derived(lambda self: self.base._log_p)

    def __init__(self, base: Categorical, numbers: tuple[int, ...]) -> None:
        self.base = base
        self.numbers = numbers

    def _parameter_shape(self) -> Shape:
        return self.base._parameter_shape()

    def _valid(self) -> Any:
        return self.base._valid()

    def _has_order(self) -> bool:
        return self.base._has_order()

    def _has_density(self, x: Array) -> Array:
        return jnp.any(x[..., None] == self._categories, axis=-1)

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(jnp.argmax(x[..., None] == self._categories, axis=-1))

    def _quantile(self, odds: Array) -> Array:
        order = np.argsort(self.numbers)
        ascending = Categorical(logits=self._log_p[..., order])
        return self._categories[order][ascending._quantile(odds).astype(int)].astype(odds.dtype)


class Multinomial(_Choice):
    """The count in each of K categories after `n` independent draws of `Categorical(p)`.

    One value is a vector of K whole numbers that add up to `n`.

    Args:
        n: The number of draws, a whole number of at least 0.
        p: The probability of each of K categories, of shape `(..., K)`. They must sum to 1.
        logits: The logs of `p`, plus any constant, in place of `p`.

    Attributes:
        p: The probabilities, of shape `(..., K)`, whichever form was given.
        logits: As given, or else the logs of `p`.

    Raises:
        ModelError: Unless exactly one of `p` and `logits` is given, with at least one axis.

    Examples:
        >>> print(pj.Multinomial(8, [0.25, 0.25, 0.5]).mean)
        [2. 2. 4.]
    """

    n: Any
    support = derived(lambda self: Counts(self.n))

    def __init__(
        self, n: ArrayLike, p: ArrayLike | None = None, *, logits: ArrayLike | None = None
    ) -> None:
        self._set(n=n, **self._one_of(p=p, logits=logits))
        self._require_axes(p=1, logits=1)

    def _trial_count(self) -> ArrayLike:
        return self.n

    def _parameter_shape(self) -> Shape:
        chances = self.p if self._given("p") else self.logits
        return np.broadcast_shapes((*np.shape(self.n), 1), chances.shape)

    def _valid(self) -> Any:
        return both(is_whole(self.n), super()._valid())

    def _log_prob(self, x: Array) -> Array:
        n, log_p = jnp.expand_dims(self.n, -1), self._log_p
        log_ratio = lax.stop_gradient(log_p + jnp.log(jnp.maximum(n, 1) / jnp.maximum(x, 1)))
        accurate = -sp.deviance(x, lax.stop_gradient(n * self.p - x), log_ratio)
        return sp.refined(sp.times(x, log_p).sum(-1), accurate.sum(-1))

    def _log_base(self, x: Array) -> Array:
        return sp.factorial_excess(self.n) - sp.factorial_excess(x).sum(-1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        n, p = jnp.broadcast_to(self.n, shape), lax.stop_gradient(self.p)
        return jax.random.multinomial(
            key, n, jnp.broadcast_to(p, (*shape, p.shape[-1])), dtype=p.dtype
        )

    def _moments(self) -> tuple[Any, Any]:
        mean = self.n[..., None] * self.p
        return mean, mean * -jnp.expm1(self._log_p)
