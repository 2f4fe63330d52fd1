"""`pj.sample`: from a model to checked draws."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from probjax.mcmc.centring import as_written
from probjax.mcmc.chains import MANY_CHAINS, Chains, Job
from probjax.mcmc.checkpoint import Checkpoint
from probjax.mcmc.collect import STATS, Collector
from probjax.mcmc.improper import find_improper
from probjax.mcmc.settings import Method, as_method
from probjax.mcmc.threaded import ThreadedChains
from probjax.mcmc.trust import LEAST_ESS, MOST_R_HAT, Evidence, find_problems
from probjax.mcmc.vectorized import VectorizedChains
from probjax.mcmc.warmup import Warmup
from probjax.modeling.analysis import checked_structure
from probjax.modeling.checks import find_jumps
from probjax.modeling.identity import Origin
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.model import Model
from probjax.modeling.starts import Region, best_start, explain_no_start, starting_region
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.results.diagnostics import mixing
from probjax.results.posterior import Posterior
from probjax.runtime.devices import Place, core_count, find_place, memory_size
from probjax.runtime.errors import ModelError, require_count, require_known
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.progress import progress_bar
from probjax.runtime.storage import PathLike

Start = Mapping[str, Any]

_MOST_DRAWS = 100_000  # A chain, when `until_ess` decides.
_LARGEST_DENSE_METRIC = 5000
_SUPERCHAINS = 8  # Many chains start from this many points, for nested R-hat to compare.


def sample(
    model: Model,
    *,
    draws: int = 1000,
    chains: int | None = None,
    warmup: int | None = None,
    method: str | Method = "nuts",
    seed: int = 0,
    start: Start | Sequence[Start] | None = None,
    until_ess: float | None = None,
    thin: int = 1,
    keep: str | Sequence[str] | None = None,
    checkpoint: PathLike | None = None,
    device: Any = None,
    progress: bool | None = None,
    auto_center: bool = True,
    vectorize: bool | None = None,
    shard: str = "chains",
) -> Posterior:
    """Draw from a model's posterior, and check the draws.

    Args:
        draws: How many to store from each of the `chains` (4 by default).
        warmup: Draws a chain spent on tuning; by default as many as the posterior needs.
        method: "nuts", "hmc", "metropolis", or `pj.NUTS(...)`, `pj.HMC(...)`, `pj.Metropolis(...)`.
        start: Values for some or all parameters, or a list of such mappings, one a chain.
        until_ess: Go on past `draws`, up to 100,000 a chain, until everything stored has this
            bulk and tail ESS and an R-hat under 1.01.
        thin: Store every `thin`th draw.
        keep: The names of the quantities to store; by default all.
        checkpoint: A file to keep progress in. Repeating the call resumes from it.
        device: "cpu", "gpu", a JAX device, or several (a list, or "all"). By default a GPU, if
            there is one and the job is large.
        progress: Whether to show a bar; by default, once the run has taken two seconds.
        auto_center: Let warm-up non-centre hierarchical priors. Draws come back as written.
        vectorize: Move all chains in one program, rather than each on a thread. That is the
            default on a GPU, on several devices, and from 100 chains.
        shard: What several devices share among them: the "chains", or the data's "rows".
    """
    method, seed = as_method(method), require_count(seed, "seed", 0)
    draws, thin = require_count(draws, "draws"), require_count(thin, "thin")
    warmup = None if warmup is None else require_count(warmup, "warmup", 0)
    if until_ess is not None and not 0 < until_ess < math.inf:
        raise ValueError(f"until_ess must be a positive number, not {until_ess!r}.")
    if shard not in ("chains", "rows"):
        raise ValueError(f'shard must be "chains" or "rows", not {shard!r}.')
    each = isinstance(start, list | tuple)
    starts: Sequence[Any] = start if isinstance(start, list | tuple) else [start]
    count = require_count((len(starts) if each else 4) if chains is None else chains, "chains")
    if each and len(starts) != count:
        raise ValueError(f"start has {len(starts)} entries, but there are {count} chains.")
    superchains = _SUPERCHAINS if count >= MANY_CHAINS and not each else None

    structure = checked_structure(model)
    target = structure.target
    place = find_place(device, lambda: count * target.program.work)
    engine = _choose_engine(vectorize, place, count)
    kept = _kept_quantities(target.layout, keep, method)
    scalars = sum(quantity.size for quantity in kept)
    most_draws = _most_draws(draws, count * (scalars + len(STATS)))
    regions = [starting_region(target, one) for one in starts] * (
        1 if each else superchains or count
    )
    names = tuple(quantity.name for quantity in kept)
    settings: dict[str, Any] = {"draws": draws, "chains": count, "warmup": warmup, "seed": seed}
    settings |= {"start": regions, "until_ess": until_ess, "thin": thin, "keep": names}
    settings |= {
        "method": method,
        "auto_center": auto_center,
        "vectorize": engine is VectorizedChains,
    }
    file = Checkpoint(checkpoint, structure, settings, place.writes_files)

    # More threads than cores, so that all chains advance together and none ends up running alone.
    with ThreadPoolExecutor(4 * core_count()) as pool, progress_bar(0, "sampling", progress) as bar:
        job = Job(
            method, count, seed, names, place, shard == "rows", target.program, pool, bar, file
        )
        run = engine(as_written(target, auto_center), job)
        store = Collector(run, scalars, thin)
        try:
            if file.snapshot is None:
                bar.total = count * draws * thin
                _find_starts(run, regions, target, model)
                tuned = Warmup(run, may_rescue=not each).run(warmup)
                adaptive = method.step is None and method.kernel.needs_gradient
                store.start(tuned.setting, tuned.notes, adaptive and not tuned.improper)
            else:
                store.restore(file.snapshot)
            store.fill(max(draws, store.goal))
            while until_ess and (goal := _next_goal(store, until_ess, most_draws, superchains)):
                store.fill(goal)
            if not store.notes["improper"]:  # A slow drift shows only now.
                store.notes["improper"] = find_improper(run, store.setting.metric.scale, True)
        except KeyboardInterrupt:
            run.interrupted = True
        finally:
            file.save()
    if not store.stored:
        raise KeyboardInterrupt  # Still in warm-up: there is nothing to return.
    posterior = _judge(store, kept, model, structure, until_ess, superchains)
    warn_of(posterior.problems)
    return posterior


def _choose_engine(vectorize: bool | None, place: Place, count: int) -> Any:
    if vectorize is None:
        vectorize = len(place) > 1 or place.local.platform != "cpu" or count >= MANY_CHAINS
    if len(place) > 1 and not vectorize:
        raise ValueError("Chains on several devices are always vectorized. Leave vectorize= out.")
    return VectorizedChains if vectorize else ThreadedChains


def _kept_quantities(layout: Layout, keep: Any, method: Method) -> tuple[Quantity, ...]:
    if layout.size == 0:
        raise ModelError("The model has no free parameters to sample. Declare one with m.param.")
    if method.metric == "dense" and layout.size > _LARGEST_DENSE_METRIC:
        raise ValueError(
            f"A dense metric is limited to {_LARGEST_DENSE_METRIC:,} parameters, and the model "
            f"has {layout.size:,}. Leave metric='auto'."
        )
    names = [quantity.name for quantity in layout.quantities]
    wanted = names if keep is None else [keep] if isinstance(keep, str) else list(keep)
    require_known(wanted, names, "keep")
    if not wanted:
        raise ValueError("keep must name at least one quantity.")
    return tuple(quantity for quantity in layout.quantities if quantity.name in wanted)


def _most_draws(draws: int, numbers_a_draw: int) -> int:
    """How far `until_ess` may go. Refuses a request that memory cannot hold."""
    room = memory_size() // (8 * numbers_a_draw)
    if draws > 0.8 * room:
        raise ValueError(
            f"These draws would take {8e-9 * draws * numbers_a_draw:,.1f} GB, and this machine has "
            f"{1e-9 * memory_size():,.1f} GB. Lower draws= and raise thin=, or use keep=."
        )
    return min(_MOST_DRAWS, room // 3)


def _find_starts(run: Chains, regions: Sequence[Region], target: Target, model: Model) -> None:
    """A start in each region. Any further chains share these, in turn."""
    rng, points = np.random.default_rng([run.job.seed, 0]), list[np.ndarray]()
    for region in regions:
        point = best_start(region, lambda x: run.probe(x).log_density, rng)
        if point is None and not (points and region is regions[0]):
            explain_no_start(target, region.centre, model.data)
        points.append(points[0] if point is None else point)
    run.point = run.probe(np.resize(points, (run.count, run.size)))


def _next_goal(store: Collector, wanted: float, most: int, superchains: int | None) -> int | None:
    """How many draws a chain to aim for next, or None to stop."""
    if store.chains.interrupted or store.notes["improper"] or store.stored >= most:
        return None
    bulk, tail, r_hat = mixing(np.moveaxis(store.values, 0, -1), superchains)
    least = np.nan_to_num(np.fmin.reduce([*bulk, *tail]), nan=1.0)
    if least >= wanted and not np.any(r_hat >= MOST_R_HAT):
        return None
    return min(most, math.ceil(store.stored * np.clip(1.1 * wanted / least, 1.25, 4)))


def _judge(
    store: Collector,
    kept: tuple[Quantity, ...],
    model: Model,
    structure: Structure,
    until_ess: Any,
    superchains: int | None,
) -> Posterior:
    run, stats = store.chains, store.named_stats()
    values = np.moveaxis(store.values[..., : store.stored], 0, -1)
    pieces = np.split(values, np.cumsum([quantity.size for quantity in kept])[:-1], axis=-1)
    draws = {q.name: x.reshape(x.shape[:2] + q.shape) for q, x in zip(kept, pieces, strict=True)}
    parameters = [name for name in run.density.target.layout.names if name in draws]
    figures, enough = mixing(values, superchains), max(LEAST_ESS, until_ess or 0)
    problems = find_problems(
        Evidence(
            kept, parameters, draws, stats, figures, enough, run.method, store.notes["improper"]
        )
    )
    if run.method.kernel.needs_gradient and any(p.kind == "not_mixed" for p in problems):
        problems = (*find_jumps(structure.target), *problems)
    if run.interrupted:
        text = f"Sampling was interrupted after {store.stored} of {store.goal} draws a chain."
        problems = (Problem("interrupted", (), text), *problems)
    if failure := run.job.checkpoint.failure:
        problems = (*problems, Problem("checkpoint", (), failure))
    info = {
        "device": str(run.job.place),
        "execution": run.description,
        "superchains": superchains,
        "seed": run.job.seed,
        "method": repr(run.method),
        "thin": store.thin,
        "warmup": store.notes["warmup"],
        "metric": store.setting.metric.kind,
        "rescued_chains": store.notes["rescued"],
        "centering": {name: np.asarray(c.weight) for name, c in run.density.centring.items()},
    }
    origin = Origin.of(model, structure, {name: x[0, 0] for name, x in draws.items()})
    return Posterior(draws, stats, problems, run.evaluations, info, model, kept, figures, origin)
