"""BFGS with a weak Wolfe line search, which also makes headway at kinks.

See Lewis and Overton (2013), "Nonsmooth optimization via quasi-Newton methods".
"""

import math
from collections.abc import Iterator

import numpy as np

from probjax.optimize.function import Function, Point

# The most that one step changes a logarithm or a logit: further out, all slopes look like 0.
LONGEST_LOG_STEP = 3.0


def bfgs(
    function: Function, point: Point, root: np.ndarray, steps: int, tolerance: float = 1e-18
) -> Iterator[Point]:
    """The points visited, starting with `root @ root.T` as the inverse Hessian."""
    inverse, logs = np.eye(root.shape[1]), function.ends.any(axis=0)
    for _ in range(steps):
        heading = -inverse @ (point.gradient @ root)
        direction = root @ heading
        if not -point.gradient @ direction > tolerance or function.collapsing(point.x).any():
            return
        longest = LONGEST_LOG_STEP / np.abs(direction[logs]).max(initial=1e-300)
        length, new = _line_search(function, point, direction, longest)
        if not length:
            return
        step, change = length * heading, (new.gradient - point.gradient) @ root
        if (bend := step @ change) > 0:
            guess = inverse @ change
            inverse += np.outer(step, (1 + change @ guess / bend) * step - guess) / bend
            inverse -= np.outer(guess, step) / bend
        point = new
        yield point


def _line_search(
    function: Function, start: Point, direction: np.ndarray, longest: float
) -> tuple[float, Point]:
    slope, noise = start.gradient @ direction, 1e-14 * abs(start.value)
    low, high, length, best = 0.0, math.inf, min(1.0, longest), start
    for _ in range(60):
        trial = function.at(start.x + length * direction)
        rise, end_slope = trial.value - start.value, trial.gradient @ direction
        # A fall too small to show in the value still shows in the slopes.
        if rise < 1e-4 * length * slope or (rise <= noise and abs(end_slope) < -0.9 * slope):
            low, best = length, trial
            if end_slope > 0.9 * slope or length == longest:
                break
        else:
            high = length
        if (high - low) * -slope < 0.1 * noise:
            break
        length = min(4 * length, longest) if high == math.inf else low + (high - low) * 0.4
    return low, best


def is_stationary(function: Function, point: Point, scale: np.ndarray) -> bool:
    """Whether some average of the gradients just around a point vanishes, as at a kink's foot."""
    from scipy.optimize import nnls

    gradients = [point.gradient / scale]
    for _ in range(4 * len(scale) + 20):
        hull = np.array(gradients).T
        size = np.abs(hull).max() or 1.0
        system = np.vstack([hull / size, np.ones(len(gradients))])
        weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(system))[0]
        shortest = hull @ weights / weights.sum()
        if (norm := np.linalg.norm(shortest)) < 1e-4:
            return True
        trial = function.at(point.x - 1e-5 * shortest / norm / scale)
        if trial.value == math.inf or trial.gradient / scale @ shortest > 0.99 * norm**2:
            return False
        gradients.append(trial.gradient / scale)
    return False
