"""A start for data on a scale far from the usual one: the fit with the effects held."""

import numpy as np

from probjax.fit.marginal.modes import Effects
from probjax.optimize.function import Function
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import newton

_MOST_STEPS = 100
_POWERS = (1, 2, 0.5, -1, -2, -0.5)  # A scale may be a standard deviation, variance or precision.


class _Held(Function):
    """The integrand as a function of the free parameters alone."""

    costly = False

    def __init__(self, effects: Effects, z: np.ndarray, ends: np.ndarray) -> None:
        self.effects = effects
        self.z = z
        self.ends = ends

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        local = self.effects.at(x, self.z)
        return local.value, local.gradient[: len(x)]

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        columns = [self.effects.at(x, self.z, 0 * self.z, dx).change for dx in directions.T]
        return np.transpose(columns)[: len(x)]


def pooled_starts(
    effects: Effects, x: np.ndarray, z: np.ndarray, ends: np.ndarray
) -> list[np.ndarray]:
    """Guesses at the free parameters, from the search from `x` with the effects held at `z`."""
    held = _Held(effects, z, ends)
    start = held.at(x)
    end = newton(held, start, LevenbergMarquardt(), steps=_MOST_STEPS).path[-1].x
    # Effects at their prior's centre say nothing of its scale, which may move as the others did.
    travel = (end - x) * held.is_log
    uninformed = held.is_log & (start.gradient == 0)
    furthest = travel[np.argmax(np.abs(travel))]
    return [np.where(uninformed, x + power * furthest, end) for power in _POWERS]
