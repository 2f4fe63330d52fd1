"""Fisher's expected information: the Hessian, averaged over the data that the model could give."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions import Distribution, Normal
from probjax.distributions.composed_supports import WithAtoms
from probjax.distributions.divergence import has_closed_form_kl, kl_divergence
from probjax.fit.joint import Joint, Loss, weigh
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.modeling.terms import Observation
from probjax.optimize.compiled import hessian_rows
from probjax.optimize.curvature import measure
from probjax.optimize.function import Point
from probjax.runtime.errors import ModelError

# A sum over whole numbers ends once it holds most of the mass and its terms are negligible.
_MOST_OF_THE_MASS = 0.999
_NEGLIGIBLE_MASS = 1e-16
_MOST_COUNTS = 1_000_000

_NODES_A_SIDE = 25
_NODE_SPACING = 1 / 8
_ZERO_MEAN = 1e-10  # A score's squared mean, as a share of its mean square.


def require_expectations(target: Target, structure: Structure) -> None:
    """Refuse a model whose terms do not say what other data would be like."""
    added = {site.name for site in structure.having(Role.LIKELIHOOD)}

    def check(x: Array) -> None:
        terms = target.evaluate(x).observations
        for name in target.layout.likelihoods:
            if name in added:
                reason = "is a plain log density"
            elif name not in terms:
                reason = "involves discrete unknowns or missing values, which the fit sums out"
            elif terms[name].has_censoring:
                reason = "is censored, by a process that the model does not describe"
            elif not _can_average(family := terms[name].distribution):
                reason = (
                    f"has the family {type(family).__name__}, for which that cannot be computed"
                )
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
    normal = all(type(term.distribution) is Normal for term in terms)
    product = objective.gauss_newton(point.x) if normal else None  # It is then exact.
    product = product or objective.in_batches(_fisher_rows, point.x)
    block = measure(product, point._replace(gradient=0 * point.gradient)).block(free)
    if block.deficient.any():
        return None
    root = np.zeros((len(free), free.sum()))
    root[free] = block.root
    return root


def _can_average(family: Any) -> bool:
    if has_closed_form_kl(family, family):
        return True
    try:
        support = family.support
        if support.event_ndim or isinstance(support, WithAtoms):
            return False
        return support.discrete or family.quantile(0.5) is not None
    except (AttributeError, NotImplementedError):
        return False


def _fisher_rows(loss: Loss, x: Array, rows: Array) -> Array:
    def term_rows(name: str, term: Observation) -> Array:
        def family(x: Array) -> Distribution:
            return loss.target.evaluate(x).observations[name].distribution

        def divergence(y: Array) -> Array:
            return jnp.sum(weigh(term, kl_divergence(term.distribution, family(y))))

        if has_closed_form_kl(term.distribution, term.distribution):
            return hessian_rows(divergence, x, rows)
        push = jax.linearize(family, x)[1]
        pull = jax.vjp(family, x)[1]
        return jax.vmap(lambda row: pull(_expected_squared_score(term, push(row)))[0])(rows)

    terms = loss.target.evaluate(x).observations.items()
    return sum(term_rows(*item) for item in terms) - hessian_rows(loss.log_prior, x, rows)


class _Sums(NamedTuple):
    """Over the first `nodes` possible values: of their probabilities, and of the score s."""

    nodes: Array
    mass: Array
    mean: Array
    square: Array
    product: Distribution  # Of s sᵀ with the change. It has the form of the family's arguments.
    unfinished: Array


def _expected_squared_score(term: Observation, change: Distribution) -> Distribution:
    """E[s sᵀ] times a `change` in the distribution's arguments, s being the score in them."""
    family: Any = term.distribution  # `_can_average` has shown what it offers.
    zeros = jnp.zeros(np.shape(term.value))
    counts = family.support.discrete
    levels, weights = map(jnp.asarray, _tanh_sinh())

    def add_node(sums: _Sums) -> _Sums:
        if counts:
            y = zeros + family.support.low + sums.nodes
            weight = jnp.exp(family.log_prob(y))
            short = sums.mass + weight < _MOST_OF_THE_MASS
            unfinished = jnp.any(short | (weight > _NEGLIGIBLE_MASS)) & (sums.nodes < _MOST_COUNTS)
        else:
            y = zeros + family.quantile(levels[sums.nodes])
            weight = weights[sums.nodes] * jnp.isfinite(family.log_prob(y))
            unfinished = sums.nodes + 1 < len(levels)
        y = jnp.where(weight > 0, y, term.usable_value())
        score = jax.jvp(lambda d: d.log_prob(y), (family,), (change,))[1]
        product = jax.vjp(lambda d: d.log_prob(y), family)[1](weigh(term, weight * score))[0]
        return _Sums(
            nodes=sums.nodes + 1,
            mass=sums.mass + weight,
            mean=sums.mean + weight * score,
            square=sums.square + weight * score**2,
            product=jax.tree.map(jnp.add, sums.product, product),
            unfinished=unfinished,
        )

    no_product = jax.tree.map(jnp.zeros_like, change)
    empty = _Sums(jnp.array(0), zeros, zeros, zeros, no_product, jnp.array(True))
    sums = jax.lax.while_loop(lambda sums: sums.unfinished, add_node, empty)
    # A score has mean 0. If not, the sum is inaccurate, or the support moves with a parameter.
    squared_mean = jnp.sum(weigh(term, sums.mean**2))
    accurate = squared_mean <= _ZERO_MEAN * jnp.sum(weigh(term, sums.square))
    return jax.tree.map(lambda leaf: jnp.where(accurate, leaf, jnp.nan), sums.product)


def _tanh_sinh() -> tuple[np.ndarray, np.ndarray]:
    """Takahasi and Mori's (1974) rule on each half of (0, 1): the median may be a kink."""
    t = np.arange(-_NODES_A_SIDE, _NODES_A_SIDE + 1) * _NODE_SPACING
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    weights = np.pi * np.cosh(t) * nodes * nodes[::-1] * _NODE_SPACING
    return np.concatenate([nodes / 2, 1 - nodes / 2]), np.tile(weights, 2) / 2
