"""What the compiled programs of a run have in common. Warm-up and sampling share them all.

Draws come in *pages*. Row 0 is where a chain stands, and each later row is a draw: its whitened
position, its gradient, and the `COLUMNS`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.mcmc.centring import Density, Hierarchy
from probjax.mcmc.kernel import Kernel, Outcome, Point, Tuning, uniform
from probjax.modeling.discrete import discrete_names
from probjax.modeling.target import Evaluation, total
from probjax.runtime.compiling import as_one_kernel
from probjax.runtime.devices import full_precision
from probjax.runtime.joining import join

COLUMNS = ("log_density", "next_step", "energy", *Outcome._fields[1:])
# Counted from a row's end.
LOG_DENSITY = COLUMNS.index("log_density") - len(COLUMNS)
NEXT_STEP = COLUMNS.index("next_step") - len(COLUMNS)
STEPS = COLUMNS.index("steps") - len(COLUMNS)

_FAR_OFF = 0.01  # An acceptance this close to 0 or 1 does not say how wrong the step is.
_FIRST_OF_A_SWEEP = 2**24  # Of a seed's uniforms, far from those that a trajectory takes.
_STEP_LIMIT = 1e30  # The step stays between this and its inverse, which single precision holds.


class Controls(NamedTuple):
    """The settings of one call, passed as a vector."""

    first: Any = 0  # The rows done so far.
    last: Any = 0
    budget: Any = 0  # Begin no further draw once a chain has spent this many steps.
    most_steps: Any = 1
    length: Any = 0.0
    most_halvings: Any = 0
    target_accept: Any = 0.0
    boost: Any = 0.0  # A further move of the log step when it is plainly far too large or small.
    probing: Any = False  # Do not move: evaluate the density at each row's "noise".

    def tuning(self, step: Array) -> Tuning:
        most_steps = self.most_steps.astype(jnp.int32)
        return Tuning(step, most_steps, self.length, self.most_halvings.astype(jnp.int32))

    def next_step(self, step: Array, acceptance: Array, gain: Array) -> Array:
        """One update of Robbins and Monro's (1951) stochastic approximation, on the log step."""
        too_small = acceptance > 1 - _FAR_OFF
        far_off = jnp.where(too_small, 1.0, jnp.where(acceptance < _FAR_OFF, -1.0, 0.0))
        step *= jnp.exp(gain * (acceptance - self.target_accept) + self.boost * far_off)
        return jnp.fmin(jnp.fmax(step, 1 / _STEP_LIMIT), _STEP_LIMIT)


def blank_rows(shape: tuple[int, ...], size: int) -> np.ndarray:
    """Rows of zeros for `size` coordinates, in the precision that compiled code works in."""
    return np.zeros((*shape, 2 * size + len(COLUMNS)), jax.dtypes.canonicalize_dtype(float))


def as_columns(outcome: Outcome, next_step: Array) -> list[Array]:
    draw, *figures = outcome
    return [x.astype(float) for x in (draw.log_density, next_step, draw.energy, *figures)]


def as_row(point: Point, columns: Array) -> Array:
    return join([point.position, point.gradient, columns])


def as_point(row: Array) -> Point:
    size = (len(row) - len(COLUMNS)) // 2
    return Point(row[:size], row[size : 2 * size], row[LOG_DENSITY])


@dataclass(frozen=True)
class Whitened:
    """The density in whitened coordinates about `origin`. `factors` are the metric's."""

    density: Density
    factors: tuple[Array, ...]
    origin: Any
    kernel: Kernel

    def __call__(self, z: Array) -> Point:
        def log_density(z: Array) -> Array:
            return self.density.log_density(self._position(z))

        if not self.kernel.needs_gradient:
            return Point(z, jnp.zeros_like(z), log_density(z))
        value, gradient = jax.value_and_grad(log_density)(z)
        return Point(z, gradient, value)

    @property
    def is_discrete(self) -> np.ndarray:
        """Which coordinates are. Whitening only shifts those."""
        target = self.density.target
        return target.layout.belongs_to(discrete_names(target))

    def swept(self, z: Array, seed: Array) -> Array:
        """The point after a Gibbs sweep of the discrete unknowns."""
        target, sweep = self.density.target, self.density.sweep
        assert sweep is not None
        blocks = self.density.as_written(self._position(z))[0]
        uniforms = target.layout.split(uniform(seed, _FIRST_OF_A_SWEEP + np.arange(len(z))))
        drawn = sweep(blocks, {name: uniforms[name].ravel() for name in discrete_names(target)})
        return jnp.where(self.is_discrete, target.layout.join(blocks | drawn) - self.origin, z)

    def _position(self, z: Array) -> Array:
        scale, *low_rank = self.factors
        with full_precision():
            shift = scale @ z if scale.ndim == 2 else scale * z
            if low_rank:
                shift += low_rank[0] @ (low_rank[1] @ z)
        # Or XLA would work the position out again wherever the model reads it.
        return jax.lax.optimization_barrier(self.origin + shift)


def report(
    density: Density,
    points: Array,
    *,
    names: tuple[str, ...],
    effects: tuple[str, ...],
    batch: int | None,
) -> tuple[Array, dict[str, Hierarchy]]:
    """At each row: the named quantities, and then the centring's ingredients.

    After the quantities comes the log Jacobian of the centring, and of the map for any `effects`.
    """

    def pick(run: Evaluation) -> tuple[list[Array], list[Array]]:
        return [run.values[name] for name in names], [run.log_jacobians[name] for name in effects]

    def at(y: Array) -> tuple[Array, dict[str, Hierarchy]]:
        blocks, log_jacobian, hierarchies = density.as_written(y)
        values, jacobians = density.target.evaluate(blocks, pick)
        parts = [*values, log_jacobian + total(jacobians)]
        return join([jnp.ravel(part).astype(float) for part in parts]), hierarchies

    # Few rows at a time, in case a derived scalar needs a large array to work it out.
    if batch:
        return jax.lax.map(at, points, batch_size=batch)
    operations = density.target.program.operations()
    return as_one_kernel(lambda rows: jax.lax.map(at, rows), operations)(points)
