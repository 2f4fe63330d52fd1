"""All chains in one program: for a GPU, for several devices, and for hundreds of chains.

In each turn of one loop every chain takes a leapfrog step. A chain that ends a trajectory begins
its next in the same turn, so none waits for another's tree (Dance et al., arXiv:2503.17405).
Random numbers are made on the device, and the host hears only of whole pages.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from probjax.mcmc.centring import Density
from probjax.mcmc.engine import Order, Rows, Task
from probjax.mcmc.kernel import Kernel, Noise, in_motion, select, unmoved
from probjax.mcmc.programs import (
    LOG_DENSITY,
    NEXT_STEP,
    Controls,
    Whitened,
    as_point,
    as_row,
    blank_rows,
)
from probjax.modeling.target import Target
from probjax.runtime.compiling import compiled
from probjax.runtime.devices import AXIS, Place

_NUMBERS_A_PAGE = 2**21  # Over all chains.
_PAGE_ROWS = (4, 100)
# Points are probed side by side as far as memory allows, and as there are likely to be any.
_NUMBERS_A_BATCH = 2**24
_LARGEST_BATCH = 2048
_PROBES_A_CHAIN = 4


class Start(NamedTuple):
    """A chain at the start of a call: its latest `record`, and how many draws the page has."""

    number: Any
    origin: Any
    record: Any
    row: Any


class Lane(NamedTuple):
    """A chain inside the loop. Once it is not `active`, its moves no longer count."""

    row: Array
    active: Array
    step: Array
    state: Any
    page: Array


@dataclass(frozen=True)
class VectorizedEngine:
    """An `Engine` whose task moves as many chains as its program has `lanes`."""

    kernel: Kernel
    lanes: int
    page_rows: int
    batch: int
    mesh: Mesh | None  # Of the devices that share the lanes.
    description: str

    @classmethod
    def build(
        cls, kernel: Kernel, target: Target, chains: int, place: Place, split_rows: bool
    ) -> Self:
        page_rows = int(np.clip(_NUMBERS_A_PAGE // (chains * target.layout.size), *_PAGE_ROWS))
        batch = int(np.clip(_NUMBERS_A_BATCH // target.program.largest_array, 1, _LARGEST_BATCH))
        split_chains = len(place) > 1 and not split_rows
        split = f", with the {'chains' if split_chains else 'rows'} shared among the devices"
        return cls(
            kernel=kernel,
            lanes=chains + (-chains % len(place) if split_chains else 0),
            page_rows=page_rows,
            batch=min(batch, _PROBES_A_CHAIN * chains),
            mesh=place.sharding(True).mesh if split_chains else None,  # type: ignore[arg-type]
            description="vectorized chains" + split * (len(place) > 1),
        )

    def probe(self, density: Density, points: np.ndarray) -> np.ndarray:
        count, size = points.shape
        batches = np.resize(points, (-(-count // self.batch), self.batch, size))
        identity = (np.ones(size),)
        program = compiled(probe_points, density, identity, batches[0], kernel=self.kernel)
        found = [jax.device_get(program(density, identity, batch)) for batch in batches]
        return np.concatenate(found)[:count]

    def tasks(self, order: Order) -> list[Task]:
        key = np.random.SeedSequence(order.entropy).generate_state(2)
        gains = np.pad(order.gains, (0, self.page_rows + 1 - len(order.gains)))

        def arguments(first: int, rows: Rows, budget: float) -> tuple[object, ...]:
            # Copies of the last chain fill the spare lanes.
            used = np.minimum(np.arange(self.lanes, dtype=np.int32), len(rows) - 1)
            starts = Start(
                number=first + used,
                origin=order.origins[first + used],
                record=np.stack([page[-1] for page in rows])[used],
                row=np.array([len(page) - 1 for page in rows], np.int32)[used],
            )
            controls = np.array(order.controls._replace(budget=budget))
            return order.density, order.factors, controls, gains, key, starts

        example = arguments(0, [blank_rows((1,), order.origins.shape[1])], 0.0)
        program = compiled(
            fill_pages, *example, large_arrays=True, kernel=self.kernel, mesh=self.mesh
        )

        def advance(first: int, rows: Rows, budget: float) -> tuple[Rows, float]:
            pages, reached, turns = jax.device_get(program(*arguments(first, rows, budget)))
            after = [
                np.concatenate([before, page[len(before) - 1 : last]])
                for before, page, last in zip(rows, pages, reached, strict=False)
            ]
            return after, float(turns.max())

        firsts = range(0, len(order.origins), self.lanes)
        return [Task(slice(i, i + self.lanes), partial(advance, i)) for i in firsts]


def probe_points(density: Density, factors: Any, points: Array, *, kernel: Kernel) -> Array:
    """A page's row for each point."""

    def row_at(x: Array) -> Array:
        point = Whitened(density, factors, 0.0, kernel)(x)
        still = in_motion(point, 0 * point.gradient)  # Its energy shows a gradient that failed.
        return as_row(unmoved(still), 0.0).at[LOG_DENSITY].set(-still.energy)

    return jax.vmap(row_at)(points)


