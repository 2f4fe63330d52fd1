"""Nonparametric density estimates: histograms and kernel estimates."""

import math

import numpy as np

from probjax.learn import base
from probjax.learn.design import independent_columns
from probjax.runtime.arrays import UserArray, as_finite
from probjax.runtime.errors import DataError, require_count, suggest
from probjax.runtime.results import Predictions

_BIN_RULES = ("auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges")  # NumPy's.
_MOST_BINS = 10_000_000


@base.result
class Histogram(base.Learned):
    """A density that is constant within each bin, from `histogram`.

    Attributes:
        edges: For each column, an array of the edges of its bins.
        heights: The density in each bin, with an axis for each column.
    """

    edges: tuple[np.ndarray, ...]
    heights: np.ndarray

    def predict(self, X: UserArray) -> np.ndarray:
        """The density at each point, which is 0 outside the bins.

        Args:
            X: The points. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        bins, inside = [], True
        for x, edges in zip(self._inputs.read(X).T, self.edges, strict=True):
            bins.append(np.searchsorted(edges[1:-1], x, side="right"))
            inside &= (edges[0] <= x) & (x <= edges[-1])
        return self.heights[tuple(bins)] * inside

    def log_density(self, X: UserArray) -> np.ndarray:
        """The log density at each point, which is `-inf` in an empty bin or outside the bins.

        Args:
            X: The points. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict(X))

    def _predictions(self) -> Predictions:
        return Predictions(is_density=True)


def _checked_bins(bins: int | str | UserArray) -> int | str | np.ndarray:
    if isinstance(bins, str):
        if bins not in _BIN_RULES:
            raise ValueError(f"bins={bins!r} is not a known rule. {suggest(bins, _BIN_RULES)}")
        return bins
    if not np.ndim(bins):
        return require_count(np.asarray(bins).item(), "bins")
    edges = as_finite(bins, "bins")
    if edges.ndim > 1 or len(edges) < 2 or np.any(edges[1:] < edges[:-1]):
        raise ValueError("The edges given as bins must be one list of two or more rising numbers.")
    return edges


def histogram(X: UserArray, bins: int | str | UserArray = "sturges") -> Histogram:
    """Estimate a density by a histogram, in one or more dimensions.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.
        bins: The number of equal bins along each column; or their edges, which all the columns
            share; or the name of a rule of `numpy.histogram_bin_edges`.

    Returns:
        The edges and the heights, which integrate to 1.

    Raises:
        DataError: If `X` holds text or missing values, a row is outside the edges given, or there
            would be more than ten million bins.
        ValueError: If `bins` is an unknown rule or a count below 1, or its edges do not increase.

    Examples:
        >>> pj.learn.histogram([0.5, 1.2, 1.5, 1.9], bins=[0, 1, 2]).heights
        array([0.25, 0.75])
    """
    X, inputs = base.features(X)
    bins = _checked_bins(bins)
    edges = tuple(np.array(np.histogram_bin_edges(x, bins), float) for x in X.T)
    if (count := math.prod(len(along) - 1 for along in edges)) > _MOST_BINS:
        raise DataError(f"That makes {count:,} bins. Use fewer, or pj.learn.kernel_density.")
    counts = np.histogramdd(X, edges)[0]
    if outside := len(X) - int(counts.sum()):
        raise DataError(f"{outside} rows of X lie outside the edges given as bins. Widen them.")
    return Histogram(inputs, edges, counts / len(X) / math.prod(np.ix_(*map(np.diff, edges))))


@base.result
class KernelDensity(base.Learned):
    """An equal mixture of normal distributions, one on each training row, from `kernel_density`.

    Attributes:
        X: The training rows, of shape (rows, columns).
        covariance: That of each normal distribution, of shape (columns, columns).
    """

    X: np.ndarray
    covariance: np.ndarray

    def log_density(self, X: UserArray) -> np.ndarray:
        """The log density at each point.

        Args:
            X: The points. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        from scipy.spatial.distance import cdist
        from scipy.special import logsumexp

        whiten, origin = np.linalg.inv(np.linalg.cholesky(self.covariance)).T, self.X[0]
        points, queries = (self.X - origin) @ whiten, (self._inputs.read(X) - origin) @ whiten
        sums = base.in_blocks(
            lambda rows: logsumexp(-cdist(rows, points, "sqeuclidean") / 2, 1), queries, len(points)
        )
        return sums - np.log(len(points)) - np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2

    def predict(self, X: UserArray) -> np.ndarray:
        """The density at each point.

        Args:
            X: The points. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        return np.exp(self.log_density(X))

    def _predictions(self) -> Predictions:
        return Predictions(is_density=True)


def kernel_density(X: UserArray, bandwidth: float | None = None) -> KernelDensity:
    """Estimate a density with a Gaussian kernel, in one or more dimensions.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.
        bandwidth: The kernel's standard deviation, the same along every column. By default Scott's
            rule gives the kernel the data's own covariance times n^(-2/(p + 4)), for n rows and p
            columns.

    Returns:
        The estimate, with `predict` for the density and `log_density` for its logarithm.

    Raises:
        DataError: If `X` holds text or missing values. With no `bandwidth`, also if its columns are
            constant or collinear.

    Examples:
        >>> fit = pj.learn.kernel_density([-1.0, 1.0], bandwidth=1.0)
        >>> fit.predict([0.0]).round(3)
        array([0.242])
    """
    X, inputs = base.features(X)
    n, p = X.shape
    if bandwidth is not None:
        variance = base.require_size(bandwidth, "bandwidth", positive=True) ** 2
        return KernelDensity(inputs, X.copy(), variance * np.eye(p))
    for problem in independent_columns(X, inputs.columns, cure="Give a bandwidth.").problems:
        raise DataError(problem.message)
    return KernelDensity(inputs, X.copy(), np.atleast_2d(np.cov(X.T)) * n ** (-2 / (p + 4)))
