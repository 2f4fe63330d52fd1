"""Cross-validation of any learner."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probjax.assess import scores
from probjax.assess.folds import assign_folds, count_rows, take_rows
from probjax.modeling.groups import Groups
from probjax.runtime.arrays import UserArray, as_series
from probjax.runtime.errors import DataError, ModelError, suggest
from probjax.runtime.placement import placed
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Saved


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Saved):
    """How well a learner predicted each fold from the others, as `pj.cross_validate` returns it.

    Attributes:
        scores: The score of each fold, of shape (fold, ...). It is NaN for a fold whose rows are
            all excluded by `where=` or have no weight.
        folds: The fold of each row, counted from 0, of shape (row,).
        weights: The total weight of each fold's rows, if a model's `weights=` or `where=` makes
            the rows differ. Otherwise it is None, and the folds count equally.
        problems: Any reasons not to trust `mean`.

    Examples:
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.2, 1.9, 3.4, 3.8, 5.3, 5.7]
        >>> folds = ["a", "b", "c", "a", "b", "c"]
        >>> found = pj.cross_validate(pj.learn.least_squares, X, y, score="mse", folds=folds)
        >>> print(found.folds, found.scores.round(2))
        [0 1 2 0 1 2] [0.04 0.15 0.13]
    """

    kind = "cross_validation"

    scores: np.ndarray
    folds: np.ndarray
    weights: np.ndarray | None = None
    problems: tuple[Problem, ...] = ()

    @property
    def mean(self) -> np.ndarray:
        """The weighted mean of the folds' scores: a number, or a vector if each score is one."""
        scores, weights = self._counted()
        return np.average(scores, axis=0, weights=weights)

    @property
    def se(self) -> np.ndarray:
        """The standard error of `mean`, as if the folds were independent."""
        scores, weights = self._counted()
        with np.errstate(invalid="ignore", divide="ignore"):
            # That of a ratio of sums over clusters. With equal weights it is sd / sqrt(folds).
            squares = np.tensordot((weights / weights.sum()) ** 2, (scores - self.mean) ** 2, 1)
            return np.sqrt(squares * len(scores) / (len(scores) - 1))

    def _counted(self) -> tuple[np.ndarray, np.ndarray]:
        weights = np.ones(len(self.scores)) if self.weights is None else self.weights
        return self.scores[weights > 0], weights[weights > 0]

    def _title(self) -> str:
        mean, se = brief(self.mean), brief(self.se)
        return f"Cross-validation in {len(self.scores)} folds: mean score {mean}, se {se}"


def brief(figures: ArrayLike) -> str:
    """A number or an array, to four digits."""
    return np.array2string(np.asarray(figures), formatter={"float_kind": "{:.4g}".format})


@placed
def cross_validate(
    learner: Callable[..., Any],
    X: UserArray,
    y: UserArray = None,
    *,
    score: Callable[..., Any] | str,
    folds: int | str | UserArray = 10,
    stratify: UserArray = None,
    by: UserArray = None,
    seed: int = 0,
) -> CrossValidation:
    """Score a learner on each fold of the rows, after fitting it to the other folds.

    For each fold this computes `score(learner(X_train, y_train), X_test, y_test)`. If the learner
    fits a model with `weights=` or `where=`, each fold counts by the total weight of its rows.

    Args:
        learner: A function from the training rows to a result, such as `pj.learn.least_squares` or
            `lambda rows: pj.fit_mle(pj.formula("y ~ x", rows))`. It needs a second argument only
            if `y` is given.
        X: An array, a data frame or a dict of columns, with a row for each observation.
        y: The response of each row. Leave it out if the responses are in `X`, or there are none.
        score: `"mse"`, `"r_squared"`, `"accuracy"`, `"cross_entropy"` or `"log_density"`; or a
            function `(result, X, y)` that gives a mean over the rows, as a number or a vector.
        folds: The number of random folds, a fold label for each row, or `"leave_one_out"`.
        stratify: Classes to spread evenly over random folds: a column, or its name in `X`. By
            default `y` is used if it holds classes and `by` is not given. False turns that off.
        by: Groups to keep whole within a fold: a column, or its name in `X`.
        seed: The same seed gives the same folds.

    Returns:
        A `CrossValidation`, with the folds' `scores`, their `mean`, and its standard error `se`.

    Raises:
        DataError: If the data differ in their number of rows, or have too few for the folds.
        TypeError: If `learner` is not a function, or its result cannot be scored.

    Warns:
        InferenceWarning: If the model has weights that cannot be read from the held-out rows.

    Examples:
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.2, 1.9, 3.4, 3.8, 5.3, 5.7]
        >>> learner = pj.learn.least_squares
        >>> found = pj.cross_validate(learner, X, y, score="mse", folds="leave_one_out")
        >>> print(found.mean.round(3))
        0.127
    """
    if not callable(learner):
        raise TypeError(
            f"learner must be a function that fits some rows, not a {type(learner).__name__}. "
            'Write one such as lambda rows: pj.fit_mle(pj.formula("y ~ x", rows)).'
        )
    if not callable(score):
        if score not in scores.__all__:
            raise ValueError(f"There is no score {score!r}. {suggest(score, scores.__all__)}")
        score = getattr(scores, score)
    if stratify is True and y is None:
        raise ValueError("stratify=True needs y. Without it, name the column of classes.")
    count_rows(*([X] if y is None else [X, y]))
    if stratify is None and by is None and isinstance(folds, int | np.integer):
        stratify = _holds_classes(y, score)
    if isinstance(stratify, bool):
        stratify = y if stratify else None
    fold = assign_folds(X, folds, stratify, by, seed)

    def apply(function: Any, chosen: np.ndarray, *first: object) -> Any:
        rows = np.flatnonzero(chosen)
        arguments = (*first, take_rows(X, rows))
        if y is None and _accepts(function, arguments):
            return function(*arguments)
        return function(*arguments, None if y is None else take_rows(y, rows))

    found, weights, problems = {}, [], []
    for k in range(fold.max() + 1):
        held_out = np.flatnonzero(fold == k)
        result = apply(learner, fold != k)
        rows = take_rows(X, held_out), None if y is None else take_rows(y, held_out)
        try:
            weight = scores._weights_of(score, result, *rows)
        except (DataError, ModelError) as error:  # The user's score may prepare the rows itself.
            weight, problems = None, [_unknown_weights(error)]
        weights.append(np.ones(len(held_out)) if weight is None else weight)
        if weights[k].any():
            found[k] = apply(score, fold == k, result)
    if not found:
        raise DataError("There is nothing to score: the model leaves out every held-out row.")
    counted = np.array(list(found.values()), float)
    table = np.full((len(weights), *counted.shape[1:]), np.nan)
    table[list(found)] = counted
    is_weighted = np.ptp(np.concatenate(weights)) > 0
    totals = np.array([weight.sum() for weight in weights]) if is_weighted else None
    warn_of(problems)
    return CrossValidation(table, fold, totals, tuple(problems))


def _unknown_weights(error: Exception) -> Problem:
    message = (
        "The model has weights= or where=, but they cannot be read from the held-out rows, so "
        f"they are ignored in the mean of the folds. {error}"
    )
    return Problem("unweighted", (), message)


def _holds_classes(y: UserArray, score: object) -> bool:
    if isinstance(y, Groups) or np.ndim(y) != 1:
        return isinstance(y, Groups)
    kind = pd.api.types.infer_dtype(as_series(y).dropna())
    classifying = score in (scores.accuracy, scores.cross_entropy)
    return classifying or kind in ("string", "categorical", "boolean")


def _accepts(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
