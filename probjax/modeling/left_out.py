"""Keep the rows that `where=` or a weight of 0 leaves out from spoiling the gradient.

Such a row's density is replaced by 0. But if it was NaN or infinite, as under a padded scale of 0,
the gradient is still 0 times NaN. So the row's distribution is computed from another row's data.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.base import is_built_in
from probjax.modeling.structure import Structure
from probjax.modeling.target import Evaluation
from probjax.modeling.terms import Observation
from probjax.program.axes import Axis
from probjax.program.core import trace
from probjax.program.flow import Slot
from probjax.program.running import Run, apply


def left_out_rows(structure: Structure) -> dict[str, np.ndarray]:
    """For each term that leaves out some of its rows, or entries, which ones."""
    masks = {}
    for name, term in structure.slots.observations.items():
        slots = [slot for slot in (term.where, term.weights) if slot is not None]
        if slots and name not in structure.unobserved and all(map(structure.is_known, slots)):
            zeros = [np.transpose(value == 0) for value in structure.evaluate(slots)]
            mask = np.transpose(functools.reduce(np.logical_or, zeros))
            if mask.any() and (structure.is_share or not mask.all()):
                masks[name] = mask
    return masks


def sparing_left_out_rows(structure: Structure, terms: Sequence[str] | None = None) -> Structure:
    """The structure, with a target on which the data of such rows have no effect.

    `terms` are the `terms_to_spare`, if those are known from other data.
    """
    terms = terms_to_spare(structure) if terms is None else terms
    if not terms:
        return structure
    program = structure.program

    def evaluate(bound: Sequence[Array], blocks: Mapping[str, Array]) -> Evaluation:
        replaced = dict(zip(program.bound_slots, bound, strict=False))
        return evaluation(structure, blocks, replaced, terms)

    layout = structure.target.layout
    blocks = layout.split(np.zeros(layout.size))
    bound = program.bound if structure.is_traced else []
    spared = trace(evaluate, bound, blocks, bound=1, of=program)
    return replace(structure, target=structure.target.with_program(spared))


def evaluation(
    structure: Structure,
    blocks: Mapping[str, Array],
    replaced: Mapping[Slot, Array],
    terms: Sequence[str],
) -> Evaluation:
    """Run a model's program at these blocks, with other values in some slots, sparing `terms`."""
    free = dict(zip(structure.program.free_slots, jax.tree.leaves(dict(blocks)), strict=True))
    values = structure.known(replaced) | free | dict(replaced)
    run = Run(structure.flow, values, functools.partial(apply, structure.flow))
    slots = structure.slots
    spared = {name: _spare(structure, run, name) for name in terms}
    others = {name: slot for name, slot in slots.log_likelihoods.items() if name not in spared}
    inspection = slots.inspection._replace(from_numpy=(), escaped=())
    found = run.read(slots._replace(log_likelihoods=others, inspection=inspection))
    likelihoods = {name: term.log_likelihood() for name, term in spared.items()}
    return found._replace(
        observations=found.observations | spared,
        log_likelihoods=found.log_likelihoods | likelihoods,
    )


def terms_to_spare(structure: Structure) -> list[str]:
    """The terms that leave rows out, and so need another row's data in their place.

    A distribution class of the user's might read across rows, so its term is left as it is.
    """
    terms = structure.slots.observations
    return [name for name in left_out_rows(structure) if is_built_in(terms[name].distribution)]


def _spare(structure: Structure, run: Run, name: str) -> Observation:
    """A term whose distribution has an included row's data wherever a row is left out."""
    graph = structure.axes.graph
    slots = structure.slots.observations[name]
    term = run.read(slots)
    included = jnp.asarray(term.included())
    axes = graph.of(slots.value)[: included.ndim]

    def patched(slot: Slot) -> Any:
        return _with_stand_ins(run[slot], graph.of(slot), included, axes)

    def is_row_by_row(slot: Slot) -> bool:
        if slot not in structure.flow.makers or set(axes).isdisjoint(graph.of(slot)):
            return False
        read, made = graph.crossing(structure.flow.makers[slot])
        return (read | made).isdisjoint(axes)

    # The steps that work row by row on parameters are run again. What they read is not.
    parameters = {structure.slot(name) for name in structure.target.layout.names}
    deferred = {}
    for slot in structure.flow.upstream(jax.tree.leaves(slots.distribution)):
        if structure.is_known(slot):
            deferred[slot] = functools.partial(patched, slot)
        elif slot in parameters or not is_row_by_row(slot):
            deferred[slot] = functools.partial(run.__getitem__, slot)
    again = Run(structure.flow, {}, functools.partial(apply, structure.flow), deferred)
    return Observation(name, again.read(slots.distribution), *term.data)


def _with_stand_ins(
    value: Any, own: Sequence[Axis], included: Array, axes: Sequence[Axis]
) -> Array:
    """The value, with its first entry that is needed in place of each that is not."""
    shared = [axis for axis in axes if own.count(axis) == 1]
    if not shared or len(set(axes)) < len(axes):
        return value
    needed = included.any(axis=tuple(i for i, axis in enumerate(axes) if axis not in shared))
    places = [own.index(axis) for axis in shared]
    value = jnp.moveaxis(value, places, range(len(shared)))
    # With scalar indices this would be a slice, for which every device fetches all the rows.
    stand_in = value[jnp.unravel_index(jnp.argmax(needed)[None], needed.shape)][0]
    value = jnp.where(jnp.expand_dims(needed, range(needed.ndim, value.ndim)), value, stand_in)
    return jnp.moveaxis(value, range(len(shared)), places)
