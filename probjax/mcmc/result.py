"""From a finished run to a `Posterior`, with its problems and the record of how it ran."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from probjax.mcmc.centring import Centring, as_written
from probjax.mcmc.discrete import limits_allowing_for_ties
from probjax.mcmc.driver import Plan, Run
from probjax.mcmc.limits import limits_for
from probjax.mcmc.multimodal import records
from probjax.mcmc.pilot import written_point
from probjax.mcmc.trust import Evidence, find_problems
from probjax.modeling.censoring import find_missed_limits
from probjax.modeling.checks import find_jumps
from probjax.modeling.dimensions import shared_dimensions
from probjax.modeling.discrete import discrete_names
from probjax.modeling.identity import Origin, info_of
from probjax.modeling.layout import named_draws
from probjax.modeling.model import Model
from probjax.modeling.prior_conflicts import find_prior_conflicts
from probjax.modeling.process_checks import find_poor_bases
from probjax.modeling.structure import Structure
from probjax.results.posterior import Posterior
from probjax.runtime.problems import Problem
from probjax.transforms.summing.truncation import find_truncations


def as_posterior(
    run: Run,
    plan: Plan,
    model: Model,
    structure: Structure,
    shortened: Mapping[str, Mapping[str, int]],
) -> Posterior:
    """Name the stored draws, and check them. `shortened` is from `with_fewer_rows`."""
    sampler = run.sampler
    kept = sampler.quantities
    stats = run.store.named_stats()
    draws = named_draws(kept, run.store.draws)
    discrete = discrete_names(structure.target)
    draws |= {name: draws[name].astype(np.int64) for name in discrete if name in draws}
    limits = limits_for(kept, plan.chains, plan.superchains)
    limits = limits_allowing_for_ties(limits, structure.target, kept, draws)
    evidence = Evidence(
        quantities=kept,
        parameters=sampler.layout.parameters,
        discrete=discrete,
        draws=draws,
        stats=stats,
        mixing=run.mixing,
        limits=limits._replace(ess=np.maximum(limits.ess, plan.until_ess or 0)),
        method=sampler.method,
        thin=plan.thin,
        findings=run.findings,
        modes=run.modes,
    )
    problems = find_problems(evidence)
    if sampler.method.kernel.needs_gradient and any(p.kind == "not_mixed" for p in problems):
        problems = (*find_jumps(structure.target), *problems)
    if run.interrupted:
        count, goal = run.store.count, run.store.contents.goal
        text = f"Sampling was interrupted after {count} of {goal} draws a chain."
        problems = (Problem("interrupted", (), text), *problems)
    of_model = (
        *find_missed_limits(structure),
        *find_poor_bases(structure, draws),
        *find_truncations(structure, functools.partial(_some_draws, run, draws)),
    )
    conflicts = find_prior_conflicts(
        structure, draws, lambda name: (draws[name].mean((0, 1)), draws[name].std((0, 1)))
    )
    problems = (*of_model, *conflicts, *problems, *run.checkpoint_problems)
    effects, collapsed = sampler.coordinates.effects, sampler.size < sampler.layout.size
    info: dict[str, object] = {
        "device": str(sampler.place),
        "execution": sampler.engine.description,
        "superchains": plan.superchains,
        "seed": sampler.seed,
        "method": repr(sampler.method),
        "thin": plan.thin,
        "warmup": run.findings.warmup,
        "metric": run.state.metric.kind,
        "rescued_chains": run.findings.rescued,
        "abandoned_share": run.findings.abandoned_share,
        "modes": records(run.modes or ()),
        "centering": _centring_weights(run, structure),
        "standardized": () if collapsed else effects,
        "collapsed": effects if collapsed else (),
        "not_standardized": run.findings.unstandardised,
        "merged_rows": dict(shortened.get("merged", {})),
        "reduced_rows": dict(shortened.get("reduced", {})),
    }
    if discrete:
        summed = sampler.recovery.plan.summed if sampler.recovery else ()
        info |= {"summed": summed, "gibbs": tuple(name for name in discrete if name not in summed)}
    info |= info_of(structure)
    origin = Origin.of(model, structure, {name: x[0, 0] for name, x in draws.items()})
    count = run.state.evaluations
    shared = shared_dimensions(structure)
    return Posterior(draws, stats, problems, count, info, model, kept, run.mixing, origin, shared)


def _some_draws(
    run: Run, draws: Mapping[str, np.ndarray], names: Sequence[str], count: int
) -> dict[str, np.ndarray]:
    """Up to `count` draws. What `keep=` has dropped is drawn again where the chains ended."""
    if set(names) <= draws.keys():
        pooled = {name: draws[name].reshape(-1, *draws[name].shape[2:]) for name in names}
        return {name: x[:: max(1, len(x) // count)] for name, x in pooled.items()}
    sampler, ends = replace(run.sampler, kept=tuple(names)), run.state.point.position
    values = sampler.report(run.state.centring, np.resize(ends, (count, sampler.size)))[0]
    return named_draws(sampler.quantities, values[:, :-1])


def _centring_weights(run: Run, structure: Structure) -> dict[str, np.ndarray]:
    """Each hierarchical prior's weights. A Gaussian effect has those that its map amounts to."""
    sampler, state = run.sampler, run.state
    weights = {
        n: np.asarray(c.weight) for n, c in state.centring.items() if isinstance(c, Centring)
    }
    hierarchies = as_written(structure.target, automatic=True).keys() & sampler.coordinates.effects
    if sampler.effects is not None and hierarchies:
        point = written_point(sampler, state)
        shares = sampler.effects.shares_of_data(point, sampler.coordinates.quadratics)
        weights |= {name: share for name, share in shares.items() if name in hierarchies}
    return weights
