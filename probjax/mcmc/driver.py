"""Take a run from its starts, or from its checkpoint, to its last draw.

This and `runner.py` own all the threads, progress and files. What they call is pure.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probjax.mcmc.centring import Changes, as_written
from probjax.mcmc.checkpoint import Journal
from probjax.mcmc.findings import Findings
from probjax.mcmc.improper import find_improper
from probjax.mcmc.limits import MOST_R_HAT
from probjax.mcmc.pilot import pilot
from probjax.mcmc.review import SeparateMode, review_modes
from probjax.mcmc.rounding import keeps_its_digits
from probjax.mcmc.runner import Runner
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.snapshot import Snapshot
from probjax.mcmc.starts import first_state, in_coordinates
from probjax.mcmc.state import Block, SamplerState
from probjax.mcmc.store import Store, nothing_stored
from probjax.mcmc.warmup import Brief, warm_up
from probjax.modeling.model import Model
from probjax.modeling.starts import Region
from probjax.results.diagnostics import mixing
from probjax.runtime.devices import Place
from probjax.runtime.machine import core_count
from probjax.runtime.problems import Problem
from probjax.runtime.progress import ProgressBar, progress_bar
from probjax.runtime.threads import Pool

# More threads than cores, so that all chains advance together and none ends up running alone.
_THREADS_A_CORE = 4
# `until_ess` aims a little past its estimate, and multiplies the draws by a factor in this range.
_OVERSHOOT = 1.1
_GROWTH = (1.25, 4)


class Plan(NamedTuple):
    """What the user asked for."""

    chains: int
    superchains: int | None
    vectorize: bool
    regions: Sequence[Region]  # Of the distinct starts, in the model's own coordinates.
    firsts: Sequence[Region]  # The same, unless the chains must begin in narrower ones.
    may_move: bool  # False if each chain was given a start of its own.
    auto_center: bool
    effects: Collection[str]  # The parameters that may be standardised.
    warmup: int | None
    draws: int
    thin: int
    until_ess: float | None
    most_draws: int  # That `until_ess` may go to.


class Run(NamedTuple):
    """What a run leaves to be judged."""

    sampler: Sampler
    state: SamplerState
    store: Store
    findings: Findings
    mixing: np.ndarray  # Of the stored draws.
    modes: tuple[SeparateMode, ...] | None  # None if they were not reviewed.
    interrupted: bool
    checkpoint_problems: tuple[Problem, ...] = ()


# Gives the sampler that takes as many of these parameters for Gaussian effects as it can.
Build = Callable[[Collection[str]], Sampler]


def drive(
    build: Build, place: Place, plan: Plan, model: Model, journal: Journal, progress: bool | None
) -> Run:
    """Warm up and sample. Ctrl-C ends the run early, or is raised if there are no draws yet."""
    threads = _THREADS_A_CORE * core_count()
    with Pool(threads) as pool, progress_bar(0, "sampling", progress) as bar:
        # Vectorized tasks take turns: devices that exchange sums must do so in one order.
        runner = Runner(None if plan.vectorize else pool, bar, journal, place)

        def compiled_for(effects: Collection[str]) -> Sampler:
            sampler = replace(build(effects), fill=runner.fill)
            _compile(sampler, plan, pool)
            return sampler

        try:
            if begun := journal.snapshot:
                sampler = compiled_for(begun.coordinates.effects)
                sampler = sampler.with_quadratics(begun.coordinates.quadratics)
            else:
                bar.total = plan.chains * plan.draws * plan.thin
                sampler, begun = _warm_up(compiled_for, plan, model)
            run = _sample(sampler, plan, begun, runner, journal, bar)
        finally:
            journal.save()
    return run._replace(checkpoint_problems=journal.checkpoint.problems)


def _compile(sampler: Sampler, plan: Plan, pool: Pool) -> None:
    """The two programs that every run needs compile side by side, each on its own core."""
    points, centring = np.zeros((1, sampler.size)), _as_written(sampler, plan)
    probing = pool.submit(sampler.engine.probe, sampler.density(centring), points)
    if len(sampler.place) > 1:  # Devices that exchange sums must do so in one order.
        probing.result()
    reporting = pool.submit(sampler.report, centring, points)
    probing.result()
    reporting.result()


def _as_written(sampler: Sampler, plan: Plan) -> Changes:
    return sampler.place.put(
        as_written(sampler.target, plan.auto_center, sampler.effects is not None)
    )


def _warm_up(build: Build, plan: Plan, model: Model) -> tuple[Sampler, Snapshot]:
    """If the effects' map proves unusable, warm-up starts again without it."""
    given_up: tuple[str, ...] = ()
    evaluations = 0
    while True:
        sampler = build(() if given_up else plan.effects)
        regions = [in_coordinates(sampler, region) for region in plan.regions]
        brief = Brief(plan.warmup, regions, plan.may_move)
        firsts = [in_coordinates(sampler, region) for region in plan.firsts]
        if state := first_state(sampler, _as_written(sampler, plan), firsts, plan.chains, model):
            sampler, state, findings = pilot(sampler, state, brief)
            state, findings = warm_up(sampler, state, brief, findings)
            state, is_accurate = keeps_its_digits(sampler, state)
            evaluations += state.evaluations
            if is_accurate:
                break
        given_up = sampler.coordinates.effects
    stored = nothing_stored(sum(quantity.size for quantity in sampler.quantities), plan.chains)
    state = replace(state, evaluations=evaluations)
    findings = replace(findings, unstandardised=given_up)
    return sampler, Snapshot(state, stored, findings, sampler.coordinates)


