"""The one way in for arrays. Every public function reads its user's numbers through these.

- A masked entry, None, `pd.NA`, NaN and a Polars null are all a missing value, which is read as
  NaN, never as the number under the mask. `require_finite` refuses it where it has no meaning.
- A table, or one labelled row, is matched with fitted columns by name.
- Columns that go together are paired by position, whatever their pandas indexes say.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.runtime.devices import job_place
from probjax.runtime.errors import DataError, list_rows, list_some, suggest

# An array, a list, a pandas or Polars column or table, or a number. No type covers just these.
UserArray = Any
ColumnNames = tuple[Hashable, ...]

# What `pandas.api.types.infer_dtype` calls each sort of column.
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_LABELS = {"string", "bytes", "categorical", "mixed", "mixed-integer"}
_DATES = {"date", "datetime", "datetime64", "period"}
# An array may be mapped from a file, so no more of its numbers than this are tested at once.
_CHECKED_AT_ONCE = 1 << 22


def as_numbers(value: UserArray, name: str) -> np.ndarray:
    """Booleans, integers or floats in the value's own shape, with NaN where one is missing.

    A plain array keeps its type and is not copied. Messages call the value `name`.

    Raises:
        DataError: If it holds text, categories or dates, or has rows of different lengths.
    """
    if is_table(value):
        return _side_by_side(table_columns(value), name)
    if hasattr(value, "toarray"):
        raise DataError(f"{name} is a sparse matrix, but must be dense: use {name}.toarray().")
    if _is_column(value):
        return _column_as_numbers(as_series(value), name)
    value = unmasked(value)
    array = _as_array(value, name)
    if _holds_numbers(array):
        return array
    if array.dtype.kind in "SU":  # NumPy has made text of any numbers beside the text.
        array = np.asarray(value, object)
    entries = pd.Series(array.ravel())
    return _column_as_numbers(entries, name).reshape(array.shape)


def as_finite(value: UserArray, name: str) -> np.ndarray:
    """`as_numbers`, for a function that has no use for a missing or an infinite value."""
    array = as_numbers(value, name)
    require_finite(array, name, column_names(value))
    return array


def as_rows(value: UserArray, name: str, columns: ColumnNames | None = None) -> np.ndarray:
    """`as_finite`, for features: a dict is a table too, and labels are matched with `columns`.

    A labelled row becomes a table of one row. What has no labels keeps its shape and order.
    """
    if columns is not None:
        value = match_columns(value, columns, name)
    if not isinstance(value, Mapping):
        return as_finite(value, name)
    array = _side_by_side(value, name)
    require_finite(array, name, tuple(value))
    return array


def require_finite(array: np.ndarray, name: str, columns: ColumnNames | None = None) -> None:
    """Refuse missing and infinite values, naming their rows and any `columns` that they are in."""
    if array.dtype.kind in "biu" or not array.size:
        return
    pieces = np.array_split(np.atleast_1d(array), math.ceil(array.size / _CHECKED_AT_ONCE))
    if not all(np.isfinite(piece).all() for piece in pieces):
        where = describe_places(name, ~np.isfinite(array), columns)
        raise DataError(f"There are missing or infinite values in {where}. Fill in or drop them.")


def describe_places(name: str, marked: np.ndarray, columns: ColumnNames | None = None) -> str:
    """The rows, and any `columns`, in which an argument's entries are marked, for a message."""
    if not np.ndim(marked):
        return repr(name)
    if columns is None:
        return f"{name!r} in {list_rows(marked)}"
    faulty = (repr(columns[j]) for j in np.flatnonzero(marked.any(axis=0)))
    return f"{name!r} (column {list_some(faulty)}) in {list_rows(marked)}"


