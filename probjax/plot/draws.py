"""Plots of draws and estimates."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probjax.fit.bootstrap_result import Bootstrap
from probjax.fit.result import Fit
from probjax.learn.design import Linear
from probjax.modeling.layout import Quantity, select, selected_names
from probjax.plot.canvas import (
    ALERT,
    MAIN,
    MUTED,
    legend,
    literal,
    new_axes,
    new_grid,
    require_kind,
)
from probjax.results.posterior import Posterior
from probjax.runtime.arrays import UserArray, as_numbers, unmasked
from probjax.runtime.errors import DataError, require_known, require_level

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Names = str | Sequence[str] | None
Estimates = Posterior | Fit | Bootstrap | Linear

# How many scalars each kind of plot shows by default.
MOST_PANELS = 12
_MOST_PAIRED = 5
_MOST_LINES = 100
_NAMED_PER_DEFAULT = 4  # A user who names the scalars may have this many times more.


def trace(post: Posterior, names: Names = None) -> np.ndarray:
    """Plot each chain's draws in order, with a tick at each divergence.

    Chains that have mixed overlap, and show no trend.

    Args:
        post: A posterior.
        names: A name or a list of names: whole quantities, or rows of the summary such as
            `"coef[x]"`. By default at most 12 scalars are shown, with the smallest quantities first
            if there are more. You may name up to 48.

    Returns:
        A flat array of Matplotlib axes, one for each scalar.

    Raises:
        TypeError: If `post` is not a posterior.
        ModelError: If a name is unknown.
        ValueError: If too many scalars are named.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> pj.plot.trace(pj.sample(model), ["coef[x]", "sigma"]).shape
        (2,)
    """
    axes = []
    for ax, draws in panels(_draws(post, names, MOST_PANELS)):
        divergent = np.nonzero(post.stats["divergent"])[1]
        ax.plot(draws.T, linewidth=0.4, alpha=0.8)
        ax.plot(divergent, 0 * divergent, "|", color=ALERT, transform=ax.get_xaxis_transform())
        ax.set_xlabel("draw")
        axes.append(ax)
    return np.array(axes)


def ranks(post: Posterior, names: Names = None) -> np.ndarray:
    """Plot a histogram, for each chain, of where its draws rank among those of all the chains.

    If the chains agree, every histogram is flat.

    Args:
        post: A posterior.
        names: A name or a list of names: whole quantities, or rows of the summary such as
            `"coef[x]"`. By default at most 12 scalars are shown, with the smallest quantities first
            if there are more. You may name up to 48.

    Returns:
        A flat array of Matplotlib axes, one for each scalar.

    Raises:
        TypeError: If `post` is not a posterior.
        ModelError: If a name is unknown.
        ValueError: If too many scalars are named.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> axes = pj.plot.ranks(pj.sample(model), "sigma")
    """
    axes = []
    for ax, draws in panels(_draws(post, names, MOST_PANELS)):
        shares = pd.Series(draws.ravel()).rank(pct=True).to_numpy().reshape(draws.shape)
        counts = np.array([np.histogram(row, 20, (0, 1))[0] for row in shares])
        heights = 0.85 * counts / counts.max()
        for chain, row in enumerate(heights):
            ax.bar(np.arange(20) / 20, row, 0.05, chain, align="edge")
            ax.axhline(chain + row.mean(), color="black", linewidth=0.6)
        ax.set(xlabel="rank", ylabel="chain", yticks=range(len(draws)))
        axes.append(ax)
    return np.array(axes)


def marginals(post: Posterior, names: Names = None, *, level: float = 0.95) -> np.ndarray:
    """Plot a histogram of each scalar's draws, with its median and its equal-tailed interval.

    Args:
        post: A posterior.
        names: A name or a list of names: whole quantities, or rows of the summary such as
            `"coef[x]"`. By default at most 12 scalars are shown, with the smallest quantities first
            if there are more. You may name up to 48.
        level: The probability that each interval covers.

    Returns:
        A flat array of Matplotlib axes, one for each scalar.

    Raises:
        TypeError: If `post` is not a posterior.
        ModelError: If a name is unknown.
        ValueError: If too many scalars are named.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> axes = pj.plot.marginals(pj.sample(model), "coef", level=0.9)
    """
    level = require_level(level)
    axes = []
    for ax, draws in panels(_draws(post, names, MOST_PANELS)):
        ax.hist(draws.ravel(), 40, density=True, alpha=0.6)
        low, median, high = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2])
        ax.plot([low, median, high], [0, 0, 0], "k-o", markevery=[1], linewidth=3, clip_on=False)
        ax.set(xlabel=f"{median:.3g} ({level:.0%}: {low:.3g} to {high:.3g})", ylabel="density")
        axes.append(ax)
    return np.array(axes)


def pairs(post: Posterior, names: Names = None) -> np.ndarray:
    """Plot the draws of each scalar against those of each other, with divergent draws marked.

    Args:
        post: A posterior.
        names: A name or a list of names: whole quantities, or rows of the summary such as
            `"coef[x]"`. By default at most 5 scalars are shown, with the smallest quantities first
            if there are more. You may name up to 20.

    Returns:
        A square array of Matplotlib axes. The diagonal has histograms, and those above it are
            hidden.

    Raises:
        TypeError: If `post` is not a posterior.
        ModelError: If a name is unknown.
        ValueError: If too many scalars are named.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> pj.plot.pairs(pj.sample(model), "coef").shape
        (2, 2)
    """
    chosen = {name: draws.ravel() for name, draws in _draws(post, names, _MOST_PAIRED).items()}
    axes = new_grid(len(chosen), len(chosen), (1.9, 1.9), sharex="col")
    divergent = post.stats["divergent"].ravel().astype(bool)
    for i, (row, y) in enumerate(chosen.items()):
        for j, x in enumerate(chosen.values()):
            axes[i, j].set_visible(j <= i)
            if j < i:
                axes[i, j].plot(x, y, ".", markersize=2, alpha=0.25, rasterized=True)
                axes[i, j].plot(x[divergent], y[divergent], "x", color=ALERT, label="divergent")
                axes[i, j].tick_params(labelleft=j == 0)
        axes[i, i].hist(y, 30, alpha=0.6)
        axes[i, i].set_yticks([])
        axes[i, 0].set_ylabel(literal(row))
        axes[-1, i].set_xlabel(literal(row))
    if divergent.any() and len(chosen) > 1:
        legend(axes[-1, 0])
    return axes


def forest(
    result: Estimates, names: Names = None, *, level: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """Plot estimates with their intervals, one to a line.

    Args:
        result: A posterior, a fit, a bootstrap, or a linear or logistic regression from `pj.learn`.
        names: A name or a list of names: whole quantities, or rows of the summary such as
            `"coef[x]"`. By default at most 100 scalars are shown, and you may name up to 400.
        level: The probability that each interval covers.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        ModelError: If a name is unknown.
        ValueError: If the result has no intervals, as a penalised regression has none, or too many
            scalars are named.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> ax = pj.plot.forest(pj.sample(model), "coef")
    """
    _require_estimates(result)
    table = result.summary(level).loc[_rows(result, names, _MOST_LINES)]
    if "lower" not in table:
        raise ValueError("This result has no intervals to draw. Sample its .model for some.")
    ax = labelled_rows(table.index, ax)
    ax.hlines(range(len(table)), table["lower"], table["upper"], color=MAIN)
    ax.plot(table.iloc[:, 0].to_numpy(), range(len(table)), "o", color=MAIN, markersize=4)
    ax.set_xlabel(f"{table.columns[0]} and {level:.0%} interval")
    return ax


def shrinkage(
    result: Estimates,
    name: str,
    unpooled: Estimates | UserArray,
    *,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot each group's partially pooled estimate and interval beside its unpooled estimate.

    The groups are sorted by their unpooled estimates. A line marks the mean of the pooled ones.

    Args:
        result: A posterior or a fit.
        name: Its quantity that has an entry for each group.
        unpooled: Another result with the same quantity, or a value for each group. A Series, a dict
            or a data frame is matched by label, and anything else is taken in the labels' order. A
            missing value is not drawn.
        level: The probability that each interval covers.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ModelError: If `name` is unknown, or `unpooled` lacks one of its labels.
        DataError: If `unpooled` has no labels, and the wrong number of values.

    Examples:
        >>> @pj.model
        ... def schools(m, y):
        ...     effect = m.param("effect", pj.Normal(0, 1), shape=3)
        ...     m.observe("y", pj.Normal(effect, 1), y)
        >>> y = np.array([-2.0, 0.5, 3.0])
        >>> ax = pj.plot.shrinkage(pj.fit_map(schools(y)), "effect", unpooled=y)
    """
    _require_estimates(result)
    rows = _rows(result, name, _MOST_LINES)
    if hasattr(unpooled, "summary"):
        unpooled = unpooled.summary().iloc[:, 0]
    elif isinstance(unpooled, pd.DataFrame | pd.Series | Mapping):
        unpooled = _by_row(select(_quantities(result), name)[0].quantity, unpooled)
    else:
        values = np.ravel(unmasked(unpooled))
        if len(values) != len(rows):
            raise DataError(f"unpooled has {len(values)} values, but {name!r} has {len(rows)}.")
        unpooled = dict(zip(rows, values, strict=True))
    require_known(rows, unpooled.keys(), "The pooled result")
    own = as_numbers([unpooled[row] for row in rows], "unpooled").astype(float)
    order = np.argsort(-own, kind="stable")  # Groups with no estimate of their own come last.
    rows = [rows[place] for place in order]
    ax = forest(result, rows, level=level, ax=ax)
    ax.lines[-1].set_label("pooled")
    ax.plot(own[order], range(len(rows)), "o", color=ALERT, fillstyle="none", label="unpooled")
    ax.axvline(result.summary().loc[rows].iloc[:, 0].mean(), color=MUTED, linewidth=0.6)
    legend(ax)
    return ax


