"""Line new data up with a model's axes: which rows are new, and which labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from probjax.modeling.columns import Column, array_of
from probjax.modeling.groups import Groups, by_group
from probjax.modeling.labels import UNSEEN, Labels, places_of, unseen_among
from probjax.modeling.prediction.given import Entry, Given
from probjax.modeling.prediction.settings import is_setting
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.axes import Axis
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_some

Entries = Mapping[Column, Entry]


@dataclass(frozen=True)
class Changes:
    """How the data of a prediction differ from the fitted ones.

    Attributes:
        arrays: The new value of each column that has one. Codes are those of `labels`.
        lacking: For each column that should have one, what to tell a user who needs it.
        sizes: Of the axes that are `fresh`, or have more `labels`.
        fresh: The axes whose rows are new. Others keep their rows, though these may be altered.
        labels: For each axis with unseen labels, the fitted ones and then those.
        present: For each axis with labels in the new data, where these are among all.
        keywords: The columns that were given by keyword.
    """

    arrays: Mapping[Column, np.ndarray] = field(default_factory=dict)
    lacking: Mapping[Column, str] = field(default_factory=dict)
    sizes: Mapping[Axis, int] = field(default_factory=dict)
    fresh: frozenset[Axis] = frozenset()
    labels: Mapping[Axis, Labels] = field(default_factory=dict)
    present: Mapping[Axis, np.ndarray] = field(default_factory=dict)
    keywords: frozenset[Column] = frozenset()

    @property
    def columns(self) -> list[Column]:
        """Those that no longer have their fitted values."""
        return [*self.arrays, *self.lacking]


def line_up(structure: Structure, given: Given) -> Changes:
    """The changes that these values make to the columns with an entry for each row or group."""
    if not given:
        return Changes()
    axes = structure.axes
    entries = {
        column: given[column.path]
        for column in structure.columns
        if column.path in given and column.shape and not is_setting(structure, column)
    }
    withheld = {column for column, entry in entries.items() if entry.value is None}
    entries = {column: entry for column, entry in entries.items() if column not in withheld}
    rows = {column: entry for column, entry in entries.items() if axes.has_rows(column)}
    grouped = {c: e for c, e in entries.items() if c not in rows and axes.of(c)[0] in axes.levels}
    labels, present = _labels(structure, rows | grouped)
    extended = {axis: own for axis, own in labels.items() if own != axes.levels[axis].labels}
    fresh = _fresh_sizes(structure, rows) if rows else _sizes_of_unused(structure, entries, grouped)
    sizes = fresh | {axis: len(own) for axis, own in extended.items()}

    def numbers(column: Column) -> np.ndarray:
        value = entries[column].value
        if isinstance(value, Groups):
            return np.asarray(places_of(value.labels, labels[axes.levels_of(column)])[value.codes])
        return value

    arrays = {column: _for_rows(structure, column, numbers(column), sizes) for column in rows}
    _check_rows_that_are_levels(structure, rows, arrays)
    for column, entry in grouped.items():
        axis = axes.of(column)[0]
        keys = [e.value for c, e in entries.items() if c.is_labels and axes.levels_of(c) == axis]
        own = labels.get(axis, axes.levels[axis].labels)
        arrays[column] = _for_groups(column, entry, numbers(column), keys, own)
    arrays = {c: x.astype(structure.flow.dtypes[structure.columns[c]]) for c, x in arrays.items()}
    needed = [c for c in structure.columns if sizes.keys() & set(axes.of(c))]
    needed += following_columns(structure, fresh)
    lacking = {c: _asking_for(structure, c) for c in [*withheld, *needed] if c not in arrays}
    differing = {
        column: array
        for column, array in arrays.items()
        if sizes.keys() & set(axes.of(column)) or not np.array_equal(array, column.array)
    }
    keywords = frozenset(column for column in arrays if entries[column].by_keyword)
    return Changes(differing, lacking, sizes, frozenset(fresh), extended, present, keywords)


def following_columns(structure: Structure, rows: Collection[Axis]) -> list[Column]:
    """Columns on another axis than these rows, which is made from them, as by a lag or a sort.

    A reshape also merges other axes with the rows, so a predictor counts only if it is as long.
    """
    axes = structure.axes
    made = axes.series_of(rows).difference(rows) if rows else frozenset()
    lengths = set(map(axes.graph.size, rows))
    return [
        column
        for column in structure.columns
        if column.shape and axes.of(column)[0] in made
        if column in structure.response_columns or column.shape[0] in lengths
    ]


def _labels(
    structure: Structure, entries: Entries
) -> tuple[dict[Axis, Labels], dict[Axis, np.ndarray]]:
    """For each axis whose codes are given: all its labels, and the places of those given."""
    labels = {}
    present = {}
    for axis, levels in structure.axes.levels.items():
        if columns := [column for column in levels.columns if column in entries]:
            own = [label for column in columns for label in entries[column].value.labels]
            labels[axis] = (*levels.labels, *unseen_among(own, levels.labels, columns[0].name))
            present[axis] = places_of(dict.fromkeys(own), labels[axis])
    return labels, present


def _fresh_sizes(structure: Structure, rows: Entries) -> dict[Axis, int]:
    """A table's rows are new, and so are a keyword's if their number differs."""
    axes = structure.axes
    parameters = structure.having(Role.PARAMETER, Role.FIXED)
    in_parameters = axes.graph.among(structure.slot(site.name) for site in parameters)
    sizes: dict[Axis, int] = {}
    fresh = set()
    for column, entry in rows.items():
        own = axes.of(column)
        for axis, size, before in zip(own, entry.shape, column.shape, strict=False):
            may_change = axis == own[0] or (axis in axes.rows and axis not in in_parameters)
            if size != before and not may_change:
                raise ShapeError(
                    f"{column.name!r} has shape {entry.shape}, but was fitted with {column.shape}."
                )
            if sizes.setdefault(axis, size) != size:
                raise ShapeError(
                    f"{column.name!r} has {size} rows, but other new data have {sizes[axis]}."
                )
            if size != before or (entry.in_table and axis == own[0]):
                fresh.add(axis)
    return {axis: sizes[axis] for axis in fresh - axes.levels.keys()}


def _sizes_of_unused(structure: Structure, entries: Entries, grouped: Entries) -> dict[Axis, int]:
    """Columns that the model never reads can still say how many rows are wanted."""
    axes = structure.axes
    return {
        axis: entry.shape[0]
        for column, entry in entries.items()
        if column not in grouped and entry.shape
        if entry.in_table or entry.shape != column.shape
        for axis in axes.term_axes - axes.levels.keys()
        if axes.graph.size(axis) == column.shape[0]
    }


def _for_rows(
    structure: Structure, column: Column, values: np.ndarray, sizes: Mapping[Axis, int]
) -> np.ndarray:
    if values.ndim:
        return values
    own = zip(structure.axes.of(column), column.shape, strict=True)
    return np.full([sizes.get(axis, size) for axis, size in own], values)


def _check_rows_that_are_levels(
    structure: Structure, rows: Entries, arrays: Mapping[Column, np.ndarray]
) -> None:
    """With one row a group, in order, a model works without `.codes`; on other rows it does not."""
    axes = structure.axes
    for column, entry in rows.items():
        if (axis := axes.of(column)[0]) not in axes.levels:
            continue
        key = next(c for c in axes.levels[axis].columns if axes.of(c)[0] == axis)
        if key not in arrays:
            if entry.in_table or len(arrays[column]) != column.shape[0]:
                raise DataError(_asking_for(structure, key))
            continue
        unseen = np.arange(key.shape[0], max(key.shape[0], arrays[key].max() + 1))
        if not np.array_equal(arrays[key], np.concatenate([key.array, unseen])):
            raise ModelError(
                f"The model takes the rows of {key.name!r} to be its groups, in order, so it "
                "cannot tell which group a new row is in. Index each parameter over "
                f"{key.name!r} with {key.name}.codes."
            )


def _for_groups(
    column: Column, entry: Entry, values: np.ndarray, keys: list[Groups], labels: Labels
) -> np.ndarray:
    """A column with an entry for each of `labels`. `keys` are the new data's codes for them."""
    if values.ndim and values.shape[1:] != column.shape[1:]:
        raise ShapeError(
            f"{column.name!r} has shape {values.shape}, but was fitted with {column.shape}."
        )
    places, values = _placed(column, entry, values, keys, labels)
    is_known = np.arange(len(labels)) < column.shape[0]
    is_known[places] = True
    if not is_known.all():
        absent = (repr(labels[place]) for place in np.flatnonzero(~is_known))
        raise DataError(f"{column.name!r} has no value for the new labels {list_some(absent)}.")
    merged = np.resize(array_of(column.value), (len(labels), *column.shape[1:]))
    merged[places] = values
    return merged


