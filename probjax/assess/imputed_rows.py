"""Integrate a row's imputed predictors out of its likelihood, before the row is left out.

An imputed value leans on its row's response. Importance sampling from its draws then makes the
response look too predictable, and Pareto's k seldom shows it.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from probjax.assess.flat_draws import flat_draws
from probjax.assess.group_likelihood import LARGEST_ERROR, group_likelihoods
from probjax.assess.ownership import SHARED, Ownership, factor_places
from probjax.modeling.discrete import discrete_names
from probjax.modeling.identity import structure_of
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.program.entries import NONE, SEVERAL, sources_of_entries
from probjax.results.posterior import Posterior
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.rewriting import block_slots
from probjax.transforms.summing.plan import NO_PLAN
from probjax.transforms.summing.terms import LIKELIHOOD, Term, terms_of

_MOST_GAPS = 20  # In one row.


def with_imputed_integrated(
    post: Posterior, terms: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], tuple[Problem, ...]]:
    """These log likelihoods, (draw, row), and a problem for any that stay at the imputed draws."""
    structure = structure_of(post)
    discrete = discrete_names(structure.target)
    imputed = [n for n in structure.target.layout.names if n in structure.imputed]
    imputed = [name for name in imputed if name not in discrete]
    readers = list(_readers(structure, imputed, terms))
    if not readers:
        return dict(terms), ()
    _, target, x, _ = flat_draws(post, NO_PLAN)
    ownership = _by_row(structure, target, imputed)
    if ownership is None:
        return dict(terms), _left_at_draws(readers)
    whole = group_likelihoods(target, x, ownership)
    found = dict(terms)
    # The target's rows lack the sums over discrete unknowns, and a partly missing vector's density.
    failed = list(_readers(structure, discrete, readers))
    failed += [name for name in readers if structure.has_split_vectors(name) and name not in failed]
    for name in (name for name in readers if name not in failed):
        places = factor_places(target)[Term(LIKELIHOOD, name)].ravel()
        owners = ownership.factors[places]
        rows = np.flatnonzero(owners >= 0)
        if len(np.unique(owners[rows])) < len(rows):  # Several rows share each, so none sways it.
            continue
        others = ownership.factors.copy()
        others[places] = SHARED
        rest = group_likelihoods(target, x, ownership._replace(factors=others))
        found[name] = np.array(terms[name])
        found[name][:, rows] = (whole.values - rest.values)[:, owners[rows]]
        if not np.all((whole.errors + rest.errors)[owners[rows]] <= LARGEST_ERROR):
            found[name] = terms[name]
            failed.append(name)
    return found, _left_at_draws(failed)


def _readers(
    structure: Structure, parameters: Collection[str], terms: Collection[str]
) -> Iterator[str]:
    """The terms whose distributions, or added densities, depend on any of these parameters."""
    slots = structure.slots
    reached = structure.flow.downstream(structure.slot(name) for name in parameters)
    return (name for name in terms if slots.log_likelihoods[name] in reached)


def _by_row(structure: Structure, target: Target, imputed: Collection[str]) -> Ownership | None:
    """The imputed values of each row as one group's own; None if a factor reads those of two."""
    rows = {
        name: np.argwhere(np.atleast_1d(structure.gaps(structure.imputed[name])))[:, 0]
        for name in imputed
    }
    distinct, counts = np.unique(np.concatenate(list(rows.values())), return_counts=True)
    owners = {name: np.searchsorted(distinct, own) for name, own in rows.items()}
    marks = {block_slots(target)[name]: own for name, own in owners.items()}
    slots = terms_of(target)
    read = sources_of_entries(target.program, marks, list(slots.values()))
    factors = np.concatenate([read[slots[term]].ravel() for term in factor_places(target)])
    if SEVERAL in factors or counts.max() > _MOST_GAPS:
        return None
    shared = target.layout.split(np.full(target.layout.size, SHARED))
    return Ownership(
        np.where(factors == NONE, SHARED, factors), target.layout.join(shared | owners), ()
    )


def _left_at_draws(names: Collection[str]) -> tuple[Problem, ...]:
    if not names:
        return ()
    message = (
        f"The imputed values that {list_some(map(repr, names))} reads could not be integrated out "
        "of its rows. They lean on those rows, so the elpd is probably too high, whatever Pareto's "
        "k is. Check with pj.cross_validate."
    )
    return (Problem("not_integrated", tuple(names), message),)
