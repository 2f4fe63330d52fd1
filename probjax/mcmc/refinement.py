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

from probjax.mcmc.kernel import DIVERGENCE, Evaluate, Held, Shelf, leapfrog, select

MOST_HALVINGS = 6
_TOLERANCE = 2.0
# If a part this small leads straight to a density of zero, there is a wall, which no split cures.
_WALL_HALVINGS = 3


class Division(NamedTuple):
    """One attempt at a step, in 2^`halvings` parts."""

    reached: Held
    halvings: Array
    parts_done: Array
    least_energy: Array
    most_energy: Array
    needed: Array  # The halvings of the step that this checks backwards; 0 on the way forwards.


class Progress(NamedTuple):
    """What one turn came to."""

    shelf: Shelf
    end: Held  # Of the trajectory. It counts only once the step is `made`.
    made: Array
    divergent: Array
    irreversible: Array
    refined: Array  # The step is over, in any of those three ways, and was split.
    division: Division  # To go on with, if the step is not over.


def whole_step(start: Held) -> Division:
    """The first attempt at a step from `start`."""
    none = jnp.int32(0)
    return Division(start, none, none, start.energy, start.energy, none)


def refine(
    shelf: Shelf,
    others: Sequence[Held],
    division: Division,
    end: Held,
    step: Array,
    most_halvings: Array,
    evaluate: Evaluate,
) -> Progress:
    """Take the next part of a `step` from a trajectory's `end`. With no halvings, a leapfrog.

    The `shelf` keeps that end, the `others`, and the point that is reached.
    """
    checking = division.needed > 0
    parts = 1 << division.halvings
    part = jnp.where(checking, -step, step) / parts
    shelf, reached = shelf.put(
        leapfrog(shelf.phase(division.reached), part, evaluate), [end, *others]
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
    following = whole_step(end)._replace(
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
        shelf=shelf,
        end=end,
        made=made,
        divergent=divergent,
        irreversible=irreversible,
        refined=(made | divergent | irreversible) & (checking | (division.halvings > 0)),
        division=select(passed | failed, following, going_on),
    )
