"""How often a large-sample 95% region covers, when its covariance comes from few units."""

import numpy as np

LEVEL = 0.95
LEAST_COVERAGE = 0.88  # Below this it is a problem. Seven equal units just reach it.


def coverage(
    units: float | np.ndarray, lack: float | np.ndarray, quantities: int = 1
) -> np.ndarray:
    """The chance that it covers, by Hotelling's T², which for one quantity is Student's t.

    Args:
        units: The effective number of independent, normal units.
        lack: The share of the variance that its estimate lacks; 1 / `units` for a plain mean.
        quantities: How many the region is for.
    """
    from scipy.special import chdtri, fdtr

    spare = np.subtract(units, quantities)
    with np.errstate(all="ignore"):
        limit = chdtri(quantities, 1 - LEVEL) * np.maximum(np.subtract(1, lack), 0.0)
        chance = fdtr(quantities, spare, limit * spare / (quantities * np.subtract(units, 1)))
    return np.where(spare > 0, chance, 0.0)
