"""`pj.compare`, and the checks that several models' results are of the same data."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from probjax.assess.grouping import By
from probjax.assess.leave_one_out import Loo, error_of_sum, estimate_loo
from probjax.modeling.observations import (
    are_same_values,
    require_same,
)
from probjax.modeling.prediction.pointwise import (
    likelihood_terms,
)
from probjax.results.posterior import Posterior
from probjax.runtime.errors import DataError
from probjax.runtime.placement import placed
from probjax.runtime.problems import warn_of

_WEIGHT_ROUNDING = 1e-6  # Relative: weights may have been kept in float32.


def compare(
    posteriors: Mapping[str, Posterior | Loo],
    term: str | Sequence[str] | None = None,
    *,
    by: By | None = None,
) -> pd.DataFrame:
    """Rank models of the same data by their leave-one-out predictive accuracy.

    Args:
        posteriors: Each model's posterior, or its result from `pj.loo`, by name.
        term: The observed terms to predict, as for `pj.loo`. By default, all of them.
        by: Groups to leave out whole, as for `pj.loo`. By default, single rows are left out.

    Returns:
        A data frame with a row for each model, best first. `elpd` is its expected log predictive
        density, and `se` the standard error of that. `elpd_diff` is its `elpd` minus the best
        model's, and `se_diff` the standard error of that difference.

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
        >>> ranking = pj.compare(posts)
        >>> list(ranking.index), list(ranking.columns)
        (['x', 'z'], ['elpd', 'se', 'elpd_diff', 'se_diff'])
    """
    found = comparable(posteriors, term, by, "compare")
    ranked = sorted(found, key=lambda name: -found[name].elpd)
    best, rows = found[ranked[0]], []
    for name in ranked:
        own = found[name]
        error = error_of_sum(own.pointwise - best.pointwise, own.weights)
        rows.append((own.elpd, own.se, own.elpd - best.elpd, error))
    warn_of_each(found)
    return pd.DataFrame(rows, ranked, ["elpd", "se", "elpd_diff", "se_diff"])


def comparable(
    posteriors: Mapping[str, Posterior | Loo],
    term: str | Sequence[str] | None,
    by: By | None,
    caller: str,
) -> dict[str, Loo]:
    """Each model's `Loo`, checked to be of the same data, and with any groups in one order."""
    if not isinstance(posteriors, Mapping) or not posteriors:
        raise TypeError(
            f"{caller} takes a dict of posteriors by name: {{'a': post_a, 'b': post_b}}."
        )
    for name, x in posteriors.items():
        if by is not None and isinstance(x, Loo) and x.labels is None:
            raise DataError(f"{name!r} leaves out rows, not groups. Give its posterior instead.")
    term = _common_terms(list(posteriors.values())) if term is None else term
    found = {
        n: x if isinstance(x, Loo) else estimate_loo(x, term, by) for n, x in posteriors.items()
    }
    for one, other in itertools.combinations(found, 2):
        _require_same_rows(found[one], found[other], (repr(one), repr(other)))
    return {name: _in_order_of_appearance(own) for name, own in found.items()}


def warn_of_each(found: Mapping[str, Loo]) -> None:
    """Pass on the models' problems, each under its model's name."""
    warn_of(
        [replace(p, message=f"In {n!r}: {p.message}") for n in found for p in found[n].problems]
    )


def _in_order_of_appearance(result: Loo) -> Loo:
    """Two models may name or sort the same groups differently."""
    if result._partition is None or result.labels is None:
        return result
    order = result._partition.order
    return replace(
        result,
        pointwise=result.pointwise[order],
        pareto_k=result.pareto_k[order],
        labels=tuple(result.labels[group] for group in order),
        _partition=replace(result._partition, order=np.arange(len(order))),
    )


def _common_terms(results: list[Posterior | Loo]) -> list[str] | None:
    """One order for the terms of posteriors that all have the same ones."""
    terms = [_all_terms(x) for x in results if isinstance(x, Posterior)]
    is_common = len(terms) == len(results) and all(set(own) == set(terms[0]) for own in terms)
    return terms[0] if is_common else None


@placed
def _all_terms(post: Posterior) -> list[str]:
    return likelihood_terms(post, None)


def _require_same_rows(a: Loo, b: Loo, names: tuple[str, str]) -> None:
    one, other = (x._partition and x._partition.digest for x in (a, b))
    if one != other:
        raise DataError(
            f"{names[0]} and {names[1]} do not leave out the same groups of rows, so they predict "
            "different things. Give both the same rows, in the same order, and the same by=."
        )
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
