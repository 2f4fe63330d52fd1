"""A column of labels, as integer codes that a model can index with."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jax
import numpy as np
import pandas as pd

from probjax.runtime.errors import DataError, ShapeError, list_rows, list_some
from probjax.runtime.problems import warn


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Groups:
    """Row `i` is in the group `labels[codes[i]]`. Its `len` is the number of groups."""

    codes: Any
    labels: tuple[Any, ...] = field(metadata={"static": True})
    name: str = field(default="groups", metadata={"static": True})

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Groups({len(self.codes)} rows in {len(self)}: {list_some(self.labels)})"

    def per_group(self, column: Any) -> Any:
        """One value a group, from a column that is constant within each."""
        if isinstance(column, Groups):
            return Groups(self.per_group(column.codes), column.labels, column.name)
        values, codes = np.asarray(column), np.asarray(self.codes)
        if values.shape[:1] != codes.shape:
            raise ShapeError(
                f"per_group needs a value for each of the {len(codes)} rows of {self.name!r}, "
                f"but the column has shape {values.shape}."
            )
        if (missing := pd.isna(values)).any():
            raise DataError(f"The column given to per_group is missing in {list_rows(missing)}.")
        chosen = np.zeros_like(values, shape=(len(self), *values.shape[1:]))
        chosen[codes[::-1]] = values[::-1]
        differs = (chosen[codes] != values).reshape(len(codes), -1).any(axis=1)
        if differs.any():
            names = list_some(repr(self.labels[code]) for code in np.unique(codes[differs]))
            raise DataError(
                f"per_group needs one value for each group of {self.name!r}, but the column "
                f"varies within {names} ({list_rows(differs)})."
            )
        return chosen

    def refuse_as_numbers(self, *_: Any, **__: Any) -> NoReturn:
        """Raise the error for labels used where numbers belong."""
        numbers = pd.to_numeric(pd.Series(self.labels, dtype=object), errors="coerce")
        others = [label for label, n in zip(self.labels, numbers, strict=True) if pd.isna(n)]
        example = f"such as {others[0]!r}, which is no number" if others else "that look numeric"
        raise DataError(
            f"{self.name!r} is used as numbers, but holds text or categories {example}. "
            "If it should be numeric, convert it (pandas.to_numeric). "
            f"If it labels groups, use {self.name}.codes."
        )

    __array__ = __jax_array__ = __index__ = __getitem__ = __neg__ = refuse_as_numbers
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = refuse_as_numbers
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = refuse_as_numbers
    __lt__ = __le__ = __gt__ = __ge__ = refuse_as_numbers

    def __eq__(self, label: object) -> Any:
        """Which rows have this label. The default, a plain False, would pass as the number 0."""
        if isinstance(label, Groups):
            return self.labels == label.labels and np.array_equal(self.codes, label.codes)
        if label not in self.labels:
            raise DataError(
                f"{self.name!r} is compared with {label!r}, but its labels are "
                f"{list_some(map(repr, self.labels))}."
            )
        return self.codes == self.labels.index(label)

    def __ne__(self, label: object) -> Any:
        same = self == label
        return not same if isinstance(same, bool) else ~same


def groups(*columns: Any, name: str | None = None) -> Groups:
    """Groups from any column, or from the combinations that occur in several ("a:b")."""
    if not columns:
        raise TypeError("groups needs at least one column.")
    parts = [_from_column(column, name) for column in columns]
    if len(parts) == 1:
        return parts[0]
    if len({len(part.codes) for part in parts}) > 1:
        lengths = ", ".join(f"{part.name!r} has {len(part.codes)}" for part in parts)
        raise ShapeError(f"Columns to combine must have the same number of rows: {lengths}.")
    rows = np.stack([np.asarray(part.codes) for part in parts], axis=1)
    combinations, codes = np.unique(rows, axis=0, return_inverse=True)
    labels = tuple(
        ":".join(str(part.labels[code]) for part, code in zip(parts, combination, strict=True))
        for combination in combinations
    )
    return Groups(_read_only(codes.ravel()), labels, name or ":".join(p.name for p in parts))


def as_series(column: Any) -> pd.Series:
    """A pandas, Polars, NumPy or plain column as a pandas one, with its order of categories."""
    if type(column).__module__.startswith("polars"):
        if column.dtype.is_numeric() and not column.dtype.is_decimal():
            return pd.Series(column.to_numpy(), name=column.name)
        values = column.to_list()
        if type(column.dtype).__name__ == "Enum":
            values = pd.Categorical(values, column.dtype.categories.to_list())
        return pd.Series(values, name=column.name)
    return pd.Series(np.asarray(column) if isinstance(column, jax.Array) else column)


def _from_column(column: Any, name: str | None) -> Groups:
    if isinstance(column, Groups):
        return column if name is None else Groups(column.codes, column.labels, name)
    name = name or str(getattr(column, "name", None) or "groups")
    if np.ndim(column) != 1:
        raise DataError(f"{name!r} must be one column of labels, not of shape {np.shape(column)}.")
    series = as_series(column)
    categories = pd.Categorical(series).remove_unused_categories()
    labels = categories.categories.tolist()
    blank = [code for code, label in enumerate(labels) if not str(label).strip()]
    if (missing := np.isin(categories.codes, [-1, *blank])).any():
        raise DataError(
            f"{name!r} has no label in {list_rows(missing)}. Fill in or drop those rows."
        )
    if all(isinstance(label, float) and label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    _warn_of_lookalikes(name, labels)
    return Groups(_read_only(categories.codes), tuple(labels), name)


def _warn_of_lookalikes(name: str, labels: list[Any]) -> None:
    spellings = defaultdict(list)
    for label in labels:
        spellings[str(label).strip().casefold()].append(repr(label))
    if alike := [" and ".join(same) for same in spellings.values() if len(same) > 1]:
        warn(
            f"{name!r} has labels that differ only in case or outer spaces: {list_some(alike)}. "
            "They count as different groups; if they are the same, spell them the same."
        )


def _read_only(codes: np.ndarray) -> np.ndarray:
    codes = codes.astype(np.int64)
    codes.flags.writeable = False
    return codes
