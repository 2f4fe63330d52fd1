"""First-order descent in one compiled loop, and Newton steps that need no dense Hessian."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.optimize.function import Function, Point, precision
from probjax.optimize.minibatch import begin
from probjax.program.core import Program, trace
from probjax.runtime.compiling import compiled

_BLOCK = 50  # Steps between two returns to the host.


def run_optax(function: Function, point: Point, optimizer: Any, steps: int) -> list[Point]:
    """The points that an optax optimiser visits in `steps` steps, or until it fails or rests.

    Their gradients are not kept. With `optimizer=None` it is L-BFGS.
    """
    import optax

    optimizer = optax.lbfgs() if optimizer is None else optimizer
    state = point.x, begin(point.x, optimizer).optimizer_state
    update = optax.with_extra_args_support(optimizer).update

    def advance(loss: Any, state: Any) -> Any:
        x, memory = state
        value, grad = jax.value_and_grad(loss)(x)
        change, memory = update(grad, memory, x, value=value, grad=grad, value_fn=lambda x: loss(x))
        moved = optax.apply_updates(x, change), memory
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state), value

    step = trace(advance, function.loss, state, bound=1)
    run, path = compiled(_run_block, step, state, 0), list[Point]()
    while len(path) <= steps:
        count = min(_BLOCK, steps + 1 - len(path))
        state, positions, values = run(step, state, count)
        positions, values = np.asarray(positions, float), np.asarray(values, float)[:count]
        usable = int(np.cumprod(np.isfinite(values)).sum())
        path += [Point(positions[i], values[i], point.gradient) for i in range(usable)]
        if usable < count or np.ptp(values) <= 1e4 * precision() * abs(values[0]):
            break
    return path or [point]


def _run_block(step: Program, state: Any, count: Array) -> Any:
    def body(i: Array, carry: Any) -> Any:
        state, positions, values = carry
        moved, value = step(state)
        return moved, positions.at[i].set(state[0]), values.at[i].set(value)

    blank = jnp.zeros((_BLOCK, *state[0].shape)), jnp.zeros(_BLOCK)
    return jax.lax.fori_loop(0, count, body, (state, *blank))


def newton_cg(function: Function, point: Point, steps: int = 50) -> tuple[Point, bool]:
    """Finish by conjugate gradients on Hessian products. Says if the Newton decrement vanished."""
    rng, scale = np.random.default_rng(0), np.ones(len(point.x))
    for _ in range(steps):
        for _ in range(2):  # Rows of unit length, judged from random products, take out the units.
            probes = rng.normal(size=(len(scale), 4)) / scale[:, None]
            rows = np.sqrt(np.mean(function.hessian_times(point.x, probes) ** 2, axis=1))
            scale = np.where(rows > 0, np.sqrt(rows * scale), scale)
        step, solved = _conjugate_gradients(function, point, scale)
        if solved and -step @ point.gradient < max(1e-10, 1e3 * precision()):
            return point, True
        allowance = 100 * precision() * abs(point.value)
        trials = (function.at(point.x + step * 0.5**k) for k in range(40))
        lower = next((trial for trial in trials if trial.value < point.value + allowance), None)
        if lower is None:
            break
        point = lower
    return point, False


def _conjugate_gradients(
    function: Function, point: Point, scale: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Towards the Newton step, and whether it got there. Negative curvature cuts it short."""
    residual = -point.gradient / scale
    step, heading, size = np.zeros(len(scale)), residual, residual @ residual
    goal = max(1e-6 * size, 1e-24)
    for _ in range(500):
        if size < goal:
            return step / scale, True
        product = function.hessian_times(point.x, (heading / scale)[:, None])[:, 0] / scale
        if not 0 < (bend := heading @ product) < math.inf:
            break
        step, residual = step + size / bend * heading, residual - size / bend * product
        heading, size = residual + residual @ residual / size * heading, residual @ residual
    return (step if step.any() else heading) / scale, False
