"""Cross-validation of any learner."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probjax.assess import scores
from probjax.assess.folds import assign_folds, count_rows, take_rows
from probjax.modeling.groups import Groups
from probjax.runtime.arrays import as_series
from probjax.runtime.errors import DataError, ModelError, suggest
from probjax.runtime.placement import placed
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Saved


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Saved):
    """How well a learner predicted each fold from the others.

    Attributes:
        scores: That of each fold; NaN for one whose rows are all left out.
        folds: The fold of each row, from 0.
        weights: The total weight of each fold's rows, if a model's `weights=` or `where=` makes
            them differ. Otherwise it is None, and the folds count equally.
        problems: Reasons not to trust `mean`.
    """

    kind = "cross_validation"

    scores: np.ndarray
    folds: np.ndarray
    weights: np.ndarray | None = None
    problems: tuple[Problem, ...] = ()

    @property
    def mean(self) -> Any:
        """The mean of the folds' scores, by their weights."""
        scores, weights = self._counted()
        return np.average(scores, axis=0, weights=weights)

    @property
    def se(self) -> Any:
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


def brief(figures: Any) -> str:
    """A number or an array, to four digits."""
    return np.array2string(np.asarray(figures), formatter={"float_kind": "{:.4g}".format})


@placed
def cross_validate(
    learner: Callable[..., Any],
    X: Any,
    y: Any = None,
    *,
    score: Callable[..., Any] | str,
    folds: Any = 10,
    stratify: Any = None,
    by: Any = None,
    seed: int = 0,
) -> CrossValidation:
    """`score(learner(X_train, y_train), X_test, y_test)`, with each fold held out in turn.

    If the learner fits a model with `weights=` or `where=`, each fold counts by the total weight
    of its rows, so that every row counts by its own.

    Args:
        learner: A function from training rows to a result. Without `y`, it need not take one.
        X: An array, a table or a dict of columns.
        y: The responses, unless they are in `X` or there are none.
        score: The name of one in `pj.scores`, or a function that likewise gives a mean over the
            rows. It may return a vector.
        folds: A count (shuffled), a label for each row, or "leave_one_out".
        stratify: Classes to share out evenly among shuffled folds: a column or its name. Classes
            in `y` are, unless this is False.
        by: Groups to keep whole: a column or its name.
        seed: Of the shuffle.

    Returns:
        The folds' scores, with their mean and its standard error.
    """
    if isinstance(score, str):
        if score not in scores.__all__:
            raise ValueError(f"There is no score {score!r}. {suggest(score, scores.__all__)}")
        score = getattr(scores, score)
    count_rows(*([X] if y is None else [X, y]))
    if stratify is None and by is None and isinstance(folds, int | np.integer):
        stratify = _holds_classes(y, score)
    if isinstance(stratify, bool):
        stratify = y if stratify else None
    fold = assign_folds(X, folds, stratify, by, seed)

    def apply(function: Any, chosen: np.ndarray, *first: Any) -> Any:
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


def _holds_classes(y: Any, score: Any) -> bool:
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
