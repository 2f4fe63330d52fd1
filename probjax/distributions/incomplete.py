"""The incomplete gamma and beta functions, differentiable to any order in every argument.

Each is returned as the log of the ratio of its lower tail to its upper, from which both tails
follow accurately. The smaller tail is a continued fraction (DiDonato and Morris 1992).
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from probjax.distributions import special as sp

# At the centre a fraction takes about 10 ∛shape terms, so this serves shapes up to 1e15.
_MOST_TERMS = 1_000_000


def looping(function: Callable[..., Array]) -> Callable[..., Array]:
    """Make an elementwise function with a `while_loop` in it differentiable in reverse mode."""
    differentiable = _with_forward_partials(function)

    @jax.jit
    def call(*args: Any) -> Array:
        dtype = jnp.result_type(*args)
        return differentiable(*(arg.astype(dtype) for arg in jnp.broadcast_arrays(*args)))

    return call


def _with_forward_partials(function: Callable[..., Array]) -> Any:
    """Each order of derivative is one loop that carries all the partials that are needed."""

    def rule(args: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def value_and_partials(*args: Array) -> Array:
            def shifted(by: Array) -> tuple[Array, Array]:
                moved = (x + by[moving.index(i)] if i in moving else x for i, x in enumerate(args))
                return (function(*moved),) * 2

            origin = jnp.zeros(len(moving), args[0].dtype)
            partials, value = jax.jacfwd(shifted, has_aux=True)(origin)
            return jnp.concatenate([value[None], jnp.moveaxis(partials, -1, 0)])

        value, *partials = _with_forward_partials(value_and_partials)(*args)
        first, *rest = (partial * tangents[i] for partial, i in zip(partials, moving, strict=True))
        return value, sum(rest, first)

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


def _continued_fraction(start: Array, term: Callable[[Any], tuple[Array, Array, Array]]) -> Array:
    """start + p₁q₁ / (b₁ + p₂q₂ / (b₂ + ...)) by Lentz's method, where term(m) = (p, q, b).

    At a whole-number shape some q is 0 and the value stops changing, but its derivatives do
    not. So convergence is judged on a bound that takes each |q| as at least 1.
    """
    p, q, first = term(1.0)
    tolerance = jnp.finfo(first.dtype).eps / 8

    def extend(state: Any) -> Any:
        m, value, c, d, _, scaled = state
        p, q, b = term(m)
        c, d = b + p * q / c, 1 / (b + p * q * d)
        change, size = lax.stop_gradient((jnp.abs(p * d) * jnp.maximum(jnp.abs(q), 1), jnp.abs(d)))
        return m + 1, value * (c * d), c, d, change * scaled, change * scaled * size

    def unfinished(state: tuple[Array, ...]) -> Array:
        return state[4] > tolerance * jnp.abs(state[1])

    ones = jnp.ones_like(first)
    state = lax.while_loop(
        lambda state: unfinished(state).any() & (state[0] < _MOST_TERMS),
        extend,
        (jnp.asarray(2, first.dtype), first, first, 0 * ones, jnp.inf * ones, ones),
    )
    return start + p * q / (state[1] * jnp.where(unfinished(state), jnp.nan, 1.0))


def _as_odds(log_tail: Array, is_lower: Array) -> Array:
    odds = log_tail - sp.log1mexp(log_tail)
    return jnp.where(is_lower, odds, -odds)


@jax.jit
def gamma_odds(a: Array, z: Array, log_z: Array) -> Array:
    """log P(a, z) - log Q(a, z). The log of z is given too, since z may underflow."""
    at_end = (z == jnp.inf) | (log_z == -jnp.inf)
    end = jnp.where(z > 1, jnp.inf, -jnp.inf)
    z, log_z = jnp.where(at_end, 1.0, z), jnp.where(at_end, 0.0, log_z)
    kernel = sp.log_gamma_kernel(*lax.stop_gradient((a, z, log_z)))
    kernel = sp.refined(a * log_z - z - lax.lgamma(a), kernel)
    is_lower = z < a + 2
    return jnp.where(at_end, end, _as_odds(kernel - _log_gamma_fraction(a, z, is_lower), is_lower))


@looping
def _log_gamma_fraction(a: Array, z: Array, side: Array) -> Array:
    is_lower, gap = side > 0, jnp.where(a > 0, a - z, jnp.nan)

    def term(m: Any) -> tuple[Array, Array, Array]:
        ratio = z / (a + (2 * m - 1))
        lower = m + m * ratio + (a + m) / (a + (2 * m + 1)) * (gap + (2 * m + 1))
        p = m * jnp.where(is_lower, (a + (m - 1)) * ratio * ratio, 1.0)
        return p, jnp.where(is_lower, 1.0, a - m), jnp.where(is_lower, lower, (2 * m + 1) - gap)

    return lax.log(_continued_fraction(jnp.where(is_lower, a / (a + 1) * (gap + 1), 1 - gap), term))


@jax.jit
def beta_odds(a: Array, b: Array, logit: Array) -> Array:
    """log I(a, b) - log(1 - I(a, b)) at the x with this logit, which keeps x and 1 - x exact."""
    t = jnp.where(jnp.isinf(logit), 0.0, logit)
    x, y, (log_x, log_y) = sp.sigmoid(t), sp.sigmoid(-t), sp.tails_from_odds(t)
    kernel = sp.log_beta_kernel(*lax.stop_gradient((a, b, x, y, log_x, log_y)))
    kernel = sp.refined(a * log_x + b * log_y - sp.log_beta(a, b), kernel)
    is_lower = (b + 2) * x < (a + 2) * y
    odds = _as_odds(kernel - _log_beta_fraction(a, b, t, is_lower), is_lower)
    return jnp.where(jnp.isinf(logit), lax.stop_gradient(logit), odds)


@looping
def _log_beta_fraction(a: Array, b: Array, logit: Array, side: Array) -> Array:
    x, y = sp.sigmoid(logit), sp.sigmoid(-logit)
    a, b, x, y = (jnp.where(side > 0, u, v) for u, v in ((a, b), (b, a), (x, y), (y, x)))
    gap = jnp.where((a > 0) & (b > 0), a * y - b * x + 1, jnp.nan)

    def term(m: Any) -> tuple[Array, Array, Array]:
        ratio = x / (a + (2 * m - 1))
        p = m * ((a + (m - 1)) * ratio) * ((a + b + (m - 1)) * ratio)
        last = (a + m) / (a + (2 * m + 1)) * (gap + m * (1 + y))
        return p, b - m, m + m * (b - m) * ratio + last

    return lax.log(_continued_fraction(a / (a + 1) * gap, term))
