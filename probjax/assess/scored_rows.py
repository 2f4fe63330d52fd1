"""The table on which a model's result is scored, made from a score's `X` and `y`."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from probjax.modeling.columns import Column, nested
from probjax.modeling.data import Matrix
from probjax.modeling.encoded import Encoded
from probjax.modeling.groups import Groups
from probjax.modeling.identity import Fitted, structure_of
from probjax.modeling.prediction.inputs import columns_read, row_columns
from probjax.modeling.structure import names_of
from probjax.runtime.arrays import (
    UserArray,
    has_columns,
    match_columns,
    table_columns,
    unmasked,
)
from probjax.runtime.errors import DataError, list_some, naming_rows_among
from probjax.runtime.problems import warn


@contextlib.contextmanager
def scored_rows(result: Fitted, X: UserArray, y: UserArray) -> Iterator[Mapping[Any, Any]]:
    """The complete rows. While they are in use, messages give their places in X."""
    table, kept = complete_rows(result, scored_table(result, X, y))
    if dropped := count_dropped(kept):
        warn(f'{dropped:,} rows have missing values. Under missing="drop", they are not scored.')
    with naming_rows_among(kept):
        yield table


def count_dropped(kept: np.ndarray | None) -> int:
    return 0 if kept is None else int(np.sum(~kept))


def complete_rows(
    result: Fitted, table: Mapping[Any, Any]
) -> tuple[Mapping[Any, Any], np.ndarray | None]:
    function = structure_of(result).model.function
    return function.complete_rows(table) if isinstance(function, Encoded) else (table, None)


def scored_table(result: Any, X: UserArray, y: UserArray) -> dict[Any, Any]:
    """The new rows. `y` is what the model observes, and an unnamed `X` its one other column."""
    structure = structure_of(result)
    rows = row_columns(structure)
    responses = columns_read(structure, [t.value for t in structure.slots.observations.values()])
    if not responses and len(rows) <= 2:  # As under `m.add`, where only the order can tell.
        order = list(structure.model.data)
        responses = sorted(rows, key=lambda column: order.index(column.path[0]))[-1:]
    predictors = [own for own in rows if all(own.path != other.path for other in responses)]
    if y is None and rows and not has_columns(X):  # It may be a labelled row, or a list of them.
        X = match_columns(X, tuple(column.path[-1] for column in rows), "X")
    is_named = has_columns(X)
    table = table_columns(X) if is_named else {}
    unnamed = {}
    if y is not None:
        free = [column for column in responses if not _is_in(table, column)]
        if free or not is_named:
            unnamed[_only(free, "y").path] = y
        elif len(responses) == 1:
            _warn_if_overruled(y, table, responses[0].path[-1])
    if not is_named and (predictors or y is None):
        unnamed[_only(predictors or responses, "X").path] = X
    for column in rows:  # The rest of a dict that `y` is in.
        if len(column.path) > 1 and unnamed and column.path[-1] in table:
            unnamed[column.path] = table[column.path[-1]]
    return table | nested(unnamed)


def _warn_if_overruled(y: UserArray, table: dict[Any, Any], response: str) -> None:
    """The table's own response is used, even if the learner was fitted to some other `y`."""
    if response not in table:
        return
    given, own = (as_objects(x).ravel() for x in (y, table[response]))
    if len(given) != len(own) or not pd.Series(given).equals(pd.Series(own)):
        warn(
            f"y is ignored: X has the column {response!r}, with other values, and the rows are "
            "scored on that. To score them on y, drop that column from X."
        )


def _is_in(table: dict[Any, Any], column: Column) -> bool:
    names = column.value.columns if isinstance(column.value, Matrix) else ()
    return any(name in table for name in (column.path[0], column.path[-1], *names))


def _only(columns: list[Column], role: str) -> Column:
    if len(columns) != 1:
        raise DataError(
            f"It is not clear which of the model's arguments {role} is for "
            f"({list_some(names_of(columns)) or 'none is left'}). Give one table, with a column "
            "for each."
        )
    return columns[0]


def as_objects(y: UserArray) -> np.ndarray:
    if isinstance(y, Groups):
        return np.array(y.labels, object)[y.codes]
    return np.asarray(unmasked(y), object)
