"""Where the chains stand, and what they draw: immutable records of NumPy arrays, on the host."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from probjax.mcmc.centring import Changes
from probjax.mcmc.kernels.base import Point
from probjax.mcmc.metric import Metric

# From here on, averages over the chains are precise enough to tune by, and each may be short.
MANY_CHAINS = 100
USUAL_CHAINS = 4


class Stream(IntEnum):
    """What a generator's numbers are for. This follows the run's seed in the generator's own."""

    STARTS = 0
    SCOUTS = 1
    COLLAPSED_EFFECTS = 2
    SUMMED_UNKNOWNS = 3
    DISCRETE_STARTS = 4


@dataclass(frozen=True)
class SamplerState:
    """With the seed, this decides every later draw."""

    point: Point  # A row for each chain.
    step: np.ndarray  # Each chain's own, in whitened units.
    metric: Metric
    centring: Changes
    most_steps: int  # Of a trajectory.
    length: float = 0.0  # Of a trajectory, in time; see `kernels.base.Tuning`.
    most_halvings: int = 0  # Of a step that is split.
    pages: int = 0  # How many have been drawn. Each takes its random numbers from its number.
    evaluations: int = 0

    @property
    def chains(self) -> int:
        return len(self.step)

    def with_step(self, step: float) -> Self:
        """The same step for every chain."""
        return replace(self, step=np.full(self.chains, step))

    def take(self, chains: np.ndarray) -> Self:
        """These chains, in this order. One may be taken twice."""
        point = Point(*(array[chains] for array in self.point))
        return replace(self, point=point, step=self.step[chains])

    def after(self, side_run: "SamplerState") -> Self:
        """The same chains, with the pages and evaluations of others that set out from them."""
        return replace(self, pages=side_run.pages, evaluations=side_run.evaluations)


class Block(NamedTuple):
    """Consecutive draws of every chain: arrays of shape (chain, draw, ...)."""

    position: np.ndarray
    gradient: np.ndarray
    stats: Mapping[str, np.ndarray]

    @property
    def draws(self) -> int:
        return self.position.shape[1]

    @property
    def centres(self) -> np.ndarray:
        """Each chain's mean position."""
        return self.position.mean(axis=1)

    def later_half(self) -> "Block":
        return self.take(draws=slice(self.draws // 2, None))

    def take(self, chains: np.ndarray | slice = slice(None), draws: slice = slice(None)) -> "Block":
        """Some of the chains, or some of the draws."""
        stats = {name: values[chains, draws] for name, values in self.stats.items()}
        return Block(self.position[chains, draws], self.gradient[chains, draws], stats)
