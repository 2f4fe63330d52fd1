"""Alternate Gibbs sweeps of discrete unknowns with any kernel for the continuous ones.

The discrete unknowns are coordinates of the position like the others. But they get no momentum,
and the metric leaves them alone, so only a sweep moves them.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from probjax.mcmc.kernels.base import Kernel, Noise, Outcome, Tuning, select, transition, unmoved
from probjax.mcmc.kernels.shelf import Held, Room, Shelf
from probjax.mcmc.kernels.whitened import Whitened


class Turn(NamedTuple):
    """A whole transition takes one turn, or vectorised chains would sweep at every step."""

    outcome: Outcome
    done: Array


@functools.cache  # A kernel is part of the key of compiled code.
def with_sweeps(kernel: Kernel) -> Kernel:
    """The kernel that sweeps, and then makes one transition of this one."""
    advance = functools.partial(_advance, kernel)
    return Kernel(_begin, advance, Room(points=1, rows=0), kernel.needs_gradient)


def _begin(start: Held, seed: Array, tuning: Tuning) -> Turn:
    return Turn(unmoved(start), jnp.bool_(False))


def _advance(
    kernel: Kernel, turn: Turn, shelf: Shelf, seed: Array, tuning: Tuning, density: Whitened
) -> tuple[Turn, Shelf]:
    start = turn.outcome.draw
    before = shelf.point(start)
    swept = density(density.swept(before.position, seed))
    # A step of 0 only asks for the density where the chain is.
    point = select(tuning.step == 0, before, swept)
    noise = Noise(shelf.row(start.momentum) * ~density.is_discrete, seed)
    point, outcome = transition(kernel, point, noise, tuning, density, shelf.tests_a_turn)
    draw = outcome.draw._replace(point=shelf.free_point([]))
    outcome = outcome._replace(draw=draw, steps=outcome.steps + 1)
    return Turn(outcome, jnp.bool_(True)), shelf.put(draw, point, [])
