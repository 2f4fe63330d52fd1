"""Plots of results. Each function returns Matplotlib axes, which you can go on to change.

Matplotlib must be installed. Outside a notebook, call `matplotlib.pyplot.show()` to see a plot, or
`ax.figure.savefig(path)` to save it.
"""

from probjax.plot.checks import (
    calibration,
    comparison,
    learning_curves,
    predictive_check,
    profile,
    residuals,
)
from probjax.plot.curves import contrast, curve
from probjax.plot.diagram import graph
from probjax.plot.draws import forest, marginals, pairs, ranks, shrinkage, trace
from probjax.plot.learners import (
    clusters,
    coefficient_path,
    component_images,
    decision_regions,
    density,
    optimizer_path,
    validation_curve,
)
from probjax.plot.processes import process

__all__ = [
    "calibration",
    "clusters",
    "coefficient_path",
    "comparison",
    "component_images",
    "contrast",
    "curve",
    "decision_regions",
    "density",
    "forest",
    "graph",
    "learning_curves",
    "marginals",
    "optimizer_path",
    "pairs",
    "predictive_check",
    "process",
    "profile",
    "ranks",
    "residuals",
    "shrinkage",
    "trace",
    "validation_curve",
]
