"""Ridge and lasso coefficients over a range of penalties."""

import numpy as np
import pandas as pd

from probjax.learn.active_set import solve_lasso
from probjax.learn.base import Learned, centered, features, require_size, response, result
from probjax.learn.design import square_root
from probjax.runtime.arrays import UserArray, as_numbers

_GRID_SIZE = 100
_GRID_REACH = 1e3  # How far a default grid goes past the penalties at which most shrinkage happens.
_NEGLIGIBLE = 1e-7  # A singular value under this share of the largest does not set ridge's grid.
_LEAST_SHARE = 1e-9  # Of the lasso's largest penalty, below which its grid never goes.


@result
class Path(Learned):
    """Linear fits over a range of penalties, from `ridge_path` or `lasso_path`.

    Attributes:
        penalties: Those tried, of shape (penalties,).
        intercepts: The intercept at each penalty, of shape (penalties,).
        coefficients: The slopes at each penalty, of shape (penalties, columns).
    """

    penalties: np.ndarray
    intercepts: np.ndarray
    coefficients: np.ndarray

    def predict(self, X: UserArray) -> np.ndarray:
        """The fitted mean at new rows, under each penalty.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows, penalties).
        """
        return self.intercepts + self._inputs.read(X) @ self.coefficients.T

    def summary(self) -> pd.DataFrame:
        """The coefficients as a table.

        Returns:
            A data frame with a row for each penalty, and a column for each predictor.
        """
        index = pd.Index(self.penalties, name="penalty")
        return pd.DataFrame(self.coefficients, index, list(self.columns))


def ridge_path(
    X: UserArray, y: UserArray, penalties: UserArray = None, *, standardize: bool = False
) -> Path:
    """Fit `ridge` at each of many penalties, to see how the coefficients shrink.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        penalties: Positive numbers. By default there are 100, evenly spaced on a log scale from
            nearly total shrinkage to nearly none.
        standardize: Whether to centre each column and divide it by its standard deviation first.
            The coefficients are then on that scale, and `predict` still takes raw rows.

    Returns:
        The coefficients at each penalty. `pj.plot.coefficient_path` draws them.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length.
        ValueError: If a penalty is not positive.

    Examples:
        >>> x, y = [1, 2, 3, 4], [1.0, 3.0, 2.0, 6.0]
        >>> pj.learn.ridge_path(x, y, [2, 5, 30]).coefficients.ravel().round(2)
        array([1. , 0.7, 0.2])
    """
    X, inputs = features(X, standardize)
    X, x_mean = centered(X)
    y, y_mean = centered(response(y, len(X)))
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    kept = s[s > _NEGLIGIBLE * s[0]] if s[0] else [1.0]
    penalties = _grid(penalties, _GRID_REACH * kept[0] ** 2, kept[-1] ** 2 / _GRID_REACH)
    slopes = s / (s**2 + penalties[:, None]) * (y @ U) @ Vt
    return Path(inputs, penalties, y_mean - slopes @ x_mean, slopes)


def lasso_path(
    X: UserArray, y: UserArray, penalties: UserArray = None, *, standardize: bool = False
) -> Path:
    """Fit `lasso` at each of many penalties, to see in which order the predictors enter.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        penalties: Positive numbers. By default there are 100, falling on a log scale from the
            smallest penalty that sets every coefficient to 0.
        standardize: Whether to centre each column and divide it by its standard deviation first.
            The coefficients are then on that scale, and `predict` still takes raw rows.

    Returns:
        The coefficients at each penalty. `pj.plot.coefficient_path` draws them.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length.
        ValueError: If a penalty is not positive.

    Examples:
        >>> x, y = [1, 2, 3, 4], [1.0, 3.0, 2.0, 6.0]
        >>> pj.learn.lasso_path(x, y, [20, 10, 4]).coefficients.ravel().round(2)
        array([0. , 0.4, 1. ])
    """
    X, inputs = features(X, standardize)
    X, x_mean = centered(X)
    y, y_mean = centered(response(y, len(X)))
    # The range is wider if the columns' units differ, so that the small ones get in too.
    sizes = np.sqrt(np.einsum("ij,ij->j", X, X))
    spread = sizes[sizes > 0].min() / sizes.max() if sizes.any() else 1.0
    largest = 2 * np.abs(y @ X).max() or 1.0  # The least penalty that leaves no predictor.
    penalties = _grid(penalties, largest, largest * max(spread / _GRID_REACH, _LEAST_SHARE))
    slopes = lasso_coefficients(X, y, penalties)
    return Path(inputs, penalties, y_mean - slopes @ x_mean, slopes)


def _grid(penalties: UserArray, largest: float, smallest: float) -> np.ndarray:
    if penalties is None:
        return np.geomspace(largest, smallest, _GRID_SIZE)
    if not np.size(penalties):
        raise ValueError("penalties is empty.")
    given = as_numbers(penalties, "penalties").ravel()
    return np.array([require_size(x, "Each penalty", positive=True) for x in given])


def lasso_coefficients(X: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """A row of slopes for each penalty, for centred data. Each solution starts the next."""
    n, p = X.shape
    root = square_root(X.T @ X) if n > p else X
    linear = y @ X
    slopes = np.empty((len(penalties), p))
    beta = np.zeros(p)
    for i in np.argsort(-penalties):
        slopes[i] = beta = solve_lasso(root, linear, np.full(p, penalties[i] / 2), beta)
    return slopes
