"""Follow an irregular coordinate both ways, to see whether and how the function rises."""

import math
from typing import Literal, NamedTuple

import numpy as np

from probjax.optimize.findings import Kind
from probjax.optimize.function import Function, Point, Restricted
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import newton

RISE = 1e-3  # A change in log density that is real, though too small to matter.
SHRINKAGE = 0.6  # Each step of a walk towards 0 multiplies the coordinate by this.

# A point is lower than the supposed minimum if by more than the first, plus so many noises.
_FALL = 1e-7
_FALL_NOISES = 10
_RISE_NOISES = 100  # A rise must be this many times the function's own noise, too.

_STEPS_BACK = 40  # Towards 0; for a logarithm, the e-folds to go beyond its start.
_MOST_RETRACED = 100  # E-folds of the way from the start.
_CLEAR_TRAVEL = 3  # A logarithm that has moved so many e-folds shows which way it is heading.
_STEPS_OUT = np.array([0.25, 1.0])
_REFIT_STEPS = 100

Rise = Literal["at once", "by degrees"]


class LowerPointError(Exception):
    """A walk has met a `point` that is lower than the supposed minimum."""

    def __init__(self, point: Point) -> None:
        self.point = point


class Walk(NamedTuple):
    """A walk from `origin` along `direction`. The `others` are refitted where the valley curves."""

    function: Function
    origin: Point
    direction: np.ndarray
    others: np.ndarray
    noise: float

    def classify(self, coordinate: int, start: float, unit: float) -> tuple[Kind, float]:
        """The kind of fault in a coordinate, and an outward step in it that shows the fault.

        `start` is its value when the search began, and `unit` its conditional standard error.
        """
        x = self.origin.x[coordinate]
        ends = self.function.ends[:, coordinate]
        if ends.any():
            travel = x - start
            outward = math.copysign(1.0, travel if abs(travel) > _CLEAR_TRAVEL else x)
            unit = outward
            back = np.arange(1.0, min(abs(travel), _MOST_RETRACED) + _STEPS_BACK)
        else:
            outward = x
            back = 1 - SHRINKAGE ** np.arange(1, _STEPS_BACK + 1)

        behind = self._rise(-outward * back)
        if behind is None and ends.any():  # It may have been heading the other way.
            behind = self._rise(outward * back)
            outward = outward if behind is None else -outward
        if behind is None:  # But a walk towards 0 is no walk at all if it starts there.
            sharp = self._rise(np.array([unit])) and self._rise(np.array([-unit]))
            return "kink" if sharp else "unidentified", max(abs(outward), abs(unit))
        if self._rise(outward * _STEPS_OUT):
            return "kink", outward
        if behind == "at once":  # The edge of a plateau, where any value does as well.
            return "unidentified", outward
        return "boundary" if ends[int(outward > 0)] else "runaway", outward

    def _rise(self, offsets: np.ndarray) -> Rise | None:
        """Whether the function rises at once from a level stretch, by degrees, or never."""
        risen = self.origin.value + max(RISE, _RISE_NOISES * self.origin.noise) + self.noise
        point = self.origin
        reached = 0.0
        for offset in offsets:
            trial = self.function.at(point.x + (offset - reached) * self.direction)
            if trial.value > risen:
                trial = self._refit(trial)
            if trial.value < self.origin.value - _FALL - _FALL_NOISES * self.noise:
                raise LowerPointError(trial)
            if trial.value > risen:
                was_level = self._refit(point).value < self.origin.value + self.noise
                return "at once" if was_level else "by degrees"
            point = trial
            reached = offset
        return None

    def _refit(self, point: Point) -> Point:
        """The point with the other coordinates at their best, or as good as the origin."""
        goal = self.origin.value + self.noise / 2
        if not (self.others.any() and goal < point.value < math.inf):
            return point
        part = Restricted(self.function, point.x, self.others)
        start = part.at(point.x[self.others])
        descent = newton(part, start, LevenbergMarquardt(), steps=_REFIT_STEPS, goal=goal)
        return self.function.at(part.embed(descent.path[-1].x))
