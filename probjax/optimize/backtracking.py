"""Newton steps that are halved until they gain, for a method with its own way to the step."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from probjax.optimize.function import Function, Point
from probjax.optimize.newton_loop import Hessian, Method, Quadratic, noise

_LENGTHS = 0.5 ** np.arange(40)


class Backtracking(Method[Hessian]):
    """A line search along the quadratic model's step, which must point downhill."""

    def advance(
        self, function: Function, path: Sequence[Point], quadratic: Quadratic[Hessian]
    ) -> tuple[list[Point], Self]:
        point = path[-1]
        highest = point.value + noise(point, quadratic.rounding)
        for length in _LENGTHS:
            trial = function.at(point.x + length * quadratic.step)
            if trial.value < highest:
                return [trial], self
        return [], self
