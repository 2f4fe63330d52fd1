"""A few chains on a CPU: each on its own thread, which compiled code lets use its own core.

A small model's gradient takes a microsecond, and each argument passed to compiled code takes ten.
So a chain's state, its random numbers and its results all travel in its page. Each row after the
first comes in holding the noise for one draw, and leaves holding that draw.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.mcmc.centring import Density
from probjax.mcmc.engines.base import PageRequest, Rows, Task
from probjax.mcmc.engines.pages import (
    NEXT_STEP,
    STEPS,
    Controls,
    as_columns,
    as_point,
    as_row,
    blank_rows,
)
from probjax.mcmc.kernels.base import Kernel, Noise, Point, transition
from probjax.mcmc.kernels.whitened import Whitened
from probjax.mcmc.metric import diagonal
from probjax.runtime.compiling import as_one_kernel, compiled
from probjax.runtime.machine import core_count
from probjax.runtime.threads import on_all_cores

_SEED, _GAIN = -2, -1  # Where a row holds these on the way in.
_LARGEST_SEED = 2**32 - 2**8  # Single precision would round anything larger up to 2³².
# A page is copied at every call, so it should stay in the cache, yet dwarf the cost of a call.
_COORDINATES_A_PAGE = 2**15
_PAGE_ROWS = (8, 250)
_CORES_TO_SHARE_A_CHAIN = 4  # With fewer for each chain, XLA must not split a chain's loops.


@dataclass(frozen=True)
class ThreadedEngine:
    """An `Engine` with a task for each chain."""

    kernel: Kernel
    size: int
    page_rows: int
    one_core: bool
    description: str = "a thread for each chain"
    batch: None = None

    @classmethod
    def build(cls, kernel: Kernel, size: int, chains: int) -> Self:
        page_rows = int(np.clip(_COORDINATES_A_PAGE // size, *_PAGE_ROWS))
        return cls(kernel, size, page_rows, core_count() < _CORES_TO_SHARE_A_CHAIN * chains)

    def probe(self, density: Density, points: np.ndarray) -> np.ndarray:
        identity = diagonal(np.ones(self.size)).factors()
        program = self._program(density, identity)

        def evaluate(first: int) -> np.ndarray:
            batch = points[first : first + self.page_rows]
            rows = slice(1, len(batch) + 1)
            page = self._blank_page()
            page[rows, : self.size] = batch
            controls = np.array(Controls(last=len(batch), budget=np.inf, probing=True), float)
            filled = program(density, identity, np.zeros(self.size), controls, page)
            return np.asarray(filled)[rows]

        return np.concatenate(on_all_cores(evaluate, range(0, len(points), self.page_rows)))

    def tasks(self, request: PageRequest) -> list[Task]:
        program = self._program(request.density, request.factors)
        pages = self._noisy_pages(request)

        def advance(chain: int, rows: Rows, budget: float) -> tuple[Rows, float]:
            (before,) = rows
            page = pages[chain].copy()
            page[: len(before)] = before
            controls = np.array(request.controls._replace(first=len(before) - 1, budget=budget))
            origin = request.origins[chain]
            page = np.asarray(program(request.density, request.factors, origin, controls, page))
            after = page[: np.count_nonzero(page[:, NEXT_STEP])]
            return [after], float(after[len(before) :, STEPS].sum())

        return [Task(slice(i, i + 1), partial(advance, i)) for i in range(len(pages))]

    def _program(self, density: Density, factors: tuple[np.ndarray, ...]) -> Callable[..., Array]:
        example = (np.zeros(self.size), np.array(Controls(), float), self._blank_page())
        options = {"hot_loop": True, "one_core": self.one_core}
        return compiled(fill_page, density, factors, *example, kernel=self.kernel, **options)

    def _noisy_pages(self, request: PageRequest) -> np.ndarray:
        rng = np.random.default_rng(request.entropy)
        chains, draws = len(request.origins), len(request.gains)
        pages = blank_rows((chains, self.page_rows + 1), self.size)
        rows = pages[:, 1 : draws + 1]
        rows[..., : self.size] = rng.standard_normal((chains, draws, self.size))
        rows[..., _SEED] = rng.integers(_LARGEST_SEED, size=(chains, draws))
        rows[..., _GAIN] = request.gains
        return pages

    def _blank_page(self) -> np.ndarray:
        return blank_rows((self.page_rows + 1,), self.size)


def fill_page(
    density: Density,
    factors: tuple[Array, ...],
    origin: Array,
    controls: Array,
    page: Array,
    *,
    kernel: Kernel,
) -> Array:
    """Make one chain's draws. Rows that were not reached keep a `NEXT_STEP` of 0."""
    evaluate = Whitened(density, factors, origin, kernel)

    def draw(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        row, spent, page = carry
        plan = Controls(*(controls[i] for i in range(len(controls))))
        rows = jax.lax.dynamic_slice_in_dim(page, row, 2, allow_negative_indices=False)
        noise = Noise(rows[1, : len(origin)], rows[1, _SEED].astype(jnp.uint32))
        # A step of 0 from a point of no density is a move that every kernel accepts. So this
        # program can also evaluate the density at given points, which saves compiling another.
        probing, nowhere = plan.probing > 0, Point(noise.normal, 0.0, -jnp.inf)
        point = jax.tree.map(lambda a, b: jnp.where(probing, a, b), nowhere, as_point(rows[0]))
        tuning = plan.tuning(jnp.where(probing, 0.0, rows[0, NEXT_STEP]))
        point, outcome = transition(kernel, point, noise, tuning, evaluate)
        next_step = plan.next_step(tuning.step, outcome.acceptance, rows[1, _GAIN])
        record = as_row(point, jnp.stack(as_columns(outcome, next_step)))
        page = jax.lax.dynamic_update_index_in_dim(page, record, row + 1, 0)
        return row + 1, spent + outcome.steps, page

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[0] < controls[1]) & (carry[1] < controls[2])

    def fill(page: Array) -> Array:
        start = (controls[0].astype(jnp.int32), jnp.int32(0), page)
        return jax.lax.while_loop(unfinished, draw, start)[2]

    return as_one_kernel(fill, density.operations())(page)
