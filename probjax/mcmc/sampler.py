"""The `Sampler`: a target and a method, as pure functions of a `SamplerState`.

`run` moves the chains, `probe` evaluates the density at given points, and `report` turns points in
the sampler's coordinates into values of the model as it was written.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from probjax.distributions.special import LOG_ROOT_2PI
from probjax.mcmc.centring import Changes, Density, Hierarchy, recentred
from probjax.mcmc.engines.base import Engine, PageRequest, Rows, Task
from probjax.mcmc.engines.pages import COLUMNS, LOG_DENSITY, NEXT_STEP, Controls, blank_rows
from probjax.mcmc.kernels.base import Point
from probjax.mcmc.reporting import report
from probjax.mcmc.settings import Method
from probjax.mcmc.skew import Skew
from probjax.mcmc.state import Block, SamplerState, Stream
from probjax.modeling.discrete import discrete_names
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.target import Target
from probjax.program.core import Program
from probjax.runtime.compiling import compiled, to_host
from probjax.runtime.devices import Place
from probjax.runtime.threads import on_all_cores
from probjax.transforms.coordinates import Coordinates, Quadratics

if TYPE_CHECKING:
    from probjax.transforms.standardising import Standardiser
    from probjax.transforms.summing.recovery import Recovery

# One call of `report` takes this many numbers, in no more than this many draws.
_NUMBERS_A_REPORT = 2**16
_DRAWS_A_REPORT = 1000

# Carries out a page's tasks: from each chain's first row, to so many draws more.
Fill = Callable[[Sequence[Task], Rows, int], Rows]


def fill_in_turn(tasks: Sequence[Task], rows: Rows, draws: int) -> Rows:
    """The plainest `Fill`. The driver's adds threads, progress and checkpoints to the same rows."""
    return [page for task in tasks for page in task.advance(rows[task.chains], np.inf)[0]]


