"""Say whether the end of a search is a regular minimum, and if it is not, why.

`regularity.py` finds the coordinates in which it is regular. `walks.py` then follows each of the
others in both directions, to tell a boundary, a kink, a flat ridge and a minimum at infinity apart.
Lengths are in standard errors, factors or e-folds, so that no diagnosis depends on units.
"""

from typing import NamedTuple

import numpy as np

from probjax.optimize.curvature import Curvature
from probjax.optimize.findings import Finding, Kind
from probjax.optimize.function import Function, Point, precision
from probjax.optimize.newton_loop import noise
from probjax.optimize.regularity import regular_part
from probjax.optimize.walks import RISE, SHRINKAGE, LowerPointError, Walk

_LEAST_NOISE = 1e-10
_MOST_REFITTED = 12  # How many coordinates may be followed round curves, which takes refitting.
_RAY_STEPS_BACK = 11

# A function has no floor if a coordinate has gone this far, and it still falls at this rate.
_FAR_E_FOLDS = 60
_FAR_FACTOR = 1e50
_FALL_PER_E_FOLD = 0.01
# Or if it has a spike, so narrow that neighbouring floats are this many standard errors apart. A
# log scale that has moved this far is then blamed.
_SPIKE_GAP = 1e-3
_SPIKE_E_FOLDS = 10
_BLAMED_SHARE = 0.1  # Of the largest remaining Newton step, in standard errors.


class Diagnosis(NamedTuple):
    """`root @ root.T` inverts the Hessian with the coordinates of `findings` held.

    `better` is a lower point that was met on the way, which voids the rest.
    """

    findings: tuple[Finding, ...]
    root: np.ndarray
    better: Point | None = None


def diagnose(
    function: Function, point: Point, curvature: Curvature, start: np.ndarray, walls: np.ndarray
) -> Diagnosis:
    """Examine a stationary point, reached from `start`, at which `walls` block some coordinates."""
    size = len(point.x)
    regular, irregular_alone, block = regular_part(function, point, curvature, ~walls)
    root = np.zeros((size, regular.sum()))
    root[regular] = block.root
    allowance = _LEAST_NOISE + noise(point, curvature.rounding(point.x))
    # The function has all but stopped depending on these, as on a separated coefficient.
    fading = irregular_alone & (np.diag(curvature.matrix) != 0)

    findings = _along_axes("wall", walls, curvature)
    findings += _joint_runaway(function, point, fading & ~function.is_log, allowance)
    explained = {finding.coordinate for finding in findings}
    unexplained = [j for j in np.flatnonzero(~regular).tolist() if j not in explained]
    for count, j in enumerate(unexplained):
        direction = np.eye(1, size, j)[0]
        if not irregular_alone[j]:  # The regular coordinates follow, to stay in the valley.
            direction -= root @ (curvature.matrix[j] @ root)
        others = ~walls & (np.arange(size) != j) & (count < _MOST_REFITTED)
        walk = Walk(function, point, direction, others, allowance)
        try:
            kind, outward = walk.classify(j, start[j], 1 / curvature.scale[j])
        except LowerPointError as found:
            return Diagnosis((), root, found.point)
        findings.append(Finding(kind, j, direction * outward))
    return Diagnosis(_spread_runaway(findings, fading), root)


def diagnose_failure(
    function: Function, point: Point, curvature: Curvature, start: np.ndarray
) -> Diagnosis:
    """Say why descent stopped short: the function has no floor, or the optimiser just failed."""
    no_root = np.zeros((len(start), 0))
    unbounded = _unbounded(function, point, curvature, start)
    if unbounded.any():
        return Diagnosis(tuple(_along_axes("unbounded", unbounded, curvature)), no_root)
    remaining = np.abs(curvature.step(point.gradient) * curvature.scale)
    unfinished = ~(remaining < _BLAMED_SHARE * remaining.max())
    return Diagnosis(tuple(_along_axes("not_converged", unfinished, curvature)), no_root)


def _unbounded(
    function: Function, point: Point, curvature: Curvature, start: np.ndarray
) -> np.ndarray:
    """The coordinates along which the function falls without limit."""
    is_log = function.is_log
    travel = point.x - start
    slope = point.gradient * np.sign(travel) * np.where(is_log, 1, np.abs(point.x))
    far_logs = np.abs(travel) > _FAR_E_FOLDS
    far_numbers = np.abs(point.x) > _FAR_FACTOR * (1 + np.abs(start))
    causes = np.where(is_log, far_logs, far_numbers) & (slope < -_FALL_PER_E_FOLD)
    causes |= function.collapsing(point.x)
    spike = curvature.rounding(point.x) > _SPIKE_GAP
    # High on an exponential wall, the curvature is as great as in a spike.
    if not spike.any() or point.value * precision() > 1:
        return causes
    causes |= is_log & (np.abs(travel) > _SPIKE_E_FOLDS)
    return causes if causes.any() else spike


def _joint_runaway(
    function: Function, point: Point, chosen: np.ndarray, noise: float
) -> list[Finding]:
    """In a separation the coefficients can grow only together, so that is tried before each alone.

    Doubling them must cost nothing, and shrinking them must cost something, by degrees.
    """
    ray = np.where(chosen, point.x, 0.0)
    if not (ray.any() and function.at(point.x + ray).value < point.value + noise):
        return []
    shares = 1 - SHRINKAGE ** np.arange(1, _RAY_STEPS_BACK + 1)
    rises = [function.at(point.x - ray * share).value - point.value for share in shares]
    if not (max(rises) > RISE and any(noise < rise < RISE for rise in rises)):
        return []
    moves = np.diag(ray)
    return [Finding("runaway", int(j), moves[j]) for j in np.flatnonzero(ray)]


def _spread_runaway(findings: list[Finding], fading: np.ndarray) -> tuple[Finding, ...]:
    """Once some rows are predicted perfectly, every coefficient that only they inform fades too."""
    if all(finding.kind != "runaway" for finding in findings):
        return tuple(findings)
    return tuple(
        finding._replace(kind="runaway")
        if fading[finding.coordinate] and finding.kind in ("unidentified", "kink")
        else finding
        for finding in findings
    )


def _along_axes(kind: Kind, chosen: np.ndarray, curvature: Curvature) -> list[Finding]:
    steps = np.diag(1 / curvature.scale)
    return [Finding(kind, int(j), steps[j]) for j in np.flatnonzero(chosen)]
