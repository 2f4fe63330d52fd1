"""`pj.contrast`: what a change in one variable does to the mean response, on average.

Every row is given each value in turn, and the means are averaged over the rows. This is
standardisation (Robins 1986), or the average marginal effect.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from probjax.assess.averages import Averages
from probjax.assess.group_effects import Effects
from probjax.assess.means import Means
from probjax.assess.slopes import slopes
from probjax.assess.variables import Rows, find_rows, find_variable
from probjax.fit.draws import with_uncertainty
from probjax.fit.record import FitRecord
from probjax.fit.result import Fit
from probjax.modeling.data import Matrix
from probjax.modeling.encoded import Encoded
from probjax.modeling.identity import Fitted, require_all_rows, structure_of
from probjax.modeling.prediction.predict import DRAWS_OF_A_FIT
from probjax.modeling.structure import Structure
from probjax.results.posterior import Posterior
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import ModelError, require_count, require_level
from probjax.runtime.placement import placed
from probjax.runtime.problems import warn

_COLUMNS = ["estimate", "se", "lower", "upper"]


@placed
def contrast(
    result: Posterior | Fit,
    variable: str,
    values: Iterable[Hashable] | None = None,
    *,
    by: UserArray = None,
    table: UserArray = None,
    kind: str = "difference",
    effects: Effects = "fitted",
    level: float = 0.95,
    term: str | None = None,
    category: Hashable = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimate how the mean response changes with one variable, on average over the rows.

    Every row is given each of the `values` in turn, with its other columns left as they are, and
    the rows' means are averaged by their weights. This is the average marginal effect. It is a
    causal effect only if the model includes the confounders, and no mediator.

    Args:
        result: A posterior or a fit, of a formula or of any other model.
        variable: The name of a column of a formula's table; or of an argument of the model
            function, or of a column of such an argument.
        values: Two or more values of the variable. Each is compared with the first. By default a
            factor's levels, or false and true. For a number with no values, the result is the
            average slope of the mean.
        by: Groups to average within: the name of a column, a list of names, or a label for each
            row. By default all the rows are averaged together.
        table: The rows to average over, as a data frame or a dict. By default, the fitted rows.
        kind: `"difference"` or `"ratio"`, of the two averages.
        effects: `"fitted"`, `"zero"` or `"new"` group effects, as for `pj.expected`.
        level: The probability that each interval covers, between 0 and 1.
        term: The name of the observed term, if there are several.
        category: A class or a count. If it is given, its probability takes the place of the mean.
        seed: The seed of anything that is drawn, such as new group effects.

    Returns:
        A data frame with a row for each comparison in each group, and the columns `estimate`, `se`,
        `lower` and `upper`. A posterior gives its mean, sd and equal-tailed interval. A fit gives
        the value at its estimates, with the delta method's error, or simulates if that cannot be
        done. `attrs["method"]` is `"posterior"`, `"delta"` or `"simulation"`.

    Raises:
        DataError: If a value is not one of the factor's levels, or the table lacks a column.
        ModelError: If the variable is unknown or has no bearing on the term, if the mean has no
            slope in it, if a ratio's means are not positive, or if a fit has no standard errors.

    Warns:
        InferenceWarning: If a contrast is NaN or exactly nil; if it is a ratio of a formula's
            transformed response, such as `log(y)`; or if the variable also acts through an earlier
            observed term, so that this is only its direct effect.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> pj.contrast(pj.fit_mle(model), "x", [2, 4, 6]).round(2)
               estimate    se  lower  upper
        x
        4 - 2      1.97  0.08   1.81   2.13
        6 - 2      3.94  0.16   3.63   4.26
    """
    level = require_level(level)
    seed = require_count(seed, "seed", 0)
    if kind not in ("difference", "ratio"):
        raise ValueError(f'kind must be "difference" or "ratio", not {kind!r}.')
    if table is None:
        require_all_rows(result, "A contrast", "Give table= the rows to average over.")
    means = Means.of(result, table, term, effects, category)
    changed = find_variable(result, means, variable)
    values = changed.compared(values)
    if values is None and kind == "ratio":
        raise ValueError(f"A slope has no ratio. Give two values of {variable!r} to compare.")
    if values is None:
        changed.values_in(means)  # Before a less telling error, if the table lacks them.
        averages = slopes(result, means, changed, find_rows(result, means, by), seed)
    else:
        scenarios = [changed.set_to(means, value) for value in values]
        averages = Averages(
            scenarios, find_rows(result, changed.within(means, values[0]), by), seed
        )
    method, figures = _figures(result, averages, kind, level)
    entries = _entries(structure_of(result), means, figures.shape[3:])
    index = _index(averages.rows, variable, values, kind, entries)
    if kind == "ratio" and category is None:
        _warn_if_transformed(structure_of(result), means.term)
    frame = pd.DataFrame(figures.reshape(len(_COLUMNS), -1).T, index, _COLUMNS)
    if frame.isna().any(axis=None):
        warn(f"Some contrasts are NaN: the mean of {means.term!r} is undefined, or no row counts.")
    elif np.all(frame["estimate"] == int(kind == "ratio")) and not frame["se"].any():
        warn(
            f"{variable!r} makes exactly no difference. The mean may ignore it, move only in "
            "steps, or read it only through effects that are fitted or set aside."
        )
    frame.attrs |= {"term": means.term, "kind": kind if values else "slope", "level": level}
    frame.attrs |= {"method": method, "effects": tuple(means.sources)}
    return frame