def _by_row(quantity: Quantity, values: Any) -> dict[str, Any]:
    """Labelled values, by the rows of a summary. A last axis of one label need not be named."""
    values = values.stack() if isinstance(values, pd.DataFrame) else values
    labels = quantity.axis_labels
    rows = {}
    for key, value in values.items():
        cell = key if isinstance(key, tuple) else (key,)
        if len(cell) == len(labels) - 1 and len(labels[-1]) == 1:
            cell += labels[-1]
        rows[f"{quantity.name}[{','.join(map(str, cell))}]"] = value
    return rows


def panels(items: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """Axes for each item, titled with its name, three to a row."""
    axes = new_grid(math.ceil(len(items) / 3), min(3, len(items))).ravel()
    for ax, name in zip(axes, items, strict=False):
        ax.set_title(literal(name), fontsize="medium")
    for ax in axes[len(items) :]:
        ax.remove()
    return list(zip(axes, items.values(), strict=False))


def labelled_rows(labels: Sequence[object], ax: "Axes | None") -> "Axes":
    """Axes with a line for each label, the first at the top."""
    ax = new_axes(ax, (5.5, 0.9 + 0.22 * len(labels)))
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def _require_estimates(result: object) -> None:
    require_kind(result, Estimates, "a posterior, a fit, a bootstrap or a regression")


def _quantities(result: Estimates) -> tuple[Quantity, ...]:
    if hasattr(result, "_quantities"):
        return result._quantities
    return tuple(Quantity(name, (), None) for name in result.summary().index)


def _rows(result: Estimates, names: Names, most: int) -> list[str]:
    """The rows of the summary that the names stand for; with no names, at most `most`."""
    selections = select(_quantities(result), names)
    if names is None:
        if sum(selection.quantity.size for selection in selections) > most:
            selections.sort(key=lambda selection: selection.quantity.size)
        return selected_names(selections)[:most]
    chosen = selected_names(selections)
    limit = _NAMED_PER_DEFAULT * most
    if not 0 < len(chosen) <= limit:
        raise ValueError(f"This plot shows 1 to {limit} scalars, but names has {len(chosen)}.")
    return chosen


def _draws(post: Posterior, names: Names, most: int) -> dict[str, np.ndarray]:
    require_kind(post, Posterior, "the draws of pj.sample")
    return {row: post[row].astype(float) for row in _rows(post, names, most)}
