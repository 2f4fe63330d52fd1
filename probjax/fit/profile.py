"""Profile likelihood: the best fit at each value of one reported scalar."""

import math
from statistics import NormalDist
from typing import Any

import jax
import numpy as np
import pandas as pd

from probjax.distributions.supports import Interval, Real
from probjax.fit.objective import Objective
from probjax.fit.rebuilding import revisit
from probjax.fit.record import FitRecord
from probjax.fit.reporting import joined, link, link_slope, unlink
from probjax.modeling.layout import (
    find_places,
    scalar_names,
)
from probjax.optimize.damped import newton
from probjax.optimize.function import Function, Restricted
from probjax.optimize.search import search
from probjax.runtime.errors import ModelError
from probjax.runtime.problems import warn


def profile_limits(fit: FitRecord, places: np.ndarray, level: float) -> np.ndarray:
    """The lower and the upper limits (first axis) for these rows of the summary."""
    with revisit(fit, "A profile") as (objective, x):
        limits = [_Profile(fit, objective, x, place).limits(level) for place in places.flat]
    return np.transpose(limits).reshape(2, *places.shape)


def profile_curve(fit: FitRecord, name: str, values: Any, level: float) -> pd.DataFrame:
    """See `Fit.profile`."""
    if (places := find_places(fit._quantities, name)).size != 1:
        example = scalar_names(fit._quantities)[places.flat[0]]
        raise ValueError(f"A profile is of one scalar, such as {example!r}, not all of {name!r}.")
    with revisit(fit, "A profile") as (objective, x):
        profile = _Profile(fit, objective, x, places.item())
        if values is None:
            low, high = profile.limits(level)
            reach = max(abs(v - profile.estimate) for v in (0, low, high) if math.isfinite(v))
            low, high = np.nan_to_num([low, high], neginf=-2 * reach, posinf=2 * reach)
            values = np.linspace(low, high, 41)
        values = np.atleast_1d(np.asarray(values, float))
        inside = (values >= profile.bounds[0]) & (values <= profile.bounds[1])
        goals, rises = link(values, *profile.bounds), np.full(len(values), np.inf)
        goals = np.nan_to_num(goals, neginf=profile.centre - 20, posinf=profile.centre + 20)
        for i in sorted(np.flatnonzero(inside), key=lambda i: abs(goals[i] - profile.centre)):
            rises[i] = profile.rise(goals[i]) if profile.solve(goals[i])[2] else np.nan
    columns = {"value": values, "log_likelihood": -profile.least - rises, "deviance": 2 * rises}
    return pd.DataFrame(columns)


