"""Write an effect with a normal prior as its mean plus its scale times a standard normal.

The standardised coordinates come out the same either way. But a centred effect's precision would
need the inverse of a covariance matrix, or would lose its digits as a group's scale goes to zero.
"""

import functools
from collections.abc import Collection, Sequence

import jax.numpy as jnp
from jax import Array

from probjax.distributions.fields import GaussianField, Sparse
from probjax.distributions.location_scale import Normal
from probjax.distributions.supports import real
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Prior
from probjax.program.flow import Slot
from probjax.program.running import Run
from probjax.transforms.effects import degrees_in, multivariate
from probjax.transforms.recurrences import use_states
from probjax.transforms.rewriting import Blocks, Rerun, block_slots, rewrite

_WRITTEN = "written block of "  # Before an effect's name, among the values.


def sparse_form(target: Target, effects: Sequence[str], scales_may_vanish: bool = True) -> Target:
    """The same posterior, with these Gaussian effects in coordinates whose precision is sparse.

    A fit may estimate a scale at exactly 0, which a draw never is. With `scales_may_vanish`, a
    series gets costlier coordinates that still hold there.
    """
    declared = as_declared(target, effects, scales_may_vanish)
    return use_states(non_centre(declared, effects), effects)


def written_blocks(sparse: Target, effects: Collection[str]) -> dict[str, Slot]:
    """The slots of a `sparse_form`'s program that hold the effects' blocks as first written."""
    values = sparse.program.outputs.values
    return {name: values.get(_WRITTEN + name, values[name]) for name in effects}


def as_declared(target: Target, effects: Collection[str], scales_may_vanish: bool) -> Target:
    """Put each field that declares sparser coordinates than its block's in those."""
    slots = target.program.outputs
    fields = {name: slots.priors[name].distribution for name in effects}
    names = [
        name
        for name, field in fields.items()
        if isinstance(field, GaussianField) and field._has_sparse_form(scales_may_vanish)
    ]
    if not names:
        return target

    def evaluate(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Evaluation:
        found: dict[str, Sparse] = {}

        def value(name: str, run: Run) -> Array:
            found[name] = run.read(fields[name])._sparse(blocks[name])
            return found[name].value

        run = rerun.at(blocks, {slots.values[n]: functools.partial(value, n) for n in names})
        run.read([slots.values[name] for name in names])
        return rerun.evaluation(
            run,
            values={_WRITTEN + name: found[name].block for name in names},
            priors=dict.fromkeys(names, Prior(None, real, None)),
            log_priors={name: found[name].log_density for name in names},
        )

    return rewrite(target, evaluate, ())


def non_centre(target: Target, effects: Collection[str]) -> Target:
    """Non-centre the effects with a joint prior, and the arrays whose mean is another effect."""
    priors, degrees = target.program.outputs.priors, degrees_in(target, effects)
    joint = multivariate(target, effects)

    def has_effect_as_mean(name: str) -> bool:
        declared, is_normal = priors[name].location_scale, type(priors[name].distribution) is Normal
        return is_normal and declared is not None and bool(degrees[declared.loc].sources)

    # A scalar may be one link of a chain, which non-centring would make dense.
    arrays = [b.name for b in target.layout.blocks if b.name in effects and b.size > 1]
    if not (names := [n for n in effects if n in joint or (n in arrays and has_effect_as_mean(n))]):
        return target

    def evaluate(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Evaluation:
        log_scales: dict[str, Array] = {}

        def value(name: str, run: Run) -> Array:
            prior, z = run.read(priors[name].distribution), blocks[name]
            if name in joint:
                factor = prior._scale_factor()
                scale = jnp.diagonal(factor, axis1=-2, axis2=-1)
                log_scales[name] = jnp.where(jnp.all(prior._valid()), jnp.log(scale), jnp.nan)
                return prior.loc + jnp.einsum("...ij,...j->...i", factor, z)
            log_scales[name] = jnp.log(prior.scale)
            return prior.loc + prior.scale * z

        slots = block_slots(target)
        run = rerun.at(blocks, {slots[name]: functools.partial(value, name) for name in names})
        run.read([slots[name] for name in names])
        jacobians = {name: jnp.broadcast_to(log_scales[name], blocks[name].shape) for name in names}
        densities = {name: Normal().log_prob(blocks[name]) - jacobians[name] for name in names}
        return rerun.evaluation(run, log_priors=densities, log_jacobians=jacobians)

    return rewrite(target, evaluate, ())
