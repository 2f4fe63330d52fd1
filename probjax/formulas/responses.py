"""The response: numbers as they are, or classes with a number each."""

import ast
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probjax.formulas.arguments import Arguments
from probjax.formulas.code import Code
from probjax.formulas.expressions import Expression, finite, fit_expression
from probjax.formulas.table import Table, Values
from probjax.modeling.groups import Groups, groups
from probjax.modeling.labels import Labels, places_of, spelling_of, unseen_among
from probjax.runtime.errors import DataError, list_some

_MOST_CLASSES = 100


@dataclass(frozen=True)
class Response:
    """Reads the observed values. If they are classes, each of the `labels` has a number."""

    expression: Expression
    labels: Labels = ()
    numbers: tuple[int, ...] = ()

    @property
    def columns(self) -> frozenset[str]:
        return self.expression.columns

    @property
    def is_transformed(self) -> bool:
        """Whether the values are a function or a power of a column, as `log(y)` is."""
        nodes = list(ast.walk(self.expression.code.tree))
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        has_power = any(isinstance(node, ast.Pow) for node in nodes)
        return not self.labels and (has_power or bool(called - {"I"}))

    def __call__(self, table: Table) -> np.ndarray:
        return self.numbered(self.expression.at(table).values)

    def numbered(self, values: Values) -> np.ndarray:
        name = self.expression.code.name
        if not self.labels:
            return np.asarray(values, float)
        classes = groups(values, name=name)
        present = (classes.labels[code] for code in np.unique(classes.codes))
        if unseen := unseen_among(present, self.labels, name):
            raise DataError(
                f"{name} has {list_some(map(repr, unseen))} in the new data, but was fitted with "
                f"the classes {list_some(map(repr, self.labels))} only."
            )
        return np.array(self.numbers, float)[places_of(classes.labels, self.labels)][classes.codes]


def fit_response(
    code: Code, family: str, arguments: Arguments, given: pd.Series | None
) -> tuple[Response, np.ndarray]:
    """The reader, and the fitted values. `given` is the user's own column, if the code is one."""
    expression, found = fit_expression(code, arguments.table, arguments.scope)
    values, name = found.values, code.name
    if found.fields:
        raise DataError(f"The response {name} has several columns, but a formula takes one.")
    if family in ("ordinal", "categorical"):
        labels = _classes(values, name)
        if family == "ordinal":
            _require_order(labels, name, given)
        are_whole = all(type(label) is int for label in labels)
        numbers = labels if are_whole else tuple(range(len(labels)))
        response = Response(expression, labels, numbers)  # type: ignore[arg-type]
    elif family == "bernoulli":
        labels = _failure_and_success(values, name, arguments.table)
        has_own_order = isinstance(getattr(given, "dtype", None), pd.CategoricalDtype)
        if isinstance(labels[0], str) and not has_own_order:
            labels = tuple(sorted(labels, key=spelling_of))  # "Yes" comes after "no", as in R.
        response = Response(expression, labels, (0, 1))
    else:
        if isinstance(values, Groups):
            raise DataError(
                f"The response {name} holds text or categories, such as {values.labels[0]!r}, but "
                f'the {family} family needs numbers. Give family="bernoulli", "ordinal" or '
                '"categorical"; or if they are numbers, convert them with pandas.to_numeric.'
            )
        finite(name, values, arguments.table)
        response = Response(expression)
    return response, response.numbered(values)


def _classes(values: Values, name: str) -> Labels:
    labels = groups(values, name=name).labels
    if not 2 <= len(labels) <= _MOST_CLASSES:
        raise DataError(
            f"The response {name} must have 2 to {_MOST_CLASSES} classes, but has {len(labels):,}: "
            f"{list_some(map(repr, labels))}."
        )
    return labels


def _require_order(labels: Labels, name: str, given: pd.Series | None) -> None:
    """Text that is merely in the alphabet's order is not known to be in its own."""
    if not any(isinstance(label, str) for label in labels):
        return
    is_declared = given is not None and getattr(given.dtype, "ordered", False)
    if not is_declared and list(labels) == sorted(labels, key=str):
        raise DataError(
            f"The order of the classes of {name} ({list_some(map(repr, labels))}) is not known. "
            "Make it pandas.Categorical(column, categories=[lowest, ..., highest], ordered=True), "
            "or a Polars Enum."
        )


def _failure_and_success(values: Values, name: str, table: Table) -> Labels:
    if isinstance(values, Groups):
        if set(values.labels) <= {0, 1}:  # Booleans too, whatever their order as categories.
            return (0, 1)
        if len(values) != 2:
            raise DataError(
                f"A bernoulli response needs two classes, but {name} has {len(values):,}: "
                f"{list_some(map(repr, values.labels))}. Write I({name} == {values.labels[-1]!r}) "
                'to choose the success, or give family="categorical" or "ordinal".'
            )
        return values.labels
    if (wrong := (values != 0) & (values != 1)).any():
        raise DataError(
            f"A bernoulli response must be 0 or 1, but {name} is {values[wrong][0]:g} in "
            f"{table.rows(wrong)}. Write I({name} == {values.max():g}) to choose the success; for "
            'counts of successes, give family="binomial" and trials=.'
        )
    return (False, True) if values.dtype == bool else (0, 1)
