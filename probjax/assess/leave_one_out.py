"""`pj.loo`: how well a posterior predicts each row, or each group, when that is left out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from probjax.assess.flat_draws import flat_draws
from probjax.assess.group_likelihood import (
    LARGEST_ERROR,
    LARGEST_TOTAL_ERROR,
    GroupLikelihoods,
    group_likelihoods,
)
from probjax.assess.group_sums import sums_within_groups
from probjax.assess.grouping import By, Grouping, Partition, read_grouping
from probjax.assess.imputed_rows import with_imputed_integrated
from probjax.assess.ownership import find_ownership
from probjax.modeling.encoded import kept_rows_of
from probjax.modeling.identity import require_all_rows, structure_of
from probjax.modeling.labels import Labels
from probjax.modeling.observations import (
    Observations,
    observations_of,
)
from probjax.modeling.prediction.pointwise import (
    Rows,
    is_joint,
    likelihood_terms,
    rows_of,
)
from probjax.modeling.structure import Structure
from probjax.results.diagnostics import ess
from probjax.results.posterior import Posterior
from probjax.results.psis import highest_reliable_k, smooth
from probjax.results.row_likelihoods import row_likelihoods
from probjax.runtime.errors import ModelError, list_some
from probjax.runtime.placement import placed
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Saved

_BLOCK = 256  # Rows smoothed at once.
_EFFICIENCY_SCALARS = 200  # Of each parameter; plenty for a mean.
_MOST_INTEGRATED = 50  # Scalars a group. Its Hessian is dense, and is found at every draw.


@dataclass(frozen=True, eq=False, repr=False)
class Loo(Saved):
    """A model's leave-one-out predictive accuracy, as `pj.loo` returns it.

    It has an entry for each row, one term after another, or for each group that was left out. A row
    that `where=` excludes has no entry.

    Attributes:
        pointwise: The log predictive density of each entry when it is left out, of shape (entry,).
        pareto_k: The shape of the tail of each entry's importance weights, of shape (entry,).
            Above 0.7, its log density is unreliable.
        weights: How many times each entry counts, of shape (entry,).
        p_loo: The effective number of parameters.
        observed: The observed values, as one vector. It is None if a term comes from `m.add`.
        problems: Any reasons not to trust these figures.
        labels: The label of each group. It is None if single rows were left out.
        integrated: The names of the parameters that were integrated out of the groups'
            likelihoods, wholly or in part.

    Examples:
        >>> x, z, noise = np.random.default_rng(0).normal(size=(3, 50))
        >>> table = {"x": x, "z": z, "y": 2 * x + noise}
        >>> found = pj.loo(pj.sample(pj.formula("y ~ x", table)))
        >>> bool(np.isclose(found.elpd, found.pointwise.sum()))
        True
        >>> list(found.to_frame().columns)
        ['elpd', 'pareto_k', 'weight']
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
    _table_rows: np.ndarray | None = None  # Each entry's row, if a formula dropped some.

    @property
    def elpd(self) -> float:
        """The expected log predictive density: the weighted sum of `pointwise`."""
        return float(self.weights @ self.pointwise)

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return error_of_sum(self.pointwise, self.weights)

    def to_frame(self) -> pd.DataFrame:
        """Make a table with a row for each entry.

        Returns:
            A data frame with the columns `elpd`, `pareto_k` and `weight`. If groups were left out,
            its index holds their labels. If a formula dropped rows, it holds each entry's position
            in the table that was given.
        """
        labels = self._table_rows if self.labels is None else self.labels
        index = None if labels is None else pd.Index(labels, tupleize_cols=False)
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
    """Estimate how well a model predicts each row when it is fitted to all the others.

    This is leave-one-out cross-validation without refitting, by Pareto-smoothed importance sampling
    (PSIS-LOO). If `weights=` makes a row count several times, one copy of it is left out.

    Args:
        post: A posterior, with its model.
        term: The name of the likelihood term whose rows are predicted, or a list of names. By
            default, all the terms.
        by: To leave out whole groups: the name of a column of the model's data, a label for each
            row, or a dict of either by term. A group is then predicted as a new one would be: the
            parameters that affect it alone are integrated out over their prior.

    Returns:
        A `Loo`, with each row's or group's log predictive density and Pareto k, and their total.

    Raises:
        DataError: If `by` has the wrong number of labels, or only one group.
        ModelError: If a name is unknown, or there is only one observation, such as one sequence.
        TypeError: If `post` is not a `Posterior`. For a fit, use `pj.cross_validate`.

    Warns:
        InferenceWarning: If a Pareto k is above 0.7 (`pareto_k`), if a row's or a group's own
            unknowns could not be integrated out, or if the posterior did not converge.

    Examples:
        >>> x, z, noise = np.random.default_rng(0).normal(size=(3, 50))
        >>> table = {"x": x, "z": z, "y": 2 * x + noise}
        >>> found = pj.loo(pj.sample(pj.formula("y ~ x", table)))
        >>> found.pointwise.shape, round(found.p_loo)  # An intercept, a slope and sigma.
        ((50,), 3)
    """
    result = estimate_loo(post, term, by)
    warn_of(result.problems)
    return result


