"""The sampling phase: store draws page by page, and shorten the step if they diverge."""

from typing import Any, NamedTuple

import numpy as np

from probjax.mcmc.centring import Centring
from probjax.mcmc.chains import Chains, Draws, Setting
from probjax.mcmc.kernel import Point
from probjax.mcmc.metric import Metric
from probjax.mcmc.settings import NUTS

# How the draws that thinning leaves out count towards the figures of the one that is kept.
_LAST = ("log_density", "energy", "step_size")
_SUMMED = ("acceptance", "steps", "divergent", "cut_short")
STATS = _LAST + _SUMMED

_SHORTEST_STEP = 0.1  # As a share of the tuned one.
_STEPS_A_PAGE = 1500  # Enough to dwarf the cost of a page, yet little to lose to a divergence.


class Caution(NamedTuple):
    """How far divergences have shortened the step."""

    allowed: bool = False
    share: float = 1.0  # Of the tuned step.
    first_rate: float = 0.0  # Of divergence, at the tuned step.
    clean: int = 0  # The draws since the last divergence.
    page: int = 25  # The draws a chain to ask for next.


class Collector:
    """Holds `values`, of shape (scalar, chain, draw), and `stats`, of shape (stat, chain, draw).

    `made` counts each chain's draws before thinning. `notes` are what warm-up left to report.
    """

    def __init__(self, chains: Chains, scalars: int, thin: int) -> None:
        self.chains, self.thin = chains, thin
        self.values = np.empty((scalars, chains.count, 0))
        self.stats = np.empty((len(STATS), chains.count, 0))
        self.setting: Any = None
        self.notes: dict[str, Any] = {}
        self.made = self.goal = 0
        self._pending = np.zeros((len(_SUMMED), chains.count))
        self._caution = Caution()

    @property
    def stored(self) -> int:
        return self.made // self.thin

    def start(self, setting: Setting, notes: dict[str, Any], may_shorten: bool) -> None:
        self.setting, self.notes, self._caution = setting, notes, Caution(may_shorten)

    def fill(self, goal: int) -> None:
        """Sample until `goal` draws a chain are stored, or until Ctrl-C."""
        chains, self.goal = self.chains, goal
        self.values, self.stats = (
            _grown(a[..., : self.stored], goal) for a in (self.values, self.stats)
        )
        chains.job.bar.total = chains.job.bar.n + (goal * self.thin - self.made) * chains.count
        chains.job.checkpoint.advance_to(self._snapshot())
        while self.stored < goal and not chains.interrupted:
            count = min(self._caution.page, goal * self.thin - self.made)
            draws = chains.run(count, self.setting)
            if chains.interrupted:
                return self._store(draws)
            if self._shorten_step(draws):
                chains.job.bar.total += count * chains.count
            else:
                self._store(draws)
            chains.job.checkpoint.advance_to(self._snapshot())
        return None

    def _shorten_step(self, draws: Draws) -> bool:
        """After a divergence, shorten the step and say to draw this page again.

        Earlier pages stay: a step that took n draws to diverge misses about one draw in n, so
        those n draws shift the whole run by about one draw's worth.
        """
        chains, divergent, caution = self.chains, draws.stats["divergent"], self._caution
        if not (caution.allowed and divergent.any()):
            enough = max(25, _STEPS_A_PAGE / draws.stats["steps"].mean())
            page = int(min(4 * caution.page, chains.page_rows, enough))
            self._caution = caution._replace(clean=caution.clean + divergent.size, page=page)
            return False
        rate = float(divergent.sum() / (caution.clean + divergent.size))
        first_rate, allowed = caution.first_rate or rate, caution.share > _SHORTEST_STEP
        factor = 1.0 if not allowed else 0.5 if rate > 0.01 else 0.7
        if not allowed and rate > max(first_rate / 2, 0.01):
            # A wall, not a bend: no step is short enough, and long trajectories only hit it more.
            factor = 1 / caution.share
            if isinstance(chains.method, NUTS):
                self.setting = self.setting._replace(length=0.0)
        chains.step = chains.step * factor
        self._caution = Caution(allowed, caution.share * factor, first_rate)
        return factor != 1

    def _store(self, draws: Draws) -> None:
        stats = draws.stats | {"cut_short": draws.stats["steps"] >= self.setting.most_steps}
        count = stats["steps"].shape[1]
        if not count:
            return
        kept = np.arange(self.thin - 1 - self.made % self.thin, count, self.thin)
        running = np.cumsum([stats[name] for name in _SUMMED], axis=-1) + self._pending[..., None]
        sums = np.diff(running[..., [*kept, -1]], axis=-1, prepend=0)
        if len(kept):
            place = slice(self.stored, self.stored + len(kept))
            reported = np.moveaxis(self.chains.report(draws.position[:, kept])[0], -1, 0)
            self.values[..., place] = reported[:-1]
            self.stats[..., place] = [*(stats[name][:, kept] for name in _LAST), *sums[..., :-1]]
            self.stats[0, :, place] -= reported[-1]  # The density of the model as it was written.
        self._pending, self.made = sums[..., -1], self.made + count

    def named_stats(self) -> dict[str, np.ndarray]:
        stats = dict(zip(STATS, self.stats[..., : self.stored], strict=True))
        return stats | {
            "acceptance": stats["acceptance"] / self.thin,
            "steps": stats["steps"].astype(np.int64),
            "divergent": stats["divergent"] > 0,
            "cut_short": stats["cut_short"] > 0,
        }

    def _snapshot(self) -> dict[str, Any]:
        chains = self.chains
        return {
            "own": (self.made, self.goal, self._pending, self._caution, dict(self.notes)),
            "arrays": (self.values[..., : self.stored], self.stats[..., : self.stored]),
            "setting": self.setting,
            "centring": chains.density.centring,
            "chains": (chains.point, chains.step, chains.evaluations, chains.pages),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Go back to a `_snapshot` that has been through a file."""
        chains = self.chains
        self.made, self.goal, self._pending, caution, self.notes = snapshot["own"]
        self._caution = Caution(*caution)
        self.values, self.stats = snapshot["arrays"]
        metric, *rest = snapshot["setting"]
        self.setting = Setting(Metric(*metric), *rest)
        centring = {name: Centring(*parts) for name, parts in snapshot["centring"].items()}
        chains.recentre(centring)
        point, chains.step, chains.evaluations, chains.pages = snapshot["chains"]
        chains.point = Point(*point)


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    larger = np.empty((*array.shape[:-1], length))
    larger[..., : array.shape[-1]] = array
    return larger
