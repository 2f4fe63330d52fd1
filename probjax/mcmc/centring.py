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

from probjax.distributions.supports import Interval
from probjax.mcmc.skew import Skew, choose_skew, no_skew
from probjax.modeling.discrete import below_discrete
from probjax.modeling.layout import Layout
from probjax.modeling.target import Target
from probjax.program.core import Program
from probjax.runtime.compiling import Operation
from probjax.runtime.joining import split

_WEIGHTS = np.linspace(0, 1, 11)
# The variance that picks a weight is blind to the narrow neck of a funnel, so a parameter whose
# elements are all close to non-centred is made exactly so.
_NEARLY_NON_CENTRED = 0.12
_MOST_SKEWED = 1000  # Elements of one parameter.


class Centring(NamedTuple):
    """The w and log s₀ of each element of one parameter."""

    weight: Any
    log_typical_scale: Any


class Hierarchy(NamedTuple):
    """An unconstrained block, and each element's prior location and scale if it is centred."""

    value: Any
    loc: Any
    log_scale: Any

    def centred_by(self, centring: Centring | Skew) -> np.ndarray:
        if isinstance(centring, Skew):
            return centring.as_sampled(self.value)
        shrink = np.exp((1 - centring.weight) * (centring.log_typical_scale - self.log_scale))
        return centring.weight * self.loc + (self.value - self.loc) * shrink


# How each parameter's coordinates differ from those as written.
Changes = Mapping[str, Centring | Skew]


class Density(NamedTuple):
    """A target in the coordinates that a centring gives it."""

    target: Target
    centring: Changes
    sweep: Program | None = None  # Of any discrete unknowns; see `sweeps.py`.

    def operations(self) -> list[Operation]:
        """Every primitive that a transition calls for the model's sake."""
        return self.target.program.operations() + (self.sweep.operations() if self.sweep else [])

    def log_density(self, y: Array) -> Array:
        blocks, log_jacobian, _ = self.as_written(y)
        return self.target.log_density(blocks) + log_jacobian

    def as_written(self, y: Array) -> tuple[dict[str, Array], Array, dict[str, Hierarchy]]:
        """The target's own blocks at `y`, the log Jacobian of that map, and each `Hierarchy`."""
        blocks, log_jacobian, hierarchies = self.target.layout.split(y, split), jnp.zeros(()), {}
        # A prior reads only earlier blocks, which by then are as written.
        read = self.target.reader(blocks)
        for name in filter(self.centring.__contains__, self.target.layout.names):
            change = self.centring[name]
            if isinstance(change, Skew):
                blocks[name], log_stretch = change.as_written(blocks[name])
                hierarchies[name] = Hierarchy(blocks[name], None, None)
            else:
                prior = read(self.target.program.outputs.priors[name].distribution)
                hierarchies[name], log_stretch = _uncentred(blocks[name], prior, change)
                blocks[name] = hierarchies[name].value
            log_jacobian += log_stretch
        return blocks, log_jacobian, hierarchies


def _uncentred(y: Array, prior: Any, centring: Centring) -> tuple[Hierarchy, Array]:
    weight, typical = centring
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
        known = (stretch * (y - weight * loc))[..., None]
        own = jax.lax.linalg.triangular_solve(system, known, left_side=True, lower=True)
        loc = loc + (lean @ own)[..., 0]
    x = loc + (y - weight * loc) * stretch
    return Hierarchy(x, loc + jnp.zeros_like(weight), log_scale), jnp.sum(log_stretch)


def initial_centring(
    target: Target, automatic: bool, skews: bool = False
) -> dict[str, Centring | Skew]:
    """The centring to start from: every prior that could be re-centred has weight 1.

    With `skews`, the other small bounded parameters may have their skew taken out.
    """
    changes: dict[str, Centring | Skew] = {}
    swept = below_discrete(target)
    for block in target.layout.blocks if automatic else ():
        prior = target.program.outputs.priors[block.name]
        arguments = jax.tree.leaves(prior.distribution)
        if not swept.isdisjoint(arguments):  # A Gibbs sweep holds the values, as written.
            continue
        if prior.location_scale is not None and not target.program.varying.isdisjoint(arguments):
            changes[block.name] = _centred(block.shape)
        elif skews and isinstance(prior.support, Interval) and block.size <= _MOST_SKEWED:
            changes[block.name] = no_skew(block.shape)
    return changes


def without_centring(centring: Changes) -> dict[str, Centring | Skew]:
    """The centring of the same parameters that leaves them all as written."""
    return {
        name: (no_skew if isinstance(change, Skew) else _centred)(change[0].shape)
        for name, change in centring.items()
    }


def _centred(shape: tuple[int, ...]) -> Centring:
    return Centring(np.ones(shape), np.zeros(shape))


def choose_centring(draws: Hierarchy) -> Centring | Skew:
    """For each element, the weight under which draws of shape (chain, draw, ...) vary least."""
    if draws.loc is None:
        return choose_skew(draws.value)
    typical = draws.log_scale.mean(axis=(0, 1))
    with np.errstate(all="ignore"):
        spreads = [draws.centred_by(Centring(w, typical)).var(axis=(0, 1)) for w in _WEIGHTS]
    weight = _WEIGHTS[np.argmin(np.nan_to_num(spreads, nan=np.inf), axis=0)]
    return Centring(weight * (np.mean(weight) >= _NEARLY_NON_CENTRED), typical)


def recentred(
    layout: Layout,
    position: np.ndarray,
    hierarchies: Mapping[str, Hierarchy],
    centring: Changes,
) -> np.ndarray:
    """Points of shape (..., size), whose `hierarchies` are known, under another centring."""
    position = position.copy()
    for name, weights in centring.items():
        with np.errstate(all="ignore"):
            block = hierarchies[name].centred_by(weights)
        position[..., layout.slices[name]] = block.reshape(*position.shape[:-1], -1)
    return position
