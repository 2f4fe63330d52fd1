"""Pictures of what learners and optimisers find."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from probjax.learn.base import as_matrix, labels
from probjax.plot.canvas import ALERT, COLORS, MAIN, MUTED, legend, literal, new_axes, new_grid
from probjax.program.core import Program, trace
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError
from probjax.runtime.placement import placed


def validation_curve(selection: Any, *, ax: Any = None) -> Any:
    """The cross-validated score, give or take a standard error, from `tune` or its like."""
    ax, values, name = new_axes(ax), selection.values, selection.name
    if name == "columns":
        x, name = np.array([len(subset) for subset in values]), "number of predictors"
    elif all(isinstance(value, int | float) for value in values):
        x = np.array(values)
    else:
        x = np.arange(len(values))
        ax.set_xticks(x, map(literal, values))
    order = np.argsort(x)
    scores, se, best = selection.scores[order], selection.se[order], x[values.index(selection.best)]
    ax.fill_between(x[order], scores - se, scores + se, color=MAIN, alpha=0.2, linewidth=0)
    ax.plot(x[order], scores, color=MAIN, marker="o" if len(x) < 30 else None, markersize=4)
    ax.axvline(best, color=ALERT, linestyle="--", label="best")
    if x.min() > 0 and x.max() >= 100 * x.min():
        ax.set_xscale("log")
    elif x.dtype.kind == "i" and x.tolist() != list(range(len(x))):
        ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel=literal(name), ylabel=literal(f"cross-validated {selection.score_name}"))
    legend(ax)
    return ax


def coefficient_path(path: Any, *, ax: Any = None) -> Any:
    """Each coefficient of a ridge or lasso path against the penalty. The largest are named."""
    ax, order = new_axes(ax), np.argsort(path.penalties)
    ranking = np.argsort(-np.abs(path.coefficients).max(axis=0))
    named, x, y = ranking[: len(COLORS)], path.penalties[order], path.coefficients[order]
    if len(ranking) > len(named):
        ax.plot(x, y[:, ranking[len(named) :]], color="0.8", linewidth=0.8)
    lines = [ax.plot(x, y[:, j], color=color)[0] for j, color in zip(named, COLORS, strict=False)]
    ax.set(xscale="log", xlabel="penalty", ylabel="coefficient")
    _key(ax, lines, [path.columns[j] for j in named])
    return ax


def decision_regions(fit: Any, X: Any, y: Any, *, resolution: int = 150, ax: Any = None) -> Any:
    """The class that a fit to two columns predicts at each point, under the rows and theirs."""
    ax = new_axes(ax)
    points = _plane(fit, X, ax)
    _regions(ax, fit, points, labels(y, len(points)), resolution)
    return ax


def clusters(fit: Any, X: Any, *, ax: Any = None) -> Any:
    """Rows of two columns, coloured by their cluster or component, and the centres."""
    ax = new_axes(ax)
    points = _plane(fit, X, ax)
    _regions(ax, fit, points, labels(fit.predict(points), len(points)), 150)
    centers = fit.centers if hasattr(fit, "centers") else fit.means
    ax.scatter(*centers.T, color="black", marker="X", s=70, edgecolors="white")
    return ax


def density(fit: Any, X: Any, *, ax: Any = None) -> Any:
    """An estimated density with its rows: a curve for one column, and contours for two."""
    ax = new_axes(ax)
    if len(fit.columns) == 1:
        x = fit._inputs.read(X)
        grid = _span(x, 400)
        ax.plot(grid, np.exp(fit.log_density(grid)), color=MAIN)
        ax.plot(x, np.zeros(len(x)), "|", color=MUTED)
        ax.set(xlabel=literal(fit.columns[0]), ylabel="density")
        return ax
    points = _plane(fit, X, ax)
    ax.scatter(*points.T, s=8, color=MUTED, linewidths=0)
    contours = ax.contour(*_surface(lambda grid: np.exp(fit.log_density(grid)), points, 100), 8)
    ax.figure.colorbar(contours, ax=ax, label="density")
    return ax


def component_images(fit: Any, shape: tuple[int, int], *, count: int = 8) -> np.ndarray:
    """The first principal components as images of this (height, width)."""
    if np.prod(shape) != len(fit.columns):
        raise ValueError(f"An image of shape {shape} does not have {len(fit.columns)} pixels.")
    shown = fit.components[:count]
    axes = new_grid(-(-len(shown) // 4), min(len(shown), 4), (1.6, 1.75))
    for ax in axes.flat:
        ax.set_axis_off()
    for i, (ax, component) in enumerate(zip(axes.flat, shown, strict=False)):
        most = np.abs(component).max()
        ax.imshow(component.reshape(shape), cmap="RdBu_r", vmin=-most, vmax=most)
        ax.set_title(f"{i}: {fit.shares[i]:.1%}", fontsize="medium")
    return axes


@placed
def optimizer_path(optimum: Any, function: Callable[[Any], Any], *, ax: Any = None) -> Any:
    """The steps of `pj.optimize`, on the curve or contours of its function of 1 or 2 numbers."""
    from jax.flatten_util import ravel_pytree

    leaves = jax.tree.leaves(optimum.path)
    points = np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves])
    if points.shape[1] > 2:
        raise ValueError(f"A path in {points.shape[1]} dimensions cannot be drawn: 2 is the most.")
    ax, unravel = new_axes(ax), ravel_pytree(optimum.x)[1]

    def heights(grid: np.ndarray) -> np.ndarray:
        return call(Program.__call__, trace(jax.vmap(lambda x: function(unravel(x))), grid), grid)

    if points.shape[1] == 1:
        grid = _span(points, 200)
        ax.plot(grid, heights(grid[:, None]), color=MUTED)
        points, names = np.column_stack([points, optimum.path_values]), ["x", "function"]
    else:
        x, y, z = _surface(heights, points, 100)
        levels = np.unique(np.nanquantile(z, np.linspace(0.1, 0.97, 12) ** 2))
        ax.contour(x, y, z, levels, colors="0.75", linewidths=0.8, linestyles="solid")
        names = (
            sorted(optimum.x) if isinstance(optimum.x, dict) and leaves[1:] else ["x[0]", "x[1]"]
        )
    ax.plot(*points.T, color=MAIN, marker="o", markersize=3, linewidth=1)
    ax.scatter(*points[-1], color=ALERT, marker="*", s=90, zorder=3)
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return ax


def _plane(fit: Any, X: Any, ax: Any) -> np.ndarray:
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


def _regions(ax: Any, fit: Any, points: np.ndarray, classes: Any, resolution: int) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba_array

    x, y, predicted = _surface(getattr(fit, "classify", fit.predict), points, resolution)
    names = list(dict.fromkeys([*classes.labels, *np.unique(predicted)]))
    many = colormaps["turbo"](np.linspace(0, 1, len(names)))
    colors = to_rgba_array(COLORS) if len(names) <= len(COLORS) else many
    image = colors[np.vectorize(names.index)(predicted)]
    ax.imshow(image, extent=(*x[[0, -1]], *y[[0, -1]]), origin="lower", aspect="auto", alpha=0.2)
    dots = [
        ax.scatter(*points[classes.codes == i].T, color=colors[i], s=12, linewidths=0)
        for i in range(len(classes))
    ]
    _key(ax, dots, classes.labels)


def _key(ax: Any, handles: Any, names: Any) -> None:
    texts = [literal(name) for name in names]
    legend(ax, handles=handles, labels=texts, loc="upper left", bbox_to_anchor=(1, 1))


def _span(values: np.ndarray, count: int) -> np.ndarray:
    margin = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - margin, values.max() + margin, count)


def _surface(function: Callable[..., Any], points: np.ndarray, count: int) -> tuple[Any, Any, Any]:
    x, y = (_span(along, count) for along in points.T)
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    return x, y, np.reshape(function(grid), (count, count))
