"""Draws from the normal approximation at a fit's optimum."""

import jax
import numpy as np
from jax import Array

from probjax.fit.objective import Objective, reported
from probjax.fit.rebuilding import revisit
from probjax.fit.record import FitRecord
from probjax.fit.reporting import by_name
from probjax.modeling.identity import Fitted, StandIn, origin_of, structure_of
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
        return _report(objective, objective.positions(x, noise @ fit._root.T, rng))


def conditional_draws(fit: FitRecord, count: int, seed: int) -> dict[str, np.ndarray]:
    """Draws of the integrated effects, with the other parameters held at their estimates.

    They are exact for a linear Gaussian model, and otherwise from Laplace's normal. An estimate
    may be on a boundary. The fit must have its model, with the data that were fitted.

    Returns:
        An array (draw, ...) for each parameter and derived quantity, those held included.
    """
    rng = np.random.default_rng(seed)
    with revisit(fit, "Drawing") as (objective, x):
        return _report(objective, objective.positions(x, np.zeros((count, len(x))), rng))


def with_uncertain_processes(fit: FitRecord, count: int, seed: int) -> Fitted:
    """The fit; or if it has integrated a process out, `conditional_draws` in its place.

    A forecast starts from a process's last values. Their modes alone would make it too sure.
    """
    if not any(name in fit.settings["integrate"] for name in structure_of(fit).placings):
        return fit
    return StandIn(fit.model, conditional_draws(fit, count, seed), origin_of(fit), fit.problems)


def _report(objective: Objective, positions: np.ndarray) -> dict[str, np.ndarray]:
    scalars = call(_report_each, objective.target, positions)
    return by_name(objective.target.layout.quantities, scalars)


def _report_each(target: Target, points: Array) -> Array:
    return jax.lax.map(lambda x: reported(target, x), points)
