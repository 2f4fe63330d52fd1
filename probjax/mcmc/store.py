"""The draws that a run keeps, after thinning."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# How the draws that thinning leaves out count towards the figures of the one that is kept.
_LAST = ("log_density", "energy", "step_size")
_SUMMED = ("acceptance", "steps", "divergent", "cut_short", "refined")
STATS = _LAST + _SUMMED


class Stored(NamedTuple):
    """What a `Store` holds at one moment."""

    values: np.ndarray  # (scalar, chain, draw)
    stats: Mapping[str, np.ndarray]  # (chain, draw)
    pending: Mapping[str, np.ndarray]  # Each chain's sums since the last draw that was kept.
    made: int  # The draws a chain before thinning.
    goal: int  # The draws a chain to keep.


def nothing_stored(scalars: int, chains: int) -> Stored:
    """The contents of a store before its first draw."""
    stats = {name: np.empty((chains, 0)) for name in STATS}
    pending = {name: np.zeros(chains) for name in _SUMMED}
    return Stored(np.empty((scalars, chains, 0)), stats, pending, made=0, goal=0)


class Store:
    """A buffer that is filled in place, since the draws may take most of the memory.

    It only ever appends, so earlier `contents` stay as they were.
    """

    def __init__(self, contents: Stored, thin: int) -> None:
        self.contents = contents
        self.thin = thin
        self._values = contents.values
        self._stats = contents.stats

    @property
    def count(self) -> int:
        """The draws a chain that it holds."""
        return self.contents.made // self.thin

    @property
    def draws(self) -> np.ndarray:
        """A view of the values, of shape (chain, draw, scalar)."""
        return np.moveaxis(self.contents.values, 0, -1)

    @property
    def wanted(self) -> int:
        """The draws a chain that are still to be made, before thinning."""
        return self.contents.goal * self.thin - self.contents.made

    def aim_for(self, goal: int) -> None:
        """Make room for this many draws a chain."""
        self._values = _grown(self.contents.values, goal)
        self._stats = {name: _grown(array, goal) for name, array in self.contents.stats.items()}
        self._publish(self.contents._replace(goal=goal))

    def kept_of(self, draws: int) -> np.ndarray:
        """Which of the next so many draws thinning keeps."""
        return np.arange(self.thin - 1 - self.contents.made % self.thin, draws, self.thin)

    def add(self, values: np.ndarray, stats: Mapping[str, np.ndarray]) -> None:
        """Append the `values` (chain, draw, scalar) of the kept draws, and the `stats` of all."""
        draws = stats["steps"].shape[1]
        kept = self.kept_of(draws)
        place = slice(self.count, self.count + len(kept))
        self._values[..., place] = np.moveaxis(values, -1, 0)
        for name in _LAST:
            self._stats[name][:, place] = stats[name][:, kept]
        pending = {}
        for name in _SUMMED:
            running = np.cumsum(stats[name], axis=1) + self.contents.pending[name][:, None]
            sums = np.diff(running[:, [*kept, -1]], axis=1, prepend=0)
            self._stats[name][:, place] = sums[:, :-1]
            pending[name] = sums[:, -1]
        self._publish(self.contents._replace(pending=pending, made=self.contents.made + draws))

    def named_stats(self) -> dict[str, np.ndarray]:
        """The figures of each kept draw, as a `Posterior` shows them."""
        stats = {name: self.contents.stats[name] for name in STATS}
        return stats | {
            "acceptance": stats["acceptance"] / self.thin,
            "steps": stats["steps"].astype(np.int64),
            "refined": stats["refined"].astype(np.int64),
            "divergent": stats["divergent"] > 0,
            "cut_short": stats["cut_short"] > 0,
        }

    def _publish(self, contents: Stored) -> None:
        """One assignment, so that Ctrl-C cannot leave the contents half changed."""
        count = contents.made // self.thin
        stats = {name: array[:, :count] for name, array in self._stats.items()}
        self.contents = contents._replace(values=self._values[..., :count], stats=stats)


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    larger = np.empty((*array.shape[:-1], length))
    larger[..., : array.shape[-1]] = array
    return larger
