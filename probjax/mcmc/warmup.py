"""Warm-up: find the posterior, then learn the centring, the metric and the step from all chains.

`begin` and `adapt` are pure. Each returns an `Adaptation` that names the windows to run next. A
window is repeated until the chains have settled in it, so an easy posterior gets a short warm-up
and a badly scaled one as much as it needs.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from probjax.mcmc import schedule
from probjax.mcmc.improper import find_improper
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.schedule import IMPROPER_DEPTH, SEARCHING, STAGES, Window
from probjax.mcmc.state import MANY_CHAINS, Block, SamplerState
from probjax.mcmc.tuning import guess_metric, tune, tune_together, typical_step

_DRAWS_TO_LEARN_FROM = 8000  # Over many chains; the latest of a window.
_MOST_REPEATS = 60
_DRAWS_A_REPEAT = 7  # A longer window counts as several repeats.
_REPEATS_BEFORE_RESCUE = 4
_CHANCE_RISERS = 20  # One chain in this many may rise far by chance.


@dataclass(frozen=True)
class Findings:
    """What warm-up leaves to be reported."""

    warmup: int = 0  # Its draws a chain.
    rescued: tuple[int, ...] = ()
    improper: tuple[str, ...] = ()


@dataclass(frozen=True)
class Adaptation:
    """How far warm-up has come. It is over when no `windows` are left."""

    total: int | None  # The draws a chain that the user asked for.
    may_move: bool  # Whether a chain may be put somewhere else.
    levels: np.ndarray  # Each chain's median log density in the last window.
    windows: tuple[Window, ...] = ()
    stage: int = 0
    repeats: int = 0
    findings: Findings = Findings()


def warm_up(
    sampler: Sampler, state: SamplerState, total: int | None, may_move: bool
) -> tuple[SamplerState, Findings]:
    """Warm up for `total` draws a chain, or for as long as it takes if that is None."""
    adaptation, state = begin(sampler, state, total, may_move)
    while adaptation.windows:
        window = adaptation.windows[0]
        limited = replace(state, most_steps=window.most_steps)
        state, block = sampler.run(limited, window.draws, window.gain, window.boost)
        adaptation, state = adapt(sampler, adaptation, state, block)
    return state, adaptation.findings


def begin(
    sampler: Sampler, state: SamplerState, total: int | None, may_move: bool
) -> tuple[Adaptation, SamplerState]:
    """The first window, and the step and metric to draw it with."""
    adaptation = Adaptation(total, may_move, state.point.log_density)
    if sampler.method.step is not None:
        windows = schedule.burn_in(sampler, total)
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
            return adaptation, state.with_step(typical_step(block))
        case "shared step":
            return adaptation, tune_together(sampler.method, state, block, last=not later)
        case "nothing":
            return adaptation, state


def _plan(
    sampler: Sampler, adaptation: Adaptation, state: SamplerState
) -> tuple[Adaptation, SamplerState]:
    """Name the next window for the metric, or else the last ones, for the step."""
    stage, total = adaptation.stage, adaptation.total
    spent, improper = adaptation.findings.warmup, adaptation.findings.improper
    if stage < len(STAGES):
        draws = schedule.stage_draws(sampler, state, stage)
        if total is not None:
            draws = schedule.fitted_draws(draws, stage, spent, total)
        if draws:
            depth = IMPROPER_DEPTH if improper else schedule.stage_depth(stage, adaptation.repeats)
            window = schedule.metric_window(sampler, stage, draws, depth)
            return replace(adaptation, windows=(window,)), state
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
    rise = _levels(block) - adaptation.levels
    climbing = stage > 0 and _climbing(rise, sampler.size)
    settling = stage >= SEARCHING - 1
    if adaptation.may_move and (settling or repeats >= _REPEATS_BEFORE_RESCUE):
        levels = _levels(block)
        best = int(np.argmax(levels))
        stuck = levels[best] - levels > np.maximum(20 + sampler.size, 4 * rise)
        if stuck.any():
            rescued = tuple(sorted({*findings.rescued, *np.flatnonzero(stuck).tolist()}))
            findings = replace(findings, rescued=rescued)
            source = np.where(stuck, best, np.arange(state.chains))
            state, block = state.take(source), block.take(source)
    if state.chains >= MANY_CHAINS:
        latest = max(STAGES[0].draws, _DRAWS_TO_LEARN_FROM // state.chains)
        block = block.take(draws=slice(-latest, None))
    state, block, rescaled = tune(sampler, state, block, stage > 0, stage > SEARCHING)
    if settling and (rescaled or stage == SEARCHING) and not findings.improper:
        state, improper = find_improper(sampler, state, not climbing)
        findings = replace(findings, improper=improper)
    adaptation = replace(adaptation, levels=_levels(block), findings=findings)
    unsettled = climbing or (rescaled and settling)
    if unsettled and repeats < _MOST_REPEATS and not findings.improper:
        repeats += max(1, STAGES[stage].draws // _DRAWS_A_REPEAT)
        return replace(adaptation, repeats=repeats), state
    return replace(adaptation, stage=stage + 1), state


def _climbing(rise: np.ndarray, size: int) -> bool:
    """In equilibrium a log density has a standard deviation of about √(size / 2)."""
    high = np.sort(rise)[-1 - len(rise) // _CHANCE_RISERS]
    return bool(high > 3 + 2 * math.sqrt(size))


def _levels(block: Block) -> np.ndarray:
    return np.sort(block.stats["log_density"], axis=1)[:, block.draws // 2]
