"""K-means, and the elbow and the gap statistic for choosing K."""

from typing import Any

import numpy as np
import pandas as pd

from probjax.learn import base
from probjax.runtime.errors import DataError, require_count


@base.result
class KMeans(base.Learned):
    """`centers` are in the data's units, and `labels` number the training rows' clusters.

    `inertia` is W, the sum of the squared distances from the rows to their centres.
    """

    centers: np.ndarray
    labels: np.ndarray
    inertia: float

    def predict(self, X: Any) -> np.ndarray:
        """The number of the nearest centre."""
        from scipy.spatial.distance import cdist

        centers, X = self._inputs.read(self.centers), self._inputs.read(X)
        return base.in_blocks(lambda rows: cdist(rows, centers).argmin(axis=1), X, len(centers))

    def summary(self) -> pd.DataFrame:
        """Each cluster's size and centre."""
        table = pd.DataFrame(self.centers, columns=list(self.columns))
        table.insert(0, "rows", np.bincount(self.labels, minlength=len(table)), True)
        return table


def kmeans(X: Any, k: int, *, starts: int = 10, standardize: bool = False, seed: int = 0) -> KMeans:
    """Lloyd's algorithm, from the best by inertia of several k-means++ starts."""
    X, inputs = base.features(X, standardize)
    k, rng = base.require_k(k, len(X)), np.random.default_rng(seed)
    X = X - (origin := base.middle(X))
    rows = _lift(X)
    rough = 1e-3 * np.median(rows[:, -1]) / X.shape[1]  # Close enough to tell the best start.

    def inertia(run: tuple[np.ndarray, np.ndarray]) -> float:
        misses = run[0].take(run[1], axis=0)
        misses -= X
        return float(np.einsum("ij,ij->", misses, misses))

    seeds = (_spread_out(rows, k, rng) for _ in range(require_count(starts, "starts")))
    runs = (_lloyd(rows, centers, rough) for centers in seeds)
    centers, labels = _lloyd(rows, min(runs, key=inertia)[0], 0.0)
    if (found := len(np.unique(centers[np.bincount(labels, minlength=k) > 0], axis=0))) < k:
        raise DataError(f"k is {k}, but X has only {found} distinct rows. Choose a smaller k.")
    return KMeans(inputs, inputs.restore(centers + origin), labels, inertia((centers, labels)))


def elbow(
    X: Any, max_k: int = 10, *, starts: int = 10, standardize: bool = False, seed: int = 0
) -> pd.DataFrame:
    """For K from 1 to `max_k`: the `inertia` W, and the `gap`, log(W₁/W) - (2/p) log K.

    The gap is how much faster W falls than it would for uniform data: choose K at its largest.
    """
    X = base.features(X, standardize)[0]
    ks = pd.RangeIndex(1, base.require_k(max_k, len(X)) + 1, name="k")
    inertia = np.array([kmeans(X, k, starts=starts, seed=seed).inertia for k in ks])
    with np.errstate(divide="ignore", invalid="ignore"):
        gap = np.log(inertia[0] / inertia) - 2 / X.shape[1] * np.log(ks.to_numpy())
    return pd.DataFrame({"inertia": inertia, "gap": gap}, ks)


def _lift(X: np.ndarray) -> np.ndarray:
    """Rows (x, 1, ‖x‖²): a product with (-2c, ‖c‖², 1) is a squared distance; a sum counts them."""
    return np.column_stack([X, np.ones(len(X)), np.einsum("ij,ij->i", X, X)])


def _probes(centers: np.ndarray) -> np.ndarray:
    return np.column_stack([-2 * centers, np.sum(centers**2, axis=1), np.ones(len(centers))])


def _spread_out(rows: np.ndarray, k: int, rng: Any) -> np.ndarray:
    """k-means++: draw a few rows by their squared distance from the centres, and keep the best."""
    trials = np.empty((2 + int(np.log(k)), len(rows)))
    chosen, closest = [], np.full(len(rows), np.inf)
    candidates = np.full(len(trials), rng.integers(len(rows)))
    for _ in range(k):
        np.matmul(_probes(rows[candidates, :-2]), rows.T, out=trials)
        best = np.minimum(trials, closest, out=trials).sum(axis=1).argmin()
        chosen.append(candidates[best])
        total = np.cumsum(np.abs(trials[best], out=closest))
        candidates = np.searchsorted(total, rng.random(len(trials)) * total[-1])
    return rows[chosen, :-2]


def _lloyd(rows: np.ndarray, centers: np.ndarray, tolerance: float) -> tuple[Any, Any]:
    """Move each centre to its rows' mean and each row to its nearest centre, until they settle."""
    k, X = len(centers), rows[:, :-2]
    labels, lead = _assign(rows, centers)
    sums = _sum_by(labels, rows, k)
    for _ in range(10_000):
        empty = sums[:, -2] == 0
        counts = np.maximum(sums[:, -2:-1], 1)
        previous = centers
        centers = sums[:, :-2] / counts
        if empty.any():  # Restart those at the worst served rows.
            misses = np.sum((X - centers[labels]) ** 2, axis=1)
            if np.all(misses <= 1e-14 * rows[:, -1] + 1e-26 * rows[:, -1].max()):
                break
            centers[empty] = X[np.argsort(-misses)[: empty.sum()]]
        shifts = np.linalg.norm(centers - previous, axis=1)
        if shifts @ shifts <= tolerance and not empty.any():
            break
        # A row cannot change cluster until the centres' moves have used up its nearest's lead.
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


def _assign(rows: np.ndarray, centers: np.ndarray, which: Any = None) -> tuple[Any, Any]:
    """Each row's nearest centre, and how much further away the runner-up is."""
    k, probes = len(centers), _probes(centers)
    numbers = np.arange(k, dtype=np.min_scalar_type(k))[:, None]
    count, step = len(rows if which is None else which), max(2**15 // k, 256)
    labels, lead = np.empty(count, int), np.empty(count)
    for block in (slice(i, i + step) for i in range(0, count, step)):  # Each fits in the cache.
        far = probes @ (rows[block] if which is None else rows.take(which[block], axis=0)).T
        first = far.min(axis=0)
        labels[block] = ((far == first) * numbers).max(axis=0)  # Much quicker than argmin.
        far.put(labels[block] * len(first) + np.arange(len(first)), np.inf)
        lead[block] = np.sqrt(np.abs(far.min(axis=0))) - np.sqrt(np.abs(first))
    return labels, lead


def _sum_by(labels: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
    from scipy.sparse import csc_array

    return csc_array((np.ones(len(rows)), labels, np.arange(len(rows) + 1)), (k, len(rows))) @ rows
