"""The average slope of a mean in a variable, by a central difference at each row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probjax.assess.averages import Averages
from probjax.assess.means import Means
from probjax.assess.variables import Rows, Variable
from probjax.modeling.identity import Fitted, structure_of
from probjax.runtime.errors import DataError, ModelError, list_rows

_STEP = 1e-4  # As a share of the variable's sd, or of a row's own value.
_LEAST_SIZES = (1e-3, 1e-6)  # In sds. A value that is nearer 0 takes the step of one of this size.
# Doubling the step may change the slope by these shares: with no need for a better step, or at all.
_SETTLED = 1e-4
_UNSMOOTH = 0.01
_ROUNDING = 16 * np.finfo(float).eps  # Of a mean, as a share of it.
_CHECKED_DRAWS = 2


class _Steps(NamedTuple):
    """The values `x` move by `reach` each way, but stay between `low` and `high`."""

    x: np.ndarray
    reach: np.ndarray | float
    low: float = -np.inf
    high: float = np.inf


def slopes(result: Fitted, means: Means, variable: Variable, rows: Rows, seed: int) -> Averages:
    """Averages at two values, whose difference is the slope.

    Raises:
        DataError: If the variable is imputed in a row that counts.
        ModelError: If that depends on the step, so that there is no slope.
    """
    _require_values(result, means, variable, rows)
    baseline = np.nan_to_num(means.draws(result, draws=1, seed=seed)[0])

    def averages(steps: _Steps, times: int) -> Averages:
        below = np.maximum(steps.x - times * steps.reach, steps.low)
        above = np.minimum(steps.x + times * steps.reach, steps.high)
        distance = above - below if variable.is_aligned else 2 * times * steps.reach
        weights = np.where(rows.weights != 0, (rows.weights.T / distance).T, 0.0)
        scenarios = [variable.set_to(means, values) for values in (below, above)]
        return Averages(scenarios, rows._replace(weights=weights), seed, baseline)

    best, least = None, _UNSMOOTH
    for steps in _steps_to_try(means, variable):
        narrow = averages(steps, 1)
        try:
            unsteadiness = _unsteadiness(result, narrow, averages(steps, 2))
        except (DataError, ModelError) as error:
            raise ModelError(
                f"The model takes only certain values of {variable.name!r}, as counts, indices or "
                "times on a grid, or combines it across rows. So it has no slope. Give values= to "
                "compare."
            ) from error
        if unsteadiness <= least:
            best, least = narrow, unsteadiness
        if least <= _SETTLED:
            break
    if best is None:
        raise ModelError(
            f"The mean of {means.term!r} jumps as {variable.name!r} changes, as it does for a "
            "threshold, a label or a random walk, so it has no slope. Give values= to compare."
        )
    return best


def _require_values(result: Fitted, means: Means, variable: Variable, rows: Rows) -> None:
    """A step would leave an imputed value where it is, so its row would seem to have no slope."""
    structure = structure_of(result)
    imputing = [term.value for term in structure.slots.observations.values() if term.imputes]
    if variable.column not in structure.columns_behind(imputing):
        return
    gaps = np.isnan(variable.values_in(means))
    if variable.is_aligned:
        gaps &= np.any(rows.weights.reshape(len(gaps), -1) != 0, axis=1)
    if gaps.any():
        raise DataError(
            f"A slope is taken at each row's {variable.name!r}, which is missing in "
            f"{list_rows(gaps)}. Give values= to compare, or a table= of complete rows."
        )


def _steps_to_try(means: Means, variable: Variable) -> Iterator[_Steps]:
    """One for all the rows; and then smaller ones near 0, as the log of a skewed variable needs."""
    fitted, x = np.asarray(variable.fitted, float), variable.values_in(means)
    every = np.append(fitted, x)
    low, high = np.nanmin(every), np.nanmax(every)
    sd = np.nanstd(fitted) or abs(high) or 1.0
    if not variable.is_aligned or low == high:
        yield _Steps(x, _STEP * sd)
        return
    yield _Steps(x, _STEP * sd, low, high)  # A basis or a root may end where the data do.
    for least in _LEAST_SIZES:
        yield _Steps(x, _STEP * np.clip(np.abs(x), least * sd, sd), low, high)
    if low > 0:
        yield _Steps(x, _STEP * np.minimum(x, sd), low, high)


def _unsteadiness(result: Fitted, narrow: Averages, wide: Averages) -> float:
    """By what share the slopes of two steps differ, beyond rounding."""
    one, other = (np.diff(own.of(result, _CHECKED_DRAWS), axis=2) for own in (narrow, wide))
    if np.isnan(one).all():
        raise ModelError("The mean is undefined between the variable's values.")
    sizes = np.nan_to_num(np.abs(one))
    each = replace(narrow, baseline=0.0, scenarios=narrow.scenarios[:1])
    rounding = _ROUNDING * np.abs(each.of(result, _CHECKED_DRAWS))
    excess = np.nan_to_num(np.abs(one - other) - rounding)
    allowed = sizes.max(axis=0) + sizes.mean() + np.finfo(float).tiny
    with np.errstate(over="ignore"):
        return float(np.max(excess / allowed))
