"""Each term's log density, at values of the parameters on their natural scale."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.fields import GaussianField
from probjax.modeling.checks import require_responses
from probjax.modeling.data import as_array
from probjax.modeling.declaring import fit_to_shape
from probjax.modeling.discrete import require_whole
from probjax.modeling.labels import in_order_of
from probjax.modeling.structure import Structure
from probjax.program.core import Program, trace
from probjax.program.running import Run, bind
from probjax.runtime.compiling import call
from probjax.runtime.errors import ModelError, require_known


def require_by_name(params: object) -> None:
    """Refuse values for parameters that do not come with their names."""
    if not hasattr(params, "keys"):
        raise ModelError(f"params must be a dict from parameters' names to values, not {params!r}.")


def given_values(structure: Structure, params: Mapping[str, Any]) -> dict[str, Any]:
    """A user's values for some parameters, as arrays in the order of their labels."""
    values = {}
    for parameter in structure.target.layout.parameters:
        if (name := parameter.name) in params:
            values[name] = as_array(in_order_of(params[name], parameter.axis_labels, name), name)
    require_whole(structure.target, values)
    return values


def terms(structure: Structure, params: Mapping[str, Any]) -> dict[str, Any]:
    """See `Model.terms`."""
    require_responses(structure)
    require_by_name(params)
    layout = structure.target.layout
    require_known(params, [*(q.name for q in layout.quantities), *structure.model.fixed], "params")
    if absent := [name for name in layout.names if name not in params]:
        raise ModelError(f"params has no value for {', '.join(map(repr, absent))}.")
    totals, _ = evaluate_at(structure, given_values(structure, params))
    return totals


def evaluate_at(
    structure: Structure, values: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The total of each term, and the sum of each derived quantity's finite entries."""
    program, layout = structure.target.program, structure.target.layout
    slots = program.outputs

    def evaluate(bound: Sequence[Array], values: Mapping[str, Array]) -> Any:
        known = program.known | dict(zip(program.bound_slots, bound, strict=True))
        for q in layout.parameters:
            value = fit_to_shape(values[q.name], q.name, q.shape, "The value")
            known[slots.values[q.name]] = slots.priors[q.name].typed(value)
        run = Run(program.flow, known, bind)
        # The program has a field's density in terms of its block, which no value determines.
        fields = {
            name: run.read(prior.distribution).log_prob(run[slots.values[name]])
            for name, prior in slots.priors.items()
            if isinstance(prior.distribution, GaussianField)
        }
        others = {name: slot for name, slot in slots.log_priors.items() if name not in fields}
        densities = fields | run.read(others | slots.log_likelihoods)
        totals = {name: jnp.sum(density) for name, density in densities.items()}
        for name, prior in slots.priors.items():
            inside = jnp.all(run.read(prior.support).contains(run[slots.values[name]]))
            totals[name] = jnp.where(inside, totals.get(name, 0.0), -np.inf)
        return totals, {q.name: _finite_sum(run[slots.values[q.name]]) for q in layout.derived}

    traced = trace(evaluate, program.bound, dict(values), bound=1, of=program)
    totals, derived = call(Program.__call__, traced, dict(values))
    names = dict.fromkeys([*layout.names, *dict(layout.prior_of), *layout.likelihoods])
    return {name: totals[name][()] for name in names}, derived


def _finite_sum(value: Array) -> Array:
    return jnp.sum(jnp.where(jnp.isfinite(value), value, 0), dtype=float)
