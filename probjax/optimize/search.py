"""Minimise a function from one start, and diagnose the point that is reached.

`search` chooses the method by the number of coordinates. For most problems it comes to one call of
`_descend`, which takes Levenberg-Marquardt steps, and one of `diagnose`. The rest of this module
handles minima at a corner (a *kink*), or where the function stops being finite (a *wall*).
"""

from typing import NamedTuple

import numpy as np

from probjax.optimize.bfgs import bfgs, is_stationary
from probjax.optimize.conjugate_gradients import NewtonCG
from probjax.optimize.curvature import Curvature, hessian_at
from probjax.optimize.diagnosis import diagnose, diagnose_failure
from probjax.optimize.findings import Finding, Solution, best
from probjax.optimize.first_order import run_optax
from probjax.optimize.function import Function, Point, Restricted, lower
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import Quadratic, newton, polish, tolerance
from probjax.optimize.walls import find_walls, walls_are_square

MOST_DENSE = 3000  # The most coordinates for which a Hessian is formed.
_MOST_FOR_NEWTON_ALONE = 300  # Up to here Newton is done before L-BFGS has been compiled.
_LBFGS_STEPS = 1000
_NEWTON_CG_STEPS = 50

# A search goes on after it has met a wall, or a diagnosis has met a lower point.
_MOST_ROUNDS = 12
_MOST_POINTS = 2000
_LEAST_GAIN = 1e-9  # Of a round.

# At a kink, BFGS takes over from Newton's method.
_KINK_STEPS = 200
_KINK_STEPS_PER_COORDINATE = 100
_NEAR = 1e-2  # A squared decrement at which Newton's method is tried once more.
_FINISHING_STEPS = 20

_AT_MINIMUM = 1e-10  # The squared decrement that another optimiser's last point must reach.


class _Round(NamedTuple):
    """The points of one descent, and the Hessian at the last."""

    path: list[Point]
    curvature: Curvature
    stationary: bool
    unbounded: bool = False


def search(
    function: Function,
    start: Point,
    origin: np.ndarray | None = None,
    given: np.ndarray | bool = False,
) -> Solution:
    """Minimise a function, and diagnose the point reached.

    Args:
        function: What to minimise.
        start: Where to begin.
        origin: Where another optimiser began, if it has led to `start`.
        given: Which coordinates of the origin a person chose, so that their sizes are apt.
    """
    origin = start.x if origin is None else origin
    path = [start]
    if len(origin) > _MOST_FOR_NEWTON_ALONE and function.loss is not None:
        *path, last = run_optax(function, start, None, _LBFGS_STEPS)
        path.append(lower(function.at(last.x), start))
    if len(origin) > MOST_DENSE:
        descent = newton(function, path[-1], NewtonCG(), steps=_NEWTON_CG_STEPS)
        return _without_hessian([*path, descent.path[-1]], descent.stationary)

    first_sizes, second_sizes = _typical_sizes(function, origin, given)
    solution = _attempt(function, path, origin, first_sizes)
    if function.costly or solution.kinds.isdisjoint({"not_converged", "runaway", "unidentified"}):
        return solution
    # It may have strayed onto a plateau that steps of the other sort would pass by.
    return best([solution, _attempt(function, path, origin, second_sizes)])


def judge(function: Function, path: list[Point]) -> Solution:
    """Diagnose the end of another optimiser's path, without taking a further step."""
    point = function.at(path[-1].x)
    origin = path[0].x
    if len(origin) > MOST_DENSE:
        quadratic = NewtonCG().quadratic(function, point)
        stationary = quadratic.decrement < tolerance(quadratic.rounding, _AT_MINIMUM)
        return _without_hessian([*path[:-1], point], stationary)
    curvature = hessian_at(function, point)
    if curvature.decrement(point.gradient) < _AT_MINIMUM:
        diagnosis = diagnose(function, point, curvature, origin, np.zeros(len(origin), bool))
        if diagnosis.better is None:
            return Solution(path, diagnosis.findings, diagnosis.root)
    failure = diagnose_failure(function, point, curvature, origin)
    return Solution(path, failure.findings, failure.root)


