"""Tune the length of HMC's trajectories from many chains at once.

ChEES (Hoffman, Radul and Sountsov, AISTATS 2021) is the mean squared change that a transition
makes to a draw's squared distance from the posterior mean. It grows with the trajectory's length
until the widest directions have forgotten where they were. Lengths are jittered, so a few draws
from many chains show its slope.
"""

import numpy as np

# Lengthen until 1% more steps raise ChEES by only this many percent. At 0, the maximum itself,
# noise would carry the length along a plateau without end.
_ELASTICITY = 0.3
_GAIN = 0.4  # On the log length, for each unit of elasticity beyond that.
_TRUSTED_RANGE = (-1.0, 1.7)  # ChEES grows at most as the length's square; more is noise.


def chees_factor(whitened: np.ndarray, steps: np.ndarray, divergent: np.ndarray) -> float:
    """What to multiply the length by, from draws (chain, draw, size) that share one step size."""
    distance = np.sum((whitened - whitened.mean(axis=(0, 1))) ** 2, axis=-1)
    whole = divergent[:, 1:] == 0  # A divergence cuts a trajectory short, whatever its length.
    change, steps = np.diff(distance, axis=1)[whole] ** 2, steps[:, 1:][whole]
    if not change.any() or not np.ptp(steps):
        return 1.0
    slope = np.mean(change * (steps - steps.mean())) / steps.var()
    elasticity = slope * steps.mean() / change.mean()
    return float(np.exp(_GAIN * np.clip(elasticity - _ELASTICITY, *_TRUSTED_RANGE)))
