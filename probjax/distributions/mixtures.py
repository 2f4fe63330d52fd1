"""Distributions with a hidden state, which is summed out."""

import math
from collections import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, every, precision, where
from probjax.distributions.base import Distribution, as_shape, compiled, derived
from probjax.distributions.categorical import Categorical, pick
from probjax.distributions.composed_supports import Sequence, across_states
from probjax.distributions.family import Family, both
from probjax.distributions.limited import has_only_masses, log_prob_where, nearest, part_between
from probjax.distributions.moments import Part, merge_last_axis, mix_moments
from probjax.distributions.special import Tails
from probjax.distributions.stacked import Stacked, require_alike
from probjax.distributions.supports import is_probabilities
from probjax.runtime.errors import ModelError, ShapeError, require_count

_FEW_STATES = 4  # Up to this many, a sum over states is written out term by term.


class _Hidden(Family):
    _guarded = False
    _parts: Any  # The distribution whose last batch axis is the state.

    def _marginalize(self, logs: Array) -> Array:
        """The log density, from that of the value in each state."""
        raise NotImplementedError

    def _has_hidden_states(self) -> bool:
        return True

    def _has_elementwise_parameters(self) -> bool:
        return False

    def _require_states(self, name: str, count: int) -> None:
        if not isinstance(self._parts, Distribution):
            raise ModelError(
                f"{name} must be one distribution whose last batch axis is the state, such as "
                f"Normal([0, 5], [1, 2]), not {type(self._parts).__name__}."
            )
        if self._parts.batch_shape[-1:] != (count,):
            message = (
                f"There are {count} states, so the last batch axis of {name} must have that size, "
                f"but its batch shape is {self._parts.batch_shape}."
            )
            if self._parts._event_ndim:
                message += (
                    f" Its event_shape, {self._parts.event_shape}, has axes that its support "
                    "lacks, and parameters that end in that shape are read as one event's. If "
                    "they are not, define batch_shape."
                )
            raise ShapeError(message)

    def _parameter_shape(self) -> Shape:
        return (*self.batch_shape, *self.event_shape)

    def _parts_valid(self, axes: int) -> Any:
        valid = self._parts._valid()
        for _ in range(min(axes, np.ndim(valid))):
            valid = every(valid)
        return valid

    def _in_each_state(self, x: Array) -> Array:
        return jnp.expand_dims(x, -1 - self._parts.support.event_ndim)

    def _possible_states(self) -> ArrayLike:
        return True

    def _has_one_measure(self, x: Array) -> bool:
        """Whether the states are known to give all densities, or all masses."""
        parts = self._parts
        return not parts.support.discrete or has_only_masses(parts, self._in_each_state(x))

    def _read(self, x: Array) -> Array:
        each = self._in_each_state(x)
        if (read := self._parts._read(each)) is each:
            return x
        # A value is beyond a limit only if no state could have given it.
        axis = -1 - self._parts.support.event_ndim
        return jnp.clip(x, read.min(axis), read.max(axis))

    def _nearest_limit(self, x: Array) -> Array:
        limits = self._parts._nearest_limit(self._in_each_state(x))
        if not limits.ndim:
            return limits
        return nearest(x, jnp.moveaxis(limits, -1 - self._parts.support.event_ndim, -1))

    def _state_dimensions(self, x: Array) -> Array:
        """Each state's `_dimension_at` a value from `_read`; infinite if its limits exclude it."""
        each = self._in_each_state(x)
        event = tuple(range(-self._parts.support.event_ndim, 0))
        is_beyond = (jnp.abs(self._parts._read(each) - each) > 0).any(event)
        dimensions = jnp.where(is_beyond, jnp.inf, self._parts._dimension_at(each))
        return jnp.broadcast_to(
            dimensions, np.broadcast_shapes(dimensions.shape, self._parts.batch_shape[-1:])
        )

    def _least(self, dimensions: Array) -> Array:
        return jnp.where(self._possible_states(), dimensions, jnp.inf).min(-1)

    def _dimension_at(self, x: Array) -> Array:
        least = self._least(self._state_dimensions(self._read(x)))
        return jnp.where(jnp.isinf(least), int(not self.support.integer), least).astype(int)

    def _counting_states(self, x: Array) -> Array:
        """The states that a value may be from. If any has a mass there, only those that do."""
        dimensions = self._state_dimensions(x)
        return jnp.isfinite(dimensions) & (dimensions == self._least(dimensions)[..., None])

    def _state_logs(self, x: Array) -> Array:
        if self._has_one_measure(x):
            return self._parts.log_prob(self._in_each_state(x))
        x = self._read(jnp.asarray(x, precision((self, x))))
        return log_prob_where(self._counting_states(x), self._parts, self._in_each_state(x))

    def _log_prob_of_known(self, x: Array) -> Array:
        if not (self.support.event_ndim and self._has_one_measure(x)):
            return super()._log_prob_of_known(x)
        return self._marginalize(self._parts._log_prob_of_known(self._in_each_state(x)))

    def state_probabilities(self, x: ArrayLike) -> Array:
        """The probability of each component or hidden state, given a value.

        For a sequence these are the smoothed probabilities, which use the later steps too.

        Args:
            x: Values, of shape `(..., *event_shape)`.

        Returns:
            An array of shape `(..., K)` for a mixture, and `(..., steps, K)` for a sequence.

        Examples:
            >>> print(pj.Mixture([0.75, 0.25], pj.Normal([0, 8], 1)).state_probabilities(4))
            [0.75 0.25]
        """
        return self._state_probabilities(self._as_value(x))

    @compiled
    def _state_probabilities(self, x: Array) -> Array:
        # They are the slopes of the log density in the states' own log densities.
        logs = self._state_logs(x)
        own = logs.shape[logs.ndim - 1 - self.support.event_ndim + self._parts.support.event_ndim :]
        batch = np.broadcast_shapes(logs.shape[: -len(own)], self.batch_shape)
        total, pull_back = jax.vjp(self._marginalize, jnp.broadcast_to(logs, (*batch, *own)))
        return pull_back(jnp.where(jnp.isfinite(total), jnp.ones_like(total), jnp.nan))[0]


