"""All chains in one program: for a GPU, for several devices, and for hundreds of chains.

This is the host's side of the loop in `lanes.py`. Random numbers are made on the device, and the
host hears only of blocks of draws.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from probjax.mcmc.centring import Density
from probjax.mcmc.engines.base import PageRequest, Rows, Task
from probjax.mcmc.engines.lanes import Loop, Start, run_lanes
from probjax.mcmc.engines.packing import Loose, Packed
from probjax.mcmc.engines.pages import COLUMNS, LOG_DENSITY, as_row, blank_rows
from probjax.mcmc.kernels.base import Kernel, hamiltonian, kinetic_energy
from probjax.mcmc.kernels.whitened import Whitened
from probjax.modeling.discrete import discrete_names
from probjax.modeling.target import Target
from probjax.runtime.compiling import compiled
from probjax.runtime.devices import AXIS, Place

_NUMBERS_A_PAGE = 2**21  # Over all chains.
_PAGE_ROWS = (4, 100)
# Points are probed side by side as far as memory allows, and as there are likely to be any.
_NUMBERS_A_BATCH = 2**24
_LARGEST_BATCH = 2048
_PROBES_A_CHAIN = 4

# On a GPU. Seven tests cover four levels of a tree, so one leaf in 32 needs a second turn. That
# costs more than the tests for ten levels do, if the model has many numbers for each parameter.
_FEW_TESTS, _MANY_TESTS = 7, 19
_NUMBERS_WORTH_MANY_TESTS = 1000
_TURNS_A_ROUND = 4  # A call wastes about half a round.
_BLOCKS_A_PAGE = 10


@dataclass(frozen=True)
class VectorizedEngine:
    """An `Engine` whose task moves as many chains as its program has `lanes`."""

    kernel: Kernel
    loop: Loop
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
            loop=_loop_for(place, target, page_rows),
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

    def tasks(self, request: PageRequest) -> list[Task]:
        key = np.random.SeedSequence(request.entropy).generate_state(2)
        gains = np.pad(request.gains, (0, self.page_rows - len(request.gains)))

        def arguments(first: int, rows: Rows, budget: float) -> tuple[object, ...]:
            # Copies of the last chain fill the spare lanes.
            used = np.minimum(np.arange(self.lanes, dtype=np.int32), len(rows) - 1)
            starts = Start(
                number=first + used,
                origin=request.origins[first + used],
                record=np.stack([page[-1] for page in rows])[used],
                row=np.array([len(page) - 1 for page in rows], np.int32)[used],
            )
            controls = np.array(request.controls._replace(budget=budget))
            return request.density, request.factors, controls, gains, key, starts

        example = arguments(0, [blank_rows((1,), request.origins.shape[1])], 0.0)
        program = compiled(
            fill_pages,
            *example,
            large_arrays=True,
            kernel=self.kernel,
            loop=self.loop,
            mesh=self.mesh,
        )

        def advance(first: int, rows: Rows, budget: float) -> tuple[Rows, float]:
            blocks, *counts = program(*arguments(first, rows, budget))
            reached, turns = jax.device_get(counts)
            return _extended(rows, blocks, reached), float(turns.max())

        firsts = range(0, len(request.origins), self.lanes)
        return [Task(slice(i, i + self.lanes), partial(advance, i)) for i in firsts]


def _loop_for(place: Place, target: Target, page_rows: int) -> Loop:
    if place.is_cpu:
        return Loop(Loose, tests_a_turn=None, turns_a_round=1, rows_a_block=page_rows)
    dear = target.program.largest_array >= _NUMBERS_WORTH_MANY_TESTS * target.layout.size
    return Loop(
        Packed,
        tests_a_turn=_MANY_TESTS if dear else _FEW_TESTS,
        # With Gibbs sweeps a turn is a whole transition, which is too much to waste.
        turns_a_round=1 if discrete_names(target) else _TURNS_A_ROUND,
        rows_a_block=-(-page_rows // _BLOCKS_A_PAGE),
    )


def _extended(rows: Rows, blocks: list[Array], reached: np.ndarray) -> Rows:
    """Each chain's rows with its new draws. Only the blocks that hold some leave the device."""
    size = blocks[0].shape[1]
    first = (min(map(len, rows)) - 1) // size
    fetched = jax.device_get(blocks[first : max(first, (reached.max() - 1) // size) + 1])
    pages = fetched[0] if len(fetched) == 1 else np.concatenate(fetched, axis=1)
    skipped = first * size
    return [
        np.concatenate([before, page[len(before) - 1 - skipped : last - skipped]])
        for before, page, last in zip(rows, pages, reached, strict=False)
    ]


def probe_points(density: Density, factors: Any, points: Array, *, kernel: Kernel) -> Array:
    """A page's row for each point."""

    def row_at(x: Array) -> Array:
        point = Whitened(density, factors, 0.0, kernel)(x)
        # The energy at rest shows a gradient that failed.
        energy = hamiltonian(kinetic_energy(0 * point.gradient), point.log_density)
        return as_row(point, jnp.zeros(len(COLUMNS)).at[LOG_DENSITY].set(-energy))

    return jax.vmap(row_at)(points)


def fill_pages(
    density: Density, *arguments: Any, kernel: Kernel, loop: Loop, mesh: Mesh | None
) -> Any:
    """`run_lanes`, with each device of a `mesh` running its own chains in its own loop."""

    def run(*arguments: Any) -> Any:
        return run_lanes(*arguments, kernel=kernel, loop=loop)

    if mesh is not None:
        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        specs = (*[whole] * len(arguments), split)
        return jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)(
            density, *arguments
        )
    return run(density, *arguments)
