"""A column of labels, as integer codes that a model can index with."""

import datetime
import functools
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.modeling.labels import (
    UNSEEN,
    Labels,
    places_of,
    warn_of_lookalikes,
    warn_of_other_spellings,
)
from probjax.program.followed import Followed, follow
from probjax.program.indexing import PER_GROUP
from probjax.runtime.arrays import UserArray, as_finite, as_series, unmasked
from probjax.runtime.errors import DataError, ShapeError, list_rows, list_some
from probjax.runtime.problems import warn


class Order(NamedTuple):
    """Why labels stand as they do, which says where those of further rows would go among them.

    Attributes:
        rule: A categorical's categories, None for plain sorting, or those of combined columns.
        keys: One for each label. Those of columns with the same rule can be sorted together.
    """

    rule: Hashable
    keys: tuple[Any, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Groups:
    """A categorical column, like a factor in R: row `i` is in the group `labels[codes[i]]`.

    A model function receives one for any column of text, categories or dates, and `pj.groups` makes
    one from any column. Declare a parameter `over=` it, and index that parameter with its `codes`.

    `==` and `!=` compare each row's label with one label, or with that row's label in another
    column. Arithmetic, and use as an index without `.codes`, raise `DataError`.

    Attributes:
        codes: Each row's group number, counting from 0. Integers of shape `(row,)`.
        labels: A tuple with each group's label.
        name: What messages and plots call the column.

    Examples:
        >>> site = pj.groups(["south", "north", "south"])
        >>> site.labels, site.codes
        (('north', 'south'), array([1, 0, 1]))
        >>> site == "south"
        array([ True, False,  True])
        >>> site.per_group([120, 800, 120])  # Each site's altitude.
        array([800, 120])
    """

    codes: Any
    labels: tuple[Any, ...] = field(metadata={"static": True})
    name: str = field(default="groups", metadata={"static": True})

    _order: ClassVar[Order | None] = None  # An `Order`, unless the labels were listed one by one.

    def __len__(self) -> int:
        """The number of groups, not of rows."""
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Groups({len(self.codes)} rows in {len(self)}: {list_some(self.labels)})"

    def per_group(self, column: UserArray) -> UserArray:
        """Reduce a column that is constant within groups to one value for each group.

        Use it for a group-level predictor that is stored with a value in every row.

        Args:
            column: Numbers of shape `(row, ...)`, or `Groups` in which these groups are nested.

        Returns:
            An array of shape `(group, ...)`, in the order of `labels`. For `Groups`, it is `Groups`
            with a row for each of these groups.

        Raises:
            DataError: If the column has another length, has missing values, or varies within a
                group.

        Warns:
            InferenceWarning: If a group has no rows. Its value is then 0.
        """
        if isinstance(column, Groups):
            return Groups(self.per_group(column.codes), column.labels, column.name)
        column = unmasked(column)
        choose = functools.partial(_one_for_each, self.labels, self.name)
        if not isinstance(self.codes, Followed):
            return choose(np.asarray(self.codes), np.asarray(column))
        values = jax.tree.leaves(column)[0] if hasattr(column, "__jax_array__") else column
        if not isinstance(values, Followed):
            values = Followed(np.asarray(values), self.codes.trail)
        return follow(PER_GROUP, choose, None, (self.codes, values), {})

    def refuse_as_numbers(self, *_: Any, **__: Any) -> NoReturn:
        """Raise the error that comes from using the labels as numbers, as arithmetic on them does.

        Returns:
            Never.

        Raises:
            DataError: Always. The message says how to convert the column, or to use `codes`.
        """
        if any(isinstance(label, datetime.date | pd.Period) for label in self.labels):
            raise DataError(
                f"{self.name!r} is used as numbers, but holds dates such as {self.labels[0]}, "
                "which are not real numbers. Dates can label groups, or be a process's at=, as an "
                "argument of their own. For any other use, pass a numeric column too, such as days "
                "since the first. To plot a process at dates, use pj.plot.process."
            )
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
            return self._compare(label, equal=True)
        [place] = places_of([label], self.labels) if isinstance(label, Hashable) else [UNSEEN]
        if place == UNSEEN:
            raise DataError(
                f"{self.name!r} is compared with {label!r}, but its labels are "
                f"{list_some(map(repr, self.labels))}."
            )
        return self.codes == int(place)

    def __ne__(self, label: object) -> Any:
        return self._compare(label, equal=False) if isinstance(label, Groups) else ~(self == label)

    def _compare(self, other: "Groups", equal: bool) -> Any:
        if len(self.codes) != len(other.codes):
            return not equal
        theirs = other.codes
        if self.labels != other.labels:
            warn_of_other_spellings((self.name, other.name), self.labels, other.labels)
            places = places_of(other.labels, self.labels)
            plain = not isinstance(theirs, jax.Array) or isinstance(theirs, Followed)
            theirs = np.take(places, theirs) if plain else jnp.asarray(places)[theirs]
        same = self.codes == theirs
        rows = same if equal else ~same
        if not isinstance(rows, np.ndarray):
            return rows
        identical = self.labels == other.labels and bool(same.all())
        return _Comparison.of(rows, truth=identical == equal)


class _Comparison(np.ndarray):
    """Two `Groups` compared row by row. In an `if`, it compares them as wholes."""

    truth: bool | None = None

    @classmethod
    def of(cls, rows: np.ndarray, truth: bool) -> "_Comparison":
        comparison = rows.view(cls)
        comparison.truth = truth
        return comparison

    def __bool__(self) -> bool:
        return bool(np.asarray(self)) if self.truth is None else self.truth

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


def groups(
    *columns: UserArray, name: str | None = None, labels: Iterable[Hashable] | None = None
) -> Groups:
    """Make `Groups` from a column of labels, or from the combinations that occur in several.

    Columns of text, categories or dates become `Groups` by themselves when they are passed to a
    model. Call this for labels that are numbers, to cross two columns, or to set the labels.

    Args:
        *columns: One or more columns, each with a label for each row: text, numbers, dates or
            categories. The combination of `"a"` and `"b"` has the label `"a:b"`.
        name: What messages call the result. By default it is the column's own name.
        labels: All the labels, in the order wanted. Some may have no rows. If two columns are
            given the same, both can index one parameter. By default they are those that occur,
            sorted, or for a pandas categorical in its own order.

    Returns:
        `Groups`, with a code for each row.

    Raises:
        DataError: If a row has no label, or one that is not in `labels`; if `labels` repeats one;
            or if the columns differ in length.

    Warns:
        InferenceWarning: If two labels differ only in case, surrounding spaces or Unicode form.

    Examples:
        >>> pj.groups([308, 17, 308]).codes
        array([1, 0, 1])
        >>> pj.groups(["low", "high"], labels=["low", "medium", "high"]).codes
        array([0, 2])
        >>> pj.groups(["a", "a", "b"], [1, 2, 1]).labels
        ('a:1', 'a:2', 'b:1')
    """
    if not columns:
        raise TypeError("groups needs at least one column.")
    parts = [_from_column(column, name) for column in columns]
    found = parts[0] if len(parts) == 1 else _combine(parts, name)
    return found if labels is None else relabel(found, _as_labels(labels, found.name))


def relabel(column: Groups, labels: Labels) -> Groups:
    """The same column, coded by other labels, among which each row's must be."""
    codes = places_of(column.labels, labels)[np.asarray(column.codes)]
    if (wrong := codes == UNSEEN).any():
        absent = (column.labels[code] for code in np.unique(np.asarray(column.codes)[wrong]))
        raise DataError(
            f"{column.name!r} has {list_some(map(repr, absent))} in {list_rows(wrong)}, but "
            f"labels= has only {list_some(map(repr, labels))}."
        )
    return Groups(_read_only(codes), labels, column.name)


def by_group(column: Groups, values: np.ndarray) -> np.ndarray:
    """Each group's value, from one for each row; 0 for a group that has no rows."""
    codes = np.asarray(column.codes)
    if values.shape[:1] != codes.shape:
        raise ShapeError(
            f"per_group needs a value for each of the {len(codes)} rows of {column.name!r}, "
            f"but the column has shape {values.shape}."
        )
    if (missing := pd.isna(values)).any():
        raise DataError(f"The column given to per_group is missing in {list_rows(missing)}.")
    chosen = np.zeros_like(values, shape=(len(column), *values.shape[1:]))
    chosen[codes[::-1]] = values[::-1]
    differs = (chosen[codes] != values).reshape(len(codes), -1).any(axis=1)
    if differs.any():
        names = list_some(repr(column.labels[code]) for code in np.unique(codes[differs]))
        raise DataError(
            f"per_group needs one value for each group of {column.name!r}, but the column "
            f"varies within {names} ({list_rows(differs)})."
        )
    return chosen


def _one_for_each(labels: Labels, name: str, codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    empty = np.flatnonzero(np.bincount(codes, minlength=len(labels)) == 0)
    if len(empty):
        names = list_some(repr(labels[code]) for code in empty)
        warn(f"{name!r} has no rows for {names}, so per_group gives them the value 0.")
    return by_group(Groups(codes, labels, name), values)


def _combine(parts: list[Groups], name: str | None) -> Groups:
    if len({len(part.codes) for part in parts}) > 1:
        lengths = ", ".join(f"{part.name!r} has {len(part.codes)}" for part in parts)
        raise ShapeError(f"Columns to combine must have the same number of rows: {lengths}.")
    rows = np.stack([np.asarray(part.codes) for part in parts], axis=1)
    combinations, codes = np.unique(rows, axis=0, return_inverse=True)
    labels = tuple(
        ":".join(str(part.labels[code]) for part, code in zip(parts, combination, strict=True))
        for combination in combinations
    )
    if repeats := [label for label, count in Counter(labels).items() if count > 1]:
        raise DataError(
            f"Different combinations of the columns would share the label {repeats[0]!r}, as the "
            'columns\' own labels contain ":". Replace that character in them.'
        )
    combined = Groups(_read_only(codes.ravel()), labels, name or ":".join(p.name for p in parts))
    orders = [order for part in parts if (order := part._order) is not None]
    if len(orders) < len(parts):
        return combined
    keys = ([o.keys[code] for code in own] for o, own in zip(orders, combinations.T, strict=True))
    return _marked(combined, Order(tuple(o.rule for o in orders), tuple(zip(*keys, strict=True))))


def _as_labels(labels: Any, name: str) -> Labels:
    if isinstance(labels, Groups):
        return labels.labels
    if isinstance(labels, str | set | frozenset):
        raise DataError(f"labels= of {name!r} must be a list, in the order wanted, not {labels!r}.")
    column = _from_column(labels if hasattr(labels, "__array__") else list(labels), "labels")
    if len(column) < len(column.codes):
        repeats = np.flatnonzero(np.bincount(column.codes) > 1)
        names = list_some(repr(column.labels[code]) for code in repeats)
        raise DataError(f"labels= of {name!r} repeats {names}. Give each label once.")
    return tuple(column.labels[code] for code in column.codes)


def _from_column(column: Any, name: str | None) -> Groups:
    if isinstance(column, Groups):
        if isinstance(column.codes, np.ma.MaskedArray):
            codes = as_finite(column.codes, name or column.name)
            column = Groups(_read_only(codes), column.labels, column.name)
        if name is None:
            return column
        return _marked(Groups(column.codes, column.labels, name), column._order)
    name = name or str(getattr(column, "name", None) or "groups")
    column = unmasked(column)
    if np.ndim(column) != 1:
        raise DataError(f"{name!r} must be one column of labels, not of shape {np.shape(column)}.")
    series = as_series(column)
    declared = pd.Categorical(series)
    categories = declared.remove_unused_categories()
    labels = categories.categories.tolist()
    blank = [code for code, label in enumerate(labels) if not str(label).strip()]
    if (missing := np.isin(categories.codes, [-1, *blank])).any():
        raise DataError(
            f"{name!r} has no label in {list_rows(missing)}. Fill in or drop those rows. To impute "
            'a category, give m.observe numeric codes, with NaN in the gaps, and missing="impute".'
        )
    if all(isinstance(label, float) and label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    warn_of_lookalikes(name, labels)
    found = Groups(_read_only(categories.codes), tuple(labels), name)
    if declared.categories.is_monotonic_increasing:
        return _marked(found, Order(None, found.labels))
    ranks = declared.categories.get_indexer(categories.categories)
    return _marked(found, Order(tuple(declared.categories.tolist()), tuple(ranks.tolist())))


def _marked(column: Groups, order: Order | None) -> Groups:
    object.__setattr__(column, "_order", order)
    return column


def _read_only(codes: np.ndarray) -> np.ndarray:
    codes = codes.astype(np.int64)
    codes.flags.writeable = False
    return codes
