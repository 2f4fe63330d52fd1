"""K-means, and the elbow and the gap statistic for choosing K."""

import numpy as np
import pandas as pd

from probjax.learn import base
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError, random_generator, require_count

_MOST_STEPS = 10_000
# The starts are compared once the centres' squared moves sum to less than this share of a typical
# column's variance. Only the best goes on to convergence.
_ROUGH_TOLERANCE = 1e-3


@base.result
class KMeans(base.Learned):
    """A clustering, from `kmeans`.

    Attributes:
        centers: The clusters' means in the data's own units, of shape (k, columns).
        labels: The number of each training row's cluster, from 0, of shape (rows,).
        inertia: The sum of the squared distances from the rows to their centres. It is on the
            standardised scale, if that was asked for.
    """

    centers: np.ndarray
    labels: np.ndarray
    inertia: float

    def predict(self, X: UserArray) -> np.ndarray:
        """The number of the nearest centre to each new row.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        from scipy.spatial.distance import cdist

        centers, X = self._inputs.read(self.centers), self._inputs.read(X)
        return base.in_blocks(lambda rows: cdist(rows, centers).argmin(axis=1), X, len(centers))

    def summary(self) -> pd.DataFrame:
        """Each cluster's size and centre.

        Returns:
            A data frame with a row for each cluster: its count of `rows`, then its centre.
        """
        table = pd.DataFrame(self.centers, columns=list(self.columns))
        table.insert(0, "rows", np.bincount(self.labels, minlength=len(table)), True)
        return table


def kmeans(
    X: UserArray, k: int, *, starts: int = 10, standardize: bool = False, seed: int = 0
) -> KMeans:
    """Split the rows into k clusters, so that the squared distances to their means sum to little.

    It runs Lloyd's algorithm from several k-means++ starts, and keeps the best.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.
        k: The number of clusters. `elbow` helps to choose it.
        starts: How many random starts to try.
        standardize: Whether to centre each column and divide it by its standard deviation first.
        seed: Fixes the starts.

    Returns:
        The centres, and the cluster of each row.

    Raises:
        DataError: If `X` holds text or missing values, or has fewer than `k` distinct rows.

    Examples:
        >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
        >>> fit = pj.learn.kmeans(X, 2)
        >>> fit.centers[fit.predict([[8, 8]])].round(2)
        array([[9.33, 9.33]])
    """
    X, inputs = base.features(X, standardize)
    k = base.require_k(k, len(X))
    rng = random_generator(seed)
    X = X - (origin := base.middle(X))
    rows = _augmented_rows(X)
    rough = _ROUGH_TOLERANCE * np.median(rows[:, -1]) / X.shape[1]

    def inertia(run: tuple[np.ndarray, np.ndarray]) -> float:
        residuals = run[0].take(run[1], axis=0)
        residuals -= X
        return float(np.einsum("ij,ij->", residuals, residuals))

    seeds = (_kmeans_plus_plus(rows, k, rng) for _ in range(require_count(starts, "starts")))
    runs = (_lloyd(rows, centers, rough) for centers in seeds)
    centers, labels = _lloyd(rows, min(runs, key=inertia)[0], 0.0)
    if (found := len(np.unique(centers[np.bincount(labels, minlength=k) > 0], axis=0))) < k:
        raise DataError(f"k is {k}, but X has only {found} distinct rows. Choose a smaller k.")
    return KMeans(inputs, inputs.restore(centers + origin), labels, inertia((centers, labels)))


def elbow(
    X: UserArray, max_k: int = 10, *, starts: int = 10, standardize: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Run `kmeans` for each number of clusters up to `max_k`, to help in choosing one.

    The inertia W is the sum of the squared distances from the rows to their centres. For K clusters
    in p columns, the gap is log(W₁/W) - (2/p) log K, where W₁ is the inertia of one cluster. It
    says how much further W has fallen than it would for uniform data, so choose the K with the
    largest gap.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.
        max_k: The largest number of clusters to try.
        starts: How many random starts to try for each.
        standardize: Whether to centre each column and divide it by its standard deviation first.
        seed: Fixes the starts.

    Returns:
        A data frame with the index `k`, and the columns `inertia` and `gap`.

    Raises:
        DataError: If `X` holds text or missing values, or has fewer than `max_k` distinct rows.

    Examples:
        >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
        >>> print(pj.learn.elbow(X, max_k=3)["gap"].idxmax())
        2
    """
    X = base.features(X, standardize)[0]
    ks = pd.RangeIndex(1, base.require_k(max_k, len(X), name="max_k") + 1, name="k")
    inertia = np.array([kmeans(X, k, starts=starts, seed=seed).inertia for k in ks])
    with np.errstate(divide="ignore", invalid="ignore"):
        gap = np.log(inertia[0] / inertia) - 2 / X.shape[1] * np.log(ks.to_numpy())
    return pd.DataFrame({"inertia": inertia, "gap": gap}, ks)


