"""Mixtures of normal distributions, by expectation-maximisation (EM)."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probjax import distributions as d
from probjax.fit.estimate import fit_mle
from probjax.learn import base
from probjax.learn.clusters import kmeans
from probjax.learn.em import MOST_STEPS, MixtureFit, expect, run_em
from probjax.learn.neighbors import nearest
from probjax.modeling.model import Model, model
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import list_some, random_generator, require_count
from probjax.runtime.problems import Problem, warn_of

# The starts are compared on a subset of the rows, and to a loose tolerance.
_TRIAL_ROWS = 1000
_TRIAL_ROWS_PER_MEAN = 20  # So many more for each component and column.
_TRIAL_TOLERANCE = 3e-3
_KMEANS_STARTS = 5


@base.result
class GaussianMixture(MixtureFit):
    """A mixture of normal distributions, from `gaussian_mixture`.

    Attributes:
        X: The training rows, of shape (rows, columns).
        weights: The mixing proportions, of shape (k,).
        log_likelihood: That of the training rows, at the estimates.
        history: The log likelihood after each step of EM.
        problems: Reasons not to trust the estimates.
        means: Of shape (k, columns).
        covariances: Of shape (k, columns, columns), whichever form was fitted.
        covariance: That form: "spherical", "diagonal" or "full".
    """

    means: np.ndarray
    covariances: np.ndarray
    covariance: str

    @property
    def bic(self) -> float:
        """The Bayesian information criterion: lower is better."""
        k, p = self.means.shape
        each = 1 + p + {"spherical": 1, "diagonal": p, "full": p * (p + 1) // 2}[self.covariance]
        return float((k * each - 1) * np.log(len(self.X)) - 2 * self.log_likelihood)

    @property
    def model(self) -> Model:
        """The mixture as a `Model` that starts at this fit, with weak priors in X's units."""
        sd = np.sqrt(np.einsum("kjj->kj", self.covariances))
        start = {"weights": self.weights, "means": self.means}
        start["sd"] = sd[:, :1] if self.covariance == "spherical" else sd
        if self.covariance == "full" and sd.shape[1] > 1:
            start["factor"] = np.linalg.cholesky(self.covariances) / sd[:, :, None]
        return _gaussian_model(self.X, self.X.mean(axis=0), self.X.std(axis=0), start)

    @functools.cached_property
    def se(self) -> dict[str, np.ndarray]:
        """The standard errors of the "weights", "means" and "sd" (standard deviations).

        They come from `pj.fit_mle` of `model`, which runs on first use.
        """
        return fit_mle(self.model).se

    def summary(self) -> pd.DataFrame:
        """Each component's weight and mean.

        Returns:
            A data frame with a row for each component.
        """
        table = pd.DataFrame(self.means, columns=list(self.columns))
        table.insert(0, "weight", self.weights, True)
        return table

    def _logs(self, X: np.ndarray) -> np.ndarray:
        return _normal_logs(X.T.copy(), self.means, self.covariances, self.covariance)


@model
def _gaussian_model(m: Any, X: Any, center: Any, spread: Any, start: Any) -> None:
    def param(name: str, prior: Any) -> Any:
        return m.param(name, prior, shape=start[name].shape, start=start[name])

    weights = param("weights", d.Dirichlet(np.ones(len(start["means"]))))
    means = param("means", d.Normal(center, 3 * spread))
    sd = param("sd", d.HalfNormal(2 * (spread if start["sd"].shape[1] > 1 else spread.max())))
    p = X.shape[1]
    factor = param("factor", d.LKJCholesky(p, 2.0)) if "factor" in start else np.eye(p)
    m.observe("X", d.Mixture(weights, d.MultivariateNormal(means, chol=sd[..., None] * factor)), X)


class _Normals(NamedTuple):
    """The components after an M step. `floored` numbers those whose variance hit the floor."""

    means: np.ndarray
    covariances: np.ndarray
    floored: np.ndarray


