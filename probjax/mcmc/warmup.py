"""Warm-up: find the posterior, then learn the centring, the metric and the step from all chains.

It goes through windows of growing length. A window is repeated until the chains have settled in
it, so an easy posterior gets a short warm-up and a badly scaled one as much as it needs.
"""

import math
from typing import Any, Self

import jax
import numpy as np

from probjax.mcmc.centring import choose_centring
from probjax.mcmc.chains import MANY_CHAINS, Chains, Draws, Setting
from probjax.mcmc.chees import chees_factor
from probjax.mcmc.improper import find_improper
from probjax.mcmc.kernel import Point
from probjax.mcmc.metric import SMALL, deviations, diagonal, learn_metric
from probjax.mcmc.settings import HMC

# Each window's draws a chain, and its deepest tree: long trajectories are wasted on a poor metric.
_WINDOWS = ((6, 3), (6, 4), (8, 5), (15, 6), (30, 7), (70, 10))
_SEARCHING = 3  # In this many windows the step may halve or double at every draw.
_LAST_WINDOW = 25  # It tunes the step alone.
_LEAST_NUTS_LENGTH = 2.5  # In standard deviations of the widest whitened direction.
_POOLED_ROUNDS = 10
_DRAWS_TO_LEARN_FROM = 8000  # Over all chains.
_BURN_IN = 1000  # When there is nothing to tune.
_MOST_REPEATS = 60
_LONG_TRAJECTORY = 40


