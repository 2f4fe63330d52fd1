"""Linear regression: least squares, ridge, the lasso, and the exact posterior."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions import InverseGamma, Laplace, Normal, StudentT, positive
from probjax.learn.base import Inputs, centered, features, require_size, response, result
from probjax.learn.design import Linear, independent_columns, t_quantile
from probjax.learn.paths import lasso_coefficients
from probjax.modeling.data import Matrix
from probjax.modeling.model import Model, model
from probjax.runtime.errors import DataError, require_count
from probjax.runtime.problems import Problem, warn_of


@result
class Regression(Linear):
    """A linear fit. `df` is what is left of the rows' degrees of freedom, and σ² = RSS / df."""

    rss: float
    df: float
    sigma: float
    r_squared: float

    def predict(self, X: Any) -> np.ndarray:
        """The fitted mean at new rows."""
        return (self.intercept or 0.0) + self._inputs.read(X) @ self.coefficients

    def predict_interval(self, X: Any, level: float = 0.95, *, noise: bool = True) -> Any:
        """`(lower, upper)` for a new response at each row, or without `noise` for its mean."""
        if self._root is None:
            raise ValueError("The lasso has no standard errors. Sample its `.model` instead.")
        spread = np.sum((self._root[0] + self._inputs.read(X) @ self._root[1:]) ** 2, axis=1)
        reach = t_quantile(level, self.df) * np.sqrt(spread + noise * self.sigma**2)
        mean = self.predict(X)
        return mean - reach, mean + reach

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each coefficient; with t tests and intervals, unless it was penalised."""
        return self._table(level, self.df, "t")

    @property
    def residuals(self) -> np.ndarray:
        """The response less the fitted mean, in the training rows."""
        return self.y - (self.intercept or 0.0) - self.X @ self.coefficients

    @property
    def log_likelihood(self) -> float:
        """Of the normal model, at σ² = RSS / n."""
        n = len(self.y)
        return float(-n / 2 * (np.log(2 * np.pi * self.rss / n) + 1)) if self.rss else np.inf

    @property
    def model(self) -> Model:
        """The same regression as a `Model`, in which a penalty is the prior that it stands for."""
        X = Matrix(self.X, self.columns)
        return _linear_model(
            X, self.y, self.intercept is not None, self._penalty_kind, self.penalty
        )


@model
def _linear_model(m: Any, X: Any, y: Any, intercept: bool, kind: str, penalty: float) -> None:
    sigma = m.param("sigma", positive)
    m.add("sigma_prior", -jnp.log(sigma), prior_of="sigma")
    if kind == "ridge":
        beta = m.param("beta", Normal(0, sigma / jnp.sqrt(penalty)), over=X.columns)
    elif kind == "lasso":
        beta = m.param("beta", Laplace(0, 2 * sigma**2 / penalty), over=X.columns)
    else:
        beta = m.param("beta", over=X.columns)
    m.observe("y", Normal((m.param("intercept") if intercept else 0.0) + X @ beta, sigma), y)


def least_squares(
    X: Any, y: Any, *, intercept: bool = True, standardize: bool = False
) -> Regression:
    """Minimise the residual sum of squares, RSS. A redundant column is reported, and gets 0."""
    X, inputs = features(X, standardize)
    y = response(y, len(X))
    basis, inverse, problems = independent_columns(X, inputs.columns, intercept)
    beta = inverse @ (y @ basis)
    beta += inverse @ ((y - beta[0] - X @ beta[1:]) @ basis)  # Wins back digits lost to rounding.
    if basis.shape[1] == len(y):
        message = "With as many coefficients as rows the fit is exact, and the noise unknown."
        problems += (Problem("unidentified", ("sigma",), message),)
    warn_of(problems)
    used = basis.shape[1]
    return _finish(inputs, X, y, beta, inverse, used, "plain", 0.0, intercept, problems)


def ridge(X: Any, y: Any, penalty: float = 1.0, *, standardize: bool = False) -> Regression:
    """Minimise RSS + penalty Σβ². The intercept is free."""
    if not (penalty := require_size(penalty, "penalty")):
        return least_squares(X, y, standardize=standardize)
    X, inputs = features(X, standardize)
    y = response(y, len(X))
    deviations, mean = centered(X)
    U, s, Vt = np.linalg.svd(deviations, full_matrices=False)
    gain = Vt.T * s / (s**2 + penalty)  # The slopes are this times Uᵀy.
    slopes = gain @ ((y - y.mean()) @ U)
    root = np.block([[len(y) ** -0.5, -mean @ gain], [np.zeros((len(gain), 1)), gain]])
    kept = s**2 / (s**2 + penalty)
    used = 1 + np.sum(2 * kept - kept**2)
    beta = np.r_[y.mean() - mean @ slopes, slopes]
    return _finish(inputs, X, y, beta, root, used, "ridge", penalty)


def lasso(X: Any, y: Any, penalty: float = 1.0, *, standardize: bool = False) -> Regression:
    """Minimise RSS + penalty Σ|β|, which sets some coefficients to exactly 0."""
    if not (penalty := require_size(penalty, "penalty")):
        return least_squares(X, y, standardize=standardize)
    X, inputs = features(X, standardize)
    y = response(y, len(X))
    deviations, mean = centered(X)
    [slopes] = lasso_coefficients(deviations, centered(y)[0], np.array([penalty]))
    beta = np.r_[y.mean() - mean @ slopes, slopes]
    return _finish(inputs, X, y, beta, None, 1 + int(np.count_nonzero(slopes)), "lasso", penalty)


def _finish(
    inputs: Inputs,
    X: np.ndarray,
    y: np.ndarray,
    beta: np.ndarray,
    root: np.ndarray | None,
    used: float,
    kind: str,
    penalty: float,
    intercept: bool = True,
    problems: tuple[Problem, ...] = (),
) -> Regression:
    rss, df = float(np.sum((y - beta[0] - X @ beta[1:]) ** 2)), float(len(y) - used)
    total = float(np.sum((centered(y)[0] if intercept else y) ** 2))
    sigma, r_squared = (rss / df) ** 0.5 if df > 0 else np.nan, 1 - rss / total if total else np.nan
    root = None if root is None else sigma * root
    fitted = (float(beta[0]) if intercept else None, beta[1:], root, penalty, kind, problems)
    return Regression(inputs, X.copy(), y, *fitted, rss, df, sigma, r_squared)


@result
class BayesianRegression(Regression):
    """The exact posterior, which centres on least squares and has the same intervals."""

    @property
    def posterior(self) -> dict[str, Any]:
        """The marginal distributions of "params" (the intercept first) and of "variance"."""
        return {
            "params": StudentT(self.df, self.params.to_numpy(), self.se.to_numpy()),
            "variance": InverseGamma(self.df / 2, self.rss / 2),
        }

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's posterior mean, standard deviation and equal-tailed interval."""
        table = super().summary(level).rename(columns={"estimate": "mean", "se": "sd"})
        table["sd"] *= np.sqrt(self.df / (self.df - 2)) if self.df > 2 else np.inf
        return table[["mean", "sd", "lower", "upper"]]

    def sample(self, draws: int = 1000, *, seed: int = 0) -> dict[str, np.ndarray]:
        """Independent draws of "intercept", "beta" and "sigma"."""
        rng, root = np.random.default_rng(seed), self._trusted_root()
        ratio = np.sqrt(self.df / rng.chisquare(self.df, require_count(draws, "draws")))
        noise = ratio[:, None] * rng.normal(size=(len(ratio), root.shape[1])) @ root.T
        beta = self.params.to_numpy() + noise
        return {"intercept": beta[:, 0], "beta": beta[:, 1:], "sigma": self.sigma * ratio}


def bayesian_regression(X: Any, y: Any, *, standardize: bool = False) -> BayesianRegression:
    """The posterior of a linear model under a flat prior on β, and 1/σ on σ."""
    fit = least_squares(X, y, standardize=standardize)
    for problem in fit.problems:
        raise DataError(f"The posterior is improper. {problem.message}")
    return BayesianRegression(**vars(fit))
