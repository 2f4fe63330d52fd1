"""The rows' average mean under each of some values of a variable, and the errors of its changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.assess.means import Means
from probjax.assess.variables import Rows
from probjax.fit.draws import delta_method
from probjax.fit.record import FitRecord
from probjax.modeling.data import Data
from probjax.modeling.identity import Fitted
from probjax.modeling.prediction.predict import DRAWS_OF_A_FIT


@dataclass(frozen=True)
class Averages:
    """The average of the rows' means within each group, under each value of a variable.

    Attributes:
        scenarios: For each value, the request for the means, and the keywords that set it.
        baseline: Is taken from the rows' means first, so that differences keep their digits.
    """

    scenarios: Sequence[tuple[Means, Data]]
    rows: Rows
    seed: int
    baseline: np.ndarray | float = 0.0

    def of(self, result: Fitted, draws: int | None = None) -> np.ndarray:
        """An array (draw, group, value, ...). Whatever is drawn is the same for each value."""
        found = (
            means.draws(result, keywords, self._average, draws, self.seed)
            for means, keywords in self.scenarios
        )
        return np.stack(list(found), axis=2)

    def standard_errors(
        self, fit: FitRecord, estimates: np.ndarray, *, of_logs: bool
    ) -> np.ndarray | None:
        """Of the change from the first value to each other; None if the delta method cannot tell.

        `estimates` are the fit's averages, of shape (group, value, ...).
        """
        if estimates[:, 0].size > DRAWS_OF_A_FIT:  # A gradient costs as much as a draw.
            return None
        errors, first = [], None
        with delta_method(fit) as standard_error:
            for number, (means, keywords) in enumerate(self.scenarios):
                if (found := means.gradients(fit, keywords, self._average)) is None:
                    return None
                if of_logs:
                    divisors = estimates[:, number].ravel()
                    found = {name: (x.T / divisors).T for name, x in found.items()}
                if first is None:
                    first = found
                else:
                    errors.append(standard_error({n: found[n] - first[n] for n in found}))
        se = np.stack([own.reshape(estimates[:, 0].shape) for own in errors], axis=1)
        # A row that is left out may have no mean, and then spoils every gradient.
        return se if np.isfinite(se).all() else None

    def _average(self, means: Array) -> Array:
        """Done within each draw, so that the draws of all the rows are never held at once."""
        weights, codes, groups = self.rows
        means = jnp.atleast_1d(means - self.baseline)
        weights = weights.reshape(weights.shape + (1,) * (means.ndim - weights.ndim))
        terms = jnp.where(weights != 0, weights * means, 0.0)
        return jax.ops.segment_sum(terms, codes, len(groups))
