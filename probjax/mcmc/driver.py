"""Run the chains of a `Job`, from their starts or their checkpoint to their last draw.

This and `runner.py` own all the threads, progress and files. What they call is pure.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probjax.mcmc.centring import Changes, initial_centring
from probjax.mcmc.checkpoint import Journal
from probjax.mcmc.findings import Findings
from probjax.mcmc.improper import find_improper
from probjax.mcmc.job import Job
from probjax.mcmc.limits import MOST_R_HAT
from probjax.mcmc.modes.review import SeparateMode, review_modes
from probjax.mcmc.pilot import pilot
from probjax.mcmc.rounding import check_rounding
from probjax.mcmc.runner import Runner
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.snapshot import Snapshot
from probjax.mcmc.starts import first_state, in_coordinates
from probjax.mcmc.state import Block, SamplerState
from probjax.mcmc.store import Store, nothing_stored
from probjax.mcmc.warmup import WarmupOptions, warm_up
from probjax.results.diagnostics import Mixing, mixing
from probjax.runtime.machine import core_count
from probjax.runtime.problems import Problem
from probjax.runtime.progress import ProgressBar, progress_bar
from probjax.runtime.threads import Pool

# More threads than cores, so that all chains advance together and none ends up running alone.
_THREADS_A_CORE = 4
# `until_ess` aims a little past its estimate, and multiplies the draws by a factor in this range.
_OVERSHOOT = 1.1
_GROWTH = (1.25, 4)


class Run(NamedTuple):
    """A run that has ended."""

    sampler: Sampler
    state: SamplerState
    store: Store
    findings: Findings
    mixing: Mixing  # Of the stored draws.
    modes: tuple[SeparateMode, ...] | None  # None if they were not reviewed.
    interrupted: bool
    checkpoint_problems: tuple[Problem, ...] = ()


def run_chains(job: Job, journal: Journal, progress: bool | None) -> Run:
    """Warm up and sample. Ctrl-C ends the run early, or is raised if there are no draws yet."""
    options, threads = job.options, _THREADS_A_CORE * core_count()
    with Pool(threads) as pool, progress_bar(0, "sampling", progress) as bar:
        # Vectorized tasks take turns: devices that exchange sums must do so in one order.
        runner = Runner(None if job.vectorize else pool, bar, journal, job.place)
        try:
            if begun := journal.snapshot:  # The checkpoint's run had finished its warm-up.
                sampler = _compiled_sampler(job, begun.coordinates.effects, runner, pool)
                sampler = sampler.with_quadratics(begun.coordinates.quadratics)
            else:
                bar.total = options.chains * options.draws * options.thin
                sampler, begun = _warm_up(job, runner, pool)
            run = _draw(job, sampler, begun, runner, journal, bar)
        finally:
            journal.save()
    return run._replace(checkpoint_problems=journal.checkpoint.problems)


def _compiled_sampler(job: Job, effects: Collection[str], runner: Runner, pool: Pool) -> Sampler:
    """The two programs that every run needs compile side by side, each on its own core."""
    sampler = replace(job.sampler(effects), fill=runner.fill)
    points, centring = np.zeros((1, sampler.size)), _initial_centring(job, sampler)
    probing = pool.submit(sampler.engine.probe, sampler.density(centring), points)
    if len(sampler.place) > 1:  # Devices that exchange sums must do so in one order.
        probing.result()
    reporting = pool.submit(sampler.report, centring, points)
    probing.result()
    reporting.result()
    return sampler


def _initial_centring(job: Job, sampler: Sampler) -> Changes:
    has_effects = sampler.effects is not None
    return job.place.put(initial_centring(sampler.target, job.options.auto_center, has_effects))


def _warm_up(job: Job, runner: Runner, pool: Pool) -> tuple[Sampler, Snapshot]:
    """If the Gaussian effects' coordinates prove unusable, warm-up starts again without them."""
    chains, model = job.options.chains, job.pooled.model
    given_up: tuple[str, ...] = ()
    evaluations = 0
    while True:
        sampler = _compiled_sampler(job, () if given_up else job.possible_effects, runner, pool)
        regions = [in_coordinates(sampler, region) for region in job.regions]
        options = WarmupOptions(job.options.warmup, regions, job.may_move)
        firsts = [in_coordinates(sampler, region) for region in job.first_regions]
        if state := first_state(sampler, _initial_centring(job, sampler), firsts, chains, model):
            sampler, state, findings = pilot(sampler, state, options)
            state, findings = warm_up(sampler, state, options, findings)
            state, is_accurate = check_rounding(sampler, state)
            evaluations += state.evaluations
            if is_accurate:
                break
        given_up = sampler.coordinates.effects
    stored = nothing_stored(sum(quantity.size for quantity in sampler.quantities), chains)
    state = replace(state, evaluations=evaluations)
    findings = replace(findings, unstandardised=given_up)
    return sampler, Snapshot(state, stored, findings, sampler.coordinates)


def _draw(
    job: Job,
    sampler: Sampler,
    begun: Snapshot,
    runner: Runner,
    journal: Journal,
    bar: ProgressBar,
) -> Run:
    """Make the draws that are kept. Under `until_ess`, their diagnostics may then ask for more."""
    options = job.options
    state = replace(begun.state, centring=sampler.place.put(begun.state.centring))
    store, findings = Store(begun.stored, options.thin), begun.findings
    drawing = replace(sampler, fill=runner.fill_until_interrupted)
    goal: int | None = max(options.draws, begun.stored.goal)
    figures, modes, interrupted = None, None, False
    try:
        while goal:
            figures, modes = None, None
            store.aim_for(goal)
            bar.total = bar.n + store.wanted * options.chains
            while store.wanted:
                journal.advance_to(Snapshot(state, store.contents, findings, sampler.coordinates))
                state, block = drawing.run(state, min(sampler.engine.page_rows, store.wanted))
                _keep(sampler, state, block, store)
                if runner.interrupted:
                    raise KeyboardInterrupt
            journal.advance_to(Snapshot(state, store.contents, findings, sampler.coordinates))
            figures = mixing(store.draws, options.superchains)
            if findings.improper:
                break
            state, modes = review_modes(
                sampler, state, findings.landmarks, store.draws, figures.r_hat
            )
            goal = None if modes else _next_goal(job, store, figures)
        if not findings.improper:  # A slow drift shows only now.
            state, improper = find_improper(sampler, state, settled=True)
            findings = replace(findings, improper=improper)
    except KeyboardInterrupt:
        if not store.count:
            raise
        interrupted = True
    figures = mixing(store.draws, options.superchains) if figures is None else figures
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
    cut_short = (block.stats["leaves"] >= state.most_steps) & sampler.method._has_variable_length
    store.add(values, {**block.stats, "log_density": log_density, "cut_short": cut_short})


def _next_goal(job: Job, store: Store, figures: Mixing) -> int | None:
    """How many draws a chain `until_ess` aims for next, or None to stop."""
    until_ess = job.options.until_ess
    if not until_ess or store.count >= job.most_draws:
        return None
    bulk, tail, r_hat = figures
    least = np.nan_to_num(np.fmin.reduce([*bulk, *tail]), nan=1.0)
    if least >= until_ess and not np.any(r_hat >= MOST_R_HAT):
        return None
    growth = np.clip(_OVERSHOOT * until_ess / least, *_GROWTH)
    return min(job.most_draws, math.ceil(store.count * growth))
