"""The mean response along one predictor, and contrasts."""

import datetime
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from probjax.assess import contrasts
from probjax.assess.means import Means, unordered_classes
from probjax.assess.row_unknowns import with_shared_unknowns_drawn
from probjax.fit.draws import has_uncertainty, with_uncertain_states, with_uncertainty
from probjax.fit.result import Fit
from probjax.modeling.columns import Column, Path, nested
from probjax.modeling.data import Matrix
from probjax.modeling.encoded import Encoded
from probjax.modeling.groups import Groups
from probjax.modeling.identity import Fitted, structure_of
from probjax.modeling.prediction.effects import Source
from probjax.modeling.prediction.inputs import column_of, columns_read
from probjax.modeling.prediction.pointwise import observed_term, rows_of
from probjax.modeling.prediction.predict import rerun
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.structure import Structure
from probjax.plot.canvas import COLORS, MAIN, MUTED, legend, literal, new_axes
from probjax.plot.draws import labelled_rows
from probjax.results.posterior import Posterior
from probjax.runtime.arrays import pick_columns
from probjax.runtime.errors import ModelError, require_known, require_level
from probjax.runtime.placement import placed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWS = 1000
_POINTS = 100
_MOST_CONTRASTS = 400


@placed
def curve(
    result: Posterior | Fit,
    x: str,
    term: str | None = None,
    *,
    level: float = 0.95,
    ax: "Axes | None" = None,
    **held: Any,
) -> "Axes":
    """Plot the mean response along one predictor, with the other predictors held fixed.

    One band is the interval for that mean, and the other is for a new observation. Of the data,
    only the rows in the groups that are held are shown. Classes that have no order get a curve
    each, of their probability.

    For a formula, the curve is that of a typical group, whose effects are zero, and a new
    observation is from a new group. Hold the factor at a label to see that group instead.

    Args:
        result: A posterior or a fit. A fit with no standard errors gets no band for the mean.
        x: The predictor: an argument of the model, a column of one, or a column of a formula's
            table.
        term: The name of the observed term, if the model has several.
        level: The probability within each band.
        ax: The axes to draw on; by default those of a new figure.
        held: Values of other predictors, by name. By default each is at its median or its commonest
            label. If a name is one of this function's own, use a dict: `held={"level": 1}`.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        ModelError: If a name is unknown, `x` holds labels or dates, or the response does not have
            one value for each of `x`.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> ax = pj.plot.curve(pj.sample(model), "x")
    """
    structure, name = structure_of(result), observed_term(result, term)
    level = require_level(level)
    column = _numbers_along(structure, name, x)
    grid = np.linspace(np.nanmin(column), np.nanmax(column), _POINTS)
    grid = np.unique(grid.astype(column.dtype))
    value, weights, censored, _ = rows_of(result, [name])[name]
    if value is None or value.shape != column.shape or column.ndim != 1:
        raise ModelError(f"A curve needs one value of {name!r} for each value of {x!r}.")
    if isinstance(held.get("held"), Mapping):
        held |= held.pop("held")
    rows = _rows_along(structure, name, grid, held | {x: grid}, weights)
    classes = unordered_classes(structure, name)
    means = Means(
        name, rows.table, dict.fromkeys(rows.effects, Source(at_mean=True)), None, classes
    )

    ax, uncertain = new_axes(ax), _with_uncertainty(result)
    tails = [(1 - level) / 2, (1 + level) / 2]
    if not classes:
        limits = np.quantile(_new_rows(uncertain or result, name, rows), tails, axis=0)
        label = f"{level:.0%} of new rows"
        ax.fill_between(grid, *limits, alpha=0.15, label=label, color=MAIN, linewidth=0)
    drawn = np.atleast_3d(means.draws(uncertain or result, rows.keywords, draws=_DRAWS))
    # A fit's curve is that of its estimates.
    is_fit = uncertain is not result
    fitted = means.draws(with_shared_unknowns_drawn(result), rows.keywords) if is_fit else drawn
    centres = np.atleast_3d(fitted).mean(axis=0)
    for number, color in zip(range(len(classes) or 1), itertools.cycle(COLORS)):
        if uncertain:
            limits = np.quantile(drawn[..., number], tails, axis=0)
            label = "" if classes else f"{level:.0%} interval of the mean"
            ax.fill_between(grid, *limits, alpha=0.4, label=label, color=color, linewidth=0)
        ax.plot(
            grid, centres[:, number], color=color, label=literal(classes[number]) if classes else ""
        )
    if not classes:
        shown = (weights > 0) & rows.shown
        label = "observed"
        if structure.slots.observations[name].upper is not None:  # An interval has no one point.
            shown &= ~censored
            label = "observed exactly"
        ax.plot(column[shown], value[shown], ".", color="black", markersize=4, label=label)
    ax.locator_params("x", integer=not np.any(column % 1 > 0))
    ylabel = f"probability of each {name}" if classes else name
    ax.set(xlabel=literal(x), ylabel=literal(ylabel), title=literal(", ".join(rows.notes)))
    legend(ax)
    return ax


