"""Leave-one-out predictive accuracy from one posterior, and the comparison of models by it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from probjax.modeling.identity import structure_of
from probjax.modeling.observations import (
    Observations,
    are_same_values,
    observations_of,
    require_same,
)
from probjax.modeling.prediction.pointwise import (
    is_joint,
    likelihood_terms,
    log_likelihoods,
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
_WEIGHT_ROUNDING = 1e-6  # Relative: weights may have been kept in float32.


@dataclass(frozen=True, eq=False, repr=False)
class Loo(Saved):
    """Each row's log predictive density when it is left out (`pointwise`), and their sum.

    `weights` are the rows' frequencies; rows that `where=` leaves out have no entry. `p_loo` is
    the effective number of parameters, and `observed` holds the responses, flat.
    """

    kind = "loo"
    _records = (Observations,)

    pointwise: np.ndarray
    pareto_k: np.ndarray
    weights: np.ndarray
    p_loo: float
    observed: np.ndarray | None
    problems: tuple[Problem, ...]
    _observations: Observations | None = None  # None in older files.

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

    Of a row with a frequency, one copy is left out.

    Args:
        post: A posterior, with its model.
        term: The likelihood terms whose rows are predicted, one term after another. By default,
            all.

    Returns:
        Each row's log predictive density and Pareto k, and their total.

    Raises:
        ModelError: If there is only one observation, such as one sequence or one vector.
    """
    result = _loo(post, term)
    warn_of(result.problems)
    return result


def compare(
    posteriors: Mapping[str, Posterior | Loo], term: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Rank models of the same rows by their leave-one-out accuracy.

    Args:
        posteriors: Each model's posterior, or the result of `pj.loo`, by name.
        term: As for `pj.loo`.

    Returns:
        A row for each model, best first: `elpd` and `se`, and `elpd_diff` and `se_diff` for its
        elpd less the best's.

    Raises:
        DataError: If the models differ in their responses, rows, weights or censoring, or if one
            has a probability mass where another has a density.
    """
    if not isinstance(posteriors, Mapping) or not posteriors:
        raise TypeError("compare takes a dict of posteriors by name: {'a': post_a, 'b': post_b}.")
    term = _common_terms(list(posteriors.values())) if term is None else term
    found = {n: x if isinstance(x, Loo) else _loo(x, term) for n, x in posteriors.items()}
    for one, other in itertools.combinations(found, 2):
        _require_same_rows(found[one], found[other], (repr(one), repr(other)))
    ranked = sorted(found, key=lambda name: -found[name].elpd)
    best, rows = found[ranked[0]], []
    for name in ranked:
        own = found[name]
        error = _error_of_sum(own.pointwise - best.pointwise, own.weights)
        rows.append((own.elpd, own.se, own.elpd - best.elpd, error))
    warn_of(
        [replace(p, message=f"In {n!r}: {p.message}") for n in found for p in found[n].problems]
    )
    return pd.DataFrame(rows, ranked, ["elpd", "se", "elpd_diff", "se_diff"])


def _common_terms(results: list[Posterior | Loo]) -> list[str] | None:
    """One order for the terms of posteriors that all have the same ones."""
    terms = [likelihood_terms(x, None) for x in results if isinstance(x, Posterior)]
    is_common = len(terms) == len(results) and all(set(own) == set(terms[0]) for own in terms)
    return terms[0] if is_common else None


def _require_same_rows(a: Loo, b: Loo, names: tuple[str, str]) -> None:
    is_same = a.weights.shape == b.weights.shape
    is_same = is_same and np.allclose(a.weights, b.weights, rtol=_WEIGHT_ROUNDING, atol=0)
    if a._observations and b._observations:
        require_same(a._observations, b._observations, names, ordered=True)
    elif a.observed is not None and b.observed is not None:  # All that an older file says.
        is_same = is_same and are_same_values(a.observed, b.observed)
    if not is_same:
        raise DataError(
            f"{names[0]} ({len(a.weights)} rows) and {names[1]} ({len(b.weights)} rows) do not "
            "observe the same values in the same order, so their densities cannot be compared. "
            "Fit both to the same response, on the same scale, or choose a term=."
        )


def _loo(post: Posterior, term: str | Sequence[str] | None) -> Loo:
    if not isinstance(post, Posterior):
        raise TypeError(
            f"Leave-one-out needs a Posterior from pj.sample, not a {type(post).__name__}. "
            "Compare fits by .aic, or with pj.cross_validate."
        )
    names = likelihood_terms(post, term)
    terms, data = log_likelihoods(post, names), rows_of(post, names)
    weights = {name: data[name].frequencies for name in names}
    rows = {name: np.flatnonzero(weights[name]) for name in names}
    if sum(map(len, rows.values())) < 2 and sum(w.sum() for w in weights.values()) < 2:
        raise _single_observation(post, max(names, key=lambda name: len(rows[name])))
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
    values = [x[w > 0] for x, w, *_ in data.values() if x is not None]
    observed = np.concatenate(values, dtype=float) if len(values) == len(names) else None
    limit = min(0.7, 1 - 1 / math.log10(max(draws, 2)))
    places = [f"{name}[{row}]" for name in names for row in rows[name]]
    problems = _problems(post, names, [places[i] for i in np.flatnonzero(~(k <= limit))], limit)
    p_loo = float(counts @ (within - pointwise))
    observations = observations_of(structure_of(post), names)
    return Loo(pointwise, k, counts, p_loo, observed, problems, observations)


def _single_observation(post: Posterior, name: str) -> ModelError:
    message = f"{name!r} is a single observation, so none can be left out."
    if is_joint(post, name):
        message += (
            " Its entries have one joint density, as those of a sequence or a vector do. Give "
            "several independent ones as rows, or fit to a part and predict the rest."
        )
    return ModelError(message)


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
