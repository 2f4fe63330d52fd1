"""Dropout (Srivastava and others, 2014), scaled in training so that prediction needs no scaling."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.nn.forward import current_pass
from probjax.nn.layers import Layer, as_float


class Dropout(Layer):
    """A layer that sets numbers to zero at random during training.

    Within `train`'s steps it zeroes each number with probability `rate`, and divides the rest by
    `1 - rate`. The choices come from `train`'s seed. Everywhere else it returns its input, so there
    is no mode to set.

    Args:
        rate: The probability of a zero, from 0 up to but not including 1.

    Raises:
        ValueError: If `rate` is outside that range.

    Examples:
        >>> pj.nn.Dropout(0.5)([[1.0, 2.0]])  # Outside training, nothing is dropped.
        array([[1., 2.]])
    """

    _settings = ("rate",)

    def __init__(self, rate: float = 0.5) -> None:
        if not 0 <= rate < 1:
            raise ValueError(
                f"rate is the probability of dropping a number, so it must be at least 0 and "
                f"under 1, not {rate!r}."
            )
        self.rate = float(rate)

    def apply(self, x: Array) -> Array:
        forward = current_pass()
        if forward is None or self.rate == 0:
            return x
        forward.has_dropout = True
        draw = _uniform_under_vmap if forward.may_be_mapped else _uniform
        kept = draw(forward.next_key(), jax.lax.stop_gradient(x)) >= self.rate
        return jnp.where(kept, as_float(x) / (1 - self.rate), 0)


def _uniform(key: Array, like: Array) -> Array:
    return jax.random.uniform(key, like.shape, np.float32)


# Plain `vmap` would give every row the same numbers. This is kept for where it is needed, since
# a program that holds it never equals an earlier one, and so is compiled again at each `train`.
_uniform_under_vmap = jax.custom_batching.custom_vmap(_uniform)


@_uniform_under_vmap.def_vmap
def _draw_for_all_rows(
    size: int, is_mapped: list[bool], key: Array, like: Array
) -> tuple[Array, bool]:
    if (forward := current_pass()) is not None:
        forward.is_mapped = True
    return _uniform_under_vmap(key, like), True
