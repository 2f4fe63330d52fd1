"""Line new data up with the data that a model was fitted to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probjax.modeling.data import Matrix, bind, is_table, table_columns
from probjax.modeling.groups import Groups, groups
from probjax.modeling.statements import Labels
from probjax.modeling.tracing import Data
from probjax.runtime.errors import DataError, ShapeError, list_some, suggest


class NewData(NamedTuple):
    """Every argument of a model, for new rows.

    `Groups` keep their fitted labels and codes, with unseen labels after them, so whatever the
    model holds by group stays in place.
    """

    data: dict[str, Any]
    rows: list[str]  # The arguments that have an entry for each new row.
    absent: list[str]  # Those of them that were not given, and hold stand-ins.
    present: dict[Labels, list[int]]  # Where, among all labels, those of the new rows are.
    short: dict[str, str]  # Arguments that may lack a value for the unseen labels of these Groups.


def line_up(fitted: Data, table: Any, overrides: Data) -> NewData:
    """Take each argument from `overrides`, or else from `table`, or else as it was fitted."""
    for name in overrides.keys() - fitted.keys():
        raise DataError(f"The model takes no {name!r}. {suggest(name, fitted)}")
    tabled = {} if table is None else _from_table(fitted, table, overrides)
    given = {name: _like(name, x, fitted[name]) for name, x in (tabled | dict(overrides)).items()}
    by_group = _by_group(fitted, given)
    lengths: dict[Any, Any] = {}
    for name, value in given.items():
        before, now = length(fitted[name]), length(value)
        if now == 0:
            raise DataError(f"{name!r} has no rows.")
        if before and now and name not in by_group and lengths.setdefault(before, now) != now:
            raise ShapeError(f"{name!r} has {now} rows, but other new data have {lengths[before]}.")
    rows = [n for n, x in fitted.items() if length(x) in lengths and n not in by_group]
    resized = {before for before, now in lengths.items() if before != now}
    replaced = resized | {length(fitted[name]) for name in tabled}
    absent = [name for name in rows if name not in given and length(fitted[name]) in replaced]
    for name in absent:
        given[name] = _repeat(fitted[name], lengths[length(fitted[name])])
    for name, value in given.items():
        if (before := length(fitted[name])) and length(value) is None:  # One value for all rows.
            column = np.broadcast_to(value, (lengths.get(before, before), *_row(fitted[name])))
            given[name] = _like(name, column, fitted[name])

    for name, key in by_group.items():
        if name in tabled:
            given[name] = given[key].per_group(given[name])
    data, present = _extend_labels(fitted, {**fitted, **given})
    for name, key in by_group.items():
        places = [data[key].labels.index(label) for label in given[key].labels]
        merged = _array(_repeat(fitted[name], len(data[key])))
        merged = merged.astype(np.result_type(merged, _array(data[name])))
        merged[places] = _array(data[name])
        data[name] = _with_array(data[name], merged)
    short = {
        name: key
        for key, old in fitted.items()
        if isinstance(old, Groups) and len(data[key]) > len(old)
        for name in fitted
        if name not in rows and length(data[name]) == len(old)
    }
    return NewData(data, rows, absent, present, short)


def after_fitted(fitted: Data, new: NewData) -> dict[str, Any]:
    """The fitted rows, and then the new ones."""
    joined = {n: np.concatenate([_array(fitted[n]), _array(new.data[n])]) for n in new.rows}
    return new.data | {name: _with_array(new.data[name], x) for name, x in joined.items()}


def altered(value: Any) -> Any:
    """An argument of the same shape and type, with every entry changed."""
    x = _array(value)
    if isinstance(value, Groups):
        return _with_array(value, (x + 1) % len(value))
    return _with_array(value, ~x if x.dtype == bool else -1 - x)


def length(value: Any) -> int | None:
    """An argument's number of rows, if it has any."""
    return len(_array(value)) if isinstance(value, Groups | Matrix | np.ndarray) else None


def _from_table(fitted: Data, table: Any, overrides: Data) -> dict[str, Any]:
    columns = table_columns(table.to_dict() if isinstance(table, pd.Series) else table)
    if all(map(np.isscalar, columns.values())):  # A single row.
        columns = {n: x if np.isscalar(fitted.get(n)) else [x] for n, x in columns.items()}
    found = {}
    for name, value in fitted.items():
        if name in columns and value is not None:
            found[name] = columns[name]
        elif isinstance(value, Matrix) and not columns.keys().isdisjoint(value.columns):
            found[name] = columns
    if not found:
        raise DataError(
            f"None of the table's columns ({list_some(columns)}) is an argument of the model "
            f"({list_some(fitted)}). Rename them, or give each argument by keyword."
        )
    return {name: value for name, value in found.items() if name not in overrides}


