"""Local regression: a separate, weighted fit around each point to predict."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from probjax.learn import base
from probjax.learn.classification import class_targets
from probjax.learn.neighbors import nearest
from probjax.learn.softmax import CrossEntropy, by_newton, log_probabilities
from probjax.runtime.errors import DataError, list_rows
from probjax.runtime.problems import warn


@base.result
class Local(base.Learned):
    """The training rows, and how to weight them: by `bandwidth`, or the `k` nearest equally."""

    X: np.ndarray
    y: np.ndarray
    bandwidth: float | None
    k: int | None
    degree: int

    def _neighborhoods(self, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each point: the rows that count, their weights, and a polynomial centred on it."""
        points = self._inputs.read(X)
        near = None if self.k is None else nearest(self.X, points, self.k)
        first, second = np.triu_indices(self.X.shape[1])
        for i, point in enumerate(points):
            if near is not None:
                rows, weights = near[i], np.ones(near.shape[1])
            else:
                reach = np.sum(((self.X - point) / self.bandwidth) ** 2, axis=1)
                weights = np.exp(reach.min() - reach)  # Only their ratios matter.
                rows = np.flatnonzero(weights > 1e-20)
                weights = weights[rows]
            offsets = self.X[rows] - point
            powers = [np.ones(len(rows)), offsets]
            if self.degree == 2:
                powers.append(offsets[:, first] * offsets[:, second])
            yield rows, weights, np.column_stack(powers[: self.degree + 1])


@base.result
class LocalRegression(Local):
    def predict(self, X: Any) -> np.ndarray:
        """The value of each point's own weighted least-squares polynomial, at that point."""
        values, unknown = [], []
        for rows, weights, Z in self._neighborhoods(X):
            Z *= np.sqrt(weights)[:, None]
            size = np.maximum(np.linalg.norm(Z, axis=0), 1e-150)
            # Fit the column of ones too: it must come out as 1, or the intercept is not fixed.
            right = np.column_stack([Z[:, 0] * self.y[rows], Z[:, 0]])
            value, one = np.linalg.lstsq(Z / size, right, rcond=1e-11)[0][0] / size[0]
            unknown.append(abs(one - 1) > 1e-4)
            values.append(np.average(self.y[rows], weights=weights) if unknown[-1] else value)
        if any(unknown):
            warn(
                f"Too few distinct training rows are near {list_rows(unknown)} to fit a polynomial "
                f"of degree {self.degree}, so their mean is used. Raise the bandwidth or k."
            )
        return np.array(values)


@base.result
class LocalLogistic(Local):
    """`y` has a row of probabilities for each of the `classes`."""

    classes: tuple[Any, ...]
    penalty: float

    def probabilities(self, X: Any) -> np.ndarray:
        """The probability of each class (a column), from each point's own logistic regression."""
        logits, count = [], len(self.classes)
        modelled = count if self.penalty and count > 2 else count - 1
        for rows, weights, Z in self._neighborhoods(X):
            # Where one class is alone nearby, its probability tends to 1, and that is the answer.
            loss = CrossEntropy(Z, self.y[:, rows] * weights, modelled, self.penalty, "ridge")
            logits.append(by_newton(loss).weights[:, 0])
        return np.exp(log_probabilities(np.transpose(logits), count)).T

    def predict(self, X: Any) -> np.ndarray:
        """The label of the most probable class."""
        return base.label_array(self.classes)[self.probabilities(X).argmax(axis=1)]


def local_regression(
    X: Any,
    y: Any,
    bandwidth: float | None = None,
    *,
    k: int | None = None,
    degree: int = 1,
    standardize: bool = False,
) -> LocalRegression:
    """Local polynomials of degree 0, 1 or 2, with weights exp(-d²/bandwidth²) or the k nearest."""
    X, inputs = base.features(X, standardize)
    reach = _reach(X, bandwidth, k, degree)
    return LocalRegression(inputs, X.copy(), base.response(y, len(X)), *reach)


def local_logistic(
    X: Any,
    y: Any,
    bandwidth: float | None = None,
    *,
    k: int | None = None,
    degree: int = 1,
    penalty: float = 0.0,
    standardize: bool = False,
) -> LocalLogistic:
    """Logistic regression, weighted as in `local_regression`, with a ridge `penalty` on slopes."""
    X, inputs = base.features(X, standardize)
    _, targets, classes = class_targets(y, len(X))
    reach, penalty = _reach(X, bandwidth, k, degree), base.require_size(penalty, "penalty")
    return LocalLogistic(inputs, X.copy(), targets.copy(), *reach, classes, penalty)


def _reach(X: np.ndarray, bandwidth: Any, k: Any, degree: int) -> tuple[Any, Any, int]:
    if degree not in (0, 1, 2):
        raise ValueError(f"degree must be 0, 1 or 2, not {degree!r}.")
    if (bandwidth is None) == (k is None):
        raise ValueError("Give either a bandwidth or a number of neighbours, k.")
    if k is None:
        return base.require_size(bandwidth, "bandwidth", positive=True), None, int(degree)
    p, k = X.shape[1], base.require_k(k, len(X))
    if k < (needed := (1, 1 + p, (p + 1) * (p + 2) // 2)[int(degree)]):
        raise DataError(f"k is {k}, but a local fit of degree {degree} has {needed} coefficients.")
    return None, k, int(degree)
