"""From the best attempt to a `Posterior`, with its problems and the record of how it was made."""

from collections.abc import Mapping, Sequence

import numpy as np

from probjax.approx.importance import resample
from probjax.approx.judgement import LEAST_ESS
from probjax.approx.methods import Attempt, Job, Outcome
from probjax.approx.space import Completed
from probjax.modeling.checks import find_jumps
from probjax.modeling.dimensions import shared_dimensions
from probjax.modeling.identity import Origin, info_of
from probjax.modeling.layout import Quantity, named_draws, scalar_names, scalar_owners
from probjax.modeling.model import Model
from probjax.modeling.structure import Structure
from probjax.results.diagnostics import ess, mcse
from probjax.results.model_problems import find_model_problems
from probjax.results.posterior import Posterior
from probjax.runtime.devices import current_place
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.summing.recovery import Recovery
from probjax.transforms.summing.starts import indicators, prior_switches

_LOOSEST_SD = 0.1  # The largest Monte Carlo error of a standard deviation, as a share of it.
_WORSE_THAN_INDEPENDENT = 1.5  # That is reported only if repeats have made it so many times larger.
_SCALARS_SHOWN = 4


def as_posterior(job: Job, outcome: Outcome, model: Model, recovery: Recovery) -> Posterior:
    """Resample, complete and name the draws, and check them."""
    structure, best = job.structure, outcome.best
    completed = _resampled(job, best)
    quantities = structure.target.layout.quantities
    values = job.namer(best.space.whole)(completed.points)
    if recovery.plan.summed:
        seed = int(job.rng("sums").integers(2**63))
        values = recovery.draw_rows(job.target.layout.quantities, values, quantities, seed)
    values = values[None]
    draws = named_draws(quantities, values)
    draws |= {name: draws[name].astype(np.int64) for name in recovery.plan.summed}
    bulk, tail = ess(values, "bulk"), ess(values, "tail")
    figures = np.stack([bulk, tail, np.full(len(bulk), np.nan)])  # R-hat has no chains to compare.
    problems = (*best.verdict.problems, *completed.problems, *_unvisited(recovery, draws))
    if any(problem.kind == "poor_approximation" for problem in problems):
        problems = (*find_jumps(structure.target), *problems)
    problems = problems or _few_draws(quantities, values, figures)
    problems = (*_of_the_model(structure, draws), *problems)
    stats = {
        "proposal": completed.sources[None],
        "steps": np.zeros((1, job.draws), np.int64),
        "divergent": np.zeros((1, job.draws), bool),
    }
    info = _info(job, outcome) | dict(completed.info) | info_of(structure)
    info |= {"summed": recovery.plan.summed} if recovery.plan.summed else {}
    count = sum(space.evaluations for space in {attempt.space for attempt in outcome.attempts})
    origin = Origin.of(model, structure, {name: x[0, 0] for name, x in draws.items()})
    shared = shared_dimensions(structure)
    return Posterior(
        draws, stats, problems, count, info, model, quantities, figures, origin, shared
    )


def _resampled(job: Job, best: Attempt) -> Completed:
    rng = job.rng("resampling")
    if best.found.unweighted:
        return best.space.complete(
            best.found.unweighted.draw(job.draws, rng), np.arange(job.draws), job.seed
        )
    chosen = resample(best.found.weights, job.draws, rng)
    return best.space.complete(best.found.points, chosen, job.seed)


def _of_the_model(structure: Structure, draws: Mapping[str, np.ndarray]) -> tuple[Problem, ...]:
    return find_model_problems(
        structure,
        draws,
        lambda names, count: {n: draws[n][0, :: -(-draws[n].shape[1] // count)] for n in names},
    )


def _unvisited(recovery: Recovery, draws: Mapping[str, np.ndarray]) -> tuple[Problem, ...]:
    """A case of a switch that no draw is in may be a region of the density that no path found."""
    plan = recovery.plan
    switches = dict.fromkeys([*indicators(plan), *prior_switches(recovery.target, plan)])
    if not (names := tuple(n for n in switches if np.any(np.ptp(draws[n], axis=(0, 1)) == 0))):
        return ()
    message = (
        f"All the draws of {list_some(map(repr, names))}, or of an entry, have one value. Another "
        "may be as probable, with other values of the parameters that it switches. Use pj.sample, "
        "whose chains begin in different cases."
    )
    return (Problem("poor_approximation", names, message),)


def _few_draws(
    quantities: Sequence[Quantity], values: np.ndarray, figures: np.ndarray
) -> tuple[Problem, ...]:
    """Scalars whose mean or standard deviation has a large Monte Carlo error."""
    count = values.shape[1]
    is_scarce = (figures[0] < LEAST_ESS) | (count < LEAST_ESS)
    repeated = np.flatnonzero(figures[0] < count / _WORSE_THAN_INDEPENDENT**2)
    some = values[..., repeated]
    is_scarce[repeated] |= mcse(some, "sd") > _LOOSEST_SD * some.std(axis=(0, 1))
    if not is_scarce.any():
        return ()
    labels = list_some(np.array(scalar_names(quantities))[is_scarce], _SCALARS_SHOWN)
    message = (
        f"There are too few effective draws of {labels}: the Monte Carlo error of a mean or a "
        "standard deviation is over a tenth of that standard deviation. A long tail needs many "
        "draws. Take more draws, or use pj.sample."
    )
    names = tuple(dict.fromkeys(scalar_owners(quantities)[is_scarce].tolist()))
    return (Problem("few_draws", names, message),)


def _info(job: Job, outcome: Outcome) -> dict[str, object]:
    best = outcome.best
    shortened = {} if "batch_size" in best.info else job.shortened[1]
    return {
        "device": str(current_place()),
        "seed": job.seed,
        "method": best.method,
        "reason": " ".join(outcome.reasons),
        "attempts": tuple(
            {"method": one.method, "pareto_k": one.verdict.pareto_k, "ess": one.found.ess}
            for one in outcome.attempts
        ),
        "pareto_k": best.verdict.pareto_k,
        "proposals": len(best.found.points),
        "failed_proposals": int(np.isneginf(best.found.log_ratios).sum()),
        "importance_ess": best.found.ess,
        "resampled": best.found.unweighted is None,
        "collapsed": (),
        "integrated": (),
        "merged_rows": dict(shortened.get("merged", {})),
        "reduced_rows": dict(shortened.get("reduced", {})),
        **best.info,
    }
