"""Leave-one-out predictive accuracy from one posterior, and the comparison of models by it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from probjax.assess.flat_draws import flat_draws
from probjax.assess.group_likelihood import GroupLikelihoods, group_likelihoods
from probjax.assess.group_sums import sums_within_groups
from probjax.assess.grouping import By, Grouping, Partition, read_grouping
from probjax.assess.imputed_rows import with_imputed_integrated
from probjax.assess.ownership import find_ownership
from probjax.modeling.identity import require_all_rows, structure_of
from probjax.modeling.labels import Labels
from probjax.modeling.observations import (
    Observations,
    are_same_values,
    observations_of,
    require_same,
)
from probjax.modeling.prediction.pointwise import (
    Rows,
    is_joint,
    likelihood_terms,
    rows_of,
)
from probjax.results.diagnostics import ess
from probjax.results.posterior import Posterior
from probjax.results.psis import smooth
from probjax.results.row_likelihoods import row_likelihoods
from probjax.runtime.errors import DataError, ModelError, list_some
from probjax.runtime.placement import placed
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Saved

_BLOCK = 256  # Rows smoothed at once.
_EFFICIENCY_SCALARS = 200  # Of each parameter; plenty for a mean.
_WEIGHT_ROUNDING = 1e-6  # Relative: weights may have been kept in float32.
_MOST_INTEGRATED = 50  # Scalars a group. Its Hessian is dense, and is found at every draw.
_LARGEST_ERROR = 0.1  # Of the integral, in a group's log likelihood,
_LARGEST_TOTAL_ERROR = 0.5  # and in their sum.


@dataclass(frozen=True, eq=False, repr=False)
class Loo(Saved):
    """Each row's log predictive density when it is left out (`pointwise`), and their sum.

    `weights` are the rows' frequencies; rows that `where=` leaves out have no entry. `p_loo` is
    the effective number of parameters, and `observed` holds the responses, flat.

    If groups were left out, the entries are those of the groups in `labels`, and `integrated`
    names the parameters that were integrated out, wholly or in part.
    """

    kind = "loo"
    _records = (Observations, Partition)

    pointwise: np.ndarray
    pareto_k: np.ndarray
    weights: np.ndarray
    p_loo: float
    observed: np.ndarray | None
    problems: tuple[Problem, ...]
    _observations: Observations | None = None  # None in older files.
    labels: Labels | None = None
    integrated: tuple[str, ...] = ()
    _partition: Partition | None = None

    @property
    def elpd(self) -> float:
        """The expected log predictive density of as many new rows."""
        return float(self.weights @ self.pointwise)

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return _error_of_sum(self.pointwise, self.weights)

    def to_frame(self) -> pd.DataFrame:
        """The entries as a table.

        Returns:
            The columns `elpd`, `pareto_k` and `weight`, by the groups' labels if there are any.
        """
        index = None if self.labels is None else pd.Index(self.labels, tupleize_cols=False)
        columns = {"elpd": self.pointwise, "pareto_k": self.pareto_k, "weight": self.weights}
        return pd.DataFrame(columns, index)

    def _title(self) -> str:
        units = "rows" if self.labels is None else "groups"
        return (
            f"Leave-one-out over {self.weights.sum():g} {units}: elpd {self.elpd:.2f}, se "
            f"{self.se:.2f}, p_loo {self.p_loo:.2f}, largest Pareto k {self.pareto_k.max():.2f}"
        )

    def _notes(self) -> list[str]:
        note = f"Integrated out of each group's likelihood: {list_some(self.integrated)}."
        return [note] * bool(self.integrated) + super()._notes()


def loo(post: Posterior, term: str | Sequence[str] | None = None, *, by: By | None = None) -> Loo:
    """Estimate, by importance sampling, how well each row is predicted from all the others.

    Of a row with a frequency, one copy is left out.

    Args:
        post: A posterior, with its model.
        term: The likelihood terms whose rows are predicted, one term after another. By default,
            all.
        by: To leave out whole groups: the name of a column of the model's data, a label for each
            row, or a dict of either by term. A group is then predicted as a new one would be, with
            the parameters that bear on it alone integrated out over their prior.

    Returns:
        Each row's or group's log predictive density and Pareto k, and their total.

    Raises:
        ModelError: If there is only one observation, such as one sequence or one vector.
    """
    result = _loo(post, term, by)
    warn_of(result.problems)
    return result


def compare(
    posteriors: Mapping[str, Posterior | Loo],
    term: str | Sequence[str] | None = None,
    *,
    by: By | None = None,
) -> pd.DataFrame:
    """Rank models of the same rows by their leave-one-out accuracy.

    Args:
        posteriors: Each model's posterior, or the result of `pj.loo`, by name.
        term: As for `pj.loo`.
        by: As for `pj.loo`, to predict whole groups.

    Returns:
        A row for each model, best first: `elpd` and `se`, and `elpd_diff` and `se_diff` for its
        elpd less the best's.

    Raises:
        DataError: If the models differ in their responses, rows, weights or censoring, or if one
            has a probability mass where another has a density.
    """
    found = comparable(posteriors, term, by, "compare")
    ranked = sorted(found, key=lambda name: -found[name].elpd)
    best, rows = found[ranked[0]], []
    for name in ranked:
        own = found[name]
        error = _error_of_sum(own.pointwise - best.pointwise, own.weights)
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
    found = {n: x if isinstance(x, Loo) else _loo(x, term, by) for n, x in posteriors.items()}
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


@placed
def _loo(post: Posterior, term: str | Sequence[str] | None, by: By | None) -> Loo:
    if not isinstance(post, Posterior):
        raise TypeError(
            f"Leave-one-out needs a Posterior from pj.sample, not a {type(post).__name__}. "
            "Compare fits by .aic, or with pj.cross_validate."
        )
    require_all_rows(post, "Leave-one-out", "Score held-out rows with pj.scores.log_density.")
    names = likelihood_terms(post, term)
    data = rows_of(post, names)
    return _by_row(post, data) if by is None else _by_group(post, data, by)


def _by_row(post: Posterior, data: Mapping[str, Rows]) -> Loo:
    names = list(data)
    terms, unsummed = row_likelihoods(post, names)
    terms, unintegrated = with_imputed_integrated(post, terms)
    weights = {name: data[name].frequencies for name in names}
    rows = {name: np.flatnonzero(weights[name]) for name in names}
    if sum(map(len, rows.values())) < 2 and sum(w.sum() for w in weights.values()) < 2:
        raise _single_observation(post, max(names, key=lambda name: len(rows[name])))
    efficiency = _efficiency(post)
    parts = [_leave_out(terms[name], weights[name], efficiency) for name in names]
    pointwise, k, within = np.hstack(parts)
    counts = np.concatenate([weights[name][rows[name]] for name in names])
    places = [f"{name}[{row}]" for name in names for row in rows[name]]
    cause = (
        "the posterior leans so hard on each of these rows that its elpd is unreliable, and "
        "probably too high. Check them for errors, allow heavier tails, or refit without them by "
        "pj.cross_validate."
    )
    problems = (*unsummed, *unintegrated, *_problems(post, names, places, k, cause))
    p_loo = float(counts @ (within - pointwise))
    observations = observations_of(structure_of(post), names)
    return Loo(pointwise, k, counts, p_loo, _responses(data), problems, observations)


def _by_group(post: Posterior, data: Mapping[str, Rows], by: By) -> Loo:
    names = list(data)
    structure = structure_of(post)
    # The density of such a vector's observed cells is part of the missing ones' prior.
    for name in filter(structure.has_split_vectors, structure.imputed.values()):
        raise ModelError(
            f"Groups cannot be left out while {name!r} has partly missing vectors. Leave out rows, "
            "or refit without each group by pj.cross_validate(..., by=)."
        )
    grouping = read_grouping(structure, by, {name: data[name].frequencies for name in names})
    sums, summed_grouping = sums_within_groups(structure.target, grouping)
    _, target, x, _ = flat_draws(post, sums)
    ownership = find_ownership(target, x, summed_grouping, _MOST_INTEGRATED)
    likelihoods = group_likelihoods(target, x, ownership)
    counts = np.ones(len(grouping.labels))
    pointwise, k, within = _leave_out(likelihoods.values, counts, _efficiency(post))
    cause = (
        "the posterior leans so hard on each of these groups that its elpd is unreliable, and "
        "probably too high. There may be few groups, or effects that cannot be integrated out: "
        f"those of a joint prior, those that other rows read, or over {_MOST_INTEGRATED} a group. "
        "Refit without the groups by pj.cross_validate(..., by=)."
    )
    problems = (
        *_find_flat_effects(ownership.improper),
        *_find_poor_integrals(likelihoods, grouping),
        *_problems(post, names, [repr(label) for label in grouping.labels], k, cause),
    )
    return Loo(
        pointwise=pointwise,
        pareto_k=k,
        weights=counts,
        p_loo=float(np.sum(within - pointwise)),
        observed=_responses(data),
        problems=problems,
        _observations=observations_of(structure, names),
        labels=grouping.labels,
        integrated=(
            *sums.summed,
            *target.layout.owners(np.flatnonzero(ownership.coordinates >= 0)),
        ),
        _partition=grouping.partition,
    )


def _leave_out(weighted: np.ndarray, frequencies: np.ndarray, efficiency: float) -> np.ndarray:
    """From log likelihoods, (draw, unit): each counted unit's elpd, k and within-sample density."""
    units = np.flatnonzero(frequencies)
    blocks = []
    for block in np.split(units, range(_BLOCK, len(units), _BLOCK)):
        frequency = frequencies[block, None]
        each = np.ascontiguousarray(weighted[:, block].T) / frequency
        with np.errstate(all="ignore"):
            log_weights, k = smooth(-each * np.minimum(frequency, 1), efficiency)
            within = special.logsumexp(each, axis=1) - math.log(len(weighted))
            blocks.append([special.logsumexp(each + log_weights, axis=1), k, within])
    return np.hstack(blocks)


