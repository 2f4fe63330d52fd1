"""What all learners share: how they read data, and what their results can do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd

from probjax.modeling.groups import Groups, groups
from probjax.runtime.arrays import (
    ColumnNames,
    UserArray,
    as_rows,
    column_names,
    is_table,
    table_columns,
    unmasked,
)
from probjax.runtime.errors import DataError, require_count
from probjax.runtime.results import Predictor, Saved

T = TypeVar("T")

_BLOCK_NUMBERS = 2**18  # The workspace of `in_blocks`, which fits in a core's cache.
_MEDIAN_ROWS = 200  # About how many rows `middle` looks at.


@dataclass(frozen=True, eq=False, repr=False)
class Result(Saved, Predictor):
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

    def read(self, X: UserArray) -> np.ndarray:
        """New rows as the learner saw its own. A table's columns are matched by name."""
        values = as_matrix(X, columns=self.columns if self.named else None)[0]
        count = len(self.columns)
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
        """The names of the columns of `X`, which are "x0", "x1", ... if it had none."""
        return self._inputs.columns


def as_matrix(
    X: UserArray, name: str = "X", columns: ColumnNames | None = None
) -> tuple[np.ndarray, ColumnNames | None]:
    """The value as finite floats of shape (rows, columns), and the columns' names if it has any.

    Any labels that `X` has are matched with `columns`. The array may share `X`'s memory.
    """
    values = np.asarray(as_rows(X, name, columns), float)
    names = columns or column_names(X)
    if values.ndim < 2:
        values = values.reshape(-1, 1)
        title = getattr(X, "name", None)
        names = (title,) if isinstance(title, str) and title else None
    if values.ndim > 2 or not values.size:
        raise DataError(f"{name} has shape {values.shape}, but needs rows and columns of numbers.")
    return values, names


def features(X: UserArray, standardize: bool = False) -> tuple[np.ndarray, Inputs]:
    """The training rows as a learner works on them, and the `Inputs` that read new ones alike."""
    values, columns = as_matrix(X)
    names = columns or tuple(f"x{j}" for j in range(values.shape[1]))
    if not standardize:
        return values, Inputs(names, columns is not None)
    values, center = centered(values)
    scale = np.where(is_constant(values + center), 1.0, values.std(axis=0))
    return values / scale, Inputs(names, columns is not None, center, scale)


def response(y: UserArray, rows: int) -> np.ndarray:
    """A copy of a numeric response, with one value for each of the rows."""
    values = as_matrix(y, "y")[0]
    if values.shape[1] != 1:
        raise DataError(f"y must be one column, but has shape {values.shape}.")
    require_rows(values, rows)
    return values[:, 0].copy()


def labels(y: UserArray, rows: int) -> Groups:
    """A response of class labels, with one for each of the rows."""
    if not isinstance(y, Groups) and np.shape(y)[1:] == (1,):
        y = next(iter(table_columns(y).values())) if is_table(y) else np.asarray(unmasked(y))[:, 0]
    classes = groups(y, name="y")
    require_rows(classes.codes, rows)
    return classes


def label_array(classes: tuple[Any, ...]) -> np.ndarray:
    """The labels as an array, each keeping its type."""
    return pd.Series(classes).to_numpy()


def require_rows(y: np.ndarray, rows: int) -> None:
    """Refuse a response that does not have one entry for each of the rows of X."""
    if len(y) != rows:
        raise DataError(f"X has {rows} rows, but y has {len(y)}.")


def require_k(k: float, most: int, things: str = "rows", name: str = "k") -> int:
    """The argument as an int, if it is a count of at most the `most` rows, or other `things`."""
    if (k := require_count(k, name)) > most:
        raise DataError(f"{name} is {k}, but X has only {most} {things}. Choose a smaller {name}.")
    return k


def require_size(value: Any, name: str, *, positive: bool = False) -> float:
    """The argument as a float, if it is finite and at least 0, or with `positive` above 0."""
    value = unmasked(value)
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
    """A point amid the rows, to measure distances from. Unlike their mean, it resists outliers."""
    return np.median(X[:: len(X) // _MEDIAN_ROWS + 1], axis=0)


def is_constant(X: np.ndarray) -> np.ndarray:
    """Which columns vary by no more than rounding."""
    return np.ptp(X, axis=0) <= 1e-15 * np.abs(X[0])


def in_blocks(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray, width: int) -> Any:
    """`function(X)`, a few rows at a time, if it needs `width` numbers of workspace for each."""
    step = max(_BLOCK_NUMBERS // width, 16)
    return np.concatenate([function(X[i : i + step]) for i in range(0, len(X), step)])
