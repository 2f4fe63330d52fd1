"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math

import numpy as np
from scipy import special

HIGHEST_K = 0.7  # Above this, no practical number of draws gives a reliable estimate.

_FINITE_VARIANCE = 0.5  # No shape up to this one is ever a cause for alarm.
_NEARLY_CONSTANT = 10.0  # The largest ratio, as a multiple of the median.
_EXTREMES = 20  # The largest ratios, from which their growth is judged.
_SHORTEST_TAIL = 5  # Fewer ratios are not fitted, and their shape counts as infinite.
_PRIOR_SHAPE, _PRIOR_DRAWS = 0.5, 10  # The paper's prior, which steadies the shape of a short tail.
_ROUNDING = 1e-12  # Relative differences between ratios that say nothing of a tail.


def highest_reliable_k(draws: int) -> float:
    """The Pareto k above which an estimate from so many draws cannot be trusted."""
    return min(HIGHEST_K, 1 - 1 / math.log10(max(draws, 2)))


def smooth(log_ratios: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights for each row of (row, draw) ratios, and its tail's Pareto shape k.

    `efficiency` is the effective sample size as a share of the draws. This departs from the paper
    only in the k of nearly constant ratios: see `_effective_shape`.
    """
    draws = log_ratios.shape[1]
    size = math.ceil(min(draws / 5, 3 * math.sqrt(draws / efficiency)))
    weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
    k = np.full(len(weights), np.inf)
    if size >= _SHORTEST_TAIL:
        top = np.argpartition(weights, -size - 1, axis=1)[:, -size - 1 :]
        top = np.take_along_axis(top, np.take_along_axis(weights, top, 1).argsort(axis=1), 1)
        largest = np.exp(np.take_along_axis(weights, top, 1))
        threshold, excess = largest[:, :1], largest[:, 1:] - largest[:, :1]
        with np.errstate(all="ignore"):  # Ties leave no fit, and a shape of NaN.
            k, scale = _fit_pareto(excess)
            log_survival = np.log1p(-(np.arange(size) + 0.5) / size)
            quantiles = -scale[:, None] * log_survival * special.exprel(-k[:, None] * log_survival)
        fitted = np.flatnonzero(np.isfinite(k))
        weights[fitted[:, None], top[fitted, 1:]] = np.log(
            (threshold + quantiles)[fitted].clip(0, 1)
        )
        k = np.where(excess[:, -1] < _ROUNDING, 0.0, np.where(np.isfinite(k), k, np.inf))
        heavy = np.flatnonzero(k > _FINITE_VARIANCE)
        median = np.exp(np.median(weights[heavy], axis=1))
        is_flat = median * _NEARLY_CONSTANT > 1
        flat = heavy[is_flat]
        effective = _effective_shape(largest[flat] / median[is_flat, None], draws)
        k[flat] = np.minimum(k[flat], effective)
    return weights - special.logsumexp(weights, axis=1, keepdims=True), k


def _effective_shape(tail: np.ndarray, draws: int) -> np.ndarray:
    """The shape that counts, for sorted tails of ratios that are all close to their median, 1.

    A fitted shape has no scale: ratios of 1 + 1e-9 x get that of x, though they estimate any mean
    almost exactly. Such a tail does harm only if it outgrows the 1. So it is carried on, at Hill's
    (1975) estimate of its growth, to the largest of `draws`² ratios. The result is the shape of
    the plain Pareto tail that rises from 1 to as much.
    """
    logs = np.log(np.maximum(tail[:, -_EXTREMES - 1 :] - 1, _ROUNDING))
    rises = logs - logs[:, :1]
    growth = rises.sum(axis=1) / np.maximum(np.count_nonzero(rises, axis=1), 1)
    farthest = np.logaddexp(0, logs[:, -1] + growth * math.log(draws))
    return farthest / math.log(draws * tail.shape[1])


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
    return (size * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (size + _PRIOR_DRAWS), -shape / theta
