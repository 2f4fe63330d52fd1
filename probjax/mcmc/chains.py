"""A run's chains as warm-up and sampling see them: from the host, in NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from probjax.mcmc.centring import Centring, Density
from probjax.mcmc.checkpoint import Checkpoint
from probjax.mcmc.kernel import Point
from probjax.mcmc.metric import Metric
from probjax.mcmc.programs import COLUMNS, LOG_DENSITY, NEXT_STEP, Controls, report
from probjax.mcmc.settings import Method
from probjax.program.core import Program
from probjax.runtime.compiling import compiled
from probjax.runtime.devices import Place

SECONDS_A_CALL = 0.25  # The longest wait for the progress bar, a checkpoint or Ctrl-C.
# From here on, averages over the chains are precise enough to tune by, and each may be short.
MANY_CHAINS = 100


class Job(NamedTuple):
    """What stays the same throughout a run. `kept` names the quantities to report."""

    method: Method
    chains: int
    seed: int
    kept: tuple[str, ...]
    place: Place
    split_rows: bool
    program: Program
    pool: ThreadPoolExecutor
    bar: Any
    checkpoint: Checkpoint


class Setting(NamedTuple):
    """What warm-up tunes, apart from each chain's step."""

    metric: Metric
    most_steps: int
    length: float = 0.0


class Draws(NamedTuple):
    """Arrays of shape (chain, draw, ...)."""

    position: np.ndarray
    gradient: np.ndarray
    stats: dict[str, np.ndarray]


class Chains(ABC):
    """Where each chain is (`point`), its `step`, and the means to move them, a page at a time.

    `batch` is how many points a program may evaluate side by side, if more than one.
    """

    description: str

    def __init__(self, density: Density, job: Job, page_rows: int, batch: int | None) -> None:
        self.job, self.method, self.count = job, job.method, job.chains
        self.density = job.place.put(density, job.split_rows)
        layout = density.target.layout
        self.size, self.page_rows = layout.size, page_rows
        self.point: Any = None  # Set by whoever finds the starts.
        self.step = np.ones(self.count)
        self.evaluations = self.pages = 0
        self.interrupted = False
        self._dtype = np.dtype(jax.dtypes.canonicalize_dtype(float))
        self._programs: dict[Any, Callable[..., Any]] = {}
        width = max(self.size, sum(q.size for q in layout.quantities if q.name in job.kept))
        self._batch: Any = batch
        self._report_rows = max(batch or 1, min(2**16 // width, 1000))
        self._report: Any = None

    @abstractmethod
    def _probe(self, points: np.ndarray) -> np.ndarray:
        """A row of a page for each point, with its gradient and log density filled in."""

    @abstractmethod
    def _fill(
        self, done: list[np.ndarray], gains: np.ndarray, factors: Any, controls: Controls
    ) -> None:
        """Lengthen each chain's page in `done` until it has a draw for each of `gains`."""

    def probe(self, points: np.ndarray) -> Point:
        """The density at points of shape (..., size); -inf wherever it is not usable."""
        flat, size = points.reshape(-1, self.size), self.size
        self.evaluations += len(flat)
        rows = self._probe(flat).astype(float).reshape(*points.shape[:-1], -1)
        return Point(points, rows[..., size : 2 * size], rows[..., LOG_DENSITY])

    def report(self, points: np.ndarray) -> Any:
        """`programs.report` for points of shape (chain, draw, size)."""
        flat, rows = points.reshape(-1, self.size), self._report_rows
        batches = np.resize(flat, (max(1, -(-len(flat) // rows)), rows, self.size))
        results = [self._report.result()(self.density, batch) for batch in batches]

        def join(*parts: Any) -> np.ndarray:
            whole = np.concatenate([np.asarray(part) for part in parts], dtype=float)[: len(flat)]
            return whole.reshape(points.shape[:-1] + whole.shape[1:])

        return jax.tree.map(join, *results)

    def recentre(self, centring: Mapping[str, Centring]) -> None:
        self.density = self.density._replace(centring=self.job.place.put(centring))

    def run(self, count: int, setting: Setting, gain: Any = 0.0, boost: float = 0.0) -> Draws:
        """`count` draws from each chain, or after Ctrl-C as many as all of them have.

        Each draw's acceptance moves the log step by `gain` times its distance from the target.
        """
        gains, parts = np.broadcast_to(gain, count), []
        for first in range(0, count, self.page_rows):
            parts.append(self._run_page(setting, gains[first : first + self.page_rows], boost))
            if self.interrupted:
                break
        return jax.tree.map(lambda *a: np.concatenate(a, axis=1), *parts) if parts[1:] else parts[0]

    def _run_page(self, setting: Setting, gains: np.ndarray, boost: float) -> Draws:
        metric, size, method = setting.metric, self.size, self.method
        most_steps = min(setting.most_steps, method.most_steps)
        controls = Controls(
            0, len(gains), 0, most_steps, setting.length, method.target_accept, boost
        )
        self.pages += 1
        done = self.job.checkpoint.next_page(list(self._first_rows(metric)))
        self.job.bar.update(sum(map(len, done)) - self.count)
        try:
            self._fill(done, gains, metric.factors(), controls)
        except KeyboardInterrupt:
            self.interrupted = True
        length = min(map(len, done))
        rows = np.stack([part[:length] for part in done], dtype=float)
        stats = dict(zip(COLUMNS, np.moveaxis(rows[:, 1:, 2 * size :], -1, 0), strict=True))
        stats["step_size"] = rows[:, :-1, NEXT_STEP]
        with np.errstate(all="ignore"):
            position = self.point.position[:, None] + metric.colour(rows[:, 1:, :size])
            gradient = metric.colour_gradient(rows[:, 1:, size : 2 * size])
        self.evaluations += int(stats["steps"].sum())
        if not self.interrupted:
            self.point = Point(position[:, -1], gradient[:, -1], stats["log_density"][:, -1])
            self.step = stats["next_step"][:, -1]
        return Draws(position, gradient, stats)

    def _first_rows(self, metric: Metric) -> np.ndarray:
        """Whitened coordinates start at 0, at the chain's own position, to keep their digits."""
        rows = np.zeros((self.count, 1, 2 * self.size + len(COLUMNS)), self._dtype)
        rows[:, 0, self.size : 2 * self.size] = metric.whiten_gradient(self.point.gradient)
        rows[:, 0, LOG_DENSITY], rows[:, 0, NEXT_STEP] = self.point.log_density, self.step
        return rows

    def _program(self, function: Any, factors: Any, *args: Any, **static: Any) -> Any:
        """`function(density, factors, *args)`, compiled once for each form of metric."""
        key = (function, *(factor.shape for factor in factors))
        if key not in self._programs:
            submit, static = self.job.pool.submit, static | {"kernel": self.method.kernel}
            program = submit(compiled, function, self.density, factors, *args, **static)
            if self._report is None:  # This small program compiles meanwhile, on another core.
                rows, names = np.zeros((self._report_rows, self.size)), self.job.kept
                self._report = submit(
                    compiled, report, self.density, rows, names=names, batch=self._batch
                )
            self._programs[key] = program.result()
        return self._programs[key]
