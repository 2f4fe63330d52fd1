"""The linear algebra of a design matrix, and the table of coefficients that is fitted to one."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from probjax.learn.base import Learned, centered, result
from probjax.modeling.data import Matrix
from probjax.runtime.errors import DataError, list_some, require_level
from probjax.runtime.problems import Problem

# Both apply to columns that are scaled to length 1.
_RANK_TOLERANCE = 5e-14  # A smaller diagonal entry of R marks a redundant column.
_INVOLVED = 1e-7  # A larger coefficient, in the sum that makes a redundant column, names another.


class Design(NamedTuple):
    """An orthonormal `basis` of the columns, equal to `[1, X] @ inverse`.

    So the inverse of the Gram matrix XᵀX is `inverse @ inverse.T`.
    """

    basis: np.ndarray
    inverse: np.ndarray
    problems: tuple[Problem, ...]


def independent_columns(
    X: np.ndarray,
    columns: tuple[Any, ...],
    intercept: bool = True,
    cure: str = "Drop columns, or give a penalty (ridge or lasso).",
) -> Design:
    """Factor X by pivoted QR, and report redundant columns with the advice in `cure`.

    Unlike the normal equations, this does not square X's condition number.
    """
    from scipy.linalg import qr, solve_triangular

    n, p = X.shape
    if p + intercept > n:
        raise DataError(f"There are more coefficients ({p + intercept}) than rows ({n}). {cure}")
    deviations, mean = centered(X) if intercept else (X, np.zeros(p))
    # A column's rounding error is in proportion to its size before centring.
    size = np.linalg.norm(X, axis=0)
    size = np.where(size > 0, size, 1.0) * (1 + 1e-9 * np.arange(p))  # Ties keep the first.
    Q, R, order = qr(deviations / size, mode="economic", pivoting=True)
    rank = int(np.sum(np.abs(np.diag(R)) > _RANK_TOLERANCE))
    inverse = np.zeros((p, rank))
    inverse[order[:rank]] = solve_triangular(R[:rank, :rank], np.eye(rank))
    problems = []
    if rank < p:
        involved = np.abs(inverse @ R[:rank, rank:]).max(axis=1) > _INVOLVED
        involved[order[rank:]] = True
        names = tuple(str(columns[j]) for j in np.flatnonzero(involved))
        left_out = list_some(repr(columns[j]) for j in np.sort(order[rank:]))
        message = (
            f"The columns {list_some(map(repr, names))} are constant or collinear, so their "
            f"effects cannot be told apart: {left_out} adds nothing to the rest. {cure}"
        )
        problems.append(Problem("unidentified", names, message))
    inverse = np.vstack([-mean / size @ inverse, inverse / size[:, None]])
    if not intercept:
        return Design(Q[:, :rank], inverse, tuple(problems))
    basis = np.column_stack([np.full(n, n**-0.5), Q[:, :rank]])
    return Design(basis, np.column_stack([np.eye(p + 1, 1) * n**-0.5, inverse]), tuple(problems))


def square_root(gram: np.ndarray) -> np.ndarray:
    """A matrix R with RᵀR equal to `gram`, which may be singular and in any units."""
    size = np.sqrt(np.diag(gram))
    safe = np.where(size > 0, size, 1.0)
    values, vectors = np.linalg.eigh(gram / np.outer(safe, safe))
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * size


@result
class Linear(Learned):
    """What linear and logistic regressions share: coefficients, and their standard errors.

    The coefficients' covariance is `_root @ _root.T`. `_root` is None if they have none.
    """

    X: np.ndarray
    y: np.ndarray
    intercept: Any
    coefficients: np.ndarray
    _root: np.ndarray | None
    penalty: float
    _penalty_kind: str
    problems: tuple[Problem, ...]

    @property
    def converged(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    @property
    def params(self) -> pd.Series:
        """The intercept and the coefficients, as a Series by name."""
        values = pd.Series([self.intercept or 0.0, *self.coefficients], self._names())
        return values.iloc[int(self.intercept is None) :]

    @property
    def se(self) -> pd.Series:
        """The standard errors of `params`: NaN for the lasso, and for any that a problem names."""
        return pd.Series(np.linalg.norm(self._trusted_root(), axis=1), self.params.index)

    @property
    def cov(self) -> pd.DataFrame:
        """The sampling covariance of `params`, as a data frame."""
        root, names = self._trusted_root(), self.params.index
        return pd.DataFrame(root @ root.T, names, names)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        raise NotImplementedError

    def _model_data(self) -> dict[str, Any]:
        """For a `model`, which takes raw rows as `predict` does, and standardises them itself."""
        inputs = self._inputs
        data: dict[str, Any] = {"X": Matrix(inputs.restore(self.X), self.columns), "y": self.y}
        if inputs.center is not None:
            data |= {"center": inputs.center, "scale": inputs.scale}
        return data | {"kind": self._penalty_kind, "penalty": self.penalty}

    def _names(self) -> list[Any]:
        return ["intercept", *self.columns]

    def _trusted_root(self) -> np.ndarray:
        """`_root`, with NaN in the row of each coefficient that a problem names."""
        names = self.params.index
        if self._root is None:
            return np.full((len(names), 1), np.nan)
        named = {name for problem in self.problems for name in problem.names}
        # Each name starts with its column's: "age", or "age[class]".
        doubtful = [str(x) in named or str(x).rpartition("[")[0] in named for x in names]
        return np.where(np.array(doubtful)[:, None], np.nan, self._root[-len(names) :])

    def _table(self, level: float, df: float, statistic: str) -> pd.DataFrame:
        from scipy.special import stdtr

        table = pd.DataFrame({"estimate": self.params, "se": self.se})
        if self.penalty:  # Shrinkage biases the estimates, so Wald's intervals would not cover.
            return table.dropna(axis=1, how="all")
        margin = t_quantile(level, df) * table.se
        ratio = table.estimate / table.se
        table = table.assign(lower=table.estimate - margin, upper=table.estimate + margin)
        return table.assign(**{statistic: ratio, "p": 2 * stdtr(df, -ratio.abs())})


def standardized(X: Matrix, center: ArrayLike | None = None, scale: ArrayLike = 1.0) -> Any:
    """Within a model, the rows on the scale of the coefficients."""
    return X if center is None else (X.values - center) / scale


def t_quantile(level: float, df: float) -> float:
    """How many standard errors a central interval reaches to each side."""
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + require_level(level)) / 2))
