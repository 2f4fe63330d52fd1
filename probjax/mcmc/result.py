"""From a finished run to a `Posterior`, with its problems and the record of how it ran."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from probjax.mcmc.centring import Centring, initial_centring
from probjax.mcmc.diagnosis import RunSummary, find_problems
from probjax.mcmc.discrete import limits_allowing_for_ties
from probjax.mcmc.driver import Run
from probjax.mcmc.job import Job
from probjax.mcmc.limits import limits_for
from probjax.mcmc.modes.multimodal import records
from probjax.mcmc.pilot import written_point
from probjax.modeling.checks import find_jumps
from probjax.modeling.dimensions import shared_dimensions
from probjax.modeling.discrete import discrete_names
from probjax.modeling.identity import Origin, info_of
from probjax.modeling.layout import named_draws
from probjax.modeling.structure import Structure
from probjax.results.model_problems import find_model_problems
from probjax.results.posterior import Posterior
from probjax.runtime.problems import Problem

Arrays = Mapping[str, np.ndarray]


def as_posterior(job: Job, run: Run) -> Posterior:
    """Name the stored draws, and check them."""
    model, structure, kept = job.pooled.model, job.pooled.structure, run.sampler.quantities
    stats = run.store.named_stats()
    draws = named_draws(kept, run.store.draws)
    discrete = discrete_names(structure.target)
    draws |= {name: draws[name].astype(np.int64) for name in discrete if name in draws}
    problems = (
        *find_model_problems(structure, draws, functools.partial(_some_draws, run, draws)),
        *_problems_of_the_chains(job, run, draws, stats),
        *run.checkpoint_problems,
    )
    return Posterior(
        draws=draws,
        stats=stats,
        problems=problems,
        gradient_count=run.state.evaluations,
        info=_info(job, run),
        model=model,
        _quantities=kept,
        _mixing=np.stack(run.mixing),
        _origin=Origin.of(model, structure, {name: x[0, 0] for name, x in draws.items()}),
        _dimensions=shared_dimensions(structure),
    )


def _problems_of_the_chains(
    job: Job, run: Run, draws: Arrays, stats: Arrays
) -> tuple[Problem, ...]:
    options, target, kept = job.options, job.pooled.structure.target, run.sampler.quantities
    limits = limits_for(kept, options.chains, options.superchains)
    limits = limits_allowing_for_ties(limits, target, kept, draws)
    summary = RunSummary(
        quantities=kept,
        parameters=run.sampler.layout.parameters,
        discrete=discrete_names(target),
        draws=draws,
        stats=stats,
        mixing=run.mixing,
        limits=limits._replace(ess=np.maximum(limits.ess, options.until_ess or 0)),
        method=options.method,
        thin=options.thin,
        findings=run.findings,
        modes=run.modes,
    )
    problems = find_problems(summary)
    if options.method._kernel.needs_gradient and any(p.kind == "not_mixed" for p in problems):
        problems = (*find_jumps(target), *problems)
    if run.interrupted:
        count, goal = run.store.count, run.store.contents.goal
        text = f"Sampling was interrupted after {count} of {goal} draws a chain."
        problems = (Problem("interrupted", (), text), *problems)
    return problems


def _info(job: Job, run: Run) -> dict[str, object]:
    """The help of `Posterior` explains these keys."""
    options, structure, sampler = job.options, job.pooled.structure, run.sampler
    effects, collapsed = sampler.coordinates.effects, sampler.size < sampler.layout.size
    info: dict[str, object] = {
        "device": str(job.place),
        "execution": sampler.engine.description,
        "superchains": options.superchains,
        "seed": options.seed,
        "method": repr(options.method),
        "thin": options.thin,
        "warmup": run.findings.warmup,
        "metric": run.state.metric.kind,
        "rescued_chains": run.findings.rescued,
        "abandoned_share": run.findings.abandoned_share,
        "modes": records(run.modes or ()),
        "centering": _centring_weights(run, structure),
        "standardized": () if collapsed else effects,
        "collapsed": effects if collapsed else (),
        "not_standardized": run.findings.unstandardised,
        "merged_rows": dict(job.rows_left.get("merged", {})),
        "reduced_rows": dict(job.rows_left.get("reduced", {})),
    }
    if discrete := discrete_names(structure.target):
        summed = job.recovery.plan.summed if job.recovery else ()
        info |= {"summed": summed, "gibbs": tuple(name for name in discrete if name not in summed)}
    return info | info_of(structure)


def _some_draws(run: Run, draws: Arrays, names: Sequence[str], count: int) -> dict[str, np.ndarray]:
    """Up to `count` draws. What `keep=` has dropped is drawn again where the chains ended."""
    if set(names) <= draws.keys():
        pooled = {name: draws[name].reshape(-1, *draws[name].shape[2:]) for name in names}
        return {name: x[:: max(1, len(x) // count)] for name, x in pooled.items()}
    sampler, ends = replace(run.sampler, kept=tuple(names)), run.state.point.position
    values = sampler.report(run.state.centring, np.resize(ends, (count, sampler.size)))[0]
    return named_draws(sampler.quantities, values[:, :-1])


def _centring_weights(run: Run, structure: Structure) -> dict[str, np.ndarray]:
    """Each hierarchical prior's weights. For a Gaussian effect, standardising implies them."""
    sampler, state = run.sampler, run.state
    weights = {
        n: np.asarray(c.weight) for n, c in state.centring.items() if isinstance(c, Centring)
    }
    hierarchies = (
        initial_centring(structure.target, automatic=True).keys() & sampler.coordinates.effects
    )
    if sampler.effects is not None and hierarchies:
        point = written_point(sampler, state)
        shares = sampler.effects.shares_of_data(point, sampler.coordinates.quadratics)
        weights |= {name: share for name, share in shares.items() if name in hierarchies}
    return weights
