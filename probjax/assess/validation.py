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
from probjax.runtime.errors import suggest
from probjax.runtime.results import Saved


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Saved):
    """The score of each fold, and the fold (from 0) of each row."""

    kind = "cross_validation"

    scores: np.ndarray
    folds: np.ndarray

    @property
    def mean(self) -> Any:
        """The mean of the folds' scores."""
        return self.scores.mean(axis=0)

    @property
    def se(self) -> Any:
        """The standard error of `mean`, as if the folds were independent."""
        with np.errstate(invalid="ignore"):
            return self.scores.std(axis=0, ddof=1) / np.sqrt(len(self.scores))

    def _title(self) -> str:
        mean, se = brief(self.mean), brief(self.se)
        return f"Cross-validation in {len(self.scores)} folds: mean score {mean}, se {se}"


def brief(figures: Any) -> str:
    """A number or an array, to four digits."""
    return np.array2string(np.asarray(figures), formatter={"float_kind": "{:.4g}".format})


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

    `score` is a function, which may return a vector, or the name of one in `pj.scores`. `folds`
    is a count (shuffled), a label for each row, or "leave_one_out". Shuffled folds share out each
    class of `stratify` evenly, and keep each group of `by` whole; either is a column or its name.
    Classes in `y` are stratified unless `stratify=False`. Without `y`, functions need not take it.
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

    found = [apply(score, fold == k, apply(learner, fold != k)) for k in range(fold.max() + 1)]
    return CrossValidation(np.array(found, float), fold)


def _holds_classes(y: Any, score: Any) -> bool:
    if isinstance(y, Groups) or np.ndim(y) != 1:
        return isinstance(y, Groups)
    kind = pd.api.types.infer_dtype(y if isinstance(y, pd.Series) else np.asarray(y))
    classifying = score in (scores.accuracy, scores.cross_entropy)
    return classifying or kind in ("string", "categorical", "boolean")


def _accepts(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
