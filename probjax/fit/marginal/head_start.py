"""Get near the minimum of a marginal objective by BFGS, since its Hessian costs many gradients.

If the response is in very large or very small units, the usual start is far off. The model is then
first fitted with the effects held at their start (*complete pooling*), to find the scale.
"""

from abc import abstractmethod
from collections import deque
from typing import TypeVar

import numpy as np

from probjax.fit.objective import Objective
from probjax.optimize.bfgs import bfgs_steps
from probjax.optimize.curvature import measure
from probjax.optimize.function import Function, Point, lower
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import newton
from probjax.transforms.laplace.approximation import Integral, Laplace

# The start is far off if a log scale has this slope, for each element of the largest array.
_FAR = 1e4
# Or if a log scale has fallen by the first of these, and its slope is still above the second.
_LONG_FALL = 4.0
_STEADY_FALL = 1.0
_MOST_POOLED_STEPS = 100
_POWERS = (1, 2, 0.5, -1, -2, -0.5)  # A scale may be a standard deviation, variance or precision.

# While the variances move far so does the whole Hessian, and BFGS is restarted.
_MOST_RESTARTS = 10
_STEPS_A_RESTART = 4
_SETTLED = 0.5  # In e-folds.
_LAST_STEPS = 60  # And one for each parameter.
_CONVERGED = 1e-13  # A squared decrement.
_LEAST_EIGENVALUE = 1e-8


class Integrating(Objective):
    """An objective whose values are integrals."""

    laplace: Laplace

    @abstractmethod
    def integral(self, x: np.ndarray) -> Integral | None:
        """The integral at `x`, or None if the effects have no smooth peak."""


SomeObjective = TypeVar("SomeObjective", bound=Integrating)


def head_start(objective: SomeObjective, point: Point) -> tuple[SomeObjective, Point]:
    """The objective as it is `near` a point close to its minimum, and that point."""
    logs = objective.is_log
    origin = point.x
    # From a start that is far off, heavy-tailed effects would absorb the data.
    steepest = np.abs(point.gradient[logs]).max(initial=0.0)
    has_pooled = steepest > _FAR * objective.laplace.integrand.source.program.largest_array
    if has_pooled:
        point = lower(point, *_pooled_starts(objective, origin))
    objective = objective.near(point)

    for _ in range(_MOST_RESTARTS if logs.any() else 0):
        before = point
        objective, point = _descend(objective, point, _STEPS_A_RESTART)
        if np.abs(point.x - before.x)[logs].max() < _SETTLED:
            break
        # In tiny units BFGS would crawl, down a valley that narrows as the scale falls.
        is_falling = logs & (point.x < origin - _LONG_FALL) & (point.gradient > _STEADY_FALL)
        if is_falling.any() and not has_pooled:
            has_pooled = True
            point = lower(point, *_pooled_starts(objective, origin))
            objective = objective.near(point)
    return _descend(objective, point, _LAST_STEPS + len(logs))


def _descend(objective: SomeObjective, start: Point, steps: int) -> tuple[SomeObjective, Point]:
    last = (objective, start)
    if len(start.x) and (at := objective.integral(start.x)):
        root = _first_root(objective.laplace, at, objective.is_log)
        # Only the last is kept, since each holds a factor.
        (last,) = deque(bfgs_steps(objective, start, root, steps, _CONVERGED), 1) or [last]
    return last


def _first_root(laplace: Laplace, at: Integral, logs: np.ndarray) -> np.ndarray:
    """A root of the inverse Hessian that BFGS starts from."""
    matrix = laplace.profile(at).hessian
    # That misses the log determinant. For the log scale of non-centred effects, the average
    # information of Gilmour, Thompson and Cullis (1995) makes up for it.
    average = np.maximum(np.diag(matrix) / 2 - at.mode.local.gradient.x, 0)
    # In any case a variance's first step is kept to one e-fold.
    cautious = np.abs([np.diag(matrix), average, at.gradient, logs]).max(axis=0)
    matrix = np.where(logs | logs[:, None], np.diag(cautious), matrix)
    model = measure(matrix.__matmul__, Point(at.x, at.value, at.gradient))
    return model.vectors / np.sqrt(np.abs(model.values) + _LEAST_EIGENVALUE)


class _Pooled(Function):
    """The integrand as a function of the free parameters, with the effects held at their start."""

    costly = False

    def __init__(self, laplace: Laplace, ends: np.ndarray) -> None:
        self.derivatives = laplace.derivatives
        self.u = laplace.start
        self.ends = ends

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        local = self.derivatives.at(x, self.u)
        return local.value, local.gradient.x

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return np.transpose([self.derivatives.along(x, self.u, dx).x for dx in directions.T])


def _pooled_starts(objective: Integrating, x: np.ndarray) -> list[Point]:
    """Guesses at the free parameters, for data on a scale far from the usual one."""
    pooled = _Pooled(objective.laplace, objective.ends)
    start = pooled.at(x)
    end = newton(pooled, start, LevenbergMarquardt(), steps=_MOST_POOLED_STEPS).path[-1].x
    # Effects at their prior's centre say nothing of its scale, which may move as the others did.
    travel = (end - x) * pooled.is_log
    uninformed = pooled.is_log & (start.gradient == 0)
    furthest = travel[np.argmax(np.abs(travel))]
    return [objective.at(np.where(uninformed, x + power * furthest, end)) for power in _POWERS]