class Warmup:
    """The state of a warm-up. Afterwards, `setting` and each chain's step are its result."""

    def __init__(self, chains: Chains, may_rescue: bool) -> None:
        self.chains, self.may_rescue = chains, may_rescue
        self.setting = Setting(diagonal(np.ones(chains.size)), chains.method.most_steps)
        self.draws = 0
        self.rescued: tuple[int, ...] = ()
        self.improper: tuple[str, ...] = ()

    @property
    def notes(self) -> dict[str, Any]:
        return {"warmup": self.draws, "rescued": self.rescued, "improper": self.improper}

    def run(self, total: int | None) -> Self:
        """Warm up for `total` draws a chain, or for as long as it takes if that is None."""
        chains = self.chains
        if chains.method.step is not None:
            chains.step = np.full(chains.count, chains.method.step)
            if total != 0:
                self._draw(total or _BURN_IN, 0.0, 0.0)
            return self
        self._guess_metric()
        self._run_windows(total)
        self._limit_steps(7 if self.improper else chains.method.most_steps)
        length = self._scaled(_LAST_WINDOW) if total is None else total - self.draws
        if chains.count >= MANY_CHAINS and self.draws:
            self._adapt_together(4 * _POOLED_ROUNDS if total is None else length)
        elif length:
            steps = self._adapt_step(length, searching=self.draws == 0).stats["next_step"]
            typical = np.median(np.log(steps[:, length // 4 :]).mean(axis=1))
            chains.step = np.full(chains.count, np.exp(typical))
        return self

    def _run_windows(self, total: int | None) -> None:
        chains, stage, repeats = self.chains, 0, 0
        levels = chains.point.log_density
        while stage < len(_WINDOWS) and (length := self._window_length(stage, total)):
            depth = 3 if self.improper else _WINDOWS[stage][1] + min(repeats // 2, 4)
            self._limit_steps(2**depth - 1)
            window = self._adapt_step(length, searching=stage < _SEARCHING)
            rise = _levels(window) - levels
            # In equilibrium the log density has a standard deviation of about sqrt(size / 2).
            # Among many chains, a few will rise further than that by chance.
            high = np.sort(rise)[-1 - chains.count // 20]
            climbing = stage > 0 and high > 3 + 2 * math.sqrt(chains.size)
            settling = stage >= _SEARCHING - 1
            if self.may_rescue and (settling or repeats >= 4):
                window = self._rescue(window, rise)
            rescaled = self._learn(window, stage)
            levels = _levels(window)
            if settling and (rescaled or stage == _SEARCHING) and not self.improper:
                self.improper = find_improper(chains, self.setting.metric.scale, not climbing)
            if (
                (climbing or (rescaled and settling))
                and repeats < _MOST_REPEATS
                and not self.improper
            ):
                repeats += max(1, _WINDOWS[stage][0] // 7)
            else:
                stage += 1

    def _window_length(self, stage: int, total: int | None) -> int | None:
        """The next window, cut or stretched to fit a given total; None if no room is left."""
        chains = self.chains
        length = self._scaled(_WINDOWS[stage][0])
        wants_dense = chains.size <= SMALL or self.setting.metric.kind != "diagonal"
        if (wants_dense or chains.method.metric == "dense") and stage > 0:
            length = max(length, math.ceil(2 * min(chains.size, 1000) / chains.count))
        if total is None:
            return length
        room = total - math.ceil(total / 6) - self.draws
        if stage == len(_WINDOWS) - 1 and room > 3 * length:
            return room
        return None if room < 5 else room if room < 2 * length else length

    def _scaled(self, length: int) -> int:
        """Fewer chains, or a random walk's small moves, need more draws to learn as much."""
        chains = self.chains
        walk = 1 if chains.method.kernel.needs_gradient else 8 + 2 * min(chains.size, SMALL)
        return math.ceil(length * walk * max(1, (4 / chains.count) ** 0.75))

    def _limit_steps(self, most: int) -> None:
        fixed = isinstance(self.chains.method, HMC) and self.chains.method.steps
        self.setting = self.setting._replace(most_steps=fixed or most)

    def _draw(self, count: int, gain: np.ndarray | float, boost: float) -> Draws:
        self.chains.job.bar.total += count * self.chains.count
        draws = self.chains.run(count, self.setting, gain, boost)
        if self.chains.interrupted:
            raise KeyboardInterrupt  # There are no draws to return yet.
        self.draws += count
        return draws

    def _adapt_step(self, count: int, searching: bool) -> Draws:
        """Stochastic approximation, from the step that the last window left."""
        gains = 1.5 * (np.arange(count) + (1 if searching else 6)) ** -0.6
        boost = math.log(2) * (searching and self.chains.method.kernel.needs_gradient)
        return self._draw(count, gains, boost)

    def _adapt_together(self, count: int) -> None:
        """One step for all chains, from their mean acceptance, and for HMC a length by ChEES."""
        chains = self.chains
        step = np.median(chains.step)
        for part in np.array_split(range(count), np.clip(count // 3, 1, _POOLED_ROUNDS)):
            chains.step = np.full(chains.count, step)
            if not len(part):
                return
            window = self._draw(len(part), 0.0, 0.0)
            step *= np.exp(window.stats["acceptance"].mean() - chains.method.target_accept)
            if isinstance(chains.method, HMC) and chains.method.steps is None:
                whitened = self.setting.metric.whiten(window.position)
                factor = chees_factor(whitened, window.stats["steps"], window.stats["divergent"])
                self.setting = self.setting._replace(length=self.setting.length * factor)

    def _guess_metric(self) -> None:
        """Before any draws: small moves wherever the density is steep."""
        steepness = np.median(np.abs(self.chains.point.gradient), axis=0)
        self.setting = self.setting._replace(metric=diagonal(np.maximum(steepness, 1.0) ** -0.5))
        self.chains.step = np.full(self.chains.count, 0.25)
        self._set_length(1.0)

    def _set_length(self, widest: float) -> None:
        """Trajectories must be long enough for the widest whitened direction to move."""
        method = self.chains.method
        if isinstance(method, HMC):
            length = 0.0 if method.steps else math.pi / 2 * widest
        else:
            length = _LEAST_NUTS_LENGTH * widest
        self.setting = self.setting._replace(length=length)

    def _rescue(self, window: Draws, rise: np.ndarray) -> Draws:
        """Let a chain far below the best one, and not catching up, take over that chain's state."""
        chains, levels = self.chains, _levels(window)
        best = int(np.argmax(levels))
        stuck = levels[best] - levels > np.maximum(20 + chains.size, 4 * rise)
        if not stuck.any():
            return window
        self.rescued = tuple(sorted({*self.rescued, *np.flatnonzero(stuck).tolist()}))
        source = np.where(stuck, best, np.arange(chains.count))
        chains.point = Point(*(array[source] for array in chains.point))
        chains.step = chains.step[source]
        stats = {name: values[source] for name, values in window.stats.items()}
        return Draws(window.position[source], window.gradient[source], stats)

    def _learn(self, window: Draws, stage: int) -> bool:
        """Update the centring, metric and step. Returns whether the scales moved a long way."""
        chains, old = self.chains, self.setting.metric
        enough = max(6, _DRAWS_TO_LEARN_FROM // chains.count) if chains.count >= MANY_CHAINS else 0
        window = Draws(*jax.tree.map(lambda array: array[:, -enough:], tuple(window)))
        old_push = old.whiten_gradient(deviations(window.gradient))
        if chains.density.centring and stage > 0:
            self._recentre(window)
        x = deviations(window.position)
        g = deviations(window.gradient) if chains.method.kernel.needs_gradient else None
        struggling = old.kind != "diagonal" or window.stats["steps"].mean() > _LONG_TRAJECTORY
        work = chains.job.program.work if struggling else None
        metric = learn_metric(x, g, old, chains.method.metric, work)
        if metric is old:
            return True
        self.setting = self.setting._replace(metric=metric)
        with np.errstate(all="ignore"):
            if g is None:
                chains.step = np.full(chains.count, 2.0 / math.sqrt(chains.size))
            else:  # The same kick from the gradient as before.
                ratio = np.linalg.norm(old_push) / np.linalg.norm(metric.whiten_gradient(g))
                chains.step = np.minimum(chains.step * (ratio if 0 < ratio < np.inf else 1), 1.5)
            self._set_length(_widest(metric.whiten(x)) if stage > _SEARCHING else 1.0)
            return bool(np.max(np.abs(np.log(metric.scale / old.scale))) > math.log(4))

    def _recentre(self, window: Draws) -> None:
        """Choose new weights, and rewrite the window in place in the coordinates they give."""
        chains = self.chains
        hierarchies = chains.report(window.position)[1]
        centring = {name: choose_centring(draws) for name, draws in hierarchies.items()}
        position, before = window.position.copy(), chains.density
        for name, place in chains.density.target.layout.slices.items():
            if name in centring:
                with np.errstate(all="ignore"):
                    block = hierarchies[name].centred_by(centring[name])
                position[..., place] = block.reshape(*block.shape[:2], -1)
        chains.recentre(centring)
        points = chains.probe(position)
        if not np.isfinite(points.log_density).all():
            chains.density = before
            return
        window.position[:], window.gradient[:], window.stats["log_density"][:] = points
        chains.point = Point(*(array[:, -1] for array in points))


def _levels(window: Draws) -> np.ndarray:
    ranked = np.sort(window.stats["log_density"], axis=1)
    return ranked[:, ranked.shape[1] // 2]


def _widest(z: np.ndarray) -> float:
    """The largest standard deviation of whitened deviations in any direction, at least 1."""
    count, size = z.shape
    widest = np.sqrt(np.mean(z * z, axis=0).max())
    if size <= SMALL:  # By chance alone a sample is too wide by the edge of Marchenko and Pastur.
        widest = max(widest, np.linalg.norm(z, 2) / (math.sqrt(count) + math.sqrt(size)))
    return float(np.fmax(widest, 1.0))
