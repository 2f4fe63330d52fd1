"""Logistic and softmax regression, by Newton's method (iteratively reweighted least squares)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions import Categorical, Laplace, Normal, real, sum_to_zero
from probjax.learn import base
from probjax.learn.design import Linear, independent_columns
from probjax.learn.softmax import CrossEntropy, by_gradients, by_newton, log_probabilities
from probjax.modeling.data import Matrix
from probjax.modeling.model import Model, model
from probjax.runtime.errors import DataError, list_rows, list_some
from probjax.runtime.problems import Problem, warn_of

_MOST_FOR_NEWTON = 2000  # Coefficients. Its Hessian takes the square of their number for each row.


@base.result
class LogisticRegression(Linear):
    """With two `classes`, the coefficients give the log odds of the second.

    With more, they have a column for each class; without a penalty the first's is held at 0.
    `y` holds each training row's class number or, for soft labels, its probabilities.
    """

    classes: tuple[Any, ...]
    log_likelihood: float

    def probabilities(self, X: Any) -> np.ndarray:
        """The probability of each class (a column) for each row."""
        logits = self.intercept + self._inputs.read(X) @ self.coefficients
        return np.exp(log_probabilities(logits.reshape(len(logits), -1).T, len(self.classes))).T

    def predict(self, X: Any) -> np.ndarray:
        """The label of the most probable class."""
        return base.label_array(self.classes)[self.probabilities(X).argmax(axis=1)]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each coefficient; with Wald's tests and intervals, unless it was penalised."""
        return self._table(level, np.inf, "z")

    @property
    def params(self) -> pd.Series:
        """The intercepts and the coefficients by name: "age", or "age[label]" for many classes."""
        if len(self.classes) == 2:
            return super().params
        first = int(not self.penalty)
        names = [f"{x}[{label}]" for label in self.classes[first:] for x in self._names()]
        return pd.Series(np.vstack([self.intercept, self.coefficients]).T[first:].ravel(), names)

    @property
    def model(self) -> Model:
        """The same regression as a `Model`, in which a penalty is the prior that it stands for."""
        X = Matrix(self.X, self.columns)
        return _logistic_model(X, self.y, len(self.classes), self._penalty_kind, self.penalty)


@model
def _logistic_model(m: Any, X: Any, y: Any, classes: int, kind: str, penalty: float) -> None:
    every = kind != "plain" and classes > 2
    shape = () if classes == 2 else (classes - (not every),)
    prior: Any = real
    if kind != "plain":
        prior = Normal(0, (2 * penalty) ** -0.5) if kind == "ridge" else Laplace(0, 1 / penalty)
    logits = m.param("intercept", sum_to_zero if every else real, shape=shape)
    logits += X @ m.param("beta", prior, over=X.columns, shape=shape)
    logits = logits if every else jnp.column_stack([jnp.zeros(len(X)), logits])
    if np.ndim(y) == 2:
        m.add("y", jnp.sum(y * jax.nn.log_softmax(logits), axis=1))
    else:
        m.observe("y", Categorical(logits=logits), y)


def logistic(
    X: Any, y: Any, penalty: float = 0.0, *, kind: str = "ridge", standardize: bool = False
) -> LogisticRegression:
    """Minimise the summed cross-entropy + penalty Σβ², or + penalty Σ|β| for `kind="lasso"`.

    `y` is a column of labels. Soft labels are a column of probabilities, or one for each class.
    """
    if kind not in ("ridge", "lasso"):
        raise ValueError(f'kind must be "ridge" or "lasso", not {kind!r}.')
    kind = kind if (penalty := base.require_size(penalty, "penalty")) else "plain"
    X, inputs = base.features(X, standardize)
    y, targets, classes = class_targets(y, len(X))
    (n, p), count = X.shape, len(classes)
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
    fitted = (beta[0], beta[1:], root, penalty, kind, problems)
    return LogisticRegression(inputs, X.copy(), y, *fitted, classes, log_likelihood)


def class_targets(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]]:
    """The response as it is kept, its probabilities (a row a class), and the classes' labels."""
    wide = np.ndim(y) == 2 and np.shape(y)[1] > 1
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
    if (faulty := (soft < 0).any(axis=1) | (np.abs(soft.sum(axis=1) - 1) > 1e-5)).any():
        raise DataError(
            "y holds neither labels (text or whole numbers) nor probabilities, which lie in "
            f"[0, 1] and sum to 1 over the classes: see {list_rows(faulty)}."
        )
    return soft.copy(), soft.T, names if wide and names else tuple(range(soft.shape[1]))


def _separation(step: np.ndarray, X: np.ndarray, columns: tuple[Any, ...]) -> Problem:
    reach = np.abs(step).max(axis=1) * np.r_[1.0, np.ptp(X, axis=0)]
    moving = [j for j in np.argsort(-reach) if reach[j] > 1e-3]
    names = tuple(str(("intercept", *columns)[j]) for j in moving)
    message = (
        f"Separation: the classes of some rows are predicted perfectly, so the coefficients of "
        f"{list_some(map(repr, names))} have no finite estimate. Give a penalty, such as 1.0."
    )
    return Problem("runaway", names, message)
