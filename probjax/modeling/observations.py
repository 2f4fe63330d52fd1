"""What a likelihood is a likelihood of, so that only likelihoods of the same data are compared.

A file holds no data, so the record is made of digests and counts. The unit is an entry: one number
of an observed value, with its weight. Entries that are left out are no part of it.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.base import Distribution
from probjax.distributions.independent import Independent
from probjax.distributions.mixtures import HiddenMarkov
from probjax.modeling.structure import Structure
from probjax.modeling.terms import broadcast_rows
from probjax.program.flow import Slot
from probjax.runtime.errors import DataError, list_some
from probjax.runtime.problems import warn

_SINGLE_BITS = 24  # The significand of a float32.
_HARMLESS_ROUNDING = 1e-4  # As a share of the responses' range.
_DOUBLE_ROUNDING = 1e-14  # What a few operations in float64 leave, relative to the values.
_COUNT_ROUNDING = 1e-6  # Relative: weights may have been kept in float32.
_CHECKSUM_ROUNDING = 1e-9  # Absolute, in a checksum that lies between -1 and 1.
_MOST_COLUMNS = 100  # Of a matrix whose columns are recorded one by one.
_PAIRED_COLUMNS = 16  # Of a matrix of predictors. A few are enough to see a shuffle.


@dataclass(frozen=True)
class Observations:
    """The data of some likelihood terms.

    Attributes:
        count: The total weight of the entries.
        censored: That of the entries known only to lie above their value.
        masses: That of the entries that have a probability, and not a density.
        remainder: The share of the responses' size that their digests round away, so 0 for float32.
        pooled: Digests of the entries as a multiset, by aspect.
        in_order: Digests of the entries one after another, and of how they form rows.
        pairings: For each predictor, checksums of its order and of its pairing with the response.
        unverified: The terms whose data cannot be established: those of `m.add`, and those whose
            value or rows depend on a parameter. The fields above ignore them.
        sources: Digests of the arrays that the terms combine with parameters, if only for these.
    """

    count: float
    censored: float
    masses: float
    remainder: float
    pooled: Mapping[str, str]
    in_order: Mapping[str, str]
    pairings: Mapping[str, tuple[float, float]]
    unverified: tuple[str, ...]
    sources: tuple[str, ...]


class _Entries(NamedTuple):
    """Flat arrays, with an element for each entry."""

    value: np.ndarray
    weight: np.ndarray
    censored: np.ndarray  # By `censored=`, or an infinite `upper=`.
    above: np.ndarray  # By that, or by the upper limit of a continuous `Censored`.
    top: np.ndarray  # The other end of an interval from `upper=`; NaN if `value` says it all.
    dimension: np.ndarray  # 0 for a mass, 1 for a density, and less than 1 on a simplex.
    starts_row: np.ndarray


class _Events(NamedTuple):
    """What a family takes each observed number to mean."""

    value: ArrayLike  # A censoring limit stands for all that is beyond it.
    is_density: ArrayLike
    is_at_top: ArrayLike  # At the upper limit of a continuous `Censored`.


def observations_of(structure: Structure, terms: Sequence[str] | None = None) -> Observations:
    """The record of these likelihood terms, or of all. It is worked out in NumPy."""
    names = structure.target.layout.likelihoods if terms is None else terms
    verified = [name for name in names if _is_established(structure, name)]
    parts = [_entries(structure, name) for name in verified]
    empty = _Entries(*[np.zeros(0)] * len(_Entries._fields))
    every = _Entries(*map(np.concatenate, zip(empty, *parts, strict=True)))
    kept = every.weight > 0
    entries = _Entries(*(field[kept] for field in every))

    rounded = _rounded_responses(entries.value)
    distinct, place = np.unique(rounded, return_inverse=True)
    aspects = {
        "weights": entries.weight,
        "censored": entries.weight * entries.censored,
        "above": entries.weight * entries.above,
        "dimension": entries.weight * entries.dimension,
    }
    pooled = {key: _digest(_rounded_weights(np.bincount(place, x))) for key, x in aspects.items()}
    in_order = {key: _digest(_rounded_weights(x)) for key, x in aspects.items()}
    in_order |= {"rows": _digest(entries.starts_row), "size": str(kept.size), "kept": _digest(kept)}
    if (is_interval := ~np.isnan(entries.top)).any():  # Older files have no such digests.
        ends = np.column_stack([rounded[is_interval], _to_single(entries.top[is_interval])])
        pairs, which = np.unique(ends, axis=0, return_inverse=True)
        totals = _rounded_weights(np.bincount(which.ravel(), entries.weight[is_interval]))
        pooled["intervals"] = _digest(np.column_stack([pairs, totals]))
        in_order["intervals"] = _digest(np.column_stack([ends, np.flatnonzero(is_interval)]))
    is_one_term = len(names) == len(verified) == 1
    return Observations(
        count=float(entries.weight.sum()),
        censored=float(aspects["above"].sum()),
        masses=float(entries.weight[entries.dimension == 0].sum()),
        remainder=_remainder(entries.value, rounded, entries.weight),
        pooled=pooled | {"values": _digest(distinct)},
        in_order=in_order | {"values": _digest(rounded)},
        pairings=_pairings(structure, names[0], place, every.weight) if is_one_term else {},
        unverified=tuple(name for name in names if name not in verified),
        sources=_sources(structure, names, verified),
    )


def require_same(a: Observations, b: Observations, names: Sequence[str], *, ordered: bool) -> None:
    """Refuse likelihoods of different data, and warn if there is cause to suspect it.

    Args:
        a: One record.
        b: The other.
        names: What a message calls the two, such as "the smaller model" or "'a'".
        ordered: Whether rows are paired off one by one. If not, they may come in any order and
            in any terms, or be merged into frequency weights.

    Raises:
        DataError: If the data differ. It names the cause.
    """
    both = " and ".join(names)
    cause = _pooled_difference(a, b) or (_ordered_difference(a, b) if ordered else "")
    if unverified := dict.fromkeys([*a.unverified, *b.unverified]):
        # Such a term may hold the rows that seem to be missing, or a change of scale's Jacobian.
        shares_columns = set(a.sources) <= set(b.sources) or set(b.sources) <= set(a.sources)
        if not shares_columns or (cause and a.count and b.count):
            warn(
                f"The likelihoods of {both} may not be of the same data. They read different "
                f"values, and what {list_some(map(repr, unverified))} observes cannot be "
                "established. Check that both have the same responses, on the same scale."
            )
    elif cause:
        raise DataError(f"The likelihoods of {both} are not of the same data: {cause}")
    elif shuffled := _paired_otherwise(a, b):
        warn(
            f"The likelihoods of {both} may not be of the same data. The same values are observed, "
            f"but in other rows of {list_some(shuffled)}. Check the responses' order, and where=."
        )


def are_same_values(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two vectors of responses are the same, by the rule of `require_same`."""
    one, other = _rounded_responses(a), _rounded_responses(b)
    if not np.array_equal(one, other):
        return False
    weight = np.ones(len(a))
    return _remainders_agree(_remainder(a, one, weight), _remainder(b, other, weight))


