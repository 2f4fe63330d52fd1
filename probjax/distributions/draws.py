"""Gamma and Poisson variates, a whole array at a time.

JAX's own gamma sampler loops over the elements on a CPU, and its Poisson sampler works in float32,
which distorts the draws at large rates.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from probjax.distributions.arrays import Shape
from probjax.distributions.special import deviance, factorial_excess

_MOST_ATTEMPTS = 200  # Of rejection sampling. Valid parameters are accepted within a few.
_LARGE_RATE = 10.0  # Hörmann's method holds from this Poisson rate up.
_MOST_SMALL_COUNT = 50  # Below that rate, a greater count has a probability under 1e-19.


def _by_rejection(key: Array, like: Array, count: int, propose: Callable[..., Any]) -> Array:
    """`propose` turns `count` uniforms into a candidate and whether to reject it."""

    def attempt(state: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        turn, draws, wanted = state
        u = jax.random.uniform(jax.random.fold_in(key, turn), (count, *like.shape), like.dtype)
        candidate, rejected = propose(*(u + jnp.finfo(like.dtype).eps / 2))
        return turn + 1, jnp.where(wanted, candidate, draws), wanted & rejected

    start = (0, jnp.zeros_like(like), jnp.ones(like.shape, bool))
    return lax.while_loop(
        lambda state: state[2].any() & (state[0] < _MOST_ATTEMPTS), attempt, start
    )[1]


def log_gamma_draws(key: Array, alpha: Any, shape: Shape) -> Array:
    """Logs of Gamma(alpha, 1) draws, which would underflow at small shapes."""
    return _log_gamma_draws(key, jnp.broadcast_to(alpha, shape))


@jax.custom_jvp
@jax.jit
def _log_gamma_draws(key: Array, alpha: Array) -> Array:
    d = alpha + 2 / 3  # Marsaglia and Tsang's (2000) method at alpha + 1, then scaled down.

    def propose(first: Array, second: Array, third: Array) -> tuple[Array, Array]:
        z = jnp.sqrt(2.0) * lax.erf_inv(2 * first - 1)
        step = z / jnp.sqrt(9 * d)
        log_v = 3 * jnp.log1p(step)
        log_ratio = z * z / 2 - deviance(d, d * jnp.expm1(log_v), log_v)
        rejected = (step <= -1) | (jnp.log(second) > log_ratio)
        return jnp.log(d) + log_v + jnp.log(third) / alpha, rejected

    return _by_rejection(key, alpha, 3, propose)


@_log_gamma_draws.defjvp
def _(args: tuple[Array, Array], tangents: tuple[Any, Array]) -> tuple[Array, Array]:
    """A draw moves with its shape so as to stay at the same quantile."""
    alpha, logs = args[1], _log_gamma_draws(*args)
    x = jnp.maximum(jnp.exp(logs), jnp.finfo(logs.dtype).tiny ** 0.5)
    slope = lax.random_gamma_grad(alpha, x) / x + (jnp.log(x) - logs) / alpha
    return logs, slope * tangents[1]


def poisson_draws(key: Array, rate: Array, shape: Shape) -> Array:
    """Poisson draws, as floats: by inversion at small rates, else by Hörmann's (1993) PTRS."""
    rate = lax.stop_gradient(jnp.broadcast_to(rate, shape))
    large = jnp.where((rate >= _LARGE_RATE) & (rate < jnp.inf), rate, _LARGE_RATE)
    # The constants of the hat function and of the squeeze are the paper's.
    b = 0.931 + 2.53 * jnp.sqrt(large)
    a = 0.02483 * b - 0.059

    def propose(first: Array, v: Array) -> tuple[Array, Array]:
        u = first - 0.5
        edge = 0.5 - jnp.abs(u)
        k = jnp.floor((2 * a / edge + b) * u + large + 0.43)
        hat = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
        log_mass = -deviance(k, large - k, jnp.log(large / k)) - factorial_excess(k)
        squeezed = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        accepted = squeezed | (k >= 0) & (hat <= log_mass)
        # Inversion needs just one uniform, so it is done once, after the loop.
        return jnp.where(rate < _LARGE_RATE, first, k), (large == rate) & ~accepted

    def add_next_mass(k: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, left, mass = state
        left -= mass
        going = (left > 0) & ((k < rate) | (mass > jnp.finfo(rate.dtype).eps))
        return count + going, left, mass * rate / (k + 1)

    draws = _by_rejection(key, rate, 2, propose)
    start = (jnp.zeros_like(rate), draws, jnp.exp(-rate))
    small = lax.fori_loop(0, _MOST_SMALL_COUNT, add_next_mass, start, unroll=10)[0]
    return jnp.where(rate < _LARGE_RATE, small, jnp.where(large == rate, draws, rate))
