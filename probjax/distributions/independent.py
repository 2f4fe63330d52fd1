"""A batch of distributions, taken as one distribution of arrays."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape, every
from probjax.distributions.base import Distribution, derived
from probjax.distributions.composed_supports import repeated
from probjax.distributions.declarations import TypicalStart
from probjax.distributions.family import Family
from probjax.runtime.errors import ModelError, ShapeError, require_count


class Independent(Family):
    """A batch of independent distributions, taken as one distribution of vectors or arrays.

    Its log density is the sum of theirs. Inside a `Mixture` it makes a whole row come from one
    component, where otherwise each entry would choose its own.

    Args:
        distribution: Any batch of distributions.
        axes: How many of its last batch axes become axes of one value.

    Raises:
        ModelError: If the batch has fewer axes than that. Also if `distribution` is not one
            distribution.

    Examples:
        >>> centres = pj.Normal(np.zeros((2, 3)), 1)  # Two components, and three columns.
        >>> rows = pj.Independent(centres)
        >>> rows.batch_shape, rows.event_shape
        ((2,), (3,))
    """

    support = derived(lambda self: repeated(self.distribution.support, self.axes))
    _guarded = False

    def __init__(self, distribution: Distribution, axes: int = 1) -> None:
        if not isinstance(distribution, Distribution):
            raise ModelError(
                "Independent needs one distribution with a batch of parameters, such as "
                f"Normal([0, 5], 1), not {type(distribution).__name__}."
            )
        self.distribution = distribution
        self.axes = require_count(axes, "axes of Independent", 0)
        if len(distribution.batch_shape) < self.axes:
            raise ShapeError(
                f"Independent takes the last {self.axes} batch axes, but the batch shape of this "
                f"{type(distribution).__name__} is {distribution.batch_shape}. Give one of its "
                "parameters the event's shape, as in Normal(jnp.zeros(3), 1)."
            )

    def _parameter_shape(self) -> Shape:
        return (*self.distribution.batch_shape, *self.distribution.event_shape)

    def _valid(self) -> ArrayLike:
        valid = self.distribution._valid()
        for _ in range(min(self.axes, np.ndim(valid))):
            valid = every(valid)
        return valid

    def _typical_start(self) -> TypicalStart | None:
        return self.distribution._typical_start()

    def _corner(self) -> ArrayLike | None:
        return self.distribution._corner()

    def _total(self, each: Array) -> Array:
        """The sum over each event, of something that has a value for each member of the batch."""
        shape = np.broadcast_shapes(each.shape, self.distribution.batch_shape)
        return jnp.broadcast_to(each, shape).sum(tuple(range(-self.axes, 0)))

    def _log_prob(self, x: Array) -> Array:
        event = self.event_shape
        if x.shape[x.ndim - len(event) :] != event:
            raise ValueError(f"The shapes of a value, {x.shape}, and {event} differ.")
        return self._total(self.distribution.log_prob(x))

    def _log_prob_of_known(self, x: Array) -> Array:
        return self._total(self.distribution._log_prob_of_known(x))

    def _complete(self, key: Array, x: Array) -> Array:
        return self.distribution._complete(key, x)

    def _dimension_at(self, x: Array) -> Array:
        return self._total(self.distribution._dimension_at(x))

    def _read(self, x: Array) -> Array:
        return self.distribution._read(x)

    def _nearest_limit(self, x: Array) -> Array:
        return self.distribution._nearest_limit(x)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self.distribution.sample_like(key, (*shape, *self.event_shape))

    def _moments(self) -> tuple[Array, Array]:
        return self.distribution.mean, self.distribution.variance

    def _entropy(self) -> Array | None:
        entropy = self.distribution._entropy()
        return None if entropy is None else self._total(jnp.asarray(entropy))
