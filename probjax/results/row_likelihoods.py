"""Each row's log likelihood at each draw, as leaving that row out needs it."""

from collections.abc import Sequence

import numpy as np

from probjax.modeling.discrete import discrete_names
from probjax.modeling.identity import structure_of
from probjax.modeling.prediction.pointwise import log_likelihoods, rows_of
from probjax.program.entries import SEVERAL
from probjax.results.per_draw import parameter_draws
from probjax.results.record import PosteriorRecord
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.summing.left_out import left_out_densities
from probjax.transforms.summing.plan import NO_PLAN, TooLarge, plan_sums
from probjax.transforms.summing.terms import LIKELIHOOD, Term, entry_numbers, read_terms


def row_likelihoods(
    post: PosteriorRecord, names: Sequence[str]
) -> tuple[dict[str, np.ndarray], tuple[Problem, ...]]:
    """These terms' weighted log likelihoods, (draw, row), with discrete unknowns summed out.

    There is a problem if rows have discrete unknowns of their own that could not be.
    """
    target = structure_of(post).target
    if not (discrete := discrete_names(target)):
        return log_likelihoods(post, names), ()
    try:
        plan = plan_sums(target, switch=False)
    except TooLarge:  # A change point among many rows. No one row says much about it.
        plan = NO_PLAN
    found = {}
    for name in (name for name in names if Term(LIKELIHOOD, name) in plan.readings):
        if structure_of(post).has_split_vectors(name):  # The sums lack those rows' observed cells.
            continue
        values = parameter_draws(target.layout.without(plan.summed), post._pooled())
        frequencies = rows_of(post, [name])[name].frequencies
        if (summed := left_out_densities(target, plan, name, frequencies, values)) is not None:
            found[name] = np.broadcast_to(summed, (post.stats["steps"].size, len(frequencies)))
    numbers = entry_numbers(target, discrete)
    readings = read_terms(target, [Term(LIKELIHOOD, name) for name in names], numbers)
    own = [
        unknown
        for term, reading in readings.items()
        for unknown, owners in reading.owners.items()
        if numbers[unknown].size > 1 and SEVERAL not in owners
        if unknown in plan.coupled or term.name not in found
    ]
    if rest := [name for name in names if name not in found]:
        found |= log_likelihoods(post, rest)
    return {name: found[name] for name in names}, _given_their_own(tuple(dict.fromkeys(own)))


def _given_their_own(names: tuple[str, ...]) -> tuple[Problem, ...]:
    if not names:
        return ()
    message = (
        f"Each row's likelihood is taken given the draws of {list_some(map(repr, names))}, which "
        "could not be summed out. If a row rules out some of their values, leaving it out by "
        "importance sampling overstates its elpd, whatever Pareto's k is. Check with "
        "pj.cross_validate."
    )
    return (Problem("not_integrated", names, message),)
