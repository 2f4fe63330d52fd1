"""Automatic differentiation variational inference (Kucukelbir and others 2017), on optax.

It runs in stages. Each works in coordinates that the last stage's normal whitens, so one step size
suits any model. Each ends at the average of its later iterates, and the steps shrink once the
averages stop travelling (after Welandawe, Andersen, Vehtari and Huggins 2024).

Two control variates remove the noise that would swamp a narrow posterior. The entropy's gradient
is taken along the draws' paths (Roeder, Wu and Duvenaud 2017). And a mini-batch estimates only how
the gradient differs from that of all the rows at the stage's start (Johnson and Zhang 2013).
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from probjax.approx.normals import Normal
from probjax.approx.rows import log_likelihood, log_prior
from probjax.approx.space import Joint, Space
from probjax.fit.batches import Batch, RowBatches
from probjax.optimize.minibatch import CarryingLoss, begin, descend
from probjax.runtime.compiling import call
from probjax.runtime.keys import cheap_key

MOST_FULL_RANK = 300  # Coordinates. Any more are taken to be independent.

_RATE = 0.05  # Adam's, by default, in standard deviations.
_DRAWS_A_STEP = 4
_EPOCH = 100  # Steps. A stage has some epochs that are averaged, after half as many that are not.
_FIRST_EPOCHS = 2
_MOST_EPOCHS = 16
_MOST_STAGES = 16
_MOST_WORK = 2e10  # Of the steps, once there have been a few stages.
_LEAST_WORK = 2e6  # That a step counts as.
_LEAST_STAGES = 4
_TRAVELLING = 0.5  # A stage that moves the normal further, in its own sds, is still on its way.
_CONVERGED = 0.05  # The root mean square of a stage's move, and of its mean gradient.
_CUT = 0.25  # Of the steps, after one that was not finite.
_MOST_NEWTON_STEPS = 10
_WORTH_A_PASS = 0.5  # The gain in log density that a Newton step must promise.

Numbers = Any  # A NumPy or a JAX array.
Slope = Callable[[Array, Batch], tuple[Array, Array]]  # The log density and its gradient, at rows.


class Parameters(NamedTuple):
    """A normal in whitened coordinates. All zeros is the standard one."""

    mean: Array
    log_scale: Array
    lower: Array  # Its part below the diagonal is that of the Cholesky factor. It may be empty.


class Tally(NamedTuple):
    """An optimiser's state, with the running sums of its iterates and their gradients."""

    inner: optax.OptState
    iterates: Parameters
    gradients: Parameters


class Variational(NamedTuple):
    """Where ADVI ended, after so many steps."""

    normal: Normal
    steps: int
    converged: bool