def _typical_sizes(
    function: Function, origin: np.ndarray, given: np.ndarray | bool
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """What bounds the steps of a first attempt, and of a second. None leaves them free."""
    known = ~function.is_log & given & (origin != 0)
    if known.any() and not function.costly:
        return np.where(known, np.abs(origin), np.inf), None
    return None, np.where(function.is_log, np.inf, np.maximum(np.abs(origin), 1.0))


def _without_hessian(path: list[Point], stationary: bool) -> Solution:
    if stationary:
        return Solution(path, (), None)
    gradient = path[-1].gradient
    steepest = int(np.argmax(np.abs(gradient)))
    return Solution(path, (Finding("not_converged", steepest, gradient),), None)


def _attempt(
    function: Function, path: list[Point], origin: np.ndarray, sizes: np.ndarray | None
) -> Solution:
    """An active-set method: coordinates that have met a wall are held while the rest descend."""
    walls = np.zeros(len(origin), bool)
    for _ in range(_MOST_ROUNDS):
        before = path[-1]
        descent = _descend_along(function, before, walls, origin, sizes)
        path = [*path, *descent.path[1:]]
        point = path[-1]
        gain = before.value - point.value
        blocked = walls
        if walls.any() or not descent.stationary:
            blocked = find_walls(function, point)

        if not np.array_equal(blocked, walls):
            walls = blocked
        elif descent.stationary and walls_are_square(function, point, walls):
            diagnosis = diagnose(function, point, descent.curvature, origin, walls)
            if diagnosis.better is None:
                solution = Solution(path, diagnosis.findings, diagnosis.root)
                return _polish_regular_part(function, solution, descent.curvature)
            path = [*path, diagnosis.better]
        elif descent.unbounded or len(path) > _MOST_POINTS or gain < _LEAST_GAIN:
            break
    failure = diagnose_failure(function, path[-1], descent.curvature, origin)
    return Solution(path, failure.findings, failure.root)


def _polish_regular_part(function: Function, solution: Solution, curvature: Curvature) -> Solution:
    """One more Newton step, with the coordinates that are on a boundary held.

    Near a boundary a noisy function ends the descent early. The descent's own last step then fails
    too, since it carries those coordinates further into the noise.
    """
    point = solution.point
    if not point.noise or solution.kinds != {"boundary"} or solution.root is None:
        return solution
    slopes = point.gradient @ solution.root
    step = -solution.root @ slopes
    quadratic = Quadratic(step, float(slopes @ slopes), curvature.rounding(point.x), curvature)
    last = polish(function, point, quadratic)
    return solution if last is None else solution._replace(path=[*solution.path, last])


def _descend_along(
    function: Function,
    start: Point,
    walls: np.ndarray,
    origin: np.ndarray,
    sizes: np.ndarray | None,
) -> _Round:
    """A descent in the coordinates that no wall holds."""
    if not walls.any():
        return _descend(function, start, origin, sizes)
    free = ~walls
    part = Restricted(function, start.x, free)
    free_sizes = None if sizes is None else sizes[free]
    descent = _descend(part, part.at(start.x[free]), origin[free], free_sizes)
    end = function.at(part.embed(descent.path[-1].x))
    return descent._replace(path=[start, end], curvature=hessian_at(function, end))


def _descend(
    function: Function, start: Point, origin: np.ndarray, sizes: np.ndarray | None
) -> _Round:
    """Levenberg-Marquardt, and then BFGS if that stops short: at a kink, the Hessian misleads."""
    path, quadratic, stationary = newton(function, start, LevenbergMarquardt.bounded_by(sizes))
    curvature = quadratic.hessian
    if stationary:
        return _Round(path, curvature, stationary=True)
    if diagnose_failure(function, path[-1], curvature, origin).findings[0].kind == "unbounded":
        return _Round(path, curvature, stationary=False, unbounded=True)

    steps = _KINK_STEPS + _KINK_STEPS_PER_COORDINATE * len(origin)
    path = [*path, *bfgs(function, path[-1], np.diag(1 / curvature.scale), steps)]
    curvature = hessian_at(function, path[-1])
    if curvature.decrement(path[-1].gradient) < _NEAR:
        smooth = newton(function, path[-1], LevenbergMarquardt(), steps=_FINISHING_STEPS)
        if smooth.stationary:
            return _Round([*path, *smooth.path[1:]], smooth.quadratic.hessian, stationary=True)
    return _Round(path, curvature, is_stationary(function, path[-1], curvature.scale))
