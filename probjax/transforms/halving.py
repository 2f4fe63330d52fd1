"""Split a field that is too costly to standardise, so that its independent half still can be.

In a BYM2, an area with much data pins down the sum of its two effects. Given the spatial ones, the
independent ones have a diagonal precision, so their map costs little and removes that ridge.
"""

import functools
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from probjax.distributions.fields import GaussianField, Halves
from probjax.distributions.supports import real
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Prior
from probjax.program.running import Run
from probjax.transforms.rewriting import Blocks, Rerun, rewrite


def independent_entries(target: Target, name: str) -> int:
    """How many of a parameter's first coordinates could be split from the rest."""
    field = target.program.outputs.priors[name].distribution
    return field._independent_entries() if isinstance(field, GaussianField) else 0


def halved(target: Target, name: str) -> Target:
    """The same posterior, with the other coordinates as a parameter that no statement declares."""
    slots, other = target.program.outputs, f"the coupled part of {name}"

    def evaluate(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Evaluation:
        @functools.cache
        def halves(run: Run) -> Halves:
            field = run.read(slots.priors[name].distribution)
            return field._of_halves(blocks[name], blocks[other])

        def value(run: Run) -> Array:
            return halves(run).value

        others = {own: block for own, block in blocks.items() if own not in (name, other)}
        run = rerun.at(others, {slots.values[name]: value})
        return rerun.evaluation(
            run,
            slots.observations,
            values={other: blocks[other]},
            priors=dict.fromkeys([name, other], Prior(None, real, None)),
            log_priors={name: halves(run).independent, other: halves(run).coupled},
            log_jacobians=dict.fromkeys([name, other], jnp.zeros(())),
        )

    layout = _with_two_blocks(target.layout, name, other, independent_entries(target, name))
    return rewrite(target, evaluate, (), layout)


def _with_two_blocks(layout: Layout, name: str, other: str, count: int) -> Layout:
    place = layout.names.index(name)
    *copies, size = layout.blocks[place].shape
    first, second = Quantity(name, (*copies, count)), Quantity(other, (*copies, size - count))
    return replace(
        layout,
        parameters=(*layout.parameters[: place + 1], second, *layout.parameters[place + 1 :]),
        blocks=(*layout.blocks[:place], first, second, *layout.blocks[place + 1 :]),
        prior_of=(*layout.prior_of, (other, (other,))),
    )
