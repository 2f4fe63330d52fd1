"""New columns from old, and the correlations between columns."""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from probjax.learn.base import features, is_constant
from probjax.learn.design import independent_columns
from probjax.modeling.data import bind
from probjax.modeling.groups import Groups, groups
from probjax.runtime.arrays import (
    UserArray,
    has_columns,
    match_columns,
    pick_columns,
    table_columns,
    unmasked,
)
from probjax.runtime.errors import DataError, list_some, require_count, suggest

_MOST_CELLS = 500_000_000


def standardize(X: UserArray, like: UserArray = None) -> pd.DataFrame | pd.Series | np.ndarray:
    """Subtract each column's mean, and divide by its standard deviation.

    The standard deviation has the divisor n, the number of rows. A constant column becomes 0.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.
        like: When `X` holds test rows, give the training rows here. Their means and standard
            deviations are then used.

    Returns:
        A data frame for a table, and a Series for one labelled row, with the columns of `like` if
            it is given. Anything else gives an array.

    Raises:
        DataError: If `X` holds text or missing values, or lacks a column of `like`.

    Examples:
        >>> pj.learn.standardize([1, 3])
        array([-1.,  1.])
        >>> pj.learn.standardize([2, 5], like=[1, 3])
        array([0., 3.])
    """
    inputs = features(X if like is None else like, standardize=True)[1]
    values = inputs.read(X)
    if inputs.named and has_columns(X):
        return _table(values, inputs.columns, X)
    if inputs.named and isinstance(X, pd.Series) and values.shape[1] > 1:  # One row of a table.
        return pd.Series(values[0], list(inputs.columns), name=X.name)
    return values.ravel() if np.shape(X) == (values.size,) else values


def polynomial_features(
    X: UserArray, degree: int = 2, *, interactions: bool = True
) -> pd.DataFrame:
    """Make the powers of the columns, and their products, up to a total degree.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        degree: The highest total degree, at least 1.
        interactions: Whether to include products of different columns.

    Returns:
        A data frame with a column for each term. It has no constant column.

    Raises:
        DataError: If `X` holds text or missing values, or the result would have more than 500
            million cells.

    Examples:
        >>> print(pj.learn.polynomial_features({"a": [1, 2], "b": [3, 4]}))
             a    b  a^2  a b   b^2
        0  1.0  3.0  1.0  3.0   9.0
        1  2.0  4.0  4.0  8.0  16.0
    """
    values, inputs = features(X)
    n, p = values.shape
    degree = require_count(degree, "degree")
    _require_room(n, math.comb(p + degree, p) - 1 if interactions else p * degree)
    terms = [
        Counter(term)
        for d in range(1, degree + 1)
        for term in (
            itertools.combinations_with_replacement(range(p), d)
            if interactions
            else [(j,) * d for j in range(p)]
        )
    ]
    products = [math.prod(values[:, j] ** power for j, power in term.items()) for term in terms]
    names = [
        " ".join(f"{inputs.columns[j]}" + f"^{power}" * (power > 1) for j, power in term.items())
        for term in terms
    ]
    return _table(np.transpose(products), names, X)


