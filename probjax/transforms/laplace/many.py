"""Laplace's approximation at many points, in one compiled loop that never returns to the host.

It serves Gaussian effects, whose H is `Declared`. Its values need only a few digits, so its Newton
search is plainer than that of `modes.py`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.special import LOG_ROOT_2PI
from probjax.linalg import Factor
from probjax.linalg.indexing import take
from probjax.optimize.function import SUFFICIENT_DECREASE
from probjax.runtime.compiling import to_host
from probjax.runtime.machine import core_count
from probjax.runtime.threads import on_all_cores
from probjax.transforms.laplace.approximation import MOST_NOISE, ROUNDING
from probjax.transforms.laplace.compiling import meanwhile
from probjax.transforms.laplace.declared import Declared, pull_back, read_entries
from probjax.transforms.laplace.integrand import Integrand
from probjax.transforms.laplace.sparsity import Plan, factorise, invert, shapes_of_factor

DRAWS_A_POINT = 8

_POINTS_A_CALL = 16
# Squared Newton decrements at which a search ends: for a value or draws, and for a gradient.
_ROUGH = 1e-4
_FINE = 1e-9
_ROUNDING_OF_F = 1e-13  # Relative to its size.
_MOST_TRIALS = 100
_SHORTEST = 1e-9  # Of a step, as a share of Newton's.
_BACKTRACK = 0.3
_FIRST_DAMPING = 1e-2  # Levenberg's, where H is not positive definite.
_MORE_DAMPING = 10.0


class Integrals(NamedTuple):
    """A row for each point. A value is NaN where the effects have no smooth peak.

    Attributes:
        values: The negative log of the integral.
        heights: f at the mode.
        modes: Of the effects.
        gradients: Of the values, if they or draws were asked for.
        draws: Of shape (point, `DRAWS_A_POINT`, effect), if noise was given.
    """

    values: np.ndarray
    heights: np.ndarray
    modes: np.ndarray
    gradients: np.ndarray
    draws: np.ndarray


class _Parts(NamedTuple):
    integrand: Integrand
    entries: Integrand
    plan: Plan
    multiplicities: Array


class _Newton(NamedTuple):
    """What is known at `u`: f, its gradient, and the factor of H with its `diagonal`."""

    u: Array
    value: Array
    gradient: Array
    factor: Factor
    diagonal: Array
    step: Array


class _Search(NamedTuple):
    at: _Newton
    length: Array  # Of the next trial, as a share of the step.
    damping: Array
    trials: Array
    is_peak: Array


class Many:
    """NumPy in and out. `integrand` has its arrays on the device."""

    def __init__(self, integrand: Integrand, hessian: Declared) -> None:
        algebra = hessian.algebra
        multiplicities = jax.device_put(algebra.sparsity.multiplicities)
        parts = _Parts(integrand, hessian.entries, algebra.plan, multiplicities)
        size = integrand.effects.size
        self._blanks = (
            np.zeros((_POINTS_A_CALL, integrand.free.size)),
            np.zeros((_POINTS_A_CALL, size)),
            np.zeros((_POINTS_A_CALL, DRAWS_A_POINT, size)),
        )
        examples = (*self._blanks, np.int32(0), np.float64(0), np.False_)
        self._program = meanwhile(_at_each, parts, *examples, work=hessian.work + integrand.work)

    def values(self, x: np.ndarray, starts: np.ndarray) -> Integrals:
        """The integrals at rows of `x`. Each search for a mode begins at a row of `starts`."""
        return self._run(x, starts, None, _ROUGH, in_full=False)

    def gradients(self, x: np.ndarray, starts: np.ndarray) -> Integrals:
        """The same, with their gradients."""
        return self._run(x, starts, None, _FINE, in_full=True)

    def draws(self, x: np.ndarray, starts: np.ndarray, noise: np.ndarray) -> Integrals:
        """The same, with standard normals turned into draws of the effects.

        These are from Laplace's normal, with its mean corrected for skew to first order.
        """
        return self._run(x, starts, noise, _ROUGH, in_full=True)

    def _run(
        self,
        x: np.ndarray,
        starts: np.ndarray,
        noise: np.ndarray | None,
        tolerance: float,
        in_full: bool,
    ) -> Integrals:
        def run(rows: np.ndarray) -> Integrals:
            count = len(rows)
            arrays = (
                blank if given is None else np.concatenate([given[rows], blank[count:]])
                for given, blank in zip((x, starts, noise), self._blanks, strict=True)
            )
            parts = self._program(
                *arrays, np.int32(count), np.float64(tolerance), np.bool_(in_full)
            )
            found = Integrals(*(part[:count] for part in to_host(parts)))
            return found._replace(draws=found.draws[:, :0]) if noise is None else found

        calls = max(-(-len(x) // _POINTS_A_CALL), min(len(x), core_count()))
        results = on_all_cores(run, np.array_split(np.arange(len(x)), calls))
        return Integrals(*map(np.concatenate, zip(*results, strict=True)))


def _at_each(
    parts: _Parts,
    x: Array,
    starts: Array,
    noise: Array,
    count: Array,
    tolerance: Array,
    in_full: Array,
) -> tuple[Array, ...]:
    def one(i: Array, rows: tuple[Array, ...]) -> tuple[Array, ...]:
        search = _find_mode(parts, x[i], starts[i], tolerance)
        end = search.at
        factor = end.factor._replace(pattern=parts.plan.pattern)
        change, gradient, draws = jax.lax.cond(
            in_full,
            lambda: _derivatives_and_draws(parts, x[i], end, noise[i]),
            lambda: (jnp.zeros(()), jnp.zeros_like(x[i]), noise[i]),
        )
        value = end.value + factor.log_determinant / 2 - len(end.u) * LOG_ROOT_2PI + change
        found = (jnp.where(search.is_peak, value, jnp.nan), end.value, end.u, gradient, draws)
        return tuple(array.at[i].set(row) for array, row in zip(rows, found, strict=True))

    blank = jnp.zeros(len(x))
    return jax.lax.fori_loop(0, count, one, (blank, blank, starts, x, noise))


def _find_mode(parts: _Parts, x: Array, start: Array, tolerance: Array) -> _Search:
    """Newton's method with backtracking. Each turn tries one point, so f is compiled only once."""

    def factorised(u: Array, damping: Array) -> tuple[Factor, Array]:
        entries = read_entries(parts.entries, x, u)
        return factorise(parts.plan, entries, damping)[0], take(entries, parts.plan.diagonal)

    def turn(search: _Search) -> _Search:
        old, length, damping, trials, _ = search
        u = old.u + length * old.step
        value, gradient = jax.value_and_grad(parts.integrand, 1)(x, u)
        factor, diagonal = factorised(u, damping)
        step = -factor._replace(pattern=parts.plan.pattern).solve(gradient)
        new = _Newton(u, value, gradient, factor, diagonal, step)

        promised = SUFFICIENT_DECREASE * length * (old.gradient @ old.step)
        rounding = _ROUNDING_OF_F * (len(u) + jnp.abs(value))
        is_lower = jnp.isfinite(value) & (value <= old.value + promised + rounding)
        is_definite = jnp.isfinite(step).all()
        is_taken = is_lower & is_definite
        has_failed = ~is_lower & ((length < _SHORTEST) | jnp.isinf(old.value))
        more_damping = jnp.maximum(_MORE_DAMPING * damping, _FIRST_DAMPING)
        return _Search(
            at=jax.tree.map(lambda a, b: jnp.where(is_taken, a, b), new, old),
            length=jnp.where(is_taken, 1.0, jnp.where(is_lower, length, _BACKTRACK * length)),
            damping=jnp.where(is_lower & ~is_definite, more_damping, 0.0),
            trials=jnp.where(has_failed, _MOST_TRIALS, trials + 1),
            is_peak=is_taken & (damping == 0) & (-gradient @ step < tolerance + rounding),
        )

    zero, zeros = jnp.zeros(()), jnp.zeros_like(start)
    blank = jax.tree.map(
        jnp.zeros_like, shapes_of_factor(parts.plan, parts.multiplicities, zero)[0]
    )
    nowhere = _Newton(start, zero + jnp.inf, zeros, blank, zeros, zeros)
    first = _Search(nowhere, zero + 1, zero, jnp.zeros((), int), jnp.zeros((), bool))
    return jax.lax.while_loop(lambda s: ~s.is_peak & (s.trials < _MOST_TRIALS), turn, first)


def _derivatives_and_draws(
    parts: _Parts, x: Array, end: _Newton, noise: Array
) -> tuple[Array, Array, Array]:
    """What the untaken step would add to the value, the gradient, and the draws.

    The formulas are those of `Laplace.at`. The first is NaN if H is singular but for rounding.
    """
    factor = end.factor._replace(pattern=parts.plan.pattern)
    inverse = jnp.append(invert(parts.plan, end.factor), 0.0)
    by_x, by_u = pull_back(parts.entries, x, end.u, inverse * parts.multiplicities / 2)
    pull = factor.solve(end.gradient + by_u)

    def followed(x: Array) -> Array:
        value, change = jax.jvp(lambda u: parts.integrand(x, u), (end.u,), (pull,))
        return value - change

    noise_in_value = ROUNDING * jnp.abs(take(inverse, parts.plan.diagonal)) @ end.diagonal
    change = jnp.where(noise_in_value < MOST_NOISE, -pull @ end.gradient, jnp.nan)
    return change, by_x + jax.grad(followed)(x), end.u - pull + jax.vmap(factor.deviation)(noise)