def _pooled_difference(a: Observations, b: Observations) -> str:
    def differ(x: float, y: float) -> bool:
        return not math.isclose(x, y, rel_tol=_COUNT_ROUNDING)

    if differ(a.count, b.count):
        return (
            f"they have {a.count:.10g} and {b.count:.10g} observations. Fit both to the same rows, "
            "in the same form, with the same where= and weights=."
        )
    if a.pooled["values"] != b.pooled["values"] or a.pooled["weights"] != b.pooled["weights"]:
        if differ(a.censored, b.censored):
            return _other_censoring(a, b)
        if a.pooled["values"] == b.pooled["values"]:
            return (
                "they observe the same values, but not equally often. Fit both to the same "
                "response and rows, with the same where= and weights=."
            )
        return (
            "they do not observe the same values. Fit both to the same response and rows, on the "
            "same scale: for a model of log y, observe y itself under pj.LogNormal."
        )
    if not _remainders_agree(a.remainder, b.remainder):
        return "their responses agree to about seven digits only. Fit both to the same values."
    return _other_measure(a, b, a.pooled, b.pooled)


def _ordered_difference(a: Observations, b: Observations) -> str:
    one, other = a.in_order, b.in_order
    if one["values"] != other["values"] or one["weights"] != other["weights"]:
        return (
            "they do not observe the same values in the same order, with the same weights, so "
            "their rows cannot be paired. Give both the same rows, and list the terms alike."
        )
    if one["size"] == other["size"] and one["kept"] != other["kept"]:
        return "they leave out different rows. Give both the same where= and weights=."
    if one["rows"] != other["rows"]:
        return (
            "they group the values into different rows, so they predict different things. Give "
            "the observed values the same shape in both."
        )
    return _other_measure(a, b, one, other)


