"""Find faults in the data before any long work, by reading the traced model in NumPy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.supports import Support
from probjax.modeling.data import describe_gaps
from probjax.modeling.layout import Layout
from probjax.modeling.statements import Recorder, fit_to_shape
from probjax.modeling.terms import Observation
from probjax.modeling.tracing import Data
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_rows, list_some
from probjax.runtime.flow import Flow, Slot, Step
from probjax.runtime.problems import Problem

Sources = Mapping[Slot, frozenset[str]]


class Inspection(NamedTuple):
    """What a traced model computes only for the checks, by the name of a term or parameter."""

    usable: dict[str, Array]  # Observed values, less the rows left out.
    supports: dict[str, Support]
    in_support: dict[str, Array]
    fixed_in_support: dict[str, Array]
    codes: dict[str, Array]  # Of the Groups that a parameter is declared over.


def require_value(name: str, observation: Observation, data: Data) -> Any:
    """An observed term's value, which fitting and sampling cannot do without."""
    if observation.value is None:
        absent = [repr(argument) for argument, value in data.items() if value is None]
        which = f" No data, or no column, was given for {list_some(absent)}." if absent else ""
        raise DataError(f"The value of {name!r} is None, which only simulation allows.{which}")
    return observation.value


def inspect(
    m: Recorder, usable: dict[str, Array], fixed: Mapping[str, Any], codes: dict[str, Array]
) -> Inspection:
    """Add to a trace what `check` will want to read from it."""
    supports = {name: term.distribution.support for name, term in m.observations.items()}
    in_support = {}
    for name, term in m.observations.items():
        inside = supports[name].contains(usable[name])
        if term.censored is not None:  # A limit need not be a value that could be observed.
            limit = jnp.expand_dims(term.censored != 0, range(term.censored.ndim, inside.ndim))
            inside |= limit & ~jnp.isnan(usable[name])
        in_support[name] = inside
    fixed_in_support = {
        name: unknown.prior.support.contains(fit_to_shape(fixed[name], unknown, "The fixed value"))
        for name, unknown in m.pinned.items()
    }
    return Inspection(usable, supports, in_support, fixed_in_support, codes)


def check(flow: Flow, layout: Layout, data: Data, owners: list[str]) -> None:
    """Raise for the first fault found. `owners` names the argument of each traced array."""
    arguments = dict(zip(flow.bound, owners, strict=False))
    sources = flow.sources(arguments)
    _check_gaps(flow, data, arguments)
    for name in flow.outputs.observations:
        _check_observation(flow, name, data, sources)
    for name, slot in flow.outputs.inspection.fixed_in_support.items():
        if slot not in flow.varying and not flow.evaluate(slot).all():
            raise ModelError(f"The value that {name!r} is fixed at is outside its support.")
    check_indices(flow, sources)
    _check_label_order(flow, sources)


def check_indices(flow: Flow, sources: Sources) -> None:
    """Raise for an index that is out of range. The flow's outputs need only have `values`."""
    for step in flow.steps:
        if step.name in ("gather", "scatter-add", "dynamic_slice"):
            _check_index(flow, step, sources)


def _check_gaps(flow: Flow, data: Data, arguments: Mapping[Slot, str]) -> None:
    """A missing value may reach a term only as a row left out, or if the model tests for it."""
    gaps = {name: where for name in data if (where := describe_gaps(name, data[name]))}
    if not gaps:
        return
    run = flow.outputs
    masked = [
        run.inspection.usable[name]
        for name, term in run.observations.items()
        if term.where is not None or term.weights is not None
    ]
    sources = flow.sources({**arguments, **dict.fromkeys(masked, "")})
    used = {name for slot in _density_slots(flow) for name in sources[slot]}
    tested = {
        arguments.get(step.inputs[0])
        for step in flow.steps
        if step.name in ("ne", "is_finite") and len(set(step.inputs)) == 1  # isnan is x != x.
    }
    if faulty := [gaps[name] for name in gaps if name in used - tested]:
        raise DataError(
            f"Values are missing (NaN, None or NA) from {'; '.join(faulty)}. Drop or fill in those "
            "rows. A response may instead be left out, with where= in m.observe."
        )


def _density_slots(flow: Flow) -> list[Slot]:
    return [*flow.outputs.log_priors.values(), *flow.outputs.log_likelihoods.values()]


