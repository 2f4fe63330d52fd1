"""From a starting point to a minimum with a verdict."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from probjax.optimize.bfgs import bfgs, is_stationary
from probjax.optimize.curvature import Curvature, hessian_at
from probjax.optimize.damped import newton
from probjax.optimize.descent import newton_cg, run_optax
from probjax.optimize.diagnosis import Finding, diagnose, diagnose_failure
from probjax.optimize.function import Function, Point, Restricted, lower

MOST_DENSE = 3000  # The most coordinates for which a Hessian is formed.
_MOST_FOR_NEWTON_ALONE = 300  # Up to here Newton is done before L-BFGS has been compiled.

SOUND_KINDS = ("boundary", "wall", "kink")  # The estimate is right, though it has no Wald error.


class Solution(NamedTuple):
    """Where a search ended. `root` is that of `Diagnosis`, or None for too many coordinates."""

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


def search(
    function: Function, start: Point, origin: np.ndarray | None = None, given: Any = False
) -> Solution:
    """Minimise from `start`, to which another optimiser may have come from `origin`.

    `given` marks the coordinates of the origin that a person chose, so that their sizes are apt.
    """
    origin, size, path = start.x if origin is None else origin, len(start.x), [start]
    if size > _MOST_FOR_NEWTON_ALONE and function.loss is not None:
        path = run_optax(function, start, None, 1000)
        path.append(lower(function.at(path.pop().x), start))
    if size > MOST_DENSE:
        end, settled = newton_cg(function, path[-1])
        return _without_hessian([*path, end], settled)
    plain = ~function.ends.any(axis=0)
    known = plain & given & (origin != 0)
    plans = [None, np.where(plain, np.maximum(np.abs(origin), 1.0), np.inf)]
    if known.any() and not function.costly:
        plans = [np.where(known, np.abs(origin), np.inf), None]
    solution = _attempt(function, path, origin, plans[0])
    if solution.kinds & {"not_converged", "runaway", "unidentified"} and not function.costly:
        # It may have strayed onto a plateau that steps of the other sort would pass by.
        solution = best([solution, _attempt(function, path, origin, plans[1])])
    return solution


def best(solutions: Iterable[Solution]) -> Solution:
    """The lowest solution; a sound one if there is a tie. A true minimum beats a bottomless pit."""
    solutions = list(solutions)
    solutions = [s for s in solutions if s.converged or "unbounded" not in s.kinds] or solutions
    lowest = min(solution.point.value for solution in solutions)
    tied = [s for s in solutions if s.point.value <= lowest + 1e-6 + 1e-13 * abs(lowest)]
    return min(tied, key=lambda s: (not s.converged, "not_converged" in s.kinds))


def judge(function: Function, path: list[Point]) -> Solution:
    """The verdict on the end of a path, with no further step."""
    point = function.at(path[-1].x)
    if len(point.x) > MOST_DENSE:
        return _without_hessian([*path[:-1], point], newton_cg(function, point, steps=1)[1])
    curvature = hessian_at(function, point)
    verdict = diagnose_failure(function, point, curvature, path[0].x)
    if curvature.decrement(point.gradient) < 1e-10:
        found = diagnose(function, point, curvature, path[0].x, np.zeros(len(point.x), bool))
        verdict = verdict if found.better else found
    return Solution(path, verdict.findings, verdict.root)


def _without_hessian(path: list[Point], settled: bool) -> Solution:
    gradient = path[-1].gradient
    failure = Finding("not_converged", int(np.argmax(np.abs(gradient))), gradient)
    return Solution(path, () if settled else (failure,), None)


def _attempt(function: Function, path: list[Point], origin: np.ndarray, sizes: Any) -> Solution:
    path, walls = list(path), np.zeros(len(origin), bool)
    for _ in range(12):
        before, curvature, settled = path[-1], *_descend(function, path, ~walls, origin, sizes)
        blocked = _walls(function, path[-1]) if walls.any() or not settled else walls
        if not np.array_equal(blocked, walls):
            walls = blocked
        elif settled and _walls_are_square(function, path[-1], walls):
            diagnosis = diagnose(function, path[-1], curvature, origin, walls)
            if diagnosis.better is None:
                return Solution(path, diagnosis.findings, diagnosis.root)
            path.append(diagnosis.better)
        elif settled is None or before.value - path[-1].value < 1e-9 or len(path) > 2000:
            break
    failure = diagnose_failure(function, path[-1], curvature, origin)
    return Solution(path, failure.findings, failure.root)


def _descend(
    function: Function, path: list[Point], free: np.ndarray, origin: np.ndarray, sizes: Any
) -> tuple[Curvature, bool | None]:
    """Extend `path`. Says whether it ended at a stationary point; None if there can be none."""
    part = Restricted(function, path[-1].x, free)
    first = path[-1] if free.all() else part.at(path[-1].x[free])
    visited, curvature, settled = newton(part, first, sizes=None if sizes is None else sizes[free])
    hopeless = False
    if not settled:
        failure = diagnose_failure(part, visited[-1], curvature, origin[free])
        hopeless = failure.findings[0].kind == "unbounded"
    if not (settled or hopeless):  # Perhaps at a kink, where the Hessian misleads.
        visited += bfgs(part, visited[-1], np.diag(1 / curvature.scale), 200 + 100 * len(first.x))
        curvature = hessian_at(part, visited[-1])
        near = curvature.decrement(visited[-1].gradient) < 1e-2
        smooth = newton(part, visited[-1], steps=20) if near else None
        if smooth and smooth.settled:
            visited, curvature, settled = visited + smooth.path[1:], smooth.curvature, True
        else:
            settled = is_stationary(part, visited[-1], curvature.scale)
    if free.all():
        path += visited[1:]
    else:
        path.append(function.at(part.embed(visited[-1].x)))
        curvature = hessian_at(function, path[-1])
    return curvature, None if hopeless else settled


def _nudges(point: Point) -> np.ndarray:
    """For each coordinate, a step downhill that would gain next to nothing."""
    length = 1e-8 * (1 + abs(point.value)) / np.maximum(np.abs(point.gradient), 1e-300)
    return np.diag(-np.sign(point.gradient) * np.minimum(length, 1e-5 * np.abs(point.x) + 1e-9))


def _walls(function: Function, point: Point) -> np.ndarray:
    """Which coordinates cannot go downhill, because the function stops being finite."""
    return np.array([function.at(point.x + nudge).value == math.inf for nudge in _nudges(point)])


def _walls_are_square(function: Function, point: Point, walls: np.ndarray) -> bool:
    """Whether each wall belongs to one coordinate. Along a slanted one, descent could go on."""
    nudges = _nudges(point)[walls] if walls.any() else np.zeros((0, len(walls)))
    retreats = 1e3 * (nudges - nudges.sum(axis=0))
    return all(function.at(point.x + move).value == math.inf for move in nudges + retreats)