def _placed(
    column: Column, entry: Entry, values: np.ndarray, keys: list[Groups], labels: Labels
) -> tuple[np.ndarray, np.ndarray]:
    """The places, among `labels`, of the groups that have a value; and those values."""
    if not values.ndim:
        return np.arange(len(labels)), values
    by_row = [key for key in keys if np.shape(key.codes) in ((), values.shape[:1])]
    index = entry.labels
    # Beside a column of labels, an index of integers is that of the table they were both cut from.
    if index is not None and not (by_row and index.dtype.kind == "i"):
        places = places_of(index.tolist(), labels)
        if index.is_unique and (places != UNSEEN).all():
            return places, values
        if not by_row:
            raise DataError(
                f"{column.name!r} has the labels {list_some(map(repr, index))}, but needs each "
                f"once, from {list_some(map(repr, labels))}."
            )
    if len(keys) == 1 and by_row and (np.ndim(keys[0].codes) or len(values) != len(labels)):
        key = Groups(np.broadcast_to(keys[0].codes, len(values)), keys[0].labels, keys[0].name)
        used = np.unique(key.codes)
        return places_of(key.labels, labels)[used], by_group(key, values)[used]
    if len(keys) == 1 and len(values) == len(keys[0]):
        return places_of(keys[0].labels, labels), values
    if len(values) in (len(labels), column.shape[0]) and (entry.by_keyword or not by_row):
        return np.arange(len(values)), values
    raise ShapeError(
        f"{column.name!r} holds a value for each group, and its {len(values)} new ones cannot be "
        "matched with groups. Give one for each new row, beside one column of labels, or give a "
        "Series or a dict by label as a keyword."
    )


def _asking_for(structure: Structure, column: Column) -> str:
    name, axes = column.name, structure.axes
    if not axes.has_rows(column) and (levels := axes.levels.get(axes.of(column)[0])):
        return (
            f"{levels.columns[0].name!r} has new labels, but {name!r} has a value for the fitted "
            f"groups only. Give {name!r} too, with a value for each new row."
        )
    return (
        f"The new data have no {name!r}, which the model needs for each row. "
        f"Add it as a column of the table, or give {column.path[0]}= by keyword."
    )
