"""From a model and the user's options to a `Job`: all that is decided before the first draw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probjax.mcmc.discrete import with_a_continuous_parameter, with_discrete_start
from probjax.mcmc.engines.base import Engine
from probjax.mcmc.engines.threaded import ThreadedEngine
from probjax.mcmc.engines.vectorized import VectorizedEngine
from probjax.mcmc.kernels.gibbs import with_sweeps
from probjax.mcmc.options import Options
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.settings import Method
from probjax.mcmc.state import MANY_CHAINS, Stream
from probjax.mcmc.store import STATS
from probjax.mcmc.sweeps import trace_sweep
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.starts import Region, starting_region
from probjax.modeling.target import Target
from probjax.program.core import Program
from probjax.runtime.cluster import exchange, together
from probjax.runtime.devices import Place
from probjax.runtime.errors import ModelError, require_known
from probjax.runtime.machine import memory_size, require_memory
from probjax.runtime.placement import settle_place
from probjax.runtime.problems import warn
from probjax.transforms.choice import choose_coordinates, with_fewer_rows
from probjax.transforms.pooling import Pooled
from probjax.transforms.summing.plan import plan_sums
from probjax.transforms.summing.recovery import Recovery
from probjax.transforms.summing.starts import prior_switches, regions_by_case
from probjax.transforms.summing.summed import sum_out
from probjax.transforms.summing.undefined import require_defined

_MOST_DRAWS = 100_000  # A chain, when `until_ess` decides.
_LARGEST_DENSE_METRIC = 5000
_MANY_STATEMENTS = 200  # These take about five seconds to compile.
_MEMORY_ASKED_FOR = 0.8  # The share of the memory that `draws` may take,
_MEMORY_UNASKED = 1 / 3  # and that `until_ess` may, which copies the draws as they grow.
_BYTES_A_NUMBER = 8


@dataclass(frozen=True)
class Job:
    """One call of `pj.sample`, ready to run.

    Attributes:
        options: What the user asked for.
        pooled: The checked model, its structure, and its target as written.
        place: The devices that it runs on.
        vectorize: Whether all the chains move in one program.
        kept: The names of the quantities to store.
        most_draws: How many draws a chain `until_ess` may go to.
        target: The density that is left when discrete unknowns have been summed out.
        shorter: The same density, from fewer rows where that is exact.
        rows_left: How many rows each shortened term has, as `with_fewer_rows` reports it.
        recovery: Draws the unknowns that were summed out, if there are any.
        sweep: A Gibbs sweep of the discrete unknowns that were not, if there are any.
        written_start: The first chain's starting region, for the target as written.
        regions: The region of each distinct start, in the `target`'s coordinates.
        first_regions: The same, narrowed where discrete unknowns decide where chains must begin.
        may_move: Whether warm-up may move a chain out of a region of negligible mass.
    """

    options: Options
    pooled: Pooled
    place: Place
    vectorize: bool
    kept: tuple[str, ...]
    most_draws: int
    target: Target
    shorter: Target
    rows_left: Mapping[str, Mapping[str, int]]
    recovery: Recovery | None
    sweep: Program | None
    written_start: Region
    regions: Sequence[Region]
    first_regions: Sequence[Region]
    may_move: bool

    @property
    def possible_effects(self) -> tuple[str, ...]:
        """The parameters that may be standardised or collapsed, if they prove Gaussian."""
        options = self.options
        # Rows that devices share must stay rows, and only a tuned sampler gains by new coordinates.
        may_change = options.auto_center and options.is_tuned and not options.shards_rows
        return self.target.layout.names if may_change and self.sweep is None else ()

    @property
    def settings(self) -> dict[str, object]:
        """What a checkpoint must have in common with this job, besides the model and its data."""
        options = self.options
        settings: dict[str, object] = {
            "draws": options.draws,
            "chains": options.chains,
            "warmup": options.warmup,
            "seed": options.seed,
            "start": self.regions,
            "until_ess": options.until_ess,
            "thin": options.thin,
            "keep": self.kept,
            "method": options.method,
            "auto_center": options.auto_center,
            "vectorize": self.vectorize,
        }
        if self.pooled.digests:
            settings["the processes' rows"] = self.pooled.digests
        return settings

    def sampler(self, among: Collection[str]) -> Sampler:
        """The sampler that treats as many of these parameters as it can as Gaussian effects."""
        place, shards_rows = self.place, self.options.shards_rows
        chosen = choose_coordinates(self.target, self.shorter, self.regions[0], among)
        sampled = place.put(chosen.target, shards_rows)
        return Sampler(
            target=sampled,
            whole=sampled if chosen.whole is chosen.target else place.put(chosen.whole),
            method=self.options.method,
            seed=self.options.seed,
            kept=self.kept,
            place=place,
            engine=self._engine(chosen.target),
            work=chosen.work,
            effects=chosen.effects,
            coordinates=chosen.coordinates,
            recovery=self.recovery,
            sweep=self.sweep and place.put(self.sweep, shards_rows),
        )

    def _engine(self, target: Target) -> Engine:
        options = self.options
        kernel = options.method._kernel
        kernel = kernel if self.sweep is None else with_sweeps(kernel)
        if self.vectorize:
            return VectorizedEngine.build(
                kernel, target, options.chains, self.place, options.shards_rows
            )
        return ThreadedEngine.build(kernel, target.layout.size, options.chains)


def prepare_job(pooled: Pooled, options: Options) -> Job:
    """Sum out discrete unknowns, choose the devices, shorten the data and find where to start."""
    written = pooled.target
    _warn_of_a_long_loop(written.layout)
    _require_suitable(written.layout, options.method)
    kept = _kept_quantities(written.layout, options.keep)

    sums = plan_sums(written)
    target = with_a_continuous_parameter(sum_out(written, sums))
    place = settle_place(lambda: options.chains * target.program.work)
    vectorize = _vectorizes(options, place)
    most_draws = _most_draws(options, kept, place)

    # Each chain, or each superchain, draws its own start, though several may share a region.
    copies = 1 if options.has_own_starts else options.superchains or options.chains
    given = [starting_region(written, start) for start in options.starts]
    regions = [region.within(written.layout, target.layout) for region in given] * copies
    cases = regions_by_case(written, sums, [*options.starts] * copies, options.seed)
    firsts = [region.within(written.layout, target.layout) for region in cases or ()] or regions

    shorter, rows_left = (target, {}) if options.shards_rows else with_fewer_rows(target)
    sweep = None
    if coupled := {name: sums.ranges[name] for name in sums.coupled}:
        sweep = trace_sweep(shorter, coupled)
        rng = np.random.default_rng([options.seed, Stream.DISCRETE_STARTS])
        firsts = [with_discrete_start(one, shorter, coupled, sweep, rng) for one in firsts]
        first = firsts[0].within(target.layout, written.layout)
        require_defined(written, written.layout.split(first.centre))

    return Job(
        options=options,
        pooled=pooled,
        place=place,
        vectorize=vectorize,
        kept=tuple(quantity.name for quantity in kept),
        most_draws=most_draws,
        target=target,
        shorter=shorter,
        rows_left=rows_left,
        recovery=Recovery(written, sums) if sums.summed else None,
        sweep=sweep,
        written_start=given[0],
        regions=regions,
        first_regions=firsts,
        # Discrete unknowns give so many modes that the best which a few chains find may itself be
        # negligible. Moving the others there would hide that from R-hat.
        may_move=not (options.has_own_starts or coupled or prior_switches(written, sums)),
    )


def _warn_of_a_long_loop(layout: Layout) -> None:
    """Before compiling, since that is what takes the time."""
    if len(layout.names) >= _MANY_STATEMENTS:
        warn(
            f"The model calls m.param {len(layout.names):,} times, and each call is compiled on "
            "its own, which is slow and takes much memory. In place of a Python loop, declare one "
            "array with shape= or over=, and use jax.lax.scan for a recursion."
        )


def _require_suitable(layout: Layout, method: Method) -> None:
    if layout.size == 0:
        raise ModelError("The model has no free parameters to sample. Declare one with m.param.")
    if method.metric == "dense" and layout.size > _LARGEST_DENSE_METRIC:
        raise ValueError(
            f"A dense metric is limited to {_LARGEST_DENSE_METRIC:,} parameters, and the model "
            f"has {layout.size:,}. Leave metric='auto'."
        )


def _kept_quantities(layout: Layout, keep: Sequence[str] | None) -> tuple[Quantity, ...]:
    if keep is None:
        return layout.quantities
    require_known(keep, [quantity.name for quantity in layout.quantities], "keep")
    return tuple(quantity for quantity in layout.quantities if quantity.name in keep)


def _vectorizes(options: Options, place: Place) -> bool:
    if options.vectorize is None:
        return len(place) > 1 or not place.is_cpu or options.chains >= MANY_CHAINS
    if len(place) > 1 and not options.vectorize:
        raise ValueError("Chains on several devices are always vectorized. Leave vectorize= out.")
    return bool(options.vectorize)


def _most_draws(options: Options, kept: Sequence[Quantity], place: Place) -> int:
    """How far `until_ess` may go. Refuses a request that memory cannot hold."""
    scalars = sum(quantity.size for quantity in kept)
    bytes_a_draw = _BYTES_A_NUMBER * options.chains * (scalars + len(STATS))
    cure = "Lower draws= and raise thin=, or use keep=."
    with together(place):
        require_memory(options.draws * bytes_a_draw, "These draws", cure, _MEMORY_ASKED_FOR)
    room = min(exchange(place, memory_size())) // bytes_a_draw
    return min(_MOST_DRAWS, int(_MEMORY_UNASKED * room))
