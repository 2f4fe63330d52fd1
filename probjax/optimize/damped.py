"""Damped Newton and Fisher-scoring steps, judged by the Newton decrement."""

import math
from typing import NamedTuple

import numpy as np

from probjax.optimize.bfgs import LONGEST_LOG_STEP, bfgs
from probjax.optimize.curvature import Curvature, decompose, hessian_at, measure
from probjax.optimize.function import Function, Point, lower, precision


class Descent(NamedTuple):
    """The points visited, and the Hessian at the last. `settled`: its gradient vanishes."""

    path: list[Point]
    curvature: Curvature
    settled: bool


def noise(point: Point, curvature: Curvature) -> float:
    """The change in value that rounding alone may cause."""
    gaps = np.linalg.norm(curvature.rounding(point.x))
    return float(100 * precision() * (1 + abs(point.value)) + 10 * min(gaps, 0.01))


def newton(
    function: Function,
    point: Point,
    *,
    steps: int = 1000,
    goal: float = -math.inf,
    sizes: np.ndarray | None = None,
) -> Descent:
    """Descend until the gradient vanishes, the value is below `goal`, or progress stops.

    Damping shortens each coordinate's step in its own standard errors. Given typical `sizes` (inf
    where unknown), steps are cautious and in proportion to those: slower, but they keep to the
    basin that they start in, and a parameter that hardly matters yet cannot fly off.
    """
    path, logs, polished = [point], function.ends.any(axis=0), False
    damping = 1e-3 if sizes is None else 1.0
    while True:
        point = path[-1]
        exact = hessian_at(function, point)
        decrement, gaps = exact.decrement(point.gradient), exact.rounding(point.x)
        spike = gaps.max(initial=0.0) > 0.1  # Narrower than a float.
        if spike and len(path) <= steps and (below := _slide(function, point, exact)):
            path.append(below)
            continue
        if spike or point.value <= goal or function.collapsing(point.x).any():
            return Descent(path, exact, False)
        if decrement < max(1e-12, 1e3 * precision()) + 10 * gaps @ gaps:
            if escape := _leave_saddle(function, point, exact):
                path.append(escape)
                continue
            if polished or decrement < 1e-17:
                return Descent(path, exact, True)
            last, polished = function.at(point.x + exact.step(point.gradient)), True
            if not last.value <= point.value + noise(point, exact):
                return Descent(path, exact, True)
            path.append(last)
            continue
        crawling = len(path) > 12 and path[-12].value - point.value < 1e-4 * min(decrement, 1)
        if crawling or len(path) > steps or np.abs(point.x[logs]).max(initial=0.0) > 250:
            return Descent(path, exact, decrement < 1e-7)
        model, longest = exact, np.full(len(logs), math.inf)
        cautious = sizes is not None and decrement > 1e-2
        # Scoring is one more program to compile, so an easy problem gets a few steps without it.
        troubled = len(path) > 15 and decrement > 1e-2 and np.any((exact.values <= 0) | exact.flat)
        if cautious or troubled:
            product = function.scoring(point.x)
            model = measure(product, point) if product else exact
        if cautious:
            # So a coordinate keeps its sign until it has shrunk to a hundredth of its size.
            longest = np.maximum(np.asarray(sizes) / 100, np.abs(point.x)) / 2
            reach = np.max(model.scale * longest, where=np.isfinite(longest), initial=0.0)
            model = decompose(model.matrix, np.maximum(model.scale, reach / longest), model.product)
        trial, ratio, damping = _damped_step(
            function, point, model, damping, longest, noise(point, exact)
        )
        # The better the quadratic model has predicted the fall, the less it needs damping.
        easing = 1e-3 if abs(ratio - 1) < 0.01 else 0.1 if ratio > 0.75 else 1 + (ratio < 0.25)
        damping = max(damping * (easing**0.4 if cautious else easing), 1e-30)
        if trial is None:
            return Descent(path, exact, decrement < max(1e-7, noise(point, exact)))
        path.append(trial)
        if function.costly:
            root = model.vectors / np.sqrt(np.abs(model.values) + damping)
            path.extend(bfgs(function, trial, root, 10 + len(root), tolerance=1e-18))


def _damped_step(
    function: Function,
    point: Point,
    model: Curvature,
    damping: float,
    longest: np.ndarray,
    noise: float,
) -> tuple[Point | None, float, float]:
    """A lower point if any is found, its fall over the predicted one, and the damping used."""
    limit, growth = np.where(function.ends.any(axis=0), LONGEST_LOG_STEP, math.inf), 2.0
    while damping < 1e60:
        whole = model.step(point.gradient, damping)
        if np.any(np.abs(whole) > longest):
            damping *= 3
            continue
        step = np.clip(whole, -limit, limit)
        trial, slope = function.at(point.x + step), point.gradient @ step
        if np.array_equal(trial.x, point.x):
            break
        predicted = -slope - abs(step @ model.matrix @ step) / 2
        if point.value - 0.75 * predicted + noise < trial.value < math.inf:
            # A straight step leaves a curved valley; the surprise in the gradient shows the bend.
            bend = model.step(trial.gradient - point.gradient - model.matrix @ step, damping)
            if np.linalg.norm(bend * model.scale) < 0.75 * np.linalg.norm(step * model.scale):
                trial = lower(trial, function.at(trial.x + np.clip(bend, -limit, limit)))
        fall = point.value - trial.value
        if abs(fall) < noise:  # Too small to show in the value, but it still shows in the slopes.
            fall = (point.gradient + trial.gradient) @ (point.x - trial.x) / 2
        if fall > 0 and fall > -1e-4 * slope:
            return trial, fall / predicted if predicted > 0 and all(step == whole) else 1.1, damping
        # Damping below every eigenvalue changes nothing, so skip that range.
        felt = np.abs(model.values[~model.flat]).min(initial=1.0) / 4
        damping, growth = max(damping * growth, min(felt, damping * 1e6)), growth * 2
    return None, 0.0, damping


def _slide(function: Function, point: Point, curvature: Curvature) -> Point | None:
    """Down an exponential wall, which looks like a spike, and where Newton gains one e-fold."""
    step, end = curvature.step(point.gradient, 1e-3), point
    for length in 2.0 ** np.arange(12):
        if end.value * precision() < 1:
            break
        if not (trial := function.at(point.x + length * step)).value < end.value:
            break
        end = trial
    return end if end is not point else None


def _leave_saddle(function: Function, point: Point, curvature: Curvature) -> Point | None:
    """A clearly lower point along the direction of most negative curvature, if there is one."""
    if curvature.values.min(initial=0.0) > -1e-8:
        return None
    direction = curvature.root[:, np.argmin(curvature.values)]
    longest = np.abs(direction[function.ends.any(axis=0)]).max(initial=0.0) / LONGEST_LOG_STEP
    for length in np.outer(0.25 ** np.arange(5), (1, -1)).flat:
        trial = function.at(point.x + length * direction / max(longest, 1.0))
        if trial.value < point.value - 1e-7 - noise(point, curvature):
            return trial
    return None
