"""The textbook's step rules, as optax optimisers.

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
    """Gradient descent with a constant learning rate.

    Each step is -rate × the gradient.

    Args:
        rate: The learning rate, a positive number.

    Returns:
        An optax optimiser, to pass as `optimizer=`.

    Examples:
        >>> rule = pj.optimize.constant(0.1)
        >>> print(pj.optimize(lambda w: w**2, 1.0, optimizer=rule, steps=2).path.round(3))
        [1.   0.8  0.64]
    """
    import optax

    return optax.sgd(rate)


def inverse_decay(rate: float, decay: float) -> "GradientTransformation":
    """Gradient descent with a learning rate that falls in inverse proportion to time.

    Step t, counted from 0, is -rate / (1 + decay × t) × the gradient.

    Args:
        rate: The first learning rate.
        decay: How fast it falls. It has halved after 1 / decay steps.

    Returns:
        An optax optimiser, to pass as `optimizer=`.

    Examples:
        >>> rule = pj.optimize.inverse_decay(0.1, decay=1.0)
        >>> print(pj.optimize(lambda w: w**2, 1.0, optimizer=rule, steps=2).path.round(3))
        [1.   0.8  0.72]
    """
    import optax

    return optax.sgd(lambda t: rate / (1 + decay * t.astype(float)))


def exponential_decay(rate: float, decay: float) -> "GradientTransformation":
    """Gradient descent with a learning rate that falls exponentially.

    Step t, counted from 0, is -rate × exp(-decay × t) × the gradient.

    Args:
        rate: The first learning rate.
        decay: How fast it falls: by a factor of e every 1 / decay steps.

    Returns:
        An optax optimiser, to pass as `optimizer=`.

    Examples:
        >>> rule = pj.optimize.exponential_decay(0.1, decay=np.log(2))
        >>> print(pj.optimize(lambda w: w**2, 1.0, optimizer=rule, steps=2).path.round(3))
        [1.   0.8  0.72]
    """
    import optax

    return optax.sgd(lambda t: rate * jnp.exp(-decay * t.astype(float)))


def normalized(rate: float, epsilon: float = 1e-8) -> "GradientTransformation":
    """Gradient descent with steps of a fixed length.

    With g the gradient and |g| its length, each step is -rate × g / (epsilon + |g|).

    Args:
        rate: The length of a step.
        epsilon: Steps get shorter once the gradient's length is below about this.

    Returns:
        An optax optimiser, to pass as `optimizer=`.

    Examples:
        >>> rule = pj.optimize.normalized(0.1)
        >>> print(pj.optimize(lambda w: w**2, 1.0, optimizer=rule, steps=2).path.round(3))
        [1.  0.9 0.8]
    """
    import optax

    def step(gradient: "Updates", _: "Params | None") -> "Updates":
        size = epsilon + optax.tree.norm(gradient)
        return jax.tree.map(lambda g: -rate * g / size, gradient)

    return optax.stateless(step)


def momentum(rate: float, retain: float = 0.9) -> "GradientTransformation":
    """Gradient descent with momentum, also called the heavy-ball method.

    Each step is `retain` times the previous step, minus rate × the gradient.

    Args:
        rate: The learning rate.
        retain: The share of each step that the next one repeats, from 0 to below 1.

    Returns:
        An optax optimiser, to pass as `optimizer=`.

    Examples:
        >>> rule = pj.optimize.momentum(0.1, retain=0.5)
        >>> print(pj.optimize(lambda w: w**2, 1.0, optimizer=rule, steps=2).path.round(3))
        [1.   0.8  0.54]
    """
    import optax

    return optax.sgd(rate, momentum=retain)


def adam(rate: float = 1e-3, **settings: float) -> "GradientTransformation":
    """Kingma and Ba's Adam, which scales each coordinate's step by its recent gradients.

    Args:
        rate: The learning rate, which is about the largest step in any coordinate.
        **settings: Other arguments of `optax.adam`, such as `b1` and `b2`.

    Returns:
        An optax optimiser, to pass as `optimizer=`.

    Examples:
        >>> rule = pj.optimize.adam(0.1)
        >>> print(pj.optimize(lambda w: w**2, 1.0, optimizer=rule, steps=2).path.round(3))
        [1.  0.9 0.8]
    """
    import optax

    return optax.adam(rate, **settings)


def newton(rate: float = 1.0) -> "GradientTransformation":
    """The textbook's Newton method, with no safeguard.

    Each step is -rate × the inverse Hessian × the gradient. It can diverge, or go to a maximum.
    The default search of `pj.optimize` is a safeguarded Newton method, and needs no `optimizer`.

    Args:
        rate: The share of the full Newton step to take.

    Returns:
        An optax optimiser, for `pj.optimize` or a fit. It needs parameters that are one vector.

    Examples:
        >>> rule = pj.optimize.newton(0.5)
        >>> print(pj.optimize(lambda w: w**2, 1.0, optimizer=rule, steps=2).path.round(3))
        [1.   0.5  0.25]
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