def _check_observation(flow: Flow, name: str, data: Data, sources: Sources) -> None:
    term, inspection = flow.outputs.observations[name], flow.outputs.inspection
    for role, slot in (("where", term.where), ("censored", term.censored)):
        if _is_known(flow, slot) and (wrong := ~np.isin(flow.evaluate(slot), (0, 1))).any():
            raise DataError(f"{role}= of {name!r} must be true or false; see {list_rows(wrong)}.")
    if _is_known(flow, term.weights):
        weights = flow.evaluate(term.weights)
        if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise DataError(f"weights= of {name!r} cannot be negative; see {list_rows(wrong)}.")
    if _is_known(flow, term.where) and not flow.evaluate(term.where).any():
        raise DataError(f"{name!r} has no rows: where= leaves out every one.")

    slot = inspection.in_support[name]
    if _is_known(flow, slot):
        outside = ~flow.evaluate(slot)
    elif _is_known(flow, term.value) and term.where is None and term.weights is None:
        outside = ~np.isfinite(flow.evaluate(term.value))  # The support moves with a parameter.
    else:
        return
    if outside.any():
        found = flow.evaluate(term.value)[outside] if _is_known(flow, term.value) else np.zeros(0)
        columns = sorted(sources[term.value]) or [n for n in data if describe_gaps(n, data[n])]
        origin = f" (from {list_some(map(repr, columns))})" if set(columns) - {name} else ""
        if np.isnan(found).any():
            raise DataError(
                f"The value of {name!r}{origin} is missing or NaN in {list_rows(outside)}. "
                "Drop those rows, or leave them out with where=."
            )
        support = jax.tree.map(
            lambda slot: flow.evaluate(slot)[()] if _is_known(flow, slot) else np.zeros(1),
            inspection.supports[name],
        )
        raise DataError(
            f"Under {type(term.distribution).__name__}, each value of {name!r}{origin} must be "
            f"{support.description}, but it is {list_some(found.tolist(), 3)} in "
            f"{list_rows(outside)}. Correct the data, or choose a distribution that allows them."
        )


def _is_known(flow: Flow, slot: Slot | None) -> bool:
    return slot is not None and slot not in flow.varying


def _check_index(flow: Flow, step: Step, sources: Sources) -> None:
    """JAX clamps or drops an index that is out of range, where NumPy would raise."""
    settings, shape = step.equation.params, step.equation.invars[0].aval.shape
    slots = step.inputs[1:] if step.name == "dynamic_slice" else step.inputs[1:2]
    if not flow.varying.isdisjoint(slots):
        return
    if step.name == "dynamic_slice":
        sizes, indices = settings["slice_sizes"], dict(enumerate(flow.evaluate(slots)))
    elif step.name == "gather":
        if not _is_default_fill(settings["fill_value"]):
            return  # The user has said what should happen.
        axes, sizes = settings["dimension_numbers"].start_index_map, settings["slice_sizes"]
        indices = dict(zip(axes, np.moveaxis(flow.evaluate(slots[0]), -1, 0), strict=True))
    elif sources[slots[0]] and step.inputs[2] in flow.varying:
        axes, sizes = settings["dimension_numbers"].scatter_dims_to_operand_dims, [1] * len(shape)
        indices = dict(zip(axes, np.moveaxis(flow.evaluate(slots[0]), -1, 0), strict=True))
    else:
        return
    for axis, index in indices.items():
        if (wrong := (index < 0) | (index > shape[axis] - sizes[axis])).any():
            values = {slot: name for name, slot in flow.outputs.values.items()}
            indexed = step.inputs[2 if step.name == "scatter-add" else 0]
            array = sorted(flow.sources(values)[indexed] or sources[indexed])
            column = sorted(frozenset().union(*(sources[slot] for slot in slots)))
            worst = index[wrong].flat[0]
            raise ShapeError(
                f"The index {worst if worst > 0 else worst - shape[axis]}"
                + (f" (from {list_some(map(repr, column))}, {list_rows(wrong)})" if column else "")
                + " is out of range for an array"
                + (f" made from {list_some(map(repr, array))}" if array else "")
                + ", whose "
                f"{shape[axis]} entries are numbered 0 to {shape[axis] - 1}. For codes that "
                "count from 1, subtract 1, or use pj.groups(column) and its .codes."
            )


def _is_default_fill(value: Any) -> bool:
    return value is None or bool(np.isnan(value)) or value == np.iinfo(np.int64).min


def _check_label_order(flow: Flow, sources: Sources) -> None:
    """With one row a group it is easy to forget `.codes`, and so to mislabel every estimate."""
    used = {name for slot in _density_slots(flow) for name in sources[slot]}
    for name, slot in flow.outputs.inspection.codes.items():
        if slot in flow.bound and flow.outputs.log_likelihoods and used.isdisjoint(sources[slot]):
            codes, (column,) = flow.evaluate(slot), sources[slot]
            if len(np.unique(codes)) == len(codes) and np.any(np.diff(codes) < 0):
                raise ModelError(
                    f"{name!r} is in the sorted order of the labels of {column!r}, which is not "
                    f"the order of the rows. Write {name}[{column}.codes] to line the two up."
                )


def find_jumps(flow: Flow, layout: Layout) -> tuple[Problem, ...]:
    """The problem of parameters that the observed terms see only in steps, as a change point."""
    marks, run = layout.marks(flow.free), flow.outputs
    felt, sloped = (
        {name for term in run.observations for name in sources[run.log_likelihoods[term]]}
        for sources in (flow.sources(marks), flow.sources(marks, smooth=True))
    )
    names = tuple(name for name in layout.names if name in felt - sloped)
    message = (
        f"The likelihood depends on {list_some(names)} only through a comparison or rounding, so "
        "it jumps, and no gradient leads to better values. Smooth the step (jax.nn.sigmoid), "
        'compare fits of model.fix at each candidate value, or sample with method="metropolis".'
    )
    return (Problem("jumps", names, message),) if names else ()