def _figures(result: Fitted, averages: Averages, kind: str, level: float) -> tuple[str, np.ndarray]:
    """The method, and an array (column, group, comparison, ...)."""
    if not isinstance(result, FitRecord):
        return "posterior", _from_draws(_changes(averages.of(result), kind), level)
    estimates = averages.of(result, draws=1)
    [changes] = _changes(estimates, kind)
    if (se := averages.standard_errors(result, estimates[0], of_logs=kind == "ratio")) is None:
        drawn = averages.of(with_uncertainty(result, DRAWS_OF_A_FIT, averages.seed))
        return "simulation", _from_draws(_changes(drawn, kind), level)
    reach = NormalDist().inv_cdf((1 + level) / 2) * se
    if kind == "ratio":
        return "delta", changes * np.stack([np.ones_like(se), se, np.exp(-reach), np.exp(reach)])
    return "delta", np.stack([changes, se, changes - reach, changes + reach])


def _changes(averages: np.ndarray, kind: str) -> np.ndarray:
    """From the first value to each other."""
    first, others = averages[:, :, :1], averages[:, :, 1:]
    if kind == "difference":
        return others - first
    if np.any(averages <= 0):
        raise ModelError(
            'A ratio needs positive means, but these can be 0 or less. Use kind="difference", or a '
            "family with a log link."
        )
    return others / first


def _warn_if_transformed(structure: Structure, term: str) -> None:
    function = structure.model.function
    if isinstance(function, Encoded) and function.outline.is_transformed:
        warn(
            f"This is a ratio of means of {term}, and not of the response on its own scale. For a "
            'log, exp of the contrast of kind="difference" is the ratio of geometric means. For a '
            'ratio of means, fit the response itself, with family="lognormal" or "gamma".'
        )


def _entries(structure: Structure, means: Means, shape: tuple[int, ...]) -> list[pd.DataFrame]:
    """The labels of a row's several means: its items, its classes, or both."""
    items = shape[:-1] if means.classes else shape
    frames = []
    if items:
        labels = _item_names(structure, means.term) or range(math.prod(items))
        frames.append(pd.DataFrame({means.term: labels}))
    if means.classes:
        frames.append(pd.DataFrame({"class" if items else means.term: means.classes}))
    return frames


def _item_names(structure: Structure, term: str) -> tuple[Hashable, ...]:
    """The names of the columns, if the term observes a data frame just as it was given."""
    slot = structure.slots.observations[term].value
    tables = [x for x in structure.columns_behind([slot]) if isinstance(x.value, Matrix)]
    if len(tables) != 1 or tables[0].shape != structure.sites[term].shape:
        return ()
    given = np.asarray(tables[0].array)
    is_unchanged = np.all((given == structure.evaluate(slot)) | np.isnan(given))
    return tables[0].value.columns if is_unchanged else ()


def _index(
    rows: Rows,
    variable: str,
    values: Sequence[Hashable] | None,
    kind: str,
    entries: list[pd.DataFrame],
) -> pd.Index:
    """By group, by comparison, and by class or entry if a row's mean has several."""
    sign = "/" if kind == "ratio" else "-"
    names = ["slope"] if values is None else [f"{x} {sign} {values[0]}" for x in values[1:]]
    frames = [rows.groups, pd.DataFrame({variable: names}), *entries]
    places = np.indices(list(map(len, frames))).reshape(len(frames), -1)
    parts = [f.iloc[own].reset_index(drop=True) for f, own in zip(frames, places, strict=True)]
    index = pd.MultiIndex.from_frame(pd.concat(parts, axis=1))
    return index if index.nlevels > 1 else index.get_level_values(0)


def _from_draws(changes: np.ndarray, level: float) -> np.ndarray:
    limits = np.quantile(changes, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return np.stack([changes.mean(axis=0), changes.std(axis=0, ddof=1), *limits])
