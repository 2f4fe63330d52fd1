"""Could the fitted model have produced data like those observed?"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from probjax.assess.validation import brief
from probjax.fit.result import Fit
from probjax.modeling.identity import require_all_rows, structure_of
from probjax.modeling.prediction.pointwise import observed_term, rows_of
from probjax.modeling.prediction.predict import replicate
from probjax.modeling.prediction.replay import Draw
from probjax.results.posterior import Posterior
from probjax.runtime.arrays import as_numbers
from probjax.runtime.errors import ModelError
from probjax.runtime.placement import placed
from probjax.runtime.results import Saved

_ROUNDING = 1e-12  # Relative. Statistics that are closer than this count as equal.


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Saved):
    """A statistic of the data and of their replicates, as `pj.predictive_check` returns it.

    Attributes:
        term: The name of the observed term.
        statistic: The name of the function that computed the statistic.
        observed: The statistic of the real data: a number, or an array.
        replicated: The statistic of each replicate, of shape (draw, ...).

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> check = pj.predictive_check(pj.sample(model), np.max, draws=500)
        >>> float(check.observed), check.replicated.shape
        (7.9, (500,))
    """

    kind = "predictive_check"

    term: str
    statistic: str
    observed: np.ndarray
    replicated: np.ndarray

    @property
    def p_value(self) -> np.ndarray:
        """The share of replicates whose statistic is at least the observed one, in its shape.

        A value near 0 or 1 shows a feature of the data that the model does not reproduce.
        """
        ties = np.isclose(self.replicated, self.observed, rtol=_ROUNDING, atol=0)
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
    post: Posterior | Fit,
    statistic: Callable[[np.ndarray], ArrayLike],
    term: str | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> PredictiveCheck:
    """Compare a statistic of the data with that of data simulated from the fitted model.

    Each replicate is a new set of responses for the fitted rows. Rows that `where=` excludes are
    dropped from both, and a row with a frequency weight comes that many times. If the term is a
    matrix, its imputed cells are NaN in both; but if `where=` excludes only some cells of a row,
    the statistic gets the remaining cells as one vector.

    Args:
        post: A posterior or a fit, with its model.
        statistic: A function, such as `np.std`, from a NumPy array of the term's values to a
            number, or to an array of a fixed shape.
        term: The name of the observed term, if there are several.
        draws: The number of replicates. By default, one for each posterior draw, or 1,000 for a
            fit.
        seed: The same seed gives the same replicates.

    Returns:
        A `PredictiveCheck`, with the `observed` and `replicated` statistics, and the `p_value`.

    Raises:
        ModelError: If the term has censored rows or fractional weights.
        TypeError: If `statistic` is not a function.
        ValueError: If the statistic is NaN, or its shape varies.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> check = pj.predictive_check(pj.sample(model), np.max, draws=500)
        >>> bool(0.05 < check.p_value < 0.95)
        True
    """
    if not callable(statistic):
        raise TypeError(f"statistic must be a function, such as np.std, not {statistic!r:.60}.")
    require_all_rows(post, "A predictive check", "Use .predict on each process's own.")
    name = observed_term(post, term)
    value, weights, censored, _ = rows_of(post, [name])[name]
    if np.any(censored) or np.any(weights % 1):
        raise ModelError(
            f"{name!r} has censored rows or fractional weights, which replicates cannot imitate. "
            "Use .predict, which draws every row uncensored, or state the limits with pj.Censored."
        )
    most = int(weights.max())
    counts = weights.astype(int)
    if counts.ndim > 1 and structure_of(post).slots.observations[name].imputes:
        # A row with a missing cell keeps its shape, so that a statistic can go along an axis.
        of_row = counts.max(axis=tuple(range(1, counts.ndim)), keepdims=True)
        counts = np.where(counts == 0, of_row, counts)
    copy, source = _copies(counts)
    is_gap = np.ravel(weights == 0)[source]

    def report(draw: Draw, name: str) -> Array:
        drawn = draw.value(name) if most == 1 else draw.replicates(name, (most,))
        return drawn.reshape(most, -1)[copy, source]

    def measure(values: np.ndarray) -> np.ndarray:
        values = np.where(is_gap, np.nan, values) if is_gap.any() else values
        return as_numbers(statistic(values), "The statistic").astype(float)

    replicates = replicate(post, report, [name], draws, seed)[name]
    observed = measure(np.ravel(value)[source])[()]
    measured = [measure(values) for values in replicates]
    for own in (own for own in measured if own.shape != observed.shape):
        raise ValueError(
            f"The statistic must always have one shape, but has {observed.shape} for the data and "
            f"{own.shape} for a replicate. To count values, fix the length of the result."
        )
    replicated = np.array(measured)
    if np.isnan(observed).any() or np.isnan(replicated).any():
        cure = " Its missing cells are NaN, so use np.nanmean or the like." * bool(is_gap.any())
        raise ValueError(f"The statistic is NaN for {name!r}, or for some of its replicates.{cure}")
    label = getattr(statistic, "__name__", "statistic").replace("<lambda>", "statistic")
    return PredictiveCheck(name, label, observed, replicated)


def _copies(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the data with each entry repeated `counts` times: which copy, of which flat entry."""
    source: np.ndarray = np.arange(counts.size).reshape(counts.shape)
    if counts.ndim > 1 and (counts.reshape(len(counts), -1)[:, 0] == counts.T).all():
        counts = counts.reshape(len(counts), -1)[:, 0]  # Whole rows keep their shape.
    else:
        counts, source = counts.ravel(), source.ravel()
    source = np.repeat(source, counts, axis=0)
    copy = np.arange(len(source)) - np.repeat(np.cumsum(counts) - counts, counts)
    return copy.reshape(-1, *[1] * (source.ndim - 1)), source
