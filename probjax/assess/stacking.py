"""`pj.stacking`: weights for a mixture of models' predictions (Yao and others 2018)."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import optimize

from probjax.assess.comparison import comparable, warn_of_each
from probjax.assess.grouping import By
from probjax.assess.leave_one_out import Loo
from probjax.results.posterior import Posterior
from probjax.runtime.errors import DataError
from probjax.runtime.problems import warn

_TOLERANCE = 1e-15  # Of the mean log score, between two steps of the search.
_MOST_STEPS = 1000
_LARGEST_GAP = 0.01  # From the best total log score.


def stacking(
    posteriors: Mapping[str, Posterior | Loo],
    term: str | Sequence[str] | None = None,
    *,
    by: By | None = None,
) -> pd.Series:
    """Find the weights with which a mixture of models best predicts rows that are left out.

    The weights maximise the leave-one-out log score of the mixture. They are not the probabilities
    of the models: one that adds nothing to the others gets 0, and copies of one share its weight.

    Args:
        posteriors: Each model's posterior, or its result from `pj.loo`, by name.
        term: The observed terms to predict, as for `pj.loo`. By default, all of them.
        by: Groups to leave out whole, as for `pj.loo`. By default, single rows are left out.

    Returns:
        A Series with a weight for each name, in the order given. The weights sum to 1.

    Raises:
        DataError: If the models differ in their responses, rows, weights, censoring or groups, or
            if one has a probability where another has a density.
        TypeError: If `posteriors` is not a dict of posteriors or `Loo` results.

    Warns:
        InferenceWarning: For each model's problems, and if the models may not be of the same data.

    Examples:
        >>> x, z, noise = np.random.default_rng(0).normal(size=(3, 50))
        >>> table = {"x": x, "z": z, "y": 2 * x + noise}
        >>> posts = {name: pj.sample(pj.formula(f"y ~ {name}", table)) for name in ("z", "x")}
        >>> weights = pj.stacking(posts)
        >>> weights.idxmax(), round(float(weights.sum()), 6)
        ('x', 1.0)
    """
    found = comparable(posteriors, term, by, "stacking")
    warn_of_each(found)
    logs = np.column_stack([own.pointwise for own in found.values()])
    best = logs.max(axis=1, keepdims=True)
    if not np.isfinite(best).all():
        raise DataError(
            "Some row has a predictive density that is undefined in one model, or 0 in all of "
            "them, so no weights are best. See pj.loo(post).pointwise for each."
        )
    frequencies = next(iter(found.values())).weights
    return pd.Series(_best_weights(np.exp(logs - best), frequencies), list(found), name="weight")


def _best_weights(densities: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Maximise the log score over the simplex. `densities` are (row, model)."""
    shares = frequencies / frequencies.sum()
    count = densities.shape[1]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # With the sum of the weights added, the optimum sums to 1 unasked (Kim and others 2020).
        mixture = np.maximum(densities @ weights, np.finfo(float).eps)
        return weights.sum() - shares @ np.log(mixture), 1 - (shares / mixture) @ densities

    options = {"ftol": _TOLERANCE, "maxiter": _MOST_STEPS}
    start = np.full(count, 1 / count)
    result = optimize.minimize(
        loss, start, jac=True, method="SLSQP", bounds=[(0, None)] * count, options=options
    )
    weights = np.where(result.x > np.sqrt(_TOLERANCE), result.x, 0.0)
    weights /= weights.sum()
    # The score is concave, so its steepest slope bounds how far it is from the maximum.
    gap = -loss(weights)[1].min() * frequencies.sum()
    if not gap <= _LARGEST_GAP * max(1.0, np.sqrt(frequencies.sum())):
        warn(f"The search for weights stopped up to {gap:.2g} short of the best total log score.")
    return weights
