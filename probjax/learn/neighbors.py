"""Prediction from the k nearest training rows."""

from typing import Any

import numpy as np

from probjax.learn import base
from probjax.modeling.groups import Groups
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError
from probjax.runtime.problems import warn
from probjax.runtime.results import Predictions

_FEW_LABELS = 10  # Whole numbers with no more distinct values than this are always classes.
_MOST_TREE_COLUMNS = 12  # In more dimensions, a k-d tree rules out too few rows.
_LEAST_FOR_THREADS = 500  # Queries of the tree.
# Without a tree, a block of queries is compared with all the rows. Their distances are taken in
# groups, and only the groups with the nearest members are sorted.
_BLOCK = 64
_GROUP = 32


@base.result
class Neighbors(base.Learned):
    """A nearest-neighbours classifier or regression, from `nearest_neighbors`.

    Attributes:
        X: The training rows, of shape (rows, columns); standardised, if that was asked for.
        y: The training responses, or each row's position in `classes`, of shape (rows,).
        k: How many neighbours a prediction uses.
        p: The order of the Minkowski distance.
        classes: The labels; None for a regression.
    """

    X: np.ndarray
    y: np.ndarray
    k: int
    p: float
    classes: tuple[Any, ...] | None

    def neighbors(self, X: UserArray) -> np.ndarray:
        """The positions of the k nearest training rows to each new row.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            Integers of shape (rows, k), with the nearest first.
        """
        return nearest(self.X, self._inputs.read(X), self.k, self.p)

    def probabilities(self, X: UserArray) -> np.ndarray:
        """Each class's share of the neighbours of each new row.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows, classes), with its columns in the order of `classes`.

        Raises:
            ValueError: If this is a regression.
        """
        if self.classes is None:
            raise ValueError('This fit averages numbers. For classes, give task="classification".')
        votes = self.y[self.neighbors(X)]
        counts = np.zeros((len(votes), len(self.classes)))
        np.add.at(counts, (np.arange(len(votes))[:, None], votes), 1.0)
        return counts / self.k

    def predict(self, X: UserArray) -> np.ndarray:
        """The neighbours' mean response, or their commonest label. A tie goes to the first class.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        if self.classes is None:
            return self.y[self.neighbors(X)].mean(axis=1)
        return base.label_array(self.classes)[self.probabilities(X).argmax(axis=1)]

    def _predictions(self) -> Predictions:
        return Predictions(classes=self.classes or ())


def nearest_neighbors(
    X: UserArray,
    y: UserArray,
    k: int = 5,
    *,
    p: float = 2.0,
    task: str | None = None,
    standardize: bool = False,
) -> Neighbors:
    """Classify by a vote of the k nearest training rows, or regress by their mean.

    Args:
        X: The predictors, of shape (rows, columns): an array, a data frame, a dict of columns, or
            one column.
        y: A label or a number for each row.
        k: How many neighbours to use.
        p: The order of the Minkowski distance, at least 1: 1 is Manhattan, 2 is Euclidean, and
            `np.inf` is the largest difference in any column.
        task: "classification" or "regression". By default text and categories are classes, and
            numbers with fractions are averaged. Whole numbers are classes if they have at most 10
            distinct values; if they have more, say which they are.
        standardize: Whether to centre each column and divide it by its standard deviation first.

    Returns:
        The learner, with `predict`, `probabilities` and `neighbors`.

    Raises:
        DataError: If `X` holds text, a value is missing, the lengths differ, or `k` is more than
            the rows. Also if `y` has many distinct integers and `task` is not given.

    Warns:
        InferenceWarning: If `task` is not given, and more than 10 distinct whole numbers are taken
            as classes.

    Examples:
        >>> fit = pj.learn.nearest_neighbors([1, 2, 3, 8, 9], ["a", "a", "b", "b", "b"], k=3)
        >>> fit.predict([1.2, 7.0]).tolist()
        ['a', 'b']
        >>> fit.neighbors([1.2])
        array([[0, 1, 2]])
    """
    if task not in (None, "classification", "regression"):
        raise ValueError(f'task must be "classification" or "regression", not {task!r}.')
    if isinstance(p, str) or not p >= 1:
        raise ValueError(f"p must be at least 1 to give a distance, not {p!r}.")
    X, inputs = base.features(X, standardize)
    k = base.require_k(k, len(X))
    found = base.labels(y, len(X))
    task = task or _task_of(y, found)
    if task == "regression":
        return Neighbors(inputs, X.copy(), base.response(y, len(X)), k, float(p), None)
    return Neighbors(inputs, X.copy(), found.codes, k, float(p), found.labels)


def _task_of(y: UserArray, found: Groups) -> str:
    """Whether y holds classes or amounts. Whole numbers may be either, unless there are few."""
    is_declared = str(getattr(y, "dtype", "")).lower().startswith(("categor", "enum"))
    kind = base.label_array(found.labels).dtype.kind
    if is_declared or isinstance(y, Groups) or kind not in "iuf":
        return "classification"
    if kind == "f":
        return "regression"
    if len(found) <= _FEW_LABELS:
        return "classification"
    doubt = f"y holds {len(found)} different whole numbers, which may be classes or amounts."
    cure = 'Give task="classification" or task="regression".'
    if len(found) <= len(found.codes) ** 0.5:
        warn(f"{doubt} They are taken as classes. {cure}")
        return "classification"
    if np.asarray(y).dtype.kind == "f":
        return "regression"
    raise DataError(f"{doubt} {cure}")


def nearest(X: np.ndarray, queries: np.ndarray, k: int, p: float = 2.0) -> np.ndarray:
    """The positions in X of each query's k nearest rows, nearest first."""
    from scipy.spatial import KDTree
    from scipy.spatial.distance import cdist

    n, columns = X.shape
    if columns <= _MOST_TREE_COLUMNS or k * _GROUP >= n:
        tree = KDTree(X, balanced_tree=False)
        found = tree.query(queries, k, p=p, workers=-1 if len(queries) > _LEAST_FOR_THREADS else 1)[
            1
        ]
        return found.reshape(-1, k)
    table = X - (origin := base.middle(X))
    table = np.column_stack([table, np.einsum("ij,ij->i", table, table) / 2])
    whole = n // _GROUP
    space = np.empty((min(len(queries), _BLOCK), n))

    def search(block: np.ndarray) -> np.ndarray:
        distances = space[: len(block)]
        if p == 2:  # ½‖x‖² - q·x puts the rows in the same order as their distances from q.
            np.matmul(
                np.column_stack([origin - block, np.ones(len(block))]), table.T, out=distances
            )
        else:
            cdist(block, X, "minkowski", p=p, out=distances)
        # The k nearest rows are in the k groups with the nearest members, or in the remainder.
        least = distances[:, : whole * _GROUP].reshape(len(block), _GROUP, whole).min(axis=1)
        best = np.argpartition(least, k - 1, axis=1)[:, :k, None] + whole * np.arange(_GROUP)
        rest = np.tile(np.arange(whole * _GROUP, n), (len(block), 1))
        rows = np.sort(np.hstack([best.reshape(len(block), -1), rest]), axis=1)
        order = np.argsort(np.take_along_axis(distances, rows, 1), axis=1, kind="stable")[:, :k]
        return np.take_along_axis(rows, order, 1)

    return np.vstack([search(queries[i : i + _BLOCK]) for i in range(0, len(queries), _BLOCK)])
