"""Logistic and softmax regression, by Newton's method (iteratively reweighted least squares)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions import Categorical, Laplace, Normal, real, sum_to_zero
from probjax.learn import base
from probjax.learn.design import Linear, independent_columns, standardized
from probjax.learn.softmax import CrossEntropy, by_gradients, by_newton, log_probabilities
from probjax.modeling.groups import Groups
from probjax.modeling.model import Model, model
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError, list_rows, list_some
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Predictions

_MOST_FOR_NEWTON = 2000  # Coefficients. Its Hessian takes the square of their number for each row.
_SUM_TOLERANCE = 1e-5  # How far a row of soft labels may sum from 1.
_STILL_MOVING = 1e-3  # Under separation, a coefficient is named if it moves the logits this far.


@base.result
class LogisticRegression(Linear):
    """A logistic or softmax regression, from `logistic`.

    Attributes:
        X: The training rows, of shape (rows, columns); standardised, if that was asked for.
        y: Each training row's position in `classes`. For soft labels it holds the probabilities, of
            shape (rows, classes).
        intercept: A number for two classes. For more, it has shape (classes,).
        coefficients: For two classes, the slopes of the log odds of the second, of shape
            (columns,). For more, they have shape (columns, classes), and without a penalty those of
            the first class are held at 0.
        penalty: The multiplier of the ridge or lasso penalty; 0 if there is none.
        problems: Reasons not to trust the estimates, such as separation.
        classes: The labels: sorted, or in the order of a categorical's categories.
        log_likelihood: That of the training rows at the estimates, without the penalty.
    """

    classes: tuple[Any, ...]
    log_likelihood: float

    def probabilities(self, X: UserArray) -> np.ndarray:
        """The probability of each class at new rows.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows, classes), with its columns in the order of `classes`.
        """
        logits = self.intercept + self._inputs.read(X) @ self.coefficients
        return np.exp(log_probabilities(logits.reshape(len(logits), -1).T, len(self.classes))).T

    def predict(self, X: UserArray) -> np.ndarray:
        """The label of the most probable class at new rows.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        return base.label_array(self.classes)[self.probabilities(X).argmax(axis=1)]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The table of coefficients, with Wald tests and intervals.

        Args:
            level: The probability that each interval covers.

        Returns:
            A data frame with a row for each coefficient, and the columns `estimate`, `se`, `lower`,
                `upper`, `z` and `p` (two-sided). A ridge penalty leaves only the first two, and a
                lasso penalty only the first.
        """
        return self._table(level, np.inf, "z")

    @property
    def params(self) -> pd.Series:
        """The intercepts and slopes as a Series. With many classes, a name is like `age[label]`."""
        if len(self.classes) == 2:
            return super().params
        first = int(not self.penalty)
        names = [f"{x}[{label}]" for label in self.classes[first:] for x in self._names()]
        return pd.Series(np.vstack([self.intercept, self.coefficients]).T[first:].ravel(), names)

    @property
    def model(self) -> Model:
        """The same regression as a `Model`, with the parameters `intercept` and `beta`.

        A penalty becomes the prior on `beta` whose posterior mode it gives: normal for ridge, and
        Laplace for the lasso.
        """
        return _logistic_model(classes=len(self.classes), **self._model_data())

    def _predictions(self) -> Predictions:
        return Predictions(classes=self.classes)


@model
def _logistic_model(
    m: Any, X: Any, y: Any, classes: int, kind: str, penalty: float, **scaling: Any
) -> None:
    every = kind != "plain" and classes > 2
    shape = () if classes == 2 else (classes - (not every),)
    prior: Any = real
    if kind != "plain":
        prior = Normal(0, (2 * penalty) ** -0.5) if kind == "ridge" else Laplace(0, 1 / penalty)
    logits = m.param("intercept", sum_to_zero if every else real, shape=shape)
    logits += standardized(X, **scaling) @ m.param("beta", prior, over=X.columns, shape=shape)
    logits = logits if every else jnp.column_stack([jnp.zeros(len(X)), logits])
    if np.ndim(y) == 2:
        m.add("y", jnp.sum(y * jax.nn.log_softmax(logits), axis=1))
    else:
        m.observe("y", Categorical(logits=logits), y)


def logistic(
    X: UserArray,
    y: UserArray,
    penalty: float = 0.0,
    *,
    kind: str = "ridge",
    standardize: bool = False,
) -> LogisticRegression:
    """Fit a logistic regression, or a softmax (multinomial) regression for more than two classes.

    It minimises the cross-entropy summed over the rows, which is minus the log likelihood, plus any
    penalty on the slopes.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: A label for each row: text, categories, booleans or whole numbers. It may instead hold
            probabilities ("soft labels"): one column for the second of two classes, or a column for
            each class.
        penalty: The multiplier of the penalty. For ridge, scikit-learn's `C` is 1 / (2 penalty).
        kind: "ridge" adds penalty Σβ², and "lasso" adds penalty Σ|β|.
        standardize: Whether to centre each column and divide it by its standard deviation first.
            The coefficients are then on that scale, and `predict` still takes raw rows.

    Returns:
        The fit, with `probabilities`, `predict` and `summary`.

    Raises:
        DataError: If `X` holds text, a value is missing, the lengths differ, or `y` has one class
            or holds neither labels nor probabilities. Also if there are more than 2,000
            coefficients and no ridge penalty.
        ValueError: If `penalty` is negative or `kind` is unknown.

    Warns:
        InferenceWarning: If the classes are perfectly separated, columns are collinear, or the
            optimiser does not converge.

    Examples:
        >>> treated = [0, 0, 0, 0, 1, 1, 1, 1]
        >>> cured = ["no", "no", "no", "yes", "no", "yes", "yes", "yes"]
        >>> fit = pj.learn.logistic(treated, cured)
        >>> np.exp(fit.coefficients).round(2)  # The odds ratio.
        array([9.])
        >>> fit.probabilities([1]).round(2)
        array([[0.25, 0.75]])
    """
    if kind not in ("ridge", "lasso"):
        raise ValueError(f'kind must be "ridge" or "lasso", not {kind!r}.')
    kind = kind if (penalty := base.require_size(penalty, "penalty")) else "plain"
    X, inputs = base.features(X, standardize)
    y, targets, classes = class_targets(y, len(X))
    n, p = X.shape
    count = len(classes)
    # Without a penalty only differences between classes are identified, so the first is held at 0.
    modelled = count if penalty and count > 2 else count - 1
    if (large := modelled * (p + 1) > _MOST_FOR_NEWTON) and kind != "ridge":
        raise DataError(
            f"{count} classes and {p} columns need {modelled * (p + 1):,} coefficients, and past "
            f"{_MOST_FOR_NEWTON:,} only a ridge penalty is offered. Give one, or use fewer columns."
        )
    problems: tuple[Problem, ...] = ()
    if penalty:
        deviations, mean = base.centered(X)
        Z = np.column_stack([np.ones(n), deviations])
    else:
        Z, inverse, problems = independent_columns(X, inputs.columns)

    def restore(weights: np.ndarray) -> np.ndarray:
        """From the coefficients of Z, on the second axis from the end, to those of [1, X]."""
        if not penalty:
            return inverse @ weights
        slopes = weights[..., 1:, :]
        return np.concatenate([weights[..., :1, :] - mean[None] @ slopes, slopes], axis=-2)

    solve = by_gradients if large else by_newton
    weights, status, step, root = solve(CrossEntropy(Z, targets, modelled, penalty, kind))
    if root is not None:
        root = restore(root.reshape(modelled, Z.shape[1], -1)).reshape(modelled * (p + 1), -1)
    if status == "runaway":
        problems += (_separation(restore(step.T), X, inputs.columns),)
    elif status == "not_converged":
        message = "The optimiser stopped short. Standardise the columns, or raise the penalty."
        problems += (Problem(status, ("intercept", *map(str, inputs.columns)), message),)
    warn_of(problems)
    beta = restore(weights.T)
    beta = beta[:, 0] if count == 2 else np.pad(beta, [(0, 0), (count - modelled, 0)])
    log_likelihood = float(np.sum(targets * log_probabilities(weights @ Z.T, count)))
    return LogisticRegression(
        _inputs=inputs,
        X=X.copy(),
        y=y,
        intercept=beta[0],
        coefficients=beta[1:],
        _root=root,
        penalty=penalty,
        _penalty_kind=kind,
        problems=problems,
        classes=classes,
        log_likelihood=log_likelihood,
    )


def class_targets(y: UserArray, rows: int) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]]:
    """The response as a result keeps it, its probabilities (class, row), and the labels."""
    wide = not isinstance(y, Groups) and np.ndim(y) == 2 and np.shape(y)[1] > 1
    if not wide:
        found = base.labels(y, rows)
        fractions = all(isinstance(label, float) for label in found.labels)
        if len(found) < 2 and not fractions:
            raise DataError(f"Every row of y is {found.labels[0]!r}, but two classes are needed.")
        if not fractions:
            return found.codes, np.equal.outer(range(len(found)), found.codes) * 1.0, found.labels
    soft, names = base.as_matrix(y, "y")
    base.require_rows(soft, rows)
    soft = soft if wide else np.column_stack([1 - soft, soft])
    if (faulty := (soft < 0).any(axis=1) | (np.abs(soft.sum(axis=1) - 1) > _SUM_TOLERANCE)).any():
        raise DataError(
            "y holds neither labels (text or whole numbers) nor probabilities, which lie in "
            f"[0, 1] and sum to 1 over the classes: see {list_rows(faulty)}."
        )
    return soft.copy(), soft.T, names if wide and names else tuple(range(soft.shape[1]))


def _separation(step: np.ndarray, X: np.ndarray, columns: tuple[Any, ...]) -> Problem:
    change = np.abs(step).max(axis=1) * np.r_[1.0, np.ptp(X, axis=0)]
    moving = [j for j in np.argsort(-change) if change[j] > _STILL_MOVING]
    names = tuple(str(("intercept", *columns)[j]) for j in moving)
    message = (
        f"Separation: the classes of some rows are predicted perfectly, so the coefficients of "
        f"{list_some(map(repr, names))} have no finite estimate. Give a penalty, such as 1.0."
    )
    return Problem("runaway", names, message)
