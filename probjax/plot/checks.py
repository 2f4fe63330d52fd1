"""Pictures of how well a model fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probjax.assess.comparison import compare
from probjax.fit.draws import with_uncertain_processes
from probjax.fit.result import Fit
from probjax.modeling.columns import Column, Path, nested
from probjax.modeling.data import Matrix
from probjax.modeling.groups import Groups
from probjax.modeling.identity import StandIn, origin_of, structure_of
from probjax.modeling.prediction.pointwise import column_of, observed_term, rows_of
from probjax.modeling.prediction.predict import expectation, rerun
from probjax.modeling.prediction.replay import Draw
from probjax.plot.canvas import ALERT, MAIN, MUTED, legend, literal, new_axes
from probjax.plot.draws import labelled_rows, panels
from probjax.runtime.errors import ModelError, require_known, require_level

_DRAWS = 1000


def predictive_check(check: Any, *, ax: Any = None) -> Any:
    """The replicates of a statistic, and its observed value; for a vector, entry by entry."""
    ax, replicated = new_axes(ax), check.replicated.reshape(len(check.replicated), -1)
    label = literal(f"{check.statistic} of {check.term}")
    if replicated.shape[1] > 1:
        entries = range(replicated.shape[1])
        limits = np.quantile(replicated, [0.025, 0.975], axis=0)
        ax.vlines(entries, *limits, linewidth=6, alpha=0.5, color=MAIN, label="95% of replicates")
        ax.plot(entries, np.ravel(check.observed), "o", color=ALERT, label="observed")
        ax.locator_params("x", integer=True)
        ax.set(xlabel="entry", ylabel=label)
    else:
        counts = np.ptp(replicated) < 60 and not np.any(replicated % 1)
        bins = np.arange(replicated.min() - 0.5, replicated.max() + 1) if counts else 40
        ax.hist(replicated, bins, alpha=0.6, color=MAIN, label="replicated")
        ax.axvline(check.observed, color=ALERT, label=f"observed (p = {check.p_value.item():.2g})")
        ax.set(xlabel=label, ylabel="draws")
    legend(ax)
    return ax


def curve(
    result: Any,
    x: str,
    term: str | None = None,
    *,
    level: float = 0.95,
    ax: Any = None,
    **held: Any,
) -> Any:
    """The mean response along the argument `x`, with bands for that mean and for a new row.

    Other arguments are `held` at the values given, or else at their median or commonest label.
    Only the data of the groups held are shown.
    """
    structure = structure_of(result)
    column = np.asarray(column_of(result, x))
    column = column.astype(int) if column.dtype == bool else column
    name, tails = observed_term(result, term), [(1 - require_level(level)) / 2, (1 + level) / 2]
    grid = np.unique(np.linspace(np.nanmin(column), np.nanmax(column), 100).astype(column.dtype))
    value, weights, *_ = rows_of(result, [name])[name]
    if value is None or value.shape != column.shape or column.ndim != 1:
        raise ModelError(f"A curve needs one value of {name!r} for each value of {x!r}.")
    held, shown, notes = held | {x: grid}, weights > 0, []
    data: dict[Any, Any] = {}
    graph = structure.axes.graph
    rows = graph.of(structure.slot(name))[0]
    columns = [own for own in structure.columns if structure.axes.of(own)[:1] == (rows,)]
    groupings = {own: structure.axes.grouping_of(own) for own in columns}
    for own in sorted(columns, key=lambda own: groupings[own] is not None):
        path, key = own.path, own.path[-1]
        fitted = own.holding(own.array[_rows_of_held_group(groupings[own], data)])
        if isinstance(fitted, Groups):
            label = held.pop(key, fitted.labels[np.bincount(fitted.codes).argmax()])
            data[path] = [label] * len(grid)
            shown &= own.value == label if label in fitted.labels else False
            notes.append(f"{key} = {label}")
        elif isinstance(fitted, Matrix):
            typical = {
                c: held.pop(c, np.median(fitted.values[:, j])) for j, c in enumerate(fitted.columns)
            }
            data[path] = {c: np.broadcast_to(at, grid.shape) for c, at in typical.items()}
        else:
            at = held.pop(key, np.sort(fitted, axis=0)[np.sum(fitted == fitted, axis=0).min() // 2])
            data[path] = np.broadcast_to(at, (len(grid), *fitted.shape[1:]))
    table = nested(data)
    keywords = table | held  # So that an observed term that is also a predictor is not redrawn.

    ax, uncertain = new_axes(ax), _with_uncertainty(result)
    new_rows = rerun(uncertain or result, Draw.value, [name], table, keywords, redraw=True)
    limits = np.quantile(new_rows[name].astype(float), tails, axis=0)
    band = {"color": MAIN, "linewidth": 0}
    ax.fill_between(grid, *limits, alpha=0.15, label=f"{level:.0%} of new rows", **band)
    means = rerun(uncertain or result, expectation, [name], table, keywords, _DRAWS)[name]
    if uncertain:
        limits = np.quantile(means, tails, axis=0)
        ax.fill_between(grid, *limits, alpha=0.4, label=f"{level:.0%} interval of the mean", **band)
        if uncertain is not result:  # A fit's curve is that of its estimates.
            means = rerun(result, expectation, [name], table, keywords)[name]
    ax.plot(grid, means.mean(axis=0), color=MAIN)
    ax.plot(column[shown], value[shown], ".", color="black", markersize=4, label="observed")
    ax.locator_params("x", integer=not np.any(column % 1 > 0))
    ax.set(xlabel=literal(x), ylabel=literal(name), title=literal(", ".join(notes)))
    legend(ax)
    return ax


def _rows_of_held_group(grouping: Column | None, data: Mapping[Path, Any]) -> Any:
    """A predictor with one value for each group is held at that of the group shown."""
    if grouping is None or grouping.path not in data:
        return slice(None)
    label = data[grouping.path][0]
    return grouping.value == label if label in grouping.value.labels else slice(None)


def residuals(result: Any, term: str | None = None, *, x: str | None = None, ax: Any = None) -> Any:
    """Observed less fitted means, against those means or the argument `x`."""
    if hasattr(result, "sigma"):  # A regression or a spline from pj.learn.
        name, value, rows = "y", result.y, result._inputs.restore(result.X)
        fitted, kept = result.predict(rows), np.ones(len(rows), bool)
        require_known([] if x is None else [x], result.columns, "x")
        along = fitted if x is None else rows[:, result.columns.index(x)]
    else:
        name = observed_term(result, term)
        value, weights, *_ = rows_of(result, [name])[name]
        fitted, kept = (
            rerun(result, expectation, [name], draws=_DRAWS)[name].mean(axis=0),
            weights > 0,
        )
        along = fitted if x is None else np.asarray(column_of(result, x))
    ax = new_axes(ax)
    ax.axhline(0, color=MUTED, linewidth=0.8)
    ax.plot(along[kept], (value - fitted)[kept], ".", color=MAIN, alpha=0.7)
    ax.set(xlabel=literal(x or f"fitted {name}"), ylabel="observed − fitted")
    return ax


def profile(fit: Fit, name: str, *, level: float = 0.95, ax: Any = None) -> Any:
    """A scalar's profile likelihood, and the height above which its interval lies."""
    from scipy import special

    table, ax = fit.profile(name, level=1 - (1 - require_level(level)) / 5), new_axes(ax)
    ax.plot(table["value"], -table["deviance"] / 2, color=MAIN)
    height = -special.chdtri(1, 1 - level) / 2
    ax.axhline(height, color=ALERT, linestyle="--", label=f"{level:.0%} interval")
    ax.set(xlabel=literal(name), ylabel="log likelihood, less its maximum")
    legend(ax)
    return ax


