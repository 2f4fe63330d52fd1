"""A response's distribution, drawn over those of its replicates."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from probjax.assess.checking import predictive_check
from probjax.fit.result import Fit
from probjax.modeling.encoded import Encoded
from probjax.modeling.identity import structure_of
from probjax.plot.canvas import MAIN, legend, literal, new_axes
from probjax.results.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 512
MOST_COUNTS = 60  # Whole numbers over a wider range are drawn as densities.
_TAIL = 0.005  # The share of the replicates that may lie off either end, if no datum does.
_REACH = 3  # Of a kernel, in bandwidths.
_SILVERMAN = 0.9  # The factor of his rule for a bandwidth (1986, equation 3.31),
_IQR_PER_SD = 1.34  # and the interquartile range of a standard normal.


def overlay(
    result: Posterior | Fit, term: str | None, draws: int, seed: int, ax: "Axes | None"
) -> "Axes":
    """See `plot.predictive_check`."""
    check = predictive_check(result, lambda y: y[~np.isnan(y)], term, draws=draws, seed=seed)
    observed, structure = check.observed, structure_of(result)
    low, high = np.quantile(check.replicated, [_TAIL, 1 - _TAIL], method="nearest")
    low, high = min(low, observed.min()), max(high, observed.max())
    samples = [*check.replicated, observed]
    function = structure.model.function
    classes = function.outline.classes if isinstance(function, Encoded) else {}
    ax = new_axes(ax)
    if classes:
        x = np.arange(len(classes))
        curves = [np.mean(own == np.c_[list(classes.values())], axis=1) for own in samples]
        ax.set_xticks(x, [literal(label) for label in classes])
    elif structure.slots.inspection.supports[check.term].integer and high - low <= MOST_COUNTS:
        x = np.arange(low, high + 1)
        curves = [np.histogram(own, np.append(x, high + 1) - 0.5)[0] / len(own) for own in samples]
        ax.locator_params("x", integer=True)
    else:
        x, curves = _densities(samples, low, high)
    marker = "o" if len(x) < _BINS else ""
    for number, heights in enumerate(curves[:-1]):
        label = None if number else "replicated"
        ax.plot(x, heights, color=MAIN, alpha=0.25, linewidth=0.8, label=label)
    ax.plot(x, curves[-1], color="black", linewidth=1.8, marker=marker, label="observed")
    ax.set(xlabel=literal(check.term), ylabel="share of the rows" if marker else "density")
    ax.set_ylim(bottom=0)
    legend(ax)
    return ax


def _densities(
    samples: list[np.ndarray], low: float, high: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Binned kernel estimates, all with the last one's bandwidth, reflected at the ends."""
    observed = samples[-1]
    spread = np.subtract(*np.quantile(observed, [0.75, 0.25])) / _IQR_PER_SD
    bandwidth = _SILVERMAN * (min(observed.std(), spread) or observed.std()) * len(observed) ** -0.2
    # There is room for the kernels' tails, but none past a 0 or a 1 that no value crosses.
    least = 0.0 if min(own.min() for own in samples) >= 0 else -np.inf
    most = 1.0 if not least and max(own.max() for own in samples) <= 1 else np.inf
    ends = np.clip([low - _REACH * bandwidth, high + _REACH * bandwidth], least, most)
    edges = np.histogram_bin_edges(ends, _BINS)
    width = edges[1] - edges[0]
    heights = (np.histogram(own, edges)[0] / (len(own) * width) for own in samples)
    smoothed = [ndimage.gaussian_filter1d(own, max(1.0, bandwidth / width)) for own in heights]
    return edges[:-1] + width / 2, smoothed
