"""From a finished run to a `Posterior`, with its problems and the record of how it ran."""

import numpy as np

from probjax.mcmc.driver import Plan, Run
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.trust import LEAST_ESS, Evidence, find_problems
from probjax.modeling.checks import find_jumps
from probjax.modeling.identity import Origin
from probjax.modeling.model import Model
from probjax.modeling.structure import Structure
from probjax.results.diagnostics import mixing
from probjax.results.posterior import Posterior
from probjax.runtime.problems import Problem


def as_posterior(
    run: Run, sampler: Sampler, plan: Plan, model: Model, structure: Structure
) -> Posterior:
    """Name the stored draws, and check them."""
    kept = sampler.quantities
    stats = run.store.named_stats()
    values = np.moveaxis(run.store.contents.values, 0, -1)
    pieces = np.split(values, np.cumsum([quantity.size for quantity in kept])[:-1], axis=-1)
    draws = {q.name: x.reshape(x.shape[:2] + q.shape) for q, x in zip(kept, pieces, strict=True)}
    figures = mixing(values, plan.superchains)
    evidence = Evidence(
        quantities=kept,
        parameters=[name for name in sampler.target.layout.names if name in draws],
        draws=draws,
        stats=stats,
        mixing=figures,
        least_ess=max(LEAST_ESS, plan.until_ess or 0),
        method=sampler.method,
        improper=run.findings.improper,
    )
    problems = find_problems(evidence)
    if sampler.method.kernel.needs_gradient and any(p.kind == "not_mixed" for p in problems):
        problems = (*find_jumps(structure.target), *problems)
    if run.interrupted:
        count, goal = run.store.count, run.store.contents.goal
        text = f"Sampling was interrupted after {count} of {goal} draws a chain."
        problems = (Problem("interrupted", (), text), *problems)
    if run.checkpoint_failure:
        problems = (*problems, Problem("checkpoint", (), run.checkpoint_failure))
    info = {
        "device": str(sampler.place),
        "execution": sampler.engine.description,
        "superchains": plan.superchains,
        "seed": sampler.seed,
        "method": repr(sampler.method),
        "thin": plan.thin,
        "warmup": run.findings.warmup,
        "metric": run.state.metric.kind,
        "rescued_chains": run.findings.rescued,
        "centering": {name: np.asarray(c.weight) for name, c in run.state.centring.items()},
    }
    origin = Origin.of(model, structure, {name: x[0, 0] for name, x in draws.items()})
    count = run.state.evaluations
    return Posterior(draws, stats, problems, count, info, model, kept, figures, origin)
