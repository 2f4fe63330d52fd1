"""Newton-CG: the step from products with the Hessian, which is too large to form.

See Nocedal and Wright (2006), "Numerical Optimization", section 7.1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probjax.optimize.backtracking import Backtracking
from probjax.optimize.function import Function, Point
from probjax.optimize.newton_loop import Quadratic

_MOST_ITERATIONS = 500
# The squared residual at which the solve ends: as a share of the first, and outright.
_RESIDUAL_SHARE = 1e-6
_LEAST_RESIDUAL = 1e-24
_EQUILIBRATION_ROUNDS = 2
_EQUILIBRATION_PROBES = 4


@dataclass(frozen=True)
class NewtonCG(Backtracking[np.ndarray]):
    """All that it keeps of a Hessian is a diagonal `scale`, which takes out the units."""

    scale: np.ndarray | None = None

    def quadratic(self, function: Function, point: Point) -> Quadratic[np.ndarray]:
        scale = np.ones(len(point.x)) if self.scale is None else self.scale
        scale = _equilibrate(function, point, scale)
        step, solved = _conjugate_gradients(function, point, scale)
        decrement = float(-step @ point.gradient) if solved else math.inf
        return Quadratic(step, decrement, np.zeros(len(step)), scale)

    def advance(
        self, function: Function, path: Sequence[Point], quadratic: Quadratic[np.ndarray]
    ) -> tuple[list[Point], Self]:
        points, _ = super().advance(function, path, quadratic)
        return points, replace(self, scale=quadratic.hessian)


def _equilibrate(function: Function, point: Point, scale: np.ndarray) -> np.ndarray:
    """A scale that brings the Hessian's rows nearer to unit length, judged by random products."""
    rng = np.random.default_rng(0)
    for _ in range(_EQUILIBRATION_ROUNDS):
        probes = rng.normal(size=(len(scale), _EQUILIBRATION_PROBES)) / scale[:, None]
        lengths = np.sqrt(np.mean(function.hessian_times(point.x, probes) ** 2, axis=1))
        scale = np.where(lengths > 0, np.sqrt(lengths * scale), scale)
    return scale


def _conjugate_gradients(
    function: Function, point: Point, scale: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Towards the Newton step, and whether it got there. Negative curvature cuts it short."""
    residual = -point.gradient / scale
    squared = residual @ residual
    goal = max(_RESIDUAL_SHARE * squared, _LEAST_RESIDUAL)
    step = np.zeros(len(scale))
    direction = residual
    for _ in range(_MOST_ITERATIONS):
        if squared < goal:
            return step / scale, True
        product = function.hessian_times(point.x, (direction / scale)[:, None])[:, 0] / scale
        curvature = direction @ product
        if not 0 < curvature < math.inf:
            break
        length = squared / curvature
        step = step + length * direction
        residual = residual - length * product
        direction = residual + residual @ residual / squared * direction
        squared = residual @ residual
    return (step if step.any() else direction) / scale, False
