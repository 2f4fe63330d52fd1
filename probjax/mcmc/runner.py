"""Carry out a page's tasks in short calls, with threads, progress, checkpoints and Ctrl-C.

None of these can change a draw: they decide only where each call stops.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait

from probjax.mcmc.checkpoint import Journal
from probjax.mcmc.engines.base import Rows, Task
from probjax.runtime.devices import Place
from probjax.runtime.progress import ProgressBar
from probjax.runtime.threads import Pool

SECONDS_A_CALL = 0.25  # The longest wait for the progress bar, a checkpoint or Ctrl-C.
_SECONDS_WORTH_A_THREAD = 1.5e-3
_SECONDS_A_FIRST_TURN = 1e-2  # A cautious guess, until a call has been timed.


class Runner:
    """Provides a `Sampler`'s `fill`. With no `pool`, tasks take turns on the caller's thread."""

    def __init__(
        self,
        pool: Pool | None,
        bar: ProgressBar,
        journal: Journal,
        place: Place,
    ) -> None:
        self._pool = pool
        self._bar = bar
        self._journal = journal
        self._place = place
        self._seconds_a_turn = _SECONDS_A_FIRST_TURN
        self._turns_a_draw = 1.0
        self._stop = threading.Event()

    @property
    def interrupted(self) -> bool:
        return self._stop.is_set()

    def fill(self, tasks: Sequence[Task], rows: Rows, draws: int) -> Rows:
        """Finish a page whose draws the progress bar does not yet expect. Ctrl-C is raised."""
        self._bar.total += draws * len(rows)
        rows = self.fill_until_interrupted(tasks, rows, draws)
        if self.interrupted:
            raise KeyboardInterrupt
        return rows

    def fill_until_interrupted(self, tasks: Sequence[Task], rows: Rows, draws: int) -> Rows:
        """Finish a page that the bar expects, or after Ctrl-C return as much as there is."""
        rows = self._journal.next_page(rows)
        self._bar.update(sum(len(page) - 1 for page in rows))
        seconds_a_task = draws * self._turns_a_draw * self._seconds_a_turn
        jobs: list[Future[None]] = []
        try:
            if self._pool is None or seconds_a_task < _SECONDS_WORTH_A_THREAD:
                for task in tasks:
                    self._finish(task, rows, draws, saves=True)
            else:
                for task in tasks:
                    jobs.append(self._pool.submit(self._finish, task, rows, draws, saves=False))
                while wait(jobs, timeout=SECONDS_A_CALL).not_done:
                    self._journal.save_if_due()
                self._journal.save_if_due()
        except KeyboardInterrupt:
            self._stop.set()
        for job in jobs:
            job.result()
        return rows

    def _finish(self, task: Task, rows: Rows, draws: int, saves: bool) -> None:
        """Keep `rows`, which the journal shares, up to date with each call."""
        while min(map(len, before := rows[task.chains])) <= draws and not self.interrupted:
            budget = self._place.agree(1 + SECONDS_A_CALL / self._seconds_a_turn)
            began = time.perf_counter()
            after, turns = task.advance(before, budget)
            self._seconds_a_turn = (time.perf_counter() - began) / turns
            rows[task.chains] = after
            made = sum(map(len, after)) - sum(map(len, before))
            self._turns_a_draw = turns * len(after) / made
            self._bar.update(made)
            if saves:
                self._journal.save_if_due()
