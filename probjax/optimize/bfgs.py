"""BFGS with a weak Wolfe line search, which also makes headway at kinks.

See Lewis and Overton (2013), "Nonsmooth optimization via quasi-Newton methods".
"""

import math
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from probjax.optimize.function import (
    LONGEST_LOG_STEP,
    SUFFICIENT_DECREASE,
    WOLFE_CURVATURE,
    Function,
    Point,
)

_CONVERGED = 1e-18  # A squared decrement.
_SHARE_OF_NOISE = 1e-3  # Of a value's noise: a decrement that is as good. Slopes are less noisy.

_MOST_TRIALS = 60
_EXPANSION = 4.0
_SECTION = 0.4  # Where a bracket is cut.
_RELATIVE_NOISE = 1e-14  # Of a value.
_NARROWEST_BRACKET = 0.1  # By the change of value across it, as a share of the noise.

# For gradient sampling, in standard errors.
_SAMPLING_RADIUS = 1e-5
_VANISHING_GRADIENT = 1e-4
_SAME_GRADIENT = 0.99  # A sample that keeps this share of the slope adds nothing to the hull.
_SAMPLES_PER_COORDINATE = 4
_EXTRA_SAMPLES = 20
_NNLS_ITERATIONS_PER_ROW = 100

SomeFunction = TypeVar("SomeFunction", bound=Function)


def bfgs(
    function: Function, point: Point, root: np.ndarray, steps: int, tolerance: float = _CONVERGED
) -> Iterator[Point]:
    """The points visited, starting with `root @ root.T` as the inverse Hessian."""
    return (reached for _, reached in bfgs_steps(function, point, root, steps, tolerance))


def bfgs_steps(
    function: SomeFunction, point: Point, root: np.ndarray, steps: int, tolerance: float
) -> Iterator[tuple[SomeFunction, Point]]:
    """The same points, each after the function as it is `near` that point."""
    inverse = np.eye(root.shape[1])  # In the coordinates that `root` whitens.
    for _ in range(steps):
        whitened = -inverse @ (point.gradient @ root)
        direction = root @ whitened
        decrement = -point.gradient @ direction
        if not decrement > tolerance + _SHARE_OF_NOISE * point.noise:
            return
        if function.collapsing(point.x).any():
            return
        length, reached = _weak_wolfe(function, point, direction)
        if not length:
            return
        inverse = _updated(inverse, length * whitened, (reached.gradient - point.gradient) @ root)
        point = reached
        function = function.near(point)
        yield function, point


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update for a `step` and the `change` of gradient, if they show upward curvature."""
    curvature = step @ change
    if not curvature > 0:
        return inverse
    predicted = inverse @ change
    stretched = (1 + change @ predicted / curvature) * step - predicted
    return inverse + np.outer(step, stretched) / curvature - np.outer(predicted, step) / curvature


def _weak_wolfe(function: Function, start: Point, direction: np.ndarray) -> tuple[float, Point]:
    """A step length and its point, by expanding and then cutting a bracket; 0 if none gains."""
    longest = LONGEST_LOG_STEP / np.abs(direction[function.is_log]).max(initial=1e-300)
    slope = start.gradient @ direction
    noise = _RELATIVE_NOISE * abs(start.value) + start.noise
    low, high = 0.0, math.inf
    length = min(1.0, longest)
    best = start
    for _ in range(_MOST_TRIALS):
        trial = function.at(start.x + length * direction)
        rise = trial.value - start.value
        end_slope = trial.gradient @ direction
        # A fall too small to show in the value still shows in the slopes.
        flatter = rise <= noise and abs(end_slope) < -WOLFE_CURVATURE * slope
        if rise < SUFFICIENT_DECREASE * length * slope or flatter:
            low = length
            best = trial
            if end_slope > WOLFE_CURVATURE * slope or length == longest:
                break
        else:
            high = length
        if (high - low) * -slope < _NARROWEST_BRACKET * noise:
            break
        if high == math.inf:
            length = min(_EXPANSION * length, longest)
        else:
            length = low + (high - low) * _SECTION
    return low, best


def is_stationary(function: Function, point: Point, scale: np.ndarray) -> bool:
    """Whether some average of the gradients just around a point vanishes, as at a kink's foot.

    This is Clarke's condition, tested by gradient sampling (Burke, Lewis and Overton 2005).
    """
    gradients = [point.gradient / scale]
    for _ in range(_SAMPLES_PER_COORDINATE * len(scale) + _EXTRA_SAMPLES):
        shortest = _shortest_average(np.array(gradients).T)
        norm = np.linalg.norm(shortest)
        if norm < _VANISHING_GRADIENT:
            return True
        trial = function.at(point.x - _SAMPLING_RADIUS * shortest / norm / scale)
        gradient = trial.gradient / scale
        if trial.value == math.inf or gradient @ shortest > _SAME_GRADIENT * norm**2:
            return False
        gradients.append(gradient)
    return False


def _shortest_average(columns: np.ndarray) -> np.ndarray:
    """The point of the columns' convex hull that is nearest to 0."""
    from scipy.optimize import nnls

    size = np.abs(columns).max() or 1.0
    system = np.vstack([columns / size, np.ones(columns.shape[1])])
    goal = np.eye(len(system))[-1]
    weights = nnls(system, goal, maxiter=_NNLS_ITERATIONS_PER_ROW * len(system))[0]
    return columns @ weights / weights.sum()
