"""`pj.sample`: from a model to checked draws."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probjax.mcmc.checkpoint import open_journal
from probjax.mcmc.discrete import with_a_continuous_parameter, with_discrete_start
from probjax.mcmc.driver import Plan, drive
from probjax.mcmc.engine import Engine
from probjax.mcmc.gibbs import with_sweeps
from probjax.mcmc.result import as_posterior
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.settings import Method, as_method
from probjax.mcmc.state import MANY_CHAINS
from probjax.mcmc.store import STATS
from probjax.mcmc.sweeps import trace_sweep
from probjax.mcmc.threaded import ThreadedEngine
from probjax.mcmc.vectorized import VectorizedEngine
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.local_rows import LocalRows
from probjax.modeling.model import Model
from probjax.modeling.starts import starting_region
from probjax.modeling.target import Target
from probjax.results.posterior import Posterior
from probjax.runtime.cluster import exchange, problems_of_all, require_same_call, together
from probjax.runtime.devices import Place, current_place
from probjax.runtime.errors import ModelError, require_count, require_known
from probjax.runtime.machine import memory_size, require_memory
from probjax.runtime.placement import placed, settle_place
from probjax.runtime.problems import warn, warn_of
from probjax.runtime.storage import PathLike
from probjax.transforms.choice import choose, with_fewer_rows
from probjax.transforms.pooling import naming_faulty_rows, pool_rows
from probjax.transforms.summing.plan import plan_sums
from probjax.transforms.summing.recovery import Recovery
from probjax.transforms.summing.starts import prior_switches, regions_by_case
from probjax.transforms.summing.summed import sum_out
from probjax.transforms.summing.undefined import naming_undefined_values, require_defined

Start = Mapping[str, Any]

_USUAL_CHAINS = 4
_MOST_DRAWS = 100_000  # A chain, when `until_ess` decides.
_LARGEST_DENSE_METRIC = 5000
_MANY_STATEMENTS = 200  # These take about five seconds to compile.
_SUPERCHAINS = 8  # Many chains start from this many points, for nested R-hat to compare.
_MEMORY_ASKED_FOR = 0.8  # The share of the memory that `draws` may take,
_MEMORY_UNASKED = 1 / 3  # and that `until_ess` may, which copies the draws as they grow.


@placed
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
    local_rows: LocalRows = False,
) -> Posterior:
    """Draw from a model's posterior, and check the draws.

    Discrete unknowns are summed out where that is possible, and then drawn given the rest. Any
    others take a Gibbs step before each step of `method`.

    Args:
        model: The model, with its data.
        draws: How many to store from each chain.
        chains: How many to run: by default 4, or one for each entry of a list in `start`.
        warmup: Draws a chain spent on tuning; by default as many as the posterior needs.
        method: "nuts", "hmc", "metropolis", or `pj.NUTS(...)`, `pj.HMC(...)`, `pj.Metropolis(...)`.
        seed: The same seed gives the same draws.
        start: Values for some or all parameters, or a list of such mappings, one a chain.
        until_ess: Go on past `draws`, up to 100,000 a chain, until everything stored has this
            bulk and tail ESS and an R-hat under 1.01.
        thin: Store every `thin`th draw.
        keep: The names of the quantities to store; by default all.
        checkpoint: A file to keep progress in. Repeating the call resumes from it.
        device: "cpu", "gpu", a JAX device, or several (a list, or "all"). By default a GPU, if
            there is one and the job is large.
        progress: Whether to show a bar; by default, once the run has taken two seconds.
        auto_center: Let the sampler change coordinates: standardise or integrate out Gaussian
            effects, and non-centre other hierarchical priors. Draws come back as written.
        vectorize: Move all chains in one program, rather than each on a thread. That is the
            default on a GPU, on several devices, and from 100 chains.
        shard: What several devices share among them: the "chains", or the data's "rows".
        local_rows: Whether each of several processes has loaded only its own rows; or the names of
            the terms for which that is so. It goes with `device="all"`, and shards the rows.

    Returns:
        The draws, each of shape (chain, draw, ...), with any `problems` that were found in them.
    """
    method = as_method(method)
    seed = require_count(seed, "seed", 0)
    draws = require_count(draws, "draws")
    thin = require_count(thin, "thin")
    warmup = None if warmup is None else require_count(warmup, "warmup", 0)
    if until_ess is not None and not 0 < until_ess < math.inf:
        raise ValueError(f"until_ess must be a positive number, not {until_ess!r}.")
    if shard not in ("chains", "rows"):
        raise ValueError(f'shard must be "chains" or "rows", not {shard!r}.')
    each = isinstance(start, list | tuple)
    starts: Sequence[Any] = start if isinstance(start, list | tuple) else [start]
    if chains is None:
        chains = len(starts) if each else _USUAL_CHAINS
    count = require_count(chains, "chains")
    if each and len(starts) != count:
        raise ValueError(f"start has {len(starts)} entries, but there are {count} chains.")
    superchains = _SUPERCHAINS if count >= MANY_CHAINS and not each else None
    shard = "rows" if local_rows else shard

    lengths = (count, draws, warmup, thin, until_ess)
    choices = (method, keep, auto_center, shard, local_rows, checkpoint is None)
    require_same_call(
        current_place(), {"seed": seed, "start": start, "options": (lengths, choices)}
    )
    pooled = pool_rows(model, local_rows, current_place())
    model, structure, written = pooled.model, pooled.structure, pooled.target
    _warn_of_a_long_loop(written.layout)
    kept = _kept_quantities(written.layout, keep, method)
    sums = plan_sums(written)
    target = with_a_continuous_parameter(sum_out(written, sums))
    place = settle_place(lambda: count * target.program.work)
    vectorize = _vectorizes(vectorize, place, count)
    scalars = sum(quantity.size for quantity in kept)
    most_draws = _most_draws(draws, count * (scalars + len(STATS)), place)
    usual = [starting_region(written, one) for one in starts]
    copies = 1 if each else superchains or count
    regions = [region.within(written.layout, target.layout) for region in usual] * copies
    cases = regions_by_case(written, sums, [*starts] * copies, seed)
    firsts = [region.within(written.layout, target.layout) for region in cases or ()] or regions
    # Rows that devices share must stay rows, and a map is of use only to a sampler that is tuned.
    rewrites, tunes = shard != "rows", method.step is None and warmup != 0
    shorter, shortened = with_fewer_rows(target) if rewrites else (target, {})
    sweep = None
    if coupled := {name: sums.ranges[name] for name in sums.coupled}:
        sweep, rng = trace_sweep(shorter, coupled), np.random.default_rng([seed, 4])
        firsts = [with_discrete_start(one, shorter, coupled, sweep, rng) for one in firsts]
        first = firsts[0].within(target.layout, written.layout)
        require_defined(written, written.layout.split(first.centre))
    plan = Plan(
        chains=count,
        superchains=superchains,
        vectorize=vectorize,
        regions=regions,
        firsts=firsts,
        # Among so many patterns of switches, the best that a few chains find may be negligible too.
        may_move=not (each or coupled or prior_switches(written, sums)),
        auto_center=auto_center,
        effects=target.layout.names if rewrites and auto_center and tunes and not coupled else (),
        warmup=warmup,
        draws=draws,
        thin=thin,
        until_ess=until_ess,
        most_draws=most_draws,
    )
    names = tuple(quantity.name for quantity in kept)
    settings = {
        "draws": draws,
        "chains": count,
        "warmup": warmup,
        "seed": seed,
        "start": plan.regions,
        "until_ess": until_ess,
        "thin": thin,
        "keep": names,
        "method": method,
        "auto_center": auto_center,
        "vectorize": vectorize,
    }
    if local_rows:
        settings["the processes' rows"] = pooled.digests
    journal = open_journal(checkpoint, structure, settings, place)
    kernel = with_sweeps(method.kernel) if coupled else method.kernel
    recovery = Recovery(written, sums) if sums.summed else None

    def engine_for(sampled: Target) -> Engine:
        if vectorize:
            return VectorizedEngine.build(kernel, sampled, count, place, shard == "rows")
        return ThreadedEngine.build(kernel, sampled.layout.size, count)

    def build(among: Collection[str]) -> Sampler:
        chosen = choose(target, shorter, regions[0], among)
        sampled = place.put(chosen.target, shard == "rows")
        return Sampler(
            target=sampled,
            whole=sampled if chosen.whole is chosen.target else place.put(chosen.whole),
            method=method,
            seed=seed,
            kept=names,
            place=place,
            engine=engine_for(chosen.target),
            work=chosen.work,
            effects=chosen.effects,
            coordinates=chosen.coordinates,
            recovery=recovery,
            sweep=sweep and place.put(sweep, shard == "rows"),
        )

    with naming_undefined_values(written, usual[0]), naming_faulty_rows(pooled, usual[0], place):
        run = drive(build, place, plan, model, journal, progress)
    posterior = as_posterior(run, plan, model, structure, shortened)
    if local_rows:
        problems = problems_of_all(place, posterior.problems)
        posterior = replace(posterior, problems=problems, info={**posterior.info, **pooled.info})
    warn_of(posterior.problems)
    return posterior


def _warn_of_a_long_loop(layout: Layout) -> None:
    """Before compiling, since that is what takes the time."""
    if len(layout.names) >= _MANY_STATEMENTS:
        warn(
            f"The model calls m.param {len(layout.names):,} times, and each call is compiled on "
            "its own, which is slow and takes much memory. In place of a Python loop, declare one "
            "array with shape= or over=, and use jax.lax.scan for a recursion."
        )


def _vectorizes(vectorize: bool | None, place: Place, count: int) -> bool:
    if vectorize is None:
        return len(place) > 1 or not place.is_cpu or count >= MANY_CHAINS
    if len(place) > 1 and not vectorize:
        raise ValueError("Chains on several devices are always vectorized. Leave vectorize= out.")
    return bool(vectorize)


def _kept_quantities(
    layout: Layout, keep: str | Sequence[str] | None, method: Method
) -> tuple[Quantity, ...]:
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


def _most_draws(draws: int, numbers_a_draw: int, place: Place) -> int:
    """How far `until_ess` may go. Refuses a request that memory cannot hold."""
    bytes_a_draw = 8 * numbers_a_draw
    cure = "Lower draws= and raise thin=, or use keep=."
    with together(place):
        require_memory(draws * bytes_a_draw, "These draws", cure, _MEMORY_ASKED_FOR)
    room = min(exchange(place, memory_size())) // bytes_a_draw
    return min(_MOST_DRAWS, int(_MEMORY_UNASKED * room))
