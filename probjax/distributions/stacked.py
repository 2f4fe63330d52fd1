"""Distributions of different families as one batch, whose last axis runs over them."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape, as_limit, maximum, minimum
from probjax.distributions.base import Distribution, as_shape, derived
from probjax.distributions.composed_supports import WithAtoms, of_each_number, repeated
from probjax.distributions.limited import log_prob_where, part_between
from probjax.distributions.moments import Part
from probjax.distributions.special import Tails
from probjax.distributions.supports import Integers, Interval, Support, real
from probjax.runtime.errors import ModelError, ShapeError, list_some


class Stacked(Distribution):
    """The components that `Mixture` was given as a list."""

    event_shape = derived(lambda self: tuple(self.members[0].event_shape))
    support = derived(lambda self: _union([member.support for member in self.members]))

    def __init__(self, members: Sequence[Distribution]) -> None:
        self.members = tuple(members)

    @derived
    def batch_shape(self) -> Shape:
        """The members' batch axes, and then the axis that runs over them."""
        shared = np.broadcast_shapes(*(member.batch_shape for member in self.members))
        return (*shared, len(self.members))

    def log_prob(self, x: ArrayLike) -> Array:
        """Each member's, of its own entry of `x` along the state's axis."""
        return self._of_each(_log_prob_anywhere, jnp.asarray(self._as_value(x)))

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Draws from every member."""
        each = (*as_shape(shape), *self.batch_shape[:-1], *self.event_shape)
        keys = jax.random.split(key, len(self.members))
        draws = [member.sample_like(k, each) for member, k in zip(self.members, keys, strict=True)]
        return _stack(draws, len(self.event_shape))

    def _valid(self) -> ArrayLike:
        valid = [member._valid() for member in self.members]
        return True if all(own is True for own in valid) else _stack(valid, 0)

    def _pairs(self, x: Array) -> list[tuple[Distribution, Array]]:
        """Each member with its own values. Along the state's axis, `x` has one entry or all."""
        states = jnp.unstack(x, axis=-1 - len(self.event_shape))
        return [(member, states[k % len(states)]) for k, member in enumerate(self.members)]

    def _of_each(self, function: Callable[[Distribution, Array], Array], x: Array) -> Array:
        return _stack([function(member, own) for member, own in self._pairs(x)], 0)

    def _log_prob_of_known(self, x: Array) -> Array:
        return self._of_each(lambda member, own: member._log_prob_of_known(own), x)

    def _complete(self, key: Array, x: Array) -> Array:
        pairs = zip(self._pairs(x), jax.random.split(key, len(self.members)), strict=True)
        draws = [member._complete(k, own) for (member, own), k in pairs]
        return _stack(draws, len(self.event_shape))

    def _dimension_at(self, x: Array) -> Array:
        # A count has no mass between the whole numbers, so there it must not outweigh a density.
        elsewhere = int(not self.support.integer)

        def dimension(member: Distribution, own: Array) -> Array:
            return jnp.where(member.support.contains(own), member._dimension_at(own), elsewhere)

        return self._of_each(dimension, x)

    def _read(self, x: Array) -> Array:
        pairs = self._pairs(x)
        read = [member._read(own) for member, own in pairs]
        if all(new is own for new, (_, own) in zip(read, pairs, strict=True)):
            return x
        return _stack(read, len(self.event_shape))

    def _nearest_limit(self, x: Array) -> Array:
        limits = [jnp.broadcast_arrays(m._nearest_limit(own), own)[0] for m, own in self._pairs(x)]
        return _stack(limits, len(self.event_shape))

    def _log_tails(self, x: Array) -> Tails:
        lower, upper = zip(*(member._log_tails(own) for member, own in self._pairs(x)), strict=True)
        return _stack(lower, 0), _stack(upper, 0)

    def _moments(self) -> tuple[Array, Array]:
        ndim = len(self.event_shape)
        means = _stack([member.mean for member in self.members], ndim)
        return means, _stack([member.variance for member in self.members], ndim)

    def _part_between(self, low: ArrayLike | None, high: ArrayLike | None) -> Part:
        limits = [None if x is None else jnp.squeeze(x, -1) for x in (low, high)]
        parts = [part_between(member, *limits) for member in self.members]
        return Part(*(_stack(field, 0) for field in zip(*parts, strict=True)))


def require_alike(members: Sequence[object]) -> None:
    """Refuse components that cannot describe the same values."""
    others = [type(member).__name__ for member in members if not isinstance(member, Distribution)]
    if others or not members:
        raise ModelError(
            f"A list of components must hold distributions, not {list_some(others) or 'nothing'}."
        )
    families = [member for member in members if isinstance(member, Distribution)]
    names = list_some(type(member).__name__ for member in families)
    events = [tuple(member.event_shape) for member in families]
    if len(set(events)) > 1:
        raise ShapeError(
            f"The components ({names}) must have one event shape, but have {list_some(events)}. "
            "pj.Independent makes a batch of numbers into one vector."
        )
    supports = [member.support for member in families]
    if events[0] and len(set(map(_measure, supports))) > 1:
        raise ModelError(
            f"The components ({names}) are of vectors that lie in different kinds of set, so "
            "their densities cannot be added. Use families with the same constraint."
        )


def _measure(support: Support) -> object:
    """Equal for two sets of vectors on which densities can be added."""
    entry = of_each_number(support)
    return type(support) if entry is None else (entry.discrete, entry.integer)


def _stack(arrays: Iterable[ArrayLike], event_ndim: int) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*arrays), -1 - event_ndim)


def _log_prob_anywhere(member: Distribution, x: Array) -> Array:
    """Outside its support, a user's family may give NaN, which would spoil the whole gradient."""
    event = tuple(range(-member.support.event_ndim, 0))
    counts = member.support.contains(x) | jnp.isnan(x).any(event)
    return log_prob_where(counts, member, x)


def _union(supports: Sequence[Support]) -> Support:
    """The smallest interval that holds them all. Its bounds have a state's axis of one entry."""
    ndim = supports[0].event_ndim
    entries = [entry for entry in map(of_each_number, supports) if entry is not None]
    if not entries:  # Such as the simplex, which they all share.
        return jax.tree.map(lambda bound: _with_state_axis(bound, 0), supports[0])
    lows, highs = zip(*(entry.extremes() for entry in entries), strict=True)
    low = _with_state_axis(_outermost(lows, minimum), ndim)
    high = _with_state_axis(_outermost(highs, maximum), ndim)
    if all(entry.integer for entry in entries):
        return repeated(Integers(-math.inf if low is None else low, high), ndim)
    ends = [entry.closed if isinstance(entry, Interval) else (True, True) for entry in entries]
    closed = (any(end[0] for end in ends), any(end[1] for end in ends))
    hull = real if low is None and high is None else Interval(low, high, closed=closed)
    return repeated(WithAtoms(hull) if any(entry.discrete for entry in entries) else hull, ndim)


def _outermost(bounds: Sequence[ArrayLike], outer: Callable[..., ArrayLike]) -> ArrayLike | None:
    """None if one of them is known to be infinite."""
    if any(as_limit(bound) is None for bound in bounds):
        return None
    return functools.reduce(outer, bounds)


def _with_state_axis(bound: ArrayLike | None, event_ndim: int) -> ArrayLike | None:
    if bound is None or np.ndim(bound) <= event_ndim:
        return bound
    return jnp.expand_dims(bound, -1 - event_ndim)
