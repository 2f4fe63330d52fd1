"""Three classifiers of points in curved bands: softmax, nearest neighbours and local logistic."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import probjax as pj

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(-2, 2, (300, 2)), columns=["east", "north"])
height = X.north - np.sin(2 * X.east) + rng.normal(0, 0.3, 300)
y = pd.cut(height, [-np.inf, -0.7, 0.7, np.inf], labels=["marsh", "meadow", "wood"])
(X, y), (X_test, y_test) = pj.split(X, y, stratify=y)

neighbors = pj.learn.tune(pj.learn.nearest_neighbors, X, y, k=[1, 3, 9, 27], score="accuracy")
fits = {
    "softmax": pj.learn.logistic(X, y),
    f"{neighbors.best} nearest": neighbors.fit,
    "local logistic": pj.learn.local_logistic(X, y, bandwidth=0.7, penalty=0.1),
}
print(fits["softmax"].summary())

figure, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
for ax, (name, fit) in zip(axes, fits.items(), strict=True):
    title = f"{name}: test accuracy {pj.scores.accuracy(fit, X_test, y_test):.0%}"
    resolution = 20 if name == "local logistic" else 150  # It makes a new fit for every point.
    pj.plot.decision_regions(fit, X, y, resolution=resolution, ax=ax).set_title(title)
figure.savefig("decision_regions.png")

# Cubic features let a linear classifier bend; the lasso keeps the few that it needs.
cubic = pj.learn.polynomial_features(X, 3)
print(pj.learn.logistic(cubic, y == "wood", 3.0, kind="lasso").params)