def _sample(
    sampler: Sampler,
    plan: Plan,
    begun: Snapshot,
    runner: Runner,
    journal: Journal,
    bar: ProgressBar,
) -> Run:
    """Draw up to each goal in turn, and look at the draws to set the next."""
    state = replace(begun.state, centring=sampler.place.put(begun.state.centring))
    store, findings = Store(begun.stored, plan.thin), begun.findings
    drawing = replace(sampler, fill=runner.fill_until_interrupted)
    goal: int | None = max(plan.draws, begun.stored.goal)
    figures, modes, interrupted = None, None, False
    try:
        while goal:
            figures, modes = None, None
            store.aim_for(goal)
            bar.total = bar.n + store.wanted * plan.chains
            while store.wanted:
                journal.advance_to(Snapshot(state, store.contents, findings, sampler.coordinates))
                state, block = drawing.run(state, min(sampler.engine.page_rows, store.wanted))
                _keep(sampler, state, block, store)
                if runner.interrupted:
                    raise KeyboardInterrupt
            journal.advance_to(Snapshot(state, store.contents, findings, sampler.coordinates))
            figures = mixing(store.draws, plan.superchains)
            if findings.improper:
                break
            state, modes = review_modes(sampler, state, findings.landmarks, store.draws, figures[2])
            goal = None if modes else _next_goal(store, plan, figures)
        if not findings.improper:  # A slow drift shows only now.
            state, improper = find_improper(sampler, state, settled=True)
            findings = replace(findings, improper=improper)
    except KeyboardInterrupt:
        if not store.count:
            raise
        interrupted = True
    figures = mixing(store.draws, plan.superchains) if figures is None else figures
    return Run(sampler, state, store, findings, figures, modes, interrupted)


def _keep(sampler: Sampler, state: SamplerState, block: Block, store: Store) -> None:
    """Store a block's draws, and their density, for the model as it was written."""
    if not block.draws:
        return
    kept = store.kept_of(block.draws)
    log_density = block.stats["log_density"].copy()
    values = np.empty((state.chains, 0, len(store.contents.values)))
    if len(kept):
        reported, _ = sampler.report(state.centring, block.position[:, kept], state.pages)
        values = reported[..., :-1]
        log_density[:, kept] -= reported[..., -1]
    cut_short = block.stats["leaves"] >= state.most_steps
    store.add(values, {**block.stats, "log_density": log_density, "cut_short": cut_short})


def _next_goal(store: Store, plan: Plan, figures: np.ndarray) -> int | None:
    """How many draws a chain `until_ess` aims for next, or None to stop."""
    if not plan.until_ess or store.count >= plan.most_draws:
        return None
    bulk, tail, r_hat = figures
    least = np.nan_to_num(np.fmin.reduce([*bulk, *tail]), nan=1.0)
    if least >= plan.until_ess and not np.any(r_hat >= MOST_R_HAT):
        return None
    growth = np.clip(_OVERSHOOT * plan.until_ess / least, *_GROWTH)
    return min(plan.most_draws, math.ceil(store.count * growth))
