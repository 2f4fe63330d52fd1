"""A few chains on a CPU: each on its own thread, which compiled code lets use its own core.

A small model's gradient takes a microsecond, and each argument passed to compiled code takes ten.
So a chain's state, its random numbers and its results all travel in its page. Each row after the
first comes in holding the noise for one draw, and leaves holding that draw.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.mcmc.centring import Density
from probjax.mcmc.chains import SECONDS_A_CALL, Chains, Job
from probjax.mcmc.kernel import Kernel, Noise, Point
from probjax.mcmc.metric import diagonal
from probjax.mcmc.programs import COLUMNS, NEXT_STEP, STEPS, Controls, as_point, as_row, evaluator
from probjax.runtime.compiling import as_one_kernel
from probjax.runtime.devices import core_count

_SEED, _GAIN = -2, -1  # Where a row holds these on the way in.
_SECONDS_WORTH_A_THREAD = 3e-4


class ThreadedChains(Chains):
    description = "a thread for each chain"

    def __init__(self, density: Density, job: Job) -> None:
        page_rows = int(np.clip(2**15 // density.target.layout.size, 8, 250))
        super().__init__(density, job, page_rows, batch=None)
        self._identity = diagonal(np.ones(self.size)).factors()
        self._seconds_a_step, self._steps_a_draw = 1e-2, 1.0
        self._options = {"hot_loop": True, "one_core": core_count() < 4 * self.count}
        self._stop = threading.Event()

    def _probe(self, points: np.ndarray) -> np.ndarray:
        found = []
        for first in range(0, len(points), self.page_rows):
            batch, page = points[first : first + self.page_rows], self._blank_pages(1)[0]
            page[1 : len(batch) + 1, : self.size] = batch
            controls = np.array(Controls(last=len(batch), budget=len(batch), probing=True), float)
            arguments = (self._identity, np.zeros(self.size), controls, page)
            program = self._program(fill_page, *arguments, **self._options)
            found.append(np.asarray(program(self.density, *arguments))[1 : len(batch) + 1])
        return np.concatenate(found)

    def _fill(
        self, done: list[np.ndarray], gains: np.ndarray, factors: Any, controls: Controls
    ) -> None:
        pages, origins = self._noisy_pages(gains), self.point.position
        example = (factors, origins[0], np.array(controls), pages[0])
        program = self._program(fill_page, *example, **self._options)

        def fill(chain: int) -> None:
            page = pages[chain]
            page[: len(done[chain])] = done[chain]
            while (row := len(done[chain]) - 1) < len(gains) and not self._stop.is_set():
                began, budget = time.perf_counter(), 1 + SECONDS_A_CALL / self._seconds_a_step
                now = np.array(controls._replace(first=row, budget=budget))
                page = np.asarray(program(self.density, factors, origins[chain], now, page))
                done[chain] = page[: np.count_nonzero(page[:, NEXT_STEP])]
                steps = done[chain][row + 1 :, STEPS]
                self._seconds_a_step = (time.perf_counter() - began) / steps.sum()
                self._steps_a_draw = steps.sum() / len(steps)
                self.job.bar.update(len(steps))

        self._for_each_chain(fill, len(gains) * self._steps_a_draw * self._seconds_a_step)

    def _for_each_chain(self, fill: Callable[[int], None], seconds_each: float) -> None:
        jobs: list[Future[None]] = []
        try:
            if seconds_each < _SECONDS_WORTH_A_THREAD:
                for chain in range(self.count):
                    fill(chain)
            else:
                jobs.extend(self.job.pool.submit(fill, chain) for chain in range(self.count))
            while wait(jobs, timeout=SECONDS_A_CALL).not_done:
                self.job.checkpoint.save_if_due()
            self.job.checkpoint.save_if_due()
        except KeyboardInterrupt:
            self._stop.set()
            raise
        finally:
            for submitted in jobs:
                submitted.result()

    def _noisy_pages(self, gains: np.ndarray) -> np.ndarray:
        rng, rows = np.random.default_rng([self.job.seed, self.pages]), len(gains)
        pages = self._blank_pages(self.count)
        pages[:, 1 : rows + 1, : self.size] = rng.standard_normal((self.count, rows, self.size))
        # Short of 2³², to which single precision would round up.
        pages[:, 1 : rows + 1, _SEED] = rng.integers(2**32 - 2**8, size=(self.count, rows))
        pages[:, 1 : rows + 1, _GAIN] = gains
        return pages

    def _blank_pages(self, count: int) -> np.ndarray:
        return np.zeros((count, self.page_rows + 1, 2 * self.size + len(COLUMNS)), self._dtype)


def fill_page(
    density: Density,
    factors: tuple[Array, ...],
    origin: Array,
    controls: Array,
    page: Array,
    *,
    kernel: Kernel,
) -> Array:
    """Make draws. Where a call stops has no effect on them, so the clock may decide that.

    Rows that were not reached keep a `NEXT_STEP` of 0.
    """
    evaluate = evaluator(density, factors, origin, kernel)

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
        outcome = jax.lax.while_loop(
            lambda state: ~state.done,
            lambda state: kernel.advance(state, noise, tuning, evaluate),
            kernel.begin(point, noise, tuning),
        ).outcome
        record = as_row(outcome, plan.next_step(tuning.step, outcome.acceptance, rows[1, _GAIN]))
        page = jax.lax.dynamic_update_index_in_dim(page, record, row + 1, 0)
        return row + 1, spent + outcome.steps, page

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[0] < controls[1]) & (carry[1] < controls[2])

    def fill(page: Array) -> Array:
        start = (controls[0].astype(jnp.int32), jnp.int32(0), page)
        return jax.lax.while_loop(unfinished, draw, start)[2]

    return as_one_kernel(fill, density.target.program.operations())(page)