@dataclass(frozen=True)
class Sampler:
    """What stays the same throughout a run."""

    target: Target  # What the chains move on. Its data are on the devices of `place`.
    whole: Target  # What draws are reported from: the same, with any collapsed effects too.
    method: Method
    seed: int
    kept: tuple[str, ...]  # The quantities to report.
    place: Place
    engine: Engine
    work: int  # About how many numbers one evaluation of the density goes through.
    effects: "Standardiser | None" = None
    coordinates: Coordinates = field(default_factory=Coordinates)
    recovery: "Recovery | None" = None  # Of the unknowns that both targets have summed out.
    sweep: Program | None = None  # Of the discrete unknowns that they have not.
    fill: Fill = fill_in_turn

    @property
    def size(self) -> int:
        return self.target.layout.size

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """The quantities that are kept."""
        written = self.whole if self.recovery is None else self.recovery.target
        return tuple(q for q in written.layout.quantities if q.name in self.kept)

    @property
    def layout(self) -> Layout:
        """The model's layout, without any unknowns that are summed out."""
        return self.whole.layout

    @property
    def is_continuous(self) -> np.ndarray:
        """Which coordinates the kernel moves, and not a Gibbs sweep."""
        return ~self.target.layout.belongs_to(discrete_names(self.target))

    def density(self, centring: Changes) -> Density:
        """What the engine moves chains on."""
        return Density(self.target, centring, self.sweep)

    def with_quadratics(self, quadratics: Quadratics) -> Self:
        """The same sampler, with its effects standardised by these quadratics."""
        if self.effects is None or not quadratics:
            return self
        target = self.place.put(self.effects.standardised(quadratics))
        coordinates = self.coordinates._replace(quadratics=quadratics)
        return replace(self, target=target, whole=target, coordinates=coordinates)

    def run(
        self, state: SamplerState, draws: int, gain: np.ndarray | float = 0.0, boost: float = 0.0
    ) -> tuple[SamplerState, Block]:
        """Move every chain.

        Args:
            state: Where the chains stand.
            draws: How many each makes. The block is shorter only if `fill` gives up early.
            gain: Each draw moves its chain's log step by this times the distance of its
                acceptance from the target: a number, or one for each draw.
            boost: A further move of the log step when it is plainly far too large or small.

        Returns:
            Where the chains stand afterwards, and their draws.
        """
        gains = np.broadcast_to(gain, draws)
        blocks = []
        for first in range(0, draws, self.engine.page_rows):
            page_gains = gains[first : first + self.engine.page_rows]
            state, block = self._run_page(state, page_gains, boost)
            blocks.append(block)
            if block.draws < len(page_gains):
                break
        if len(blocks) == 1:
            return state, blocks[0]
        return state, jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *blocks)

    def probe(self, state: SamplerState, points: np.ndarray) -> tuple[SamplerState, Point]:
        """The density at points of shape (..., size), counted in the state; -inf if unusable."""
        flat = points.reshape(-1, self.size)
        rows = self.engine.probe(self.density(state.centring), flat)
        rows = rows.astype(float).reshape(*points.shape[:-1], -1)
        found = Point(points, rows[..., self.size : 2 * self.size], rows[..., LOG_DENSITY])
        return replace(state, evaluations=state.evaluations + len(flat)), found

    def report(
        self, centring: Changes, points: np.ndarray, page: int = 0
    ) -> tuple[np.ndarray, dict[str, Hierarchy]]:
        """`reporting.report` of the kept quantities, at points of shape (..., size).

        Collapsed effects and summed unknowns are drawn given each point, with random numbers that
        belong to the `page`.
        """
        if self.recovery is None:
            return self._report(self.kept, centring, points, page)
        found, hierarchies = self._report(self.layout.names, centring, points, page)
        flat = found.reshape(-1, found.shape[-1])
        seed = int(
            np.random.SeedSequence([self.seed, page, Stream.SUMMED_UNKNOWNS]).generate_state(1)[0]
        )
        drawn = self.recovery.draw_rows(self.layout.parameters, flat[:, :-1], self.quantities, seed)
        values = np.hstack([drawn, flat[:, -1:]])
        return values.reshape(*points.shape[:-1], -1), hierarchies

    def _report(
        self, names: tuple[str, ...], centring: Changes, points: np.ndarray, page: int
    ) -> tuple[np.ndarray, dict[str, Hierarchy]]:
        flat, log_density_of_noise = self._completed(points.reshape(-1, self.size), page)
        rows = self._report_rows()
        batches = np.resize(flat, (-(-len(flat) // rows), rows, flat.shape[1]))
        density = Density(self.whole, centring)
        static: dict[str, Any] = {"names": names, "effects": self.coordinates.effects}
        threaded = self.engine.batch is None
        program = compiled(
            report, density, batches[0], one_core=threaded, batch=self.engine.batch, **static
        )

        def run(batch: np.ndarray) -> Any:
            return to_host(program(density, batch))

        results = on_all_cores(run, batches) if threaded else list(map(run, batches))

        def join(*parts: np.ndarray) -> np.ndarray:
            whole = np.concatenate(parts, dtype=float)[: len(flat)]
            return whole.reshape(points.shape[:-1] + whole.shape[1:])

        values, hierarchies = jax.tree.map(join, *results)
        values[..., -1] -= log_density_of_noise.reshape(points.shape[:-1])
        return values, hierarchies

    def translate(self, points: np.ndarray, old: Changes, new: Changes) -> np.ndarray:
        """The coordinates under a `new` centring of points that are given under an `old` one."""
        if not old:
            return points.copy()
        return recentred(
            self.target.layout, points, self.hierarchies(old, points), jax.device_get(new)
        )

    def hierarchies(self, centring: Changes, points: np.ndarray) -> dict[str, Hierarchy]:
        """Each changed parameter's `Hierarchy` at these points. Skews need no compiled code."""
        skews = {name: x for name, x in jax.device_get(centring).items() if isinstance(x, Skew)}
        if len(skews) < len(centring):
            names = self.kept if self.recovery is None else self.layout.names
            return self._report(names, self.place.put(centring), points, 0)[1]
        blocks = self.target.layout.split(points)
        return {
            name: Hierarchy(skew.undone(blocks[name]), None, None) for name, skew in skews.items()
        }

    def _completed(self, points: np.ndarray, page: int) -> tuple[np.ndarray, np.ndarray]:
        """Points of the `whole` target, and the log density of the noise that was added to each."""
        if not (count := self.layout.size - self.size):
            return points, np.zeros(len(points))
        is_z = self.layout.belongs_to(self.coordinates.effects)
        rng = np.random.default_rng([self.seed, page, Stream.COLLAPSED_EFFECTS])
        noise = rng.standard_normal((len(points), count))
        whole = np.empty((len(points), len(is_z)))
        whole[:, is_z], whole[:, ~is_z] = noise, points
        return whole, -np.vecdot(noise, noise) / 2 - count * LOG_ROOT_2PI

    def _report_rows(self) -> int:
        reported = sum(quantity.size for quantity in self.quantities)
        rows = min(_NUMBERS_A_REPORT // max(self.layout.size, reported), _DRAWS_A_REPORT)
        return max(rows, self.engine.batch or 1)

    def _run_page(
        self, state: SamplerState, gains: np.ndarray, boost: float
    ) -> tuple[SamplerState, Block]:
        state = replace(state, pages=state.pages + 1)
        controls = Controls(
            last=len(gains),
            most_steps=min(state.most_steps, self.method.most_steps),
            length=state.length,
            most_halvings=state.most_halvings,
            target_accept=self.method.target_accept,
            boost=boost,
        )
        request = PageRequest(
            density=self.density(state.centring),
            factors=state.metric.factors(),
            origins=state.point.position,
            gains=gains,
            controls=controls,
            entropy=(self.seed, state.pages),
        )
        return _read_page(
            state, self.fill(self.engine.tasks(request), _first_rows(state), len(gains))
        )


def _first_rows(state: SamplerState) -> Rows:
    """Whitened coordinates start at 0, at the chain's own position, to keep their digits."""
    size = len(state.metric.scale)
    rows = blank_rows((state.chains, 1), size)
    rows[:, 0, size : 2 * size] = state.metric.whiten_gradient(state.point.gradient)
    rows[:, 0, LOG_DENSITY] = state.point.log_density
    rows[:, 0, NEXT_STEP] = state.step
    return list(rows)


def _read_page(state: SamplerState, pages: Rows) -> tuple[SamplerState, Block]:
    """The draws that every chain has made, and the state after them."""
    size = len(state.metric.scale)
    length = min(map(len, pages))
    rows = np.stack([page[:length] for page in pages], dtype=float)
    stats = dict(zip(COLUMNS, np.moveaxis(rows[:, 1:, 2 * size :], -1, 0), strict=True))
    stats["step_size"] = rows[:, :-1, NEXT_STEP]
    with np.errstate(all="ignore"):
        position = state.point.position[:, None] + state.metric.unwhiten(rows[:, 1:, :size])
        gradient = state.metric.unwhiten_gradient(rows[:, 1:, size : 2 * size])
    block = Block(position, gradient, stats)
    if block.draws:
        state = replace(
            state,
            point=Point(position[:, -1], gradient[:, -1], stats["log_density"][:, -1]),
            step=stats["next_step"][:, -1],
            evaluations=state.evaluations + int(stats["steps"].sum()),
        )
    return state, block
