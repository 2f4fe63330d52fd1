"""Limited-memory BFGS (Nocedal 1980), for many searches whose evaluations are made side by side.

A search is a generator: it yields a position, and is sent the `Point` there. The first guess of the
inverse Hessian is a diagonal that every step updates (Gilbert and Lemaréchal 1989, equation 4.9).
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from probjax.optimize.function import LONGEST_LOG_STEP, SUFFICIENT_DECREASE, WOLFE_CURVATURE, Point

Result = TypeVar("Result")
Search = Generator[np.ndarray, Point, Result]

_MOST_TRIALS = 20
_RELATIVE_NOISE = 1e-14  # Of a value. A smaller gain would not show.
_EXPANSION = 4.0
_CUTS = (0.1, 0.5)  # The range of a parabola's cut of a step that is too long.
_LEAST_COSINE = 1e-12  # Between a step and its change of gradient, for the pair to be kept.
_SPACING = 1.25  # An iterate is recorded once the count of steps has grown by this factor.


class Iterate(NamedTuple):
    """A point, and what gives the inverse Hessian there: BFGS updates of `diagonal` by `pairs`."""

    point: Point
    diagonal: np.ndarray
    pairs: tuple[tuple[np.ndarray, np.ndarray], ...]  # A step, and its change of gradient.

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """The inverse Hessian times a vector, by the two-loop recursion."""
        shares = []
        for step, change in reversed(self.pairs):
            curvature = step @ change
            shares.append((step @ vector / curvature, curvature))
            vector = vector - shares[-1][0] * change
        vector = self.diagonal * vector
        for (step, change), (share, curvature) in zip(self.pairs, reversed(shares), strict=True):
            vector += (share - change @ vector / curvature) * step
        return vector


def lbfgs(
    start: Point, is_log: np.ndarray, *, history: int, steps: int, tolerance: float
) -> Search[list[Iterate]]:
    """Minimise, and return iterates at geometric intervals, the last one included.

    Args:
        start: A point whose value is finite.
        is_log: Which coordinates are logarithms or logits, and so take only short steps.
        history: The number of pairs that are kept.
        steps: The most that are taken.
        tolerance: The search ends when a Newton step would gain less than about this.
    """
    first_guess = np.full(len(start.x), 1 / max(float(np.linalg.norm(start.gradient)), 1.0))
    iterate = Iterate(start, first_guess, ())
    recorded = []
    next_recorded = 1.0
    for count in range(1, steps + 1):
        direction = -iterate.solve(iterate.point.gradient)
        if not -direction @ iterate.point.gradient > tolerance * bool(iterate.pairs):
            break
        reached = yield from _weak_wolfe(iterate.point, direction, is_log)
        if reached is iterate.point:
            break
        iterate = _updated(iterate, reached, history)
        if count >= next_recorded:
            recorded.append(iterate)
            next_recorded = _SPACING * count
    return [*(earlier for earlier in recorded if earlier is not iterate), iterate]


def side_by_side(
    searches: Sequence[Search[Result]], evaluate: Callable[[np.ndarray], Sequence[Point]]
) -> list[Result]:
    """Run searches to their ends, with one call of `evaluate` for all that they ask in a turn."""
    results: dict[int, Result] = {}
    answers: dict[int, Point | None] = dict.fromkeys(range(len(searches)))
    while answers:
        asked = {}
        for number, answer in answers.items():
            try:
                asked[number] = searches[number].send(answer)  # type: ignore[arg-type]
            except StopIteration as end:
                results[number] = end.value
        points = evaluate(np.array(list(asked.values()))) if asked else []
        answers = dict(zip(asked, points, strict=True))
    return [results[number] for number in range(len(searches))]


def _updated(iterate: Iterate, reached: Point, history: int) -> Iterate:
    step = reached.x - iterate.point.x
    change = reached.gradient - iterate.point.gradient
    old = iterate.diagonal
    curvature = step @ change
    change_norm = change @ (old * change)
    step_norm = step @ (step / old)
    if not curvature > _LEAST_COSINE * np.sqrt(change_norm * step_norm):
        return iterate._replace(point=reached)
    kept = 1 - step**2 / (old * step_norm)
    diagonal = curvature / (change_norm * kept / old + change**2)
    if not np.all((diagonal > 0) & np.isfinite(diagonal)):
        diagonal = old
    return Iterate(reached, diagonal, (*iterate.pairs, (step, change))[-history:])


def _weak_wolfe(start: Point, direction: np.ndarray, is_log: np.ndarray) -> Search[Point]:
    """A point along the direction that gains enough; `start` itself if none does."""
    longest = LONGEST_LOG_STEP / np.abs(direction[is_log]).max(initial=1e-300)
    slope = start.gradient @ direction
    low, high = 0.0, math.inf
    length = min(1.0, longest)
    best = start
    for _ in range(_MOST_TRIALS):
        if -slope * length < _RELATIVE_NOISE * abs(start.value):
            break
        trial = yield start.x + length * direction
        rise = trial.value - start.value
        if rise < SUFFICIENT_DECREASE * length * slope:
            low = length
            best = trial
            if trial.gradient @ direction > WOLFE_CURVATURE * slope or length == longest:
                break
        else:
            high = length
        if high == math.inf:
            length = min(_EXPANSION * length, longest)
        elif low:
            length = (low + high) / 2
        else:
            length *= np.clip(-slope * length / (2 * (rise - slope * length)), *_CUTS)
    return best