def gaussian_mixture(
    X: UserArray,
    k: int,
    *,
    covariance: str = "full",
    floor: float = 1e-6,
    starts: int = 10,
    tolerance: float = 1e-6,
    seed: int = 0,
) -> GaussianMixture:
    """Fit a mixture of k normal distributions by expectation-maximisation (EM).

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.
        k: The number of components. Compare the results' `bic` to choose it.
        covariance: The form of each component's own covariance matrix: "spherical" (one variance),
            "diagonal" or "full".
        floor: No component's variance may fall below this share of the data's.
        starts: How many starts to try. The first is from K-means, and the others are random.
        tolerance: EM stops once a step raises the log likelihood by less than this for each row.
        seed: Fixes the starts.

    Returns:
        The weights, means and covariances, with `probabilities`, `predict` and `log_density`.

    Raises:
        DataError: If `X` holds text or missing values, or has fewer than `k` distinct rows.

    Warns:
        InferenceWarning: If a component collapses to the floor, or EM does not converge.

    Examples:
        >>> fit = pj.learn.gaussian_mixture([-1, 0, 1, 9, 10, 11], 2)
        >>> np.sort(fit.means.ravel()).round(2) + 0
        array([ 0., 10.])
        >>> fit.weights.round(2)
        array([0.5, 0.5])
    """
    if covariance not in ("spherical", "diagonal", "full"):
        raise ValueError(f'covariance is "spherical", "diagonal" or "full", not {covariance!r}.')
    X, inputs = base.features(X)
    k = base.require_k(k, len(X))
    tolerance = base.require_size(tolerance, "tolerance")
    rng = random_generator(seed)
    constant = base.is_constant(X)
    spread = np.where(constant, 1.0, X.std(axis=0))
    if covariance == "spherical" and not constant.all():
        spread[:] = np.sqrt(X.var(axis=0).mean())
    least = np.outer(spread, spread) * base.require_size(floor, "floor", positive=True)
    maximize = functools.partial(_maximize, form=covariance, least=least)
    subset = X[rng.permutation(len(X))[: _TRIAL_ROWS + _TRIAL_ROWS_PER_MEAN * k * X.shape[1]]]
    subset = subset if len(np.unique(subset, axis=0)) >= k else X

    def attempt(number: int) -> Any:
        if number:  # K-means favours clusters of one size, so also grow them from random rows.
            Z = subset / spread
            labels = nearest(Z[rng.choice(len(Z), k, replace=False)], Z, 1)[:, 0]
        else:
            labels = kmeans(
                subset, k, starts=_KMEANS_STARTS, standardize=covariance != "spherical", seed=seed
            ).labels
        responsibilities = np.equal.outer(range(k), labels) * 1.0
        return run_em(
            functools.partial(maximize, subset.T.copy()), responsibilities, _TRIAL_TOLERANCE
        )

    def merit(run: tuple[np.ndarray, np.ndarray, _Normals]) -> tuple[bool, float]:
        """A collapsed component can reach any likelihood, so a run with none is better."""
        history, _, normals = run
        return not len(normals.floored), history[-1]

    runs = map(attempt, range(require_count(starts, "starts")))
    _, weights, normals = max(runs, key=merit)
    columns = X.T.copy()
    logs = _normal_logs(columns, normals.means, normals.covariances, covariance)
    responsibilities = expect(weights, logs)[1]
    history, weights, normals = run_em(
        functools.partial(maximize, columns), responsibilities, tolerance
    )
    problems = _problems(normals, history, [inputs.columns[j] for j in np.flatnonzero(constant)])
    warn_of(problems)
    return GaussianMixture(
        _inputs=inputs,
        X=columns.T,
        weights=weights,
        log_likelihood=float(history[-1]),
        history=history,
        problems=problems,
        means=normals.means,
        covariances=normals.covariances,
        covariance=covariance,
    )


def _problems(normals: _Normals, history: np.ndarray, constant: list[Any]) -> tuple[Problem, ...]:
    """`constant` has the names of the constant columns."""
    problems = []
    if len(normals.floored):
        cause = (
            f"the column {list_some(map(repr, constant))} is constant. Drop it"
            if constant
            else "it has collapsed onto a few rows, or onto a line or plane. Use a smaller k, more "
            "starts or a simpler covariance, and drop collinear columns"
        )
        which = list_some(normals.floored)
        message = f"The variance of component {which} reached the floor: {cause}."
        problems.append(Problem("unbounded", ("covariances",), message))
    if len(history) == MOST_STEPS:
        message = f"EM was still climbing after {MOST_STEPS:,} steps. Use a smaller k."
        problems.append(Problem("not_converged", ("weights", "means", "covariances"), message))
    return tuple(problems)


def _maximize(
    columns: np.ndarray, responsibilities: np.ndarray, _: Any, form: str, least: np.ndarray
) -> tuple[_Normals, np.ndarray]:
    """The M step: weighted means and covariances, with no eigenvalue below the floor."""
    totals = np.maximum(responsibilities.sum(axis=1, keepdims=True), 1e-300)
    responsibilities = responsibilities / totals
    means = responsibilities @ columns.T
    scatter, identity = np.zeros((len(means), *least.shape)), np.eye(len(least))
    for rows, deviations in _deviations(columns, means):
        if form == "full":
            scatter += deviations * responsibilities[:, None, rows] @ deviations.mT
        else:
            variances = deviations**2 @ responsibilities[:, rows, None]
            scatter += identity * (variances if form == "diagonal" else variances.mean(1)[:, None])
    values, vectors = np.linalg.eigh(scatter / least)
    covariances = vectors * np.maximum(values, 1)[:, None] @ vectors.mT * least
    logs = _normal_logs(columns, means, covariances, form)
    return _Normals(means, covariances, np.flatnonzero(values[:, 0] <= 1)), logs


def _normal_logs(
    columns: np.ndarray, means: np.ndarray, covariances: np.ndarray, form: str
) -> np.ndarray:
    chol, squares = np.linalg.cholesky(covariances), np.empty((len(means), columns.shape[1]))
    whiten, scales = np.linalg.inv(chol), np.einsum("kjj->kj", chol)[:, :, None]
    for rows, deviations in _deviations(columns, means):
        z = whiten @ deviations if form == "full" else deviations / scales
        squares[:, rows] = np.einsum("kjn,kjn->kn", z, z)
    return -squares / 2 - np.log(np.sqrt(2 * np.pi) * scales).sum(axis=1)


def _deviations(columns: np.ndarray, means: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Rows less each mean, as (component, column, row), in blocks that fit in the cache."""
    step = max(2**16 // means.size, 256)
    for first in range(0, columns.shape[1], step):
        rows = slice(first, first + step)
        yield rows, columns[:, rows] - means[:, :, None]
