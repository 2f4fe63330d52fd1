"""Prediction from the k nearest training rows."""

from typing import Any

import numpy as np

from probjax.learn import base
from probjax.runtime.errors import DataError

_GROUP = 32


@base.result
class Neighbors(base.Learned):
    """The training rows. `y` holds numbers to average or, if there are `classes`, their codes."""

    X: np.ndarray
    y: np.ndarray
    k: int
    p: float
    classes: tuple[Any, ...] | None

    def neighbors(self, X: Any) -> np.ndarray:
        """For each new row, the positions of its k nearest training rows, nearest first."""
        return nearest(self.X, self._inputs.read(X), self.k, self.p)

    def probabilities(self, X: Any) -> np.ndarray:
        """Each class's share (a column) of the votes."""
        if self.classes is None:
            raise ValueError('This fit averages numbers. For classes, give task="classification".')
        votes = self.y[self.neighbors(X)]
        counts = np.zeros((len(votes), len(self.classes)))
        np.add.at(counts, (np.arange(len(votes))[:, None], votes), 1.0)
        return counts / self.k

    def predict(self, X: Any) -> np.ndarray:
        """The neighbours' mean, or their commonest label; a tie goes to the first class."""
        if self.classes is None:
            return self.y[self.neighbors(X)].mean(axis=1)
        return base.label_array(self.classes)[self.probabilities(X).argmax(axis=1)]


def nearest_neighbors(
    X: Any,
    y: Any,
    k: int = 5,
    *,
    p: float = 2.0,
    task: str | None = None,
    standardize: bool = False,
) -> Neighbors:
    """k nearest neighbours, by the Minkowski distance of order `p` (1: Manhattan; inf: largest).

    Text, categories and a few distinct whole numbers are classes, and other floats are averaged,
    unless `task` is "classification" or "regression".
    """
    if task not in (None, "classification", "regression"):
        raise ValueError(f'task must be "classification" or "regression", not {task!r}.')
    if not p >= 1:
        raise ValueError(f"p must be at least 1 to give a distance, not {p!r}.")
    X, inputs = base.features(X, standardize)
    k, found = base.require_k(k, len(X)), base.labels(y, len(X))
    categorical = str(getattr(y, "dtype", "")).lower().startswith(("categor", "enum"))
    if task is None and not categorical:
        kind, many = base.label_array(found.labels).dtype.kind, len(found) > max(10, len(X) ** 0.5)
        kind = "f" if many and np.asarray(y).dtype.kind == "f" else kind
        if kind in "iu" and many:
            raise DataError(
                f"y holds {len(found)} different whole numbers, which may be classes or "
                'amounts. Give task="classification" or task="regression".'
            )
        task = "regression" if kind == "f" else task
    if task == "regression":
        return Neighbors(inputs, X.copy(), base.response(y, len(X)), k, float(p), None)
    return Neighbors(inputs, X.copy(), found.codes, k, float(p), found.labels)


def nearest(X: np.ndarray, queries: np.ndarray, k: int, p: float = 2.0) -> np.ndarray:
    """The positions in X of each query's k nearest rows, nearest first."""
    from scipy.spatial import KDTree
    from scipy.spatial.distance import cdist

    n, columns = X.shape
    if columns <= 12 or k * _GROUP >= n:  # In more dimensions, a tree rules out too little.
        tree = KDTree(X, balanced_tree=False)
        found = tree.query(queries, k, p=p, workers=-1 if len(queries) > 500 else 1)[1]
        return found.reshape(-1, k)
    table = X - (origin := base.middle(X))
    table = np.column_stack([table, np.einsum("ij,ij->i", table, table) / 2])
    whole, space = n // _GROUP, np.empty((min(len(queries), 64), n))

    def search(block: np.ndarray) -> np.ndarray:
        far = space[: len(block)]
        if p == 2:  # ½‖x‖² - q·x puts the rows in the same order as their distances from q.
            np.matmul(np.column_stack([origin - block, np.ones(len(block))]), table.T, out=far)
        else:
            cdist(block, X, "minkowski", p=p, out=far)
        # The k nearest rows are in the k groups with the nearest members, or in the remainder.
        least = far[:, : whole * _GROUP].reshape(len(block), _GROUP, whole).min(axis=1)
        best = np.argpartition(least, k - 1, axis=1)[:, :k, None] + whole * np.arange(_GROUP)
        rest = np.tile(np.arange(whole * _GROUP, n), (len(block), 1))
        rows = np.sort(np.hstack([best.reshape(len(block), -1), rest]), axis=1)
        order = np.argsort(np.take_along_axis(far, rows, 1), axis=1, kind="stable")[:, :k]
        return np.take_along_axis(rows, order, 1)

    return np.vstack([search(queries[i : i + 64]) for i in range(0, len(queries), 64)])