@placed
def estimate_loo(post: Posterior, term: str | Sequence[str] | None, by: By | None) -> Loo:
    """`loo`, without its warnings."""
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
    table_rows = None
    if (kept := kept_rows_of(structure_of(post).model.function)) is not None:
        [name] = names  # A formula has one term.
        table_rows = rows[name] = np.flatnonzero(kept)[rows[name]]
    places = [f"{name}[{row}]" for name in names for row in rows[name]]
    cause = (
        "the posterior leans so hard on each of these rows that its elpd is unreliable, and "
        "probably too high. Check them for errors, allow heavier tails, or refit without them by "
        "pj.cross_validate."
    )
    problems = (*unsummed, *unintegrated, *_problems(post, names, places, k, cause))
    p_loo = float(counts @ (within - pointwise))
    observations = observations_of(structure_of(post), names)
    return Loo(
        pointwise,
        k,
        counts,
        p_loo,
        _responses(data),
        problems,
        observations,
        _table_rows=table_rows,
    )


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
        *_find_flat_effects(structure, ownership.improper),
        *_find_poor_integrals(likelihoods, grouping),
        *_problems(post, names, [f"group {label!r}" for label in grouping.labels], k, cause),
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


def _find_flat_effects(structure: Structure, suspects: tuple[str, ...]) -> tuple[Problem, ...]:
    """`flat_draws` hides the prior of a field with latent entries, so the model's own decides."""
    priors = {name: structure.prior(name) for name in suspects}
    if not (names := tuple(n for n, p in priors.items() if p.distribution is None or p.lacks)):
        return ()
    message = (
        f"Some of {list_some(map(repr, names))} bears on one group alone, and has a flat prior. "
        "Nothing predicts it once that group is left out, so the elpd is too high by any amount. "
        "Give it a proper prior, or a hierarchical one."
    )
    return (Problem("improper", names, message),)


def _find_poor_integrals(found: GroupLikelihoods, grouping: Grouping) -> tuple[Problem, ...]:
    poor = np.flatnonzero(~(found.errors <= LARGEST_ERROR))
    if not len(poor) and found.total_error <= LARGEST_TOTAL_ERROR:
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
    limit = highest_reliable_k(post.stats["steps"].size)
    if not (high := [places[i] for i in np.flatnonzero(~(k <= limit))]):
        return inherited
    message = f"Pareto k is above {limit:.2g} for {list_some(high)}: {cause}"
    return (Problem("pareto_k", tuple(names), message), *inherited)


def _efficiency(post: Posterior) -> float:
    """The mean effective sample size, as a share of the draws."""
    chains, draws = post.stats["steps"].shape
    flat = (post[name].reshape(chains, draws, -1)[..., :_EFFICIENCY_SCALARS] for name in post)
    sizes = ess(np.concatenate(list(flat), axis=2), "mean")
    return float(np.nanmean(sizes)) / (chains * draws) if np.isfinite(sizes).any() else 1.0


def error_of_sum(values: np.ndarray, weights: np.ndarray) -> float:
    """The standard error of the sum of independent values, each repeated `weights` times."""
    count = weights.sum()
    squares = weights @ (values - np.average(values, weights=weights)) ** 2
    return math.sqrt(squares * count / (count - 1)) if count > 1 else math.nan
