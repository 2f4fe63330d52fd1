"""What the methods work on: a log density of some of a model's parameters, at many points."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.supports import Real
from probjax.modeling.layout import Layout
from probjax.modeling.starts import Region
from probjax.modeling.target import Target
from probjax.runtime.compiling import to_host
from probjax.runtime.devices import current_place
from probjax.runtime.machine import core_count
from probjax.runtime.problems import Problem
from probjax.runtime.threads import on_all_cores
from probjax.transforms.laplace.compiling import meanwhile

_NUMBERS_A_CALL = 2**16  # Of the points that one call takes.
_MOST_IN_A_CALL = 1024
# Points are evaluated side by side in groups, whose largest array has at most so many numbers.
_NUMBERS_A_GROUP = 2**22
_WIDEST_ON_A_CPU = 8
# A CPU gains nothing from groups with these, and takes twice as long to compile them.
_ONE_AT_A_TIME = ("cholesky", "triangular_solve", "optimization_barrier", "while")
_WORK_OF_A_GRADIENT = 3  # In values.
_WORTH_A_SECOND_PROGRAM = 500_000  # From this work on, values without gradients repay compiling.


class Unsuited(Exception):
    """A method cannot serve this model. The argument says why, as a clause."""


class Completed(NamedTuple):
    """Draws of every parameter.

    Attributes:
        points: Flat vectors of the space's `whole`, one a row.
        sources: For each, the number of the point of the space that it completes.
        problems: Of the completion.
        info: What the result should record of it.
    """

    points: np.ndarray
    sources: np.ndarray
    problems: tuple[Problem, ...] = ()
    info: Mapping[str, object] = MappingProxyType({})


class Space(ABC):
    """A log density of a flat, unconstrained vector. It is -inf wherever it fails.

    Attributes:
        target: The posterior, of which this may be a marginal.
        whole: The same posterior, in the coordinates of completed draws.
        layout: That of the vector.
        region: Where searches start.
        work: About how many numbers one evaluation goes through.
        effects: The parameters that are integrated out.
        evaluations: How many points have been asked about.
    """

    def __init__(
        self, target: Target, layout: Layout, region: Region, work: float, effects: tuple[str, ...]
    ) -> None:
        self.target = target
        self.whole = target
        self.layout = layout
        self.region = region
        self.work = work
        self.effects = effects
        self.evaluations = 0

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def is_log(self) -> np.ndarray:
        """Which coordinates are those of a constrained parameter."""
        priors = self.target.program.outputs.priors
        free = [name for name in self.layout.names if isinstance(priors[name].support, Real)]
        return ~self.layout.belongs_to(free)

    def values(self, points: np.ndarray) -> np.ndarray:
        """The log density at each row."""
        self.evaluations += len(points)
        values = self._values(points) if len(points) else np.zeros(0)
        return np.where(np.isfinite(values), values, -np.inf)

    def gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density at each row, and its gradient."""
        self.evaluations += len(points)
        values, gradients = self._gradients(points)
        usable = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
        return np.where(usable, values, -np.inf), gradients

    @property
    def draws_freely(self) -> bool:
        """Whether a point can be completed for much less work than its density takes."""
        return not self.effects

    def complete(self, points: np.ndarray, chosen: np.ndarray, seed: int) -> Completed:
        """Add a draw of the effects to each of the `chosen` rows, whose numbers are in order."""
        return Completed(points[chosen], chosen)

    @abstractmethod
    def _values(self, points: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class Joint(Space):
    """A target's own density, compiled."""

    def __init__(self, target: Target, region: Region, work: float | None = None) -> None:
        work = target.program.work if work is None else work
        super().__init__(target, target.layout, region, work, ())
        self.on_device = jax.device_put(target)
        self._first_order = Mapped(value_and_gradient, self.on_device, work)
        self._zeroth_order = self._first_order
        if work >= _WORTH_A_SECOND_PROGRAM:
            self._zeroth_order = Mapped(log_density, self.on_device, work)

    def _values(self, points: np.ndarray) -> np.ndarray:
        return self._zeroth_order(points)[:, 0]

    def _gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._first_order(points)
        return rows[:, 0], rows[:, 1:]


class Mapped:
    """`function(target, x, **static)`, which gives a vector, for each of any number of points.

    It compiles in another thread, until the first call.
    """

    def __init__(
        self, function: Callable[..., Array], target: Target, work: float, **static: Hashable
    ) -> None:
        size = target.layout.size
        outputs = sum(quantity.size for quantity in target.layout.quantities)
        self._on_cpu = current_place().is_cpu
        rows = min(_NUMBERS_A_CALL // max(size, outputs), _MOST_IN_A_CALL)
        # A whole group goes to a GPU and back, though a step of L-BFGS has only a few points.
        widest = max(rows, _WIDEST_ON_A_CPU)
        if self._on_cpu:
            operations = {operation.name for operation in target.program.operations()}
            widest = _WIDEST_ON_A_CPU if operations.isdisjoint(_ONE_AT_A_TIME) else 1
        width = int(np.clip(_NUMBERS_A_GROUP // target.program.largest_array, 1, widest))
        self._shape = (max(rows // width, 1), width, size)
        self._program = meanwhile(
            _map,
            target,
            np.zeros(self._shape),
            np.int32(0),
            work=work * _WORK_OF_A_GRADIENT * width,
            job=function,
            static=tuple(static.items()),
        )

    def __call__(self, points: np.ndarray) -> np.ndarray:
        groups, width, size = self._shape

        def run(first: int) -> np.ndarray:
            some = points[first : first + groups * width]
            padded = np.zeros((groups * width, size))
            padded[: len(some)] = some
            count = np.int32(-(-len(some) // width))
            results = to_host(self._program(padded.reshape(self._shape), count))
            return results.reshape(groups * width, -1)[: len(some)]

        firsts = range(0, max(len(points), 1), groups * width)
        shared = self._on_cpu and len(firsts) >= core_count()
        return np.concatenate(on_all_cores(run, firsts) if shared else list(map(run, firsts)))


def value_and_gradient(target: Target, x: Array) -> Array:
    """The log density, and then its gradient."""
    value, gradient = jax.value_and_grad(target.log_density)(x)
    return jnp.concatenate([value[None], gradient])


def log_density(target: Target, x: Array) -> Array:
    """The log density, as a vector of one."""
    return target.log_density(x)[None]


def _map(
    target: Target,
    groups: Array,
    count: Array,
    job: Callable[..., Array],
    static: tuple[tuple[str, Hashable], ...],
) -> Array:
    """`job` at each point of the first `count` groups."""
    at = functools.partial(job, target, **dict(static))
    on_group = jax.jit(jax.vmap(at) if groups.shape[1] > 1 else lambda group: at(group[0])[None])
    result = on_group.eval_shape(groups[0])
    blank = jnp.zeros((len(groups), *result.shape))
    return jax.lax.fori_loop(0, count, lambda i, out: out.at[i].set(on_group(groups[i])), blank)
