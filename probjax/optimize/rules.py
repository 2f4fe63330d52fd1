"""The textbook's step rules, as optax optimisers. `t` counts steps from 0; `g` is the gradient.

optax takes a second to import, so each rule imports it when called.
"""

from typing import Any

import jax
import jax.numpy as jnp


def constant(rate: float) -> Any:
    """Gradient descent: the step is -rate g."""
    import optax

    return optax.sgd(rate)


def inverse_decay(rate: float, decay: float) -> Any:
    """The step is -rate g / (1 + decay t)."""
    import optax

    return optax.sgd(lambda t: rate / (1 + decay * t.astype(float)))


def exponential_decay(rate: float, decay: float) -> Any:
    """The step is -rate exp(-decay t) g."""
    import optax

    return optax.sgd(lambda t: rate * jnp.exp(-decay * t.astype(float)))


def normalized(rate: float, epsilon: float = 1e-8) -> Any:
    """The step is -rate g / (epsilon + |g|)."""
    import optax

    def step(gradient: Any, _: Any) -> Any:
        size = epsilon + optax.tree.norm(gradient)
        return jax.tree.map(lambda g: -rate * g / size, gradient)

    return optax.stateless(step)


def momentum(rate: float, retain: float = 0.9) -> Any:
    """The step is `retain` times the last one, less rate g."""
    import optax

    return optax.sgd(rate, momentum=retain)


def adam(rate: float = 1e-3, **settings: float) -> Any:
    """Kingma and Ba's Adam. `settings` are those of `optax.adam`."""
    import optax

    return optax.adam(rate, **settings)


def newton(rate: float = 1.0) -> Any:
    """Newton's method with no safeguard: the step is -rate H⁻¹ g."""
    import optax

    def update(gradient: Any, state: Any, x: Any, *, value_fn: Any, **_: Any) -> Any:
        return -rate * jnp.linalg.solve(jax.hessian(value_fn)(x), gradient), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)
