"""Mixtures by expectation-maximisation (EM), and the mixture of normal distributions."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from probjax import distributions as d
from probjax.fit.estimate import fit_mle
from probjax.learn import base
from probjax.learn.clusters import kmeans
from probjax.learn.neighbors import nearest
from probjax.modeling.model import Model, model
from probjax.runtime.errors import list_some, require_count
from probjax.runtime.problems import Problem, warn_of

_MOST_STEPS = 5000


@base.result
class MixtureFit(base.Learned):
    """`history` is the log likelihood after each step of EM, which never lowers it."""

    X: np.ndarray
    weights: np.ndarray
    log_likelihood: float
    history: np.ndarray
    problems: tuple[Problem, ...]

    @property
    def converged(self) -> bool:
        """Whether the estimates can be trusted."""
        return not self.problems

    def log_density(self, X: Any) -> np.ndarray:
        """The log density at each row."""
        return expect(self.weights, self._logs(self._inputs.read(X)))[0]

    def probabilities(self, X: Any) -> np.ndarray:
        """The chance that each row came from each component (a column): its responsibility."""
        return expect(self.weights, self._logs(self._inputs.read(X)))[1].T

    def predict(self, X: Any) -> np.ndarray:
        """The number of the most probable component."""
        return self.probabilities(X).argmax(axis=1)

    def _logs(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError


def expect(weights: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The E step, from each component's log densities (a row): the mixture's, and their shares."""
    with np.errstate(divide="ignore", invalid="ignore"):
        joint = logs + np.log(weights)[:, None]
        top = np.maximum(joint.max(axis=0), -1e300)
        shares = np.exp(joint - top)
        total = shares.sum(axis=0)
        return top + np.log(total), shares / total


def run_em(
    maximize: Callable[..., Any], shares: np.ndarray, tolerance: float, params: Any = None
) -> tuple[np.ndarray, np.ndarray, Any]:
    """The history, weights and parameters. `maximize` gives new ones, with their log densities."""
    history, recent = [-np.inf], [shares]
    while len(history) <= _MOST_STEPS:
        leaping = len(recent) == 3
        given = _leap(*recent) if leaping else recent[-1]
        new, logs = maximize(given, params)
        densities, shares = expect(given.mean(axis=1), logs)
        gain = densities.sum() - history[-1]
        if leaping and not gain > 0:
            recent = recent[-1:]
            continue
        weights, params = given.mean(axis=1), new
        recent = [shares] if leaping else [*recent, shares]
        history.append(densities.sum())
        if not (leaping or gain > tolerance * len(densities)):
            break
    return np.array(history[1:]), weights, params


