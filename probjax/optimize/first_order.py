"""An optax optimiser on a whole function, in compiled blocks of steps."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.optimize.agreement import require_same_steps
from probjax.optimize.function import Function, Point, Traceable, precision
from probjax.optimize.minibatch import begin, call_update
from probjax.program.core import Program, trace
from probjax.runtime.compiling import compiled, to_host

if TYPE_CHECKING:
    from optax import GradientTransformation, OptState

_BLOCK = 50  # Steps between two returns to the host.
_AT_REST_ULPS = 1e4  # A block whose values differ by fewer units of the last place is at rest.


class _State(NamedTuple):
    x: Array | np.ndarray
    optimizer_state: "OptState"


def run_optax(
    function: Function, point: Point, optimizer: "GradientTransformation | None", steps: int
) -> list[Point]:
    """The points that an optax optimiser visits in `steps` steps, or until it fails or rests.

    Their gradients are not kept. With `optimizer=None` it is L-BFGS.
    """
    import optax

    optimizer = optax.lbfgs() if optimizer is None else optimizer
    update = optax.with_extra_args_support(optimizer).update

    def advance(loss: Traceable, state: _State) -> tuple[_State, Array]:
        value, gradient = jax.value_and_grad(loss)(state.x)
        arguments = (gradient, state.optimizer_state, state.x)
        change, optimizer_state = call_update(update, arguments, value, lambda x: loss(x))
        moved = _State(optax.apply_updates(state.x, change), optimizer_state)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state), value

    state = _State(point.x, begin(point.x, optimizer).optimizer_state)
    step = trace(advance, function.loss, state, bound=1)
    require_same_steps(step, state)
    run_block = compiled(_run_block, step, state, 0)
    path: list[Point] = []
    while len(path) <= steps:
        count = min(_BLOCK, steps + 1 - len(path))
        state, positions, values = run_block(step, state, count)
        positions = np.asarray(to_host(positions), float)
        values = np.asarray(to_host(values), float)[:count]
        usable = int(np.cumprod(np.isfinite(values)).sum())
        for x, value in zip(positions[:usable], values[:usable], strict=True):
            path.append(Point(x, value, point.gradient))
            function.notify(value)
        if usable < count or np.ptp(values) <= _AT_REST_ULPS * precision() * abs(values[0]):
            break
    return path or [point]


def _run_block(step: Program, state: _State, count: Array) -> tuple[_State, Array, Array]:
    def body(i: Array, carry: tuple[_State, Array, Array]) -> tuple[_State, Array, Array]:
        state, positions, values = carry
        moved, value = step(state)
        return moved, positions.at[i].set(state.x), values.at[i].set(value)

    positions = jnp.zeros((_BLOCK, *state.x.shape))
    return jax.lax.fori_loop(0, count, body, (state, positions, jnp.zeros(_BLOCK)))
