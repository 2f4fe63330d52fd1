"""The probability that a value lies between two ends."""

import jax.numpy as jnp
from jax import Array

from probjax.distributions.base import Distribution
from probjax.distributions.limited import Truncated
from probjax.distributions.supports import Support


def log_prob_between(distribution: Distribution, low: Array, high: Array) -> Array:
    """log P(low < X <= high). Either end may be infinite, and both have the values' full shape.

    It is a difference within the smaller tail, or Gauss's rule where that would lose its digits.
    """
    lower, upper = distribution._log_tails(jnp.stack([low, high]))  # One call compiles faster.
    at_low = (lower[0], upper[0])
    at_high = (lower[1], upper[1])
    return Truncated(distribution)._log_mass(low, high, at_low, at_high)


def overlaps(support: Support, low: Array, high: Array) -> Array:
    """Whether (low, high] reaches into the range of a set of numbers."""
    least, greatest = support.extremes()
    if support.integer:
        low, high = jnp.floor(low), jnp.floor(high)
    reaches = high >= least if support.discrete else high > least
    return reaches & (low < greatest) & (low < high)
