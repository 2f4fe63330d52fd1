"""Pictures of how well a model fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probjax.assess import checking
from probjax.assess.comparison import compare
from probjax.fit.result import Fit
from probjax.modeling.identity import structure_of
from probjax.modeling.prediction.inputs import column_of
from probjax.modeling.prediction.pointwise import exact_rows_of, observed_term
from probjax.modeling.prediction.predict import expectation, rerun
from probjax.plot.canvas import ALERT, MAIN, MUTED, legend, literal, new_axes
from probjax.plot.draws import labelled_rows, panels
from probjax.plot.overlay import overlay
from probjax.runtime.errors import require_known, require_level
from probjax.runtime.placement import placed

_DRAWS = 1000


@placed
def predictive_check(
    check: Any, *, term: str | None = None, draws: int = 50, seed: int = 0, ax: Any = None
) -> Any:
    """The observed data beside their replicates: by a statistic, or as whole distributions.

    Args:
        check: What `pj.predictive_check` returns, for a histogram of its statistic; for a vector,
            entry by entry. Or a posterior or a fit, for the response's density over those of its
            replicates; for whole numbers, their frequencies.
        term: With a result, the observed term, if there are several.
        draws: With a result, how many replicates to draw.
        seed: With a result, the same seed gives the same replicates.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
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
        counts = np.ptp(replicated) < 60 and not np.any(replicated % 1)
        bins = np.arange(replicated.min() - 0.5, replicated.max() + 1) if counts else 40
        ax.hist(replicated, bins, alpha=0.6, color=MAIN, label="replicated")
        ax.axvline(check.observed, color=ALERT, label=f"observed (p = {check.p_value.item():.2g})")
        ax.set(xlabel=label, ylabel="draws")
    legend(ax)
    return ax


@placed
def residuals(result: Any, term: str | None = None, *, x: str | None = None, ax: Any = None) -> Any:
    """Observed less fitted means, against those means or the argument `x`."""
    if hasattr(result, "sigma"):  # A regression or a spline from pj.learn.
        name, value, rows = "y", result.y, result._inputs.restore(result.X)
        fitted, kept = result.predict(rows), np.ones(len(rows), bool)
        require_known([] if x is None else [x], result.columns, "x")
        along = fitted if x is None else rows[:, result.columns.index(x)]
    else:
        name = observed_term(result, term)
        value, weights, *_ = exact_rows_of(result, name, None, "A residual")
        fitted, kept = (
            rerun(result, expectation, [name], draws=_DRAWS)[name].mean(axis=0),
            weights > 0,
        )
        along = fitted if x is None else np.asarray(column_of(structure_of(result), x))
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
