"""Refit a model with one reported scalar held at a given value."""

import math
from typing import NamedTuple

import jax
import numpy as np

from probjax.distributions.supports import Interval, Real
from probjax.fit.objective import Objective
from probjax.fit.record import FitRecord
from probjax.fit.reporting import joined
from probjax.modeling.layout import find_places, scalar_names, scalar_owners
from probjax.optimize.bounds import link, link_slope
from probjax.optimize.findings import FAILED_KINDS
from probjax.optimize.function import Function, Restricted
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import newton
from probjax.optimize.search import search
from probjax.runtime.errors import ModelError

_HIGHEST_START = 20  # A refit that is further above the optimum is no start for another.
_NEWTON_STEPS = 200
_EDGE_CURVATURE = 1e-2  # A logarithm with less than this may be at the edge of its range.
_ROUGH_UNIT = 0.25  # As a share of a value that has no standard error.

# A refit cannot hold a derived scalar on its bound. A value that is inside by the smaller of these
# stands for the bound: a share of the range, and a share of the estimate's distance from the bound.
_INSET_OF_RANGE = 5e-4
_INSET_OF_DISTANCE = 0.1

# The augmented Lagrangian, in standard errors of the scalar.
_PENALTIES = (1e2, 1e4, 1e6)
_SLOW_PROGRESS = 0.5  # An update that leaves this share of the miss calls for the next penalty.
_TOLERATED_MISS = 1e-7
_MOST_UPDATES = 12


class Refit(NamedTuple):
    """The best point with the scalar held, its value, and whether it surely is that."""

    x: np.ndarray
    value: float
    converged: bool


class Constrained:
    """Refits at any `goal`: the scalar on the scale of `link`, where it has no bounds.

    Each refit is kept, and starts those near it.

    Attributes:
        range: The least and the greatest value of the scalar.
        bounds: The bounds that `link` takes. They are the `range`, except for a derived scalar.
        reach: The least and the greatest goal that a refit can meet.
        centre: The goal at the estimate.
        unit: About the standard error of that.
        least: The objective at the estimate.
    """

    def __init__(self, fit: FitRecord, objective: Objective, x: np.ndarray, place: int) -> None:
        self.name = scalar_names(fit._quantities)[place]
        fit._require_smooth(np.array(place), "A profile")
        kinds = {problem.kind for problem in fit.problems}
        if fit._root is None or not kinds.isdisjoint(FAILED_KINDS):
            raise ModelError(
                f"A profile needs an optimum and its Hessian, but this is a {fit._title()}."
            )
        if not objective.is_determined(x)[place]:
            raise ModelError(f'{self.name!r} is integrated out: use method="wald" for it.')
        self.estimate = joined(fit._quantities, fit.params)[place]
        self.range = self.bounds = fit._bounds[:, place]
        self.reach = np.array([-np.inf, np.inf])
        is_derived = scalar_owners(fit._quantities)[place] not in objective.layout.names
        if is_derived and np.isfinite(self.range).all():
            # Near a bound, its logit would be only rounding. So it is held on its own scale.
            self.bounds = self.reach
            most = _INSET_OF_RANGE * np.ptp(self.range)
            inset = _INSET_OF_DISTANCE * (self.estimate - self.range)
            self.reach = self.range + np.clip(inset, -most, most)
        self.is_log = bool(np.isfinite(self.bounds).any())
        self.se = joined(fit._quantities, fit.se)[place]
        self.runaway = "runaway" in kinds and not self.se > 0
        self.least = objective.at(x).value
        self._objective = objective
        self._place = place
        self._coordinate = _own_coordinate(objective, place)

        value = objective.report(x)[place]
        if self._coordinate is None:
            self.centre = float(link(value, *self.bounds))
        else:
            self.centre = x[self._coordinate]
        if self.se > 0:
            self.unit = float(self.se * link_slope(value, *self.bounds))
        else:
            self.unit = 1.0 if self.is_log or not value else _ROUGH_UNIT * abs(value)
        self._refits = {self.centre: Refit(x, self.least, True)}

    @property
    def lowest(self) -> float:
        """The least value of any refit so far."""
        return min(refit.value for refit in self._refits.values())

    def rise(self, goal: float) -> float:
        """How much worse the refit is than the fit."""
        return self.at(goal).value - self.least

    def at(self, goal: float) -> Refit:
        """The refit with the scalar at `goal`."""
        if goal not in self._refits:
            highest = self.least + _HIGHEST_START
            usable = [other for other, refit in self._refits.items() if refit.value < highest]
            if self._coordinate is None and not self.se > 0 and len(usable) > 1:
                # At an estimate on a boundary the scalar has no slope for a penalty to act on.
                usable.remove(self.centre)
            nearest = min(usable, key=lambda other: abs(other - goal))
            solve = self._by_penalty if self._coordinate is None else self._by_holding
            self._refits[goal] = solve(self._refits[nearest].x, goal)
        return self._refits[goal]

    def _by_holding(self, x: np.ndarray, goal: float) -> Refit:
        free = np.arange(len(x)) != self._coordinate
        part = Restricted(self._objective, np.where(free, x, goal), free)
        end, converged = _minimize(part, x[free])
        return Refit(part.embed(end), part.at(end).value, converged)

    def _by_penalty(self, start: np.ndarray, goal: float) -> Refit:
        """Raise the penalty if need be: it must outweigh any downward curve of the profile."""
        for penalty in _PENALTIES:
            if (refit := self._with_weight(start, goal, penalty / self.unit**2)) is not None:
                return refit
        return Refit(start, math.inf, False)

    def _with_weight(self, x: np.ndarray, goal: float, weight: float) -> Refit | None:
        """The augmented Lagrangian method, in Powell's (1969) form: a penalty whose aim moves."""
        aim = goal
        last_miss = math.inf
        for _ in range(_MOST_UPDATES):
            penalised = _Penalised(self._objective, self._place, self.bounds, aim, weight)
            x, converged = _minimize(penalised, x)
            miss = goal - penalised.scalar(x)[0]
            if not abs(miss) > _TOLERATED_MISS * self.unit:
                return Refit(x, self._objective.at(x).value, converged)
            if abs(miss) > _SLOW_PROGRESS * last_miss:
                break
            last_miss = abs(miss)
            aim += miss
        return None