def fill_pages(density: Density, *arguments: Any, kernel: Kernel, mesh: Mesh | None) -> Any:
    """`_run_lanes`, with each device of a `mesh` running its own chains in its own loop."""

    def run(*arguments: Any) -> Any:
        return _run_lanes(*arguments, kernel=kernel)

    if mesh is not None:
        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        specs = (*[whole] * len(arguments), split)
        return jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)(
            density, *arguments
        )
    return run(density, *arguments)


def _run_lanes(
    density: Density,
    factors: Any,
    controls: Array,
    gains: Array,
    key: Array,
    starts: Start,
    *,
    kernel: Kernel,
) -> tuple[Array, Array, Array]:
    """Each chain's draws, how many of them are now done, and the turns that it all took."""
    plan, rows = Controls(*controls), len(gains)

    def noise_for(start: Start) -> Noise:
        own = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), start.number)
        first, second = jax.random.split(own)
        normal = jax.random.normal(first, (rows, len(start.origin)))
        return Noise(normal, jax.random.bits(second, (rows,), jnp.uint32))

    def begin(record: Array, noises: Noise, row: Array) -> Any:
        noise = Noise(*(part[row] for part in noises))
        return kernel.begin(as_point(record), noise, plan.tuning(record[NEXT_STEP]))

    def first_lane(start: Start, noises: Noise) -> Lane:
        state, page = begin(start.record, noises, start.row), jnp.zeros((rows, len(start.record)))
        return Lane(start.row, start.row < plan.last, start.record[NEXT_STEP], state, page)

    def take_turn(lane: Lane, origin: Array, noises: Noise, turn: Array) -> Lane:
        noise = Noise(*(part[lane.row] for part in noises))
        evaluate = Whitened(density, factors, origin, kernel)
        state = kernel.advance(lane.state, noise, plan.tuning(lane.step), evaluate)
        step = plan.next_step(lane.step, state.outcome.acceptance, gains[lane.row])
        record = as_row(state.outcome, step)
        row = lane.row + (state.done & lane.active)
        return Lane(
            row=row,
            active=lane.active & ~(state.done & ((row >= plan.last) | (turn >= plan.budget))),
            step=jnp.where(state.done, step, lane.step),
            state=select(state.done, begin(record, noises, row), state),
            page=lane.page.at[lane.row].set(record),  # Rewritten until its draw is done.
        )

    noises, all_take_turn = jax.vmap(noise_for)(starts), jax.vmap(take_turn, (0, 0, 0, None))
    lanes, turns = jax.lax.while_loop(
        lambda carry: carry[0].active.any(),
        lambda carry: (all_take_turn(carry[0], starts.origin, noises, carry[1]), carry[1] + 1),
        (jax.vmap(first_lane)(starts, noises), jnp.int32(0)),
    )
    return lanes.page, lanes.row, jnp.full(len(lanes.row), turns)
