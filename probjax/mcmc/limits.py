"""The R-hat and ESS that each scalar must reach, allowing for how many are checked.

The worst of 10,000 healthy scalars is far worse than a typical one. So past ten scalars the limits
widen, by as much as keeps the chance of a false alarm the same (Bonferroni). Each named quantity
gets an equal part of that chance, so one scale beside 10,000 effects is held to the usual limits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from probjax.modeling.layout import Quantity

# The limits of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
MOST_R_HAT = 1.01
LEAST_ESS = 400

_FEW_SCALARS = 10
_USUAL_TAIL = 0.1  # A scalar with an ESS of 700 exceeds the usual R-hat about this often.
_LOG_ESS_ERROR = 0.15  # The sd of the log of an estimated ESS that is near the limit.


class Limits(NamedTuple):
    """An entry for each scalar."""

    r_hat: np.ndarray
    ess: np.ndarray


def limits_for(quantities: Sequence[Quantity], chains: int, superchains: int | None) -> Limits:
    """R-hat² - 1 is a multiple of χ² over the groups compared, and log ESS is about normal."""
    sizes = np.array([quantity.size for quantity in quantities])
    if sizes.sum() <= _FEW_SCALARS:  # This saves loading SciPy's functions, which is slow.
        return Limits(np.full(sizes.sum(), MOST_R_HAT), np.full(sizes.sum(), float(LEAST_ESS)))
    checked = np.clip(len(sizes) * sizes, _FEW_SCALARS, sizes.sum())
    tail = _USUAL_TAIL * _FEW_SCALARS / checked
    freedom = (superchains or 2 * chains) - 1
    widening = scipy.special.chdtri(freedom, tail) / scipy.special.chdtri(freedom, _USUAL_TAIL)
    r_hat = np.sqrt(1 + (MOST_R_HAT**2 - 1) * widening)
    ess = LEAST_ESS * np.exp(
        _LOG_ESS_ERROR * (scipy.special.ndtri(tail) - scipy.special.ndtri(_USUAL_TAIL))
    )
    return Limits(np.repeat(r_hat, sizes), np.repeat(ess, sizes))
