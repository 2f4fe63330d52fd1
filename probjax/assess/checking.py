"""Could the fitted model have produced data like those observed?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from probjax.assess.validation import brief
from probjax.modeling.identity import Fitted, require_all_rows
from probjax.modeling.prediction.pointwise import observed_term, rows_of
from probjax.modeling.prediction.predict import replicate
from probjax.modeling.prediction.replay import Draw
from probjax.runtime.arrays import as_numbers
from probjax.runtime.errors import ModelError
from probjax.runtime.placement import placed
from probjax.runtime.results import Saved


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Saved):
    """A statistic of a term's `observed` values, and of each draw's `replicated` ones."""

    kind = "predictive_check"

    term: str
    statistic: str
    observed: Any
    replicated: np.ndarray

    @property
    def p_value(self) -> Any:
        """The share of replicates at or above the observed. Near 0 or 1, the model misfits."""
        ties = np.isclose(self.replicated, self.observed, rtol=1e-12, atol=0)
        return np.mean((self.replicated >= self.observed) | ties, axis=0)

    def _title(self) -> str:
        figures = (self.observed, *np.quantile(self.replicated, [0.025, 0.975], 0), self.p_value)
        observed, low, high, p = map(brief, figures)
        return (
            f"Predictive check of {self.term} by {self.statistic}: observed {observed}, "
            f"95% of replicates from {low} to {high}, p-value {p}"
        )


@placed
def predictive_check(
    post: Fitted,
    statistic: Callable[[np.ndarray], Any],
    term: str | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> PredictiveCheck:
    """Compare `statistic(values)`, a number or a vector, between the data and their replicates.

    Rows that `where=` leaves out are dropped, and a row with a frequency comes that many times.

    Args:
        post: A posterior or a fit, with its model.
        statistic: A function of an array of the term's values.
        term: The observed term, if there are several.
        draws: How many replicates; by default one for each posterior draw.
        seed: The same seed gives the same replicates.

    Returns:
        The observed statistic, those of the replicates, and the p-value.
    """
    require_all_rows(post, "A predictive check", "Use .predict on each process's own.")
    name = observed_term(post, term)
    value, weights, censored, _ = rows_of(post, [name])[name]
    if np.any(censored) or np.any(weights % 1):
        raise ModelError(
            f"{name!r} has censored rows or fractional weights, which replicates cannot imitate. "
            "Use .predict, which draws every row uncensored, or state the limits with pj.Censored."
        )
    counts = weights.astype(int)
    most = counts.max()
    source: Any = np.arange(counts.size).reshape(counts.shape)
    if counts.ndim > 1 and (counts.reshape(len(counts), -1)[:, 0] == counts.T).all():
        counts = counts.reshape(len(counts), -1)[:, 0]  # Whole rows keep their shape.
    else:
        counts, source = counts.ravel(), source.ravel()
    source = np.repeat(source, counts, axis=0)
    copy = np.arange(len(source)) - np.repeat(np.cumsum(counts) - counts, counts)
    copy = copy.reshape(-1, *[1] * (source.ndim - 1))

    def report(draw: Draw, name: str) -> Array:
        drawn = draw.value(name) if most == 1 else draw.replicates(name, (most,))
        return drawn.reshape(most, -1)[copy, source]

    def measure(values: np.ndarray) -> np.ndarray:
        return as_numbers(statistic(values), "The statistic").astype(float)

    replicates = replicate(post, report, [name], draws, seed)[name]
    observed: Any = measure(np.ravel(value)[source])[()]
    replicated = np.array([measure(values) for values in replicates])
    if np.isnan(observed).any() or np.isnan(replicated).any():
        raise ValueError(f"The statistic is NaN for {name!r}, or for some of its replicates.")
    label = getattr(statistic, "__name__", "statistic").replace("<lambda>", "statistic")
    return PredictiveCheck(name, label, observed, replicated)
