"""Alternate Gibbs sweeps of discrete unknowns with any kernel for the continuous ones.

The discrete unknowns are coordinates of the position like the others. But they get no momentum,
and the metric leaves them alone, so only a sweep moves them.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from probjax.mcmc.kernel import Kernel, Noise, Outcome, Point, Tuning, in_motion, select, unmoved
from probjax.mcmc.programs import Whitened


class Turn(NamedTuple):
    """A whole transition takes one turn, or vectorised chains would sweep at every step."""

    outcome: Outcome
    done: Array


@functools.cache  # A kernel is part of the key of compiled code.
def with_sweeps(kernel: Kernel) -> Kernel:
    """The kernel that sweeps, and then makes one transition of this one."""
    return Kernel(_begin, functools.partial(_advance, kernel), kernel.needs_gradient)


def _begin(point: Point, noise: Noise, tuning: Tuning) -> Turn:
    return Turn(unmoved(in_motion(point, noise.normal)), jnp.bool_(False))


def _advance(kernel: Kernel, turn: Turn, noise: Noise, tuning: Tuning, density: Whitened) -> Turn:
    before = turn.outcome.draw.point
    swept = density(density.swept(before.position, noise.seed))
    # A step of 0 only asks for the density where the chain is.
    point = select(tuning.step == 0, before, swept)
    noise = noise._replace(normal=noise.normal * ~density.is_discrete)
    outcome = jax.lax.while_loop(
        lambda state: ~state.done,
        lambda state: kernel.advance(state, noise, tuning, density),
        kernel.begin(point, noise, tuning),
    ).outcome
    return Turn(outcome._replace(steps=outcome.steps + 1), jnp.bool_(True))