class _Profile:
    """One scalar's profile, as a function of `link(scalar)`, which has no bounds."""

    def __init__(self, fit: FitRecord, objective: Objective, x: np.ndarray, place: int) -> None:
        self.name = scalar_names(fit._quantities)[place]
        if fit._root is None or any(p.kind in ("unbounded", "not_converged") for p in fit.problems):
            raise ModelError(
                f"A profile needs an optimum and its Hessian, but this is a {fit._title()}."
            )
        if np.broadcast_to(objective.conditional_variance(x), fit._bounds.shape[1])[place]:
            raise ModelError(f'{self.name!r} is integrated out: use method="wald" for it.')
        self.objective, self.place, self.bounds = objective, place, fit._bounds[:, place]
        self.estimate, se = (joined(fit._quantities, each)[place] for each in (fit.params, fit.se))
        self.least, value = objective.at(x).value, objective.report(x)[place]
        self.centre, self.is_log = float(link(value, *self.bounds)), np.isfinite(self.bounds).any()
        self.coordinate = _own_coordinate(fit, objective, place)
        if self.coordinate is not None:
            self.centre = x[self.coordinate]
        self.regular, self.constant = se > 0, se == 0
        self.runaway = not self.regular and any(p.kind == "runaway" for p in fit.problems)
        rough = 1.0 if self.is_log else abs(value) / 4 or 1.0
        self.unit = float(se * link_slope(value, *self.bounds)) if self.regular else rough
        self._solved = {self.centre: (x, self.least, True)}

    def rise(self, goal: float) -> float:
        return self.solve(goal)[1] - self.least

    def limits(self, level: float) -> tuple[float, float]:
        z = NormalDist().inv_cdf(0.5 + level / 2)
        limits = self._limit(-1, z), self._limit(1, z)
        if min(value for _, value, _ in self._solved.values()) < self.least - 1e-3:
            warn(f"The profile of {self.name} met a better optimum than the fit's. Use starts=.")
        return limits

    def _limit(self, side: int, z: float) -> float:
        from scipy.optimize import brentq

        def excess(goal: float) -> float:  # Nearly a straight line, so its root is soon found.
            return math.sqrt(2 * np.clip(self.rise(goal), 0, 1e4)) - z

        bound, inner, step = self.bounds[int(side > 0)], self.centre, z * self.unit
        if self.constant or self.estimate == bound:
            return self.estimate
        if self.runaway and self.is_log and side * self.centre > 20:  # Further out is only noise.
            return bound
        for count in range(16):
            outer = inner + side * (min(step, 3.0) if self.is_log else step)
            if excess(outer) > 0:
                goal = brentq(excess, inner, outer, xtol=1e-8 * abs(outer - inner))
                if self.solve(goal)[2]:
                    return float(unlink(goal, *self.bounds))
                warn(f"A limit for {self.name} is NaN, as the fit with it held did not converge.")
                return math.nan
            running_off = not (self.regular or self.is_log) and side * self.centre > 0
            if running_off and count and self.rise(outer) < 1e-6:
                break
            inner, step = outer, 2 * step
        return bound

    def solve(self, goal: float) -> tuple[np.ndarray, float, bool]:
        """The best point with the scalar at `goal`, its value, and whether it surely is that."""
        if goal not in self._solved:
            usable = (u for u, (_, value, _) in self._solved.items() if value < self.least + 20)
            nearest = min(usable, key=lambda u: abs(u - goal))
            self._solved[goal] = self._solve(self._solved[nearest][0].copy(), goal)
        return self._solved[goal]

    def _solve(self, x: np.ndarray, goal: float) -> tuple[np.ndarray, float, bool]:
        if self.coordinate is not None:
            x[self.coordinate] = goal
            part = Restricted(self.objective, x, np.arange(len(x)) != self.coordinate)
            end, sound = _refit(part, x[part.free])
            return part.embed(end), part.at(end).value, sound
        aim = goal  # A spring falls a little short of its aim, so aim that much further.
        for _ in range(12):
            tethered = _Tethered(self.objective, self.place, self.bounds, aim, 100 / self.unit**2)
            x, sound = _refit(tethered, x)
            miss = goal - tethered.scalar(x)[0]
            if not abs(miss) > 1e-7 * self.unit:
                return x, self.objective.at(x).value, sound
            aim += miss
        return x, math.inf, False


class _Tethered(Function):
    """An objective with a stiff spring that pulls one reported scalar, linked, towards `aim`."""

    def __init__(
        self, objective: Objective, place: int, bounds: np.ndarray, aim: float, stiffness: float
    ) -> None:
        self.objective, self.place, self.bounds = objective, place, bounds
        self.aim, self.stiffness, self.ends = aim, stiffness, objective.ends

    def scalar(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value = self.objective.report(x)[self.place]
        slope = link_slope(value, *self.bounds) * self.objective.jacobian(x)[self.place]
        return float(link(value, *self.bounds)), slope

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), (scalar, slope) = self.objective.value_and_gradient(x), self.scalar(x)
        pull = self.stiffness * (scalar - self.aim)
        return value + pull * (scalar - self.aim) / 2, gradient + pull * slope

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        slope = self.scalar(x)[1]  # The scalar's own curvature is left to BFGS.
        spring = self.stiffness * np.outer(slope, slope @ directions)
        return self.objective.hessian_times(x, directions) + spring


def _refit(function: Function, x: np.ndarray) -> tuple[np.ndarray, bool]:
    if (start := function.at(x)).value == math.inf or not len(x):
        return x, True
    path, curvature, settled = newton(function, start, steps=200)
    at_an_edge = np.any(np.diag(curvature.matrix)[function.ends.any(axis=0)] < 1e-2)
    if settled and not at_an_edge:
        return path[-1].x, True
    solution = search(function, path[-1])  # It may have to leave that edge, which takes a look.
    return solution.point.x, not solution.kinds & {"unbounded", "not_converged"}


def _own_coordinate(fit: FitRecord, objective: Objective, place: int) -> int | None:
    """The coordinate that is the linked scalar itself, if there is one."""
    program = objective.target.program
    for name, block in objective.layout.slices.items():
        support, places = program.outputs.priors[name].support, find_places(fit._quantities, name)
        constant = program.varying.isdisjoint(jax.tree.leaves(support))
        if place in places and isinstance(support, Real | Interval) and constant:
            return block.start + place - int(places.flat[0])
    return None
