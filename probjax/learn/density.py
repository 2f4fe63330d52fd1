"""Densities with no family: histograms and kernel estimates."""

import math
from typing import Any

import numpy as np

from probjax.learn import base
from probjax.learn.design import independent_columns
from probjax.runtime.arrays import as_finite
from probjax.runtime.errors import DataError

_MOST_BINS = 10_000_000


@base.result
class Histogram(base.Learned):
    """The `edges` of the bins along each column, and the density in each bin."""

    edges: tuple[np.ndarray, ...]
    heights: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """The density at each row: 0 outside the bins."""
        bins, inside = [], True
        for x, edges in zip(self._inputs.read(X).T, self.edges, strict=True):
            bins.append(np.searchsorted(edges[1:-1], x, side="right"))
            inside &= (edges[0] <= x) & (x <= edges[-1])
        return self.heights[tuple(bins)] * inside

    def log_density(self, X: Any) -> np.ndarray:
        """The log density at each row."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict(X))


def histogram(X: Any, bins: Any = "sturges") -> Histogram:
    """A density that is constant within each bin.

    Args:
        X: The rows.
        bins: Along each column, the number of equal bins, their edges, or a rule of NumPy's.

    Returns:
        The edges and the heights.
    """
    X, inputs = base.features(X)
    if np.ndim(bins):
        bins = as_finite(bins, "bins")
    edges = tuple(np.array(np.histogram_bin_edges(x, bins), float) for x in X.T)
    if (count := math.prod(len(along) - 1 for along in edges)) > _MOST_BINS:
        raise DataError(f"That makes {count:,} bins. Use fewer, or pj.learn.kernel_density.")
    counts = np.histogramdd(X, edges)[0]
    if outside := len(X) - int(counts.sum()):
        raise DataError(f"{outside} rows of X lie outside the edges given as bins. Widen them.")
    return Histogram(inputs, edges, counts / len(X) / math.prod(np.ix_(*map(np.diff, edges))))


@base.result
class KernelDensity(base.Learned):
    """An equal mixture of normal distributions, one on each row of `X`, of this `covariance`."""

    X: np.ndarray
    covariance: np.ndarray

    def log_density(self, X: Any) -> np.ndarray:
        """The log density at each row."""
        from scipy.spatial.distance import cdist
        from scipy.special import logsumexp

        whiten, origin = np.linalg.inv(np.linalg.cholesky(self.covariance)).T, self.X[0]
        points, queries = (self.X - origin) @ whiten, (self._inputs.read(X) - origin) @ whiten
        sums = base.in_blocks(
            lambda rows: logsumexp(-cdist(rows, points, "sqeuclidean") / 2, 1), queries, len(points)
        )
        return sums - np.log(len(points)) - np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2

    def predict(self, X: Any) -> np.ndarray:
        """The density at each row."""
        return np.exp(self.log_density(X))


def kernel_density(X: Any, bandwidth: float | None = None) -> KernelDensity:
    """A Gaussian kernel estimate. `bandwidth` is the kernel's standard deviation.

    By default, Scott's rule gives the kernel the data's own covariance times n^(-2/(p + 4)).
    """
    X, inputs = base.features(X)
    n, p = X.shape
    if bandwidth is not None:
        variance = base.require_size(bandwidth, "bandwidth", positive=True) ** 2
        return KernelDensity(inputs, X.copy(), variance * np.eye(p))
    for problem in independent_columns(X, inputs.columns, cure="Give a bandwidth.").problems:
        raise DataError(problem.message)
    return KernelDensity(inputs, X.copy(), np.atleast_2d(np.cov(X.T)) * n ** (-2 / (p + 4)))
