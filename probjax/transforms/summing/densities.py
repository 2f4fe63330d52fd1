"""A term's entries, from a run whose values are compact (`program/compact.py`).

A built-in family is traced again, since steps with derivative rules of their own cannot be resized.
Its range is known here too, so it may use quicker formulas than those that serve any value.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.limited import SummedTruncated, Truncated
from probjax.modeling.target import Target
from probjax.program.compact import expand
from probjax.program.flow import Slot
from probjax.program.running import Run
from probjax.transforms.summing.plan import Plan
from probjax.transforms.summing.terms import LIKELIHOOD, PRIOR, Term, terms_of

_ROUNDING = 1e-11  # In a log density. It is what a count of 45,000 leaves, in double precision.


def entries_of(target: Target, plan: Plan, run: Run, term: Term) -> Array:
    """Those of one of the plan's readings, at their full size."""
    program, slot = target.program, plan.readings[term].slot
    slots = program.outputs
    is_whole = slot == terms_of(target)[term]
    if is_whole and term.field == LIKELIHOOD and term.name in slots.observations:
        if slots.observations[term.name].distribution._has_elementwise_parameters():
            return _observed(target, run, term.name)
    elif term.field == PRIOR and term.name in plan.summed:
        prior, values = slots.priors[term.name].distribution, plan.ranges[term.name]
        is_plain = type(prior) is Truncated and prior._has_elementwise_parameters()
        if is_plain and _are_small(values.high):
            summed = SummedTruncated(run.read(prior), values.width)
            logs = summed.log_prob(run[slots.values[term.name]])
            return jnp.broadcast_to(logs, program.shape(slot))
    return expand(run[slot], program.shape(slot))


def _observed(target: Target, run: Run, name: str) -> Array:
    program = target.program
    slots = program.outputs.observations[name]

    def in_full(slot: Slot) -> Array:
        return expand(run[slot], program.shape(slot))

    distribution = run.read(slots.distribution)
    if slots.value not in program.varying and _are_small(program.evaluate(slots.value)):
        distribution = distribution._for_small_counts()
    observation = jax.tree.map(in_full, slots.with_distribution(None))
    return observation.with_distribution(distribution).log_likelihood()


def _are_small(values: np.ndarray) -> bool:
    largest = np.nanmax(np.abs(values), initial=0)
    return bool(largest * np.finfo(jax.dtypes.canonicalize_dtype(float)).eps < _ROUNDING)
