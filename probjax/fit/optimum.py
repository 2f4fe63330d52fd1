"""A fit's searches: from each start asked for, and from others where the model needs them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probjax.fit.batches import run_batches
from probjax.fit.joint import Joint
from probjax.fit.labelled import labelled_starts
from probjax.fit.objective import Objective
from probjax.fit.starts import (
    raised_start,
    recentred_start,
    revived_start,
    sorted_start,
    starting_points,
)
from probjax.modeling.starts import Region
from probjax.modeling.structure import Structure
from probjax.optimize.findings import Solution, best
from probjax.optimize.first_order import run_optax
from probjax.optimize.function import Point, lower
from probjax.optimize.search import search
from probjax.transforms.summing.plan import Plan as Sums

if TYPE_CHECKING:
    from optax import GradientTransformation

_OPTIMIZER_STEPS = 2000


class Plan(NamedTuple):
    """The user's say in the search. See `fit_mle`."""

    starts: int
    optimizer: "GradientTransformation | None"
    batch_size: int | None
    seed: int


def find_optimum(
    structure: Structure, objective: Objective, region: Region, plan: Plan, sums: Sums
) -> tuple[Objective, Solution]:
    """The best of the searches, after the objective as it is `near` the last of them.

    `region` is where the whole target's vector may start, and `sums` how that target was made.
    """
    rng = np.random.default_rng(plan.seed)
    given = objective.free_part(region.spread) == 0
    solutions = []
    for start in starting_points(objective, region, plan.starts, rng, structure.model.data):
        objective, ahead = _head_start(structure, objective, start, plan)
        solutions.append(search(objective, ahead, start.x, given))

    # A start that was given, and that has led to an optimum, is respected.
    respected = given.any() and best(solutions).converged
    if not respected and (apart := sorted_start(objective, start)) is not None:
        solutions.append(search(objective, apart))
    if not respected:
        others = labelled_starts(structure.target, sums, objective, start)
        solutions += [search(objective, other) for other in others]
    if (revived := revived_start(objective, best(solutions), start, rng)) is not None:
        solutions.append(search(objective, revived))
    if (raised := raised_start(objective, best(solutions), start)) is not None:
        objective, ahead = objective.head_start(raised)
        solutions.append(search(objective, ahead, raised.x))
    solution = best(solutions)
    centre = objective.free_part(region.centre)
    if (recentred := recentred_start(objective, solution, centre)) is not None:
        other = search(*objective.head_start(recentred), recentred.x)
        # Only an optimum that is lower than the supposed pit disproves it.
        if not other.failed and other.point.value < solution.point.value:
            return objective, other
    return objective, solution


def _head_start(
    structure: Structure, objective: Objective, start: Point, plan: Plan
) -> tuple[Objective, Point]:
    """Where the user's optimiser gets to, if that is any better than where it began."""
    if plan.batch_size is not None and isinstance(objective, Joint):
        x = run_batches(structure, objective, start, plan.optimizer, plan.batch_size, plan.seed)
    elif plan.optimizer is not None:
        x = lower(*run_optax(objective, start, plan.optimizer, _OPTIMIZER_STEPS)).x
    else:
        return objective.head_start(start)
    return objective, lower(objective.at(x), start)
