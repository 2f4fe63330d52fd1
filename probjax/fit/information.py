"""Covariances other than the inverse Hessian: from Fisher's information, and the sandwich."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions import Normal
from probjax.distributions.divergence import has_closed_form_kl, kl_divergence
from probjax.fit.joint import Joint, Loss, weigh
from probjax.fit.units import Units
from probjax.modeling.target import Target
from probjax.modeling.terms import Observation
from probjax.optimize.curvature import measure
from probjax.optimize.function import Point, hessian_rows
from probjax.runtime.devices import current_place
from probjax.runtime.errors import ModelError

_MOST_COUNTS = 1_000_000  # How far an expectation over whole numbers is summed.


def sandwich_root(objective: Joint, x: np.ndarray, bread: np.ndarray, units: Units) -> np.ndarray:
    """A root of H⁻¹ M H⁻¹, M being the units' sum of squared scores, from a root of H⁻¹."""
    if not bread.size:
        return bread
    meat = bread.T @ objective.in_batches(_meat_rows, x, current_place().put(units))(bread)
    values, vectors = np.linalg.eigh(meat / 2 + meat.T / 2)
    return bread @ vectors * np.sqrt(np.maximum(values, 0.0))


def _meat_rows(loss: Loss, x: Array, units: Units, rows: Array) -> Array:
    def by_unit(x: Array) -> Any:
        terms = loss.target.evaluate(x).log_likelihoods
        size = len(units.frequency)
        return sum(jax.ops.segment_sum(terms[name], units.codes[name], size) for name in terms)

    # A row of weight w holds w times one individual's score, but w times its square is wanted.
    shares = jnp.where(units.frequency > 0, 1 / units.frequency, 0.0)
    push, pull = jax.linearize(by_unit, x)[1], jax.vjp(by_unit, x)[1]
    return jax.vmap(lambda row: pull(shares * push(row))[0])(rows)


def require_expectations(target: Target) -> None:
    """Refuse a model whose terms do not say what other data would be like."""

    def check(x: Array) -> None:
        terms = target.evaluate(x).observations
        for name in target.layout.likelihoods:
            if name not in terms:
                reason = "is a plain log density"
            elif terms[name].censored is not None:
                reason = "is censored, by a process that the model does not describe"
            elif not _can_average(family := terms[name].distribution):
                reason = f"is a {type(family).__name__}, for which that cannot be computed"
            else:
                continue
            raise ModelError(
                f"The expected information is an average over possible data, but {name!r} "
                f'{reason}. Use information="observed" or "sandwich".'
            )

    jax.eval_shape(check, np.zeros(target.layout.size))


def expected_root(objective: Joint, point: Point, free: np.ndarray) -> np.ndarray | None:
    """A root of the inverse of Fisher's information in the `free` coordinates, if it has one."""
    terms = objective.target.program.outputs.observations.values()
    normal = all(type(term.distribution) is Normal for term in terms)  # Then scoring is exact.
    product = (normal and objective.scoring(point.x)) or objective.in_batches(_fisher_rows, point.x)
    block = measure(product, point._replace(gradient=0 * point.gradient)).block(free)
    if np.any((block.values <= 0) | block.flat):
        return None
    root = np.zeros((len(free), free.sum()))
    root[free] = block.root
    return root


def _can_average(family: Any) -> bool:
    if has_closed_form_kl(family, family):
        return True
    try:
        support = family.support
        return support.event_ndim == 0 and (support.discrete or family.quantile(0.5) is not None)
    except (AttributeError, NotImplementedError):
        return False


def _fisher_rows(loss: Loss, x: Array, rows: Array) -> Array:
    def term_rows(name: str, term: Observation) -> Array:
        def family(x: Array) -> Any:
            return loss.target.evaluate(x).observations[name].distribution

        def divergence(y: Array) -> Array:
            return jnp.sum(weigh(term, kl_divergence(term.distribution, family(y))))

        if has_closed_form_kl(term.distribution, term.distribution):
            return hessian_rows(divergence, x, rows)
        push, pull = jax.linearize(family, x)[1], jax.vjp(family, x)[1]
        return jax.vmap(lambda row: pull(_expected_squared_score(term, push(row)))[0])(rows)

    terms = loss.target.evaluate(x).observations.items()
    return sum(term_rows(*item) for item in terms) - hessian_rows(loss.log_prior, x, rows)


def _expected_squared_score(term: Observation, change: Any) -> Any:
    """E[s sᵀ] times a `change` in the distribution's arguments, s being the score in them."""
    family: Any = term.distribution
    zeros, counts = jnp.zeros(np.shape(term.value)), family.support.discrete

    def add_node(state: Any) -> Any:
        k, mass, mean, square, product, _ = state
        if counts:
            y = zeros + family.support.low + k
            weight = jnp.exp(family.log_prob(y))
        else:
            y = zeros + family.quantile(jnp.asarray(_LEVELS)[k])
            weight = jnp.asarray(_WEIGHTS)[k] * jnp.isfinite(family.log_prob(y))
        y = jnp.where(weight > 0, y, term.usable_value())
        score = jax.jvp(lambda d: d.log_prob(y), (family,), (change,))[1]
        part = jax.vjp(lambda d: d.log_prob(y), family)[1](weigh(term, weight * score))[0]
        mass += weight
        more = jnp.any((mass < 0.999) | (weight > 1e-16)) if counts else k + 1 < len(_LEVELS)
        sums = mean + weight * score, square + weight * score**2
        return k + 1, mass, *sums, jax.tree.map(jnp.add, product, part), more & (k < _MOST_COUNTS)

    first = (0, zeros, zeros, zeros, jax.tree.map(jnp.zeros_like, change), True)
    _, _, mean, square, product, _ = jax.lax.while_loop(lambda state: state[-1], add_node, first)
    # A score has mean 0. If not, the sum is inaccurate, or the support moves with a parameter.
    sound = jnp.sum(weigh(term, mean**2)) <= 1e-10 * jnp.sum(weigh(term, square))
    return jax.tree.map(lambda leaf: jnp.where(sound, leaf, jnp.nan), product)


def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    """The tanh-sinh rule on each half of (0, 1): the median may be a kink."""
    t = np.arange(-25, 26) / 8
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    weights = np.pi * np.cosh(t) * nodes * nodes[::-1] / 8
    return np.concatenate([nodes / 2, 1 - nodes / 2]), np.tile(weights, 2) / 2


_LEVELS, _WEIGHTS = _quadrature()
