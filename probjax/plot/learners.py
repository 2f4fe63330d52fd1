"""Plots of what learners and optimisers find."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from probjax.learn.any_mixture import FamilyMixture
from probjax.learn.base import as_matrix, labels
from probjax.learn.clusters import KMeans
from probjax.learn.components import PCA
from probjax.learn.density import Histogram, KernelDensity
from probjax.learn.em import MixtureFit
from probjax.learn.mixtures import GaussianMixture
from probjax.learn.paths import Path
from probjax.learn.selection import Selection
from probjax.optimize.plain import Optimum
from probjax.plot.canvas import (
    ALERT,
    COLORS,
    MAIN,
    MUTED,
    legend,
    literal,
    new_axes,
    new_grid,
    require_kind,
)
from probjax.program.core import Program, trace
from probjax.runtime.arrays import UserArray
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError, require_count
from probjax.runtime.placement import placed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 400


def validation_curve(selection: Selection, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the cross-validated score of each value tried, with a band of one standard error.

    Args:
        selection: What `tune`, `ridge_cv`, `lasso_cv`, `forward_selection` or `best_subset` in
            `pj.learn` returns.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(30, 3))
        >>> ax = pj.plot.validation_curve(pj.learn.ridge_cv(X[:, :2], X.sum(axis=1)))
    """
    require_kind(selection, Selection, "the result of pj.learn.tune, lasso_cv or the like")
    ax = new_axes(ax)
    values, name = selection.values, selection.name
    if name == "columns":
        x, name = np.array([len(subset) for subset in values]), "number of predictors"
    elif all(isinstance(value, int | float) for value in values):
        x = np.array(values)
    else:
        x = np.arange(len(values))
        ax.set_xticks(x, map(literal, values))
    order = np.argsort(x)
    scores, se = selection.scores[order], selection.se[order]
    best = x[values.index(selection.best)]
    ax.fill_between(x[order], scores - se, scores + se, color=MAIN, alpha=0.2, linewidth=0)
    ax.plot(x[order], scores, color=MAIN, marker="o" if len(x) < 30 else None, markersize=4)
    ax.axvline(best, color=ALERT, linestyle="--", label="best")
    if x.min() > 0 and x.max() >= 100 * x.min():
        ax.set_xscale("log")
    elif x.dtype.kind == "i" and x.tolist() != list(range(len(x))):
        ax.locator_params("x", integer=True)
    ax.set(xlabel=literal(name), ylabel=literal(f"cross-validated {selection.score_name}"))
    legend(ax)
    return ax


