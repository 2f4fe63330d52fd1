"""Read `by=` of `pj.loo`: the group of each row of each likelihood term."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probjax.assess.folds import at_fitted_rows
from probjax.modeling.encoded import Encoded
from probjax.modeling.groups import Groups, groups
from probjax.modeling.labels import Labels
from probjax.modeling.structure import Structure
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError, ModelError, ShapeError, require_known

Column = str | Groups | UserArray
By = Column | Mapping[str, Column]

NO_GROUP = -1  # The code of a row that is left out.


@dataclass(frozen=True, eq=False)
class Partition:
    """How rows are grouped, whatever the groups are called, as a file keeps it.

    Attributes:
        digest: Of the rows' groups, numbered in order of appearance.
        order: The groups in that order.
    """

    digest: str
    order: np.ndarray


class Grouping(NamedTuple):
    """Row `i` of a term is in the group `labels[codes[term][i]]`. Every group has some row."""

    labels: Labels
    codes: dict[str, np.ndarray]

    @property
    def partition(self) -> Partition:
        codes = np.concatenate([own[own != NO_GROUP] for own in self.codes.values()])
        order = np.argsort(np.unique(codes, return_index=True)[1])
        numbers = np.argsort(order)[codes].astype("<i8")
        return Partition(hashlib.sha256(numbers.tobytes()).hexdigest(), order)


def read_grouping(structure: Structure, by: By, frequencies: Mapping[str, np.ndarray]) -> Grouping:
    """`frequencies` are those of the rows of each term that is to be predicted."""
    names = list(frequencies)
    columns = by if isinstance(by, Mapping) else dict.fromkeys(names, by)
    require_known(columns, structure.target.layout.likelihoods, "by=")
    places: dict[object, int] = {}
    codes = {}
    for name in names:
        if name not in columns:
            raise DataError(f"by= has no labels for {name!r}. Give some, or choose a term=.")
        found = _groups_of(structure, name, columns[name], isinstance(by, Mapping))
        numbers = np.array([places.setdefault(label, len(places)) for label in found.labels])
        codes[name] = np.where(frequencies[name] > 0, numbers[np.asarray(found.codes)], NO_GROUP)
    used = np.setdiff1d(np.concatenate(list(codes.values())), [NO_GROUP])
    if len(used) < 2:
        raise DataError("by= has only one group with any rows, so none can be left out.")
    labels = list(places)
    codes = {n: np.where(x == NO_GROUP, x, np.searchsorted(used, x)) for n, x in codes.items()}
    return Grouping(tuple(labels[place] for place in used), codes)


def _groups_of(structure: Structure, term: str, column: Column, is_for_term: bool) -> Groups:
    shape = structure.program.shape(structure.slots.log_likelihoods[term])
    if not shape:
        raise ModelError(
            f"{term!r} has one density, and not one a row, so it cannot be split into groups. "
            "Choose the other terms with term=."
        )
    if isinstance(column, str):
        found = _named(structure, column)
        if not is_for_term:
            found = _along_term(structure, term, column, found)
    else:
        found = groups(at_fitted_rows(structure, column), name="by")
    if len(found.codes) != shape[0]:
        raise ShapeError(
            f"by= has {len(found.codes)} labels, but {term!r} has {shape[0]} rows. {_cure(term)}"
        )
    return found


def _named(structure: Structure, name: str) -> Groups:
    model = structure.model
    known = model.function.columns if isinstance(model.function, Encoded) else model.data
    require_known([name], known, "by=")
    return groups(known[name], name=name)


def _along_term(structure: Structure, term: str, name: str, found: Groups) -> Groups:
    """A column's labels for a term, as far as the model says which rows the column has."""
    column = next((own for own in structure.columns if own.path == (name,)), None)
    if column is None or isinstance(structure.model.function, Encoded):
        return found
    axes = structure.axes
    rows = axes.graph.of(structure.slot(term))[0]
    own = axes.of(column)[0]
    if own == rows:
        return found
    if column.is_labels and axes.levels_of(column) == rows:  # The term has a row for each group.
        return Groups(np.arange(len(found)), found.labels, name)
    if _labels_another(structure, own, term):
        raise DataError(
            f"{name!r} labels the rows of another term, and nothing in the model says that those "
            f"of {term!r} are the same. {_cure(term)}"
        )
    return found


def _labels_another(structure: Structure, axis: tuple[int, int], term: str) -> bool:
    others: Sequence[str] = [name for name in structure.target.layout.likelihoods if name != term]
    return any(axis in structure.axes.graph.of(structure.slot(name))[:1] for name in others)


def _cure(term: str) -> str:
    return f"Give each term its own labels, as in by={{{term!r}: column, ...}}, or choose a term=."