def _other_measure(
    a: Observations, b: Observations, one: Mapping[str, str], other: Mapping[str, str]
) -> str:
    """How the same values stand for different events, by the digests `one` and `other`."""
    if one.get("intervals") != other.get("intervals"):
        return "they put the values in different intervals. Give both the same upper=."
    # Either match will do: `censored=` equals `Censored`, and that equals any atom at its limit.
    if one["censored"] != other["censored"] and one["above"] != other["above"]:
        return _other_censoring(a, b)
    if one["dimension"] == other["dimension"]:
        return ""
    if not (a.masses or b.masses):
        return (
            "their densities are over spaces of different dimension, as when only one of them "
            "takes the values to add up to 1. Use families with the same constraint."
        )
    return (
        f"one has a probability mass where the other has a density ({a.masses:.10g} and "
        f"{b.masses:.10g} of the {a.count:.10g} observations have a mass), and a density depends "
        "on the units. Use families that are discrete, censored or inflated at the same values."
    )


def _other_censoring(a: Observations, b: Observations) -> str:
    return (
        f"they censor different rows ({a.censored:.10g} and {b.censored:.10g} observations). Give "
        "both the same censoring."
    )


def _paired_otherwise(a: Observations, b: Observations) -> list[str]:
    """The predictors that are the same row for row, but go with other responses."""
    shared = (name for name in a.pairings if name in b.pairings)
    agree = {
        name: np.isclose(a.pairings[name], b.pairings[name], 0, _CHECKSUM_ROUNDING)
        for name in shared
    }
    return [name for name, (order, pairing) in agree.items() if order and not pairing]


def _sources(structure: Structure, names: Sequence[str], verified: list[str]) -> tuple[str, ...]:
    """Digests of the data as they meet the parameters: log y, and not y, in a model of log y."""
    flow = structure.flow
    fixed = jax.tree.leaves(structure.slots.inspection.fixed_values)
    varying = structure.program.varying | flow.downstream(fixed)
    ends: list[Slot] = []
    slots: set[Slot] = set()
    for name in names:
        if name in verified:  # What its family makes of the values is no part of the data.
            term = structure.slots.observations[name]
            ends += jax.tree.leaves(term.distribution)
            slots.add(term.value)
        else:
            ends.append(structure.slots.log_likelihoods[name])
    behind = flow.upstream(ends) & varying
    slots.update(x for step in flow.steps if behind.intersection(step.outputs) for x in step.inputs)
    slots.update(ends)
    data = [x for x in slots if x not in varying and structure.columns_behind([x])]
    digests: set[str] = set()
    for array in structure.evaluate([slot for slot in data if flow.size(slot) > 1]):
        columns = array.reshape(len(array), -1).T
        for column in columns if len(columns) <= _MOST_COLUMNS else [array.ravel()]:
            # Two values mean the same, whether they are coded as 0 and 1, signs or a mask.
            is_highest = column == column.max()
            others = column[~is_highest]
            digests.add(_digest(is_highest if np.all(others == others[:1]) else column))
    return tuple(sorted(digests))


def _is_established(structure: Structure, name: str) -> bool:
    if (term := structure.slots.observations.get(name)) is None:
        return False
    return all(map(structure.is_known, jax.tree.leaves(term.data)))


def _entries(structure: Structure, name: str) -> _Entries:
    term = structure.slots.observations[name]
    value, where, weights, censored, upper, known, _ = structure.evaluate(term.data)
    shape = value.shape
    rows = math.prod(structure.program.shape(structure.slots.log_likelihoods[name]))

    def spread(array: ArrayLike | None, default: float) -> np.ndarray:
        """From the leading axes to every entry, as (row, entry)."""
        array = np.asarray(default if array is None else array, float)
        return broadcast_rows(array, shape).reshape(rows, -1)

    weight = np.where(spread(where if known is None else known, 1) != 0, spread(weights, 1), 0.0)
    is_censored = spread(censored, 0) != 0
    # Any parameters will do: a mixture asks only which of its weights are 0.
    events = structure.apply(_events, term.distribution, term.value)
    is_density = ~is_censored & (spread(events.is_density, 0) != 0)
    is_above = is_censored | (spread(events.is_at_top, 0) != 0)
    support = structure.slots.inspection.supports[name]
    free = 1.0
    if support.event_ndim and not support.discrete:
        free = math.prod(support.unconstrained_shape(shape)) / value.size
    entries = _Entries(
        value=spread(events.value, 0),
        weight=weight,
        censored=is_censored,
        above=is_above,
        top=spread(None, np.nan),
        dimension=is_density * free,
        starts_row=np.cumsum(weight > 0, axis=1) == 1,
    )
    if upper is not None:
        entries = _with_intervals(entries, spread(value, 0), spread(upper, 0), support.integer)
    return _Entries(*map(np.ravel, entries))


