"""Linear regression: least squares, ridge, the lasso, and the exact posterior."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions import Distribution, InverseGamma, Laplace, Normal, StudentT, positive
from probjax.learn.base import Inputs, centered, features, require_size, response, result
from probjax.learn.design import Linear, independent_columns, standardized, t_quantile
from probjax.learn.paths import lasso_coefficients
from probjax.modeling.model import Model, model
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError, random_generator, require_count
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Predictions


@result
class Regression(Linear):
    """A linear regression, from `least_squares`, `ridge` or `lasso`.

    Attributes:
        X: The training rows, of shape (rows, columns); standardised, if that was asked for.
        y: The training responses, of shape (rows,).
        intercept: The fitted intercept; None if `intercept=False` was given.
        coefficients: The slopes, of shape (columns,).
        penalty: The multiplier of the ridge or lasso penalty; 0 for least squares.
        problems: Reasons not to trust the estimates, such as collinear columns.
        rss: The residual sum of squares.
        df: The residual degrees of freedom: the number of rows less that of the coefficients. Ridge
            subtracts the trace of 2H - H², for the hat matrix H. The lasso counts only the
            coefficients that are not 0.
        sigma: The estimate of the noise's standard deviation, `sqrt(rss / df)`.
        r_squared: The share of the variation about the mean of `y` that the fit explains. With no
            intercept, it is the share of the variation about 0.
    """

    rss: float
    df: float
    sigma: float
    r_squared: float

    def predict(self, X: UserArray) -> np.ndarray:
        """The fitted mean at new rows.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        return (self.intercept or 0.0) + self._inputs.read(X) @ self.coefficients

    def predict_interval(
        self, X: UserArray, level: float = 0.95, *, noise: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Student's t intervals at new rows. For ridge they leave out the bias.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.
            level: The probability that each interval covers.
            noise: True gives a prediction interval, for a new response. False gives a confidence
                interval, for the mean.

        Returns:
            The pair `(lower, upper)`, each of shape (rows,).

        Raises:
            ValueError: For the lasso, which has no standard errors.
        """
        if self._root is None:
            raise ValueError("The lasso has no standard errors. Sample its `.model` instead.")
        variance = np.sum((self._root[0] + self._inputs.read(X) @ self._root[1:]) ** 2, axis=1)
        margin = t_quantile(level, self.df) * np.sqrt(variance + noise * self.sigma**2)
        mean = self.predict(X)
        return mean - margin, mean + margin

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The table of coefficients.

        Args:
            level: The probability that each interval covers.

        Returns:
            A data frame with a row for each coefficient, and the columns `estimate`, `se`, `lower`,
                `upper`, `t` and `p` (two-sided). Ridge has only the first two, and the lasso only
                the first.
        """
        return self._table(level, self.df, "t")

    @property
    def residuals(self) -> np.ndarray:
        """The response less the fitted mean, in the training rows."""
        return self.y - (self.intercept or 0.0) - self.X @ self.coefficients

    @property
    def log_likelihood(self) -> float:
        """The log likelihood of the normal model, at the variance `rss / rows`."""
        n = len(self.y)
        return float(-n / 2 * (np.log(2 * np.pi * self.rss / n) + 1)) if self.rss else np.inf

    @property
    def model(self) -> Model:
        """The same regression as a `Model`, with the parameters `intercept`, `beta` and `sigma`.

        A penalty becomes the prior on `beta` whose posterior mode it gives: normal for ridge, and
        Laplace for the lasso. Other coefficients have flat priors, and σ has the prior 1/σ.
        """
        return _linear_model(intercept=self.intercept is not None, **self._model_data())

    def _predictions(self) -> Predictions:
        return Predictions(sigma=self.sigma)


@model
def _linear_model(
    m: Any, X: Any, y: Any, intercept: bool, kind: str, penalty: float, **scaling: Any
) -> None:
    sigma = m.param("sigma", positive)
    m.add("sigma_prior", -jnp.log(sigma), prior_of="sigma")
    if kind == "ridge":
        beta = m.param("beta", Normal(0, sigma / jnp.sqrt(penalty)), over=X.columns)
    elif kind == "lasso":
        beta = m.param("beta", Laplace(0, 2 * sigma**2 / penalty), over=X.columns)
    else:
        beta = m.param("beta", over=X.columns)
    level = m.param("intercept") if intercept else 0.0
    m.observe("y", Normal(level + standardized(X, **scaling) @ beta, sigma), y)


def least_squares(
    X: UserArray, y: UserArray, *, intercept: bool = True, standardize: bool = False
) -> Regression:
    """Fit a linear regression by ordinary least squares.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        intercept: Whether to fit an intercept. Do not add a column of ones yourself.
        standardize: Whether to centre each column and divide it by its standard deviation first.
            The coefficients are then on that scale, and `predict` still takes raw rows.

    Returns:
        The fit, whose `summary()` has standard errors, t tests and intervals.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length, or
            there are more coefficients than rows.

    Warns:
        InferenceWarning: If columns are constant or collinear, in which case a redundant one gets
            the coefficient 0. Also if there are as many coefficients as rows.

    Examples:
        >>> x, y = [1, 2, 3, 4], [1.0, 3.0, 2.0, 6.0]
        >>> fit = pj.learn.least_squares({"x": x}, y)
        >>> print(fit.summary().round(2))
                   estimate    se  lower  upper     t     p
        intercept      -0.5  1.77  -8.14   7.14 -0.28  0.80
        x               1.4  0.65  -1.39   4.19  2.16  0.16
        >>> fit.predict({"x": [5]}).round(2)
        array([6.5])
    """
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
    return _regression(inputs, X, y, beta, inverse, used, "plain", 0.0, intercept, problems)


def ridge(
    X: UserArray, y: UserArray, penalty: float = 1.0, *, standardize: bool = False
) -> Regression:
    """Fit a ridge regression, which minimises RSS + penalty Σβ².

    RSS is the residual sum of squares. The intercept is not penalised. There may be more columns
    than rows. `ridge_cv` chooses the penalty by cross-validation.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        penalty: A number of at least 0, the same as scikit-learn's `alpha`. 0 gives least squares.
        standardize: Whether to centre each column and divide it by its standard deviation first.
            The coefficients are then on that scale, and `predict` still takes raw rows.

    Returns:
        The fit. Its standard errors measure the variance of the estimates, and not their bias.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length.
        ValueError: If `penalty` is negative.

    Examples:
        >>> x, y = [1, 2, 3, 4], [1.0, 3.0, 2.0, 6.0]
        >>> pj.learn.ridge(x, y, penalty=5).coefficients.round(2)  # Least squares gives 1.4.
        array([0.7])
    """
    if not (penalty := require_size(penalty, "penalty")):
        return least_squares(X, y, standardize=standardize)
    X, inputs = features(X, standardize)
    y = response(y, len(X))
    deviations, mean = centered(X)
    U, s, Vt = np.linalg.svd(deviations, full_matrices=False)
    gain = Vt.T * s / (s**2 + penalty)  # The slopes are this times Uᵀy.
    slopes = gain @ ((y - y.mean()) @ U)
    root = np.block([[len(y) ** -0.5, -mean @ gain], [np.zeros((len(gain), 1)), gain]])
    hat = s**2 / (s**2 + penalty)  # The eigenvalues of the hat matrix H.
    used = 1 + np.sum(2 * hat - hat**2)  # The trace of 2H - H².
    beta = np.r_[y.mean() - mean @ slopes, slopes]
    return _regression(inputs, X, y, beta, root, used, "ridge", penalty)


def lasso(
    X: UserArray, y: UserArray, penalty: float = 1.0, *, standardize: bool = False
) -> Regression:
    """Fit the lasso, which minimises RSS + penalty Σ|β|, and so sets some coefficients to 0.

    RSS is the residual sum of squares. The intercept is not penalised. There may be more columns
    than rows. `lasso_cv` chooses the penalty by cross-validation.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        penalty: A number of at least 0. scikit-learn's `alpha` is this over twice the number of
            rows. 0 gives least squares.
        standardize: Whether to centre each column and divide it by its standard deviation first.
            The coefficients are then on that scale, and `predict` still takes raw rows.

    Returns:
        The fit. It has no standard errors; for intervals, sample its `model`.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length.
        ValueError: If `penalty` is negative.

    Examples:
        >>> X = {"dose": [1, 2, 3, 4], "noise": [1, -1, -1, 1]}
        >>> pj.learn.lasso(X, [1.0, 3.0, 2.0, 6.0], penalty=6).coefficients.round(2)
        array([0.8, 0. ])
    """
    if not (penalty := require_size(penalty, "penalty")):
        return least_squares(X, y, standardize=standardize)
    X, inputs = features(X, standardize)
    y = response(y, len(X))
    deviations, mean = centered(X)
    [slopes] = lasso_coefficients(deviations, centered(y)[0], np.array([penalty]))
    beta = np.r_[y.mean() - mean @ slopes, slopes]
    return _regression(
        inputs, X, y, beta, None, 1 + int(np.count_nonzero(slopes)), "lasso", penalty
    )


def _regression(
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
    """The result for the coefficients `beta`, of which the first is the intercept.

    Their covariance is σ² `root @ root.T`, and they take up `used` degrees of freedom.
    """
    rss = float(np.sum((y - beta[0] - X @ beta[1:]) ** 2))
    total = float(np.sum((centered(y)[0] if intercept else y) ** 2))
    df = float(len(y) - used)
    sigma = (rss / df) ** 0.5 if df > 0 else np.nan
    return Regression(
        _inputs=inputs,
        X=X.copy(),
        y=y,
        intercept=float(beta[0]) if intercept else None,
        coefficients=beta[1:],
        _root=None if root is None else sigma * root,
        penalty=penalty,
        _penalty_kind=kind,
        problems=problems,
        rss=rss,
        df=df,
        sigma=sigma,
        r_squared=1 - rss / total if total else np.nan,
    )


@result
class BayesianRegression(Regression):
    """The exact posterior of a linear regression, from `bayesian_regression`.

    It is centred on the least-squares fit and gives the same intervals, so it has all the
    attributes and methods of a `Regression` too.
    """

    @property
    def posterior(self) -> dict[str, Distribution]:
        """The marginal posteriors, under the keys "params" and "variance".

        The first is a `StudentT` for each coefficient, with the intercept first. The second is an
        `InverseGamma` for σ².
        """
        return {
            "params": StudentT(self.df, self.params.to_numpy(), self.se.to_numpy()),
            "variance": InverseGamma(self.df / 2, self.rss / 2),
        }

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's posterior mean, standard deviation and equal-tailed interval.

        Args:
            level: The probability that each interval covers.

        Returns:
            A data frame with a row for each coefficient, and the columns `mean`, `sd`, `lower` and
                `upper`.
        """
        table = super().summary(level).rename(columns={"estimate": "mean", "se": "sd"})
        table["sd"] *= np.sqrt(self.df / (self.df - 2)) if self.df > 2 else np.inf
        return table[["mean", "sd", "lower", "upper"]]

    def sample(self, draws: int = 1000, *, seed: int = 0) -> dict[str, np.ndarray]:
        """Draw independently from the joint posterior.

        Args:
            draws: How many draws to make.
            seed: The same seed gives the same draws.

        Returns:
            A dict with "intercept" and "sigma", of shape (draws,), and "beta", of shape (draws,
                columns).
        """
        rng = random_generator(seed)
        root = self._trusted_root()
        ratio = np.sqrt(self.df / rng.chisquare(self.df, require_count(draws, "draws")))
        noise = ratio[:, None] * rng.normal(size=(len(ratio), root.shape[1])) @ root.T
        beta = self.params.to_numpy() + noise
        return {"intercept": beta[:, 0], "beta": beta[:, 1:], "sigma": self.sigma * ratio}


def bayesian_regression(
    X: UserArray, y: UserArray, *, standardize: bool = False
) -> BayesianRegression:
    """Find the exact posterior of a linear regression under the usual noninformative prior.

    The prior is flat on the coefficients, and proportional to 1/σ for the noise's standard
    deviation. For other priors, use `pj.formula`.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        standardize: Whether to centre each column and divide it by its standard deviation first.
            The coefficients are then on that scale, and `predict` still takes raw rows.

    Returns:
        The posterior, with `summary`, `sample` and the marginal distributions.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length. Also if
            the posterior is improper, because columns are collinear or there are no more rows than
            coefficients.

    Examples:
        >>> x, y = [1, 2, 3, 4], [1.0, 3.0, 2.0, 6.0]
        >>> fit = pj.learn.bayesian_regression(x, y)
        >>> fit.sample(500)["beta"].shape
        (500, 1)
    """
    fit = least_squares(X, y, standardize=standardize)
    for problem in fit.problems:
        raise DataError(f"The posterior is improper. {problem.message}")
    return BayesianRegression(**vars(fit))
