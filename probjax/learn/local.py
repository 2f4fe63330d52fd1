"""Local regression: a separate, weighted fit around each point to predict."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from probjax.learn import base
from probjax.learn.classification import class_targets
from probjax.learn.neighbors import nearest
from probjax.learn.softmax import CrossEntropy, by_newton, log_probabilities
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError, list_rows
from probjax.runtime.problems import warn
from probjax.runtime.results import Predictions

_LEAST_WEIGHT = 1e-20  # Relative to the nearest row's. Rows with less are left out of a local fit.
_RANK_TOLERANCE = 1e-11  # A singular value under this share of the largest counts as 0.
_INTERCEPT_TOLERANCE = 1e-4  # How far from 1 the local fit to a column of ones may be.


@base.result
class Local(base.Learned):
    """The training rows, and how to weight them: by `bandwidth`, or the `k` nearest equally."""

    X: np.ndarray
    y: np.ndarray
    bandwidth: float | None
    k: int | None
    degree: int

    def _neighborhoods(self, X: UserArray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each point: the rows that count, their weights, and a polynomial centred on it."""
        points = self._inputs.read(X)
        near = None if self.k is None else nearest(self.X, points, self.k)
        first, second = np.triu_indices(self.X.shape[1])
        for i, point in enumerate(points):
            if near is not None:
                rows, weights = near[i], np.ones(near.shape[1])
            else:
                squares = np.sum(((self.X - point) / self.bandwidth) ** 2, axis=1)
                weights = np.exp(squares.min() - squares)  # Only their ratios matter.
                rows = np.flatnonzero(weights > _LEAST_WEIGHT)
                weights = weights[rows]
            offsets = self.X[rows] - point
            powers = [np.ones(len(rows)), offsets]
            if self.degree == 2:
                powers.append(offsets[:, first] * offsets[:, second])
            yield rows, weights, np.column_stack(powers[: self.degree + 1])


@base.result
class LocalRegression(Local):
    """A local regression, from `local_regression`. The fitting is done by `predict`.

    Attributes:
        X: The training rows, of shape (rows, columns); standardised, if that was asked for.
        y: The training responses, of shape (rows,).
        bandwidth: The scale of the weights, exp(-d²/bandwidth²); None if `k` was given.
        k: How many nearest rows each fit uses; None if `bandwidth` was given.
        degree: That of the local polynomial.
    """

    def predict(self, X: UserArray) -> np.ndarray:
        """Fit a weighted polynomial around each new row, and give its value there.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).

        Warns:
            InferenceWarning: If too few distinct training rows are near a point to fix the
                polynomial. Their weighted mean is then used.
        """
        values, unknown = [], []
        for rows, weights, Z in self._neighborhoods(X):
            Z *= np.sqrt(weights)[:, None]
            size = np.maximum(np.linalg.norm(Z, axis=0), 1e-150)
            # Fit the column of ones too: it must come out as 1, or the intercept is not fixed.
            right = np.column_stack([Z[:, 0] * self.y[rows], Z[:, 0]])
            value, one = np.linalg.lstsq(Z / size, right, rcond=_RANK_TOLERANCE)[0][0] / size[0]
            unknown.append(abs(one - 1) > _INTERCEPT_TOLERANCE)
            values.append(np.average(self.y[rows], weights=weights) if unknown[-1] else value)
        if any(unknown):
            warn(
                f"Too few distinct training rows are near {list_rows(unknown)} to fit a polynomial "
                f"of degree {self.degree}, so their mean is used. Raise the bandwidth or k."
            )
        return np.array(values)


