"""What every plot shares: its axes, colours and labels, and the check of what it is given."""

from types import UnionType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
MAIN, ALERT, MUTED = COLORS[0], COLORS[5], "0.45"


def require_kind(result: object, kind: type | UnionType, wanted: str) -> None:
    """Refuse a result of another class. `wanted` tells the user where to get the right one."""
    if not isinstance(result, kind):
        raise TypeError(f"This plot needs {wanted}, not a {type(result).__name__}.")


def new_axes(ax: "Axes | None" = None, size: tuple[float, float] = (5.5, 3.6)) -> "Axes":
    """The user's axes, or else those of a new figure of this size in inches."""
    return new_grid(1, 1, size)[0, 0] if ax is None else ax


def new_grid(
    rows: int, columns: int, cell: tuple[float, float] = (3.2, 2.2), **shared: Any
) -> np.ndarray:
    """A (rows, columns) array of axes in a new figure, each of size `cell`."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need Matplotlib: pip install matplotlib") from error
    size = (columns * cell[0], rows * cell[1])
    _, axes = plt.subplots(
        rows, columns, figsize=size, squeeze=False, layout="constrained", **shared
    )
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_prop_cycle(color=COLORS)
    return axes


def literal(label: Any) -> str:
    """A user's label, as Matplotlib must be given it so as not to read `$` as mathematics."""
    return str(label).replace("$", r"\$")


def legend(ax: "Axes", **options: Any) -> None:
    """A legend without a frame."""
    ax.legend(**{"frameon": False, "fontsize": "small"} | options)
