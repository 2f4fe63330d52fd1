"""Find observed values that were meant to be at a censoring limit, but were rounded short of it.

In float32, 0.7 is 0.69999999, which `Censored(..., high=0.7)` takes for an exact value.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.base import Distribution
from probjax.modeling.structure import Structure
from probjax.runtime.errors import list_rows
from probjax.runtime.problems import Problem

_ROUNDING = 4 * float(np.finfo(np.float32).eps)  # Relative: what a few steps in float32 leave.
# Under a smooth density, a band this many times as wide holds about as many times the values.
_WIDER = 100


def find_missed_limits(structure: Structure) -> tuple[Problem, ...]:
    """A problem for each term whose values pile up just inside a limit."""
    inspection = structure.slots.inspection
    problems = []
    for name, term in structure.slots.observations.items():
        support = inspection.supports[name]
        if support.integer or not support.discrete or not structure.is_known(term.value):
            continue
        value = inspection.usable[name]
        is_short, is_near, is_spread = structure.apply(_near_limits, term.distribution, value)
        if is_spread and is_short.sum() > (is_near & ~is_short).sum():
            message = (
                f"Values of {name!r} fall short of a censoring limit only by rounding, in "
                f"{list_rows(is_short)}, so they count as exact and not as censored. This happens "
                "when the values or the limits have been kept in float32. Set those values to the "
                "limit, or round both to the same digits in float64."
            )
            problems.append(Problem("missed_limit", (name,), message))
    return tuple(problems)


def _near_limits(distribution: Distribution, value: Array) -> tuple[Array, Array, Array]:
    """Which values are within rounding of a limit, and which are within the wider band.

    The third result is false if the values are too alike to tell, as with times in seconds.
    """
    value = value.astype(float)
    dimension = distribution._dimension_at(value)

    def is_within(share: float) -> Array:
        above = distribution._dimension_at(value * (1 + share))
        below = distribution._dimension_at(value * (1 - share))
        return jnp.minimum(above, below) < dimension

    band = _WIDER * _ROUNDING
    return is_within(_ROUNDING), is_within(band), jnp.ptp(value) > band * jnp.abs(value).max()