def _responses(data: Mapping[str, Rows]) -> np.ndarray | None:
    values = [x[w > 0] for x, w, *_ in data.values() if x is not None]
    return np.concatenate(values, dtype=float) if len(values) == len(data) else None


def _find_flat_effects(names: tuple[str, ...]) -> tuple[Problem, ...]:
    if not names:
        return ()
    message = (
        f"Some of {list_some(map(repr, names))} bears on one group alone, and has a flat prior. "
        "Nothing predicts it once that group is left out, so the elpd is too high by any amount. "
        "Give it a proper prior, or a hierarchical one."
    )
    return (Problem("improper", names, message),)


def _find_poor_integrals(found: GroupLikelihoods, grouping: Grouping) -> tuple[Problem, ...]:
    poor = np.flatnonzero(~(found.errors <= _LARGEST_ERROR))
    if not len(poor) and found.total_error <= _LARGEST_TOTAL_ERROR:
        return ()
    worst = poor if len(poor) else np.argsort(-found.errors)
    listed = list_some(repr(grouping.labels[group]) for group in worst)
    message = (
        f"The integrals over the parameters of {listed} did not settle: "
        f"a group's log likelihood is uncertain by {found.errors.max():.2g}, and "
        f"their sum by {found.total_error:.2g}. Those parameters are many, or far from normal. "
        "Refit without the groups by pj.cross_validate(..., by=)."
    )
    return (Problem("poor_approximation", tuple(grouping.codes), message),)


