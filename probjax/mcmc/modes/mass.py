"""How much of the posterior's mass lies where a chain is, judged from its draws and gradients.

A region's log mass is its mean log density plus its entropy. Density alone says nothing: a narrow
spike may tower over a wide mode that holds nearly all the mass. The entropy is at most that of a
normal with the draws' variances, and at least that of a normal whose precisions are the gradients'
variances (Stam 1959). The two bounds meet for a normal region that the metric fits. They cross if
the chain has not yet spread over its region, so their gap is a fair margin in either case.
"""

import math
from typing import NamedTuple

import numpy as np

from probjax.mcmc.metric import Metric, deviations
from probjax.mcmc.state import Block

# A share of the mass under this would not get one of a default run's 4,000 draws.
NEGLIGIBLE = 1e-4
# A chain that still climbs is credited with this many more rises like its last.
_FURTHER_RISES = 4
# A few draws can misjudge a region that is far from normal, so one window must show this much more.
_HASTY_MARGIN = 20.0
_UNKNOWN_LOG_WIDTH = 5.0  # The doubt about a coordinate with no gradients, or that never moved.


class Mass(NamedTuple):
    """Log masses, up to a shared constant, with one entry for each chain."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def log_mass(block: Block, metric: Metric) -> Mass:
    """The mass of each chain's region. Any metric will do; one that fits narrows the bounds."""
    shape = block.position.shape
    with np.errstate(all="ignore"):
        x = metric.whiten(deviations(block.position)).reshape(shape)
        g = metric.whiten_gradient(deviations(block.gradient)).reshape(shape)
        by_draws = np.log(np.mean(x * x, axis=1)) / 2
        by_gradients = -np.log(np.mean(g * g, axis=1)) / 2
        known = np.isfinite(by_draws + by_gradients)
        log_width = np.where(known, (by_draws + by_gradients) / 2, by_draws)
        volumes = [
            np.where(known, by_draws, np.maximum(by_draws, 0) + _UNKNOWN_LOG_WIDTH).sum(axis=1),
            np.where(known, by_gradients, by_draws - _UNKNOWN_LOG_WIDTH).sum(axis=1),
        ]
        # The peak is size / 2 above the mean level in equilibrium. By Stein's identity so is this
        # control variate, which for a normal region needs no equilibrium.
        level = block.stats["log_density"].mean(axis=1) + metric.log_volume
        peak = level - np.sum(x * g, axis=2).mean(axis=1) / 2
        peaks = [peak, level + shape[2] / 2]
        return Mass(
            estimate=peak + log_width.sum(axis=1),
            lower=np.nan_to_num(np.min(peaks, axis=0) + np.min(volumes, axis=0), nan=-np.inf),
            upper=np.nan_to_num(np.max(peaks, axis=0) + np.max(volumes, axis=0), nan=np.inf),
        )


def negligible(upper: np.ndarray | float, best_lower: float) -> np.ndarray:
    """Whether a log mass of at most `upper` is as nothing beside one of at least `best_lower`."""
    return np.asarray(upper < best_lower + math.log(NEGLIGIBLE))


def clearly_negligible(mass: Mass, rise: np.ndarray, best_lower: float) -> np.ndarray:
    """Whether one short window, in which the `levels` rose by `rise`, shows a negligible mass."""
    hope = mass.upper + _FURTHER_RISES * np.maximum(rise, 0) + _HASTY_MARGIN
    return negligible(hope, best_lower)


def levels(block: Block) -> np.ndarray:
    """Each chain's median log density."""
    return np.sort(block.stats["log_density"], axis=1)[:, block.draws // 2]


def chance_rise(size: int) -> float:
    """The most that a level moves by chance. In equilibrium its sd is about √(size / 2)."""
    return 3 + 2 * math.sqrt(size)
