"""The scale (plain, log or logit) on which a number's bounds are at infinity.

An absent bound is -inf or inf, and may be so for some entries only.
"""

from types import ModuleType

import numpy as np
from jax import Array

Numbers = float | np.ndarray


@np.errstate(all="ignore")
def link(value: Numbers, low: Numbers, high: Numbers) -> np.ndarray:
    """The value on that scale."""
    above = np.where(np.isfinite(low), np.log(np.subtract(value, low)), 0.0)
    below = np.where(np.isfinite(high), np.log(np.subtract(high, value)), 0.0)
    return np.where(_is_bounded(low, high), above - below, value)


@np.errstate(all="ignore")
def link_slope(value: Numbers, low: Numbers, high: Numbers) -> np.ndarray:
    """The derivative of `link`."""
    slope = 1 / np.subtract(value, low) + 1 / np.subtract(high, value)
    return np.where(_is_bounded(low, high), slope, 1.0)


@np.errstate(all="ignore")
def unlink(
    u: Numbers | Array, low: Numbers | Array, high: Numbers | Array, xp: ModuleType = np
) -> np.ndarray:
    """The inverse of `link`, in NumPy or, with `xp`, in `jax.numpy`."""
    has_low = xp.isfinite(low)
    has_high = xp.isfinite(high)
    # The unused branches stay finite, or they would spoil the gradient.
    low = xp.where(has_low, low, 0.0)
    high = xp.where(has_high, high, 0.0)
    distance = xp.exp(xp.where(has_low == has_high, 0.0, xp.where(has_low, u, -u)))
    between = low + (high - low) * xp.exp(-xp.logaddexp(0.0, -u))
    if_low = xp.where(has_high, between, low + distance)
    if_no_low = xp.where(has_high, high - distance, u)
    return xp.where(has_low, if_low, if_no_low)


def _is_bounded(low: Numbers, high: Numbers) -> np.ndarray:
    return np.asarray(np.logical_or(np.isfinite(low), np.isfinite(high)))
