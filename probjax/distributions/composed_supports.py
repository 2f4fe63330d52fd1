"""Supports that are made from other supports."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape, as_parameter, maximum, minimum
from probjax.distributions.supports import Integers, Real, Support, real


class RealVector(Real):
    """The support `pj.real_vector`: vectors of finite numbers, each vector being one value.

    It is the support of `pj.MultivariateNormal`, and suits a distribution of vectors of your own.

    Examples:
        >>> pj.real.event_ndim, pj.real_vector.event_ndim
        (0, 1)
    """

    event_ndim = 1
    description = "a vector of real numbers"

    def contains(self, x: ArrayLike) -> Array:
        return jnp.isfinite(as_parameter(x)).all(axis=-1)

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return jnp.zeros_like(u, shape=u.shape[:-1])


class Counts(Support):
    """Vectors of counts with a given total."""

    event_ndim = 1
    discrete = integer = True
    description = "a vector of whole numbers, none negative, that add up to n"

    def __init__(self, total: Any) -> None:
        self.total = total

    def contains(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return Integers(0).contains(x).all(axis=-1) & (x.sum(axis=-1) == self.total)

    def inner_point(self, shape: Shape) -> Array:
        point = jnp.where(np.arange(shape[-1]) == 0, jnp.expand_dims(self.total, -1), 0)
        return jnp.broadcast_to(point, np.broadcast_shapes(point.shape, shape))


class WithAtoms(Support):
    """A set of numbers, with all that are at most `below` or at least `above`, and perhaps 0."""

    discrete = True

    def __init__(
        self, base: Support, below: Any = None, above: Any = None, zero: bool = False
    ) -> None:
        self.base, self.below, self.above, self.zero = base, below, above, zero

    @property
    def integer(self) -> bool:  # type: ignore[override]
        return self.base.integer

    @property
    def description(self) -> str:  # type: ignore[override]
        limited = self.below is not None or self.above is not None
        return self.base.description + ", or 0" * self.zero + ", or beyond a limit" * limited

    def contains(self, x: ArrayLike) -> Array:
        inside = self.base.contains(x := as_parameter(x))
        if self.zero:
            inside |= x == 0
        if self.below is not None:
            inside |= x <= self.below
        if self.above is not None:
            inside |= x >= self.above
        return inside & jnp.isfinite(x)

    def inner_point(self, shape: Shape) -> Array:
        return self.base.inner_point(shape)

    def extremes(self) -> tuple[Any, Any]:
        low, high = self.base.extremes()
        # A limit beyond the far end of the base's values takes them all there.
        low = low if self.above is None else minimum(low, self.above)
        high = high if self.below is None else maximum(high, self.below)
        return (minimum(low, 0.0), maximum(high, 0.0)) if self.zero else (low, high)

    def between(self, low: ArrayLike | None, high: ArrayLike | None) -> Support:
        whole = Integers(*self.extremes()) if self.integer else Real().between(*self.extremes())
        return WithAtoms(whole.between(low, high))


class Sequence(Support):
    """Sequences, along a new first event axis, of values in another set."""

    def __init__(self, step: Support) -> None:
        self.step = step
        self.event_ndim, self.discrete = step.event_ndim + 1, step.discrete
        self.integer = step.integer

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"a sequence in which every step is {self.step.description}"

    def contains(self, x: ArrayLike) -> Array:
        return self.step.contains(x).all(axis=-1)

    def constrain(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return self.step.constrain(u)

    def unconstrain(self, x: ArrayLike) -> Array:
        x = as_parameter(x)
        return self.step.unconstrain(x)

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return self.step.log_jacobian(u).sum(axis=-1)

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return self.step.unconstrained_shape(shape)

    def inner_point(self, shape: Shape) -> Array:
        return self.step.inner_point(shape)


class Repeated(Sequence):
    """Arrays with one more event axis than `step`, whose entries along it are each in that set."""

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"an array in which every entry is {self.step.description}"


def of_one_entry(support: Support) -> Support:
    """The support as a user's distribution declared it, before it was `Repeated`."""
    return of_one_entry(support.step) if isinstance(support, Repeated) else support


def repeated(support: Support, axes: int) -> Support:
    """Arrays with so many more event axes, whose entries along those are each in this set."""
    for _ in range(axes):
        support = real_vector if type(support) is Real else Repeated(support)
    return support


def of_each_number(support: Support) -> Support | None:
    """The set that each number of a value lies in; None if a constraint ties them together."""
    if isinstance(support, Sequence):
        return of_each_number(support.step)
    if isinstance(support, RealVector):
        return real
    return None if support.event_ndim else support


def across_states(support: Support) -> Support:
    """The smallest set of the same kind that holds those along the last batch axis."""
    # The bounds of a repeated support may differ along the event, whose axes follow the state's.
    axis = -1 - (support.event_ndim - of_one_entry(support).event_ndim)

    def widest(path: Any, bound: Any) -> Any:
        if np.ndim(bound) < -axis:
            return bound
        is_lower = getattr(path[-1], "name", "") in ("low", "above")
        return bound.min(axis) if is_lower else bound.max(axis)

    return jax.tree.map_with_path(widest, support)


real_vector = RealVector()
"""The support of vectors of finite numbers, each vector being one value."""