def one_hot(
    X: UserArray,
    *,
    columns: Any = (),
    drop_first: bool = False,
    like: UserArray = None,
) -> pd.DataFrame:
    """Replace each text or categorical column by a 0/1 indicator for each of its labels.

    Args:
        X: A table, whose numeric columns stay as they are. Or an array or one column, of which
            every column is coded.
        columns: The names of numeric columns to code too.
        drop_first: Whether to leave out each column's first label, as a regression with an
            intercept and no penalty needs.
        like: When `X` holds test rows, give the training rows here, to get the same indicators.

    Returns:
        A data frame of floats, with indicators named like `color[red]`.

    Raises:
        DataError: If a value is missing, a named column is absent, or `X` has a label that `like`
            lacks.

    Examples:
        >>> print(pj.learn.one_hot({"size": [3, 5], "color": ["red", "blue"]}))
           size  color[blue]  color[red]
        0   3.0          0.0         1.0
        1   5.0          1.0         0.0
    """
    known = _as_columns(X if like is None else like)
    if has_columns(like) and not has_columns(X):
        X = match_columns(X, tuple(known), "X")
    given = pick_columns(_as_columns(X), known)
    chosen = pick_columns(known, [columns] if np.isscalar(columns) else columns)
    names, parts = [], []
    for name, column in known.items():
        coded = name in chosen or not has_columns(X)
        seen = groups(column, name=str(name)) if coded else bind(str(name), column)
        if not isinstance(seen, Groups):
            names.append(name)
            parts.append(features({name: given[name]})[0])
            continue
        new = seen if like is None else groups(given[name], name=str(name))
        codes = pd.Index(seen.labels).get_indexer(list(new.labels))
        if codes.min() < 0:
            label = new.labels[codes.argmin()]
            raise DataError(f"{name!r} has the new label {label!r}. {suggest(label, seen.labels)}")
        _require_room(len(new.codes), len(seen))
        names += [f"{name}[{label}]" for label in seen.labels[drop_first:]]
        parts.append(codes[new.codes, None] == np.arange(int(drop_first), len(seen)))
    return _table(np.hstack(parts, dtype=float), names, X)


def correlation(X: UserArray) -> pd.DataFrame:
    """Pearson's correlation of each pair of columns.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.

    Returns:
        A symmetric data frame, with a row and a column for each column of `X`.

    Raises:
        DataError: If `X` holds text or missing values, or a constant column.

    Examples:
        >>> print(pj.learn.correlation({"a": [1, 2, 3], "b": [1, 3, 2]}).round(2))
             a    b
        a  1.0  0.5
        b  0.5  1.0
    """
    values, inputs = features(X, standardize=True)
    if (constant := is_constant(inputs.restore(values))).any():
        names = list_some(repr(inputs.columns[j]) for j in np.flatnonzero(constant))
        raise DataError(f"A constant column has no correlation. Drop {names}.")
    return pd.DataFrame(values.T @ values / len(values), *[list(inputs.columns)] * 2).clip(-1, 1)


def partial_correlation(X: UserArray) -> pd.DataFrame:
    """The correlation of each pair of columns, once both are regressed on all the others.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.

    Returns:
        A symmetric data frame, with a row and a column for each column of `X`.

    Raises:
        DataError: If `X` holds text or missing values, its columns are constant or collinear, or it
            has no more rows than columns.

    Examples:
        >>> X = {"a": [1, 2, 4, 5], "b": [2, 1, 4, 5], "group": [0, 0, 1, 1]}
        >>> print(round(pj.learn.correlation(X).loc["a", "b"], 2))
        0.9
        >>> print(round(abs(pj.learn.partial_correlation(X).loc["a", "b"]), 2))
        0.0
    """
    values, inputs = features(X)
    design = independent_columns(values, inputs.columns, cure="Use fewer columns.")
    for problem in design.problems:
        raise DataError(problem.message)
    precision = design.inverse[1:] @ design.inverse[1:].T
    partial = -precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
    np.fill_diagonal(partial, 1.0)
    return pd.DataFrame(partial, *[list(inputs.columns)] * 2)


def _as_columns(X: Any) -> dict[Any, Any]:
    if has_columns(X):  # A dict of single values is one row.
        return {name: [x] if np.isscalar(x) else x for name, x in table_columns(X).items()}
    if np.ndim(X) == 2:
        return {f"x{j}": column for j, column in enumerate(np.asarray(unmasked(X)).T)}
    return {getattr(X, "name", None) or "x0": X}


def _table(values: np.ndarray, names: Any, source: Any) -> pd.DataFrame:
    index = source.index if isinstance(source, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(values, index, list(names))


def _require_room(rows: int, columns: int) -> None:
    if max(rows, 1000) * columns > _MOST_CELLS:
        raise DataError(f"The result would have {rows:,} rows and {columns:,} columns: too many.")
