"""A leapfrog step that is split, reversibly, where the density is too sharply curved for it.

This is the step of WALNUTS, within-orbit adaptive NUTS. It is tried as 1, 2, 4, ... equal parts,
and the first division along which the energy stays within a tolerance is taken. That choice must
be the same from either end, or the chain would have the wrong distribution. So each coarser
division is then tried backwards from the end. If one of those passes, the step is irreversible,
and the trajectory stops short of it.

It departs from walnutpie, the authors' code, in three ways:

- The tolerance is wide, so that ordinary steps are never split and cost nothing more.
- It bounds the energy's range along the whole step, so a division ends at its first bad part.
- The finest division is taken whatever its error, which the trajectory's weights then correct.

Like a kernel, it is a state machine that spends one evaluation of the density a turn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from probjax.mcmc.kernels.base import (
    DIVERGENCE,
    Evaluate,
    hamiltonian,
    kinetic_energy,
    leapfrog,
    select,
)
from probjax.mcmc.kernels.shelf import Held, Point, Shelf

MOST_HALVINGS = 6
CHECKING_ROW = 0  # Of the shelf, for the momentum on the way backwards.
_TOLERANCE = 2.0
# If a part this small leads straight to a density of zero, there is a wall, which no split cures.
_WALL_HALVINGS = 3


class Division(NamedTuple):
    """One attempt at a step, in 2^`halvings` parts."""

    reached: Held
    part: Array  # Its length in time, which is negative for one that runs back in time.
    halvings: Array
    parts_done: Array
    least_energy: Array
    most_energy: Array
    needed: Array  # The halvings of the step that this checks backwards; 0 on the way forwards.


class Progress(NamedTuple):
    """What one turn came to. The kernel must put the `point` and `momentum` on the shelf."""

    point: Point
    momentum: Array
    reached: Held  # Where those belong.
    end: Held  # Of the trajectory. It counts only once the step is `made`.
    arrived: Array  # This turn reached that end, which may yet have to be checked.
    made: Array
    divergent: Array
    irreversible: Array
    refined: Array  # The step is over, in any of those three ways, and was split.
    division: Division  # To go on with, if the step is not over.


def whole_step(start: Held, step: Array) -> Division:
    """The first attempt at a step from `start`."""
    none = jnp.int32(0)
    return Division(start, step, none, none, start.energy, start.energy, none)


def refine(
    shelf: Shelf,
    others: Sequence[Held],
    division: Division,
    end: Held,
    momentum_row: Array,
    step: Array,
    most_halvings: Array,
    evaluate: Evaluate,
) -> Progress:
    """Take the next part of a `step` from a trajectory's `end`. With no halvings, a leapfrog.

    The point that is reached spares that end and the `others`. The step's momentum will be in
    `momentum_row`, which must not be the end's.
    """
    checking = division.needed > 0
    parts = 1 << division.halvings
    point, momentum = leapfrog(shelf, division.reached, division.part, evaluate)
    reached = Held(
        point=shelf.free_point([end, *others]),
        momentum=jnp.where(checking, CHECKING_ROW, momentum_row),
        log_density=point.log_density,
        energy=hamiltonian(kinetic_energy(momentum), point.log_density),
    )
    least_energy = jnp.minimum(division.least_energy, reached.energy)
    most_energy = jnp.maximum(division.most_energy, reached.energy)
    finest = division.halvings >= most_halvings
    failed = ~(finest | (most_energy - least_energy <= _TOLERANCE))
    passed = ~failed & (division.parts_done + 1 == parts)

    wall = (division.halvings >= _WALL_HALVINGS) & jnp.isinf(reached.energy)
    divergent = wall | (finest & (reached.energy - end.energy > DIVERGENCE))
    arrived = passed & ~checking
    checked = failed & (division.halvings + 1 == division.needed)
    made = ((arrived & (division.halvings == 0)) | checked) & ~divergent
    irreversible = passed & checking

    # A division that is over gives way to the next, from the end as it now stands.
    end = select(arrived, reached, end)
    following = whole_step(end, jnp.where(arrived, -step, division.part / 2))._replace(
        halvings=jnp.where(arrived, 0, division.halvings + 1),
        needed=jnp.where(arrived, division.halvings, division.needed),
    )
    going_on = division._replace(
        reached=reached,
        parts_done=division.parts_done + 1,
        least_energy=least_energy,
        most_energy=most_energy,
    )
    return Progress(
        point=point,
        momentum=momentum,
        reached=reached,
        end=end,
        arrived=arrived,
        made=made,
        divergent=divergent,
        irreversible=irreversible,
        refined=(made | divergent | irreversible) & (checking | (division.halvings > 0)),
        division=select(passed | failed, following, going_on),
    )
