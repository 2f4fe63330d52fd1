"""Principal component analysis."""

import numpy as np
import pandas as pd

from probjax.learn import base
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError


@base.result
class PCA(base.Learned):
    """Principal components, from `pca`. Its `predict` is the same as `encode`.

    With `standardize=True`, all the attributes are on the standardised scale.

    Attributes:
        mean: The mean of the training rows, of shape (columns,).
        components: The directions (loadings), as rows of length 1, of shape (k, columns).
        variances: The variance along each component, largest first, of shape (k,).
        shares: Each of those as a share of the total variance, of shape (k,).
    """

    mean: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    shares: np.ndarray

    def encode(self, X: UserArray) -> np.ndarray:
        """The scores of new rows, which are their coordinates along the components.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows, k).
        """
        return (self._inputs.read(X) - self.mean) @ self.components.T

    predict = encode

    def decode(self, scores: UserArray) -> np.ndarray:
        """Reconstruct rows from their scores.

        Args:
            scores: Of shape (rows, k), as `encode` gives them.

        Returns:
            An array of shape (rows, columns), in the data's own units.
        """
        scores = base.Inputs(tuple(range(len(self.components))), False).read(scores)
        return self._inputs.restore(self.mean + scores @ self.components)

    def summary(self) -> pd.DataFrame:
        """The variance and the loadings of each component.

        Returns:
            A data frame with a row for each component: its `variance`, its `share`, the running
                `total` of the shares, and then its loadings.
        """
        table = {"variance": self.variances, "share": self.shares, "total": self.shares.cumsum()}
        loadings = pd.DataFrame(self.components, columns=list(self.columns))
        return pd.concat([pd.DataFrame(table), loadings], axis=1)


def pca(X: UserArray, k: int | float | None = None, *, standardize: bool = False) -> PCA:
    """Find the principal components, the directions in which the rows vary most.

    They are the leading eigenvectors of the covariance matrix, whose divisor is the number of rows.
    Each has the sign that makes its largest entry positive.

    Args:
        X: The data, of shape (rows, columns): an array, a data frame, a dict of columns, or one
            column.
        k: How many components to keep. A float above 0 and up to 1 is instead the share of the
            variance that they must reach. By default all are kept.
        standardize: Whether to divide each column by its standard deviation first, and so use the
            correlation matrix.

    Returns:
        The components and their variances, with `encode` and `decode`.

    Raises:
        DataError: If `X` holds text or missing values, is constant, or has fewer than `k` rows or
            columns.

    Examples:
        >>> fit = pj.learn.pca([[-3, -4], [0, 0], [3, 4]], k=1)
        >>> fit.components.round(2)
        array([[0.6, 0.8]])
        >>> fit.encode([[6, 8]]).round(2)
        array([[10.]])
    """
    X, inputs = base.features(X, standardize)
    n, p = X.shape
    share = float(k) if isinstance(k, float | np.floating) and 0 < k <= 1 else None
    count = min(n, p)
    if share is None and k is not None:
        count = base.require_k(k, count, "columns" if p < n else "rows")
    mean, variances, vectors = _by_covariance(X) if n >= p else _by_svd(X)
    if not variances.any():
        raise DataError("Every column of X is constant, so there is no variance to explain.")
    shares = variances / variances.sum()
    if share is not None:
        count = int(np.searchsorted(shares.cumsum()[:-1], share)) + 1
    vectors = vectors[:count]
    signs = np.sign(vectors[np.arange(count), np.abs(vectors).argmax(axis=1)])
    return PCA(inputs, mean, vectors * signs[:, None], variances[:count], shares[:count])


def _by_covariance(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, and the covariance's eigenvalues and eigenvectors (rows), largest first."""
    n, p = X.shape
    # Measuring from a point amid the data keeps the digits, and blocks avoid a copy of them.
    origin = base.middle(X)
    products = np.zeros((p, p))
    offset = np.zeros(p)
    step = max(2**16 // p, 512)
    for first in range(0, n, step):
        block = X[first : first + step] - origin
        products += block.T @ block
        offset += np.ones(len(block)) @ block / n
    variances, vectors = np.linalg.eigh(products / n - np.outer(offset, offset))
    return origin + offset, np.maximum(variances[::-1], 0), vectors.T[::-1]


def _by_svd(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same, for more columns than rows, without forming the covariance."""
    deviations, mean = base.centered(X)
    _, singular_values, vectors = np.linalg.svd(deviations, full_matrices=False)
    return mean, singular_values**2 / len(X), vectors
