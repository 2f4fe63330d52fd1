"""The loop of the vectorized chains, each of which has a *lane* in it.

In each turn every chain takes a leapfrog step. A chain that ends a trajectory begins its next in
the same turn, so none waits for another's tree (Dance et al., arXiv:2503.17405).

A GPU pays for each kernel, and for each pass over a vector, whether or not a chain needed it. So
the end of a trajectory touches no vector: the next momentum is on the chain's shelf already, and
the draw stays there until the loop is over. `python -m benchmarks.h100` counts what a turn costs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from probjax.mcmc.centring import Density
from probjax.mcmc.engines.packing import Entry, Loose, Packed
from probjax.mcmc.engines.pages import NEXT_STEP, Controls, as_columns, as_point
from probjax.mcmc.kernels.base import LANES, Kernel, hamiltonian, kinetic_energy, select
from probjax.mcmc.kernels.shelf import Held, Shelf
from probjax.mcmc.kernels.whitened import Whitened


class Loop(NamedTuple):
    """The choices that change what the draws cost, and not the draws."""

    packing: type[Loose] | type[Packed]
    tests_a_turn: int | None  # For a U-turn; see `Shelf`.
    turns_a_round: int  # Between two checks of whether any chain is still active.
    rows_a_block: int  # Of the page, which is returned in blocks so that the host can fetch a few.


class Start(NamedTuple):
    """A chain at the start of a call: its latest `record`, and how many draws the page has."""

    number: Any
    origin: Any
    record: Any
    row: Any


class Given(NamedTuple):
    """What a chain reads in the loop: its origin, and two numbers for each row of its page."""

    origin: Array
    seeds: Array
    kinetic_energies: Array


class Lane(NamedTuple):
    """A chain's numbers inside the loop. Once it is not `active`, its moves no longer count."""

    row: Array
    active: Array
    turns: Array  # While it was.
    step: Array
    seed: Array
    spare: tuple[Array, ...]  # Of its shelf.
    state: Any  # The kernel's.


class Carry(NamedTuple):
    numbers: Loose[Lane] | Packed[Lane]
    vectors: Array  # Of the shelf.


def run_lanes(
    density: Density,
    factors: tuple[Array, ...],
    controls: Array,
    gains: Array,
    key: Array,
    starts: Start,
    *,
    kernel: Kernel,
    loop: Loop,
) -> tuple[list[Array], Array, Array]:
    """The blocks of each chain's page, how many of its rows are now done, and the turns it took.

    The rows that this call did not make hold nothing of use.
    """
    plan, rows = Controls(*controls), len(gains)

    def begin(place: Array, log_density: Array, step: Array, row: Array, given: Given) -> Any:
        energy = hamiltonian(_at(given.kinetic_energies, row), log_density)
        start = Held(place, kernel.room.rows + jnp.minimum(row, rows - 1), log_density, energy)
        return kernel.begin(start, _at(given.seeds, row), plan.tuning(step))

    def enter(start: Start) -> tuple[Carry, Given]:
        normals, seeds = _noise(key, start.number, rows, len(start.origin))
        given = Given(start.origin, seeds, kinetic_energy(normals))
        point, step = as_point(start.record), start.record[NEXT_STEP]
        shelf, place = Shelf.holding(point, normals, kernel.room, rows, loop.tests_a_turn)
        lane = Lane(
            row=start.row,
            active=start.row < plan.last,
            turns=jnp.int32(0),
            step=step,
            seed=_at(seeds, start.row),
            spare=shelf.spare,
            state=begin(place, point.log_density, step, start.row, given),
        )
        blank = Entry(start.row, place, as_columns(lane.state.outcome, step))
        return Carry(loop.packing.opened(lane, blank, rows), shelf.vectors), given

    def take_turn(carry: Carry, given: Given) -> Carry:
        lane = carry.numbers.lane
        shelf = Shelf(carry.vectors, lane.spare, loop.tests_a_turn)
        evaluate = Whitened(density, factors, given.origin, kernel)
        tuning = plan.tuning(lane.step)
        state, shelf = kernel.advance(lane.state, shelf, lane.seed, tuning, evaluate)

        draw, drawn = state.outcome.draw, state.done & lane.active
        step = plan.next_step(lane.step, state.outcome.acceptance, _at(gains, lane.row))
        row = lane.row + drawn
        following = Lane(
            row=row,
            active=lane.active & ~(drawn & ((row >= plan.last) | (lane.turns >= plan.budget))),
            turns=lane.turns + lane.active,
            step=jnp.where(state.done, step, lane.step),
            seed=_at(given.seeds, row),
            spare=select(drawn, shelf.keeping(draw.point, lane.row).spare, lane.spare),
            state=select(state.done, begin(draw.point, draw.log_density, step, row, given), state),
        )
        entry = Entry(lane.row, draw.point, as_columns(state.outcome, step))
        return Carry(carry.numbers.after(following, entry), shelf.vectors)

    def take_round(carry: Carry) -> Carry:
        """The host need not read the condition of a loop whose turns XLA can count."""
        take_turns = jax.vmap(take_turn, axis_name=LANES)
        return lax.fori_loop(0, loop.turns_a_round, lambda _, now: take_turns(now, givens), carry)

    def blocks(carry: Carry) -> list[Array]:
        entries = carry.numbers.entries
        parts = [slice(i, i + loop.rows_a_block) for i in range(0, rows, loop.rows_a_block)]
        return [_page_rows(entries, carry.vectors, part) for part in parts]

    first, givens = jax.vmap(enter)(starts)
    last = lax.while_loop(lambda carry: carry.numbers.lane.active.any(), take_round, first)
    return jax.vmap(blocks)(last), last.numbers.lane.row, last.numbers.lane.turns


def _page_rows(entries: Entry, vectors: Array, part: slice) -> Array:
    points = entries.point[part]
    columns = jnp.stack(entries.columns, axis=1)[part]
    return jnp.concatenate([vectors[points], vectors[points + 1], columns], axis=1)


def _noise(key: Array, chain: Array, rows: int, size: int) -> tuple[Array, Array]:
    """The standard normals and the seed for each row of a chain's page."""
    own = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), chain)
    first, second = jax.random.split(own)
    return jax.random.normal(first, (rows, size)), jax.random.bits(second, (rows,), jnp.uint32)


def _at(values: Array, row: Array) -> Array:
    """Past the end of a page, where no move counts, it is the last."""
    return lax.dynamic_index_in_dim(values, row, keepdims=False, allow_negative_indices=False)
