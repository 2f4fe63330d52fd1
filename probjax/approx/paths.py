"""Climb a density from several starts at once, by L-BFGS. Every method begins with this."""

import numpy as np

from probjax.approx.normals import Normal
from probjax.approx.space import Space
from probjax.modeling.starts import USUAL_RADIUS, Region, best_start
from probjax.optimize.function import Point
from probjax.optimize.lbfgs import Iterate, lbfgs, side_by_side

Path = list[Iterate]  # Its points have minus the log density as their values.

# The number of paths is what this much work for each of their steps allows, within the range.
_WORK_A_STEP = 2e7
_LEAST_PATHS = 4
_MOST_PATHS = 24
_WORK_A_COORDINATE = 25_000  # Of the host's part in a step.
_WIDE = 3.0  # Half of the starts come from a box that is so many times as wide as usual.
_WORK = 1e9  # Likewise for the number of steps, of all the paths together.
_LEAST_STEPS = 100
_MOST_STEPS = 1000
_TOLERANCE = 1e-12  # Far below what matters, as L-BFGS underrates gains until it knows the scales.
_HISTORY = 20  # The steps from which L-BFGS estimates the curvature.
_TRIES_FOR_A_START = 8


class NoStart(Exception):
    """The density or its gradient fails at every start."""


def climb(space: Space, rng: np.random.Generator) -> list[Path]:
    """The paths, that with the highest end first."""
    work = space.work + _WORK_A_COORDINATE * space.size
    count = int(np.clip(_WORK_A_STEP // work, _LEAST_PATHS, _MOST_PATHS))
    steps = int(np.clip(_WORK // (count * space.work), _LEAST_STEPS, _MOST_STEPS))
    is_log = space.is_log

    def evaluate(positions: np.ndarray) -> list[Point]:
        values, gradients = space.gradients(positions)
        return list(map(Point, positions, -values, -gradients))

    searches = [
        lbfgs(start, is_log, history=_HISTORY, steps=steps, tolerance=_TOLERANCE)
        for start in evaluate(_starts(space, count, rng))
        if np.isfinite(start.value)
    ]
    return sorted(side_by_side(searches, evaluate), key=lambda path: path[-1].point.value)


def normal_at(iterate: Iterate) -> Normal:
    """The normal whose log density is L-BFGS's quadratic model (Zhang et al. 2022, algorithm 4)."""
    point, diagonal, pairs = iterate
    scale = np.sqrt(diagonal)
    mean = point.x - iterate.solve(point.gradient)
    if not pairs:
        return Normal.of(mean, scale)
    steps = np.array([step / scale for step, _ in pairs])
    changes = np.array([change * scale for _, change in pairs])
    # The updates leave the scaled inverse Hessian as the identity outside the span of the pairs.
    basis = np.linalg.qr(np.vstack([steps, changes]).T).Q
    inverse = np.eye(basis.shape[1])
    for step, change in zip(steps @ basis, changes @ basis, strict=True):
        projection = np.eye(len(step)) - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
    if not np.isfinite(inverse).all():
        return Normal.of(point.x, scale)
    variances, axes = np.linalg.eigh(inverse)
    variances = np.maximum(variances, np.finfo(float).eps * variances.max())
    return Normal(mean, scale, basis @ axes, np.sqrt(variances))


def _starts(space: Space, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random starts, where the density is finite. Taking the densest would herd them."""
    centre, spread = space.region
    # The first keeps any start that was given. The others must be free to find other modes.
    spreads = np.vstack([spread, np.tile(np.where(spread > 0, spread, 1.0), (count - 1, 1))])
    widths = np.resize([1.0, _WIDE], (count, 1))
    starts = centre + spreads * widths * rng.uniform(-USUAL_RADIUS, USUAL_RADIUS, spreads.shape)

    def usable(points: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(space.gradients(points)[0]), 0.0, -np.inf)

    is_found = np.isfinite(usable(starts))
    for number in np.flatnonzero(~is_found):
        tries = 1 if space.effects else _TRIES_FOR_A_START  # An integral is too costly to repeat.
        other = best_start(Region(centre, spread), usable, rng, tries)
        if other is None:
            break
        starts[number] = other
        is_found[number] = True
    if not is_found.any():
        raise NoStart
    return starts[is_found]
