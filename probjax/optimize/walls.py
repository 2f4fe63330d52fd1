"""Walls: places where a function stops being finite, as Uniform(0, theta) does at a datum."""

import math

import numpy as np

from probjax.optimize.function import Function, Point

# A probing step gains at most this share of the value, and is no longer than the other two allow.
_PROBE_GAIN = 1e-8
_PROBE_RELATIVE = 1e-5
_PROBE_ABSOLUTE = 1e-9
_RETREAT = 1e3  # In probing steps.


def find_walls(function: Function, point: Point) -> np.ndarray:
    """Which coordinates cannot go downhill, because the function stops being finite."""
    return np.array([function.at(point.x + probe).value == math.inf for probe in _probes(point)])


def walls_are_square(function: Function, point: Point, walls: np.ndarray) -> bool:
    """Whether each wall belongs to one coordinate. Along a slanted one, descent could go on."""
    if not walls.any():
        return True
    probes = _probes(point)[walls]
    # A square wall still blocks its coordinate once the others have backed away from theirs.
    retreats = _RETREAT * (probes - probes.sum(axis=0))
    return all(function.at(point.x + move).value == math.inf for move in probes + retreats)


def _probes(point: Point) -> np.ndarray:
    """A row for each coordinate: a step downhill that would gain next to nothing."""
    slope = np.maximum(np.abs(point.gradient), 1e-300)
    by_gain = _PROBE_GAIN * (1 + abs(point.value)) / slope
    by_size = _PROBE_RELATIVE * np.abs(point.x) + _PROBE_ABSOLUTE
    return np.diag(-np.sign(point.gradient) * np.minimum(by_gain, by_size))
