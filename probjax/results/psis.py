"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math

import numpy as np
from scipy import special


def smooth(log_ratios: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights for each row of (row, draw) ratios, and its tail's Pareto shape k.

    `efficiency` is the effective sample size as a share of the draws.
    """
    draws = log_ratios.shape[1]
    size = math.ceil(min(draws / 5, 3 * math.sqrt(draws / efficiency)))
    weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
    k = np.full(len(weights), np.inf)
    if size >= 5:
        top = np.argpartition(weights, -size - 1, axis=1)[:, -size - 1 :]
        top = np.take_along_axis(top, np.take_along_axis(weights, top, 1).argsort(axis=1), 1)
        largest = np.exp(np.take_along_axis(weights, top, 1))
        threshold, excess = largest[:, :1], largest[:, 1:] - largest[:, :1]
        k, scale = _fit_pareto(excess)
        log_survival = np.log1p(-(np.arange(size) + 0.5) / size)
        quantiles = -scale[:, None] * log_survival * special.exprel(-k[:, None] * log_survival)
        fitted = np.flatnonzero(np.isfinite(k))
        weights[fitted[:, None], top[fitted, 1:]] = np.log(
            (threshold + quantiles)[fitted].clip(0, 1)
        )
        k = np.where(excess[:, -1] < 1e-12, 0.0, np.where(np.isfinite(k), k, np.inf))  # No tail.
    return weights - special.logsumexp(weights, axis=1, keepdims=True), k


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each sorted row, by Zhang and Stephens's (2009) posterior mean."""
    size = excess.shape[1]
    points = 30 + math.isqrt(size)
    quartile = excess[:, [int(size / 4 + 0.5) - 1]]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * excess[:, None, :]).mean(axis=2)
    profile = size * (np.log(-grid / shapes) - shapes - 1)
    theta = np.sum(grid * special.softmax(profile, axis=1), axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    # A prior worth ten draws at 0.5 steadies the shape where the tail is short.
    return (size * shape + 5) / (size + 10), -shape / theta
