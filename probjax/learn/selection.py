"""Choices made by cross-validation: a learner's setting, a penalty, a set of predictors."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Sized
from typing import Any

import numpy as np
import pandas as pd

from probjax.assess.validation import CrossValidation, cross_validate
from probjax.learn import base
from probjax.learn.paths import Path, lasso_path, ridge_path
from probjax.learn.regression import lasso, least_squares, ridge
from probjax.runtime.arrays import has_columns, unmasked
from probjax.runtime.errors import DataError, require_count
from probjax.runtime.problems import InferenceWarning

_HIGHER_IS_BETTER = {"accuracy": True, "r_squared": True, "log_density": True}
_HIGHER_IS_BETTER |= {"mse": False, "cross_entropy": False}
_MOST_SUBSETS = 2**20


@base.result
class Selection(base.Result):
    """The cross-validated `scores` of the `values` tried for `name`, and their standard errors.

    `fit` is the learner refitted to all the rows at the `best` value. For a search over subsets,
    each value is a tuple of names.
    """

    name: str
    values: tuple[Any, ...]
    scores: np.ndarray
    se: np.ndarray
    score_name: str
    best: Any
    fit: Any
    _inputs: base.Inputs | None = None

    def predict(self, X: Any) -> np.ndarray:
        """The prediction of `fit`."""
        return self.fit.predict(self._rows(X))

    def summary(self) -> pd.DataFrame:
        """A row for each value tried."""
        return pd.DataFrame({self.name: self.values, self.score_name: self.scores, "se": self.se})

    def _rows(self, X: Any) -> Any:
        """X in a form in which `fit` finds its own columns."""
        if self._inputs is None or (self._inputs.named and has_columns(X)):
            return X
        return dict(zip(self._inputs.columns, self._inputs.read(X).T, strict=True))

    def _title(self) -> str:
        return f"Selection({self.name}={self.best!r})"


def tune(
    learner: Callable[..., Any],
    X: Any,
    y: Any = None,
    *,
    score: Any = "mse",
    maximize: bool | None = None,
    folds: Any = 10,
    seed: int = 0,
    **setting: Any,
) -> Selection:
    """Choose one of a learner's arguments: `tune(ridge, X, y, penalty=[0.1, 1, 10])`.

    Args:
        learner: Is called with X, any y, and the setting as a keyword.
        X: The rows.
        y: The response, if the learner takes one.
        score: As for `pj.cross_validate`.
        maximize: For a score of your own, whether higher is better.
        folds: As for `pj.cross_validate`.
        seed: The same seed gives the same folds.
        setting: One argument's name, with the values to try.

    Returns:
        Each value's score, and the learner refitted at the best.
    """
    if len(setting) != 1 or not all(isinstance(x, Sized) and len(x) for x in setting.values()):
        raise ValueError(
            "tune takes one list of values, such as k=[1, 3, 5]. Fix others in learner."
        )
    [(name, values)], sign = setting.items(), _sign(score, maximize)
    values = unmasked(values)
    values = tuple(values.tolist() if isinstance(values, np.ndarray) else values)
    learners = [functools.partial(learner, **{name: value}) for value in values]
    runs = [cross_validate(each, X, y, score=score, folds=folds, seed=seed) for each in learners]
    best = _best(runs, sign)
    fit = learners[best](*([X] if y is None else [X, y]))
    return Selection(name, values, *_columns(runs, score), values[best], fit)


def ridge_cv(
    X: Any,
    y: Any,
    penalties: Any = None,
    *,
    standardize: bool = False,
    folds: Any = 10,
    seed: int = 0,
) -> Selection:
    """Ridge, at the penalty of `ridge_path` with the lowest cross-validated mean squared error."""
    return _along_path(ridge, ridge_path, X, y, penalties, standardize, folds=folds, seed=seed)


def lasso_cv(
    X: Any,
    y: Any,
    penalties: Any = None,
    *,
    standardize: bool = False,
    folds: Any = 10,
    seed: int = 0,
) -> Selection:
    """The lasso, at the penalty of `lasso_path` with the lowest cross-validated squared error."""
    return _along_path(lasso, lasso_path, X, y, penalties, standardize, folds=folds, seed=seed)


def _along_path(
    learner: Any, path: Any, X: Any, y: Any, penalties: Any, standardize: bool, **folds: Any
) -> Selection:
    def errors(path: Path, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.mean((path.predict(X) - y[:, None]) ** 2, axis=0)

    rows, values = base.features(X)[0], path(X, y, penalties, standardize=standardize).penalties
    whole = functools.partial(path, penalties=values, standardize=standardize)
    run = cross_validate(whole, rows, base.response(y, len(rows)), score=errors, **folds)
    best = float(values[run.mean.argmin()])
    fit = learner(X, y, best, standardize=standardize)
    return Selection("penalty", tuple(values.tolist()), run.mean, run.se, "mse", best, fit)


def forward_selection(
    X: Any,
    y: Any,
    *,
    learner: Callable[..., Any] = least_squares,
    score: Any = "mse",
    maximize: bool | None = None,
    max_size: int | None = None,
    folds: Any = 10,
    seed: int = 0,
) -> Selection:
    """Add the predictor that cross-validates best, to the end; then take the path's best point."""
    search = _Subsets(X, y, learner, score, max_size, folds=folds, seed=seed)
    sign, path = _sign(score, maximize), [tuple[int, ...]()]
    while len(path) <= search.most:
        trials = [(*path[-1], j) for j in range(search.X.shape[1]) if j not in path[-1]]
        if not (trials := [subset for subset in trials if search.run(subset)]):
            break
        path.append(trials[_best([search.run(subset) for subset in trials], sign)])
    return search.choose(path[1:], sign)


