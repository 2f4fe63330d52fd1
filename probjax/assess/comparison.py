"""Leave-one-out predictive accuracy from one posterior, and the comparison of models by it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from probjax.modeling.prediction.pointwise import (
    likelihood_terms,
    log_likelihoods,
    row_weights,
    rows_of,
)
from probjax.results.diagnostics import ess
from probjax.results.posterior import Posterior
from probjax.results.psis import smooth
from probjax.runtime.errors import DataError, ModelError, list_some
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Saved

_BLOCK = 256  # Rows smoothed at once.
_EFFICIENCY_SCALARS = 200  # Of each parameter; plenty for a mean.


@dataclass(frozen=True, eq=False, repr=False)
class Loo(Saved):
    """Each row's log predictive density when it is left out (`pointwise`), and their sum.

    `weights` are the rows' frequencies; rows that `where=` leaves out have no entry. `p_loo` is
    the effective number of parameters, and `observed` holds the responses, flat.
    """

    kind = "loo"

    pointwise: np.ndarray
    pareto_k: np.ndarray
    weights: np.ndarray
    p_loo: float
    observed: np.ndarray | None
    problems: tuple[Problem, ...]

    @property
    def elpd(self) -> float:
        """The expected log predictive density of as many new rows."""
        return float(self.weights @ self.pointwise)

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return _error_of_sum(self.pointwise, self.weights)

    def _title(self) -> str:
        return (
            f"Leave-one-out over {self.weights.sum():g} rows: elpd {self.elpd:.2f}, se "
            f"{self.se:.2f}, p_loo {self.p_loo:.2f}, largest Pareto k {self.pareto_k.max():.2f}"
        )


def loo(post: Posterior, term: str | Sequence[str] | None = None) -> Loo:
    """Estimate, by importance sampling, how well each row is predicted from all the others.

    The rows are those of the named terms, or of all, one term after another. Of a row with a
    frequency, one copy is left out.
    """
    result = _loo(post, term)
    warn_of(result.problems)
    return result


def compare(
    posteriors: Mapping[str, Posterior | Loo], term: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Models of the same rows, best first. `elpd_diff` is each one's elpd less the best's."""
    if not isinstance(posteriors, Mapping) or not posteriors:
        raise TypeError("compare takes a dict of posteriors by name: {'a': post_a, 'b': post_b}.")
    found = {n: x if isinstance(x, Loo) else _loo(x, term) for n, x in posteriors.items()}
    ranked = sorted(found, key=lambda name: -found[name].elpd)
    best, rows = found[ranked[0]], []
    for name in ranked:
        own = found[name]
        a, b = own.observed, best.observed
        same = a is None or b is None or (a.shape == b.shape and np.allclose(a, b))
        if not (same and np.array_equal(own.weights, best.weights)):
            raise DataError(
                f"{name!r} ({len(own.weights)} rows) and {ranked[0]!r} ({len(best.weights)} rows) "
                "do not observe the same values in the same order, so their densities cannot be "
                "compared. Fit both to the same response, on the same scale, or choose a term=."
            )
        error = _error_of_sum(own.pointwise - best.pointwise, own.weights)
        rows.append((own.elpd, own.se, own.elpd - best.elpd, error))
    warn_of(
        [replace(p, message=f"In {n!r}: {p.message}") for n in found for p in found[n].problems]
    )
    return pd.DataFrame(rows, ranked, ["elpd", "se", "elpd_diff", "se_diff"])


def _loo(post: Posterior, term: str | Sequence[str] | None) -> Loo:
    if not isinstance(post, Posterior):
        raise TypeError(
            f"Leave-one-out needs a Posterior from pj.sample, not a {type(post).__name__}. "
            "Compare fits by .aic, or with pj.cross_validate."
        )
    names = likelihood_terms(post, term)
    terms, data = log_likelihoods(post, names), rows_of(post, names)
    weights = {name: row_weights(data[name]) for name in names}
    rows = {name: np.flatnonzero(weights[name]) for name in names}
    if sum(map(len, rows.values())) < 2 and sum(w.sum() for w in weights.values()) < 2:
        raise ModelError(f"{names[0]!r} is a single observation, so none can be left out.")
    draws, efficiency, blocks = len(terms[names[0]]), _efficiency(post), []
    for name in names:
        for block in np.split(rows[name], range(_BLOCK, len(rows[name]), _BLOCK)):
            frequency = weights[name][block, None]
            each = np.ascontiguousarray(terms[name][:, block].T) / frequency
            with np.errstate(all="ignore"):
                log_weights, k = smooth(-each * np.minimum(frequency, 1), efficiency)
                within = special.logsumexp(each, axis=1) - math.log(draws)
                blocks.append((special.logsumexp(each + log_weights, axis=1), k, within))
    pointwise, k, within = map(np.concatenate, zip(*blocks, strict=True))
    counts = np.concatenate([weights[name][rows[name]] for name in names])
    values = [x[w > 0] for x, w, _ in data.values() if x is not None]
    observed = np.concatenate(values, dtype=float) if len(values) == len(names) else None
    limit = min(0.7, 1 - 1 / math.log10(max(draws, 2)))
    places = [f"{name}[{row}]" for name in names for row in rows[name]]
    problems = _problems(post, names, [places[i] for i in np.flatnonzero(~(k <= limit))], limit)
    return Loo(pointwise, k, counts, float(counts @ (within - pointwise)), observed, problems)


def _problems(
    post: Posterior, names: list[str], rows: list[str], limit: float
) -> tuple[Problem, ...]:
    inherited = () if post.converged else post.problems
    if not rows:
        return inherited
    message = (
        f"Pareto k is above {limit:.2g} for {list_some(rows)}: the posterior leans so hard on "
        "each of these rows that its elpd is unreliable, and probably too high. Check them for "
        "errors, allow heavier tails, or refit without them by pj.cross_validate."
    )
    return (Problem("pareto_k", tuple(names), message), *inherited)


def _efficiency(post: Posterior) -> float:
    chains, draws = post.stats["steps"].shape
    flat = (post[name].reshape(chains, draws, -1)[..., :_EFFICIENCY_SCALARS] for name in post)
    sizes = ess(np.concatenate(list(flat), axis=2), "mean")
    return float(np.nanmean(sizes)) / (chains * draws) if np.isfinite(sizes).any() else 1.0


def _error_of_sum(values: np.ndarray, weights: np.ndarray) -> float:
    squares, count = weights @ (values - np.average(values, weights=weights)) ** 2, weights.sum()
    return math.sqrt(squares * count / (count - 1)) if count > 1 else math.nan
