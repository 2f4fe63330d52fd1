"""Ridge and lasso coefficients over a range of penalties, and the solver behind the lasso."""

from typing import Any

import numpy as np
import pandas as pd

from probjax.learn.base import Learned, centered, features, require_size, response, result
from probjax.learn.design import square_root
from probjax.runtime.arrays import as_numbers


@result
class Path(Learned):
    """A linear fit for each of the `penalties`: row `i` of `coefficients` is the i-th's."""

    penalties: np.ndarray
    intercepts: np.ndarray
    coefficients: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """A column of predictions for each penalty."""
        return self.intercepts + self._inputs.read(X) @ self.coefficients.T

    def summary(self) -> pd.DataFrame:
        """The coefficients, with a row for each penalty."""
        index = pd.Index(self.penalties, name="penalty")
        return pd.DataFrame(self.coefficients, index, list(self.columns))


def ridge_path(X: Any, y: Any, penalties: Any = None, *, standardize: bool = False) -> Path:
    """Ridge at each penalty: by default 100, from nearly total shrinkage to nearly none."""
    X, inputs = features(X, standardize)
    (X, mean), (y, level) = centered(X), centered(response(y, len(X)))
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    felt = s[s > 1e-7 * s[0]] if s[0] else [1.0]
    penalties = _grid(penalties, 1e3 * felt[0] ** 2, 1e-3 * felt[-1] ** 2)
    slopes = s / (s**2 + penalties[:, None]) * (y @ U) @ Vt
    return Path(inputs, penalties, level - slopes @ mean, slopes)


def lasso_path(X: Any, y: Any, penalties: Any = None, *, standardize: bool = False) -> Path:
    """The lasso at each penalty: by default 100, down from the least that leaves no predictor."""
    X, inputs = features(X, standardize)
    (X, mean), (y, level) = centered(X), centered(response(y, len(X)))
    pulls = 2 * np.abs(y @ X)
    # The range is wider if the columns' units differ, so that the small ones get in too.
    sizes = np.sqrt(np.einsum("ij,ij->j", X, X))
    spread = sizes[sizes > 0].min() / sizes.max() if sizes.any() else 1.0
    largest = pulls.max() or 1.0
    penalties = _grid(penalties, largest, largest * max(1e-3 * spread, 1e-9))
    slopes = lasso_coefficients(X, y, penalties)
    return Path(inputs, penalties, level - slopes @ mean, slopes)


def _grid(penalties: Any, largest: float, smallest: float) -> np.ndarray:
    if penalties is None:
        return np.geomspace(largest, smallest, 100)
    if not np.size(penalties):
        raise ValueError("penalties is empty.")
    given = as_numbers(penalties, "penalties").ravel()
    return np.array([require_size(x, "Each penalty", positive=True) for x in given])


def lasso_coefficients(X: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """A row of slopes for each penalty, for centred data. Each solution starts the next."""
    n, p = X.shape
    root, pull = square_root(X.T @ X) if n > p else X, y @ X
    slopes, beta = np.empty((len(penalties), p)), np.zeros(p)
    for i in np.argsort(-penalties):
        slopes[i] = beta = solve_lasso(root, pull, np.full(p, penalties[i] / 2), beta)
    return slopes


def solve_lasso(
    root: np.ndarray, pull: np.ndarray, costs: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The exact minimiser of ½‖root β‖² - pull·β + Σ costs |β|, by an active-set method.

    While the signs of β stay fixed the problem is a quadratic. Head for its minimum, and drop any
    coefficient that reaches 0 on the way. Once there, admit those whose slope beats their cost.
    """
    beta, signs, free = start.copy(), np.sign(start), costs == 0
    size = np.maximum(np.linalg.norm(root, axis=0), 1e-150)
    tolerance, lowest = 1e-11 * np.abs(pull / size).max(), np.inf
    while True:
        active = np.flatnonzero((signs != 0) | free)
        columns = root[:, active]
        slope = (pull - costs * signs)[active] - columns @ beta[active] @ columns
        step = solve_definite(columns.T @ columns, slope)
        shrinking = (step * signs[active] < 0) & ~free[active]
        room = np.divide(-beta[active], step, out=np.full(len(step), np.inf), where=shrinking)
        length = room.min(initial=1.0)
        beta[active] += length * step
        if (stopped := active[room <= length]).size:
            beta[stopped] = signs[stopped] = 0.0
            continue
        slope = pull - root @ beta @ root
        excess = np.where((signs == 0) & ~free, (np.abs(slope) - costs) / size, 0.0)
        value = costs @ np.abs(beta) - (pull + slope) @ beta / 2
        if excess.max() <= tolerance or value >= lowest:  # Or only rounding is left.
            return beta
        lowest, best = value, np.argsort(-excess, kind="stable")[: 1 + len(active) // 8]
        best = best[excess[best] > tolerance]
        signs[best] = np.sign(slope[best])


def solve_definite(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """matrix⁻¹ right. Where the matrix is singular, the answer is huge along its null space."""
    return np.linalg.solve(matrix + np.diag(1e-14 * np.diag(matrix) + 1e-150), right)
