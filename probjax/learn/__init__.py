"""Textbook methods: regression, classification, smoothers, clustering and density estimates.

Each learner is a function from data to an immutable result with `predict` and `save`.
"""

from probjax.learn.any_mixture import mixture
from probjax.learn.classification import logistic
from probjax.learn.clusters import elbow, kmeans
from probjax.learn.components import pca
from probjax.learn.density import histogram, kernel_density
from probjax.learn.features import (
    correlation,
    one_hot,
    partial_correlation,
    polynomial_features,
    standardize,
)
from probjax.learn.local import local_logistic, local_regression
from probjax.learn.mixtures import gaussian_mixture
from probjax.learn.neighbors import nearest_neighbors
from probjax.learn.paths import lasso_path, ridge_path
from probjax.learn.regression import bayesian_regression, lasso, least_squares, ridge
from probjax.learn.selection import best_subset, forward_selection, lasso_cv, ridge_cv, tune
from probjax.learn.simulation import error_decomposition, wald_power
from probjax.learn.splines import additive_model, polynomial, regression_spline, smoothing_spline

__all__ = [
    "additive_model",
    "bayesian_regression",
    "best_subset",
    "correlation",
    "elbow",
    "error_decomposition",
    "forward_selection",
    "gaussian_mixture",
    "histogram",
    "kernel_density",
    "kmeans",
    "lasso",
    "lasso_cv",
    "lasso_path",
    "least_squares",
    "local_logistic",
    "local_regression",
    "logistic",
    "mixture",
    "nearest_neighbors",
    "one_hot",
    "partial_correlation",
    "pca",
    "polynomial",
    "polynomial_features",
    "regression_spline",
    "ridge",
    "ridge_cv",
    "ridge_path",
    "smoothing_spline",
    "standardize",
    "tune",
    "wald_power",
]
