"""Search for a fit's optimum from each start that the user asks for, and keep the best.

Mixtures and hierarchies have known ways of leading a search astray. For those, further starts are
added: see `starts.py` and `discrete_starts.py`. Most fits take just one search.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probjax.fit.batches import run_batches
from probjax.fit.discrete_starts import discrete_starts
from probjax.fit.joint import Joint
from probjax.fit.objective import Objective
from probjax.fit.starts import (
    LEAST_GAIN,
    levelled_start,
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
from probjax.transforms.summing.plan import Plan

if TYPE_CHECKING:
    from optax import GradientTransformation

_OPTIMIZER_STEPS = 2000


class SearchOptions(NamedTuple):
    """The arguments of `fit_mle` that steer the search."""

    starts: int
    optimizer: "GradientTransformation | None"
    batch_size: int | None
    seed: int


def find_optimum(
    structure: Structure, objective: Objective, region: Region, options: SearchOptions, sums: Plan
) -> tuple[Objective, Solution]:
    """The best solution, and the objective made quick to evaluate near the last search's end.

    Args:
        structure: With the target as it is before the sums.
        objective: What to minimise.
        region: Where the flat vector of the objective's target may start.
        options: The user's.
        sums: How the discrete unknowns were summed out.
    """
    rng = np.random.default_rng(options.seed)
    given = objective.free_part(region.spread) == 0
    solutions = []
    for start in starting_points(objective, region, options.starts, rng, structure.model.data):
        objective, ahead = _head_start(structure, objective, start, options)
        solutions.append(search(objective, ahead, start.x, given))

    # Mixtures and discrete unknowns get further starts, unless the user's own led to an optimum.
    respected = given.any() and best(solutions).converged
    if not respected:
        if (apart := sorted_start(objective, start)) is not None:
            solutions.append(search(objective, apart))
        others = discrete_starts(structure.target, sums, objective, start)
        solutions += [search(objective, other) for other in others]
    # Each of the other starts is None unless the best solution has the problem that it cures.
    if (revived := revived_start(objective, best(solutions), start, rng)) is not None:
        solutions.append(search(objective, revived))
    if (raised := raised_start(objective, best(solutions), start)) is not None:
        objective, ahead = objective.head_start(raised)
        solutions.append(search(objective, ahead, raised.x))
    solution = best(solutions)
    if (levelled := levelled_start(objective, solution, start)) is not None:
        near, ahead = objective.head_start(levelled)
        other = search(near, ahead, levelled.x)
        if other.converged and other.point.value < solution.point.value - LEAST_GAIN:
            return near, other
    centre = objective.free_part(region.centre)
    if (recentred := recentred_start(objective, solution, centre)) is not None:
        other = search(*objective.head_start(recentred), recentred.x)
        # `best` would prefer any optimum. But only a lower one disproves "unbounded".
        if not other.failed and other.point.value < solution.point.value:
            return objective, other
    return objective, solution


def _head_start(
    structure: Structure, objective: Objective, start: Point, options: SearchOptions
) -> tuple[Objective, Point]:
    """Where the user's optimiser gets to, if that is any better than where it began."""
    if options.batch_size is not None and isinstance(objective, Joint):
        x = run_batches(
            structure, objective, start, options.optimizer, options.batch_size, options.seed
        )
    elif options.optimizer is not None:
        x = lower(*run_optax(objective, start, options.optimizer, _OPTIMIZER_STEPS)).x
    else:
        return objective.head_start(start)
    return objective, lower(objective.at(x), start)
