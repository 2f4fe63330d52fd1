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
from probjax.runtime.arrays import UserArray, has_columns, unmasked
from probjax.runtime.errors import DataError, require_count
from probjax.runtime.problems import InferenceWarning
from probjax.runtime.saving import Storable

Score = str | Callable[..., Any]
Folds = int | str | UserArray

_HIGHER_IS_BETTER = {"accuracy": True, "r_squared": True, "log_density": True}
_HIGHER_IS_BETTER |= {"mse": False, "cross_entropy": False}
_MOST_SUBSETS = 2**20
_JITTER = 1e-12  # Added to the correlations' diagonal, so that collinear subsets can be solved.


@base.result
class Selection(base.Result):
    """A choice made by cross-validation, as by `tune`, `lasso_cv` or `forward_selection`.

    Attributes:
        name: The argument that was chosen, such as "penalty"; "columns" for a set of predictors.
        values: Those tried. For sets of predictors, each is a tuple of names.
        scores: Each value's mean score over the folds, of shape (values,).
        se: The standard errors of those means.
        score_name: The name of the score, such as "mse".
        best: The value with the best score.
        fit: The learner's result at that value, refitted to all the rows.
    """

    name: str
    values: tuple[Any, ...]
    scores: np.ndarray
    se: np.ndarray
    score_name: str
    best: Any
    fit: Any
    _inputs: base.Inputs | None = None

    def predict(self, X: UserArray) -> np.ndarray:
        """Predict with `fit`.

        Args:
            X: New rows, with the same columns as the original `X`. A table needs only those chosen.

        Returns:
            What `fit.predict` gives.
        """
        return self.fit.predict(self._rows(X))

    def summary(self) -> pd.DataFrame:
        """The score of each value tried.

        Returns:
            A data frame with a row for each value: the value, its score, and the score's `se`.
        """
        return pd.DataFrame({self.name: self.values, self.score_name: self.scores, "se": self.se})

    def _scored_as(self, X: UserArray) -> tuple[Any, UserArray]:
        return self.fit, self._rows(X)

    def _rows(self, X: UserArray) -> Any:
        """X in a form in which `fit` finds its own columns."""
        if self._inputs is None or (self._inputs.named and has_columns(X)):
            return X
        return dict(zip(self._inputs.columns, self._inputs.read(X).T, strict=True))

    def _to_content(self) -> Any:
        if isinstance(self.fit, Storable) and not isinstance(self.fit, base.Result):
            raise TypeError(
                f"A selection's file can hold only a result of pj.learn, not a "
                f"{type(self.fit).__name__}. Use .fit.save(path), and keep .summary() as a table."
            )
        return super()._to_content()

    def _title(self) -> str:
        return f"Selection({self.name}={self.best!r})"


def tune(
    learner: Callable[..., Any],
    X: UserArray,
    y: UserArray = None,
    *,
    score: Score = "mse",
    maximize: bool | None = None,
    folds: Folds = 10,
    seed: int = 0,
    **setting: UserArray,
) -> Selection:
    """Choose one argument of any learner by cross-validation.

    Every value is scored on the same folds. To set the learner's other arguments, wrap it in
    `functools.partial`.

    Args:
        learner: A function from `X`, any `y`, and the setting as a keyword, to a result.
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response; None for a learner that takes none.
        score: The name of one in `pj.scores`, such as "accuracy" or "log_density". Or a function of
            the result and the held-out `X` and `y`.
        maximize: Whether a higher score is better. It is needed only for a score of your own.
        folds: The number of shuffled folds, a fold's label for each row, or "leave_one_out".
        seed: Fixes the shuffle of the rows into folds.
        setting: The one argument to choose, with the list of values to try.

    Returns:
        Each value's score, the best value, and the learner refitted there.

    Raises:
        ValueError: Unless there is exactly one setting, or if `score` is unknown or needs
            `maximize`.
        DataError: If there are fewer rows than folds, or the learner refuses the data.

    Examples:
        >>> x = np.linspace(-2, 2, 40)
        >>> y = x**2 + np.random.default_rng(0).normal(0, 0.1, 40)
        >>> pj.learn.tune(pj.learn.polynomial, x, y, degree=[1, 2, 15]).best
        2
    """
    if len(setting) != 1 or not all(isinstance(x, Sized) and len(x) for x in setting.values()):
        raise ValueError(
            "tune takes one list of values, such as k=[1, 3, 5]. Fix others in learner."
        )
    [(name, values)] = setting.items()
    sign = _sign(score, maximize)
    values = unmasked(values)
    values = tuple(values.tolist() if isinstance(values, np.ndarray) else values)
    learners = [functools.partial(learner, **{name: value}) for value in values]
    runs = [cross_validate(each, X, y, score=score, folds=folds, seed=seed) for each in learners]
    best = _best(runs, sign)
    fit = learners[best](*([X] if y is None else [X, y]))
    return Selection(name, values, *_columns(runs, score), values[best], fit)


