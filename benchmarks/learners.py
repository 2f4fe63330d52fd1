"""Time learners against scikit-learn, warm, and measure how their memory grows with the rows.

Run: python -m benchmarks.learners [ROWS] [PART OF A CASE'S NAME]
"""

import sys
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from sklearn import cluster, decomposition, linear_model, mixture, neighbors

from probjax import learn


def blobs(rows, columns, spread):
    """Rows around 8 centres, and the number of each one's centre."""
    rng = np.random.default_rng(0)
    centers, labels = rng.normal(0, spread, (8, columns)), rng.integers(8, size=rows)
    return centers[labels] + rng.normal(size=(rows, columns)), labels


# Each case gives the same job for the two libraries. A job returns a figure to compare them by.


def kmeans(rows, spread):
    X, peer = blobs(rows, 10, spread)[0], cluster.KMeans(8, n_init=10, random_state=0)
    return lambda: learn.kmeans(X, 8).inertia / rows, lambda: peer.fit(X).inertia_ / rows


def gaussian_mixture(rows):
    """With each library's defaults: probjax's tolerance is 1e-6, and scikit-learn's 1e-3."""
    X, peer = blobs(rows, 10, 1.5)[0], mixture.GaussianMixture(8, random_state=0)
    return (
        lambda: learn.gaussian_mixture(X, 8).log_likelihood / rows,
        lambda: peer.fit(X).lower_bound_,
    )


def lasso_path(rows):
    X, labels = blobs(rows, 50, 0.5)
    X, y = X - X.mean(axis=0), X[:, :10].sum(axis=1) + labels
    alphas = learn.lasso_path(X, y).penalties / (2 * rows)
    return (
        lambda: np.abs(learn.lasso_path(X, y).coefficients[-1]).sum(),
        lambda: np.abs(linear_model.lasso_path(X, y - y.mean(), alphas=alphas)[1][:, -1]).sum(),
    )


def pca(rows):
    X = blobs(rows, 50, 1.0)[0]
    return (
        lambda: learn.pca(X, 10).shares.sum(),
        lambda: decomposition.PCA(10).fit(X).explained_variance_ratio_.sum(),
    )


def nearest_neighbors(rows, columns):
    X, y = blobs(rows + 2000, columns, 0.5)
    train, new, peer = (X[2000:], y[2000:]), X[:2000], neighbors.KNeighborsClassifier(5)
    return (
        lambda: np.mean(learn.nearest_neighbors(*train, 5).predict(new) == y[:2000]),
        lambda: np.mean(peer.fit(*train).predict(new) == y[:2000]),
    )


CASES = {
    "K-means, separate clusters": partial(kmeans, spread=3.0),
    "K-means, overlapping": partial(kmeans, spread=0.5),
    "Gaussian mixture": gaussian_mixture,
    "Lasso path": lasso_path,
    "PCA": pca,
    "Neighbours, 5 columns": partial(nearest_neighbors, columns=5),
    "Neighbours, 30 columns": partial(nearest_neighbors, columns=30),
}


def seconds(job):
    """The least time of two runs after a first, and the job's figure."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        figure = job()
        times.append(time.perf_counter() - began)
    return min(times[1:]), figure


def megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure(case, rows):
    ours, theirs = case(rows)
    (mine, figure), (peer, peer_figure) = seconds(ours), seconds(theirs)
    return {
        "probjax s": mine,
        "scikit-learn s": peer,
        "ratio": mine / peer,
        "MB": megabytes(ours),
        "MB, half the rows": megabytes(case(rows // 2)[0]),
        "figure": figure,
        "their figure": peer_figure,
    }


def main(rows=100_000, only=""):
    table = {name: measure(case, int(rows)) for name, case in CASES.items() if only in name}
    print(pd.DataFrame(table).T.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
