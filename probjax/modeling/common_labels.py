"""Give each column of labels those of every process, in the order that one process would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from probjax.modeling.columns import columns_of, with_values
from probjax.modeling.groups import groups, relabel
from probjax.modeling.labels import Labels
from probjax.modeling.record import ModelRecord
from probjax.runtime.cluster import exchange
from probjax.runtime.devices import Place
from probjax.runtime.errors import DataError, list_some

AnyModel = TypeVar("AnyModel", bound=ModelRecord)


def common_labels(model: ModelRecord, place: Place) -> dict[str, Labels]:
    """For each column whose labels differ among the processes, all of them."""
    columns = [column for column in columns_of(model.data) if column.is_labels]
    own = {column.name: (column.value.labels, column.value._is_sorted) for column in columns}
    found = exchange(place, own)
    common = {}
    for name in dict.fromkeys(name for one in found for name in one):
        if not all(name in one for one in found):
            raise DataError(f"{name!r} holds labels in some processes, but not in others.")
        lists, are_sorted = zip(*(one[name] for one in found), strict=True)
        if len(set(lists)) > 1:
            common[name] = merged_labels(name, lists, all(are_sorted))
    return common


def with_labels(model: AnyModel, labels: Mapping[str, Labels]) -> AnyModel:
    """The model, with the named columns coded by these labels."""
    columns = [c for c in columns_of(model.data) if c.is_labels and c.name in labels]
    recoded = {column.path: relabel(column.value, labels[column.name]) for column in columns}
    return replace(model, data=with_values(model.data, recoded)) if recoded else model


def merged_labels(name: str, lists: Sequence[Labels], are_sorted: bool) -> Labels:
    """The order may matter to the model, so one that the user chose is never guessed at."""
    longest = max(lists, key=len)
    if all(_is_subsequence(labels, longest) for labels in lists):
        return longest
    everything = np.fromiter((label for labels in lists for label in labels), object)
    kinds = {tuple(sorted({isinstance(label, str) for label in labels})) for labels in lists}
    if len(kinds) > 1:
        firsts = list_some(repr(labels[0]) for labels in lists)
        raise DataError(
            f"{name!r} holds text in only some of the processes, whose first labels are {firsts}. "
            "Read the column with the same type in each."
        )
    if not are_sorted:
        raise DataError(
            f"{name!r} has other labels in each process, in an order of their own, so the order of "
            "them all is unknown. In each process, give them all: pj.groups(column, labels=...)."
        )
    return groups(everything, name=name).labels


def _is_subsequence(labels: Labels, among: Labels) -> bool:
    rest = iter(among)
    return all(label in rest for label in labels)
