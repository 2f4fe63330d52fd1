"""`Adjacency`: which areas of a map are neighbours, read from any of the usual forms."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Set

import numpy as np
import pandas as pd
from scipy import sparse

from probjax.processes.base import Labels, Static
from probjax.processes.graphs import AreaGraph
from probjax.runtime.arrays import is_table, table_columns
from probjax.runtime.errors import DataError, list_some


class Adjacency(Static):
    """The areas of a map, and which of them are neighbours. `pj.adjacency` makes one.

    Attributes:
        labels: A tuple of the areas' labels, sorted.
        pairs: A list with each pair of neighbours once, as a tuple of two labels.
    """

    def __init__(self, labels: Labels, edges: np.ndarray) -> None:
        self.labels = labels
        self._edges = edges
        super().__init__(edges, np.frombuffer(repr(labels).encode(), np.uint8))

    @property
    def pairs(self) -> list[tuple[Hashable, Hashable]]:
        return [(self.labels[one], self.labels[other]) for one, other in self._edges]

    @functools.cached_property
    def _graph(self) -> AreaGraph:
        return AreaGraph(self._edges, len(self.labels))

    def __repr__(self) -> str:
        return f"Adjacency({len(self.labels)} areas, {len(self._edges)} pairs, {self._digest[:8]})"


def adjacency(
    pairs: Iterable[object] | Adjacency, *, labels: Iterable[Hashable] | None = None
) -> Adjacency:
    """Say which areas of a map are neighbours, for `pj.ICAR` and `pj.BYM2`.

    A pair counts once, however often and whichever way round it is given. An area is never its own
    neighbour.

    Args:
        pairs: The neighbours, in one of three forms. It may be pairs of labels, as a list, an array
            or a data frame of two columns. It may be a dict from each label to a list of its
            neighbours, or to a dict of weights in which 0 marks no neighbour. Or it may be
            a square matrix of 0 and 1, sparse or dense.
            A NetworkX graph, and a libpysal `W` or `Graph`, are read as such a dict.
        labels: For a matrix that has no labels of its own, the area of each row; by default the
            rows are numbered from 0. For the other forms, every area, so that islands can be among
            them; by default the areas are those that `pairs` names.

    Returns:
        The map, with the attributes `labels` and `pairs`. It can be an argument of a model
        function, or a global.

    Raises:
        DataError: If `pairs` has none of these forms; if a label is missing, repeated, or not in
            `labels`; if two labels differ only in case, spaces or type; or if a matrix has weights.

    Examples:
        >>> counties = pj.adjacency({"Kent": ["Surrey"], "Surrey": ["Kent"], "Wight": []})
        >>> counties.labels, counties.pairs
        (('Kent', 'Surrey', 'Wight'), [('Kent', 'Surrey')])
    """
    if isinstance(pairs, Adjacency):
        return adjacency(pairs.pairs, labels=pairs.labels if labels is None else labels)
    if not isinstance(labels, Iterable | None):
        raise DataError(f"labels= must be a list of the areas, not {labels!r}.")
    listed = None if labels is None else _plain(labels)
    pairs = _unwrapped(pairs)
    if isinstance(pairs, Mapping):
        _refuse_matrix_columns(pairs)
        if listed is None:
            _refuse_columns(pairs)
        ends = [(area, other) for area, own in pairs.items() for other in _neighbours(area, own)]
        return _from_pairs([*ends, *((area, area) for area in pairs)], listed)
    if isinstance(pairs, pd.DataFrame) and _is_labelled_matrix(pairs):
        areas = _plain(pairs.index)
        places = {spelling(area): place for place, area in enumerate(_plain(pairs.columns))}
        own = _from_matrix(pairs.to_numpy()[:, [places[spelling(area)] for area in areas]], areas)
        return adjacency(own, labels=listed)
    index = _plain(pairs.index) if isinstance(pairs, pd.DataFrame) else None
    if sparse.issparse(pairs):
        return _from_matrix(pairs, listed)
    if is_table(pairs):
        pairs = zip(*map(_plain, table_columns(pairs).values()), strict=True)
    if not isinstance(pairs, Iterable):
        raise DataError(
            "pj.adjacency takes pairs of labels, a dict from each area to its neighbours, or a "
            f"square matrix of 0 and 1, not {pairs!r}."
        )
    rows = [_as_row(row) for row in pairs]
    if _is_matrix(rows, listed):
        if listed is None and index not in (None, tuple(range(len(rows)))):
            raise DataError(
                "The matrix has other labels on its columns than on its rows. If both are in the "
                "same order, name the areas, as in labels=matrix.index."
            )
        return _from_matrix(np.array(rows), listed)
    if wrong := [row for row in rows if len(row) != 2]:
        raise DataError(
            f"Each pair must be two labels, but one is {wrong[0]!r}. For lists of neighbours, give "
            "a dict from each area to its list."
        )
    return _from_pairs(rows, listed)


def _unwrapped(pairs: Iterable[object]) -> Iterable[object]:
    """The neighbours in a libpysal or NetworkX object, as a mapping or as pairs."""
    if isinstance(pairs, pd.Series):
        raise DataError(
            "A Series may hold pairs, or each area's neighbours. Give series.tolist() for the "
            "first, or series.to_dict() for the second."
        )
    if isinstance(pairs, Set):  # NetworkX's edges are a mapping too, to their attributes.
        return list(pairs)
    inner = (getattr(pairs, name, None) for name in ("neighbors", "adj"))
    return next((found for found in inner if isinstance(found, Mapping)), pairs)


def _refuse_columns(mapping: Mapping[Hashable, object]) -> None:
    """A dict of two columns of pairs would pass for two hubs, which are named after the columns."""
    columns = [_as_row(own) for own in mapping.values()]
    if len(columns) != 2 or not 1 < len(columns[0]) == len(columns[1]):
        return
    if not any(area in column for area in mapping for column in columns):
        raise DataError(
            f"The keys {list_some(map(repr, mapping))} may name two columns of pairs, or two "
            "areas. For columns, give pandas.DataFrame(pairs). For areas, list all in labels=."
        )


def _refuse_matrix_columns(mapping: Mapping[Hashable, object]) -> None:
    """A dict of a matrix's columns would pass for lists of neighbours, all of them 0 or 1."""
    columns = [own if isinstance(own, list | pd.Series) else () for own in mapping.values()]
    if len(columns) > 2 and all(len(x) == len(columns) and {*x} <= {0, 1} for x in columns):
        raise DataError("This dict holds the columns of a matrix. Give it as a data frame.")


