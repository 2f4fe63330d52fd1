"""A Gibbs sweep: draw each discrete unknown that could not be summed out, given all the rest.

Entries that share no term are drawn at once (Gonzalez et al. 2011, the chromatic sampler). So a
chain, a lattice or a few columns of rows take a few evaluations of the model, and not one an entry.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.discrete import Range
from probjax.modeling.target import Target, total
from probjax.program.core import Program, trace
from probjax.program.entries import NONE, SEVERAL, numbered, sources_of_entries
from probjax.program.flow import Shape, Slot
from probjax.program.running import Run, bind
from probjax.runtime.errors import ModelError
from probjax.transforms.rewriting import block_slots
from probjax.transforms.summing.plan import MOST_NUMBERS
from probjax.transforms.summing.recovery import pick
from probjax.transforms.summing.tables import Known
from probjax.transforms.summing.terms import before_sums, terms_of

_LONGEST_PERIOD = 4  # Of the stripes that are tried, which serve a chain of order 3.
_ENTRIES_A_COLOUR = 4  # With fewer, entries are taken one by one.
_MOST_WORK = 2 * 10**9  # The numbers that one sweep may go through: a few seconds.


class Schedule(NamedTuple):
    """How an unknown is swept.

    Attributes:
        slots: The entries of the terms that read it.
        colours: Of its entries, flat. Those of one colour are drawn together.
        owners: For each colour, the entry that each entry of the `slots` reads. It is None if
            entries are drawn one by one.
    """

    slots: Sequence[Slot]
    colours: np.ndarray
    owners: np.ndarray | None


def trace_sweep(target: Target, ranges: Mapping[str, Range]) -> Program:
    """The function from all blocks, and a uniform for each discrete entry, to new discrete blocks.

    Raises:
        ModelError: If a sweep would take too long.
    """
    program, slots = target.program, block_slots(target)
    schedules = {name: _schedule(target, slots[name]) for name in ranges}
    for name, schedule in schedules.items():
        _require_speed(program, name, ranges[name], schedule)

    def sweep(
        bound: list[Array], blocks: Mapping[str, Array], uniforms: Mapping[str, Array]
    ) -> dict[str, Array]:
        known = program.with_bound(bound).known
        known |= {slots[name]: x for name, x in blocks.items()}
        for name, schedule in schedules.items():
            known[slots[name]] = _redraw(
                program, known, slots[name], ranges[name], schedule, uniforms[name]
            )
        return {name: known[slots[name]] for name in ranges}

    dtype = jax.dtypes.canonicalize_dtype(float)
    blocks = target.layout.split(np.zeros(target.layout.size, dtype))
    uniforms = {name: blocks[name].ravel() for name in ranges}
    return trace(sweep, program.bound, blocks, uniforms, bound=1, of=program)


def _schedule(target: Target, block: Slot) -> Schedule:
    program, flow = target.program, target.program.flow
    tainted = flow.downstream([block])
    slots = [before_sums(flow, slot)[-1] for slot in terms_of(target).values() if slot in tainted]
    numbers = numbered(flow.shapes[block])
    for colours in _colourings(flow.shapes[block]):
        owners = []
        for colour in range(colours.max() + 1):
            marks = {block: np.where(colours == colour, numbers, NONE)}
            found = sources_of_entries(program, marks, slots)
            owners.append(np.concatenate([found[slot].ravel() for slot in slots]))
            if SEVERAL in owners[-1]:
                break
        else:
            return Schedule(slots, colours.ravel(), np.stack(owners).astype(np.int32))
    return Schedule(slots, numbers.ravel(), None)


def _colourings(shape: Shape) -> Iterator[np.ndarray]:
    """Patterns to try, fewest colours first: diagonal stripes, and lines along each axis."""
    places = np.indices(shape)
    stripes = [places.sum(axis=0) % period for period in range(1, _LONGEST_PERIOD + 1)]
    lines = [
        np.broadcast_to(numbered((*shape[:axis], 1, *shape[axis + 1 :])), shape)
        for axis in range(len(shape))
    ]
    for colours in sorted([*stripes, *lines], key=np.max):
        if (colours.max() + 1) * _ENTRIES_A_COLOUR <= colours.size:
            yield colours


def _require_speed(program: Program, name: str, values: Range, schedule: Schedule) -> None:
    flow = program.flow
    steps = flow.arithmetic(flow.upstream(schedule.slots) & program.varying)
    each = sum(flow.size(slot) for step in steps for slot in step.inputs)
    count = values.width * (int(schedule.colours.max()) + 1)
    table = values.width * sum(map(flow.size, schedule.slots))
    if count * each > _MOST_WORK or table > MOST_NUMBERS:
        raise ModelError(
            f"{name!r} cannot be summed out, and a Gibbs sweep of it would compute the model "
            f"{count:,} times for each draw, which goes through {count * each:,} numbers in tables "
            f"of {table:,}. The limits are {_MOST_WORK:,} and {MOST_NUMBERS:,}. Narrow its range, "
            "or use a continuous prior, such as a horseshoe."
        )


def _redraw(
    program: Program, known: Known, block: Slot, values: Range, schedule: Schedule, uniform: Array
) -> Array:
    """The block after each colour has been drawn in turn."""
    low, shape = values.low.ravel(), values.low.shape

    def tally(
        current: Array, is_drawn: Array, owners: Array | None, offset: Array
    ) -> tuple[Array, Array]:
        """With the drawn entries at this offset: their impossible terms, and the others' sum."""
        trial = jnp.where(is_drawn, low + offset, current).reshape(shape)
        run = Run(program.flow, {**known, block: trial}, bind)
        terms = [jnp.ravel(run[slot]) for slot in schedule.slots]
        parts = [(~(x > -jnp.inf), jnp.where(x > -jnp.inf, x, 0.0)) for x in terms]
        failures, logs = zip(*parts, strict=True)
        if owners is None:
            return total(failures)[None], total(logs)[None]
        by_owner = functools.partial(jax.ops.segment_sum, segment_ids=owners, num_segments=len(low))
        return by_owner(jnp.concatenate(failures, dtype=int)), by_owner(jnp.concatenate(logs))

    def turn(current: Array, colour: tuple[Array, Array | None]) -> tuple[Array, None]:
        number, owners = colour
        is_drawn = number == schedule.colours
        at_offset = functools.partial(tally, current, is_drawn, owners)
        failures, logs = jax.vmap(at_offset)(jnp.arange(values.width))
        # From an impossible state, as a start may be, this moves towards a possible one.
        logs = jnp.where(failures == failures.min(axis=0), logs, -jnp.inf)
        offsets = pick(logs, uniform[number] if owners is None else uniform)
        return jnp.where(is_drawn, low + offsets, current), None

    owners = None if schedule.owners is None else jnp.asarray(schedule.owners)
    colours = (jnp.arange(schedule.colours.max() + 1), owners)
    return jax.lax.scan(turn, jnp.ravel(known[block]), colours)[0].reshape(shape)
