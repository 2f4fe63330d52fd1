"""What a search returns: its path, and what is amiss at the end of it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from probjax.optimize.function import Point

Kind = Literal["boundary", "wall", "kink", "runaway", "unidentified", "unbounded", "not_converged"]

SOUND_KINDS = ("boundary", "wall", "kink")  # The estimate is right, though it has no Wald error.
FAILED_KINDS = ("unbounded", "not_converged")  # The estimate is not even a stationary point.

# Two values are tied if they differ by less than the first, plus the second as a share.
_TIE = 1e-6
_RELATIVE_TIE = 1e-13


class Finding(NamedTuple):
    """What is wrong with one coordinate at the end of a search.

    `direction` is a move that shows the fault, such as one along a flat ridge. A reported quantity
    that changes along it is affected too.
    """

    kind: Kind
    coordinate: int
    direction: np.ndarray


class Solution(NamedTuple):
    """Where a search ended.

    `root @ root.T` inverts the Hessian with the coordinates of `findings` held. It is None if there
    are too many coordinates for a Hessian.
    """

    path: list[Point]
    findings: tuple[Finding, ...]
    root: np.ndarray | None

    @property
    def point(self) -> Point:
        return self.path[-1]

    @property
    def kinds(self) -> set[str]:
        return {finding.kind for finding in self.findings}

    @property
    def converged(self) -> bool:
        return self.kinds.issubset(SOUND_KINDS)

    @property
    def failed(self) -> bool:
        return not self.kinds.isdisjoint(FAILED_KINDS)


def best(solutions: Iterable[Solution]) -> Solution:
    """The lowest solution, or of several that tie, one that converged.

    An unbounded one is chosen only if there is no other, since any local minimum is of more use.
    """
    solutions = list(solutions)
    bounded = [solution for solution in solutions if "unbounded" not in solution.kinds]
    candidates = bounded or solutions
    lowest = min(solution.point.value for solution in candidates)
    highest = lowest + _TIE + _RELATIVE_TIE * abs(lowest)
    tied = [solution for solution in candidates if solution.point.value <= highest]
    return min(tied, key=lambda s: (not s.converged, "not_converged" in s.kinds))
