"""The function under the integral, and the three compiled programs that differentiate it.

It is a function of the free parameters `x` and the effects `z`, both flat and unconstrained. An
effect with a location-scale prior is held as z = (value - loc) / scale. That leaves the integral
and its approximations as they were, but keeps them accurate as the scale goes to zero, where the
Hessian of the centred form loses every digit.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from probjax.distributions import Normal
from probjax.fit.objective import reported
from probjax.modeling.layout import Layout
from probjax.modeling.target import Target, total
from probjax.modeling.terms import Prior
from probjax.program.core import trace
from probjax.runtime.pytree import Pytree


class Integrand(Pytree):
    """The negative log joint density. `priors` says whether the free parameters keep theirs."""

    def __init__(self, target: Target, free: Layout, priors: bool) -> None:
        self.target, self.free, self.priors = target, free, priors
        self.effects = target.layout.without(free.names)
        self.standardised = _location_scale_effects(target, self.effects.names)

    def __call__(self, x: Array, z: Array) -> Array:
        return -total(self._log_densities(x, z))

    def terms(self, x: Array, z: Array) -> Array:
        """Every element of the log density, in one vector."""
        return jnp.concatenate([jnp.ravel(part) for part in self._log_densities(x, z)], dtype=float)

    def _log_densities(self, x: Array, z: Array) -> list[Array]:
        blocks, standard = self.as_written(x, z)
        run = self.target.evaluate(blocks)
        log_priors = run.log_priors | standard
        priors = [
            log_priors[term]
            for term, owners in self.target.layout.prior_of
            if self.priors or not set(owners).isdisjoint(self.effects.names)
        ]
        jacobians = [run.log_jacobians[n] for n in self.effects.names if n not in standard]
        return [*run.log_likelihoods.values(), *priors, *jacobians]

    def as_written(self, x: Array, z: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        """The target's own blocks, and the log density of each standardised effect."""
        blocks = (self.free.split(x) if self.free.blocks else {}) | self.effects.split(z)
        densities = {}
        for name in self.standardised:  # A prior depends only on earlier blocks.
            prior = self.target.evaluate(blocks).priors[name]
            blocks[name], densities[name] = _from_standard(prior, blocks[name])
        return blocks, densities

    def outputs(self, x: Array, z: Array) -> tuple[Array, Array, Array]:
        """The target's flat vector, the reported scalars, and the free parameters' log prior."""
        whole = self.target.layout.join(self.as_written(x, z)[0])
        own = [
            term
            for term, owners in self.target.layout.prior_of
            if self.priors and set(owners) <= set(self.free.names)
        ]
        log_priors = self.target.evaluate(whole).log_priors
        return whole, reported(self.target, whole), total([log_priors[term] for term in own])


def _location_scale_effects(target: Target, effects: tuple[str, ...]) -> tuple[str, ...]:
    """Those whose scale is estimated, and involves no effect: that would move the mode."""
    program = target.program
    sources = program.sources(target.layout.marks(program.free_slots))

    def qualifies(name: str) -> bool:
        declared = program.outputs.priors[name].location_scale
        if declared is None:
            return False
        others = (declared.scale, declared.others)
        behind = set().union(*(sources.get(slot, ()) for slot in jax.tree.leaves(others)))
        return bool(behind) and behind.isdisjoint(effects)

    return tuple(filter(qualifies, effects))


def _from_standard(prior: Prior, z: Array) -> tuple[Array, Array]:
    family = prior.distribution
    declared = prior.location_scale
    assert family is not None and declared is not None
    if declared.scale is None:
        factor = jnp.tril(family._scale_factor())
        return declared.loc + jnp.matvec(factor, z), Normal(0, 1).log_prob(z)
    standard = family._standardized()
    density = standard.log_prob(prior.support.constrain(z)) + prior.support.log_jacobian(z)
    scale = jnp.where(declared.scale >= 0, declared.scale, jnp.nan)
    return declared.loc + scale * z, density


def pruned(method: Callable[..., Any], integrand: Integrand, x: Array, z: Array) -> Any:
    """A method as a function of x and z, less unused steps that are slow to differentiate."""
    return trace(lambda x, z: method(integrand, x, z), x, z).only(lambda result: result)


def second_order(
    integrand: Integrand, x: Array, z: Array, dx: Array, dz: Array, probes: Array, count: Array
) -> tuple[Array, ...]:
    """The value, the gradient and its change along (dx, dz), and H times `count` of the probes.

    H is the Hessian in z. The gradient and its change have the entries for x first.
    """
    f = pruned(Integrand.__call__, integrand, x, z)
    (value, gradient), along = jax.linearize(jax.value_and_grad(f, (0, 1)), x, z)

    def probe(i: Array, products: Array) -> Array:
        return products.at[i].set(along(jnp.zeros_like(x), products[i])[1][1])

    products = jax.lax.fori_loop(0, count, probe, probes) if len(probes) else probes
    return value, jnp.concatenate(gradient), jnp.concatenate(along(dx, dz)[1]), products


def third_order(
    integrand: Integrand, x: Array, z: Array, left: Array, right: Array, count: Array
) -> Array:
    """The gradient, in x and then z, of the sum of leftᵢ · H rightᵢ over `count` pairs."""
    f = pruned(Integrand.__call__, integrand, x, z)

    def form(x: Array, z: Array, i: Array) -> Array:
        def slope(z: Array) -> Array:
            return jax.jvp(lambda z: f(x, z), (z,), (right[i],))[1]

        return jax.jvp(slope, (z,), (left[i],))[1]

    def add(i: Array, gradient: Array) -> Array:
        return gradient + jnp.concatenate(jax.grad(form, (0, 1))(x, z, i))

    return jax.lax.fori_loop(0, count, add, jnp.zeros(x.size + z.size))


def outputs_and_slopes(
    integrand: Integrand, x: Array, z: Array, dx: Array, dz: Array, weights: Array
) -> tuple[Any, ...]:
    """The outputs, their change along (dx, dz), and the gradient in z of weights · reported."""
    f = pruned(Integrand.outputs, integrand, x, z)
    outputs, changes = jax.jvp(f, (x, z), (dx, dz))
    return outputs, changes, jax.vjp(lambda z: f(x, z)[1], z)[1](weights)[0]
