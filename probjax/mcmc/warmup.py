"""Warm-up: find the posterior, then learn the centring, the metric and the step from all chains.

`begin` and `adapt` are pure. Each returns an `Adaptation` that names the windows to run next. A
window is repeated until the chains have settled in it, so an easy posterior gets a short warm-up
and a badly scaled one as much as it needs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from probjax.mcmc import schedule
from probjax.mcmc.centring import without_centring
from probjax.mcmc.findings import Findings
from probjax.mcmc.improper import find_improper
from probjax.mcmc.modes.mass import chance_rise, levels
from probjax.mcmc.modes.rescue import leave_negligible_modes, rescue_lost_chains
from probjax.mcmc.modes.scouts import scout
from probjax.mcmc.modes.weighing import Hill, find_modes, may_have_mass, occupied_hills
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.schedule import IMPROPER_DEPTH, MODE_SEARCH, SEARCHING_STAGES, STAGES, Window
from probjax.mcmc.state import MANY_CHAINS, Block, SamplerState
from probjax.mcmc.tuning import guess_metric, tune, tune_together, typical_step
from probjax.modeling.starts import Region

_DRAWS_TO_LEARN_FROM = 8000  # Over many chains; the latest of a window.
_MOST_REPEATS = 60
_DRAWS_A_REPEAT = 7  # A longer window counts as several repeats.
_REPEATS_BEFORE_RESCUE = 4
_CHANCE_RISERS = 20  # One chain in this many may rise far by chance.


class WarmupOptions(NamedTuple):
    """What the user's arguments mean for warm-up."""

    total: int | None  # The draws for each chain, or None for as many as it takes.
    regions: Sequence[Region]  # Of the distinct starts.
    may_move: bool  # Whether a chain may be moved out of a region of negligible mass.


@dataclass(frozen=True)
class Adaptation:
    """How far warm-up has come. It is over when no `windows` are left."""

    options: WarmupOptions
    levels: np.ndarray  # Each chain's median log density in the last window.
    windows: tuple[Window, ...] = ()
    stage: int = 0
    repeats: int = 0
    searched_for_modes: bool = False
    findings: Findings = field(default_factory=Findings)


def warm_up(
    sampler: Sampler, state: SamplerState, options: WarmupOptions, findings: Findings
) -> tuple[SamplerState, Findings]:
    """Run each window that `begin` and `adapt` ask for. The `findings` are any pilot's."""
    return _run_while(sampler, *begin(sampler, state, options, findings), lambda _: True)


def settle(
    sampler: Sampler, state: SamplerState, options: WarmupOptions, findings: Findings
) -> tuple[SamplerState, Findings]:
    """The same, but only until the chains have found the posterior and its rough scales."""

    def is_searching(adaptation: Adaptation) -> bool:
        return adaptation.stage < SEARCHING_STAGES and adaptation.windows[0].learnt == "metric"

    return _run_while(sampler, *begin(sampler, state, options, findings), is_searching)


def _run_while(
    sampler: Sampler,
    adaptation: Adaptation,
    state: SamplerState,
    goes_on: Callable[[Adaptation], bool],
) -> tuple[SamplerState, Findings]:
    while adaptation.windows and goes_on(adaptation):
        state, block = schedule.run_window(sampler, state, adaptation.windows[0])
        adaptation, state = adapt(sampler, adaptation, state, block)
    return state, adaptation.findings


def begin(
    sampler: Sampler, state: SamplerState, options: WarmupOptions, findings: Findings
) -> tuple[Adaptation, SamplerState]:
    """The first window, and the step and metric to draw it with."""
    adaptation = Adaptation(options, state.point.log_density, findings=findings)
    if sampler.method.step is not None:
        windows = schedule.burn_in(sampler, options.total)
        return replace(adaptation, windows=windows), state.with_step(sampler.method.step)
    return _plan(sampler, adaptation, guess_metric(sampler, state))


def adapt(
    sampler: Sampler, adaptation: Adaptation, state: SamplerState, block: Block
) -> tuple[Adaptation, SamplerState]:
    """Learn from the `block` that the first of the windows gave, which ended at `state`."""
    window, *later = adaptation.windows
    findings = replace(adaptation.findings, warmup=adaptation.findings.warmup + block.draws)
    adaptation = replace(adaptation, windows=tuple(later), findings=findings)
    match window.learnt:
        case "metric":
            return _plan(sampler, *_adapt_metric(sampler, adaptation, state, block))
        case "step":
            return adaptation, state.with_step(typical_step(sampler, block))
        case "shared step":
            return adaptation, tune_together(sampler, state, block, last=not later)
        case "nothing":
            return adaptation, state


