"""Laplace's approximation: a normal at each peak that the paths have reached."""

from collections.abc import Sequence

import numpy as np

from probjax.approx.normals import Candidate, Normal
from probjax.approx.paths import Path, normal_at
from probjax.approx.space import Space

MOST_DENSE = 1000  # Coordinates, for a full Hessian.

_MOST_PEAKS = 6
_SAME_PEAK = 1.0  # A path that ends within so many standard deviations of a peak has reached it.
# A lower peak may still be wider. It is passed over only if its log density is lower by this much.
_HOPELESS_FALL = 10.0
_FALL_A_COORDINATE = 6.0  # Is added to that.

# The Hessian is from differences of the gradient over this many standard deviations. So long a step
# gives the mean curvature about a kink, and leaves rounding no say.
_DIFFERENCE = 0.3
_MOST_ROUNDS = 8
_MOST_CHANGE = 100.0  # Of a standard deviation in one round, as a factor.
_SETTLED = 2.0  # Rounds end when no standard deviation changes by more than this factor,
_ARRIVED = 0.1  # and Newton's step is shorter than so many of them.
_STEP_LENGTHS = np.array([1.0, 0.3, 0.1, 0.0])


def laplace_normals(space: Space, paths: Sequence[Path]) -> list[Candidate]:
    """One for each distinct peak. The paths come with the highest end first."""
    found: list[Candidate] = []
    lowest = paths[0][-1].point.value + _HOPELESS_FALL + _FALL_A_COORDINATE * space.size
    polished = 0
    for end in (path[-1] for path in paths):
        if polished == _MOST_PEAKS or end.point.value > lowest:
            break
        if _is_known(end.point.x, found):
            continue
        peak = _polished(space, normal_at(end)._replace(mean=end.point.x), -end.point.value)
        polished += 1
        if not _is_known(peak.normal.mean, found):
            found.append(peak)
    return found


def _is_known(x: np.ndarray, found: Sequence[Candidate]) -> bool:
    return any(np.linalg.norm(peak.normal.whitened(x)) < _SAME_PEAK for peak in found)


def _polished(space: Space, guess: Normal, level: float) -> Candidate:
    """Newton's method from a guess at the peak, whose log density is `level`."""
    x, root = guess.mean, guess.root
    for _ in range(_MOST_ROUNDS):
        moves = _DIFFERENCE * root.T
        values, gradients = space.gradients(np.vstack([x + moves, x - moves, x]))
        is_finite = np.isfinite(values[:-1]).reshape(2, -1).all(axis=0)
        ahead, behind = np.split(gradients[:-1] @ root, 2)
        hessian = (behind - ahead) / (2 * _DIFFERENCE)
        if not (is_finite.all() and np.isfinite(hessian).all()):
            root = root * np.where(is_finite, 1.0, _MOST_CHANGE**-0.5)
            continue
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        changes = np.clip(np.abs(curvatures) ** -0.5, 1 / _MOST_CHANGE, _MOST_CHANGE)
        root = root @ axes * changes
        step = gradients[-1] @ root
        trials = x + _STEP_LENGTHS[:, None] * (root @ step)
        levels = space.values(trials)
        has_gained = levels.max() - levels[-1] > _ARRIVED**2 / 2
        if levels.max() > level:
            x, level = trials[np.argmax(levels)], levels.max()
        if np.abs(np.log(changes)).max() < np.log(_SETTLED) and not has_gained:
            break
    normal = Normal.of(x, root)
    return Candidate(normal, level + normal.log_volume)
