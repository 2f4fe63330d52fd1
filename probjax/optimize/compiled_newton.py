"""Newton's method inside compiled code, for many easy problems that start near their minima."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.optimize.function import Traceable
from probjax.optimize.newton_loop import tolerance

_MOST_STEPS = 10
_CONVERGED = 1e-9  # A squared decrement. The step that it belongs to is still taken.
_LEAST_PIVOT = 0.03  # Of the Hessian's Cholesky factor, which is near the identity if all is well.
_ALLOWED_RISE = 1e-6


class _State(NamedTuple):
    steps: Array
    x: Array
    first_value: Array
    decrement: Array
    regular: Array


def compiled_newton(loss: Traceable, start: Array, root: Array) -> tuple[Array, Array]:
    """Undamped Newton steps. Where they fail, the caller should turn to the host's `newton`.

    Args:
        loss: The function to minimise.
        start: A point near the minimum.
        root: R with R Rᵀ near the inverse Hessian.

    Returns:
        The last point, and whether it is a regular minimum no higher than the start.
    """
    converged = tolerance(np.zeros(0), _CONVERGED)

    def goes_on(state: _State) -> Array:
        return (state.steps < _MOST_STEPS) & (state.decrement > converged)

    def advance(state: _State) -> _State:
        (value, gradient), along = jax.linearize(jax.value_and_grad(loss), state.x)
        hessian = jax.vmap(lambda column: along(column)[1])(root.T) @ root
        factor = jnp.linalg.cholesky(hessian)
        slopes = gradient @ root
        step = jax.scipy.linalg.cho_solve((factor, True), slopes)
        first_value = jnp.where(state.steps == 0, value, state.first_value)
        regular = (jnp.diag(factor).min() > _LEAST_PIVOT) & (value <= first_value + _ALLOWED_RISE)
        return _State(state.steps + 1, state.x - root @ step, first_value, step @ slopes, regular)

    first = _State(jnp.array(0), start, jnp.array(0.0), jnp.array(jnp.inf), jnp.array(False))
    last = jax.lax.while_loop(goes_on, advance, first)
    return last.x, last.regular & (last.decrement <= converged)
