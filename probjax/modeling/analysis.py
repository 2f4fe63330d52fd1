"""From a model to its `Structure`. Each job does this once, in case a global has changed."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import jax
import numpy as np

from probjax.modeling.axes import value_slot
from probjax.modeling.checks import check
from probjax.modeling.columns import Column, Path, with_values
from probjax.modeling.discrete import require_whole
from probjax.modeling.label_checks import relabelled_columns
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.left_out import sparing_left_out_rows
from probjax.modeling.record import ModelRecord
from probjax.modeling.sites import Role, Site
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.modeling.tracing import Domains, trace_model
from probjax.program.core import Program
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError


def analyse(
    model: ModelRecord, floats: Collection[Path] = (), fitted: Structure | None = None
) -> Structure:
    """Trace a model, without checking its data. See `trace_model` for `floats`.

    Its processes keep the domains that they have in the `fitted` one.
    """
    if not isinstance(model, ModelRecord):
        cure = "Call it with its data first" if hasattr(model, "from_table") else "See pj.model"
        raise ModelError(f"Expected a model bound to data, not {type(model).__name__}. {cure}.")
    domains = _domains_of(fitted) if fitted else {}
    structure = _as_traced(model, floats, domains)
    if columns := relabelled_columns(structure):
        relabelled = replace(structure.model, data=with_values(structure.model.data, columns))
        structure = _as_traced(relabelled, floats, domains)
    return sparing_left_out_rows(structure)


def checked_structure(model: ModelRecord, is_share: bool = False) -> Structure:
    """Trace a model that is to be fitted or sampled, and raise for any fault in its data."""
    structure = replace(analyse(model), is_share=True) if is_share else analyse(model)
    check(structure, analyse)
    return structure


def target_of(model: ModelRecord) -> Target:
    """The target of a checked model."""
    return checked_structure(model).target


def with_other_rows(structure: Structure, arrays: Mapping[Column, np.ndarray]) -> Structure:
    """Trace a model again with other arrays in some columns. Nothing reads their entries."""
    values = {column.path: column.holding(array) for column, array in arrays.items()}
    model = replace(structure.model, data=with_values(structure.model.data, values))
    return _as_traced(model, (), _domains_of(structure))


def _domains_of(structure: Structure) -> Domains:
    return {name: placing.domain for name, placing in structure.placings.items()}


def _as_traced(model: ModelRecord, floats: Collection[Path], domains: Domains) -> Structure:
    traced = trace_model(model, floats, domains)
    sites = _with_parents(traced.log.sites, traced.to_read)
    target = Target(traced.to_compile, sites, _lay_out(sites, traced.blocks))
    require_whole(target, model.fixed)
    is_traced = traced.to_compile is traced.to_read
    unobserved = tuple(traced.log.unobserved)
    return Structure(
        model=traced.model,
        target=target,
        program=traced.to_read,
        from_numpy=traced.from_numpy,
        is_traced=is_traced,
        unobserved=unobserved,
        placings=traced.log.placings,
    )


def _with_parents(sites: Mapping[str, Site], program: Program) -> tuple[Site, ...]:
    run = program.outputs
    returning = (Role.PARAMETER, Role.FIXED, Role.DERIVED)
    marks = {value_slot(program, s): name for name, s in sites.items() if s.role in returning}
    marks |= {slot: name for name, slot in run.inspection.responses.items()}
    marks |= {reading.output: name for name, reading in run.inspection.processes.items()}
    sources = program.sources(marks)

    def inputs(site: Site) -> list[Slot]:
        if site.role is Role.DERIVED:
            return program.flow.makers[run.values[site.name]].inputs
        if site.role is Role.PARAMETER:
            prior = run.priors[site.name]
            reading = run.inspection.processes.get(site.name)
            return jax.tree.leaves((prior.distribution, prior.support, reading and reading.process))
        return jax.tree.leaves((run.observations | run.inspection.added).get(site.name))

    order = {name: number for number, name in enumerate(sites)}

    def parents(site: Site) -> tuple[str, ...]:
        found = set[str]().union(*(sources[slot] for slot in inputs(site)))
        return tuple(sorted(found, key=order.__getitem__))

    return tuple(replace(site, parents=parents(site)) for site in sites.values())


def _lay_out(sites: tuple[Site, ...], blocks: Mapping[str, jax.ShapeDtypeStruct]) -> Layout:
    parameters = [site for site in sites if site.role is Role.PARAMETER]
    prior_of = [(site.name, (site.name,)) for site in parameters if site.family is not None]
    for site in sites:
        if free := tuple(name for name in site.prior_of if name in blocks):
            prior_of.append((site.name, free))  # type: ignore[arg-type]
    return Layout(
        parameters=tuple(site.quantity for site in parameters),
        blocks=tuple(_block(site.quantity, blocks[site.name].shape) for site in parameters),
        derived=tuple(site.quantity for site in sites if site.role is Role.DERIVED),
        prior_of=tuple(prior_of),
        likelihoods=tuple(s.name for s in sites if s.role in (Role.OBSERVED, Role.LIKELIHOOD)),
    )


def _block(parameter: Quantity, shape: tuple[int, ...]) -> Quantity:
    """A parameter in its unconstrained shape, with its labels if they still fit."""
    labelled = len(parameter.axis_labels)
    if shape[:labelled] == parameter.shape[:labelled]:
        return replace(parameter, shape=shape)
    return Quantity(parameter.name, shape)
