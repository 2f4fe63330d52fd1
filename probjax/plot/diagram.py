"""A drawing of a graph, with plates."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from probjax.modeling.graph import Graph
from probjax.modeling.model import Model
from probjax.plot.canvas import MUTED, literal, new_axes, require_kind

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def graph(source: Graph | Model, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a model's directed graph, with parents above their children.

    Observed nodes are shaded, and derived ones are square. A box (a plate) encloses the nodes that
    repeat over the same rows or groups.

    Args:
        source: A model, or a `pj.Graph`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        TypeError: If `source` is neither.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> ax = pj.plot.graph(model)
    """
    require_kind(source, Graph | Model, "a model or a pj.Graph")
    dag = source.graph() if isinstance(source, Model) else source
    places = _lay_out(dag)
    low, high = np.min([*places.values()], axis=0) - 0.6, np.max([*places.values()], axis=0) + 0.6
    width = max(1.1, 0.5 + 0.1 * max(len(str(node)) for node in dag.nodes))
    ax = new_axes(ax, tuple((high - low) * (width, 0.95)))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    texts = {}
    for node, place in places.items():
        box = {
            "boxstyle": "square,pad=0.5"
            if node in dag.derived
            else "round,pad=0.6,rounding_size=1",
            "facecolor": "0.8" if node in dag.observed else "white",
        }
        texts[node] = ax.text(*place, literal(node), ha="center", va="center", bbox=box, zorder=3)
    for parent, child in dag.edges:
        (x, y), (u, v) = places[parent], places[child]
        crossed = any(
            v < b < y and abs(a - (u + (x - u) * (b - v) / (y - v))) < 0.4
            for a, b in places.values()
        )
        arrow = {
            "arrowstyle": "-|>",
            "color": "black",
            "patchA": texts[parent].get_bbox_patch(),
            "patchB": texts[child].get_bbox_patch(),
            "connectionstyle": f"arc3,rad={(0.45 if x <= u else -0.45) * crossed}",
        }
        ax.annotate("", (u, v), (x, y), arrowprops=arrow, zorder=4)
    for plate in dict.fromkeys(dag.plates.values()):
        inside = [places[node] for node in dag.nodes if dag.plates.get(node) == plate]
        (x, y), (u, v) = (
            np.min(inside, axis=0) - 0.46,
            np.max(inside, axis=0) + np.array([0.46, 0.34]),
        )
        ax.fill([x, u, u, x], [y, y, v, v], fill=False, edgecolor=MUTED, linewidth=0.8)
        ax.text(u - 0.03, y + 0.03, literal(plate), ha="right", va="bottom", size=8, color="0.3")
    return ax


def _lay_out(dag: Graph) -> dict[Any, tuple[float, float]]:
    """From the bottom up, put each plate or lone node as near above its children as is free."""
    children = {node: [b for a, b in dag.edges if a == node] for node in dag.nodes}
    height: dict[Any, int] = {}
    for node in reversed(dag.nodes):
        height[node] = 1 + max((height[child] for child in children[node]), default=-1)
    blocks: dict[Any, dict[int, list[Any]]] = {}
    for node in sorted(dag.nodes, key=height.__getitem__):
        block = blocks.setdefault(dag.plates.get(node, (node,)), {})
        block.setdefault(height[node], []).append(node)
    places: dict[Any, tuple[float, float]] = {}
    taken: list[tuple[float, int, int, int]] = []
    for rows in blocks.values():
        size = max(map(len, rows.values()))
        below = [places[c][0] for r in rows.values() for n in r for c in children[n] if c in places]
        wanted = float(np.mean(below or [0]))
        nearby = [(x, w) for x, w, low, high in taken if low <= max(rows) and min(rows) <= high]
        tries = (wanted + side * step / 2 for step in itertools.count() for side in (1, -1))
        centre = next(c for c in tries if all(abs(c - x) >= (size + w) / 2 for x, w in nearby))
        taken.append((centre, size, min(rows), max(rows)))
        for level, nodes in rows.items():
            places |= {n: (centre + i - (len(nodes) - 1) / 2, level) for i, n in enumerate(nodes)}
    return places
