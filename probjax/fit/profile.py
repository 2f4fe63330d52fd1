"""Profile likelihood: intervals and curves from the best fit at each value of one scalar."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from probjax.fit.constrained import Constrained
from probjax.fit.rebuilding import revisit
from probjax.fit.record import FitRecord
from probjax.modeling.identity import require_all_rows
from probjax.modeling.layout import find_places, scalar_names
from probjax.optimize.bounds import link, unlink
from probjax.optimize.function import LONGEST_LOG_STEP
from probjax.runtime.arrays import UserArray, as_numbers
from probjax.runtime.errors import DataError
from probjax.runtime.problems import warn

_CURVE_POINTS = 41
_AT_BOUND = 20  # So many e-folds out, a logarithm or a logit stands for its bound.
_MOST_DOUBLINGS = 16  # Of the step, in the search for a value that is rejected.
_RELATIVE_TOLERANCE = 1e-8  # Of a limit, as a share of its bracket.
_HIGHEST_RISE = 1e4  # An infinite rise is cut to this, for the root finder's sake.
_NO_RISE = 1e-6
_CLEAR_FALL = 1e-3
_CURE_FOR_CLUSTERS = 'Use method="wald".'


def profile_limits(fit: FitRecord, places: np.ndarray, level: float) -> np.ndarray:
    """The lower and the upper limits (first axis) for these rows of the summary."""
    require_all_rows(fit, "A profile")
    fit._warn_if_clustered("A profile", _CURE_FOR_CLUSTERS)
    with revisit(fit, "A profile") as (objective, x):
        limits = [_limits(Constrained(fit, objective, x, place), level) for place in places.flat]
    return np.transpose(limits).reshape(2, *places.shape)


def profile_curve(fit: FitRecord, name: str, values: UserArray, level: float) -> pd.DataFrame:
    """See `Fit.profile`."""
    places = find_places(fit._quantities, name)
    if places.size != 1:
        example = scalar_names(fit._quantities)[places.flat[0]]
        raise ValueError(f"A profile is of one scalar, such as {example!r}, not all of {name!r}.")
    require_all_rows(fit, "A profile")
    fit._warn_if_clustered("A profile", _CURE_FOR_CLUSTERS)
    with revisit(fit, "A profile") as (objective, x):
        fits = Constrained(fit, objective, x, places.item())
        values = _grid(fits, level) if values is None else _read(values)
        low, high = fits.range
        goals = link(values, *fits.bounds)
        goals = np.where(np.isin(values, fits.range), np.clip(goals, *fits.reach), goals)
        goals = np.nan_to_num(goals, neginf=fits.centre - _AT_BOUND, posinf=fits.centre + _AT_BOUND)
        rises = np.full(len(values), np.inf)
        for i in np.argsort(np.abs(goals - fits.centre), kind="stable"):  # Each starts the next.
            if low <= values[i] <= high:
                rises[i] = fits.rise(goals[i]) if fits.at(goals[i]).converged else np.nan
    columns = {"value": values, "log_likelihood": -fits.least - rises, "deviance": 2 * rises}
    return pd.DataFrame(columns)


def _read(values: UserArray) -> np.ndarray:
    array = np.atleast_1d(as_numbers(values, "values")).astype(float)
    if np.isnan(array).any():
        raise DataError("There are missing values in 'values'. Fill in or drop them.")
    return array


def _grid(fits: Constrained, level: float) -> np.ndarray:
    """Values across the interval, or a good way out on a side where it has no end."""
    low, high = _limits(fits, level)
    reach = max(abs(end - fits.estimate) for end in (0, low, high) if math.isfinite(end))
    low, high = np.nan_to_num([low, high], neginf=-2 * reach, posinf=2 * reach)
    return np.linspace(low, high, _CURVE_POINTS)


def _limits(fits: Constrained, level: float) -> tuple[float, float]:
    z = NormalDist().inv_cdf(0.5 + level / 2)
    limits = _limit(fits, -1, z), _limit(fits, 1, z)
    if fits.lowest < fits.least - _CLEAR_FALL:
        warn(f"The profile of {fits.name} met a better optimum than the fit's. Use starts=.")
    return limits


def _limit(fits: Constrained, side: int, z: float) -> float:
    """Where the root of the deviance reaches `z`, below (`side` -1) or above (1) the estimate."""
    from scipy.optimize import brentq

    def excess(goal: float) -> float:  # Nearly a straight line, so its root is soon found.
        return math.sqrt(2 * np.clip(fits.rise(goal), 0, _HIGHEST_RISE)) - z

    bound = fits.range[int(side > 0)]
    furthest = fits.reach[int(side > 0)]
    if fits.se == 0 or fits.estimate == bound:
        return fits.estimate
    if fits.runaway and fits.is_log and side * fits.centre > _AT_BOUND:
        return bound
    running_off = not (fits.se > 0 or fits.is_log) and side * fits.centre > 0
    inner = fits.centre
    step = z * fits.unit
    for doublings in range(_MOST_DOUBLINGS):
        if side * inner >= side * furthest:
            break
        outer = inner + side * (min(step, LONGEST_LOG_STEP) if fits.is_log else step)
        outer = float(np.clip(outer, *fits.reach))
        if excess(outer) > 0:
            goal = brentq(excess, inner, outer, xtol=_RELATIVE_TOLERANCE * abs(outer - inner))
            if fits.at(goal).converged:
                return float(unlink(goal, *fits.bounds))
            warn(f"A limit for {fits.name} is NaN, as the fit with it held did not converge.")
            return math.nan
        if running_off and doublings and fits.rise(outer) < _NO_RISE:
            break
        inner = outer
        step *= 2
    return bound