def ridge_cv(
    X: UserArray,
    y: UserArray,
    penalties: UserArray = None,
    *,
    standardize: bool = False,
    folds: Folds = 10,
    seed: int = 0,
) -> Selection:
    """Fit `ridge` at the penalty with the lowest cross-validated mean squared error.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        penalties: The positive numbers to try; by default the 100 of `ridge_path`.
        standardize: Whether to standardise the columns, which is done afresh for each fold.
        folds: The number of shuffled folds, a fold's label for each row, or "leave_one_out".
        seed: Fixes the shuffle of the rows into folds.

    Returns:
        Each penalty's score, the `best` one, and the `fit` to all the rows there.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length, or
            there are fewer rows than folds.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(50, 3))
        >>> y = 2 * X[:, 1] + np.random.default_rng(1).normal(0, 0.1, 50)
        >>> chosen = pj.learn.ridge_cv(X, y, [0.1, 10, 1000])
        >>> chosen.best, chosen.fit.coefficients.shape
        (0.1, (3,))
    """
    return _along_path(ridge, ridge_path, X, y, penalties, standardize, folds=folds, seed=seed)


def lasso_cv(
    X: UserArray,
    y: UserArray,
    penalties: UserArray = None,
    *,
    standardize: bool = False,
    folds: Folds = 10,
    seed: int = 0,
) -> Selection:
    """Fit `lasso` at the penalty with the lowest cross-validated mean squared error.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        penalties: The positive numbers to try; by default the 100 of `lasso_path`.
        standardize: Whether to standardise the columns, which is done afresh for each fold.
        folds: The number of shuffled folds, a fold's label for each row, or "leave_one_out".
        seed: Fixes the shuffle of the rows into folds.

    Returns:
        Each penalty's score, the `best` one, and the `fit` to all the rows there.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length, or
            there are fewer rows than folds.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(50, 3))
        >>> y = 2 * X[:, 1] + np.random.default_rng(1).normal(0, 0.1, 50)
        >>> chosen = pj.learn.lasso_cv(X, y, [4, 40, 400])
        >>> chosen.best, chosen.fit.coefficients.round()
        (4.0, array([0., 2., 0.]))
    """
    return _along_path(lasso, lasso_path, X, y, penalties, standardize, folds=folds, seed=seed)


