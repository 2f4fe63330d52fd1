"""What a sampler asks of the code that moves its chains. It is threaded or vectorized."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from probjax.mcmc.centring import Density
from probjax.mcmc.engines.pages import Controls

# For each of some chains, the rows of its page so far.
Rows = list[np.ndarray]


class PageRequest(NamedTuple):
    """Everything that decides the draws of one page, apart from its first rows."""

    density: Density
    factors: tuple[np.ndarray, ...]  # Of the metric.
    origins: np.ndarray  # Of each chain's whitened coordinates.
    gains: np.ndarray  # Of the step's adaptation, one for each draw.
    controls: Controls
    entropy: tuple[int, int]  # The run's seed, and the page's number.


class Task(NamedTuple):
    """The `chains` of a page that one compiled call moves.

    `advance(rows, budget)` returns more rows, and the turns that it took. A turn is one
    evaluation of the density for each chain, and no draw begins after `budget` of them. Where a
    call stops has no effect on the draws, so the clock may decide that.
    """

    chains: slice
    advance: Callable[[Rows, float], tuple[Rows, float]]


class Engine(Protocol):
    """Compiled code for one target and kernel."""

    @property
    def description(self) -> str:
        """How the chains run, in words."""

    @property
    def page_rows(self) -> int:
        """The most draws a chain in one page."""

    @property
    def batch(self) -> int | None:
        """How many points a program evaluates side by side; None if it takes them in turn."""

    def probe(self, density: Density, points: np.ndarray) -> np.ndarray:
        """A row of a page for each point, with its gradient and log density filled in."""

    def tasks(self, request: PageRequest) -> Sequence[Task]:
        """The work of a page, in parts that do not depend on each other."""
