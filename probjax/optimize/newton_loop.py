"""Newton's method on the host: the loop, and when it stops.

A `Method` supplies the quadratic model and makes its step safe: `LevenbergMarquardt` by damping,
`Backtracking` by shortening. Progress is judged by the squared Newton decrement gᵀH⁻¹g, which does
not depend on units (Boyd and Vandenberghe 2004, section 9.5). For a log density it is the squared
distance to the minimum, in standard errors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from probjax.optimize.function import Function, Point, precision

Hessian = TypeVar("Hessian")  # In whatever form a method keeps it.

# Squared Newton decrements.
_CONVERGED = 1e-12  # Within 1e-6 standard errors. One more step then reaches the last digits.
_EXACT = 1e-17  # That step is not worth taking.
_ACCEPTABLE = 1e-7  # Near enough, if no further progress can be made.

# The search has stalled if this many points gain under this share of what one step should.
_STALL_POINTS = 12
_STALL_SHARE = 1e-4
_FURTHEST_LOG = 250.0  # The square of e to this power is still a float.

# Gaps between floats, in standard errors.
_SPIKE_GAP = 0.1  # From here on the minimum is too narrow to resolve.
_LARGEST_NOISY_GAP = 0.01
_GAP_ALLOWANCE = 10  # Rounding the position is allowed this many times its own effect.

# Rounding errors that a sum over many rows may gather, in units of the last place.
_VALUE_ULPS = 100
_DECREMENT_ULPS = 1000


class Quadratic(NamedTuple, Generic[Hessian]):
    """The quadratic model of a function at one point."""

    step: np.ndarray
    """To its minimum."""
    decrement: float
    """The squared Newton decrement; inf if it is unknown."""
    rounding: np.ndarray
    """The gap between neighbouring floats in each coordinate, in standard errors."""
    hessian: Hessian


class Method(ABC, Generic[Hessian]):
    """How to form the quadratic model, and how to step by it. Instances are immutable."""

    @abstractmethod
    def quadratic(self, function: Function, point: Point) -> Quadratic[Hessian]:
        """The model at `point`."""

    @abstractmethod
    def advance(
        self, function: Function, path: Sequence[Point], quadratic: Quadratic[Hessian]
    ) -> tuple[list[Point], Self]:
        """The points that follow the path, or none if no step gains; and the method's new state."""

    def leave_spike(self, function: Function, point: Point, hessian: Hessian) -> Point | None:
        """A lower point, from one where a standard error is as small as the gap between floats."""
        return None

    def leave_saddle(self, function: Function, point: Point, hessian: Hessian) -> Point | None:
        """A lower point, from one where the gradient vanishes."""
        return None


class Descent(NamedTuple, Generic[Hessian]):
    """The points visited, and the model at the last. `stationary`: its gradient vanishes."""

    path: list[Point]
    quadratic: Quadratic[Hessian]
    stationary: bool


def newton(
    function: Function,
    start: Point,
    method: Method[Hessian],
    *,
    steps: int = 1000,
    goal: float = -math.inf,
) -> Descent[Hessian]:
    """Descend until the gradient vanishes, the value reaches `goal`, or progress stops."""
    path = [start]
    polished = False
    while True:
        point = path[-1]
        quadratic = method.quadratic(function, point)
        may_step = len(path) <= steps

        if quadratic.rounding.max(initial=0.0) > _SPIKE_GAP:
            below = method.leave_spike(function, point, quadratic.hessian) if may_step else None
            if below is None:
                return Descent(path, quadratic, False)
            path.append(below)

        elif point.value <= goal or function.collapsing(point.x).any():
            return Descent(path, quadratic, False)

        elif quadratic.decrement < tolerance(quadratic.rounding) + point.noise:
            below = method.leave_saddle(function, point, quadratic.hessian)
            if below is None and not polished:
                below = polish(function, point, quadratic)
                polished = True
            if below is None:
                return Descent(path, quadratic, True)
            path.append(below)

        elif not may_step or _has_stalled(function, path, quadratic.decrement):
            return Descent(path, quadratic, quadratic.decrement < _ACCEPTABLE)

        else:
            points, method = method.advance(function, path, quadratic)
            if not points:
                allowed = max(_ACCEPTABLE, noise(point, quadratic.rounding))
                return Descent(path, quadratic, quadratic.decrement < allowed)
            path.extend(points)


def tolerance(rounding: np.ndarray, wanted: float = _CONVERGED) -> float:
    """The squared decrement that counts as 0: the one `wanted`, if the floats allow it."""
    attainable = max(wanted, _DECREMENT_ULPS * precision())
    return float(attainable + _GAP_ALLOWANCE * rounding @ rounding)


def noise(point: Point, rounding: np.ndarray) -> float:
    """The change in value that rounding alone may cause, in the value and in the position."""
    in_value = _VALUE_ULPS * precision() * (1 + abs(point.value))
    in_position = _GAP_ALLOWANCE * min(float(np.linalg.norm(rounding)), _LARGEST_NOISY_GAP)
    return in_value + in_position + point.noise


def polish(function: Function, point: Point, quadratic: Quadratic[Hessian]) -> Point | None:
    """One undamped step, unless it is needless or does harm."""
    if quadratic.decrement < _EXACT:
        return None
    last = function.at(point.x + quadratic.step)
    return last if last.value <= point.value + noise(point, quadratic.rounding) else None


def _has_stalled(function: Function, path: Sequence[Point], decrement: float) -> bool:
    """Whether recent steps gained next to nothing, or a logarithm is about to overflow."""
    point = path[-1]
    if np.abs(point.x[function.is_log]).max(initial=0.0) > _FURTHEST_LOG:
        return True
    if len(path) <= _STALL_POINTS:
        return False
    return path[-_STALL_POINTS].value - point.value < _STALL_SHARE * min(decrement, 1)
