"""All chains in one program: for a GPU, for several devices, and for hundreds of chains.

In each turn of one loop every chain takes a leapfrog step. A chain that ends a trajectory begins
its next in the same turn, so none waits for another's tree (Dance et al., arXiv:2503.17405).
Random numbers are made on the device, and the host hears only of whole pages.
"""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec

from probjax.mcmc.centring import Density
from probjax.mcmc.chains import SECONDS_A_CALL, Chains, Job
from probjax.mcmc.kernel import Kernel, Noise, energy, select, unmoved
from probjax.mcmc.programs import NEXT_STEP, Controls, as_point, as_row, evaluator
from probjax.runtime.devices import AXIS

_NUMBERS_A_PAGE = 2**21  # Over all chains.
_NUMBERS_A_BATCH = 2**24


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


class VectorizedChains(Chains):
    def __init__(self, density: Density, job: Job) -> None:
        target, devices = density.target, len(job.place)
        page_rows = int(np.clip(_NUMBERS_A_PAGE // (job.chains * target.layout.size), 4, 100))
        batch = np.clip(_NUMBERS_A_BATCH // job.program.largest_array, 1, 2048)
        super().__init__(density, job, page_rows, min(int(batch), 4 * job.chains))
        split_chains = devices > 1 and not job.split_rows
        self._mesh = job.place.sharding(True).mesh if split_chains else None
        self._spare = -job.chains % devices if split_chains else 0
        self._seconds_a_turn = 1e-2
        split = f", with the {'chains' if split_chains else 'rows'} shared among the devices"
        self.description = "vectorized chains" + split * (devices > 1)

    def _probe(self, points: np.ndarray) -> np.ndarray:
        batches = np.resize(points, (-(-len(points) // self._batch), self._batch, self.size))
        identity = (np.ones(self.size),)
        program = self._program(probe_points, identity, batches[0])
        found = [np.asarray(program(self.density, identity, batch)) for batch in batches]
        return np.concatenate(found)[: len(points)]

    def _fill(
        self, done: list[np.ndarray], gains: np.ndarray, factors: Any, controls: Controls
    ) -> None:
        key = np.random.SeedSequence([self.job.seed, self.pages]).generate_state(2)
        all_gains = np.pad(gains, (0, self.page_rows + 1 - len(gains)))
        # Copies of the last chain fill up the last device.
        numbers = np.minimum(np.arange(self.count + self._spare, dtype=np.int32), self.count - 1)
        while (rows := np.array([len(page) - 1 for page in done], np.int32)).min() < len(gains):
            records = np.stack([page[-1] for page in done])
            starts = Start(numbers, *(x[numbers] for x in (self.point.position, records, rows)))
            budget = self.job.place.agree(1 + SECONDS_A_CALL / self._seconds_a_turn)
            arguments = (
                factors,
                np.array(controls._replace(budget=budget)),
                all_gains,
                key,
                starts,
            )
            program = self._program(fill_pages, *arguments, large_arrays=True, mesh=self._mesh)
            began = time.perf_counter()
            pages, reached, turns = jax.device_get(program(self.density, *arguments))
            self._seconds_a_turn = (time.perf_counter() - began) / turns.max()
            for chain, (first, last) in enumerate(zip(rows, reached, strict=False)):
                done[chain] = np.concatenate([done[chain], pages[chain, first:last]])
            self.job.bar.update(int(np.sum(reached[: self.count] - rows)))
            self.job.checkpoint.save_if_due()


def probe_points(density: Density, factors: Any, points: Array, *, kernel: Kernel) -> Array:
    """A page's row for each point."""

    def row_at(x: Array) -> Array:
        point = evaluator(density, factors, 0.0, kernel)(x)
        level = energy(point, 0 * point.gradient)
        return as_row(unmoved(point._replace(log_density=-level), level), 0.0)

    return jax.vmap(row_at)(points)


def fill_pages(density: Density, *arguments: Any, kernel: Kernel, mesh: Any) -> Any:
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
        evaluate = evaluator(density, factors, origin, kernel)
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