def _along_path(
    learner: Any, path: Any, X: UserArray, y: Any, penalties: Any, standardize: bool, **folds: Any
) -> Selection:
    def errors(path: Path, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.mean((path.predict(X) - y[:, None]) ** 2, axis=0)

    rows = base.features(X)[0]
    values = path(X, y, penalties, standardize=standardize).penalties
    whole = functools.partial(path, penalties=values, standardize=standardize)
    run = cross_validate(whole, rows, base.response(y, len(rows)), score=errors, **folds)
    best = float(values[run.mean.argmin()])
    fit = learner(X, y, best, standardize=standardize)
    return Selection("penalty", tuple(values.tolist()), run.mean, run.se, "mse", best, fit)


def forward_selection(
    X: UserArray,
    y: UserArray,
    *,
    learner: Callable[..., Any] = least_squares,
    score: Score = "mse",
    maximize: bool | None = None,
    max_size: int | None = None,
    folds: Folds = 10,
    seed: int = 0,
) -> Selection:
    """Choose predictors by adding them one at a time, each time the one that cross-validates best.

    The search goes on to `max_size`, and then the best set along the way is chosen. A set that some
    fold cannot fit, as when its columns are collinear, is passed over.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with a number or a label for each row.
        learner: A function from `X` and `y` to a result, such as `pj.learn.logistic`.
        score: The name of one in `pj.scores`, or a function of the result and the held-out `X` and
            `y`.
        maximize: Whether a higher score is better. It is needed only for a score of your own.
        max_size: The most predictors to choose. By default it is all of them, up to two fewer than
            the rows.
        folds: The number of shuffled folds, a fold's label for each row, or "leave_one_out".
        seed: Fixes the shuffle of the rows into folds.

    Returns:
        The score at each size, the `best` tuple of names, and the `fit` to those columns.

    Raises:
        DataError: If `X` holds text or missing values, or no predictor can be cross-validated.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(50, 3))
        >>> y = 2 * X[:, 1] + np.random.default_rng(1).normal(0, 0.1, 50)
        >>> pj.learn.forward_selection(X, y, max_size=1).best
        ('x1',)
    """
    search = _Subsets(X, y, learner, score, max_size, folds=folds, seed=seed)
    sign = _sign(score, maximize)
    path: list[tuple[int, ...]] = [()]
    while len(path) <= search.most:
        trials = [(*path[-1], j) for j in range(search.X.shape[1]) if j not in path[-1]]
        if not (trials := [subset for subset in trials if search.run(subset)]):
            break
        path.append(trials[_best([search.run(subset) for subset in trials], sign)])
    return search.choose(path[1:], sign)


def best_subset(
    X: UserArray, y: UserArray, *, max_size: int | None = None, folds: Folds = 10, seed: int = 0
) -> Selection:
    """Choose the predictors of a least-squares regression by trying every subset.

    For each size it finds the subset with the least residual sum of squares on all the rows. Those
    subsets are then compared by their cross-validated mean squared error.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        max_size: The most predictors to choose. By default it is all of them, up to two fewer than
            the rows.
        folds: The number of shuffled folds, a fold's label for each row, or "leave_one_out".
        seed: Fixes the shuffle of the rows into folds.

    Returns:
        The score at each size, the `best` tuple of names, and the `fit` to those columns.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length, or
            there are more than 2²⁰ subsets.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(50, 3))
        >>> y = 2 * X[:, 1] + np.random.default_rng(1).normal(0, 0.1, 50)
        >>> pj.learn.best_subset(X, y).values[0]  # The best single predictor.
        ('x1',)
    """
    search = _Subsets(X, y, least_squares, "mse", max_size, folds=folds, seed=seed)
    Z = base.features(search.X, standardize=True)[0]
    n, p = Z.shape
    y = base.response(y, n)
    sizes = range(1, search.most + 1)
    if (count := sum(math.comb(p, size) for size in sizes)) > _MOST_SUBSETS:
        raise DataError(
            f"{p} columns have {count:,} subsets, past the limit of {_MOST_SUBSETS:,}. "
            "Lower max_size, or use forward_selection or the lasso."
        )
    gram = Z.T @ Z / n + _JITTER * np.eye(p)
    products = (y - y.mean()) @ Z

    def explained(subsets: np.ndarray) -> np.ndarray:
        """In proportion to the sum of squares that each subset, a row of positions, explains."""
        grams = gram[subsets[:, :, None], subsets[:, None]]
        right = products[subsets, None]
        return np.sum(right * np.linalg.solve(grams, right), axis=(1, 2))

    winners = []
    for size in sizes:
        subsets = np.array(list(itertools.combinations(range(p), size)))
        winners.append(tuple(subsets[base.in_blocks(explained, subsets, size**2).argmax()]))
    return search.choose([subset for subset in winners if search.run(subset)], 1)


class _Subsets:
    """Cross-validates a learner on subsets of the columns, each once."""

    def __init__(
        self,
        X: UserArray,
        y: UserArray,
        learner: Callable[..., Any],
        score: Score,
        most: int | None,
        **folds: Any,
    ) -> None:
        self.X, self._inputs = base.features(X)
        self.y = y
        self.learner = learner
        self.score = score
        self.folds = folds
        n, p = self.X.shape
        self.most = min(p if most is None else require_count(most, "max_size"), p, n - 2)
        self.run = functools.cache(self._run)
        self.failure = "There are too few rows."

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


def _sign(score: Score, maximize: bool | None) -> int:
    """What to multiply a score by, so that lower is better."""
    if maximize is None:
        maximize = _HIGHER_IS_BETTER.get(_name_of(score))
    if maximize is None and callable(score):
        raise ValueError("Say whether higher scores are better: maximize=True or maximize=False.")
    return -1 if maximize else 1


def _best(runs: list[CrossValidation], sign: int) -> int:
    return int(np.nanargmin([sign * run.mean for run in runs]))


def _columns(runs: list[CrossValidation], score: Score) -> tuple[np.ndarray, np.ndarray, str]:
    means = np.array([run.mean for run in runs])
    return means, np.array([run.se for run in runs]), _name_of(score)


def _name_of(score: Score) -> str:
    return score if isinstance(score, str) else getattr(score, "__name__", "score")
