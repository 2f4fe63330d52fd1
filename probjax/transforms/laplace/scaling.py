"""Hold an effect that has a location-scale prior as (value - loc) / scale.

That leaves the integral and its approximations as they were. But it keeps them accurate as the
scale goes to zero, where the derivatives of the centred form lose every digit.
"""

import functools
from collections.abc import Collection

import jax
import jax.numpy as jnp
from jax import Array

from probjax.distributions.fields import GaussianField
from probjax.distributions.location_scale import Normal
from probjax.distributions.supports import real
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Prior
from probjax.program.flow import Slot
from probjax.program.running import Run
from probjax.transforms.noncentring import written_blocks
from probjax.transforms.rewriting import Blocks, Rerun, block_slots, rewrite

_BLOCK = "unscaled block of "  # Before an effect's name, among the values.


def scaled_effects(target: Target, effects: Collection[str]) -> list[str]:
    """Those whose scale is estimated, and involves no effect: that would move the mode."""
    program = target.program
    sources = program.sources(target.layout.marks(program.free_slots))

    def qualifies(name: str) -> bool:
        prior = program.outputs.priors[name]
        declared = prior.location_scale
        # A field has no standard member: `sparse_form` is what takes its scale out.
        if declared is None or isinstance(prior.distribution, GaussianField):
            return False
        slots = jax.tree.leaves((declared.scale, declared.others))
        behind = set[str]().union(*(sources.get(slot, ()) for slot in slots))
        return bool(behind) and behind.isdisjoint(effects)

    return list(filter(qualifies, effects))


def remove_scales(target: Target, scaled: Collection[str], kept: Collection[str]) -> Target:
    """The same posterior, in which the `scaled` effects have standard priors.

    `original_blocks` can then find the blocks of the `kept` effects, even constrained ones.
    """
    if not (scaled or kept):
        return target
    slots = block_slots(target)
    priors = target.program.outputs.priors

    def evaluate(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Evaluation:
        densities: dict[str, Array] = {}

        def block(name: str, run: Run) -> Array:
            value, densities[name] = _from_standard(run.read(priors[name]), blocks[name])
            return value

        run = rerun.at(blocks, {slots[name]: functools.partial(block, name) for name in scaled})
        run.read([slots[name] for name in scaled])
        return rerun.evaluation(
            run,
            values={_BLOCK + name: run[slots[name]] for name in kept},
            priors=dict.fromkeys(scaled, Prior(None, real, None)),
            log_priors=densities,
            log_jacobians=dict.fromkeys(scaled, jnp.zeros(())),
        )

    return rewrite(target, evaluate, ())


def original_blocks(source: Target, effects: Collection[str]) -> dict[str, Slot]:
    """The slots that hold the effects' blocks as they were before any rewrite."""
    values = source.program.outputs.values
    slots = written_blocks(source, effects)
    return {name: values.get(_BLOCK + name, slots[name]) for name in effects}


def _from_standard(prior: Prior, z: Array) -> tuple[Array, Array]:
    """The block that `z` stands for, and the log density of `z`."""
    family = prior.distribution
    declared = prior.location_scale
    assert family is not None and declared is not None
    if declared.scale is None:
        factor = jnp.tril(family._scale_factor())
        return declared.loc + jnp.matvec(factor, z), Normal(0, 1).log_prob(z)
    standard = family._standardized()
    density = standard.log_prob(prior.support.constrain(z)) + prior.support.log_jacobian(z)
    scale = declared.scale * jnp.where(declared.scale >= 0, 1.0, jnp.nan)
    return declared.loc + scale * z, density
