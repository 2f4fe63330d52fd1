"""Take a run from its starts, or from its checkpoint, to its last draw.

This and `runner.py` own all the threads, progress and files. What they call is pure.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from probjax.mcmc.centring import Centring, Density
from probjax.mcmc.checkpoint import Checkpoint
from probjax.mcmc.improper import find_improper
from probjax.mcmc.runner import Runner
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.settings import NUTS
from probjax.mcmc.snapshot import Snapshot
from probjax.mcmc.starts import first_state
from probjax.mcmc.state import Block, SamplerState
from probjax.mcmc.store import Store, nothing_stored
from probjax.mcmc.trust import MOST_R_HAT
from probjax.mcmc.warmup import Findings, warm_up
from probjax.modeling.model import Model
from probjax.modeling.starts import Region
from probjax.results.diagnostics import mixing
from probjax.runtime.devices import core_count
from probjax.runtime.progress import progress_bar

# More threads than cores, so that all chains advance together and none ends up running alone.
_THREADS_A_CORE = 4
# `until_ess` aims a little past its estimate, and multiplies the draws by a factor in this range.
_OVERSHOOT = 1.1
_GROWTH = (1.25, 4)


class Plan(NamedTuple):
    """What the user asked for."""

    chains: int
    superchains: int | None
    regions: Sequence[Region]  # Of the distinct starts.
    may_move: bool  # False if each chain was given a start of its own.
    centring: Mapping[str, Centring]  # Under which the parameters are as written.
    warmup: int | None
    draws: int
    thin: int
    until_ess: float | None
    most_draws: int  # That `until_ess` may go to.


class Run(NamedTuple):
    """What a run leaves to be judged."""

    state: SamplerState
    store: Store
    findings: Findings
    interrupted: bool
    checkpoint_failure: str | None


def drive(
    sampler: Sampler, plan: Plan, model: Model, file: Checkpoint, progress: bool | None
) -> Run:
    """Warm up and sample. Ctrl-C ends the run early, or is raised if there are no draws yet."""
    threads = _THREADS_A_CORE * core_count()
    with ThreadPoolExecutor(threads) as pool, progress_bar(0, "sampling", progress) as bar:
        runner = Runner(None if sampler.engine.batch else pool, bar, file, sampler.place)
        store = None
        interrupted = False
        try:
            _compile(sampler, plan, pool)
            warming = replace(sampler, fill=runner.fill)
            state, stored, findings = file.snapshot or _warm_up(warming, plan, model, bar)
            state = replace(state, centring=sampler.place.put(state.centring))
            store = Store(stored, plan.thin)
            sampling = replace(sampler, fill=runner.fill_until_interrupted)
            goal: int | None = max(plan.draws, stored.goal)
            allowed = sampler.method.step is None and sampler.method.kernel.needs_gradient
            caution = Caution(allowed and not findings.improper)
            while goal and not runner.interrupted:
                store.aim_for(goal)
                bar.total = bar.n + store.wanted * plan.chains
                while store.wanted and not runner.interrupted:
                    file.advance_to(Snapshot(state, store.contents, findings))
                    state, block = sampling.run(state, min(caution.page, store.wanted))
                    state, caution, again = _shorten_step(sampler, state, caution, block)
                    if not again:
                        _keep(sampler, state, block, store)
                if not runner.interrupted:
                    file.advance_to(Snapshot(state, store.contents, findings))
                    goal = None if findings.improper else _next_goal(store, plan)
            if not findings.improper:  # A slow drift shows only now.
                state, improper = find_improper(sampler, state, settled=True)
                findings = replace(findings, improper=improper)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            file.save()
    if store is None or not store.count:
        raise KeyboardInterrupt  # Still in warm-up: there is nothing to return.
    return Run(state, store, findings, interrupted or runner.interrupted, file.failure)


def _compile(sampler: Sampler, plan: Plan, pool: ThreadPoolExecutor) -> None:
    """The two programs that every run needs compile side by side, each on its own core."""
    points = plan.regions[0].centre[None]
    probing = pool.submit(sampler.engine.probe, Density(sampler.target, plan.centring), points)
    reporting = pool.submit(sampler.report, plan.centring, points)
    probing.result()
    reporting.result()


def _warm_up(sampler: Sampler, plan: Plan, model: Model, bar: tqdm) -> Snapshot:
    bar.total = plan.chains * plan.draws * plan.thin
    state = first_state(sampler, plan.centring, plan.regions, plan.chains, model)
    state, findings = warm_up(sampler, state, plan.warmup, plan.may_move)
    scalars = sum(quantity.size for quantity in sampler.quantities)
    return Snapshot(state, nothing_stored(scalars, plan.chains), findings)


def _keep(sampler: Sampler, state: SamplerState, block: Block, store: Store) -> None:
    """Store a block's draws, and their density, for the model as it was written."""
    if not block.draws:
        return
    kept = store.kept_of(block.draws)
    log_density = block.stats["log_density"].copy()
    values = np.empty((state.chains, 0, len(store.contents.values)))
    if len(kept):
        reported, _ = sampler.report(state.centring, block.position[:, kept])
        values = reported[..., :-1]
        log_density[:, kept] -= reported[..., -1]
    cut_short = block.stats["steps"] >= state.most_steps
    store.add(values, {**block.stats, "log_density": log_density, "cut_short": cut_short})


def _next_goal(store: Store, plan: Plan) -> int | None:
    """How many draws a chain `until_ess` aims for next, or None to stop."""
    if not plan.until_ess or store.count >= plan.most_draws:
        return None
    bulk, tail, r_hat = mixing(np.moveaxis(store.contents.values, 0, -1), plan.superchains)
    least = np.nan_to_num(np.fmin.reduce([*bulk, *tail]), nan=1.0)
    if least >= plan.until_ess and not np.any(r_hat >= MOST_R_HAT):
        return None
    growth = np.clip(_OVERSHOOT * plan.until_ess / least, *_GROWTH)
    return min(plan.most_draws, math.ceil(store.count * growth))


class Caution(NamedTuple):
    """How far divergences have shortened the step."""

    allowed: bool = False
    share: float = 1.0  # Of the tuned step.
    first_rate: float = 0.0  # Of divergence, at the tuned step.
    clean: int = 0  # The draws since the last divergence.
    page: int = 25  # The draws a chain to ask for next.


def _shorten_step(
    sampler: Sampler, state: SamplerState, caution: Caution, block: Block
) -> tuple[SamplerState, Caution, bool]:
    """After a divergence, shorten the step and say to draw this page again."""
    divergent = block.stats["divergent"]
    if not block.draws:
        return state, caution, False
    if not (caution.allowed and divergent.any()):
        enough = max(25, 1500 / block.stats["steps"].mean())
        page = int(min(4 * caution.page, sampler.engine.page_rows, enough))
        return state, caution._replace(clean=caution.clean + divergent.size, page=page), False
    rate = float(divergent.sum() / (caution.clean + divergent.size))
    first_rate, allowed = caution.first_rate or rate, caution.share > 0.1
    factor = 1.0 if not allowed else 0.5 if rate > 0.01 else 0.7
    if not allowed and rate > max(first_rate / 2, 0.01):
        factor = 1 / caution.share
        if isinstance(sampler.method, NUTS):
            state = replace(state, length=0.0)
    state = replace(state, step=state.step * factor)
    return state, Caution(allowed, caution.share * factor, first_rate), factor != 1
