"""Find observed values that were meant to be at a censoring limit, but were rounded short of it.

In float32, 0.7 is 0.69999999, which `Censored(..., high=0.7)` takes for an exact value.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.structure import Structure
from probjax.modeling.terms import Observation
from probjax.runtime.errors import list_rows
from probjax.runtime.problems import Problem

_ROUNDING = 4 * float(np.finfo(np.float32).eps)  # Relative: what a few steps in float32 leave.
_BAND = 100  # The gaps from one to this many roundings, which a smooth density would fill.
_CONTRAST = 10  # How many times fewer values that band must hold than either side of it.


def find_missed_limits(structure: Structure) -> tuple[Problem, ...]:
    """A problem for each term with values that only rounding keeps from a limit."""
    problems = []
    for name, term in structure.slots.observations.items():
        support = structure.slots.inspection.supports[name]
        if support.integer or not support.discrete:
            continue
        # A limit that depends on a parameter comes out as NaN, and so is near no value.
        arrays = structure.apply(_values_and_limits, term, parameters=np.nan)
        value, limit = map(np.asarray, arrays)
        is_short = _is_limit_in_float32(value, limit) | _is_piled_up(value, limit)
        if is_short.any():
            message = (
                f"Values of {name!r} fall short of a censoring limit only by rounding, in "
                f"{list_rows(is_short)}, so they count as exact and not as censored. This happens "
                "when the values or the limits have been kept in float32. Set those values to the "
                "limit, or round both to the same digits in float64."
            )
            problems.append(Problem("missed_limit", (name,), message))
    return tuple(problems)


def _values_and_limits(term: Observation) -> tuple[Array, Array]:
    """The values that count as exact, with NaN for the rest, and the nearest limit to each."""
    value = term.exact_values()
    return value, jnp.broadcast_to(term.distribution._nearest_limit(value), value.shape)


def _is_limit_in_float32(value: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """Where float32 data have the very number that their limit would be stored as."""
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(value, value.astype(np.float32), equal_nan=True)
        return is_float32 & (value == limit.astype(np.float32))


def _is_piled_up(value: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """Where values are within rounding of their limits, with next to none a little further off."""
    # A logarithm keeps the relative error of its argument as an absolute one.
    rounding = _ROUNDING * np.maximum(np.abs(limit), 1)
    gap = np.abs(value - limit) / rounding
    is_short = gap <= 1
    in_band = np.sum((gap > 1) & (gap <= _BAND))
    further = np.sum(gap > _BAND)
    is_apart = min(is_short.sum(), further) > max(_CONTRAST * in_band, 1)
    return is_short & is_apart
