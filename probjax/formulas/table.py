"""Read the columns that a formula uses, as arrays of numbers and as `Groups`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probjax.modeling.data import bind
from probjax.modeling.groups import Groups, groups
from probjax.runtime.arrays import UserArray, as_series, holds_labels
from probjax.runtime.errors import DataError, ShapeError, list_rows, list_some
from probjax.runtime.problems import warn

Values = np.ndarray | Groups


@dataclass(frozen=True)
class Table:
    """Complete columns. `kept` says which of the user's rows they hold, for messages."""

    columns: Mapping[str, Values]
    kept: np.ndarray

    def __len__(self) -> int:
        return int(self.kept.sum())

    def rows(self, marked: np.ndarray) -> str:
        """The marked rows, by their places in the user's table."""
        whole = np.zeros(len(self.kept), bool)
        whole[self.kept] = marked.reshape(len(marked), -1).any(axis=1)
        return list_rows(whole)


def as_columns(columns: Mapping[str, UserArray]) -> dict[str, pd.Series]:
    """Columns of any kind, checked to be single and of one length."""
    for name, column in columns.items():
        if not isinstance(column, Groups) and np.ndim(column) != 1:
            raise ShapeError(f"{name!r} must be one column, not of shape {np.shape(column)}.")
    series = {
        name: as_categorical(column) if isinstance(column, Groups) else as_series(column)
        for name, column in columns.items()
    }
    if len({len(column) for column in series.values()}) > 1:
        lengths = (f"{name!r} has {len(column)}" for name, column in series.items())
        raise ShapeError(f"The columns differ in their number of rows: {list_some(lengths)}.")
    return series


def read_table(
    columns: Mapping[str, pd.Series], rows: int, labels: Collection[str], *, drop: bool
) -> Table:
    """The rows with no missing value. Unless `drop` is true, that must be all of them.

    Args:
        columns: From `as_columns`.
        rows: Their length.
        labels: The columns that are `Groups` even if they hold numbers.
        drop: Whether to leave rows out.
    """
    gaps = find_gaps(columns)
    if gaps and not drop:
        places = "; ".join(f"{name!r} in {list_rows(gap)}" for name, gap in gaps.items())
        raise DataError(
            f"Values are missing from {places}. Fill them in, or leave those rows out; in "
            'pj.formula, missing="drop" does that.'
        )
    kept = ~np.any([np.zeros(rows, bool), *gaps.values()], axis=0)
    values = {}
    for name, column in columns.items():
        column = column[kept] if gaps else column
        is_labels = name in labels or holds_labels(column, name)
        values[name] = groups(column, name=name) if is_labels else bind(name, column)
    return Table(values, kept)


def warn_of_dropped_rows(columns: Mapping[str, pd.Series], table: Table) -> None:
    """Say how many rows were left out, and for which columns."""
    if dropped := len(table.kept) - len(table):
        counts = (f"{name!r} in {gap.sum():,}" for name, gap in find_gaps(columns).items())
        warn(
            f"{dropped:,} of the {len(table.kept):,} rows are left out, as values are missing: "
            f"{list_some(counts)}."
        )


def as_categorical(column: Groups) -> pd.Series:
    """With the labels as its categories, in their order."""
    labels = pd.Index(list(column.labels), tupleize_cols=False)
    return pd.Series(pd.Categorical.from_codes(np.asarray(column.codes), labels))


def take(column: Values, rows: np.ndarray) -> Values:
    """Some rows. `Groups` keep all their labels."""
    if isinstance(column, Groups):
        return Groups(column.codes[rows], column.labels, column.name)
    return column[rows]


def find_gaps(columns: Mapping[str, pd.Series]) -> dict[str, np.ndarray]:
    """The missing rows of each column that has some. A blank label is missing too."""
    gaps = {}
    for name, column in columns.items():
        gap = column.isna().to_numpy()
        if not pd.api.types.is_numeric_dtype(column):
            blanks = [x for x in column.unique() if isinstance(x, str) and not x.strip()]
            gap = gap | column.isin(blanks).to_numpy(bool) if blanks else gap
        if gap.any():
            gaps[name] = gap
    return gaps
