"""What a contrast changes, and the rows that it averages over."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from probjax.assess.folds import at_fitted_rows
from probjax.assess.means import Means
from probjax.modeling.columns import Column, array_of
from probjax.modeling.data import Data
from probjax.modeling.encoded import Encoded, kept_rows_of
from probjax.modeling.groups import Groups, groups
from probjax.modeling.identity import Fitted, structure_of
from probjax.modeling.prediction.faults import NoResponse
from probjax.modeling.prediction.given import is_single
from probjax.modeling.prediction.inputs import (
    altering,
    column_of,
    columns_read,
    find_column,
    row_columns,
)
from probjax.modeling.prediction.pointwise import rows_of
from probjax.modeling.prediction.predict import rerun
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.runtime.arrays import UserArray, as_numbers
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_some, naming_rows_among
from probjax.runtime.problems import warn

_MOST_LEVELS = 500  # That are compared unasked. Each is a prediction for all the rows.


@dataclass(frozen=True)
class Variable:
    """The column `name`, within `column`, and its `fitted` values.

    It `is_aligned` if its rows are those of the term, as they are not after a lag.
    """

    name: str
    column: Column
    fitted: Any
    has_rows: bool
    is_aligned: bool

    def compared(self, values: Iterable[Hashable] | None) -> list[Hashable] | None:
        """The values to compare, checked; None for a slope."""
        if values is None and isinstance(self.fitted, Groups):
            if len(self.fitted) > _MOST_LEVELS:
                raise DataError(
                    f"{self.name!r} has {len(self.fitted):,} labels. Choose with values=."
                )
            values = self.fitted.labels
        elif values is None:
            return [False, True] if np.asarray(self.fitted).dtype == bool else None
        listed = [] if is_single(values) or isinstance(values, set | frozenset) else list(values)
        if len(listed) < 2 or not all(map(is_single, listed)):
            raise ValueError(
                f"values= must be a list of two or more values of {self.name!r}, the first of "
                f"which the others are compared with; it is {values!r:.60}."
            )
        return [x.item() if isinstance(x, np.number | np.str_ | np.bool_) else x for x in listed]

    def set_to(self, means: Means, values: UserArray) -> tuple[Means, Data]:
        """The request for the means, and the keywords, for the rows with these values."""
        if means.table is None or not self.has_rows:
            return means, altering(self.column, self.name, values)
        argument = self.column.path[0]
        if argument != self.name and argument in means.table:  # It holds a matrix or a dict whole.
            raise DataError(
                f"Give the table a column {self.name!r}, not the whole of {argument!r}."
            )
        return replace(means, table={**means.table, self.name: values}), {}

    def within(self, means: Means, value: Hashable) -> Means:
        """The same request, with this value if its table has none of its own."""
        is_absent = means.table is not None and self.name not in means.table
        return self.set_to(means, value)[0] if is_absent else means

    def values_in(self, means: Means) -> np.ndarray:
        """Its numbers in the rows that are asked about."""
        if means.table is None or not self.has_rows:
            return np.asarray(self.fitted, float)
        if self.name not in means.table:
            raise DataError(f"A slope is taken at each row's {self.name!r}, which the table lacks.")
        return as_numbers(means.table[self.name], self.name).astype(float)


def find_variable(result: Fitted, means: Means, name: str) -> Variable:
    """The variable of this name, which the term must read."""
    structure = structure_of(result)
    column = find_column(structure, name, "variable")
    fitted = column_of(structure, name)
    if np.ndim(array_of(fitted)) > 1 or isinstance(fitted, dict):
        raise ShapeError(
            f"{name!r} has several columns. Name one, which needs a data frame or a dict."
        )
    has_rows = any(own.path == column.path for own in row_columns(structure))
    is_aligned = has_rows
    if has_rows:
        _check_paths(structure, means.term, column, name)
    if has_rows and not isinstance(structure.model.function, Encoded):
        rows = structure.axes.graph.of(structure.slot(means.term))
        is_aligned = structure.axes.of(column)[:1] == rows[:1]
    return Variable(name, column, fitted, has_rows, is_aligned)


def _check_paths(structure: Structure, term: str, column: Column, name: str) -> None:
    """The variable must reach the term, and should not do so through an earlier observed one."""

    def reads(slots: object) -> bool:
        return any(own.path == column.path for own in columns_read(structure, slots))

    terms = structure.slots.observations
    ancestors = list(structure.sites[term].parents)
    for parent in ancestors:
        if structure.sites[parent].role is not Role.OBSERVED:
            ancestors += [x for x in structure.sites[parent].parents if x not in ancestors]
    observed = (other for other in ancestors if other in terms)
    if mediators := [other for other in observed if reads(terms[other].distribution)]:
        warn(
            f"{name!r} also acts on {term!r} through {list_some(map(repr, mediators))}, which "
            "keeps its observed values, so this is the direct effect alone. For the total effect, "
            "compare the means of two calls of predict."
        )
    elif not (
        reads((terms[term].distribution, structure.slots.priors)) or structure.escaped_columns
    ):
        raise ModelError(f"The distribution of {term!r} does not depend on {name!r}.")


class Rows(NamedTuple):
    """Row `i` is in the row `codes[i]` of `groups`, within which the `weights` add up to 1."""

    weights: np.ndarray
    codes: np.ndarray
    groups: pd.DataFrame


def find_rows(result: Fitted, means: Means, by: UserArray) -> Rows:
    """`by` is that of `pj.contrast`."""
    weights = np.atleast_1d(_weights(result, means))
    factors = _factors(structure_of(result), means, by, len(weights))
    stacked = np.array([own.codes for own in factors], int).reshape(len(factors), len(weights))
    cells, codes = np.unique(stacked.T, axis=0, return_inverse=True)
    labels = [pd.Index(own.labels, name=own.name)[cells[:, j]] for j, own in enumerate(factors)]
    frame = pd.concat([pd.DataFrame(index=range(len(cells))), *map(pd.Series, labels)], axis=1)
    totals = np.zeros((len(cells), *weights.shape[1:]))
    np.add.at(totals, codes := codes.ravel(), weights)
    with np.errstate(invalid="ignore"):
        return Rows(weights / totals[codes], codes, frame)


def _weights(result: Fitted, means: Means) -> np.ndarray:
    """Of each entry of the term. New rows count equally, unless they come with weights."""
    if means.table is None:
        return rows_of(result, [means.term])[means.term].weights

    def report(draw: Draw, name: str) -> Array:
        ones = jnp.ones(draw.shape(name))
        try:
            weights = draw.weights(name)
        except NoResponse:
            return ones
        return ones if weights is None else (ones.T * jnp.transpose(weights)).T

    found = rerun(result, report, [means.term], means.table, draws=1, effects=means.sources)
    if not np.all((weights := found[means.term][0]) >= 0):
        raise DataError("The table's weights must all be given, and none negative.")
    return weights


def _factors(structure: Structure, means: Means, by: UserArray, rows: int) -> list[Groups]:
    """A list of text names columns, unless it has repeats, as labels for the rows do."""
    if by is None:
        return []

    def named(name: str) -> UserArray:
        if means.table is None:
            try:
                return column_of(structure, name, "by=")
            except ModelError as error:
                raise ModelError(
                    f"{error} For a column that the model does not use, give table=."
                ) from None
        if name not in means.table:
            raise DataError(f"by= names {name!r}, but the table has no such column.")
        return means.table[name]

    names = [by] if isinstance(by, str) else by
    is_text = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    kept = None
    if is_text and len(set(names)) == len(names):
        columns = {name: named(name) for name in names}
    else:
        labels = at_fitted_rows(structure, by) if means.table is None else by
        kept = None if labels is by else kept_rows_of(structure.model.function)
        columns = {getattr(by, "name", None) or "by": labels}
    with naming_rows_among(kept):
        factors = [groups([x] * rows if is_single(x) else x, name=n) for n, x in columns.items()]
    for own in (own for own in factors if len(own.codes) != rows):
        raise ShapeError(f"by= has {len(own.codes):,} labels, but there are {rows:,} rows.")
    return factors
