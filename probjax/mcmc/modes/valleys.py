"""Tell whether two points are on one hill of the density, by looking along the line between them.

This is the hill-valley test of Ursem (1999). It costs a few evaluations, and is not fooled by a
heavy tail or a funnel, where chains can be far apart with no valley between them.
"""

import numpy as np

from probjax.mcmc.sampler import Sampler
from probjax.mcmc.state import SamplerState

_STOPS = np.linspace(0, 1, 9)  # Along the line.
_LEAST_DEPTH = 3.0  # In log density. A trajectory often has the energy to cross anything less.


def beyond_valley(
    sampler: Sampler, state: SamplerState, centre: np.ndarray, points: np.ndarray
) -> tuple[SamplerState, np.ndarray]:
    """For each row of `points`, whether the density dips on the way there from `centre`."""
    if not len(points):
        return state, np.zeros(0, bool)
    lines = centre + _STOPS[:, None] * (points[:, None] - centre)
    state, found = sampler.probe(state, lines)
    height = found.log_density
    behind = np.maximum.accumulate(height, axis=1)
    ahead = np.maximum.accumulate(height[:, ::-1], axis=1)[:, ::-1]
    return state, np.any(height < np.minimum(behind, ahead) - _LEAST_DEPTH, axis=1)


def group_by_hill(
    sampler: Sampler, state: SamplerState, points: np.ndarray, heights: np.ndarray, most: int
) -> tuple[SamplerState, list[np.ndarray]]:
    """The rows of `points` on each of the `most` highest hills. Each group's highest is first."""
    left = np.argsort(-heights, kind="stable")
    groups: list[np.ndarray] = []
    while len(left) and len(groups) < most:
        top, others = left[0], left[1:]
        state, beyond = beyond_valley(sampler, state, points[top], points[others])
        groups.append(np.array([top, *others[~beyond]]))
        left = others[beyond]
    return state, groups
