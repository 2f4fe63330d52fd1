"""Make sure that codes, and arrays paired entry for entry, mean the same labels on both sides."""

import itertools
from collections.abc import Iterator

import numpy as np

from probjax.modeling.axes import Mismatch
from probjax.modeling.columns import Column, Path
from probjax.modeling.data import Matrix
from probjax.modeling.groups import Groups, relabel
from probjax.modeling.labels import UNSEEN, Labels, places_of
from probjax.modeling.sites import Role, Site
from probjax.modeling.structure import Structure
from probjax.runtime.errors import ModelError, list_some
from probjax.runtime.problems import warn


def relabelled_columns(structure: Structure) -> dict[Path, Groups]:
    """The columns whose codes index an axis with other labels, coded by those labels instead."""
    if not any(column.is_labels for column in structure.columns):
        return {}
    relabelled: dict[Path, Groups] = {}
    for mismatch in structure.axes.mismatches:
        column = mismatch.column
        absent = places_of(column.value.labels, mismatch.labels) == UNSEEN
        is_renamed = mismatch.listed and len(mismatch.labels) == len(absent) and absent.any()
        if absent.all() or is_renamed or _agree_by_position(mismatch):
            continue  # They go by position. `check_labels` warns of that, unless they agree.
        wanted = relabelled.get(column.path, mismatch).labels
        if absent.any() or wanted != mismatch.labels or structure.axes.keeps_its_own_order(column):
            raise _cannot_match(mismatch)
        relabelled[column.path] = relabel(column.value, mismatch.labels)
    return relabelled


def check_labels(structure: Structure) -> None:
    """Refuse estimates that would be mislabelled, and warn of any that might be."""
    if _has_labels(structure):
        _check_codes_are_used(structure)
    warn_of_pairings(structure)


def warn_of_pairings(structure: Structure) -> None:
    """Warn wherever entries with different labels are paired by position."""
    if _has_labels(structure):
        for message in dict.fromkeys(_pairings_by_position(structure)):
            warn(message)


def _has_labels(structure: Structure) -> bool:
    in_data = any(column.is_labels for column in structure.columns)
    return in_data or any(site.dimensions for site in structure.sites.values())


def _agree_by_position(mismatch: Mismatch) -> bool:
    """Whether the column's labels are the first of the others, as they are or as text."""
    own = mismatch.column.value.labels
    return list(map(str, own)) == list(map(str, mismatch.labels[: len(own)]))


def _cannot_match(mismatch: Mismatch) -> ModelError:
    column = mismatch.column
    return ModelError(
        f"The codes of {column.name!r}, whose labels are {_some(column.value.labels)}, index an "
        f"array with the labels of {mismatch.owner!r}: {_some(mismatch.labels)}. Give the columns "
        "the same labels, by passing each to the model as pj.groups(column, labels=all_labels)."
    )


def _pairings_by_position(structure: Structure) -> Iterator[str]:
    axes = structure.axes
    for column, labels, owner, _ in itertools.filterfalse(_agree_by_position, axes.mismatches):
        yield (
            f"The codes of {column.name!r} ({_some(column.value.labels)}) index an array with the "
            f"labels of {owner!r} ({_some(labels)}). They are paired by position."
        )
    for one, other in axes.codes.comparisons:
        if one.value.labels != other.value.labels:
            yield (
                f"The codes of {one.name!r} and {other.name!r} are compared, but their labels "
                "differ. Compare the columns themselves, without .codes."
            )
    for first, second in axes.clashes:
        if _are_confusable(first, second):
            yield (
                f"{first.name!r} and {second.name!r} are paired entry for entry, but their labels "
                "differ, or are in another order. Declare both over the same labels."
            )
    yield from _misordered_tables(structure)
    yield from _unfollowed_codes(structure)