def unmasked(value: UserArray) -> UserArray:
    """The value with NaN, or None among labels, in place of each masked entry.

    NumPy drops the masks of arrays in a list, so lists are searched. Anything else stays as it is.
    """
    if isinstance(value, np.ma.MaskedArray):
        if value.dtype.names:
            return value  # A structured array, which has a mask for each field, is refused later.
        if not np.ma.is_masked(value):
            return np.asarray(value)
        if value.dtype.kind in "mM":
            return np.where(value.mask, np.array("NaT", value.dtype), value.data)
        if not _holds_numbers(value):
            return np.where(value.mask, np.array(None), value.data.astype(object))
        return np.where(value.mask, np.nan, value.data)
    if isinstance(value, list | tuple):
        nested = (list, tuple, np.ma.MaskedArray)
        if any(issubclass(kind, nested) for kind in set(map(type, value))):
            items = [np.nan if item is np.ma.masked else unmasked(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
    return value


def holds_labels(value: UserArray, name: str) -> bool:
    """Whether this is one column of text, categories or dates."""
    value = unmasked(value)
    if not _is_column(value):
        array = _as_array(value, name)
        if array.ndim != 1 or _holds_numbers(array):
            return False
    return _kind_of(as_series(value)) in _LABELS | _DATES


def as_series(column: UserArray) -> pd.Series:
    """A pandas, Polars, NumPy or plain column as a pandas one, with its order of categories."""
    if _is_polars(column):
        if column.dtype.is_numeric() and not column.dtype.is_decimal():
            return pd.Series(column.to_numpy(), name=column.name)
        values = column.to_list()
        if type(column.dtype).__name__ == "Enum":
            values = pd.Categorical(values, column.dtype.categories.to_list(), ordered=True)
        return pd.Series(values, name=column.name)
    return pd.Series(np.asarray(column) if isinstance(column, jax.Array) else unmasked(column))


def is_table(value: object) -> bool:
    """Whether this is a pandas or a Polars data frame."""
    return hasattr(type(value), "columns") and hasattr(type(value), "__getitem__")


def has_columns(value: object) -> bool:
    """Whether this is a data frame or a dict of columns."""
    return is_table(value) or isinstance(value, Mapping)


def column_names(value: UserArray) -> ColumnNames | None:
    """The names in a data frame or a dict of columns; None for anything else."""
    if not has_columns(value):
        return None
    return tuple(value.columns if is_table(value) else value)


def table_columns(table: UserArray) -> dict[Any, UserArray]:
    """The columns of a data frame or a mapping, by name."""
    if (names := column_names(table)) is None:
        raise DataError(f"Expected a data frame or a dict of columns, not {type(table).__name__}.")
    _require_distinct(names)
    return {name: table[name] for name in names}


def pick_columns(table: UserArray, names: Iterable[Any], role: str = "X") -> dict[Any, UserArray]:
    """The named columns of a table, in that order. A message calls the table `role`."""
    columns = table_columns(table)
    names = list(names)
    for name in names:
        if name not in columns:
            raise DataError(f"{role} has no column {name!r}. {suggest(name, columns)}")
    return {name: columns[name] for name in names}


def match_columns(value: UserArray, columns: ColumnNames, name: str) -> UserArray:
    """The fitted `columns` of a table, a labelled row or a list of such rows, as a dict.

    A labelled row is a Series, a dict or a named tuple. A value with no labels stays as it is.
    """
    if _is_polars(value) and hasattr(getattr(value, "dtype", None), "fields"):
        value = value.struct.unnest()  # A column of labelled rows.
    if has_columns(value):
        return pick_columns(value, columns, name)
    rows = value if isinstance(value, list) else [value]
    if not rows or not all(_is_labelled_row(row, columns) for row in rows):
        return value
    picked = [pick_columns(_entries_of(row), columns, name) for row in rows]
    return {column: [row[column] for row in picked] for column in columns}


def _is_labelled_row(value: object, columns: ColumnNames) -> bool:
    if isinstance(value, tuple):
        return not set(getattr(value, "_fields", ())).isdisjoint(columns)
    if not isinstance(value, pd.Series):
        return isinstance(value, Mapping)
    if len(columns) == 1:  # Only then can a Series be a column instead.
        [only] = columns
        return isinstance(only, str) and only in value.index and value.name != only
    unlabelled = value.index.equals(pd.RangeIndex(len(value)))
    return not unlabelled or set(columns) <= set(value.index)


def _entries_of(row: Any) -> Mapping[Any, Any]:
    if isinstance(row, pd.Series):
        _require_distinct(tuple(row.index))
        return dict(row.items())
    return row if isinstance(row, Mapping) else row._asdict()


def _require_distinct(names: Sequence[Hashable]) -> None:
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        twice = list_some(map(repr, repeated))
        raise DataError(f"The table has more than one column named {twice}. Rename or drop one.")


def _side_by_side(columns: Mapping[Any, UserArray], name: str) -> np.ndarray:
    parts = [np.atleast_1d(as_numbers(column, str(key))) for key, column in columns.items()]
    if len(shapes := {part.shape for part in parts}) > 1:
        raise DataError(f"The columns of {name} differ in length: {sorted(shapes)}.")
    return np.moveaxis(np.array(parts), 0, 1) if parts else np.zeros((0, 0))


def _column_as_numbers(column: pd.Series, name: str) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    kind = _kind_of(column)
    missing = column.isna().to_numpy()
    if kind not in _NUMERIC and not missing.all():
        _refuse(column[~missing], name, kind)
    present = column[~missing].to_numpy()
    if not _holds_numbers(present):
        present = np.array(present.tolist())
    if not _holds_numbers(present):  # Decimals, or integers beyond 64 bits.
        present = present.astype(float)
    if not missing.any():
        return present
    numbers = np.full(len(column), np.nan, present.dtype if present.dtype.kind == "f" else float)
    numbers[~missing] = present
    return numbers


def _refuse(entries: pd.Series, name: str, kind: str) -> NoReturn:
    values = entries.tolist()
    example = next((x for x in values if not isinstance(x, int | float)), values[0])
    if kind in _LABELS and np.isscalar(example):
        raise DataError(
            f"{name!r} holds text or categories, such as {example!r}, where numbers are needed. "
            "Convert it (pandas.to_numeric), or code it with pj.learn.one_hot."
        )
    raise DataError(
        f"{name!r} holds values such as {example!r:.60}, which are not real numbers. Convert "
        "it to numbers (for dates, say, days since the first), or label groups with pj.groups."
    )


def _as_array(value: UserArray, name: str) -> np.ndarray:
    if isinstance(value, np.ndarray) and value.dtype.names:
        raise DataError(
            f"{name!r} is a structured array. Make it a table: pandas.DataFrame({name})."
        )
    if isinstance(value, jax.Array) and _spans_processes(value):
        raise DataError(
            f"{name!r} is spread over several processes. Give each its own rows as a NumPy array, "
            "and give the job local_rows=True."
        )
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        if job_place() is not None:  # The job's own tracer, which it will explain.
            raise
        raise DataError(
            f"{name!r} comes from jax.jit, jax.grad or jax.vmap, but its numbers are needed now. "
            "Make this call from plain Python, in a loop if need be."
        ) from None
    except DataError:  # `Groups` say for themselves that they are not numbers.
        raise
    except ValueError:
        raise DataError(
            f"{name!r} has rows of different lengths. Put the values in one long column, "
            "with a second column that says which group each is in."
        ) from None


def _spans_processes(array: jax.Array) -> bool:
    if isinstance(array, jax.core.Tracer) or jax.process_count() == 1:
        return False
    return not (array.is_fully_addressable or array.is_fully_replicated)


def _kind_of(column: pd.Series) -> str:
    present = column.dropna()
    kind = pd.api.types.infer_dtype(present)
    # pandas calls booleans among numbers mixed, and fractions too.
    if kind.startswith("mixed") and all(isinstance(x, Real | Decimal | np.bool_) for x in present):
        return "floating"
    return kind


def _holds_numbers(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" or array.dtype == jnp.bfloat16


def _is_column(value: UserArray) -> bool:
    """Whether its type says more than NumPy's would: which entries are null, or categories."""
    if _is_polars(value):
        return not is_table(value) and not value.dtype.is_nested()
    return isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)


def _is_polars(value: object) -> bool:
    return type(value).__module__.startswith("polars")