def _like(name: str, value: Any, fitted: Any) -> Any:
    """`bind`, to the form that the argument was fitted in."""
    if length(fitted) and np.isscalar(value):
        return value
    if isinstance(fitted, Groups):
        return groups(value, name=name)
    if isinstance(fitted, Matrix) and (is_table(value) or isinstance(value, Mapping | Matrix)):
        if isinstance(value, Matrix):
            value = dict(zip(value.columns, value.values.T, strict=True))
        columns = table_columns(value)
        for column in (column for column in fitted.columns if column not in columns):
            raise DataError(f"{name!r} needs a column {column!r}. {suggest(column, columns)}")
        parts = [np.asarray(bind(str(column), columns[column])) for column in fitted.columns]
        value = np.stack(parts, axis=1).astype(float)
    bound = bind(name, value)
    if length(fitted) is None:
        return bound
    if length(bound) is None:
        return np.nan if bound is None else bound
    bound = np.asarray(bound)
    if bound.ndim != len(_row(fitted)) + 1 or (
        isinstance(fitted, Matrix) and bound.shape[1:] != _row(fitted)
    ):
        raise ShapeError(f"{name!r} has shape {bound.shape}, but was fitted with {fitted.shape}.")
    if fitted.dtype == bool and np.isin(bound, (0, 1)).all():
        bound = bound.astype(bool)
    return _with_array(fitted, bound)


def _by_group(fitted: Data, given: Data) -> dict[str, str]:
    """The new arguments that hold a value a group, each with the name of its `Groups`."""
    return {
        name: key
        for key, new in given.items()
        if isinstance(new, Groups) and isinstance(old := fitted[key], Groups)
        for name, value in given.items()
        if length(fitted[name]) == len(old) != length(old)
        and length(value) in (len(new), length(new))
    }


def _extend_labels(fitted: Data, data: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    # Arguments with the same labels, such as home and away teams, may index the same parameter.
    families: dict[Labels, list[str]] = {}
    for name, value in fitted.items():
        if isinstance(value, Groups):
            families.setdefault(value.labels, []).append(name)
    present = {}
    for known, names in families.items():
        own = list(dict.fromkeys(label for name in names for label in data[name].labels))
        labels = tuple(dict.fromkeys([*known, *own]))
        refuse_lookalikes(names[0], labels[len(known) :], known)
        place = {label: code for code, label in enumerate(labels)}
        present[labels] = [place[label] for label in own]
        for name in names:
            codes = np.array([place[label] for label in data[name].labels])[data[name].codes]
            data[name] = Groups(codes, labels, name)
    return data, present


def refuse_lookalikes(name: str, unseen: Any, known: Labels) -> None:
    """A label that is new only in its case, spaces or type would be taken for a new group."""
    spellings = {_spelling(label): label for label in known}
    for label in unseen:
        if (spelling := _spelling(label)) in spellings:
            raise DataError(
                f"The label {label!r} of {name!r} is new, but differs from the fitted "
                f"{spellings[spelling]!r} only in case, outer spaces or type. Write it as it was "
                "fitted, or give a new group a name of its own."
            )


def _spelling(label: Any) -> str:
    """The same for a date or a code such as "007", whether or not it was read as text."""
    text = str(label).strip().casefold().removesuffix(" 00:00:00")
    return text.lstrip("0") if text.isdigit() else text


def _repeat(value: Any, count: int) -> Any:
    x = _array(value)
    return _with_array(value, np.nan_to_num(x[np.arange(count) % len(x)], nan=1.0))


def _row(value: Any) -> tuple[int, ...]:
    return _array(value).shape[1:]


def _array(value: Any) -> np.ndarray:
    return np.asarray(value.codes if isinstance(value, Groups) else value)


def _with_array(value: Any, array: np.ndarray) -> Any:
    if isinstance(value, Groups):
        return Groups(array, value.labels, value.name)
    return Matrix(array.astype(float), value.columns) if isinstance(value, Matrix) else array