def _unfollowed_codes(structure: Structure) -> Iterator[str]:
    """Codes may pick from a parameter by a way that is not a plain index, as one-hot rows do."""
    axes = structure.axes
    followed = {mismatch.column for mismatch in axes.mismatches}
    for column in (c for c in structure.columns if c.is_labels and c not in followed):
        for site in structure.having(Role.PARAMETER, Role.FIXED):
            labels = site.quantity.axis_labels
            if not any(_are_shifted(column.value.labels, own) for own in labels):
                continue
            if column.value.labels not in labels and _may_pick(structure, column, site):
                yield (
                    f"The codes of {column.name!r} ({_some(column.value.labels)}) seem to pick "
                    f"entries of {site.name!r}, in which the same labels have other places. Give "
                    "both the same, by passing the column as pj.groups(column, labels=all_labels)."
                )


def _are_shifted(own: Labels, others: Labels) -> bool:
    """Whether they look like labels of one kind, in other places. Any two sets of ids overlap."""
    if set(others) < set(own):  # A reference level is left out, so the model must shift the codes.
        return False
    places = places_of(own, others)
    shared = places != UNSEEN
    is_one_kind = shared.all() or not isinstance(own[0], int)
    return bool(is_one_kind and np.any(shared & (places != np.arange(len(own)))))


def _may_pick(structure: Structure, column: Column, site: Site) -> bool:
    axes, flow = structure.axes, structure.flow
    if column in structure.escaped_columns and not axes.is_indexed(column):
        return True
    # What the codes have picked by their own labels is numbers like any others.
    indices = (index for index, mark in axes.codes.indices if mark is column)
    marks = {
        index.step.outputs[0]: "picked"
        for index in indices
        if axes.graph.of(index.step.inputs[0])[index.axis] == axes.levels_of(column)
    }
    comparisons = (step for step in flow.steps if step.name in ("eq", "ne"))
    marks |= {
        step.outputs[0]: "compared" for step in comparisons if len(flow.shapes[step.outputs[0]]) < 2
    }
    marks |= {structure.columns[column]: "codes", structure.slot(site.name): "parameter"}
    sources = flow.sources(marks)
    return any(
        "parameter" in sources[array] and "codes" in sources[index]
        for step in flow.steps
        if step.name in ("gather", "dynamic_slice", "dot_general") and step.outputs[0] not in marks
        for array, index in itertools.permutations(step.inputs, 2)
        if step.name == "dot_general" or array == step.inputs[0]
    )


def _are_confusable(first: Site, second: Site) -> bool:
    """A plain list of quite other labels only renames the entries."""
    dimensions = (*first.dimensions, *second.dimensions)
    labels = [{label for axis in s.dimensions for label in axis.labels} for s in (first, second)]
    return all(axis.groups for axis in dimensions) or not labels[0].isdisjoint(labels[1])


def _misordered_tables(structure: Structure) -> Iterator[str]:
    graph = structure.axes.graph
    for column, slot in structure.columns.items():
        if not isinstance(column.value, Matrix):
            continue
        own = column.value.columns
        for site in structure.having(Role.PARAMETER):
            site_axes = graph.of(structure.slot(site.name))
            for axis, (labels, _) in zip(site_axes, site.dimensions, strict=False):
                if axis == graph.of(slot)[1] and labels != own and set(labels) == set(own):
                    yield (
                        f"{site.name!r} has the labels {_some(labels)}, but is paired by position "
                        f"with the columns {_some(own)}. Declare it over={column.name}.columns."
                    )


def _check_codes_are_used(structure: Structure) -> None:
    """With one row a group it is easy to forget `.codes`, and so to mislabel every estimate."""
    axes = structure.axes
    for site in structure.having(Role.PARAMETER):
        for axis in axes.graph.of(structure.slot(site.name))[: len(site.dimensions)]:
            if axis not in axes.rows or not axes.has_one_row_a_label(axis):
                continue
            for column in axes.levels[axis].columns:
                if axes.of(column)[0] == axis and np.any(np.diff(column.array) < 0):
                    raise ModelError(
                        f"{site.name!r} is in the sorted order of the labels of {column.name!r}, "
                        "which is not the order of the rows. Write "
                        f"{site.name}[{column.name}.codes] to line the two up."
                    )


def _some(labels: Labels) -> str:
    return list_some(map(repr, labels))
