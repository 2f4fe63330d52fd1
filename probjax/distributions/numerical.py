"""Quantiles of any scalar distribution that lacks a formula for them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


@jax.custom_jvp
def search_quantile(distribution: Any, odds: Array) -> Array:
    """The least x where log P(X <= x) - log P(X > x) reaches `odds`."""
    shape = np.broadcast_shapes(odds.shape, distribution.batch_shape)
    whole = jnp.dtype(f"int{8 * odds.dtype.itemsize}")

    # Floats are in the order of their bits, so halving that range finds one exactly, at any scale.
    def number(rank: Array) -> Array:
        return jnp.sign(rank) * lax.bitcast_convert_type(jnp.abs(rank), odds.dtype)

    def halve(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, failed = state
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        found = _odds_at(distribution, number(middle))
        low, high = jnp.where(found >= odds, low, middle), jnp.where(found >= odds, middle, high)
        return low, high, failed | jnp.isnan(found)

    top = jnp.full(shape, np.array(np.inf, odds.dtype).view(whole))
    _, rank, failed = lax.fori_loop(0, 8 * whole.itemsize, halve, (-top, top, top < 0))
    x = jnp.where(failed, jnp.nan, number(rank))
    return jnp.where(jnp.abs(x) < jnp.finfo(x.dtype).tiny, 0.0, x)


def _odds_at(distribution: Any, x: Array) -> Array:
    return jnp.subtract(*distribution._log_tails(x))


@search_quantile.defjvp
def _(args: tuple[Any, Array], tangents: tuple[Any, Array]) -> tuple[Array, Array]:
    """The quantile moves so as to keep its odds."""
    distribution, x = args[0], search_quantile(*args)
    if distribution.support.discrete:
        return x, jnp.zeros_like(x)
    slope = jax.jvp(lambda x: _odds_at(distribution, x), (x,), (jnp.ones_like(x),))[1]
    drift = jax.jvp(lambda d: _odds_at(d, x), args[:1], tangents[:1])[1]
    return x, (tangents[1] - drift) / jnp.where(slope > 0, slope, jnp.inf)
