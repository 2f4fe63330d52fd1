"""New values for the arguments that have no entry for each row or group, such as a power or knots.

These change the function itself. So it is traced again, with them and with the fitted rows.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from probjax.modeling.analysis import analyse
from probjax.modeling.columns import Column, Path, name_of, value_at, with_values
from probjax.modeling.data import Matrix
from probjax.modeling.groups import Groups, relabel
from probjax.modeling.identity import Origin
from probjax.modeling.labels import unseen_among
from probjax.modeling.prediction.given import Entry, Given
from probjax.modeling.structure import Structure
from probjax.runtime.errors import DataError, ModelError, ShapeError
from probjax.runtime.problems import warn


def with_settings(origin: Origin, fitted: Structure, given: Given) -> Structure:
    """The fitted model, with any such values, and with floats where new rows need them."""
    columns = {column.path: column for column in fitted.columns}
    counts = _row_counts(fitted, given)
    settings = {}
    floats = []
    for path, entry in given.items():
        column = columns.get(path)
        before = value_at(fitted.model.data, path)
        if column is not None and column.shape and not is_setting(fitted, column):
            if _needs_floats(column, entry):
                settings[path] = column.holding(column.array.astype(float))
                floats.append(path)
        elif not _is_same(value := _setting(fitted, column, before, entry, counts), before):
            settings[path] = value
    if not settings:
        return fitted
    origin.require_unchanged()

    def traced(settings: dict[Path, Any]) -> Structure:
        data = with_values(fitted.model.data, settings)
        return analyse(replace(fitted.model, data=data), floats, fitted) if settings else fitted

    sizes = [path for path in settings if _is_row_count(fitted, path, settings[path], counts)]
    try:
        structure = traced(settings)
    except (DataError, ModelError):
        if not sizes:
            raise
        # They give arrays their shapes, which the plan resizes by itself.
        return traced({path: value for path, value in settings.items() if path not in sizes})
    for path in sizes:
        warn(
            f"{name_of(path)!r} was the number of fitted rows, and is now that of the new ones. "
            "Sums across rows keep their fitted values, so if it divides one, leave it out."
        )
    for column in structure.columns:
        if column.path in settings and column.shape and is_setting(structure, column):
            _warn_if_summarised(structure, column)
    return structure


def is_setting(structure: Structure, column: Column) -> bool:
    """Whether the model reads an array that has an entry for neither each row nor each group."""
    axes = structure.axes
    is_used = axes.is_used(column) or column in structure.escaped_columns
    return is_used and not axes.has_rows(column) and axes.of(column)[0] not in axes.levels


def _row_counts(structure: Structure, given: Given) -> dict[int, int]:
    """For each number of new rows, that of the fitted rows that they replace."""
    rows = (c for c in structure.columns if c.path in given and structure.axes.has_rows(c))
    return {given[c.path].shape[0]: c.shape[0] for c in rows if given[c.path].shape}


def _setting(
    structure: Structure, column: Column | None, before: Any, entry: Entry, counts: dict[int, int]
) -> Any:
    """The value to trace with."""
    value = entry.value
    has_new_rows = bool(entry.shape) and entry.shape[0] in counts
    if column is None or not column.shape:
        if not (has_new_rows and isinstance(value, np.ndarray)):
            return value
        shape = (counts[entry.shape[0]], *entry.shape[1:])
        if isinstance(before, int | float):  # One value for all the fitted rows.
            return np.full(shape, before, np.result_type(before, value))
        return np.resize(value, shape) if before is None and entry.shape != shape else value
    if value is None:
        return before
    if isinstance(value, Groups):
        value = Groups(np.broadcast_to(value.codes, entry.shape or column.shape), value.labels)
        labels = (*before.labels, *unseen_among(value.labels, before.labels, column.name))
        return Groups(relabel(value, labels).codes, labels, before.name)
    if isinstance(before, Matrix) and entry.shape[1:] not in ((), column.shape[1:]):
        raise ShapeError(f"{column.name!r} has shape {entry.shape}, not {column.shape}.")
    value = column.holding(value if entry.shape else np.full(column.shape, value))
    is_looked_up = structure.axes.of(column)[0] in structure.axes.looked_up
    if is_looked_up and not entry.by_keyword and has_new_rows and not _is_same(value, before):
        raise DataError(
            f"The model picks entries of {column.name!r} by number, so it cannot be a column of "
            "the new rows. Leave it out of the table, or give the whole of it by keyword."
        )
    return value


def _needs_floats(column: Column, entry: Entry) -> bool:
    """Whether new values do not fit the integers, or the booleans, that a column was fitted as."""
    if column.is_labels or entry.value is None or column.array.dtype.kind == "f":
        return False
    with np.errstate(invalid="ignore"):
        return not np.array_equal(entry.value.astype(column.array.dtype), entry.value)


def _is_row_count(structure: Structure, path: Path, value: Any, counts: dict[int, int]) -> bool:
    before = value_at(structure.model.data, path)
    return type(value) is int and type(before) is int and counts.get(value) == before


def _is_same(one: Any, other: Any) -> bool:
    leaves, structure = jax.tree.flatten(one)
    others, other_structure = jax.tree.flatten(other)
    return structure == other_structure and all(map(np.array_equal, leaves, others))  # type: ignore[operator]


def _warn_if_summarised(structure: Structure, column: Column) -> None:
    flow, graph = structure.flow, structure.axes.graph
    reached = flow.downstream([structure.columns[column]]) & structure.relevant
    summarises = any(
        structure.is_known(step.outputs[0])
        and flow.size(step.outputs[0]) < column.array.size
        and structure.axes.of(column)[0] in graph.crossing(step).read
        and step.name.startswith("reduce")
        for step in flow.steps
        if not reached.isdisjoint(step.outputs)
    )
    if summarises or column in structure.escaped_columns:
        warn(
            f"{column.name!r} is not known to have an entry for each row or group, so whatever the "
            "model computes across its entries, such as a mean, now comes from the new ones."
        )
