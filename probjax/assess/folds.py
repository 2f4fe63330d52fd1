"""Deal rows into folds, or into training, validation and test sets."""

from collections.abc import Mapping, Sequence, Set, Sized
from numbers import Real

import numpy as np
import pandas as pd

from probjax.modeling.data import Matrix
from probjax.modeling.encoded import kept_rows_of
from probjax.modeling.groups import Groups, groups
from probjax.modeling.structure import Structure
from probjax.runtime.arrays import UserArray, table_columns
from probjax.runtime.errors import DataError, random_generator, require_count, suggest


def split(
    *data: UserArray,
    test: float = 0.2,
    validation: float = 0.0,
    stratify: UserArray = None,
    by: UserArray = None,
    seed: int = 0,
) -> tuple[UserArray, ...]:
    """Split rows at random into a training set and a test set, and perhaps a validation set.

    Args:
        *data: Arrays, lists, data frames or dicts of columns, all with the same number of rows.
        test: The share of the rows to test on, between 0 and 1. With `by`, it is a share of the
            groups.
        validation: The share to validate on. By default there is no such part.
        stratify: Classes to spread evenly over the parts: a column, or its name in the first table.
        by: Groups to keep whole within a part: a column, or its name in the first table.
        seed: The same seed gives the same split.

    Returns:
        `(train, test)`, or `(train, validation, test)`. Each part has the type of the data, and
        keeps the order of their rows. With several arrays or tables, each part is a tuple of them.

    Raises:
        DataError: If the data differ in their number of rows, or a part would be empty.
        ValueError: If the shares leave no rows to train on.

    Examples:
        >>> X, y = np.ones((10, 3)), np.arange(10)
        >>> (X_train, y_train), (X_test, y_test) = pj.split(X, y, test=0.2)
        >>> X_train.shape, y_test.shape
        ((8, 3), (2,))
    """
    are_numbers = isinstance(test, Real) and isinstance(validation, Real)
    if not (are_numbers and 0 < test < 1 and 0 <= validation < 1 - test):
        raise ValueError(
            "test and validation are shares of the rows, such as 0.2, that leave some to train "
            f"on; they are {test!r} and {validation!r}."
        )
    rows = count_rows(*data)
    unit, stratum = _units(data[0], rows, stratify, by)
    rng = random_generator(seed)
    order = _shuffled_by_stratum(stratum, rng)
    sizes = np.bincount(stratum)
    # Spread each stratum evenly along the queue, so that any stretch of it is a fair sample.
    place = (np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)) + 0.5
    queue = order[np.lexsort((rng.random(len(order)), place / np.repeat(sizes, sizes)))]
    shares = [1 - test - validation, 1 - test] if validation else [1 - test]
    parts = np.split(queue, np.round(np.multiply(shares, len(queue))).astype(int))
    if not all(map(len, parts)):
        raise DataError(f"{len(queue)} rows or groups are too few to split: a part would be empty.")
    taken = [tuple(take_rows(x, np.flatnonzero(np.isin(unit, p))) for x in data) for p in parts]
    return tuple(part if len(data) > 1 else part[0] for part in taken)


def assign_folds(
    X: UserArray, folds: UserArray, stratify: UserArray, by: UserArray, seed: int
) -> np.ndarray:
    """Each row's fold, counted from 0."""
    rows = count_rows(X)
    if not isinstance(folds, str) and (isinstance(folds, Groups) or np.ndim(folds)):
        if stratify is not None or by is not None:
            raise ValueError("folds gives each row's fold, so stratify and by cannot be used.")
        fold = _codes(X, folds, rows, "folds")
    elif isinstance(folds, str):
        if folds != "leave_one_out":
            raise ValueError(f"folds is a count, a label a row or 'leave_one_out', not {folds!r}.")
        fold = _units(X, rows, None, by)[0]
    else:
        count = require_count(folds, "folds", 2)
        unit, stratum = _units(X, rows, stratify, by)
        if count > len(stratum):
            what = "rows" if by is None else "groups"
            raise DataError(f"{count} folds need {count} {what}, but there are {len(stratum)}.")
        order = _shuffled_by_stratum(stratum, random_generator(seed))
        fold = (np.argsort(order) % count)[unit]
    if not fold.any():
        raise DataError("There is only one fold, which leaves no rows to train on.")
    return fold


def count_rows(*data: UserArray) -> int:
    """The number of rows, which all these arrays, columns and tables must share."""
    columns = [c for x in data for c in (x.values() if isinstance(x, Mapping) else [x])]
    for column in (c for c in columns if not _has_rows(c)):
        raise DataError(
            f"The data must be arrays, columns or tables, with a value for each row, not "
            f"{column!r:.60}. Give any other argument by keyword."
        )
    counts = [len(c.codes if isinstance(c, Groups) else c) for c in columns]
    if len(set(counts)) != 1 or not counts[0]:
        raise DataError(f"The data must have one, positive number of rows, but have {counts}.")
    return counts[0]


def at_fitted_rows(structure: Structure, column: UserArray) -> UserArray:
    """A column that the user gives for a whole table, without any rows that a formula dropped."""
    kept = kept_rows_of(structure.model.function)
    if kept is None or not _has_rows(column) or count_rows(column) != len(kept):
        return column
    return take_rows(column, np.flatnonzero(kept))


def take_rows(data: UserArray, rows: np.ndarray) -> UserArray:
    """Rows by position, in the form that they came in."""
    if isinstance(data, Mapping):
        return {name: take_rows(column, rows) for name, column in data.items()}
    if isinstance(data, Groups):
        used, codes = np.unique(data.codes[rows], return_inverse=True)
        return Groups(codes, tuple(data.labels[code] for code in used), data.name)
    if isinstance(data, Matrix):
        return Matrix(data.values[rows], data.columns)
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[rows]
    return [data[row] for row in rows] if isinstance(data, Sequence) else data[rows]


def _has_rows(column: UserArray) -> bool:
    is_ordered = isinstance(column, Sized) and not isinstance(column, str | Set)
    return is_ordered and getattr(column, "ndim", 1) > 0


def _units(
    X: UserArray, rows: int, stratify: UserArray, by: UserArray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's unit (itself, or its group), and each unit's stratum."""
    unit = np.arange(rows) if by is None else _codes(X, by, rows, "by")
    stratum = np.zeros(unit.max() + 1, int)
    if stratify is not None:
        classes = _codes(X, stratify, rows, "stratify")
        stratum[unit] = classes
        if (stratum[unit] != classes).any():
            raise DataError("stratify varies within the groups of by. Give only one of the two.")
    return unit, stratum


def _shuffled_by_stratum(stratum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(stratum))
    return order[np.argsort(stratum[order], kind="stable")]


def _codes(X: UserArray, column: UserArray, rows: int, role: str) -> np.ndarray:
    if isinstance(column, str):
        columns = table_columns(X)
        if column not in columns:
            raise DataError(f"{role} names no column: {column!r}. {suggest(column, columns)}")
        column = columns[column]
    codes = np.asarray(groups(column, name=role).codes)
    if len(codes) != rows:
        raise DataError(f"{role} has {len(codes)} labels, but the data have {rows} rows.")
    return codes
