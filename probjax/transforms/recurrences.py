"""Make the states of a running sum, or of a linear `scan`, the unknowns in place of its shocks.

Each state depends on all the shocks before it, so the shocks' precision is dense. Each shock
depends on two states, so the states' precision is a band.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.linalg.indexing import as_index, take
from probjax.modeling.target import Evaluation, Target
from probjax.program.degree import LINEAR
from probjax.program.flow import Flow, Step
from probjax.program.polynomial import NotPolynomial
from probjax.program.running import Run, bind, carries_of
from probjax.transforms.effects import degrees_in, density_terms
from probjax.transforms.quadratic import expansion_in, linear_rows
from probjax.transforms.rewriting import Blocks, Rerun, rewrite

_LEAST_LENGTH = 8  # A shorter sum may as well be written out.
_MOST_RECURRENCES = 6


class Shocks(NamedTuple):
    """Which of the effects, end to end, gives way to each state, flattened."""

    is_shock: np.ndarray  # For each effect.
    state_of_effect: np.ndarray
    has_shock: np.ndarray  # For each state. A first one may have none.
    effect_of_state: np.ndarray


def use_states(target: Target, effects: Sequence[str]) -> Target:
    """The same posterior, in which some of the effects' coordinates are a recurrence's states."""
    for _ in range(_MOST_RECURRENCES):
        for step in _recurrences(target, effects):
            if shocks := _find_shocks(target, effects, step):
                target = _with_states(target, effects, step, shocks)
                break
        else:
            break
    return target


def _recurrences(target: Target, effects: Collection[str]) -> list[Step]:
    flow = target.program.flow
    steps = [step for step in flow.steps if step.name in ("cumsum", "scan")]
    if not steps:
        return []
    degrees, needed = degrees_in(target, effects), flow.upstream(density_terms(target).values())
    return [
        step
        for step in steps
        if not needed.isdisjoint(step.outputs)
        and degrees[step.outputs[0]].degree == LINEAR
        and _shape_of_states(flow, step)[0] >= _LEAST_LENGTH
    ]


def _shape_of_states(flow: Flow, step: Step) -> tuple[int, int]:
    """The number of turns, and of the scalars carried from one to the next."""
    if step.name == "scan":
        return step.params["length"], sum(map(flow.size, step.inputs[carries_of(flow, step)]))
    length = flow.shapes[step.inputs[0]][step.params["axis"]]
    return length, flow.size(step.inputs[0]) // length


def _advance(flow: Flow, step: Step, run: Run, states: Array) -> tuple[Array, list[Array]]:
    """Each state as its turn would make it from the last of these; and the step's results.

    The states have shape (turn, scalar), in the order that the turns are taken.
    """
    inputs = [run[slot] for slot in step.inputs]

    def in_turn(sequence: Array) -> Array:
        return sequence[::-1] if step.params["reverse"] else sequence

    if step.name == "cumsum":
        summands = in_turn(jnp.moveaxis(inputs[0], step.params["axis"], 0))
        sums = jnp.moveaxis(in_turn(states.reshape(summands.shape)), 0, step.params["axis"])
        return jnp.pad(states[:-1], ((1, 0), (0, 0))) + summands.reshape(states.shape), [sums]
    body, carried = step.bodies[0], carries_of(flow, step)
    firsts = inputs[carried]
    ends = np.cumsum([jnp.size(first) for first in firsts])[:-1]

    def unpacked(state: Array) -> list[Array]:
        pieces = zip(jnp.split(state, ends), firsts, strict=True)
        return [piece.reshape(jnp.shape(first)) for piece, first in pieces]

    def packed(carries: Sequence[Array]) -> Array:
        return jnp.concatenate([jnp.ravel(carry) for carry in carries])

    def turn(before: Array, after: Array, entries: list[Array]) -> tuple[Array, list[Array]]:
        arguments = [*inputs[: carried.start], *unpacked(before), *entries]
        known = flow.literals | dict(zip(body.inputs, arguments, strict=True))
        made = body.outputs[: len(firsts)]
        results = Run(flow, dict(zip(made, unpacked(after), strict=True)) | known, bind)
        return packed(Run(flow, known, bind).read(made)), results.read(body.outputs[len(made) :])

    before = jnp.concatenate([packed(firsts)[None], states[:-1]])
    made, results = jax.vmap(turn)(before, states, list(map(in_turn, inputs[carried.stop :])))
    return made, [*unpacked(states[-1]), *map(in_turn, results)]


def _find_shocks(target: Target, effects: Sequence[str], step: Step) -> Shocks | None:
    """An effect for each state, which enters no other turn."""
    flow = target.program.flow
    shape = _shape_of_states(flow, step)
    if not shape[1]:
        return None
    if step.bodies and any(
        flow.dtypes[s] != np.float64 for s in step.inputs[carries_of(flow, step)]
    ):
        return None

    def turns(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Array:
        return _advance(flow, step, rerun.at(blocks), jnp.zeros(shape))[0]

    alone = rewrite(target, turns, ())
    slot, degrees = alone.program.outputs, degrees_in(alone, effects)
    if degrees[slot].degree != LINEAR:
        return None
    try:
        polynomial = expansion_in(alone, degrees)[slot]
        _, (rows,) = linear_rows(alone, effects, [(polynomial, shape[0] * shape[1])])
    except NotPolynomial:
        return None
    entries = rows.by_effect().tocsc()[:, :-1]
    lone = np.flatnonzero(np.diff(entries.indptr) == 1)
    effect_of_state = np.full(entries.shape[0], -1)
    effect_of_state[entries.indices[entries.indptr[lone]]] = lone
    has_shock = effect_of_state >= 0
    if not has_shock[shape[1] :].all():
        return None
    state_of_effect = np.full(entries.shape[1], -1)
    state_of_effect[effect_of_state[has_shock]] = np.flatnonzero(has_shock)
    indices = (as_index(np.maximum(index, 0)) for index in (state_of_effect, effect_of_state))
    return Shocks(state_of_effect >= 0, next(indices), has_shock, next(indices))


def _with_states(target: Target, effects: Sequence[str], step: Step, shocks: Shocks) -> Target:
    flow = target.program.flow
    shape = _shape_of_states(flow, step)
    layout = target.layout.only(effects)
    all_have_shocks = shocks.has_shock.all()
    changed = layout.owners(np.flatnonzero(shocks.is_shock))

    def evaluate(rerun: Rerun, shocks: Shocks, blocks: Blocks) -> Evaluation:
        def advance(flat: Array, states: Array) -> Array:
            run = rerun.at({**blocks, **layout.split(flat)})
            return _advance(flow, step, run, states.reshape(shape))[0].ravel()

        flat = layout.join(blocks)
        unshocked = jnp.where(shocks.is_shock, 0.0, flat)
        states = take(flat, shocks.effect_of_state)
        if not all_have_shocks:
            states = jnp.where(shocks.has_shock, states, advance(unshocked, states))
        direction = shocks.is_shock.astype(float)
        expected, slope = jax.jvp(lambda x: advance(x, states), [unshocked], [direction])
        slope = jnp.where(shocks.has_shock, slope, 1.0)
        found = take((states - expected) / slope, shocks.state_of_effect)
        written = layout.split(jnp.where(shocks.is_shock, found, flat))
        blocks = {**blocks, **{name: written[name] for name in changed}}
        _, results = _advance(flow, step, rerun.at(blocks), states.reshape(shape))
        replaced = {s: lambda _, x=x: x for s, x in zip(step.outputs, results, strict=True)}
        run = rerun.at(blocks, replaced)  # type: ignore[arg-type]
        before = jnp.sum(run[target.program.outputs.log_jacobians[changed[0]]])
        jacobian = before - jnp.sum(jnp.log(jnp.abs(slope)))
        return rerun.evaluation(run, log_jacobians={changed[0]: jacobian})

    return rewrite(target, evaluate, shocks)