def _plan(
    sampler: Sampler, adaptation: Adaptation, state: SamplerState
) -> tuple[Adaptation, SamplerState]:
    """Name the next window for the metric, or else the last ones, for the step."""
    stage, total = adaptation.stage, adaptation.options.total
    spent, improper = adaptation.findings.warmup, adaptation.findings.improper
    if stage < len(STAGES):
        draws = schedule.stage_draws(sampler, state, stage)
        if total is not None:
            draws = schedule.fitted_draws(draws, stage, spent, total)
        if draws:
            depth = IMPROPER_DEPTH if improper else schedule.stage_depth(stage, adaptation.repeats)
            window = schedule.metric_window(sampler, stage, draws, depth)
            return replace(adaptation, windows=(window,)), state
    state = replace(state, most_halvings=0 if improper else schedule.most_halvings(sampler.method))
    left = None if total is None else total - spent
    most_steps = 2**IMPROPER_DEPTH - 1 if improper else sampler.method.most_steps
    if state.chains >= MANY_CHAINS and spent:
        windows = schedule.shared_step_windows(sampler, left, most_steps)
        state = state.with_step(np.median(state.step))
    else:
        windows = schedule.step_windows(sampler, state.chains, left, most_steps, not spent)
    return replace(adaptation, windows=windows), state


def _adapt_metric(
    sampler: Sampler, adaptation: Adaptation, state: SamplerState, block: Block
) -> tuple[Adaptation, SamplerState]:
    """Tune from a window, and go on to the next stage if the chains had settled in it."""
    stage, repeats, findings = adaptation.stage, adaptation.repeats, adaptation.findings
    rise = levels(block) - adaptation.levels
    climbing = stage > 0 and _climbing(rise, sampler.size)
    settling = stage >= SEARCHING_STAGES - 1
    if adaptation.options.may_move and (settling or repeats >= _REPEATS_BEFORE_RESCUE):
        state, block, findings = rescue_lost_chains(state, block, rise, findings)
    if state.chains >= MANY_CHAINS:
        latest = max(STAGES[0].draws, _DRAWS_TO_LEARN_FROM // state.chains)
        block = block.take(draws=slice(-latest, None))
    state, block, rescaled = tune(sampler, state, block, stage > 0, stage > SEARCHING_STAGES)
    if settling and (rescaled or stage == SEARCHING_STAGES) and not findings.improper:
        state, improper = find_improper(sampler, state, not climbing)
        findings = replace(findings, improper=improper)
    adaptation = replace(adaptation, levels=levels(block), findings=findings)
    unsettled = climbing or (rescaled and settling)
    if unsettled and repeats < _MOST_REPEATS and not findings.improper:
        repeats += max(1, STAGES[stage].draws // _DRAWS_A_REPEAT)
        return replace(adaptation, repeats=repeats), state
    if stage == MODE_SEARCH and not (
        adaptation.searched_for_modes or findings.improper or sampler.sweep
    ):
        return _search_for_modes(sampler, adaptation, state, block)
    return replace(adaptation, stage=stage + 1), state


def _search_for_modes(
    sampler: Sampler, adaptation: Adaptation, state: SamplerState, block: Block
) -> tuple[Adaptation, SamplerState]:
    """Search for further modes, and weigh all that are known. Moved chains repeat the stage."""
    options, findings = adaptation.options, adaptation.findings
    state, hills = occupied_hills(sampler, state, block)
    known = block.centres[[hill.chains[0] for hill in hills]]
    state, finds = scout(sampler, state, block, known, options.regions, bool(findings.rescued))
    state, modes = find_modes(sampler, state, [*hills, *map(Hill, finds)])
    ends = [mode.draws[-1] for mode, kept in zip(modes, may_have_mass(modes), strict=True) if kept]
    if len(ends) > 1 or (len(modes) > 1 and not options.may_move):
        written = sampler.translate(
            np.array(ends), state.centring, without_centring(state.centring)
        )
        findings = replace(findings, landmarks=tuple(written))
    moved = False
    if options.may_move:
        state, findings, moved = leave_negligible_modes(state, block, modes, findings)
    stage = adaptation.stage if moved else adaptation.stage + 1
    return replace(adaptation, stage=stage, searched_for_modes=True, findings=findings), state


def _climbing(rise: np.ndarray, size: int) -> bool:
    """Whether the chains' log densities rose by more than they would in equilibrium."""
    high = np.sort(rise)[-1 - len(rise) // _CHANCE_RISERS]
    return bool(high > chance_rise(size))