def _mix(weights: Any, logs: Array) -> Array:
    if logs.shape[-1] > _FEW_STATES:
        return sp.log_mix(weights, logs)
    states = range(logs.shape[-1])
    return sp.log_mix_terms([weights[..., k] for k in states], [logs[..., k] for k in states])


class Mixture(_Hidden):
    """A finite mixture: a draw from one of K components, which is chosen at random.

    Its density is the weighted sum of the components' densities, so a model needs no unknown for
    which component each row came from. At a value to which some component gives a probability of
    its own, such as an extra zero, the other components' densities add nothing.

    Args:
        weights: The probability of each component, of shape `(..., K)`. They must sum to 1.
        components: One distribution whose last batch axis runs over the K components, or a list of
            K distributions of any families.

    Raises:
        ModelError: If there are not K components, or their event shapes differ. Also if they are
            not distributions, or are of vectors in different kinds of set.

    Examples:
        >>> print(pj.Mixture([0.75, 0.25], pj.Normal([0, 8], 1)).mean)
        2.0
        >>> with_outliers = pj.Mixture([0.9, 0.1], [pj.Normal(0, 1), pj.Cauchy(0, 5)])
    """

    weights: Any
    support = derived(lambda self: across_states(self._parts.support))
    event_shape = derived(lambda self: self._parts.event_shape)

    def __init__(
        self, weights: ArrayLike, components: Distribution | abc.Sequence[Distribution]
    ) -> None:
        self.components = tuple(components) if isinstance(components, list) else components
        self._set(weights=weights)
        self._require_axes(weights=1)
        count = self.weights.shape[-1]
        if isinstance(self.components, tuple):
            require_alike(self.components)
            if (listed := len(self.components)) != count:
                raise ShapeError(f"There are {count} weights, but {listed} components.")
        self._require_states("components", count)

    @derived
    def _parts(self) -> Distribution | abc.Sequence[Distribution]:
        return Stacked(self.components) if isinstance(self.components, tuple) else self.components

    @derived
    def batch_shape(self) -> Shape:
        """The axes along which the parameters differ, the state's apart."""
        return np.broadcast_shapes(self.weights.shape, self._parts.batch_shape)[:-1]

    def _valid(self) -> Any:
        return both(is_probabilities(self.weights), self._parts_valid(1))

    def _possible_states(self) -> ArrayLike:
        return self.weights > 0

    def _marginalize(self, logs: Array) -> Array:
        return where(is_probabilities(self.weights), _mix(self.weights, logs), math.nan)

    def _log_prob(self, x: Array) -> Array:
        count, parts = self.weights.shape[-1], self._parts
        if count > _FEW_STATES or not parts._has_elementwise_parameters():
            return self._marginalize(self._state_logs(x))
        # Rows vectorise well only if no array has the short state axis last.
        states = range(count)
        each = [jax.tree.map(lambda a, k=k: _of_state(a, k), parts) for k in states]
        if self._has_one_measure(x):
            logs = [part.log_prob(x) for part in each]
        else:
            x = self._read(x)
            counts = self._counting_states(x)
            logs = [log_prob_where(counts[..., k], each[k], x) for k in states]
        result = sp.log_mix_terms([self.weights[..., k] for k in states], logs)
        return result + where(is_probabilities(self.weights), 0.0, math.nan)

    def _tails(self, x: Array) -> Tails:
        lower, upper = self._parts._log_tails(x[..., None])
        return sp.tails_from_odds(_mix(self.weights, lower) - _mix(self.weights, upper))

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        state = Categorical(self.weights)._sample(first, shape)
        return _emit(second, self._parts, state, self.event_shape)

    def _complete(self, key: Array, x: Array) -> Array:
        if not (self.support.event_ndim and self._has_one_measure(x)):
            return super()._complete(key, x)
        first, second = jax.random.split(key)
        each = self._in_each_state(x)
        logs = sp.safe_log(self.weights) + self._parts._log_prob_of_known(each)
        draws = self._parts._complete(second, each)
        return pick(draws, jax.random.categorical(first, logs), -1 - len(self.event_shape))

    def _moments(self) -> tuple[Any, Any]:
        return _mixed_moments(self.weights, self._parts)

    def _part_between(self, low: ArrayLike | None, high: ArrayLike | None) -> Part:
        limits = (None if x is None else jnp.expand_dims(x, -1) for x in (low, high))
        parts = part_between(self._parts, *limits)
        return merge_last_axis(parts._replace(log_mass=parts.log_mass + sp.safe_log(self.weights)))