def advi(
    space: Space,
    start: Normal,
    batches: RowBatches | None,
    optimizer: optax.GradientTransformation | None,
    rng: np.random.Generator,
) -> Variational:
    """Maximise the ELBO from `start`. Without `batches`, the space must be a `Joint`."""
    optimizer = optax.adam(_RATE) if optimizer is None else optimizer
    mean = start.mean if batches is None else _head_start(space, start)
    root = start.root if space.size <= MOST_FULL_RANK else start.sd
    work = _DRAWS_A_STEP * (space.work if batches is None else batches.part.program.work)
    work = max(work, _LEAST_WORK)
    step_scale = 1.0
    epochs = _FIRST_EPOCHS
    steps = 0
    for number in range(_MOST_STAGES):
        if number >= _LEAST_STAGES and steps * work > _MOST_WORK:
            break
        loss = _loss(_slope(space, batches, mean), mean, root)
        stage = _stage(loss, _blank(root), batches, _tallied(optimizer, step_scale), epochs, rng)
        steps += (epochs + epochs // 2) * _EPOCH
        if stage is None:
            step_scale *= _CUT
            continue
        average, gradient = stage
        mean, root = _moved(mean, root, average)
        if max(_size(average), _size(gradient)) < _CONVERGED:
            return Variational(Normal.of(mean, root), steps, converged=True)
        if _size(average) < _TRAVELLING:
            epochs = min(2 * epochs, _MOST_EPOCHS)
            # A mean gradient that outruns the move shows steps that are too short already.
            step_scale /= 2 if _size(gradient) < 2 * _size(average) else 1
    return Variational(Normal.of(mean, root), steps, converged=False)


def _head_start(space: Space, start: Normal) -> np.ndarray:
    """Newton's steps on all the rows, with the covariance of a subsample, whose peak is far off."""
    x = start.mean
    (level,), (gradient,) = space.gradients(x[None])
    for _ in range(_MOST_NEWTON_STEPS):
        step = start.times_covariance(gradient)
        if not step @ gradient / 2 > _WORTH_A_PASS:
            break
        (reached,), (gradient,) = space.gradients((x + step)[None])
        if not reached > level:
            break
        x, level = x + step, reached
    return x


def _slope(space: Space, batches: RowBatches | None, anchor: np.ndarray) -> Slope:
    if batches is None:
        assert isinstance(space, Joint)
        return lambda points, _: jax.vmap(jax.value_and_grad(space.on_device.log_density))(points)
    _, (exact,) = space.gradients(anchor[None])

    def estimate(x: Array, batch: Batch) -> Array:
        return log_likelihood(batches, batch, x) + log_prior(batches.part, x)

    def slope(points: Array, batch: Batch) -> tuple[Array, Array]:
        at_each = jax.vmap(jax.value_and_grad(estimate), (0, None))
        values, gradients = at_each(jnp.vstack([anchor, points]), batch)
        correction = exact - gradients[0]
        changes = values[1:] - values[0] + (points - anchor) @ correction
        return changes, gradients[1:] + correction

    return slope


def _loss(slope: Slope, mean: np.ndarray, root: np.ndarray) -> CarryingLoss:
    """Minus the ELBO. Its state is a key, which each step moves on."""

    def losses(parameters: Parameters, batch: Batch, key_data: Array) -> Array:
        noise = jax.random.normal(cheap_key(key_data), (_DRAWS_A_STEP, len(mean)))
        factor = _factor(parameters)
        z = parameters.mean + _times(factor, noise)
        held, held_factor = jax.lax.stop_gradient((z, factor))
        values, gradients = slope(mean + _times(root, held), batch)
        # The gradient, in z, of the log of the density over the normal.
        paths = _times(root.T, gradients) + _times_inverse_transpose(held_factor, noise)
        log_ratios = values + jnp.vecdot(noise, noise) / 2 + jnp.sum(parameters.log_scale)
        usable = jnp.isfinite(log_ratios) & jnp.isfinite(paths).all(axis=1)
        paths = jnp.where(usable[:, None], paths, 0.0)
        levels = jax.lax.stop_gradient(jnp.where(usable, log_ratios, 0.0))
        loss = -jnp.mean(levels + jnp.vecdot(paths, z - held))
        return jnp.full(len(jax.tree.leaves(batch)[0]), loss)

    return CarryingLoss(losses, losses, lambda key_data, _: key_data + np.array([0, 1], np.uint32))


def _stage(
    loss: CarryingLoss,
    blank: Parameters,
    batches: RowBatches | None,
    optimizer: optax.GradientTransformation,
    epochs: int,
    rng: np.random.Generator,
) -> tuple[Parameters, Parameters] | None:
    """The mean iterate and the mean gradient of the later steps; None if any was not finite."""
    data, size = ({0: np.zeros(1)}, 1) if batches is None else (batches.columns, batches.size)
    first = begin(blank, optimizer, rng.integers(2**32, size=2, dtype=np.uint32))
    seed = int(rng.integers(2**32))
    path = descend(
        loss, first, data, optimizer=optimizer, batch_size=size, seed=seed, epoch_steps=_EPOCH
    )
    ends = list(itertools.islice(path, epochs // 2 + epochs))
    if ends[-1].failed_step:
        return None
    early, late = (jax.device_get(ends[i].optimizer_state[1:]) for i in (epochs // 2 - 1, -1))
    means = jax.tree.map(lambda before, after: (after - before) / (epochs * _EPOCH), early, late)
    return means if all(np.isfinite(part).all() for part in jax.tree.leaves(means)) else None


def _tallied(
    optimizer: optax.GradientTransformation, step_scale: float
) -> optax.GradientTransformation:
    """The optimiser, with its steps times `step_scale`, and a `Tally` as its state."""
    update = optax.with_extra_args_support(optimizer).update
    factor = np.array([step_scale])  # An array, so that another value compiles nothing.

    def first_state(parameters: Parameters) -> Tally:
        zeros = jax.tree.map(jnp.zeros_like, parameters)
        return Tally(optimizer.init(parameters), zeros, zeros)

    def step(
        gradient: Parameters, tally: Tally, parameters: Parameters, **extra: object
    ) -> tuple[Parameters, Tally]:
        change, inner = update(gradient, tally.inner, parameters, **extra)
        iterates = jax.tree.map(jnp.add, tally.iterates, parameters)
        gradients = jax.tree.map(jnp.add, tally.gradients, gradient)
        scaled = jax.tree.map(lambda part: part * jnp.asarray(factor)[0], change)
        return scaled, Tally(inner, iterates, gradients)

    return optax.GradientTransformationExtraArgs(first_state, step)


def _blank(root: np.ndarray) -> Parameters:
    lower = np.zeros(root.shape if root.ndim == 2 else (0, 0))
    return Parameters(np.zeros(len(root)), np.zeros(len(root)), lower)  # type: ignore[arg-type]


def _factor(parameters: Parameters) -> Array:
    """The Cholesky factor, or its diagonal. A whole row's step is as long as its scale's."""
    scale = jnp.exp(parameters.log_scale)
    if not parameters.lower.size:
        return scale
    shear = jnp.tril(parameters.lower, -1) / math.sqrt(len(scale))
    return (jnp.eye(len(scale)) + shear) * scale


def _moved(mean: np.ndarray, root: np.ndarray, to: Parameters) -> tuple[np.ndarray, np.ndarray]:
    factor = call(_factor, to)
    return mean + _times(root, to.mean), root @ factor if root.ndim == 2 else root * factor


def _times(root: Numbers, rows: Numbers) -> Numbers:
    return rows @ root.T if root.ndim == 2 else rows * root


def _times_inverse_transpose(factor: Array, rows: Array) -> Array:
    if factor.ndim == 1:
        return rows / factor
    return jax.lax.linalg.triangular_solve(factor, rows, left_side=False, lower=True)


def _size(parameters: Parameters) -> float:
    """The root mean square over the coordinates, of the largest of the three parts."""
    count = len(parameters.mean)
    shear = np.sum(np.tril(parameters.lower, -1) ** 2) / count
    return math.sqrt(
        max(np.sum(parameters.mean**2), np.sum(parameters.log_scale**2), shear) / count
    )
