"""The plot of a fitted process."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jax import Array

from probjax.fit.draws import with_uncertain_states, with_uncertainty
from probjax.fit.result import Fit
from probjax.modeling.groups import groups
from probjax.modeling.identity import Fitted, structure_of
from probjax.modeling.labels import UNSEEN, Labels, places_of
from probjax.modeling.prediction.predict import rerun
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.structure import Structure
from probjax.plot.canvas import COLORS, MAIN, MUTED, legend, literal, new_axes
from probjax.processes.base import Points
from probjax.processes.chains import Markov
from probjax.processes.coordinates import Measured, measure
from probjax.processes.dates import as_timestamp
from probjax.processes.spline import SplineAboutLine
from probjax.results.posterior import Posterior
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError, ModelError, list_some, require_known, require_level
from probjax.runtime.placement import placed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWS = 500
_SMOOTH_POINTS = 200
_MOST_POINTS = 2000  # Of a longer series, this many are drawn, evenly spread.
_MOST_NAMED_AREAS = 40


@placed
def process(
    result: Posterior | Fit,
    name: str,
    at: UserArray = None,
    *,
    by: Hashable = None,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a process's mean and band over its fitted points, and its forecast at any others.

    The band is that of the process itself, without a response's noise. For a spatial process it
    draws each area's interval, in order of size.

    Args:
        result: A posterior or a fit. A fit's band takes the other parameters as known, but that of
            a formula's spline allows for them all, since its slope is among them.
        name: The name that was given to `m.process`.
        at: More points, such as future dates. Those after the fitted ones are the forecast.
        by: For a process declared with `by=`, the label of the copy to draw. By default all are
            drawn, if there are at most 8 curves.
        level: The probability within the band.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ModelError: If `name` is unknown, the process is a function of several columns, or it has no
            copies and `by` is given.
        DataError: If `by` is unknown, or is needed to choose among many copies.

    Examples:
        >>> @pj.model
        ... def walk(m, year, y):
        ...     level = m.process("level", pj.RandomWalk(1.0), at=year)
        ...     m.observe("y", pj.Normal(level, 0.5), y)
        >>> fit = pj.fit_map(walk([2021, 2022, 2023, 2024], [1.0, 1.8, 1.5, 2.6]))
        >>> ax = pj.plot.process(fit, "level", at=[2025, 2026])
    """
    structure = structure_of(result)
    require_known([name], structure.placings, "name")
    tails = [(1 - require_level(level)) / 2, (1 + level) / 2]
    domain = structure.placings[name].domain
    fitted = _fitted_points(structure, name)
    labels = (*fitted, *(() if at is None else groups(_as_column(at), name="at").labels))
    copies = _copies(structure, name, by)
    points = Points(np.arange(len(labels)), labels, name)
    draws = _draws(result, points, list(copies))
    summaries = [np.stack([own.mean(axis=0), *np.quantile(own, tails, axis=0)]) for own in draws]
    ax = new_axes(ax)
    if isinstance(domain, Measured):
        x = measure(points, domain.calendar)
        shown = x if domain.calendar is None else as_dates(labels)
        for color, summary, title in zip(COLORS, summaries, copies.values(), strict=False):
            style = {"color": color, "label": title or f"mean and {level:.0%} band"}
            _draw_curve(ax, x, shown, summary, x[: len(fitted)].max(), style, bool(title))
        legend(ax)
    else:
        _draw_areas(ax, labels, summaries[0])
    columns = structure.columns_behind(structure.slots.inspection.processes[name].at)
    ax.set(xlabel=literal(", ".join(sorted(c.name for c in columns))), ylabel=literal(name))
    return ax


def _as_column(at: UserArray) -> UserArray:
    return [at] if pd.api.types.is_scalar(at) else list(at) if isinstance(at, range) else at


def as_dates(labels: Labels) -> np.ndarray:
    """On the clock of the first one's time zone."""
    dates = list(map(as_timestamp, labels))
    if zone := dates[0].tz:
        dates = [date.tz_convert(zone).tz_localize(None) for date in dates]
    return pd.DatetimeIndex(dates).to_numpy()


