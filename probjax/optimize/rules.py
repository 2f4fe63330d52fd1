"""The textbook's step rules, as optax optimisers. `t` counts steps from 0; `g` is the gradient.

optax takes a second to import, so each rule imports it when called.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

if TYPE_CHECKING:
    from optax import GradientTransformation, OptState, Params, Updates


def constant(rate: float) -> "GradientTransformation":
    """Gradient descent: the step is -rate g.

    Args:
        rate: The learning rate.
    """
    import optax

    return optax.sgd(rate)


def inverse_decay(rate: float, decay: float) -> "GradientTransformation":
    """The step is -rate g / (1 + decay t).

    Args:
        rate: The first learning rate.
        decay: The rate has halved after 1 / decay steps.
    """
    import optax

    return optax.sgd(lambda t: rate / (1 + decay * t.astype(float)))


def exponential_decay(rate: float, decay: float) -> "GradientTransformation":
    """The step is -rate exp(-decay t) g.

    Args:
        rate: The first learning rate.
        decay: The rate falls by a factor of e every 1 / decay steps.
    """
    import optax

    return optax.sgd(lambda t: rate * jnp.exp(-decay * t.astype(float)))


def normalized(rate: float, epsilon: float = 1e-8) -> "GradientTransformation":
    """The step is -rate g / (epsilon + |g|).

    Args:
        rate: The length of a step.
        epsilon: Steps get shorter once the gradient's length is below about this.
    """
    import optax

    def step(gradient: "Updates", _: "Params | None") -> "Updates":
        size = epsilon + optax.tree.norm(gradient)
        return jax.tree.map(lambda g: -rate * g / size, gradient)

    return optax.stateless(step)


def momentum(rate: float, retain: float = 0.9) -> "GradientTransformation":
    """The step is `retain` times the last one, less rate g.

    Args:
        rate: The learning rate.
        retain: The share of each step that the next one repeats.
    """
    import optax

    return optax.sgd(rate, momentum=retain)


def adam(rate: float = 1e-3, **settings: float) -> "GradientTransformation":
    """Kingma and Ba's Adam.

    Args:
        rate: The learning rate.
        settings: Those of `optax.adam`, such as `b1` and `b2`.
    """
    import optax

    return optax.adam(rate, **settings)


def newton(rate: float = 1.0) -> "GradientTransformation":
    """Newton's method with no safeguard: the step is -rate H⁻¹ g.

    Args:
        rate: The share of the whole Newton step to take.
    """
    import optax

    def update(
        gradient: Array,
        state: "OptState",
        x: Array,
        *,
        value_fn: Callable[[Array], Array],
        **_: object,
    ) -> tuple[Array, "OptState"]:
        return -rate * jnp.linalg.solve(jax.hessian(value_fn)(x), gradient), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)