def best_subset(
    X: Any, y: Any, *, max_size: int | None = None, folds: Any = 10, seed: int = 0
) -> Selection:
    """For each size, the predictors with the least RSS; then the size by cross-validation."""
    search = _Subsets(X, y, least_squares, "mse", max_size, folds=folds, seed=seed)
    Z, y = base.features(search.X, True)[0], base.response(y, len(search.X))
    (n, p), sizes = Z.shape, range(1, search.most + 1)
    if (count := sum(math.comb(p, size) for size in sizes)) > _MOST_SUBSETS:
        raise DataError(
            f"{p} columns have {count:,} subsets, past the limit of {_MOST_SUBSETS:,}. "
            "Lower max_size, or use forward_selection or the lasso."
        )
    gram, pull = Z.T @ Z / n + 1e-12 * np.eye(p), (y - y.mean()) @ Z

    def explained(subsets: np.ndarray) -> np.ndarray:
        grams, pulls = gram[subsets[:, :, None], subsets[:, None]], pull[subsets, None]
        return np.sum(pulls * np.linalg.solve(grams, pulls), axis=(1, 2))

    winners = []
    for size in sizes:
        subsets = np.array(list(itertools.combinations(range(p), size)))
        winners.append(tuple(subsets[base.in_blocks(explained, subsets, size**2).argmax()]))
    return search.choose([subset for subset in winners if search.run(subset)], 1)


class _Subsets:
    """Cross-validates a learner on subsets of the columns, each once."""

    def __init__(self, X: Any, y: Any, learner: Any, score: Any, most: Any, **folds: Any) -> None:
        (self.X, self._inputs), self.y = base.features(X), y
        self.learner, self.score, self.folds = learner, score, folds
        n, p = self.X.shape
        self.most = min(p if most is None else require_count(most, "max_size"), p, n - 2)
        self.run, self.failure = functools.cache(self._run), "There are too few rows."

    def _run(self, subset: tuple[int, ...]) -> Any:
        """None for a subset that some fold cannot fit: one that is collinear, say, or too large."""
        problems: list[Any] = []

        def learner(X: np.ndarray, y: Any) -> Any:
            fit = self.learner(X, y)
            problems.extend(getattr(fit, "problems", ()))
            return fit

        try:
            with warnings.catch_warnings(action="ignore", category=InferenceWarning):
                run = cross_validate(
                    learner, self.X[:, subset], self.y, score=self.score, **self.folds
                )
        except DataError as error:
            problems.append(error)
        if not problems:
            return run
        self.failure = str(problems[0])

    def choose(self, subsets: list[tuple[int, ...]], sign: int) -> Selection:
        if not subsets:
            raise DataError(f"No predictor can be cross-validated. {self.failure}")
        runs = [self.run(subset) for subset in subsets]
        names = tuple(tuple(self._inputs.columns[j] for j in subset) for subset in subsets)
        best = _best(runs, sign)
        fit = self.learner(pd.DataFrame(self.X[:, subsets[best]], columns=names[best]), self.y)
        scores = _columns(runs, self.score)
        return Selection("columns", names, *scores, names[best], fit, self._inputs)


def _sign(score: Any, maximize: bool | None) -> int:
    """What to multiply a score by, so that lower is better."""
    if maximize is None:
        maximize = _HIGHER_IS_BETTER.get(getattr(score, "__name__", score))
    if maximize is None and callable(score):
        raise ValueError("Say whether higher scores are better: maximize=True or maximize=False.")
    return -1 if maximize else 1


def _best(runs: list[CrossValidation], sign: int) -> int:
    return int(np.nanargmin([sign * run.mean for run in runs]))


def _columns(runs: list[CrossValidation], score: Any) -> tuple[np.ndarray, np.ndarray, str]:
    name = score if isinstance(score, str) else getattr(score, "__name__", "score")
    return np.array([run.mean for run in runs]), np.array([run.se for run in runs]), name
