"""Draw a model's parameters from their priors, and then its data."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from probjax.modeling.declaring import fit_to_shape
from probjax.modeling.densities import given_values, require_by_name
from probjax.modeling.label_checks import warn_of_pairings
from probjax.modeling.prediction.batches import run_draws, warn_of_failures
from probjax.modeling.prediction.effects import Source
from probjax.modeling.prediction.plan import run_everything
from probjax.modeling.prediction.processes import at_drawn_responses
from probjax.modeling.prediction.replay import Draw, Scenario, drawn_slots, trace_draw
from probjax.modeling.prediction.requirements import require_followed_responses, require_no_gaps
from probjax.modeling.process_checks import check_processes
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.core import on_host
from probjax.runtime.errors import ModelError, require_count, require_known

_INSIDE = ""  # The result that says which values are in their supports. No statement has this name.


def simulate(
    structure: Structure, draws: int, params: Mapping[str, Any], seed: int
) -> dict[str, np.ndarray]:
    """See `Model.simulate`."""
    draws = require_count(draws, "draws")
    require_by_name(params)
    layout = structure.target.layout
    require_known(params, [quantity.name for quantity in layout.quantities], "params")

    def as_declared(name: str, value: Any) -> Array:
        shape = structure.sites[name].shape
        return structure.prior(name).typed(fit_to_shape(value, name, shape, "The value"))

    given = {
        name: on_host(functools.partial(as_declared, name), x)
        for name, x in given_values(structure, params).items()
        if name not in structure.imputed
    }
    # Every entry of a term is drawn, so its missing ones are read off that draw.
    unknowns = [name for name in layout.names if name not in structure.imputed]
    sources = {name: Source() for name in unknowns if name not in given}
    _require_proper_priors(structure, sources)
    require_no_gaps(structure, {c: c.array for c in structure.columns}, sparing_left_out=True)
    warn_of_pairings(structure)
    check_processes(structure, given)
    moved = at_drawn_responses(structure)
    plan = run_everything(structure, drawn_slots(structure, sources, True, moved), {})
    require_followed_responses(plan)
    checked = [name for name in unknowns if name in given or structure.prior(name).is_ordered]

    def report(draw: Draw, name: str) -> Any:
        if term := structure.imputed.get(name):
            return draw.value(term).ravel()[np.flatnonzero(structure.gaps(term))]
        return {n: draw.is_in_support(n) for n in checked} if name == _INSIDE else draw.value(name)

    names = [site.name for site in structure.having(Role.PARAMETER, Role.DERIVED, Role.OBSERVED)]
    scenario = Scenario(plan, sources, True, moved)
    traced = trace_draw(scenario, report, [*names, _INSIDE], (), given)
    stored = {name: value[None] for name, value in given.items()}
    results, failures = run_draws(traced.program, stored, draws, seed)
    outside = [name for name, inside in results[_INSIDE].items() if not inside.all()]
    for name in (name for name in outside if name in given):  # These may be why others are.
        raise ModelError(f"The value of {name!r} in params is outside its support.")
    for name in outside:
        raise _cannot_draw(name, "has a prior that is hardly ever in increasing order")
    warn_of_failures(failures)
    return {name: results[name] for name in names}


def _require_proper_priors(structure: Structure, names: Mapping[str, Source]) -> None:
    for name in (name for name in names if structure.sites[name].family is None):
        raise _cannot_draw(name, "has a flat prior")
    for name in (name for name in names if structure.prior(name).lacks):
        lacking = structure.prior(name).lacks
        raise _cannot_draw(name, f"has no {lacking}pj.Normal(...), and thus a partly flat prior")
    for term in structure.having(Role.PRIOR):
        for name in (name for name in term.prior_of if name in names):
            raise _cannot_draw(name, f"has part of its prior in m.add({term.name!r}, ...)")


def _cannot_draw(name: str, reason: str) -> ModelError:
    return ModelError(f"{name!r} {reason}, so it cannot be drawn. Give its value in params=.")
