"""Draws from the normal approximation at a fit's optimum."""

import jax
import numpy as np
from jax import Array

from probjax.fit.objective import reported
from probjax.fit.rebuilding import revisit
from probjax.fit.record import FitRecord
from probjax.fit.reporting import by_name
from probjax.modeling.target import Target
from probjax.runtime.compiling import call
from probjax.runtime.errors import ModelError, require_count


def laplace_draws(fit: FitRecord, count: int, seed: int) -> dict[str, np.ndarray]:
    """See `Fit.draws`."""
    if fit._root is None or not fit._is_regular:
        raise ModelError(
            f"Laplace's approximation needs a regular optimum, but this is a {fit._title()}."
        )
    count = require_count(count, "count")
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    noise = rng.normal(size=(count, fit._root.shape[1]))
    with revisit(fit, "Drawing") as (objective, x):
        layout = objective.target.layout
        points = np.tile(fit._position, (count, 1))
        for name, block in objective.layout.slices.items():
            points[:, layout.slices[name]] += noise @ fit._root[block].T
        draws = by_name(layout.quantities, call(_report_each, objective.target, points))
        return {name: draws[name] for name in objective.determined_names(x)}


def _report_each(target: Target, points: Array) -> Array:
    return jax.lax.map(lambda x: reported(target, x), points)
