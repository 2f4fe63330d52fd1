"""What the methods work on: a log density of some of a model's parameters, at many points."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.approx.mapping import Mapped
from probjax.distributions.supports import Real
from probjax.modeling.layout import Layout
from probjax.modeling.starts import Region
from probjax.modeling.target import Target
from probjax.runtime.problems import Problem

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


def value_and_gradient(target: Target, x: Array) -> Array:
    """The log density, and then its gradient."""
    value, gradient = jax.value_and_grad(target.log_density)(x)
    return jnp.concatenate([value[None], gradient])


def log_density(target: Target, x: Array) -> Array:
    """The log density, as a vector of one."""
    return target.log_density(x)[None]