def _with_intervals(
    entries: _Entries, low: np.ndarray, high: np.ndarray, integer: bool
) -> _Entries:
    """The entries under `upper=`. An open end is recorded as `censored=` or `Censored` has it."""
    is_interval = low < high
    has_low = np.isfinite(low)
    has_high = np.isfinite(high)
    is_above = is_interval & has_low & ~has_high
    # A count of at most k must not pass for one of exactly k, which is a mass too.
    is_atom = is_interval & ~has_low & has_high & (not integer)
    value = np.where(has_low, low, np.where(has_high, high, 0.0))
    top = np.where(has_low, high, np.where(has_high, -np.inf, np.inf))
    return entries._replace(
        value=np.where(is_interval, value, entries.value),
        censored=is_above,
        above=np.where(is_interval, is_above, entries.above),
        top=np.where(is_interval & ~is_above & ~is_atom, top, np.nan),
        dimension=np.where(is_interval, 0.0, entries.dimension),
    )


def _events(distribution: Distribution, value: Array) -> _Events:
    if isinstance(distribution, Independent):
        return _events(distribution.distribution, value)
    support = distribution.support
    if not support.discrete:
        return _Events(value, np.True_, np.False_)
    value = value.astype(float)
    read = distribution._read(value)
    if support.integer:
        return _Events(read, np.False_, np.False_)
    if isinstance(distribution, HiddenMarkov):  # Step by step, and not summed over the sequence.
        dimension = super(HiddenMarkov, distribution)._dimension_at(value)
        axes = value.ndim - support.event_ndim + 1
    else:
        dimension = distribution._dimension_at(value)
        axes = value.ndim - support.event_ndim
    is_density = jnp.broadcast_to(dimension > 0, value.shape[:axes])
    return _Events(read, is_density, read == distribution._read(jnp.full_like(value, np.inf)))


def _pairings(
    structure: Structure, name: str, ranks: np.ndarray, weight: np.ndarray
) -> dict[str, tuple[float, float]]:
    """Checksums that tell shuffled responses from shuffled rows. `ranks` are of the kept ones."""
    term = structure.slots.observations[name]
    if len(structure.sites[name].shape) != 1:
        return {}
    by_place = np.random.RandomState(0).uniform(-1, 1, weight.size)  # This stream never changes.
    by_response = np.zeros(weight.size)
    by_response[weight > 0] = by_place[ranks]
    by_response *= _rounded_weights(weight)
    probes = np.stack([by_place, by_response / (np.abs(by_response).max() or 1.0)])
    rows, found = structure.axes.graph.of(term.value), {}
    for column in structure.columns_behind(term.distribution) - structure.response_columns:
        if structure.axes.of(column)[:1] != rows:
            continue
        table = np.reshape(column.array, (weight.size, -1))[:, :_PAIRED_COLUMNS].astype(float)
        for number, x in enumerate(np.where(np.isfinite(table), table, 0.0).T):
            order, pairing = probes @ x / (np.abs(x).sum() or 1.0)
            label = column.name if len(column.shape) == 1 else f"{column.name}[:, {number}]"
            found[repr(label)] = (float(order), float(pairing))
    return dict(sorted(found.items()))


def _rounded_responses(values: np.ndarray) -> np.ndarray:
    """To a float32's digits, unless that blurs them, as it does dates counted in seconds."""
    rounded = _to_single(values)
    if values.size and np.abs(values - rounded).max() > _HARMLESS_ROUNDING * np.ptp(values):
        return values
    return rounded


def _remainder(values: np.ndarray, rounded: np.ndarray, weight: np.ndarray) -> float:
    size = weight @ np.abs(values)
    return float(weight @ np.abs(values - rounded) / size) if size else 0.0


def _remainders_agree(a: float, b: float) -> bool:
    """Whether values that round alike are the same: one is the other in float32, or all but."""
    return min(a, b) == 0 or abs(a - b) <= _DOUBLE_ROUNDING


def _rounded_weights(weights: np.ndarray) -> np.ndarray:
    """Free of the rounding in a sum of fractions. Whole numbers stay exact."""
    if np.array_equal(whole := np.round(weights), weights):
        return weights
    return np.where(weights < 2**_SINGLE_BITS, _to_single(weights), whole)


def _to_single(values: np.ndarray) -> np.ndarray:
    """Round the significand only, so that nothing underflows or overflows."""
    significand, exponent = np.frexp(values)
    return np.ldexp(significand.astype(np.float32).astype(float), exponent)


def _digest(values: np.ndarray) -> str:
    plain = np.ascontiguousarray(np.asarray(values, float) + 0.0, "<f8")  # The sum turns -0 into 0.
    return hashlib.sha256(plain.data).hexdigest()[:24]
