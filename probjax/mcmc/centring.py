"""The density that chains move on: the target, with its hierarchies partly non-centred.

An element x with a prior of location m and scale s is sampled as y = w m + (x - m)(s₀/s)^(1 - w):
as written for w = 1, non-centred for w = 0 (after Gorinova, Moore and Hoffman, ICML 2020). The
weight w and the typical scale s₀ are run-time arguments, which warm-up chooses. An element of a
multivariate normal takes its m and s given the elements before it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.layout import Layout
from probjax.modeling.target import Target

_WEIGHTS = np.linspace(0, 1, 11)
# The variance that picks a weight is blind to the narrow neck of a funnel, so a parameter whose
# elements are all close to non-centred is made exactly so.
_NEARLY_NON_CENTRED = 0.12


class Centring(NamedTuple):
    weight: Any
    log_typical_scale: Any


class Hierarchy(NamedTuple):
    """An unconstrained block, and each element's prior location and scale."""

    value: Any
    loc: Any
    log_scale: Any

    def centred_by(self, centring: Centring) -> np.ndarray:
        shrink = np.exp((1 - centring.weight) * (centring.log_typical_scale - self.log_scale))
        return centring.weight * self.loc + (self.value - self.loc) * shrink


class Density(NamedTuple):
    target: Target
    centring: Mapping[str, Centring]

    def log_density(self, y: Array) -> Array:
        blocks, log_jacobian, _ = self.as_written(y)
        return self.target.log_density(blocks) + log_jacobian

    def as_written(self, y: Array) -> tuple[dict[str, Array], Array, dict[str, Hierarchy]]:
        """The target's own blocks at `y`, the log Jacobian of that map, and its ingredients."""
        blocks, log_jacobian, hierarchies = self.target.layout.split(y), jnp.zeros(()), {}
        for name in filter(self.centring.__contains__, self.target.layout.names):
            # A prior depends only on earlier blocks, which by now are as written.
            prior = self.target.evaluate(blocks, lambda run: run.priors[name].distribution)  # noqa: B023
            weight, typical = self.centring[name]
            loc, scale, _ = prior._location_scale()
            joint = scale is None
            if joint:
                scale = jnp.diagonal(prior._scale_factor(), axis1=-2, axis2=-1)
            log_scale = jnp.broadcast_to(jnp.log(scale), weight.shape)
            log_stretch = (1 - weight) * (log_scale - typical)
            stretch = jnp.exp(log_stretch)
            if joint:
                lean = jnp.tril(prior._scale_factor(), -1) / scale[..., None, :]
                system = jnp.eye(scale.shape[-1]) + (weight * stretch)[..., None] * lean
                known = (stretch * (blocks[name] - weight * loc))[..., None]
                own = jax.lax.linalg.triangular_solve(system, known, left_side=True, lower=True)
                loc = loc + (lean @ own)[..., 0]
            blocks[name] = loc + (blocks[name] - weight * loc) * stretch
            hierarchies[name] = Hierarchy(blocks[name], loc + jnp.zeros_like(weight), log_scale)
            log_jacobian += jnp.sum(log_stretch)
        return blocks, log_jacobian, hierarchies


def as_written(target: Target, automatic: bool) -> dict[str, Centring]:
    """The centring to start from: every prior that could be re-centred has weight 1."""

    def is_hierarchical(name: str) -> bool:
        prior = target.program.outputs.priors[name]
        arguments = jax.tree.leaves(prior.distribution)
        return prior.location_scale is not None and not target.program.varying.isdisjoint(arguments)

    return {
        block.name: Centring(np.ones(block.shape), np.zeros(block.shape))
        for block in target.layout.blocks
        if automatic and is_hierarchical(block.name)
    }


def as_written_like(centring: Mapping[str, Centring]) -> dict[str, Centring]:
    """The centring that this one started from."""
    shapes = {name: weights.weight.shape for name, weights in centring.items()}
    return {name: Centring(np.ones(shape), np.zeros(shape)) for name, shape in shapes.items()}


def choose_centring(draws: Hierarchy) -> Centring:
    """For each element, the weight under which draws of shape (chain, draw, ...) vary least."""
    typical = draws.log_scale.mean(axis=(0, 1))
    with np.errstate(all="ignore"):
        spreads = [draws.centred_by(Centring(w, typical)).var(axis=(0, 1)) for w in _WEIGHTS]
    weight = _WEIGHTS[np.argmin(np.nan_to_num(spreads, nan=np.inf), axis=0)]
    return Centring(weight * (np.mean(weight) >= _NEARLY_NON_CENTRED), typical)


def recentred(
    layout: Layout,
    position: np.ndarray,
    hierarchies: Mapping[str, Hierarchy],
    centring: Mapping[str, Centring],
) -> np.ndarray:
    """Points of shape (..., size), whose `hierarchies` are known, under another centring."""
    position = position.copy()
    for name, weights in centring.items():
        with np.errstate(all="ignore"):
            block = hierarchies[name].centred_by(weights)
        position[..., layout.slices[name]] = block.reshape(*position.shape[:-1], -1)
    return position
