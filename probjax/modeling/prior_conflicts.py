"""Coefficients that a formula's default prior holds back from where the data would put them."""

from collections.abc import Callable, Collection

import numpy as np

from probjax.modeling.encoded import Encoded
from probjax.modeling.structure import Structure
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

_FAR = 2.0  # The posterior mean must be this many prior sds from the prior's mean.
_PULLED = 0.5  # The prior must also have moved it by this many posterior sds.


def find_prior_conflicts(
    structure: Structure,
    names: Collection[str],
    moments: Callable[[str], tuple[np.ndarray, np.ndarray]],
) -> tuple[Problem, ...]:
    """`moments` gives the posterior mean and sd of each of the `names`.

    If the likelihood is normal, a prior N(m, s²) has moved a mean μ of sd σ by (μ - m) σ² / s².
    """
    if not isinstance(function := structure.model.function, Encoded):
        return ()
    rows = {}
    for name, (loc, scale) in function.outline.default_priors.items():
        if name in names:
            mean, sd = moments(name)
            distance = np.abs(mean - loc) / scale
            is_held = np.ravel((distance > _FAR) & (distance * sd / scale > _PULLED))
            rows[name] = np.array(structure.sites[name].quantity.scalar_names())[is_held].tolist()
    if not (held := [row for own in rows.values() for row in own]):
        return ()
    message = (
        f"The data put {list_some(held)} far out in the default prior, which holds the estimate "
        "back by over half its sd. The effect is unusually strong, or separates the outcomes. Give "
        "a prior that you believe, with priors=."
    )
    return (Problem("prior_conflict", tuple(name for name in rows if rows[name]), message),)
