"""Levenberg-Marquardt steps: Newton's, with damping added to a dense Hessian's eigenvalues.

The damping follows the gain ratio, the actual fall over the predicted one (Moré 1978). It departs
from the textbook method in three ways. The Hessian is exact, and Gauss-Newton's only where that is
indefinite. A poor step is corrected for the valley's curve, much as by geodesic acceleration
(Transtrum and Sethna 2012). And where Hessians are costly, BFGS travels between them.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from probjax.optimize.bfgs import bfgs
from probjax.optimize.curvature import Curvature, decompose, hessian_at, measure
from probjax.optimize.function import (
    LONGEST_LOG_STEP,
    SUFFICIENT_DECREASE,
    Function,
    Point,
    lower,
    precision,
)
from probjax.optimize.newton_loop import Method, Quadratic, noise

# Damping, relative to a Hessian with a unit diagonal.
_FIRST_DAMPING = 1e-3
_FIRST_BOUNDED_DAMPING = 1.0
_LEAST_DAMPING = 1e-30
_MOST_DAMPING = 1e60

# Gain ratios, and what the damping is multiplied by after an accepted step.
_EXACT_RATIO_ERROR = 0.01
_GOOD_RATIO = 0.75
_POOR_RATIO = 0.25
_AFTER_EXACT = 1e-3
_AFTER_GOOD = 0.1
_AFTER_POOR = 2.0
_BOUNDED_POWER = 0.4  # While steps are bounded, these factors are raised to this power.

# What it is multiplied by after a rejected step. The first doubles each time (Nielsen 1999).
_AFTER_REJECTION = 2.0
_AFTER_TOO_LONG = 3.0
_LONGEST_SKIP = 1e6
_FELT_SHARE = 0.25  # Damping begins to tell at this share of the least eigenvalue.

_FAR = 1e-2  # A squared decrement above which the minimum is still far.
# Gauss-Newton's matrix is one more program to compile, which easy problems are spared.
_STEPS_BEFORE_GAUSS_NEWTON = 15
_LONGEST_CORRECTION = 0.75  # As a share of the step.
_SIGN_KEPT_UNTIL = 100  # A bounded step keeps a coordinate's sign until it has shrunk this much.
_EXTRA_BFGS_STEPS = 10  # Beyond one for each coordinate.

_SPIKE_LENGTHS = 2.0 ** np.arange(12)  # In Newton steps.
_SADDLE_LENGTHS = 0.25 ** np.arange(5)  # In standard errors.
_SADDLE_EIGENVALUE = -1e-8
_SADDLE_FALL = 1e-7


class _Step(NamedTuple):
    """An accepted step: where it led, its gain ratio, and the damping that it took."""

    point: Point
    gain_ratio: float
    damping: float


@dataclass(frozen=True)
class LevenbergMarquardt(Method[Curvature]):
    """Damping shortens each coordinate's step in its own standard errors.

    Given the coordinates' typical `sizes` (inf where unknown), steps are bounded in proportion to
    those. That is slower, but they keep to the basin that they start in, and a parameter that
    hardly matters yet cannot fly off.
    """

    damping: float = _FIRST_DAMPING
    sizes: np.ndarray | None = None

    @classmethod
    def bounded_by(cls, sizes: np.ndarray | None) -> Self:
        """The method at its start, with bounded steps unless `sizes` is None."""
        return cls() if sizes is None else cls(_FIRST_BOUNDED_DAMPING, sizes)

    def quadratic(self, function: Function, point: Point) -> Quadratic[Curvature]:
        hessian = hessian_at(function, point)
        step = hessian.step(point.gradient)
        decrement = float(abs(point.gradient @ step))
        return Quadratic(step, decrement, hessian.rounding(point.x), hessian)

    def advance(
        self, function: Function, path: Sequence[Point], quadratic: Quadratic[Curvature]
    ) -> tuple[list[Point], Self]:
        point = path[-1]
        model = quadratic.hessian
        far = quadratic.decrement > _FAR
        sizes = self.sizes if far else None
        struggling = far and len(path) > _STEPS_BEFORE_GAUSS_NEWTON and model.deficient.any()
        if (sizes is not None or struggling) and (product := function.gauss_newton(point.x)):
            model = measure(product, point)
        longest = np.full(len(point.x), math.inf)
        if sizes is not None:
            longest = np.maximum(sizes / _SIGN_KEPT_UNTIL, np.abs(point.x)) / 2
            model = _scaled_to(model, longest)

        allowance = noise(point, quadratic.rounding)
        step = _find_step(function, point, model, self.damping, longest, allowance)
        if step is None:
            return [], self
        factor = _damping_factor(step.gain_ratio)
        if sizes is not None:
            factor = factor**_BOUNDED_POWER
        damping = max(step.damping * factor, _LEAST_DAMPING)

        points = [step.point]
        if function.costly:
            root = model.vectors / np.sqrt(np.abs(model.values) + damping)
            points.extend(bfgs(function, step.point, root, _EXTRA_BFGS_STEPS + len(root)))
        return points, replace(self, damping=damping)

    def leave_spike(self, function: Function, point: Point, hessian: Curvature) -> Point | None:
        """Lengthen the step, in case the huge curvature is that of a steep exponential.

        There, as for exp(x) at x = 600, each Newton step only lowers x by 1.
        """
        step = hessian.step(point.gradient, _FIRST_DAMPING)
        end = point
        for length in _SPIKE_LENGTHS:
            if end.value * precision() < 1:  # The value resolves whole units again.
                break
            trial = function.at(point.x + length * step)
            if not trial.value < end.value:
                break
            end = trial
        return None if end is point else end

    def leave_saddle(self, function: Function, point: Point, hessian: Curvature) -> Point | None:
        """A clearly lower point along the direction of most negative curvature."""
        if hessian.values.min(initial=0.0) > _SADDLE_EIGENVALUE:
            return None
        direction = hessian.root[:, np.argmin(hessian.values)]
        excess = np.abs(direction[function.is_log]).max(initial=0.0) / LONGEST_LOG_STEP
        level = point.value - _SADDLE_FALL - noise(point, hessian.rounding(point.x))
        for length, sign in itertools.product(_SADDLE_LENGTHS, (1, -1)):
            trial = function.at(point.x + sign * length * direction / max(excess, 1.0))
            if trial.value < level:
                return trial
        return None


def _scaled_to(model: Curvature, longest: np.ndarray) -> Curvature:
    """The model in units in which damping shortens steps in proportion to `longest`."""
    reach = np.max(model.scale * longest, where=np.isfinite(longest), initial=0.0)
    return decompose(model.matrix, np.maximum(model.scale, reach / longest), model.product)


def _damping_factor(gain_ratio: float) -> float:
    """The better the quadratic model predicted the fall, the less it needs damping."""
    if abs(gain_ratio - 1) < _EXACT_RATIO_ERROR:
        return _AFTER_EXACT
    if gain_ratio > _GOOD_RATIO:
        return _AFTER_GOOD
    if gain_ratio < _POOR_RATIO:
        return _AFTER_POOR
    return 1.0


def _find_step(
    function: Function,
    point: Point,
    model: Curvature,
    damping: float,
    longest: np.ndarray,
    noise: float,
) -> _Step | None:
    """Raise the damping until a step no longer than `longest` meets Armijo's condition."""
    growth = _AFTER_REJECTION
    while damping < _MOST_DAMPING:
        whole = model.step(point.gradient, damping)
        if np.any(np.abs(whole) > longest):
            damping *= _AFTER_TOO_LONG
            continue
        step = _clipped(function, whole)
        trial = function.at(point.x + step)
        if np.array_equal(trial.x, point.x):
            return None

        slope = point.gradient @ step
        predicted = -slope - abs(step @ model.matrix @ step) / 2
        if point.value - _GOOD_RATIO * predicted + noise < trial.value < math.inf:
            trial = _corrected(function, point, step, trial, model, damping)
        fall = point.value - trial.value
        if abs(fall) < noise:  # Too small to show in the value, but it still shows in the slopes.
            fall = (point.gradient + trial.gradient) @ (point.x - trial.x) / 2
        if fall > 0 and fall > -SUFFICIENT_DECREASE * slope:
            # A clipped step is no test of the model, and counts as good.
            is_test = predicted > 0 and np.array_equal(step, whole)
            return _Step(trial, fall / predicted if is_test else math.inf, damping)

        # Damping below every eigenvalue changes nothing, so skip that range.
        felt = _FELT_SHARE * np.abs(model.values[~model.flat]).min(initial=1.0)
        damping = max(damping * growth, min(felt, damping * _LONGEST_SKIP))
        growth *= 2
    return None


def _corrected(
    function: Function,
    point: Point,
    step: np.ndarray,
    trial: Point,
    model: Curvature,
    damping: float,
) -> Point:
    """Correct a straight step for the curve of a valley, if that lowers the function.

    The correction is a second step, against the part of the gradient that was not predicted.
    """
    surprise = trial.gradient - point.gradient - model.matrix @ step
    correction = model.step(surprise, damping)
    length = np.linalg.norm(correction * model.scale)
    if not length < _LONGEST_CORRECTION * np.linalg.norm(step * model.scale):
        return trial
    return lower(trial, function.at(trial.x + _clipped(function, correction)))


def _clipped(function: Function, step: np.ndarray) -> np.ndarray:
    limit = np.where(function.is_log, LONGEST_LOG_STEP, math.inf)
    return np.clip(step, -limit, limit)
