"""A posterior's target, and its draws as that target's flat vectors."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from probjax.distributions.supports import real
from probjax.modeling.identity import structure_of
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Prior
from probjax.results.per_draw import Traced, parameter_draws, per_draw, run_at
from probjax.results.posterior import Posterior
from probjax.runtime.errors import ModelError, list_some
from probjax.transforms.rewriting import Blocks, Rerun, rewrite
from probjax.transforms.summing.plan import Plan
from probjax.transforms.summing.summed import sum_out


class FlatDraws(NamedTuple):
    """Draws in unconstrained coordinates.

    Attributes:
        sampled: The density that the draws are of. A field's block may have latent entries, such
            as the times in a gap, which no draw records.
        target: The same, with those entries integrated out.
        x: The draws as flat vectors of `target`, one chain after another.
    """

    sampled: Target
    target: Target
    x: np.ndarray
    chains: int


def flat_draws(post: Posterior, sums: Plan) -> FlatDraws:
    """Unconstrain every draw. All the parameters but those in the `sums` must have been kept."""
    sampled = sum_out(structure_of(post).target, sums)
    target = _without_latent_entries(sampled)
    values = parameter_draws(target.layout, post._pooled())
    x = per_draw(_flat_vector, target, target, values)(values)["x"].astype(float)
    if names := target.layout.owners(np.flatnonzero(~np.isfinite(x).all(axis=0))):
        raise ModelError(
            f"Some draws of {list_some(map(repr, names))} come so near a bound that they are "
            "stored as that, and so their density is lost. Make the distance from the bound the "
            "parameter, such as 1 - p, or use a prior that keeps away from it."
        )
    return FlatDraws(sampled, target, x, len(post.stats["steps"]))


def unconstrained(target: Target, values: Traced) -> Traced:
    """The blocks of these values. They must include any that their supports depend on."""
    priors = target.program.outputs.priors
    run = run_at(target, values)
    return {name: run.read(priors[name].support).unconstrain(x) for name, x in values.items()}


def _flat_vector(target: Target, values: Traced) -> Traced:
    return {"x": target.layout.join(unconstrained(target, values))}


def _without_latent_entries(target: Target) -> Target:
    """A field whose block is larger than its value gets that value as its block."""
    layout = target.layout
    slots = target.program.outputs
    pairs = zip(layout.parameters, layout.blocks, strict=True)
    fields = {value.name: value for value, block in pairs if block.size > value.size}
    if not fields:
        return target

    def evaluate(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Evaluation:
        others = {name: x for name, x in blocks.items() if name not in fields}
        run = rerun.at(others, {slots.values[n]: lambda _, n=n: blocks[n] for n in fields})  # type: ignore[misc]
        densities = {n: run.read(slots.priors[n].distribution).log_prob(blocks[n]) for n in fields}
        return rerun.evaluation(
            run,
            priors=dict.fromkeys(fields, Prior(None, real, None)),
            log_priors=densities,
            log_jacobians={name: jnp.zeros_like(x) for name, x in densities.items()},
        )

    blocks = tuple(fields.get(block.name, block) for block in layout.blocks)
    return rewrite(target, evaluate, (), replace(layout, blocks=blocks))
