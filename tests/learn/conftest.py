import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    """Correlated columns in different units."""
    values = rng.normal(size=(120, 4)) @ rng.normal(size=(4, 4)) * [1, 10, 0.3, 2] + [0, 50, 1, -3]
    return pd.DataFrame(values, columns=["a", "b", "c", "d"])


@pytest.fixture
def y(rng, X):
    return 3 + X.a - 0.1 * X.b + rng.normal(size=len(X))


@pytest.fixture
def classes(rng, X):
    """Three overlapping classes."""
    scores = (X - X.mean()) / X.std() @ rng.normal(size=(4, 3)) + rng.gumbel(size=(len(X), 3))
    return np.array(["cat", "dog", "eel"])[scores.to_numpy().argmax(axis=1)]


@pytest.fixture
def blobs(rng):
    centers = np.array([[0, 0], [5, 1], [1, 6]])
    return centers[rng.integers(3, size=300)] + rng.normal(size=(300, 2)) @ [[1, 0.4], [0, 0.8]]