def _augmented_rows(X: np.ndarray) -> np.ndarray:
    """Rows (x, 1, ‖x‖²): a product with (-2c, ‖c‖², 1) is a squared distance; a sum counts them."""
    return np.column_stack([X, np.ones(len(X)), np.einsum("ij,ij->i", X, X)])


def _augmented_centers(centers: np.ndarray) -> np.ndarray:
    """Rows (-2c, ‖c‖², 1), to multiply with `_augmented_rows`."""
    return np.column_stack([-2 * centers, np.sum(centers**2, axis=1), np.ones(len(centers))])


def _kmeans_plus_plus(rows: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """For each centre, draw a few rows by their squared distance from the others; keep the best."""
    trials = np.empty((2 + int(np.log(k)), len(rows)))
    chosen, closest = [], np.full(len(rows), np.inf)
    candidates = np.full(len(trials), rng.integers(len(rows)))
    for _ in range(k):
        np.matmul(_augmented_centers(rows[candidates, :-2]), rows.T, out=trials)
        best = np.minimum(trials, closest, out=trials).sum(axis=1).argmin()
        chosen.append(candidates[best])
        total = np.cumsum(np.abs(trials[best], out=closest))
        candidates = np.searchsorted(total, rng.random(len(trials)) * total[-1])
    return rows[chosen, :-2]


def _lloyd(
    rows: np.ndarray, centers: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Move each centre to its rows' mean and each row to its nearest centre, until they settle."""
    k, X = len(centers), rows[:, :-2]
    labels, lead = _assign(rows, centers)
    sums = _sum_by(labels, rows, k)
    for _ in range(_MOST_STEPS):
        empty = sums[:, -2] == 0
        counts = np.maximum(sums[:, -2:-1], 1)
        previous = centers
        centers = sums[:, :-2] / counts
        if empty.any():  # Move each empty cluster to a row that is furthest from its centre.
            residuals = np.sum((X - centers[labels]) ** 2, axis=1)
            # Unless every row is on its centre, up to rounding.
            if np.all(residuals <= 1e-14 * rows[:, -1] + 1e-26 * rows[:, -1].max()):
                break
            centers[empty] = X[np.argsort(-residuals)[: empty.sum()]]
        shifts = np.linalg.norm(centers - previous, axis=1)
        if shifts @ shifts <= tolerance and not empty.any():
            break
        # `lead` is a lower bound on how much nearer a row's own centre is than the next. By the
        # triangle inequality, the row cannot change cluster while that is positive.
        lead -= (shifts + shifts.max()).take(labels)
        doubtful = np.flatnonzero(lead <= 0)
        if not len(doubtful):
            break
        new, lead[doubtful] = _assign(rows, centers, doubtful)
        changed = np.flatnonzero(new != labels[doubtful])
        moved, new = doubtful[changed], new[changed]
        sums += _sum_by(new, rows[moved], k) - _sum_by(labels[moved], rows[moved], k)
        labels[moved] = new
    return centers, labels


def _assign(
    rows: np.ndarray, centers: np.ndarray, which: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and how much further away the runner-up is."""
    k, augmented = len(centers), _augmented_centers(centers)
    numbers = np.arange(k, dtype=np.min_scalar_type(k))[:, None]
    count, step = len(rows if which is None else which), max(2**15 // k, 256)
    labels, lead = np.empty(count, int), np.empty(count)
    for block in (slice(i, i + step) for i in range(0, count, step)):  # Each fits in the cache.
        squares = augmented @ (rows[block] if which is None else rows.take(which[block], axis=0)).T
        first = squares.min(axis=0)
        labels[block] = ((squares == first) * numbers).max(axis=0)  # Much quicker than argmin.
        squares.put(labels[block] * len(first) + np.arange(len(first)), np.inf)
        lead[block] = np.sqrt(np.abs(squares.min(axis=0))) - np.sqrt(np.abs(first))
    return labels, lead


def _sum_by(labels: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
    from scipy.sparse import csc_array

    return csc_array((np.ones(len(rows)), labels, np.arange(len(rows) + 1)), (k, len(rows))) @ rows
