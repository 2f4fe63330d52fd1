"""Adaptive Gauss-Hermite quadrature, as a correction to Laplace's approximation.

It needs each group's own part of the log density, which a model gives only in sums. But where H
is diagonal the slope in an effect belongs to that effect's group alone, so the parts are found by
integrating the slopes from the mode to each node, with Gauss-Legendre rules between the nodes.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss

from probjax.transforms.laplace.integrand import Derivatives, Gradient
from probjax.transforms.laplace.modes import Mode

MOST_NODES = 100
# Gauss-Legendre points: about so many in all, and at least so many between two nodes.
_LEGENDRE_POINTS = 48
_LEAST_LEGENDRE_POINTS = 3
_NEGLIGIBLE = 1e-15  # A point's weight, in standard deviations.


class Correction(NamedTuple):
    """What to add to Laplace's objective, and its derivatives in x and u, and in H's diagonal."""

    value: float
    gradient: Gradient
    by_curvature: np.ndarray


@functools.lru_cache(maxsize=8)
def _rule(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's log weight; points; and the matrix that integrates from 0 to each node."""
    nodes, weights = hermegauss(count)
    ends = np.unique([*nodes, 0.0])
    inside, shares = leggauss(max(_LEAST_LEGENDRE_POINTS, _LEGENDRE_POINTS // count + 1))
    halves = np.diff(ends)[:, None] / 2
    points = (ends[:-1, None] + halves * (1 + inside)).ravel()
    lengths = (halves * shares).ravel()
    between = (points * nodes[:, None] > 0) & (np.abs(points) < np.abs(nodes[:, None]))
    return (
        np.log(weights / weights.sum()) + nodes**2 / 2,
        points,
        between * lengths * np.sign(points),
    )


def correction(derivatives: Derivatives, x: np.ndarray, mode: Mode, count: int) -> Correction:
    """The correction by a rule with `count` nodes, about a mode at which H is diagonal."""
    log_weights, points, integrate = _rule(count)
    width = 1 / mode.scale
    slopes = np.array([derivatives.at(x, mode.u + width * point).gradient.u for point in points])
    # Far out the density underflows. Such a point, and every node beyond it, counts for nothing.
    lost = ~np.isfinite(slopes)
    slopes[lost] = 0.0
    logs = log_weights[:, None] - width * (integrate @ slopes)
    logs[np.abs(integrate) @ lost > 0] = -np.inf
    totals = np.logaddexp.reduce(logs, axis=0)
    by_slope = width * (integrate.T @ np.exp(logs - totals))

    gradient = Gradient(np.zeros(len(x)), np.zeros(len(width)))
    by_log_width = np.sum(by_slope * slopes, axis=0)
    for point, weights in zip(points, by_slope, strict=True):
        if np.any(matters := np.abs(weights) > _NEGLIGIBLE * width):
            change = derivatives.along(x, mode.u + width * point * matters, du=weights * matters)
            gradient = gradient.plus(change)
            by_log_width += change.u * width * point
    return Correction(-totals.sum(), gradient, -by_log_width * width**2 / 2)