def contrast(
    table: pd.DataFrame | Posterior | Fit, *args: Any, ax: "Axes | None" = None, **options: Any
) -> "Axes":
    """Plot each contrast with its interval, beside the line of no effect.

    Args:
        table: What `pj.contrast` returns. Or a posterior or a fit, which is then passed to it.
        args: With a posterior or a fit, the variable and any values for `pj.contrast`.
        ax: The axes to draw on; by default those of a new figure.
        options: With a posterior or a fit, the other arguments of `pj.contrast`.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If a table comes with arguments for `pj.contrast`.
        ValueError: If there are more than 400 contrasts.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> ax = pj.plot.contrast(pj.sample(model), "x", [2, 6])
    """
    if not isinstance(table, pd.DataFrame):
        table = contrasts.contrast(table, *args, **options)
    elif args or options:
        raise TypeError("A table of contrasts takes no other argument than ax=.")
    columns = ["estimate", "lower", "upper"]
    pick_columns(table, columns, "A table for this plot is from pj.contrast. This")
    if not 0 < len(table) <= _MOST_CONTRASTS:
        raise ValueError(f"This plot shows 1 to {_MOST_CONTRASTS} contrasts, not {len(table):,}.")
    levels = [table.index.get_level_values(number) for number in range(table.index.nlevels)]
    # What all the rows share goes in the title.
    varying = [own for own in levels if own.nunique() > 1] or levels
    shared = [own for own in levels if own.nunique() == 1 and varying is not levels]
    ax = labelled_rows([", ".join(map(str, row)) for row in zip(*varying, strict=True)], ax)
    kind, level = table.attrs.get("kind", "contrast"), table.attrs.get("level")
    if "kind" in table.attrs:
        ax.axvline(int(kind == "ratio"), color=MUTED, linewidth=0.8)
    ax.hlines(range(len(table)), table["lower"], table["upper"], color=MAIN)
    ax.plot(table["estimate"], range(len(table)), "o", color=MAIN)
    what = f"{kind} of the mean of {table.attrs['term']}" if "term" in table.attrs else kind
    ax.set(
        xlabel=literal(what + (f", with {level:.0%} interval" if level else "")),
        ylabel=literal(", ".join(str(own.name) for own in varying)),
        title=literal(", ".join(f"{own.name}: {own[0]}" for own in shared)),
    )
    return ax


class _Rows(NamedTuple):
    """The rows along a curve.

    Attributes:
        keywords: The `table` again, so that an observed term that is a predictor is not redrawn.
        shown: The fitted rows that have the labels held.
        notes: Those labels, in words.
        effects: The group effects that are set aside.
    """

    table: dict[str, Any]
    keywords: dict[str, Any]
    shown: np.ndarray | bool
    notes: list[str]
    effects: list[str]


