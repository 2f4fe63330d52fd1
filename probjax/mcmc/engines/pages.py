"""The arrays that pass between the host and compiled code, in warm-up and sampling alike.

A *page* holds consecutive draws of one chain, a row each. Row 0 is where the chain stands. Each
row has a whitened position, the gradient there, and the `COLUMNS`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.mcmc.kernels.base import Outcome, Point, Tuning
from probjax.runtime.joining import join

COLUMNS = ("log_density", "next_step", "energy", *Outcome._fields[1:])
# Counted from a row's end.
LOG_DENSITY = COLUMNS.index("log_density") - len(COLUMNS)
NEXT_STEP = COLUMNS.index("next_step") - len(COLUMNS)
STEPS = COLUMNS.index("steps") - len(COLUMNS)

_FAR_OFF = 0.01  # An acceptance this close to 0 or 1 does not say how wrong the step is.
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