def _fitted_points(structure: Structure, name: str) -> Labels:
    """Those at which to draw the fitted part."""
    placing, reading = structure.placings[name], structure.slots.inspection.processes[name]
    domain = placing.domain
    if not isinstance(domain, Measured):
        return domain.labels or ()
    at = Points(structure.evaluate(reading.at), placing.labels, name)
    if at.values.ndim > 1:
        raise ModelError(
            f"{name!r} is a function of several columns, so it has no curve. Report it with "
            "m.derive, and predict that on a grid."
        )
    x = measure(at, domain.calendar)
    if domain.calendar is None and not isinstance(reading.process, Markov):
        return tuple(np.linspace(x.min(), x.max(), _SMOOTH_POINTS).tolist())
    rows = np.unique(x, return_index=True)[1]
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _MOST_POINTS).round().astype(int))]
    return tuple(x[rows].tolist() if at.labels is None else (at.labels[i] for i in at.values[rows]))


def _copies(structure: Structure, name: str, by: Hashable) -> dict[int | None, str]:
    """The numbers of those to draw, with their legends."""
    if structure.slots.inspection.processes[name].copy is None:
        if by is not None:
            raise ModelError(f"{name!r} was declared without by=, so it has no copies.")
        return {None: ""}
    labels = structure.sites[name].dimensions[0].labels
    is_curve = isinstance(structure.placings[name].domain, Measured)
    if by is None and len(labels) <= (len(COLORS) if is_curve else 1):
        return {number: literal(label) for number, label in enumerate(labels)}
    if (number := int(places_of([by], labels)[0])) == UNSEEN:
        raise DataError(f"Choose a copy of {name!r} with by=: {list_some(map(repr, labels))}.")
    return {number: literal(by)}


def _draws(result: Fitted, at: Points, copies: list[int | None]) -> np.ndarray:
    """Of shape (copy, draw, point)."""
    count = len(at.values)
    every = at._replace(values=np.tile(at.values, len(copies)))
    numbers = None if copies == [None] else np.repeat(np.array(copies), count)

    def report(draw: Draw, name: str) -> Array:
        return draw.process_at(every, numbers)

    if isinstance(result, Fit):
        reading = structure_of(result).slots.inspection.processes[at.name]
        has_slope = isinstance(reading.process, SplineAboutLine)
        result = (with_uncertainty if has_slope else with_uncertain_states)(result, _DRAWS, 0)
    draws = rerun(result, report, [at.name], draws=_DRAWS)[at.name]
    return np.moveaxis(draws.reshape(_DRAWS, len(copies), count), 1, 0)


def _draw_curve(
    ax: "Axes",
    x: np.ndarray,
    shown: np.ndarray,
    summary: np.ndarray,
    last: float,
    style: dict[str, str],
    is_copy: bool,
) -> None:
    order = np.unique(x, return_index=True)[1]
    past, future = order[x[order] <= last], order[x[order] >= last]
    color = style["color"]
    ax.plot(shown[past], summary[0, past], color=color, label=style["label"])
    ax.fill_between(shown[past], *summary[1:, past], color=color, alpha=0.3, linewidth=0)
    if len(future) > 1:
        label = None if is_copy else "forecast"
        ax.plot(shown[future], summary[0, future], "--", color=color, label=label)
        ax.fill_between(shown[future], *summary[1:, future], color=color, alpha=0.15, linewidth=0)


def _draw_areas(ax: "Axes", labels: Labels, summary: np.ndarray) -> None:
    order = np.argsort(summary[0])
    ranks = np.arange(len(order))
    ax.axhline(0, color=MUTED, linewidth=0.8)
    ax.vlines(ranks, *summary[1:, order], color=MAIN, alpha=0.4)
    ax.plot(ranks, summary[0, order], ".", color=MAIN)
    named = ranks if len(order) <= _MOST_NAMED_AREAS else ranks[:0]
    ax.set_xticks(named, [literal(labels[i]) for i in order[named]], rotation=90)