def _rows_along(
    structure: Structure, term: str, grid: np.ndarray, held: dict[str, Any], weights: np.ndarray
) -> _Rows:
    function, axes = structure.model.function, structure.axes
    groupings: dict[Column, Column | None]
    effects: list[str] = []
    pooled: set[str] = set()  # The columns that do nothing but label those effects.
    if isinstance(function, Encoded):
        columns = columns_read(structure, structure.slots.observations[term].distribution)
        groupings, outline = dict.fromkeys(columns), function.outline
        pooled = outline.only_labelling(outline.factors) - held.keys()
        effects = [name for name, key in outline.factors.items() if outline.reads[key] & pooled]
    else:
        rows = axes.graph.of(structure.slot(term))[0]
        columns = [own for own in structure.columns if axes.of(own)[:1] == (rows,)]
        groupings = {own: axes.grouping_of(own) for own in columns}
    held, notes = dict(held), []
    shown: np.ndarray | bool = True
    data: dict[Path, Any] = {}
    for own in sorted(columns, key=lambda own: groupings[own] is not None):
        path, key = own.path, own.path[-1]
        among = _rows_of_held_group(groupings[own], data)
        fitted = own.holding(own.array[among])
        if isinstance(fitted, Groups):
            is_dates = isinstance(fitted.labels[0], datetime.date | pd.Period)
            typical = _median if is_dates else _commonest
            label = held.pop(key, fitted.labels[typical(fitted.codes, weights[among])])
            data[path] = [label] * len(grid)
            if key not in pooled and not is_dates:
                shown = shown & (own.value == label if label in fitted.labels else False)
            notes.append(f"a typical {key}" if key in pooled else f"{key} = {label}")
        elif isinstance(fitted, Matrix):
            medians = zip(fitted.columns, _median(fitted.values, weights[among]), strict=True)
            data[path] = {c: np.broadcast_to(held.pop(c, at), grid.shape) for c, at in medians}
        else:
            at = held.pop(key, _median(fitted, weights[among]))
            data[path] = np.broadcast_to(at, (len(grid), *fitted.shape[1:]))
            if fitted.dtype == bool and fitted.ndim == 1 and not np.ndim(at):
                shown = shown & (own.array == at)
                notes.append(f"{key} = {at}")
    table = nested(data)
    return _Rows(table, table | held, shown, notes, effects)


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the rows. It is one of the values, as a count or an index must be."""
    kept = (weights > 0) & ~np.isnan(values).reshape(len(values), -1).any(axis=1)
    numbers = values[kept].astype(float)
    median = np.quantile(numbers, 0.5, axis=0, weights=weights[kept], method="inverted_cdf")
    return median.astype(values.dtype)


def _commonest(codes: np.ndarray, weights: np.ndarray) -> np.intp:
    return np.bincount(codes, weights).argmax()


def _numbers_along(structure: Structure, term: str, x: str) -> np.ndarray:
    column = column_of(structure, x)
    if isinstance(column, Groups):
        raise ModelError(
            f"{x!r} holds labels or dates, so it has no curve. Use pj.plot.contrast(result, "
            f"{x!r}), or for a process at dates pj.plot.process."
        )
    if isinstance(structure.model.function, Encoded):
        read = columns_read(structure, structure.slots.observations[term].distribution)
        require_known([x], (own.name for own in read), "x, which must be a predictor,")
    column = np.asarray(column)
    return column.astype(int) if column.dtype == bool else column


def _new_rows(result: Fitted, term: str, rows: _Rows) -> np.ndarray:
    fresh = dict.fromkeys(rows.effects, Source())
    drawn = rerun(result, Draw.value, [term], rows.table, rows.keywords, redraw=True, effects=fresh)
    return drawn[term].astype(float)


def _rows_of_held_group(grouping: Column | None, data: Mapping[Path, Any]) -> Any:
    """A predictor with one value for each group is held at that of the group shown."""
    if grouping is None or grouping.path not in data:
        return slice(None)
    label = data[grouping.path][0]
    return grouping.value == label if label in grouping.value.labels else slice(None)


def _with_uncertainty(result: Fitted) -> Fitted | None:
    """A posterior, or a fit's normal approximation to one, if it has one."""
    if not isinstance(result, Fit):
        return result
    if has_uncertainty(result):
        return with_uncertainty(result, _DRAWS, 0)
    drawn = with_uncertain_states(result, _DRAWS, 0)
    return None if drawn is result else drawn
