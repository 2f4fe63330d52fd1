"""What all learners share: how they read data, and what their results can do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd

from probjax.modeling.data import Matrix, bind, describe_gaps, is_table, pick_columns, table_columns
from probjax.modeling.groups import Groups, groups
from probjax.runtime.errors import DataError, require_count
from probjax.runtime.results import Saved

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Result(Saved):
    """A fitted learner. Its fields are all that is saved, so their names stay for good."""

    kind = "learner"

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("probjax."):
            Result._records += (cls,)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                vars(self)[name] = value.view()
                vars(self)[name].flags.writeable = False

    def _title(self) -> str:
        numbers = (f"{k}={v:.6g}" for k, v in vars(self).items() if isinstance(v, float))
        return f"{type(self).__name__}({', '.join(numbers)})"

    def _to_content(self) -> Any:
        return self  # Learners hold other learners, so each is written as a record of its class.

    @classmethod
    def _from_content(cls, content: Any, model: object) -> Self:
        return content


@dataclass_transform(frozen_default=True, eq_default=False)
def result(cls: type[T]) -> type[T]:
    """Make the annotations of a subclass of `Result` its immutable fields."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@result
class Inputs(Result):
    """The columns that a learner was fitted to, and how it standardised them, if it did."""

    columns: tuple[Any, ...]
    named: bool
    center: np.ndarray | None = None
    scale: np.ndarray | None = None

    def read(self, X: Any) -> np.ndarray:
        """New rows as the learner saw its own. A table's columns are matched by name."""
        if self.named and isinstance(X, pd.Series) and isinstance(self.columns[0], str):
            X = X.to_dict() if self.columns[0] in X.index else X  # One row of a table.
        if self.named and has_columns(X):
            X = pick_columns(X, self.columns)
        values, count = as_matrix(X)[0], len(self.columns)
        if count > 1 and values.shape == (count, 1) and np.ndim(X) == 1:
            values = values.T  # A single row.
        if values.shape[1] != count:
            raise DataError(f"X has {values.shape[1]} columns, but the fit was to {count}.")
        return values if self.center is None else (values - self.center) / self.scale

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Rows on the learner's scale, in the data's own units."""
        return values if self.center is None else values * self.scale + self.center


@result
class Learned(Result):
    """A result that remembers its inputs."""

    _inputs: Inputs

    @property
    def columns(self) -> tuple[Any, ...]:
        """The names of the columns of X: "x0", "x1", ... if it had none."""
        return self._inputs.columns


def has_columns(X: Any) -> bool:
    """Whether X is a data frame or a dict of columns."""
    return is_table(X) or isinstance(X, Mapping)


def as_matrix(X: Any, name: str = "X") -> tuple[np.ndarray, tuple[Any, ...] | None]:
    """Finite floats, a row an observation, and the columns' names. It may share X's memory."""
    title = getattr(X, "name", None)
    columns = (title,) if isinstance(title, str) and title and np.ndim(X) == 1 else None
    if has_columns(X):
        parts = {key: _numbers(str(key), column) for key, column in table_columns(X).items()}
        if len(shapes := {part.shape for part in parts.values()}) > 1:
            raise DataError(f"The columns of {name} differ in length: {sorted(shapes)}.")
        values, columns = np.atleast_2d(np.array(list(parts.values())).T), tuple(parts)
    else:
        values = _numbers(name, X)
        values = values.reshape(-1, 1) if values.ndim < 2 else values
    if values.ndim > 2 or not values.size:
        raise DataError(f"{name} has shape {values.shape}, but needs rows and columns of numbers.")
    if not np.isfinite(values).all():
        labelled = Matrix(values, columns) if columns else values
        where = describe_gaps(name, labelled, lambda x: ~np.isfinite(x))
        raise DataError(f"There are missing or infinite values in {where}. Fill in or drop them.")
    return values, columns


def _numbers(name: str, value: Any) -> np.ndarray:
    plain = type(value) is np.ndarray and value.dtype.kind in "biuf"
    bound = value if plain else bind(name, list(value) if isinstance(value, tuple) else value)
    if isinstance(bound, Groups):
        raise DataError(
            f"{name!r} holds text or categories, such as {bound.labels[0]!r}, where numbers are "
            "needed. Convert it (pandas.to_numeric), or code it with pj.learn.one_hot."
        )
    if hasattr(bound, "toarray"):
        raise DataError(f"{name} is a sparse matrix, but must be dense: use {name}.toarray().")
    return np.asarray(bound, float)


def features(X: Any, standardize: bool = False) -> tuple[np.ndarray, Inputs]:
    """The training rows as a learner works on them, and the way to read more."""
    values, columns = as_matrix(X)
    names = columns or tuple(f"x{j}" for j in range(values.shape[1]))
    if not standardize:
        return values, Inputs(names, columns is not None)
    values, center = centered(values)
    scale = np.where(is_constant(values + center), 1.0, values.std(axis=0))
    return values / scale, Inputs(names, columns is not None, center, scale)


def response(y: Any, rows: int) -> np.ndarray:
    """A copy of a numeric response, with one value for each of the rows."""
    values = as_matrix(y, "y")[0]
    if values.shape[1] != 1:
        raise DataError(f"y must be one column, but has shape {values.shape}.")
    require_rows(values, rows)
    return values[:, 0].copy()


def labels(y: Any, rows: int) -> Groups:
    """A response of class labels, with one for each of the rows."""
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = next(iter(table_columns(y).values())) if is_table(y) else np.asarray(y)[:, 0]
    classes = groups(y, name="y")
    require_rows(classes.codes, rows)
    return classes


def label_array(classes: tuple[Any, ...]) -> np.ndarray:
    """The labels as an array, each keeping its type."""
    return pd.Series(classes).to_numpy()


def require_rows(y: np.ndarray, rows: int) -> None:
    if len(y) != rows:
        raise DataError(f"X has {rows} rows, but y has {len(y)}.")


def require_k(k: int, most: int, things: str = "rows") -> int:
    if (k := require_count(k, "k")) > most:
        raise DataError(f"k is {k}, but X has only {most} {things}. Choose a smaller k.")
    return k


def require_size(value: Any, name: str, *, positive: bool = False) -> float:
    number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
    if not (number and 0 <= value < np.inf) or (positive and value == 0):
        bound = "above 0" if positive else "of at least 0"
        raise ValueError(f"{name} must be a finite number {bound}, not {value!r}.")
    return float(value)


def centered(X: np.ndarray) -> tuple[np.ndarray, Any]:
    """X less its column means, and those means. A constant column becomes exactly 0."""
    deviations = X - X[0]
    mean = np.ones(len(X)) @ deviations / len(X)
    deviations -= mean
    return deviations, X[0] + mean


def middle(X: np.ndarray) -> np.ndarray:
    """A point amid the rows, to measure from: unlike their mean, no wild row drags it away."""
    return np.median(X[:: len(X) // 200 + 1], axis=0)


def is_constant(X: np.ndarray) -> np.ndarray:
    """Which columns vary by no more than rounding."""
    return np.ptp(X, axis=0) <= 1e-15 * np.abs(X[0])


def in_blocks(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray, width: int) -> Any:
    """`function(X)`, a few rows at a time, if it needs `width` numbers of workspace for each."""
    step = max(2**18 // width, 16)
    return np.concatenate([function(X[i : i + step]) for i in range(0, len(X), step)])