def comparison(table: Any, *, ax: Any = None) -> Any:
    """What `pj.compare` returns or takes: each model's distance from the best."""
    table = compare(table) if isinstance(table, Mapping) else table
    ax = labelled_rows(table.index, ax)
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.errorbar(
        table["elpd_diff"], range(len(table)), xerr=2 * table["se_diff"], fmt="o", color=MAIN
    )
    ax.set_xlabel("elpd less the best model's, ± 2 standard errors")
    return ax


def calibration(result: Any) -> np.ndarray:
    """The ranks of the true values, for the (at most) 12 scalars whose ranks are least even."""
    from scipy import stats

    axes, worst = [], np.sort(np.argsort(result.p_values)[:12])
    for ax, ranks in panels({result.names[j]: result.ranks[:, j] for j in worst}):
        ax.axhspan(*stats.binom.interval(0.99, len(ranks), 0.1), color="0.9")
        ax.hist((ranks + 0.5) / (result.draws + 1), 10, range=(0, 1), alpha=0.7)
        ax.set(xlabel="rank of the true value", ylabel="simulations")
        axes.append(ax)
    return np.array(axes)


def learning_curves(trained: Any, metric: str = "loss", *, ax: Any = None) -> Any:
    """A trained network's `metric` by epoch, on its training and validation data."""
    trained, ax = getattr(trained, "trained", trained), new_axes(ax)
    lines = {"training": metric, "validation": f"validation_{metric}"}
    lines = {label: column for label, column in lines.items() if column in trained.history}
    if not lines:
        raise ValueError(f"The history has no {metric!r}, only {', '.join(trained.history)}.")
    for label, column in lines.items():
        ax.plot(trained.history[column], label=label)
    ax.axvline(trained.epoch, color=MUTED, linestyle=":", label="epoch kept")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="epoch", ylabel=literal(metric))
    legend(ax)
    return ax


def _with_uncertainty(result: Any) -> Any:
    """A posterior, or a fit's normal approximation to one, if it has one."""
    if not isinstance(result, Fit):
        return result
    if (drawn := with_uncertain_processes(result, _DRAWS, 0)) is not result:
        return drawn
    if result.problems or result.settings["integrate"] or result._root is None:
        return None
    return StandIn(result.model, result.draws(_DRAWS), origin_of(result))