def _of_state(parameter: Any, state: int) -> Any:
    return parameter[..., state % parameter.shape[-1]] if np.ndim(parameter) else parameter


def _emit(key: Array, parts: Distribution, state: Array, event: Shape) -> Array:
    draws = parts.sample_like(key, (*state.shape, parts.batch_shape[-1], *event))
    return pick(draws, state, -1 - len(event))


def _mixed_moments(weights: Array, parts: Distribution) -> tuple[Array, Array]:
    ndim = parts.support.event_ndim
    weights = jnp.expand_dims(weights, range(-ndim, 0))
    return mix_moments(weights, parts.mean, parts.variance, axis=-1 - ndim)


class HiddenMarkov(_Hidden):
    """A hidden Markov model: a sequence whose distribution at each step depends on a hidden state.

    The K states follow a Markov chain, and the forward algorithm sums them out. One value is a
    whole sequence, of shape `(steps, *emissions.event_shape)`.

    Args:
        initial: The probability of each state at the first step, of shape `(..., K)`.
        transition: Of shape `(..., K, K)`. `transition[i, j]` is the probability that state i is
            followed by state j, so each row sums to 1.
        emissions: The distribution of one step's value. Its last batch axis runs over the states,
            and the axis before that, if there is one, over the steps.
        length: The number of steps. Only draws, moments and entropy need it, and only if
            `emissions` has no axis of steps.

    Raises:
        ModelError: If `initial`, `transition` and `emissions` disagree about K. Also if `emissions`
            is not one distribution.

    Examples:
        >>> sticky = [[0.75, 0.25], [0.25, 0.75]]
        >>> regimes = pj.HiddenMarkov([1, 0], sticky, pj.Normal([0, 8], 1), length=3)
        >>> print(regimes.mean)
        [0. 2. 3.]
    """

    initial: Any
    transition: Any
    support = derived(lambda self: Sequence(across_states(self.emissions.support)))
    event_shape = derived(lambda self: (self.length or 1, *self.emissions.event_shape))
    _parts = derived(lambda self: self.emissions)

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        emissions: Distribution,
        *,
        length: int | None = None,
    ) -> None:
        self.emissions = emissions
        self._set(initial=initial, transition=transition)
        self._require_axes(initial=1, transition=2)
        count = self.initial.shape[-1]
        self._require_states("emissions", count)
        if self.transition.shape[-2:] != (count, count):
            raise ShapeError(
                f"There are {count} states, so transition must be {count} by {count}, "
                f"not of shape {self.transition.shape}."
            )
        steps = (1, *emissions.batch_shape)[-2]
        self.length = (
            require_count(length, "length") if length is not None else steps * (steps > 1) or None
        )

    @derived
    def batch_shape(self) -> Shape:
        """The axes along which the parameters differ, those of time and the state apart."""
        chain = (self.initial.shape[:-1], self.transition.shape[:-2])
        return np.broadcast_shapes(*chain, self.emissions.batch_shape[:-2])

    def _chain_valid(self) -> Any:
        return is_probabilities(self.initial) & every(is_probabilities(self.transition))

    def _valid(self) -> Any:
        return both(self._chain_valid(), self._parts_valid(2))

    def _dimension_at(self, x: Array) -> Array:
        return super()._dimension_at(x).sum(-1)

    def _log_prob(self, x: Array) -> Array:
        if x.ndim < self.support.event_ndim:
            raise ShapeError(f"A HiddenMarkov's value is a whole sequence, not of shape {x.shape}.")
        return self._marginalize(self._state_logs(x))

    def _marginalize(self, logs: Array) -> Array:
        """The forward algorithm, in logs: a state may be all but ruled out and then return."""
        batch = np.broadcast_shapes(logs.shape[:-2], self.batch_shape)
        logs = jnp.moveaxis(jnp.broadcast_to(logs, (*batch, *logs.shape[-2:])), -2, 0)

        # Going backwards, the initial probabilities enter last, as weights that may be 0.
        def step(ahead: Array, emitted: Array) -> tuple[Array, Array]:
            top = lax.stop_gradient(ahead.max(-1, keepdims=True))
            top = jnp.where(jnp.isinf(top), 0.0, top)
            return emitted + _mix(self.transition, (ahead - top)[..., None, :]), top[..., 0]

        ahead, tops = lax.scan(step, logs[-1], logs[:-1], reverse=True)
        return where(self._chain_valid(), _mix(self.initial, ahead) + tops.sum(0), math.nan)

    def _of_length(self, length: int) -> "HiddenMarkov":
        return HiddenMarkov(self.initial, self.transition, self.emissions, length=length)

    def _require_length(self) -> int:
        if self.length is None:
            raise ModelError("This needs the length of the sequence: give HiddenMarkov length=.")
        return self.length

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Draw random sequences.

        Args:
            key: A JAX random key, such as `jax.random.key(0)`.
            shape: How many sequences to draw. If their length is not known, the last entry of
                `shape` is taken as that length.

        Returns:
            An array of shape `(*shape, *batch_shape, *event_shape)`, in which a length that came
            from `shape` has moved to the event's axes.

        Raises:
            ModelError: If the length is not known, and `shape` is empty.
        """
        shape = as_shape(shape)
        if self.length is None and shape:
            return self._of_length(shape[-1]).sample(key, shape[:-1])
        return super().sample(key, shape)

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Draw independent sequences to fill an array of a given shape.

        Args:
            key: A JAX random key, such as `jax.random.key(0)`.
            value_shape: The shape of the result, which also gives the length of the sequences.

        Returns:
            An array of exactly that shape.
        """
        shape, ndim = as_shape(value_shape), self.support.event_ndim
        return Distribution.sample_like(
            self._of_length(shape[-ndim]) if len(shape) >= ndim else self, key, shape
        )

    def _sample(self, key: Array, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        odds = jax.random.logistic(first, (self._require_length(), *shape), precision(self))

        def step(chances: Array, odds: Array) -> tuple[Array, Array]:
            state = Categorical(chances)._quantile(odds)
            return pick(self.transition, state, -2), state

        start = jnp.broadcast_to(self.initial, (*shape, self.initial.shape[-1]))
        states = jnp.moveaxis(lax.scan(step, start, odds)[1], 0, -1)
        return _emit(second, self.emissions, states, self.emissions.event_shape)

    def _average(self, *args: Any) -> Array:  # type: ignore[override]
        self._require_length()
        return super()._average(*args)

    def _moments(self) -> tuple[Any, Any]:
        def step(chances: Array, _: None) -> tuple[Array, Array]:
            return (chances[..., None] * self.transition).sum(-2), chances

        start = jnp.broadcast_to(self.initial, (*self.batch_shape, self.initial.shape[-1]))
        chances = lax.scan(step, start, length=self._require_length())[1]
        return _mixed_moments(jnp.moveaxis(chances, 0, -2), self.emissions)
