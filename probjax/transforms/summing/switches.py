"""Recognise a change point: a term each of whose entries switches once as a scalar rises.

The term's total at every value of the scalar then follows from its entries before and after, by
running sums. That takes time in proportion to the rows, where a table would take their square.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.discrete import Range
from probjax.modeling.target import Target
from probjax.program.core import on_host
from probjax.program.entries import NONE, SEVERAL, sources_of_entries
from probjax.program.flow import Slot
from probjax.program.running import Run, bind
from probjax.transforms.rewriting import block_slots

_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def find_switches(target: Target, name: str, values: Range, slot: Slot) -> np.ndarray | None:
    """For each entry of a slot, the first offset of the scalar `name` at which it has switched.

    It is 0 for an entry that never does. The result is None if the slot is no such term.
    """
    program, flow = target.program, target.program.flow
    block = block_slots(target)[name]
    sources = program.sources(target.layout.marks(program.free_slots))
    upstream = flow.upstream([slot])
    numbers = {block: np.full(flow.shapes[block], SEVERAL)}
    for step in flow.steps:
        if step.name not in _COMPARISONS or upstream.isdisjoint(step.outputs):
            continue
        for side in (0, 1):
            moving, still = step.inputs[side], step.inputs[1 - side]
            is_scalar = flow.size(moving) == 1 and sources[moving] == {name}
            if not is_scalar or sources[still] or flow.size(still) == 1:
                continue
            levels = _levels(target, block, values, moving)
            if np.all(np.diff(levels) >= 0) or np.all(np.diff(levels) <= 0):
                data = program.evaluate(still)
                numbers[step.outputs[0]] = _first_changes(step.name, side, levels, data)
    if len(numbers) == 1:
        return None
    found = sources_of_entries(program, numbers, [slot])[slot].ravel()
    return None if SEVERAL in found else np.maximum(found, 0)


def switched_totals(before: Array, after: Array, switches: np.ndarray, width: int) -> Array:
    """A term's total at each offset. Nothing is subtracted, so an entry may be -inf."""
    if len(switches) == width and np.array_equal(switches, np.arange(1, width + 1) % width):
        before, after = jnp.roll(before, 1), jnp.roll(after, 1)  # The usual `t < tau`.
    else:
        before, after = (jax.ops.segment_sum(x, switches, width) for x in (before, after))
    waiting = jax.lax.cumsum(before[1:], reverse=True)
    return jax.lax.cumsum(after) + jnp.append(waiting, 0.0)


def _levels(target: Target, block: Slot, values: Range, slot: Slot) -> np.ndarray:
    """A scalar function of the unknown, at each of its values."""
    program = target.program

    def level(value: Array) -> Array:
        return Run(program.flow, program.known | {block: value}, bind)[slot]

    grid = np.add.outer(np.arange(values.width), values.low).astype(program.flow.dtypes[block])
    return on_host(jax.vmap(level), grid).ravel().astype(float)


def _first_changes(comparison: str, side: int, levels: np.ndarray, data: np.ndarray) -> np.ndarray:
    """By bisection, the first of some monotone levels at which each comparison has changed."""

    def at(places: np.ndarray) -> np.ndarray:
        operands = (data, levels[places]) if side else (levels[places], data)
        return _COMPARISONS[comparison](*operands)

    low, high = np.zeros(data.shape, int), np.full(data.shape, len(levels) - 1)
    first = at(low)
    changes = at(high) != first
    for _ in range(len(levels).bit_length()):
        middle = (low + high) // 2
        is_same = at(middle) == first
        low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
    return np.where(changes, high, NONE)