def coefficient_path(path: Path, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each coefficient of a ridge or lasso path against the penalty.

    The eight largest are coloured and named.

    Args:
        path: What `pj.learn.ridge_path` or `pj.learn.lasso_path` returns.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(30, 3))
        >>> ax = pj.plot.coefficient_path(pj.learn.lasso_path(X, X @ [3, -1, 0]))
    """
    require_kind(path, Path, "the result of pj.learn.ridge_path or lasso_path")
    ax = new_axes(ax)
    order = np.argsort(path.penalties)
    ranking = np.argsort(-np.abs(path.coefficients).max(axis=0))
    named = ranking[: len(COLORS)]
    x, y = path.penalties[order], path.coefficients[order]
    if len(ranking) > len(named):
        ax.plot(x, y[:, ranking[len(named) :]], color="0.8", linewidth=0.8)
    lines = [ax.plot(x, y[:, j], color=color)[0] for j, color in zip(named, COLORS, strict=False)]
    ax.set(xscale="log", xlabel="penalty", ylabel="coefficient")
    _legend_beside(ax, lines, [path.columns[j] for j in named])
    return ax


def decision_regions(
    fit: Any, X: UserArray, y: UserArray, *, resolution: int = 150, ax: "Axes | None" = None
) -> "Axes":
    """Colour the plane by the class that a classifier of two columns predicts, under the data.

    Args:
        fit: A trained network, or any classifier with `predict`, such as one from `pj.learn`.
        X: The rows to draw, of shape (rows, 2).
        y: Their true labels, which colour the points.
        resolution: The number of grid points along each axis.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If `fit` cannot predict.
        DataError: If `X` does not have two columns, or `y` has another length.

    Examples:
        >>> X = [[0, 0], [0, 1], [1, 0], [4, 4], [4, 5], [5, 4]]
        >>> y = ["a", "a", "a", "b", "b", "b"]
        >>> ax = pj.plot.decision_regions(pj.learn.logistic(X, y, penalty=1.0), X, y)
    """
    if not hasattr(fit, "predict"):
        raise TypeError(f"This plot needs a fitted classifier, not a {type(fit).__name__}.")
    resolution = require_count(resolution, "resolution", 2)
    ax = new_axes(ax)
    points = _two_columns(fit, X, ax)
    _draw_regions(ax, fit, points, labels(y, len(points)), resolution)
    return ax


def clusters(fit: KMeans | GaussianMixture, X: UserArray, *, ax: "Axes | None" = None) -> "Axes":
    """Plot rows of two columns, coloured by their cluster, and mark the centres.

    Args:
        fit: What `pj.learn.kmeans` or `pj.learn.gaussian_mixture` returns.
        X: The rows to draw, of shape (rows, 2).
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        DataError: If `X` does not have two columns.

    Examples:
        >>> X = [[0, 0], [0, 1], [1, 0], [4, 4], [4, 5], [5, 4]]
        >>> ax = pj.plot.clusters(pj.learn.kmeans(X, 2), X)
    """
    require_kind(fit, KMeans | GaussianMixture, "the result of pj.learn.kmeans or gaussian_mixture")
    ax = new_axes(ax)
    points = _two_columns(fit, X, ax)
    _draw_regions(ax, fit, points, labels(fit.predict(points), len(points)), 150)
    centers = fit.centers if isinstance(fit, KMeans) else fit.means
    ax.scatter(centers[:, 0], centers[:, 1], color="black", marker="X", s=70, edgecolors="white")
    return ax


def density(
    fit: Histogram | KernelDensity | MixtureFit | Selection,
    X: UserArray,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot an estimated density with the data: a curve for one column, and contours for two.

    A mixture of counts is drawn as its probabilities at the whole numbers.

    Args:
        fit: What `histogram`, `kernel_density`, `gaussian_mixture` or `mixture` in `pj.learn`
            returns, or `tune` of one of those.
        X: The rows to draw, with one column or two.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        DataError: If `X` has more columns, or not those of the fit.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=100)
        >>> ax = pj.plot.density(pj.learn.kernel_density(x), x)
    """
    fit = fit.fit if isinstance(fit, Selection) else fit
    require_kind(fit, Histogram | KernelDensity | MixtureFit, "a density estimate or a mixture")
    ax = new_axes(ax)
    if len(fit.columns) == 1:
        x = fit._inputs.read(X)
        grid = _grid_around(x, _CURVE_POINTS)
        counts = isinstance(fit, FamilyMixture) and fit._is_of_counts()
        if counts:  # Between the whole numbers the probability is 0.
            grid = np.unique(grid.round())
        ax.plot(grid, np.exp(fit.log_density(grid)), color=MAIN, marker="." if counts else None)
        ax.plot(x, np.zeros(len(x)), "|", color=MUTED)
        ax.set(xlabel=literal(fit.columns[0]), ylabel="probability" if counts else "density")
        return ax
    points = _two_columns(fit, X, ax)
    ax.scatter(points[:, 0], points[:, 1], s=8, color=MUTED, linewidths=0)
    contours = ax.contour(*_on_grid(lambda grid: np.exp(fit.log_density(grid)), points, 100), 8)
    ax.figure.colorbar(contours, ax=ax, label="density")
    return ax


