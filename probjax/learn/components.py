"""Principal component analysis."""

from typing import Any

import numpy as np
import pandas as pd

from probjax.learn import base
from probjax.runtime.errors import DataError


@base.result
class PCA(base.Learned):
    """Each row of `components` is a direction, with its variance and its share of the total."""

    mean: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    shares: np.ndarray

    def encode(self, X: Any) -> np.ndarray:
        """The coordinates (scores) of each row along the components."""
        return (self._inputs.read(X) - self.mean) @ self.components.T

    predict = encode

    def decode(self, scores: Any) -> np.ndarray:
        """The rows that these coordinates stand for, in the data's units."""
        scores = base.Inputs(tuple(range(len(self.components))), False).read(scores)
        return self._inputs.restore(self.mean + scores @ self.components)

    def summary(self) -> pd.DataFrame:
        """Each component's variance, its share, the running total of shares, and its loadings."""
        table = {"variance": self.variances, "share": self.shares, "total": self.shares.cumsum()}
        loadings = pd.DataFrame(self.components, columns=list(self.columns))
        return pd.concat([pd.DataFrame(table), loadings], axis=1)


def pca(X: Any, k: Any = None, *, standardize: bool = False) -> PCA:
    """The leading eigenvectors of the covariance (divisor n), each with its largest entry positive.

    `k` is how many to keep or, if a float up to 1, the share of the variance that they must reach.
    """
    X, inputs = base.features(X, standardize)
    n, p = X.shape
    is_share = isinstance(k, float | np.floating) and 0 < k <= 1
    if not is_share:
        k = base.require_k(min(n, p) if k is None else k, min(n, p), "columns" if p < n else "rows")
    if n >= p:
        # Measuring from a point amid the data keeps the digits, and blocks avoid a copy of them.
        origin = base.middle(X)
        products, offset, step = np.zeros((p, p)), np.zeros(p), max(2**16 // p, 512)
        for first in range(0, n, step):
            block = X[first : first + step] - origin
            products += block.T @ block
            offset += np.ones(len(block)) @ block / n
        variances, vectors = np.linalg.eigh(products / n - np.outer(offset, offset))
        mean, variances, vectors = origin + offset, np.maximum(variances[::-1], 0), vectors.T[::-1]
    else:
        deviations, mean = base.centered(X)
        _, s, vectors = np.linalg.svd(deviations, full_matrices=False)
        variances = s**2 / n
    if not variances.any():
        raise DataError("Every column of X is constant, so there is no variance to explain.")
    shares = variances / variances.sum()
    count = int(np.searchsorted(shares.cumsum()[:-1], k) + 1 if is_share else k)
    vectors = vectors[:count]
    signs = np.sign(vectors[np.arange(count), np.abs(vectors).argmax(axis=1)])
    return PCA(inputs, mean, vectors * signs[:, None], variances[:count], shares[:count])
