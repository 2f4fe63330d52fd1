"""Under `local_rows=`, give each column the labels of all processes, in the order of one table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from probjax.modeling.columns import columns_of, with_values
from probjax.modeling.fixing import refixed
from probjax.modeling.groups import Groups, Order, relabel
from probjax.modeling.labels import Labels, warn_of_lookalikes
from probjax.modeling.record import AnyModel, ModelRecord
from probjax.runtime.cluster import exchange
from probjax.runtime.devices import Place
from probjax.runtime.errors import DataError, list_some


def common_labels(columns: Mapping[str, Groups], place: Place) -> dict[str, Labels]:
    """For each of these columns whose labels differ among the processes, all of them."""
    own = {name: (column.labels, column._order) for name, column in columns.items()}
    found = exchange(place, own)
    common = {}
    for name in dict.fromkeys(name for one in found for name in one):
        if not all(name in one for one in found):
            raise DataError(f"{name!r} holds labels in some processes, but not in others.")
        lists, orders = zip(*(one[name] for one in found), strict=True)
        if len(set(lists)) > 1:
            common[name] = merged_labels(name, lists, [o and Order(*o) for o in orders])
    return common


def labelled_columns(model: ModelRecord) -> dict[str, Groups]:
    """The `Groups` in a model's data, by name."""
    return {column.name: column.value for column in columns_of(model.data) if column.is_labels}


def with_labels(model: AnyModel, labels: Mapping[str, Labels]) -> AnyModel:
    """The model, with the named columns coded by these labels."""
    columns = [c for c in columns_of(model.data) if c.is_labels and c.name in labels]
    recoded = {column.path: relabel(column.value, labels[column.name]) for column in columns}
    return refixed(replace(model, data=with_values(model.data, recoded))) if recoded else model


def merged_labels(name: str, lists: Sequence[Labels], orders: Sequence[Order | None]) -> Labels:
    """All the labels. Their order may matter to the model, so it is an error if that is unknown."""
    longest = max(lists, key=len)
    if all(_is_subsequence(labels, longest) for labels in lists):
        return longest
    known = [order for order in orders if order is not None]
    if len(known) < len(orders) or len({order.rule for order in known}) > 1:
        raise DataError(
            f"{name!r} has other labels in each process, in an order of their own, so the order of "
            "them all is unknown. In each process, give them all: pj.groups(column, labels=...)."
        )
    pairs = zip(lists, known, strict=True)
    keys = {label: key for own, order in pairs for label, key in zip(own, order.keys, strict=True)}
    try:
        merged = tuple(sorted(keys, key=keys.__getitem__))
    except TypeError:
        firsts = list_some(repr(labels[0]) for labels in lists)
        raise DataError(
            f"The processes hold labels of different types in {name!r}, such as {firsts}. Read the "
            "column with the same type in each."
        ) from None
    warn_of_lookalikes(name, merged)
    return merged


def _is_subsequence(labels: Labels, among: Labels) -> bool:
    rest = iter(among)
    return all(label in rest for label in labels)
