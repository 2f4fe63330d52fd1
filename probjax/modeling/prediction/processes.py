"""Which processes are read at other points than the fitted ones."""

from collections.abc import Collection

import numpy as np

from probjax.modeling.labels import Labels
from probjax.modeling.prediction.changes import Changes
from probjax.modeling.structure import Structure
from probjax.program.flow import Slot

Moved = dict[str, Labels | None]  # For each such process, the labels of its `at`, if it has any.


def moved_processes(fitted: Structure, base: Structure, changes: Changes, redraw: bool) -> Moved:
    """Those whose points or copies may differ under the changes, or under `base`'s settings."""
    readings = base.slots.inspection.processes
    if not readings:
        return {}
    graph = base.axes.graph
    changed = base.flow.downstream(base.columns[column] for column in changes.columns)
    changed |= _drawn_responses(base, redraw)
    moved = {}
    for name, reading in readings.items():
        is_new = not changed.isdisjoint([reading.at, reading.copy])
        is_resized = not changes.sizes.keys().isdisjoint(graph.of(reading.output))
        if is_new or is_resized or not _has_the_same_points(fitted, base, name):
            moved[name] = _labels(base, changes, name)
    return moved


def every_process(structure: Structure) -> Moved:
    """For a model that has been traced on the new data."""
    return {name: placing.labels for name, placing in structure.placings.items()}


def at_drawn_responses(structure: Structure) -> Moved:
    """Those whose points a simulation would draw."""
    drawn = _drawn_responses(structure, redraw=True)
    readings = structure.slots.inspection.processes
    return {name: None for name, reading in readings.items() if reading.at in drawn}


def _drawn_responses(structure: Structure, redraw: bool) -> frozenset[Slot]:
    responses: Collection[Slot] = structure.slots.inspection.responses.values() if redraw else ()
    return structure.flow.downstream(responses)


def _has_the_same_points(fitted: Structure, base: Structure, name: str) -> bool:
    if base is fitted or name not in fitted.placings:
        return True
    points = (s.evaluate(s.slots.inspection.processes[name].at) for s in (fitted, base))
    return np.array_equal(*points) and fitted.placings[name].labels == base.placings[name].labels


def _labels(base: Structure, changes: Changes, name: str) -> Labels | None:
    own = base.placings[name].labels
    for column in base.columns_behind(base.slots.inspection.processes[name].at):
        if column.is_labels and column.value.labels == own:
            return changes.labels.get(base.axes.levels_of(column), own)
    return own
