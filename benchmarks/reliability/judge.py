"""How far draws are from the exact answers. One judge serves every library."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from models.hard import Statistic

MOST_ERRORS = 4
_AXES = {"chain_axis": 0, "draw_axis": 1}

# A statistic's label -> its "estimate", its "exact" value, and the Monte Carlo "error"
Estimates = dict[str, dict[str, float]]


def estimate(statistics: Iterable[Statistic], draws: Any) -> Estimates:
    estimates = {}
    for statistic in statistics:
        values = np.asarray(statistic.of(draws))
        estimates[statistic.label] = {
            "estimate": float(values.mean()),
            "exact": float(statistic.exact),
            "error": float(_monte_carlo_error(values, statistic.exact)),
        }
    return estimates


def misses(estimates: Estimates) -> list[str]:
    """The labels of the statistics that are over MOST_ERRORS errors out, or are NaN."""
    return [
        label
        for label, row in estimates.items()
        if not abs(row["estimate"] - row["exact"]) <= MOST_ERRORS * row["error"]
    ]


def _monte_carlo_error(values: np.ndarray, exact: float) -> float:
    if values.dtype != bool:
        return array_stats.mcse(values, method="mean", **_AXES)
    if values.all() or not values.any():
        ess = values.size
    else:
        ess = array_stats.ess(values.astype(float), method="mean", **_AXES)
    # The exact probability, since a run that never enters a region would claim no error at all.
    return np.sqrt(exact * (1 - exact) / ess)