def _leap(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Where two steps of EM are heading, if each falls short by the same ratio (SQUAREM)."""
    step, bend = second - first, third - 2 * second + first
    length = np.clip(np.linalg.norm(step) / (np.linalg.norm(bend) + 1e-100), 1, 30)
    shares = np.maximum(first + 2 * length * step + length**2 * bend, third / 10)
    return shares / shares.sum(axis=0)


@base.result
class GaussianMixture(MixtureFit):
    """`covariances` has a whole matrix for each component, whatever form `covariance` names."""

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
    def se(self) -> dict[str, Any]:
        """Standard errors of the "weights", "means" and "sd", from `pj.fit_mle` of `model`."""
        return fit_mle(self.model).se

    def summary(self) -> pd.DataFrame:
        """Each component's weight and mean."""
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


def gaussian_mixture(
    X: Any,
    k: int,
    *,
    covariance: str = "full",
    floor: float = 1e-6,
    starts: int = 10,
    tolerance: float = 1e-6,
    seed: int = 0,
) -> GaussianMixture:
    """EM for "spherical", "diagonal" or "full" covariances, from the best of several `starts`.

    The first start is K-means. No variance may fall below `floor` times the data's. EM stops once
    a step gains less than `tolerance` in log likelihood for each row.
    """
    if covariance not in ("spherical", "diagonal", "full"):
        raise ValueError(f'covariance is "spherical", "diagonal" or "full", not {covariance!r}.')
    X, inputs = base.features(X)
    k, rng = base.require_k(k, len(X)), np.random.default_rng(seed)
    constant = base.is_constant(X)
    spread = np.where(constant, 1.0, X.std(axis=0))
    if covariance == "spherical" and not constant.all():
        spread[:] = np.sqrt(X.var(axis=0).mean())
    least = np.outer(spread, spread) * base.require_size(floor, "floor", positive=True)
    maximize = functools.partial(_maximize, form=covariance, least=least)
    # The starts compete in short climbs on some of the rows; the winner goes on with them all.
    some = X[rng.permutation(len(X))[: 1000 + 20 * k * X.shape[1]]]
    some = some if len(np.unique(some, axis=0)) >= k else X

    def attempt(number: int) -> Any:
        if number:  # K-means favours clusters of one size, so also grow them from random rows.
            Z = some / spread
            labels = nearest(Z[rng.choice(len(Z), k, replace=False)], Z, 1)[:, 0]
        else:
            labels = kmeans(
                some, k, starts=5, standardize=covariance != "spherical", seed=seed
            ).labels
        shares = np.equal.outer(range(k), labels) * 1.0
        return run_em(functools.partial(maximize, some.T.copy()), shares, 3e-3)

    runs = map(attempt, range(require_count(starts, "starts")))
    # A collapsed component buys any likelihood at all, so a run with none is better.
    _, weights, params = max(runs, key=lambda run: (not len(run[2][2]), run[0][-1]))
    columns = X.T.copy()
    shares = expect(weights, _normal_logs(columns, params[0], params[1], covariance))[1]
    history, weights, params = run_em(functools.partial(maximize, columns), shares, tolerance)
    means, covariances, floored = params
    problems = []
    if len(floored):
        names = list_some(repr(inputs.columns[j]) for j in np.flatnonzero(constant))
        cause = "it has collapsed onto a few rows, or onto a line or plane. Use a smaller k, more "
        cause += "starts or a simpler covariance, and drop collinear columns"
        cause = f"the column {names} is constant. Drop it" if names else cause
        message = f"The variance of component {list_some(floored)} reached the floor: {cause}."
        problems.append(Problem("unbounded", ("covariances",), message))
    if len(history) == _MOST_STEPS:
        message = f"EM was still climbing after {_MOST_STEPS:,} steps. Use a smaller k."
        problems.append(Problem("not_converged", ("weights", "means", "covariances"), message))
    warn_of(problems)
    found = (weights, float(history[-1]), history, tuple(problems), means, covariances, covariance)
    return GaussianMixture(inputs, columns.T, *found)


def _maximize(
    columns: np.ndarray, shares: np.ndarray, _: Any, form: str, least: np.ndarray
) -> tuple[Any, np.ndarray]:
    """The M step: weighted means and covariances, with no eigenvalue below the floor."""
    totals = np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    shares = shares / totals
    means = shares @ columns.T
    scatter, identity = np.zeros((len(means), *least.shape)), np.eye(len(least))
    for rows, deviations in _deviations(columns, means):
        if form == "full":
            scatter += deviations * shares[:, None, rows] @ deviations.mT
        else:
            variances = deviations**2 @ shares[:, rows, None]
            scatter += identity * (variances if form == "diagonal" else variances.mean(1)[:, None])
    values, vectors = np.linalg.eigh(scatter / least)
    covariances = vectors * np.maximum(values, 1)[:, None] @ vectors.mT * least
    logs = _normal_logs(columns, means, covariances, form)
    return (means, covariances, np.flatnonzero(values[:, 0] <= 1)), logs


def _normal_logs(columns: np.ndarray, means: Any, covariances: Any, form: str) -> np.ndarray:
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
