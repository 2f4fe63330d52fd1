"""Plots of how well a model fits."""

import datetime
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probjax.assess import checking
from probjax.assess.calibration import Calibration
from probjax.assess.comparison import compare
from probjax.fit.result import Fit
from probjax.learn.regression import Regression
from probjax.learn.splines import Spline
from probjax.modeling.groups import Groups
from probjax.modeling.identity import structure_of
from probjax.modeling.prediction.inputs import column_of
from probjax.modeling.prediction.pointwise import exact_rows_of, observed_term
from probjax.modeling.prediction.predict import expectation, rerun
from probjax.nn import LanguageModel, Trained
from probjax.plot.canvas import ALERT, MAIN, MUTED, legend, literal, new_axes, require_kind
from probjax.plot.draws import MOST_PANELS, labelled_rows, panels
from probjax.plot.overlay import MOST_COUNTS, overlay
from probjax.plot.processes import as_dates
from probjax.results.posterior import Posterior
from probjax.runtime.arrays import pick_columns
from probjax.runtime.errors import require_known, require_level
from probjax.runtime.placement import placed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWS = 1000  # From which a fitted mean is estimated.
_RANK_BINS = 10


@placed
def predictive_check(
    check: checking.PredictiveCheck | Posterior | Fit,
    *,
    term: str | None = None,
    draws: int = 50,
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the observed data beside data sets that the fitted model simulates (replicates).

    Given a posterior or a fit, it draws the density of the response over those of its replicates.
    For classes and small counts it draws their frequencies.

    Given what `pj.predictive_check` returns, it draws a histogram of the statistic in the
    replicates, and marks the observed value. A vector of statistics is drawn entry by entry.

    Args:
        check: A posterior, a fit, or the result of `pj.predictive_check`.
        term: With a posterior or a fit, the observed term, if the model has several.
        draws: With a posterior or a fit, how many replicates to draw.
        seed: With a posterior or a fit, it fixes the replicates.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> ax = pj.plot.predictive_check(pj.sample(model), draws=20)
    """
    if not isinstance(check, checking.PredictiveCheck):
        return overlay(check, term, draws, seed, ax)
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
        counts = np.ptp(replicated) < MOST_COUNTS and not np.any(replicated % 1)
        bins = np.arange(replicated.min() - 0.5, replicated.max() + 1).tolist() if counts else 40
        ax.hist(replicated, bins, alpha=0.6, color=MAIN, label="replicated")
        ax.axvline(
            np.ravel(check.observed)[0],
            color=ALERT,
            label=f"observed (p = {check.p_value.item():.2g})",
        )
        ax.set(xlabel=label, ylabel="draws")
    legend(ax)
    return ax


@placed
def residuals(
    result: Posterior | Fit | Regression | Spline,
    term: str | None = None,
    *,
    x: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the observed values less their fitted means, against those means or a predictor.

    Args:
        result: A posterior, a fit, or a linear regression or a spline from `pj.learn`.
        term: The name of the observed term, if the model has several.
        x: The name of the column for the horizontal axis: numbers, dates or labels. By default the
            fitted mean is used.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        ModelError: If `term` or `x` is unknown.

    Examples:
        >>> fit = pj.learn.least_squares({"dose": [1, 2, 3, 4]}, [1.0, 3.0, 2.0, 6.0])
        >>> ax = pj.plot.residuals(fit, x="dose")
    """
    kinds = Posterior | Fit | Regression | Spline
    require_kind(result, kinds, "a posterior, a fit, a linear regression or a spline")
    if isinstance(result, Regression | Spline):
        name, value = "y", result.y
        rows = result._inputs.restore(result.X)
        fitted = result.predict(rows)
        kept = np.ones(len(rows), bool)
        require_known([] if x is None else [x], result.columns, "x")
        along = fitted if x is None else rows[:, result.columns.index(x)]
    else:
        name = observed_term(result, term)
        value, weights, *_ = exact_rows_of(result, name, None, "A residual")
        fitted = rerun(result, expectation, [name], draws=_DRAWS)[name].mean(axis=0)
        kept = weights > 0
        along = fitted if x is None else _positions(column_of(structure_of(result), x))
    ax = new_axes(ax)
    ax.axhline(0, color=MUTED, linewidth=0.8)
    ax.plot(along[kept], (value - fitted)[kept], ".", color=MAIN, alpha=0.7)
    ax.set(xlabel=literal(f"fitted {name}" if x is None else x), ylabel="observed − fitted")
    return ax


def _positions(column: np.ndarray | Groups) -> np.ndarray:
    """A column as Matplotlib places it along an axis: numbers, dates or text."""
    if not isinstance(column, Groups):
        return np.asarray(column)
    if isinstance(column.labels[0], datetime.date | pd.Period):
        return as_dates(column.labels)[column.codes]
    return np.array([literal(label) for label in column.labels])[column.codes]


def profile(fit: Fit, name: str, *, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """Plot the profile log likelihood of one scalar.

    A dashed line marks the height above which the likelihood-ratio interval lies.

    Args:
        fit: A fit, as from `pj.fit_mle`.
        name: The scalar, as it is named in the fit's summary.
        level: The probability that the interval covers.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        ModelError: If `name` is unknown.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> ax = pj.plot.profile(pj.fit_mle(model), "sigma")
    """
    from scipy import special

    require_kind(fit, Fit, "the result of pj.fit_mle or pj.fit_map")
    # The profile is taken to a higher level, so that the curve goes on below the line.
    table = fit.profile(name, level=1 - (1 - require_level(level)) / 5)
    ax = new_axes(ax)
    ax.plot(table["value"], -table["deviance"] / 2, color=MAIN)
    height = -special.chdtri(1, 1 - level) / 2
    ax.axhline(height, color=ALERT, linestyle="--", label=f"{level:.0%} interval")
    ax.set(xlabel=literal(name), ylabel="log likelihood, less its maximum")
    legend(ax)
    return ax


def comparison(table: pd.DataFrame | Mapping[str, Any], *, ax: "Axes | None" = None) -> "Axes":
    """Plot how far each model's expected log predictive density (elpd) is below the best one's.

    Each bar reaches two standard errors of the difference to either side.

    Args:
        table: What `pj.compare` returns, or the dict of results by name that it takes.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If `table` is neither.

    Examples:
        >>> # Two of the columns that pj.compare({"curve": post, "line": other}) gives:
        >>> table = pd.DataFrame({"elpd_diff": [0, -9.1], "se_diff": [0, 3.2]}, ["curve", "line"])
        >>> ax = pj.plot.comparison(table)
    """
    require_kind(table, pd.DataFrame | Mapping, "the result of pj.compare, or a dict of posteriors")
    table = compare(table) if isinstance(table, Mapping) else table
    pick_columns(table, ["elpd_diff", "se_diff"], "A table for this plot is from pj.compare. This")
    ax = labelled_rows(table.index, ax)
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.errorbar(
        table["elpd_diff"], range(len(table)), xerr=2 * table["se_diff"], fmt="o", color=MAIN
    )
    ax.set_xlabel("elpd less the best model's, ± 2 standard errors")
    return ax


def calibration(result: Calibration) -> np.ndarray:
    """Plot histograms of where the true values ranked among the posterior draws.

    A calibrated posterior gives flat histograms, and each bar then lies in the grey band with
    probability 0.99. A slope shows a bias, a U a posterior that is too narrow, and a hump one that
    is too wide. Of more than 12 scalars, those with the least even ranks are shown.

    Args:
        result: What `pj.calibrate` returns.

    Returns:
        A flat array of Matplotlib axes, one for each scalar.

    Raises:
        TypeError: If given another kind of result.

    Examples:
        >>> @pj.model
        ... def level(m, y=None):
        ...     m.observe("y", pj.Normal(m.param("mu", pj.Normal(0, 1)), 1), y)
        >>> found = pj.calibrate(level(np.zeros(5)), 10, level=0.9999, chains=2)  # 100 is usual.
        >>> axes = pj.plot.calibration(found)
    """
    from scipy import stats

    require_kind(result, Calibration, "the result of pj.calibrate")
    worst = np.sort(np.argsort(result.p_values)[:MOST_PANELS])
    axes = []
    for ax, ranks in panels({result.names[j]: result.ranks[:, j] for j in worst}):
        ax.axhspan(*stats.binom.interval(0.99, len(ranks), 1 / _RANK_BINS), color="0.9")
        ax.hist((ranks + 0.5) / (result.draws + 1), _RANK_BINS, range=(0, 1), alpha=0.7)
        ax.set(xlabel="rank of the true value", ylabel="simulations")
        axes.append(ax)
    return np.array(axes)


def learning_curves(
    trained: Trained | LanguageModel, metric: str = "loss", *, ax: "Axes | None" = None
) -> "Axes":
    """Plot a network's loss by epoch, on its training and validation data.

    A dotted line marks the epoch whose weights were kept.

    Args:
        trained: What `pj.nn.train` or `pj.nn.language_model` returns.
        metric: "loss", or "accuracy", which is recorded only for the validation data of a
            classifier.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        ValueError: If the history does not have this metric.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(64, 2))
        >>> y = np.where(X[:, 0] > 0, "right", "left")
        >>> ax = pj.plot.learning_curves(pj.nn.train(pj.nn.mlp(2, [], 2), X, y))
    """
    require_kind(trained, Trained | LanguageModel, "the result of pj.nn.train")
    trained = trained.trained if isinstance(trained, LanguageModel) else trained
    lines = {"training": metric, "validation": f"validation_{metric}"}
    lines = {label: column for label, column in lines.items() if column in trained.history}
    if not lines:
        raise ValueError(f"The history has no {metric!r}, only {', '.join(trained.history)}.")
    ax = new_axes(ax)
    for label, column in lines.items():
        ax.plot(trained.history[column], label=label)
    ax.axvline(trained.epoch, color=MUTED, linestyle=":", label="epoch kept")
    ax.locator_params("x", integer=True)
    ax.set(xlabel="epoch", ylabel=literal(metric))
    legend(ax)
    return ax