def _single_observation(post: Posterior, name: str) -> ModelError:
    message = f"{name!r} is a single observation, so none can be left out."
    if is_joint(post, name):
        message += (
            " Its entries have one joint density, as those of a sequence or a vector do. Give "
            "several independent ones as rows, or fit to a part and predict the rest."
        )
    return ModelError(message)


def _problems(
    post: Posterior, names: list[str], places: list[str], k: np.ndarray, cause: str
) -> tuple[Problem, ...]:
    """Those of the posterior, after one for any of the `places` whose `k` is too high."""
    inherited = () if post.converged else post.problems
    limit = min(0.7, 1 - 1 / math.log10(max(post.stats["steps"].size, 2)))
    if not (high := [places[i] for i in np.flatnonzero(~(k <= limit))]):
        return inherited
    message = f"Pareto k is above {limit:.2g} for {list_some(high)}: {cause}"
    return (Problem("pareto_k", tuple(names), message), *inherited)


def _efficiency(post: Posterior) -> float:
    chains, draws = post.stats["steps"].shape
    flat = (post[name].reshape(chains, draws, -1)[..., :_EFFICIENCY_SCALARS] for name in post)
    sizes = ess(np.concatenate(list(flat), axis=2), "mean")
    return float(np.nanmean(sizes)) / (chains * draws) if np.isfinite(sizes).any() else 1.0


def _error_of_sum(values: np.ndarray, weights: np.ndarray) -> float:
    squares, count = weights @ (values - np.average(values, weights=weights)) ** 2, weights.sum()
    return math.sqrt(squares * count / (count - 1)) if count > 1 else math.nan
