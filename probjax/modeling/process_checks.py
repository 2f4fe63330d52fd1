"""Faults in a process's hyperparameters, and fitted ones at which its basis is too poor."""

from collections.abc import Mapping
from typing import cast

import jax
import numpy as np

from probjax.modeling.left_out import left_out_rows
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.modeling.target import Value
from probjax.processes.base import Points
from probjax.processes.coordinates import Measured, measure
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError
from probjax.runtime.problems import Problem, warn

_STRETCHED = 1.2  # The range of all the points, over that of the rows that count.


def check_processes(structure: Structure, values: Mapping[str, np.ndarray]) -> None:
    """Raise for a hyperparameter that is invalid, as far as these parameters' values decide it."""
    for name, reading in structure.slots.inspection.processes.items():
        kind = type(reading.process).__name__
        for condition, slot in reading.requirements.items():
            is_met = _evaluate(structure, slot, values)
            if is_met is not None and not is_met.all():
                raise ModelError(f"The {kind} of {name!r} is invalid: {condition}.")
        _check_axes(structure, name)
        if doubt := reading.process._doubt(structure.placings[name].domain):
            warn(f"The {kind} of {name!r} {doubt}.")
        if structure.placings[name].domain.labels is None:
            _warn_of_a_stretched_basis(structure, name)


def find_poor_bases(structure: Structure, draws: Mapping[str, np.ndarray]) -> tuple[Problem, ...]:
    """The problems at the median of some draws of the parameters, of shape (..., *own shape)."""
    problems = []
    for name, reading in structure.slots.inspection.processes.items():
        domain = structure.placings[name].domain
        if domain.labels is not None:
            continue
        needed = _parameters_behind(structure, reading.process) & draws.keys()
        typical = {
            q.name: np.median(np.reshape(draws[q.name], (-1, *q.shape)), axis=0)
            for q in structure.target.layout.parameters
            if q.name in needed
        }
        process = _evaluate(structure, reading.process, typical)
        if process is not None and (cause := process._shortfall(domain)):
            message = f"The basis of {name!r} is too poor: {cause}."
            problems.append(Problem("poor_approximation", (name,), message))
    return tuple(problems)


def _parameters_behind(structure: Structure, slots: Value) -> set[str]:
    names = structure.target.layout.names
    sources = structure.flow.sources({structure.slot(name): name for name in names})
    return set[str]().union(*(sources[slot] for slot in jax.tree.leaves(slots)))


def _evaluate(structure: Structure, slots: Value, values: Mapping[str, np.ndarray]) -> Value:
    """A pytree of slots at some parameters' values; None if it needs others."""
    if not _parameters_behind(structure, slots) <= values.keys():
        return None
    given: dict[Slot, np.ndarray] = {structure.slot(name): x for name, x in values.items()}
    with np.errstate(all="ignore"):
        return structure.program.evaluate(slots, known={**structure.from_numpy, **given})


def _warn_of_a_stretched_basis(structure: Structure, name: str) -> None:
    """A basis is laid over every row's point, before any term says which rows it leaves out."""
    placing, reading = structure.placings[name], structure.slots.inspection.processes[name]
    masks, graph = left_out_rows(structure), structure.axes.graph
    readers = [site.name for site in structure.having(Role.OBSERVED)]
    readers = [n for n in readers if graph.of(structure.slot(n))[:1] == graph.of(reading.output)]
    if not readers or not masks.keys() >= set(readers):
        return
    count = structure.flow.size(reading.output)
    is_used = ~np.all([masks[n].reshape(count, -1).all(axis=1) for n in readers], axis=0)
    at = Points(structure.evaluate(reading.at), placing.labels, name)
    points = measure(at, cast(Measured, placing.domain).calendar)
    if is_used.any() and np.any(np.ptp(points, 0) > _STRETCHED * np.ptp(points[is_used], 0)):
        warn(
            f"The basis of {name!r} is spread over rows that where= or weights= leave out, far "
            "beyond the others, so it is coarse where the data are. Drop those rows, and predict "
            "them afterwards."
        )


def _check_axes(structure: Structure, name: str) -> None:
    """An array with an entry for each copy or row would pass for lags, whatever its length."""
    axes, process = structure.axes, structure.slots.inspection.processes[name].process
    for slot in jax.tree.leaves(process._by_lag_or_axis()):
        for axis in axes.graph.of(slot)[-1:]:
            if axes.graph.size(axis) > 1 and (axis in axes.levels or axis in axes.rows):
                raise ModelError(
                    f"The {type(process).__name__} of {name!r} is given an array with an entry for "
                    "each group or row, where it takes one for each lag or column. For an AR "
                    "coefficient in each copy, write phi[:, None]. Copies share one kernel."
                )
