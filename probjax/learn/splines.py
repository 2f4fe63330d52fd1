"""Curves made of B-splines: polynomials, regression and smoothing splines, additive models."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions import Normal, positive
from probjax.learn import base
from probjax.learn.design import independent_columns, t_quantile
from probjax.modeling.labels import in_order_of
from probjax.modeling.model import Model, model
from probjax.runtime.arrays import UserArray, as_finite, as_numbers
from probjax.runtime.errors import DataError, require_count
from probjax.runtime.results import Predictions


@base.result
class Spline(base.Learned):
    """A fitted polynomial, spline or additive model: an intercept plus a curve for each column.

    Attributes:
        X: The training rows, of shape (rows, columns).
        y: The training responses, of shape (rows,).
        knots: For each column, an array of its knots, with both ends.
        degree: That of the polynomial pieces.
        penalties: Each column's roughness penalty, of shape (columns,); 0 for least squares.
        coefficients: Those of the columns of `basis(X)`.
        df: The effective number of parameters, which is the trace of the hat matrix.
        sigma: The estimate of the noise's standard deviation, `sqrt(RSS / (rows - df))`.
    """

    X: np.ndarray
    y: np.ndarray
    knots: tuple[np.ndarray, ...]
    degree: int
    penalties: np.ndarray
    _roughness: np.ndarray  # The penalty is ‖_roughness @ coefficients‖².
    coefficients: np.ndarray
    _root: np.ndarray  # The coefficients' covariance is `_root @ _root.T`.
    df: float
    sigma: float

    def basis(self, X: UserArray) -> np.ndarray:
        """The design matrix: a column of ones, and then each predictor's B-splines but its first.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows, coefficients).
        """
        return _basis(self._inputs.read(X), self.knots, self.degree, bool(self.penalties.any()))

    def predict(self, X: UserArray) -> np.ndarray:
        """The fitted mean at new rows.

        Beyond the end knots a penalised curve goes on as a straight line, and any other as its last
        polynomial piece.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        X = self._inputs.read(X)
        return base.in_blocks(lambda x: self.basis(x) @ self.coefficients, X, len(self._root))

    def predict_interval(
        self, X: UserArray, level: float = 0.95, *, noise: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise Student's t intervals at new rows.

        For a penalised fit they are the Bayesian intervals, which treat the penalty as a prior.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.
            level: The probability that each interval covers.
            noise: True gives a prediction interval, for a new response. False gives a confidence
                interval, for the mean.

        Returns:
            The pair `(lower, upper)`, each of shape (rows,).
        """
        variance = np.sum((self.basis(X) @ self._root) ** 2, axis=1) + noise * self.sigma**2
        margin = t_quantile(level, len(self.y) - self.df) * np.sqrt(variance)
        mean = self.predict(X)
        return mean - margin, mean + margin

    def terms(self, X: UserArray) -> pd.DataFrame:
        """Each predictor's own curve at new rows, less its mean over the training rows.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            A data frame of shape (rows, columns).
        """
        parts = (self.basis(X) - self.basis(self.X).mean(axis=0)) * self.coefficients
        firsts = np.cumsum([1, *(len(knots) + self.degree - 2 for knots in self.knots[:-1])])
        curves = [own.sum(axis=1) for own in np.split(parts, firsts, axis=1)[1:]]
        return pd.DataFrame(np.column_stack(curves), columns=list(self.columns))

    @property
    def model(self) -> Model:
        """The same fit as a `Model` of `basis` and `y`, with the penalty as a prior."""
        rank = sum(len(knots) for knots in self.knots) if self.penalties.any() else 0
        return _spline_model(self.basis(self.X), self.y, self._roughness, rank)

    def _predictions(self) -> Predictions:
        return Predictions(sigma=self.sigma)


@model
def _spline_model(m: Any, basis: Any, y: Any, roughness: Any, rank: int) -> None:
    sigma, beta = m.param("sigma", positive), m.param("beta", shape=basis.shape[1])
    penalty = jnp.sum((roughness @ beta / sigma) ** 2) / 2
    m.add("prior", -penalty - (rank + 1) * jnp.log(sigma), prior_of=("beta", "sigma"))
    m.observe("y", Normal(basis @ beta, sigma), y)


def polynomial(x: UserArray, y: UserArray, degree: int) -> Spline:
    """Fit a polynomial in one predictor by least squares.

    It uses Bernstein's basis, which stays accurate at high degree. So its coefficients are not
    those of the powers of x; for these, give `polynomial_features` to `least_squares`.

    Args:
        x: The one predictor, of shape (rows,).
        y: The response, with one number for each row.
        degree: The highest power, at least 0.

    Returns:
        The fitted curve, with `predict` and `predict_interval`.

    Raises:
        DataError: If the data hold text or missing values or differ in length, or `x` has too few
            distinct values for the degree.

    Examples:
        >>> pj.learn.polynomial([0, 1, 2, 3], [0, 1, 4, 9], degree=2).predict([5]).round(2)
        array([25.])
    """
    return regression_spline(x, y, 0, degree=degree)


def regression_spline(
    x: UserArray, y: UserArray, knots: int | UserArray = 4, *, degree: int = 3
) -> Spline:
    """Fit a spline with fixed knots in one predictor, by least squares.

    Args:
        x: The one predictor, of shape (rows,).
        y: The response, with one number for each row.
        knots: The positions of the inner knots, or how many to put at quantiles of `x`.
        degree: That of the polynomial pieces: 1 gives a broken line, and 3 a cubic spline.

    Returns:
        The fitted curve, with `predict` and `predict_interval`.

    Raises:
        DataError: If the data hold text or missing values or differ in length, a knot is not inside
            the range of `x`, or too few distinct values lie between the knots.

    Examples:
        >>> x = np.arange(-3, 4)
        >>> fit = pj.learn.regression_spline(x, np.abs(x), knots=[0], degree=1)
        >>> fit.predict([-1.5, 2.5]).round(2)
        array([1.5, 2.5])
    """
    X, inputs = _one_column(x)
    y = base.response(y, len(X))
    degree = require_count(degree, "degree", 0)
    if np.ndim(knots) == 0:
        places = _quantiles(X[:, 0], require_count(knots, "knots", 0) + 2)
    else:
        places = np.r_[X.min(), np.unique(as_finite(knots, "knots")), X.max()]
    if not np.all(np.diff(places) > 0):
        raise DataError(f"The knots must lie inside the range of x, {X.min():g} to {X.max():g}.")
    B = _basis(X, (places,), degree, straight_ends=False)
    cure = "Use fewer knots or a lower degree."
    Q, inverse, problems = independent_columns(B, tuple(range(B.shape[1])), False, cure)
    if problems:
        raise DataError(f"x has too few distinct values between the knots to fix the curve. {cure}")
    beta = inverse[1:] @ (y @ Q)
    sigma = _sigma(y - B @ beta, len(beta))
    return Spline(
        _inputs=inputs,
        X=X.copy(),
        y=y,
        knots=(places,),
        degree=degree,
        penalties=np.zeros(1),
        _roughness=np.zeros((1, len(beta))),
        coefficients=beta,
        _root=sigma * inverse[1:],
        df=float(len(beta)),
        sigma=sigma,
    )


def smoothing_spline(
    x: UserArray, y: UserArray, penalty: float | None = None, *, knots: int = 200
) -> Spline:
    """Fit the cubic spline g in one predictor that minimises RSS + penalty ∫g''².

    RSS is the residual sum of squares, and the integral measures the curve's roughness.

    Args:
        x: The one predictor, of shape (rows,).
        y: The response, with one number for each row.
        penalty: A positive number, in the units of `x` cubed. By default generalised
            cross-validation chooses it.
        knots: The most knots. There is one at each distinct `x`, or if those are too many, this
            many at quantiles.

    Returns:
        The fitted curve, with `predict`, `predict_interval` and its effective `df`.

    Raises:
        DataError: If the data hold text or missing values or differ in length, or `x` is constant
            or has several columns.
        ValueError: If `penalty` is not positive.

    Examples:
        >>> x = np.linspace(0, 6, 40)
        >>> y = np.sin(x) + np.random.default_rng(0).normal(0, 0.02, 40)
        >>> pj.learn.smoothing_spline(x, y).predict([np.pi / 2]).round(1)
        array([1.])
    """
    _one_column(x)
    return additive_model(x, y, penalty, knots=knots)


def additive_model(
    X: UserArray, y: UserArray, penalty: UserArray = None, *, knots: int = 20
) -> Spline:
    """Fit a sum of smooth curves, one for each predictor.

    The curves g are cubic splines that minimise RSS + Σ penalty ∫g''², where RSS is the residual
    sum of squares. For other responses than normal ones, use `s(x)` in `pj.formula`.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: The response, with one number for each row.
        penalty: One positive number, or one for each column, which a dict or a Series gives by
            name. By default generalised cross-validation chooses them.
        knots: The most knots for a column. If it has more distinct values, they are at quantiles.

    Returns:
        The fit, whose `terms` gives each predictor's curve.

    Raises:
        DataError: If the data hold text or missing values, or `X` and `y` differ in length, or
            columns are constant or collinear.
        ValueError: If a penalty is not positive, or there is not one for each column.

    Examples:
        >>> X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (80, 2)), columns=["a", "b"])
        >>> fit = pj.learn.additive_model(X, X.a**2 + X.b, penalty=0.001)
        >>> fit.predict({"a": [0.7], "b": [0.2]}).round(1)
        array([0.7])
        >>> fit.terms(X).shape
        (80, 2)
    """
    from scipy.linalg import block_diag, solve_triangular

    X, inputs = base.features(X)
    n = len(X)
    y = base.response(y, n)
    for problem in independent_columns(X, inputs.columns, cure="Use fewer columns.").problems:
        raise DataError(problem.message)
    most = require_count(knots, "knots", 2)
    distinct = [np.unique(x) for x in X.T]
    places = tuple(x if len(x) <= most else _quantiles(x, most) for x in distinct)
    B = _basis(X, places, 3, straight_ends=True)
    factors = [_roughness_factor(along) for along in places]
    deviations, level = base.centered(y)
    # The R of a QR factorisation stands for all the rows, so a trial penalty costs little.
    data = _qr_factor(np.column_stack([B, deviations]))

    def solve(penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        scaled = (np.sqrt(x) * factor for x, factor in zip(penalties, factors, strict=True))
        roughness = block_diag(np.zeros((0, 1)), *scaled)
        R = _qr_factor(np.vstack([np.pad(roughness, [(0, 0), (0, 1)]), data]))
        root = solve_triangular(R[: B.shape[1], :-1], np.eye(B.shape[1]))
        return roughness, root @ R[: B.shape[1], -1], root, np.sum((data[:, :-1] @ root) ** 2)

    def gcv(penalties: np.ndarray) -> float:
        _, beta, _, df = solve(penalties)
        return np.sum((data @ np.r_[beta, -1]) ** 2) / (n - df) ** 2 if n - df > 0.5 else np.inf

    if penalty is None:
        penalties = _search(gcv, n * np.ptp(X, axis=0) ** 3)
    else:
        penalties = _one_for_each_column(penalty, inputs)
    roughness, beta, root, df = solve(penalties)
    sigma = _sigma(deviations - B @ beta, df)
    beta[0] += level
    return Spline(
        _inputs=inputs,
        X=X.copy(),
        y=y,
        knots=places,
        degree=3,
        penalties=penalties,
        _roughness=roughness,
        coefficients=beta,
        _root=sigma * root,
        df=float(df),
        sigma=sigma,
    )


def _one_for_each_column(penalty: Any, inputs: base.Inputs) -> np.ndarray:
    count = len(inputs.columns)
    if inputs.named:
        penalty = in_order_of(penalty, [inputs.columns], "penalty")
    given = as_numbers(penalty, "penalty").ravel()
    if len(given) not in (1, count):
        raise ValueError(f"penalty must be one number, or one for each of the {count} columns.")
    sizes = [base.require_size(x, "penalty", positive=True) for x in given]
    return np.resize(sizes, count)


def _search(score: Callable[[np.ndarray], float], straight: np.ndarray) -> np.ndarray:
    """Try a grid of penalties for one column at a time, and then finer grids around the best.

    `straight` has, for each column, a penalty large enough to make its curve a line. The first grid
    has the powers of ten from there down to 1e-12 of it, and each later one is four times finer.
    """
    penalties = straight * 1e-5
    for powers in (np.arange(5, -8, -1), *(np.arange(3, -4, -1) / 4.0**i for i in (1, 2, 3))):
        for unit in np.eye(len(penalties)):
            penalties = min((penalties * 10 ** (power * unit) for power in powers), key=score)
    return penalties


def _one_column(x: Any) -> tuple[np.ndarray, base.Inputs]:
    X, inputs = base.features(x)
    if X.shape[1] > 1:
        raise DataError(f"x has {X.shape[1]} columns. For several, see pj.learn.additive_model.")
    if base.is_constant(X).any():
        raise DataError("x is constant, so there is no curve to fit.")
    return X, inputs


def _quantiles(x: np.ndarray, count: int) -> np.ndarray:
    return np.unique(np.quantile(x, np.linspace(0, 1, count)))


def _sigma(residuals: np.ndarray, df: float) -> float:
    left = len(residuals) - df
    return float(np.sqrt(residuals @ residuals / left)) if left > 0 else np.nan


def _b_splines(knots: np.ndarray, degree: int) -> Any:
    from scipy.interpolate import BSpline

    return BSpline(np.pad(knots, degree, "edge"), np.eye(len(knots) + degree - 1), degree)


def _basis(
    X: np.ndarray, knots: tuple[np.ndarray, ...], degree: int, straight_ends: bool
) -> np.ndarray:
    parts = [np.ones((len(X), 1))]
    for x, along in zip(X.T, knots, strict=True):
        splines = _b_splines(along, degree)
        inside = np.clip(x, along[0], along[-1]) if straight_ends else x
        values, beyond = splines(inside), x != inside
        values[beyond] += (x - inside)[beyond, None] * splines(inside[beyond], nu=1)
        parts.append(values[:, 1:])  # They sum to 1, so the intercept stands in for the first.
    return np.hstack(parts)


def _roughness_factor(knots: np.ndarray) -> np.ndarray:
    """D with ‖Dβ‖² = ∫g''². Between knots g'' is linear, so Gauss's two-point rule is exact."""
    half = np.diff(knots) / 2
    nodes = (knots[:-1] + half + np.outer([-1, 1], half) / np.sqrt(3)).ravel()
    rows = np.sqrt(np.tile(half, 2))[:, None] * _b_splines(knots, 3)(nodes, nu=2)[:, 1:]
    return _qr_factor(rows)


def _qr_factor(rows: np.ndarray) -> np.ndarray:
    """The R of a QR factorisation."""
    return np.asarray(np.linalg.qr(rows, mode="r"))