@base.result
class LocalLogistic(Local):
    """A local logistic regression, from `local_logistic`. The fitting is done when it predicts.

    Attributes:
        X: The training rows, of shape (rows, columns); standardised, if that was asked for.
        y: The training labels as indicators or probabilities, of shape (classes, rows).
        bandwidth: The scale of the weights, exp(-d²/bandwidth²); None if `k` was given.
        k: How many nearest rows each fit uses; None if `bandwidth` was given.
        degree: That of the local polynomial.
        classes: The labels: sorted, or in the order of a categorical's categories.
        penalty: The multiplier of the ridge penalty on each local fit's slopes.
    """

    classes: tuple[Any, ...]
    penalty: float

    def probabilities(self, X: UserArray) -> np.ndarray:
        """Fit a weighted logistic regression around each new row, and give its probabilities there.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows, classes), with its columns in the order of `classes`.
        """
        logits, count = [], len(self.classes)
        modelled = count if self.penalty and count > 2 else count - 1
        for rows, weights, Z in self._neighborhoods(X):
            # Where one class is alone nearby, its probability tends to 1, and that is the answer.
            loss = CrossEntropy(Z, self.y[:, rows] * weights, modelled, self.penalty, "ridge")
            logits.append(by_newton(loss).weights[:, 0])
        return np.exp(log_probabilities(np.transpose(logits), count)).T

    def predict(self, X: UserArray) -> np.ndarray:
        """The label of the most probable class at new rows.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        return base.label_array(self.classes)[self.probabilities(X).argmax(axis=1)]

    def _predictions(self) -> Predictions:
        return Predictions(classes=self.classes)


def local_regression(
    X: UserArray,
    y: UserArray,
    bandwidth: float | None = None,
    *,
    k: int | None = None,
    degree: int = 1,
    standardize: bool = False,
) -> LocalRegression:
    """Smooth by fitting a weighted polynomial around each point that is to be predicted.

    Degree 0 with a bandwidth is the Nadaraya-Watson estimate, and degree 1 is local linear
    regression. `tune` can choose the bandwidth.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        bandwidth: A training row at the distance d from the point gets the weight
            exp(-d²/bandwidth²). Give either this or `k`.
        k: Use the k nearest training rows instead, with equal weights.
        degree: That of the local polynomial: 0, 1 or 2.
        standardize: Whether to centre each column and divide it by its standard deviation first.

    Returns:
        The smoother, with `predict`.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length. Also if
            `k` is more than the rows, or less than the polynomial's coefficients.
        ValueError: Unless exactly one of `bandwidth` and `k` is given, and `degree` is 0, 1 or 2.

    Examples:
        >>> x = np.linspace(0, 3, 31)
        >>> pj.learn.local_regression(x, np.sin(x), bandwidth=0.2).predict([1.0]).round(2)
        array([0.83])
    """
    X, inputs = base.features(X, standardize)
    bandwidth, k, degree = _checked_settings(X, bandwidth, k, degree)
    return LocalRegression(inputs, X.copy(), base.response(y, len(X)), bandwidth, k, degree)


def local_logistic(
    X: UserArray,
    y: UserArray,
    bandwidth: float | None = None,
    *,
    k: int | None = None,
    degree: int = 1,
    penalty: float = 0.0,
    standardize: bool = False,
) -> LocalLogistic:
    """Classify by fitting a weighted logistic regression around each point to be predicted.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: A label for each row, or probabilities, as for `logistic`.
        bandwidth: A training row at the distance d from the point gets the weight
            exp(-d²/bandwidth²). Give either this or `k`.
        k: Use the k nearest training rows instead, with equal weights.
        degree: That of the local polynomial: 0, 1 or 2.
        penalty: The multiplier of a ridge penalty on each local fit's slopes. The nearest row has
            the weight 1.
        standardize: Whether to centre each column and divide it by its standard deviation first.

    Returns:
        The classifier, with `probabilities` and `predict`.

    Raises:
        DataError: If `X` holds text, a value is missing, the lengths differ, or `y` has one class.
            Also if `k` is more than the rows, or less than the polynomial's coefficients.
        ValueError: Unless exactly one of `bandwidth` and `k` is given, and `degree` is 0, 1 or 2.

    Examples:
        >>> y = ["out", "out", "in", "in", "out", "out"]
        >>> fit = pj.learn.local_logistic([1, 2, 3, 4, 5, 6], y, bandwidth=1.0, penalty=0.1)
        >>> fit.predict([1.0, 3.5, 6.0]).tolist()
        ['out', 'in', 'out']
    """
    X, inputs = base.features(X, standardize)
    _, targets, classes = class_targets(y, len(X))
    bandwidth, k, degree = _checked_settings(X, bandwidth, k, degree)
    penalty = base.require_size(penalty, "penalty")
    return LocalLogistic(inputs, X.copy(), targets.copy(), bandwidth, k, degree, classes, penalty)


def _checked_settings(
    X: np.ndarray, bandwidth: float | None, k: int | None, degree: int
) -> tuple[float | None, int | None, int]:
    if degree not in (0, 1, 2):
        raise ValueError(f"degree must be 0, 1 or 2, not {degree!r}.")
    if (bandwidth is None) == (k is None):
        raise ValueError("Give either a bandwidth or a number of neighbours, k.")
    if k is None:
        return base.require_size(bandwidth, "bandwidth", positive=True), None, int(degree)
    p = X.shape[1]
    k = base.require_k(k, len(X))
    if k < (needed := (1, 1 + p, (p + 1) * (p + 2) // 2)[int(degree)]):
        raise DataError(f"k is {k}, but a local fit of degree {degree} has {needed} coefficients.")
    return None, k, int(degree)