def component_images(fit: PCA, shape: tuple[int, int], *, count: int = 8) -> np.ndarray:
    """Draw the first principal components of images, each as an image.

    Args:
        fit: What `pj.learn.pca` returns, for images that were flattened to rows.
        shape: The images' (height, width).
        count: The most components to draw.

    Returns:
        A two-dimensional array of Matplotlib axes, with up to four in a row.

    Raises:
        TypeError: If given another kind of result.
        ValueError: If `shape` does not have as many pixels as the fit has columns.

    Examples:
        >>> images = np.random.default_rng(0).normal(size=(20, 4, 4))
        >>> fit = pj.learn.pca(images.reshape(20, -1))
        >>> pj.plot.component_images(fit, (4, 4), count=2).shape
        (1, 2)
    """
    require_kind(fit, PCA, "the result of pj.learn.pca")
    if np.prod(shape) != len(fit.columns):
        raise ValueError(f"An image of shape {shape} does not have {len(fit.columns)} pixels.")
    shown = fit.components[: require_count(count, "count")]
    axes = new_grid(-(-len(shown) // 4), min(len(shown), 4), (1.6, 1.75))
    for ax in axes.flat:
        ax.set_axis_off()
    for i, (ax, component) in enumerate(zip(axes.flat, shown, strict=False)):
        most = np.abs(component).max()
        ax.imshow(component.reshape(shape), cmap="RdBu_r", vmin=-most, vmax=most)
        ax.set_title(f"{i}: {fit.shares[i]:.1%}", fontsize="medium")
    return axes


@placed
def optimizer_path(
    optimum: Optimum, function: Callable[[Any], Any], *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the steps of `pj.optimize` on the curve or the contours of its function.

    Args:
        optimum: What `pj.optimize` returns, for a function of one or two numbers.
        function: The function that was minimised.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If given another kind of result.
        ValueError: If the function takes more than two numbers.

    Examples:
        >>> def bowl(x):
        ...     return x[0] ** 2 + 5 * x[1] ** 2
        >>> ax = pj.plot.optimizer_path(pj.optimize(bowl, np.array([2.0, 1.0])), bowl)
    """
    from jax.flatten_util import ravel_pytree

    require_kind(optimum, Optimum, "the result of pj.optimize")
    leaves = jax.tree.leaves(optimum.path)
    points = np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves])
    if points.shape[1] > 2:
        raise ValueError(f"A path in {points.shape[1]} dimensions cannot be drawn: 2 is the most.")
    ax, unravel = new_axes(ax), ravel_pytree(optimum.x)[1]

    def heights(grid: np.ndarray) -> np.ndarray:
        return call(Program.__call__, trace(jax.vmap(lambda x: function(unravel(x))), grid), grid)

    if points.shape[1] == 1:
        grid = _grid_around(points, _CURVE_POINTS)
        ax.plot(grid, heights(grid[:, None]), color=MUTED)
        points, names = np.column_stack([points, optimum.path_values]), ["x", "function"]
    else:
        x, y, z = _on_grid(heights, points, 100)
        levels = np.unique(np.nanquantile(z, np.linspace(0.1, 0.97, 12) ** 2))
        ax.contour(x, y, z, levels, colors="0.75", linewidths=0.8, linestyles="solid")
        names = (
            sorted(optimum.x) if isinstance(optimum.x, dict) and leaves[1:] else ["x[0]", "x[1]"]
        )
    ax.plot(*points.T, color=MAIN, marker="o", markersize=3, linewidth=1)
    ax.scatter(points[-1, 0], points[-1, 1], color=ALERT, marker="*", s=90, zorder=3)
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return ax


def _two_columns(fit: Any, X: Any, ax: "Axes") -> np.ndarray:
    """The rows in the order of the fit's two columns, which also name the axes."""
    inputs = getattr(fit, "_inputs", None) or getattr(getattr(fit, "fit", None), "_inputs", None)
    if inputs is None:  # A network has columns only if it was trained on a table.
        fitted = getattr(fit, "columns", None)
    else:
        fitted = inputs.columns if inputs.named else None
    points, names = as_matrix(X, columns=fitted)
    if points.shape[1] != 2:
        raise DataError(f"This picture needs 2 columns, not {points.shape[1]}. See pj.learn.pca.")
    names = inputs.columns if inputs else names or ("x0", "x1")
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return points


def _draw_regions(ax: "Axes", fit: Any, points: np.ndarray, classes: Any, resolution: int) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba_array

    x, y, predicted = _on_grid(getattr(fit, "classify", fit.predict), points, resolution)
    names = list(dict.fromkeys([*classes.labels, *np.unique(predicted)]))
    many = colormaps["turbo"](np.linspace(0, 1, len(names)))
    colors = to_rgba_array(COLORS) if len(names) <= len(COLORS) else many
    image = colors[np.vectorize(names.index)(predicted)]
    ax.imshow(image, extent=(*x[[0, -1]], *y[[0, -1]]), origin="lower", aspect="auto", alpha=0.2)
    members = (points[classes.codes == code] for code in range(len(classes)))
    dots = [
        ax.scatter(own[:, 0], own[:, 1], color=color, s=12, linewidths=0)
        for own, color in zip(members, colors, strict=False)
    ]
    _legend_beside(ax, dots, classes.labels)


def _legend_beside(ax: "Axes", handles: Any, names: Any) -> None:
    texts = [literal(name) for name in names]
    legend(ax, handles=handles, labels=texts, loc="upper left", bbox_to_anchor=(1, 1))


def _grid_around(values: np.ndarray, count: int) -> np.ndarray:
    margin = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - margin, values.max() + margin, count)


def _on_grid(function: Callable[..., Any], points: np.ndarray, count: int) -> tuple[Any, Any, Any]:
    x, y = (_grid_around(along, count) for along in points.T)
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    return x, y, np.reshape(function(grid), (count, count))
