"""Find out whether chains, or points that scouts found, are in separate modes, and weigh those.

Each hill gets a short chain of its own, with its own metric. Two are separate modes if a valley
lies between them and their chains then keep apart. These draws serve only to weigh the modes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from probjax.mcmc import schedule
from probjax.mcmc.metric import Metric
from probjax.mcmc.modes.mass import Mass, clearly_negligible, levels, log_mass, negligible
from probjax.mcmc.modes.valleys import beyond_valley, group_by_hill
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.starts import chains_at
from probjax.mcmc.state import Block, SamplerState
from probjax.mcmc.tuning import tune

MOST_HILLS = 8  # Of those that chains are on. Any further ones go unweighed.
# Along the line between two modes, their means are at least this many times the sum of their sds
# apart. Two stretches of one curved ridge seldom are, since each chain wanders along it.
_LEAST_GAP = 2.0
_TRIALS = 4  # The chains put in each mode, to see whether they leave it.
_DOUBT = 2.0  # See `_with_capped_mass`.


class Hill(NamedTuple):
    """Somewhere to explore from, and the chains that are there."""

    position: np.ndarray
    chains: tuple[int, ...] = ()


class Mode(NamedTuple):
    chains: tuple[int, ...]
    explorer: SamplerState  # One chain, tuned to this mode.
    block: Block  # Its last window.
    mass: Mass

    @property
    def draws(self) -> np.ndarray:
        return self.block.position[0]


def occupied_hills(
    sampler: Sampler, state: SamplerState, block: Block
) -> tuple[SamplerState, list[Hill]]:
    """Group the chains by their latest draws. The first chain of each group is its highest."""
    state, groups = group_by_hill(sampler, state, block.centres, levels(block), MOST_HILLS)
    return state, [Hill(state.point.position[group[0]], tuple(group.tolist())) for group in groups]


def find_modes(
    sampler: Sampler, state: SamplerState, hills: Sequence[Hill]
) -> tuple[SamplerState, list[Mode]]:
    """The separate modes among these hills, heaviest first; none if there is only one hill."""
    modes: list[Mode] = []
    for hill in hills if len(hills) > 1 else ():
        best_lower = max((mode.mass.lower[0] for mode in modes), default=-np.inf)
        explorer = chains_at(sampler, state, hill.position[None])
        if not explorer.chains:  # The density or its gradient is not finite there.
            continue
        found = _explore(sampler, explorer, hill.chains, best_lower)
        state, modes = _merge(sampler, state.after(found.explorer), modes, found)
    modes = [mode if mode.chains else _with_capped_mass(mode, modes) for mode in modes]
    return state, sorted(modes, key=lambda mode: -mode.mass.estimate[0])


def shares(modes: Sequence[Mode]) -> np.ndarray:
    """Each mode's estimated share of the mass that they hold together."""
    return scipy.special.softmax([mode.mass.estimate[0] for mode in modes])


def may_have_mass(modes: Sequence[Mode]) -> list[bool]:
    """For each mode, whether its mass may be more than negligible."""
    best_lower = max((mode.mass.lower[0] for mode in modes), default=0.0)
    return [not negligible(mode.mass.upper[0], best_lower) for mode in modes]


def chains_soon_cross(
    sampler: Sampler, state: SamplerState, modes: Sequence[Mode]
) -> tuple[SamplerState, bool]:
    """Whether chains that are put in each mode, and tuned as in `state`, all soon mingle.

    By detailed balance, a region that is soon left is also entered as often as its mass asks.
    """
    starts = np.concatenate([mode.draws[-_TRIALS:] for mode in modes])
    state, points = sampler.probe(state, starts)
    trials = replace(state, point=points, step=np.full(len(starts), np.median(state.step)))
    trials, block = schedule.run_window(sampler, trials, schedule.trial_window(sampler, state))
    first, *others = block.position
    mingled = not any(_apart(first, other, [state.metric]) for other in others)
    return state.after(trials), mingled


def _explore(
    sampler: Sampler, explorer: SamplerState, chains: tuple[int, ...], best_lower: float
) -> Mode:
    """A short warm-up of one chain, which ends early if the hill is plainly of negligible mass."""
    level = explorer.point.log_density
    for stage in schedule.EXPLORING:
        window = schedule.exploring_window(sampler, explorer, stage)
        explorer, block = schedule.run_window(sampler, explorer, window)
        explorer, block, _ = tune(sampler, explorer, block, recentre=False, lengthen=False)
        mass = log_mass(block, explorer.metric)
        if clearly_negligible(mass, levels(block) - level, best_lower):
            break
        level = levels(block)
    return Mode(chains, explorer, block, mass)


def _merge(
    sampler: Sampler, state: SamplerState, modes: list[Mode], found: Mode
) -> tuple[SamplerState, list[Mode]]:
    """Add a mode to the list, or join it to the first that it is not separate from."""
    for i, mode in enumerate(modes):
        state, valley = beyond_valley(sampler, state, mode.block.centres[0], found.block.centres)
        metrics = [mode.explorer.metric, found.explorer.metric]
        if not (valley[0] and _apart(mode.draws, found.draws, metrics)):
            surer = max(mode, found, key=lambda one: one.mass.lower[0])
            joined = surer._replace(chains=mode.chains + found.chains)
            return state, [*modes[:i], joined, *modes[i + 1 :]]
    return state, [*modes, found]


def _with_capped_mass(mode: Mode, modes: list[Mode]) -> Mode:
    """Cap the mass of a mode that no chain is in at a little above its own lower bound.

    Scouts also stray to where rounding ruins the density, and there the upper bound means nothing.
    The margin is `_DOUBT` times 1 plus the gap between the bounds of the surest mode.
    """
    surest = max(modes, key=lambda one: one.mass.lower[0]).mass
    most = mode.mass.lower + _DOUBT * (1 + surest.upper - surest.lower)
    estimate, lower, upper = (np.fmin(figure, most) for figure in mode.mass)
    return mode._replace(mass=Mass(estimate, lower, upper))


def _apart(first: np.ndarray, second: np.ndarray, metrics: Sequence[Metric]) -> bool:
    """Whether two chains' draws keep apart along Fisher's discriminant, as any metric has it."""
    gap = first.mean(axis=0) - second.mean(axis=0)
    variance = first.var(axis=0) + second.var(axis=0)
    with np.errstate(all="ignore"):
        directions = [gap / variance, *(m.unwhiten_gradient(m.whiten(gap)) for m in metrics)]
        return any(
            gap @ way > _LEAST_GAP * (np.std(first @ way) + np.std(second @ way))
            for way in directions
        )