def _is_labelled_matrix(table: pd.DataFrame) -> bool:
    """Numbered columns are no labels, unless the rows have the same numbers in another order."""
    is_numbered = isinstance(table.columns, pd.RangeIndex)
    if is_numbered and (len(table) == 2 or table.index.equals(table.columns)):
        return False
    # A CSV file's header is read as text, even where its first column is read as numbers.
    rows, columns = (sorted(map(spelling, _plain(own))) for own in (table.index, table.columns))
    return rows == columns


def _is_matrix(rows: list[Labels], labels: Labels | None) -> bool:
    """Two pairs of numbers are also a square. They are a matrix only if they cannot be labels."""
    is_square = all(len(row) == len(rows) for row in rows)
    if not rows or not is_square or not all(isinstance(x, int | float) for x in rows[0]):
        return False
    return len(rows) != 2 or (labels is not None and not {*rows[0], *rows[1]} <= set(labels))


def _from_matrix(matrix: object, labels: Labels | None) -> Adjacency:
    entries = sparse.coo_array(sparse.csr_array(matrix, dtype=float))
    labels = tuple(range(entries.shape[0])) if labels is None else labels
    if entries.shape != (len(labels), len(labels)):
        raise DataError(f"The matrix has shape {entries.shape}, for {len(labels)} labels.")
    if len(weights := np.setdiff1d(entries.data, [0, 1])):
        raise DataError(
            f"The matrix holds {list_some(weights.tolist(), 3)}, but two areas are either "
            "neighbours (1) or not (0). If every weight marks a neighbour, give matrix > 0."
        )
    ends = zip(entries.row[entries.data > 0], entries.col[entries.data > 0], strict=True)
    return _from_pairs([(labels[one], labels[other]) for one, other in ends], labels)


def _from_pairs(pairs: Iterable[Labels], labels: Labels | None) -> Adjacency:
    ends = _plain(label for pair in pairs for label in pair)
    if wrong := [label for label in (*ends, *(labels or ())) if not isinstance(label, Hashable)]:
        raise DataError(f"An area's label must be text or a number, not {wrong[0]!r}.")
    if any(map(_is_missing, (*ends, *(labels or ())))):
        raise DataError("An area has no label (NaN, None or NA). List islands in labels=.")
    if labels is not None and len(set(labels)) < len(labels):
        raise DataError("labels= repeats a label. Give each area once.")
    if labels is not None and (absent := set(ends) - set(labels)):
        raise DataError(f"The pairs have {list_some(map(repr, absent))}, which labels= has not.")
    areas = sorted(set(labels or ends), key=lambda label: (isinstance(label, str), label))
    if not areas:
        raise DataError("The map has no areas.")
    _refuse_lookalikes(areas)
    numbers = {label: number for number, label in enumerate(areas)}
    edges: np.ndarray = np.array([numbers[label] for label in ends], int).reshape(-1, 2)
    is_apart: np.ndarray = np.ptp(edges, axis=1) > 0
    return Adjacency(tuple(areas), np.unique(np.sort(edges[is_apart], axis=1), axis=0))


def spelling(label: Hashable) -> str:
    """The same for labels that differ only in case, outer spaces, leading zeros or type."""
    text = str(label).strip().casefold()
    return text.lstrip("0") if text.isdigit() else text


def _refuse_lookalikes(areas: list[Hashable]) -> None:
    seen: dict[str, Hashable] = {}
    for area in areas:
        if (other := seen.setdefault(spelling(area), area)) != area:
            raise DataError(
                f"The map has both {other!r} and {area!r}, which differ only in case, spaces or "
                "type. Spell each area in one way, or give two areas clearly different names."
            )


def _neighbours(area: Hashable, own: object) -> Iterable[Hashable]:
    if isinstance(own, str) or not isinstance(own, Iterable):
        raise DataError(f"The neighbours of {area!r} must be a list of labels, not {own!r}.")
    if not isinstance(own, Mapping):
        return own
    if any(map(_is_missing, own.values())):
        raise DataError(f"A weight of {area!r} is missing. Give 0 where areas are not neighbours.")
    return [other for other, weight in own.items() if weight != 0]


def _as_row(row: object) -> Labels:
    return (row,) if isinstance(row, str) or not isinstance(row, Iterable) else _plain(row)  # type: ignore[return-value]


def _plain(labels: Iterable[Hashable]) -> Labels:
    """As Python's own values, with whole numbers as integers."""
    items = (x.item() if isinstance(x, np.generic) else x for x in labels)
    return tuple(int(x) if isinstance(x, float) and x.is_integer() else x for x in items)


def _is_missing(label: Hashable) -> bool:
    return pd.isna(label) is True
