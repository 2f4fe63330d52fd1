"""What else follows from a fit's large-sample theory: tests, and draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from probjax.fit.objective import Objective, reported
from probjax.fit.rebuilding import revisit
from probjax.fit.record import FitRecord
from probjax.fit.reporting import by_name, joined
from probjax.modeling.identity import structure_of
from probjax.modeling.layout import select, selected_places
from probjax.modeling.target import Target
from probjax.runtime.compiling import call
from probjax.runtime.errors import ModelError, require_count
from probjax.runtime.problems import warn


class ChiSquaredTest(NamedTuple):
    """A statistic, its degrees of freedom, and the chance of a larger one under the hypothesis."""

    statistic: float
    df: int
    p_value: float


def likelihood_ratio_test(smaller: FitRecord, larger: FitRecord) -> ChiSquaredTest:
    """Test a model against one that contains it, both fitted to the same data by `fit_mle`.

    If the smaller holds a parameter at a bound, such as a variance at 0, the p-value is too large.
    """
    if not (isinstance(smaller, FitRecord) and isinstance(larger, FitRecord)):
        raise ModelError("A likelihood-ratio test compares two results of fit_mle.")
    smaller, larger = sorted((smaller, larger), key=lambda fit: fit.parameter_count)
    if smaller.settings["priors"] or larger.settings["priors"]:
        raise ModelError("A likelihood-ratio test compares fits by fit_mle, not fit_map.")
    if len({_flat_effects(f) for f in (smaller, larger) if f.model}) > 1:
        raise ModelError(
            "Restricted likelihoods (REML) compare only if the same coefficients are integrated "
            "out. To test coefficients, leave them out of integrate= in both fits."
        )
    if smaller.parameter_count == larger.parameter_count:
        raise ModelError("The fits have as many parameters as each other, so neither is nested.")
    if abs(smaller.observation_count - larger.observation_count) > 1e-6:
        counts = f"{smaller.observation_count:g} and {larger.observation_count:g}"
        raise ModelError(f"The fits must be of the same data, but have {counts} observations.")
    statistic = 2 * (larger.log_likelihood - smaller.log_likelihood)
    if statistic < -1e-4:
        raise ModelError(
            "The larger model fits worse, so it does not contain the smaller one, or its fit is "
            "only a local optimum."
        )
    for fit in (smaller, larger):
        if not fit.converged:
            warn(f"The test is unreliable, as it rests on a {fit._title()}.")
    return _chi_squared(max(statistic, 0.0), larger.parameter_count - smaller.parameter_count)


def _flat_effects(fit: FitRecord) -> int:
    """How many integrated scalars have no prior, which leaves their units in the likelihood."""
    layout = structure_of(fit).target.layout
    flat = set(fit.settings["integrate"]).difference(*dict(layout.prior_of).values())
    return sum(block.size for block in layout.blocks if block.name in flat)


def wald_test(fit: FitRecord, names: str | Sequence[str], value: Any) -> ChiSquaredTest:
    """See `Fit.wald_test`."""
    names = [names] if isinstance(names, str) else list(names)
    places = selected_places(select(fit._quantities, names, "The call"))
    if not places.size or np.size(value) not in (1, places.size):
        raise ValueError(f"value must be one number, or one for each of the {places.size} tested.")
    se = joined(fit._quantities, fit.se)[places]
    if not np.all(se > 0):
        raise ModelError(
            f"A Wald test needs standard errors, and {names} lacks some in a {fit._title()}."
        )
    z = (joined(fit._quantities, fit.params)[places] - np.ravel(value)) / se
    if len(z) == 1:
        return _chi_squared(z[0] ** 2, 1)
    with revisit(fit, "A joint test") as (objective, x):
        if not _is_determined(objective, x)[places].all():
            raise ModelError("A joint test cannot include what is integrated out.")
        spread = objective.jacobian(x)[places] @ fit._root / se[:, None]
    # Tied quantities, such as effects that sum to 0, have fewer degrees of freedom than entries.
    weights, _, rank, _ = np.linalg.lstsq(spread, z, rcond=1e-10)
    if not np.allclose(spread @ weights, z, atol=1e-6):
        raise ModelError(f"The model ties {names} together, so they cannot all equal {value}.")
    return _chi_squared(weights @ weights, rank)


def laplace_draws(fit: FitRecord, count: int, seed: int) -> dict[str, np.ndarray]:
    """See `Fit.draws`."""
    if fit._root is None or fit.problems:
        raise ModelError(
            f"Laplace's approximation needs a regular optimum, but this is a {fit._title()}."
        )
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    noise = rng.normal(size=(require_count(count, "count"), len(fit._root.T)))
    with revisit(fit, "Drawing") as (objective, x):
        layout, points = objective.target.layout, np.tile(fit._position, (len(noise), 1))
        for name, block in objective.layout.slices.items():
            points[:, layout.slices[name]] += noise @ fit._root[block].T
        draws = by_name(layout.quantities, call(_report_each, objective.target, points))
        return {name: draws[name] for name in determined_names(objective, x)}


def determined_names(objective: Objective, x: np.ndarray) -> list[str]:
    """The quantities that the free parameters settle, with no part left to integrated ones."""
    masks = by_name(objective.target.layout.quantities, _is_determined(objective, x))
    return [name for name, mask in masks.items() if mask.all() and name not in objective.integrated]


def _is_determined(objective: Objective, x: np.ndarray) -> np.ndarray:
    size = sum(quantity.size for quantity in objective.target.layout.quantities)
    return np.broadcast_to(objective.conditional_variance(x), size) == 0


def _report_each(target: Target, points: Array) -> Array:
    return jax.lax.map(lambda x: reported(target, x), points)


def _chi_squared(statistic: float, df: Any) -> ChiSquaredTest:
    from scipy.special import chdtrc

    return ChiSquaredTest(float(statistic), int(df), float(chdtrc(df, statistic)))