class _Penalised(Function):
    """An objective plus `weight` / 2 times the squared distance of a linked scalar from `aim`."""

    def __init__(
        self, objective: Objective, place: int, bounds: np.ndarray, aim: float, weight: float
    ) -> None:
        self.objective = objective
        self.place = place
        self.bounds = bounds
        self.aim = aim
        self.weight = weight
        self.ends = objective.ends

    def scalar(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The linked scalar and its gradient."""
        value = self.objective.report(x)[self.place]
        slope = link_slope(value, *self.bounds) * self.objective.jacobian(x)[self.place]
        return float(link(value, *self.bounds)), slope

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.objective.value_and_gradient(x)
        scalar, slope = self.scalar(x)
        pull = self.weight * (scalar - self.aim)
        return value + pull * (scalar - self.aim) / 2, gradient + pull * slope

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        slope = self.scalar(x)[1]  # The scalar's own curvature is left to BFGS.
        penalty = self.weight * np.outer(slope, slope @ directions)
        return self.objective.hessian_times(x, directions) + penalty

    def noise(self, x: np.ndarray) -> float:
        return self.objective.noise(x)


def _minimize(function: Function, x: np.ndarray) -> tuple[np.ndarray, bool]:
    """The minimum near `x`, and whether it was reached."""
    start = function.at(x)
    if start.value == math.inf or not len(x):
        return x, True
    descent = newton(function, start, LevenbergMarquardt(), steps=_NEWTON_STEPS)
    curvatures = np.diag(descent.quadratic.hessian.matrix)
    if descent.stationary and not np.any(curvatures[function.is_log] < _EDGE_CURVATURE):
        return descent.path[-1].x, True
    solution = search(function, descent.path[-1])  # Its diagnosis finds any way off that edge.
    return solution.point.x, not solution.failed


def _own_coordinate(objective: Objective, place: int) -> int | None:
    """The coordinate that is the linked scalar itself, if there is one."""
    program = objective.target.program
    for name, block in objective.layout.slices.items():
        support = program.outputs.priors[name].support
        places = find_places(objective.target.layout.quantities, name)
        constant = program.varying.isdisjoint(jax.tree.leaves(support))
        if place in places and isinstance(support, Real | Interval) and constant:
            return block.start + place - int(places.flat[0])
    return None
