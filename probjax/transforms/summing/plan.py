"""Which discrete unknowns can be summed out, and in what order.

This is bucket elimination (Dechter 1999), with all the entries of an unknown side by side, as in
Obermeyer et al.'s (2019) plated factor graphs. It needs each entry of a term to read at most one
entry of an unknown. That holds for a scalar, for one a row or a group, and for these nested.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from probjax.distributions.fields import GaussianField
from probjax.modeling.discrete import Range, ranges_of
from probjax.modeling.target import Target
from probjax.program.entries import NONE, SEVERAL
from probjax.runtime.errors import ModelError, list_some
from probjax.transforms.summing.switches import find_switches
from probjax.transforms.summing.terms import (
    LIKELIHOOD,
    PRIOR,
    Reading,
    Term,
    entry_numbers,
    read_terms,
    rows_of_entries,
    terms_of,
)

# The numbers in one table. A gradient holds about ten arrays of this size.
MOST_NUMBERS = 30_000_000

# A table has an axis for each unknown that it reads, and a last one of entries. It comes from a
# term, or from summing out the unknown of this name.
Source = Term | str


class TooLarge(ModelError):
    """The tables of a sum would not fit in memory."""


class Factor(NamedTuple):
    """Those `entries` of a table that read the same unknowns, and which entry of each they read."""

    source: Source
    entries: np.ndarray
    owners: Mapping[str, np.ndarray]


class Bucket(NamedTuple):
    """The factors that read an unknown when it is summed out.

    `links` has, for each other unknown that they read, its entry for each entry of this one.
    """

    name: str
    factors: tuple[Factor, ...]
    links: Mapping[str, np.ndarray]


class Plan(NamedTuple):
    """The order in which discrete unknowns are summed out, and the tables that this takes.

    Attributes:
        ranges: Of all the discrete unknowns.
        readings: Of the terms that read a summed one.
        switches: For those terms that are change points, what `find_switches` found.
        buckets: In the order of summing.
        results: The factors that are left, which read no summed unknown.
        coupled: The unknowns that cannot be summed out.
        priors: The continuous parameters whose priors count; None for all.
    """

    ranges: Mapping[str, Range]
    readings: Mapping[Term, Reading]
    switches: Mapping[Term, np.ndarray]
    buckets: tuple[Bucket, ...]
    results: tuple[Factor, ...]
    coupled: tuple[str, ...]
    priors: Collection[str] | None = None

    @property
    def summed(self) -> tuple[str, ...]:
        """In the model's order."""
        return tuple(name for name in self.ranges if name not in self.coupled)

    def axes(self, source: Source) -> tuple[str, ...]:
        """The unknowns along a table's leading axes."""
        if isinstance(source, Term):
            return tuple(self.readings[source].owners)
        return tuple(self.bucket(source).links)

    def bucket(self, name: str) -> Bucket:
        return next(bucket for bucket in self.buckets if bucket.name == name)

    def terms_behind(self, source: Source) -> set[Term]:
        """The terms that have gone into a table."""
        if isinstance(source, Term):
            return {source}
        return set[Term]().union(
            *(self.terms_behind(f.source) for f in self.bucket(source).factors)
        )


NO_PLAN = Plan({}, {}, {}, (), (), ())


def plan_sums(
    target: Target,
    priors: Collection[str] | None = None,
    *,
    switch: bool = True,
    held: Collection[str] = (),
) -> Plan:
    """Sum out as many discrete unknowns as can be.

    Args:
        target: A model's own.
        priors: The continuous parameters whose priors count; None for all.
        switch: Whether a change point's term may be totalled over its entries.
        held: Unknowns that are to count as coupled.

    Raises:
        ModelError: If the sum is too large, or `weights=` leaves its meaning open.
    """
    ranges = ranges_of(target)
    if not ranges:
        return NO_PLAN
    owners = dict(target.layout.prior_of)
    counted = {*ranges, *(target.layout.names if priors is None else priors)}
    terms = [
        t for t in terms_of(target) if t.field != PRIOR or counted.intersection(owners[t.name])
    ]
    every = read_terms(target, terms, entry_numbers(target, list(ranges)))
    _require_plain_weights(target, every)
    coupled = {*held, *_shaping_parameters(target, ranges)}
    coupled |= {name for r in every.values() for name, x in r.owners.items() if SEVERAL in x}
    while True:
        coupled = _with_smaller_neighbours(coupled, every, ranges)
        summed = [name for name in ranges if name not in coupled]
        readings = read_terms(target, terms, entry_numbers(target, summed)) if coupled else every
        switches = _switches(target, readings, ranges) if switch else {}
        factors = [f for t, r in readings.items() for f in _factors(t, r, t in switches)]
        buckets, rest = _eliminate(factors, summed, ranges)
        if len(buckets) == len(summed):
            break
        coupled |= set(summed) - {bucket.name for bucket in buckets}
    left = tuple(name for name in ranges if name in coupled)
    plan = Plan(ranges, readings, switches, buckets, rest, left, priors)
    _require_room(plan)
    return plan


def _shaping_parameters(target: Target, ranges: Mapping[str, Range]) -> set[str]:
    """The unknowns that decide what value a continuous parameter's block stands for."""
    program, slots = target.program, target.program.outputs
    shaped = [slots.inspection.processes]
    for name, prior in slots.priors.items():
        if name not in ranges:
            is_field = isinstance(prior.distribution, GaussianField)
            shaped.append((prior.support, prior.distribution if is_field else None))
    sources = program.sources(target.layout.marks(program.free_slots))
    return {name for slot in jax.tree.leaves(shaped) for name in sources[slot] if name in ranges}


def _with_smaller_neighbours(
    coupled: set[str], readings: Mapping[Term, Reading], ranges: Mapping[str, Range]
) -> set[str]:
    """Summing such an unknown out would tie together entries that Gibbs steps can take at once."""
    sizes = {name: values.low.size for name, values in ranges.items()}
    smaller = {
        name
        for reading in readings.values()
        for name in reading.owners
        if any(sizes[name] < sizes[other] for other in coupled.intersection(reading.owners))
    }
    if smaller <= coupled:
        return coupled
    return _with_smaller_neighbours(coupled | smaller, readings, ranges)


def _switches(
    target: Target, readings: Mapping[Term, Reading], ranges: Mapping[str, Range]
) -> dict[Term, np.ndarray]:
    found = {}
    for term, (slot, owners) in readings.items():
        name, *others = owners
        if not others and ranges[name].low.size == 1 and ranges[name].width > 2:
            found[term] = find_switches(target, name, ranges[name], slot)
    return {term: switches for term, switches in found.items() if switches is not None}


def _factors(term: Term, reading: Reading, is_totalled: bool) -> Iterator[Factor]:
    if is_totalled:
        return _by_pattern(term, dict.fromkeys(reading.owners, np.zeros(1, int)), 1)
    return _by_pattern(term, reading.owners, reading.size)


def _by_pattern(source: Source, owners: Mapping[str, np.ndarray], size: int) -> Iterator[Factor]:
    """A table's entries, apart according to which unknowns they read."""
    patterns = np.zeros(size, int)
    for own in owners.values():
        patterns = np.unique(2 * patterns + (own != NONE), return_inverse=True)[1]
    for pattern in np.unique(patterns):
        entries = np.flatnonzero(patterns == pattern)
        read = {name: own[entries] for name, own in owners.items() if own[entries[0]] != NONE}
        yield Factor(source, entries, read)


def _eliminate(
    factors: Sequence[Factor], names: Sequence[str], ranges: Mapping[str, Range]
) -> tuple[tuple[Bucket, ...], tuple[Factor, ...]]:
    """Greedily: each time, the unknown that leaves the smallest table. It stops if none can go."""
    buckets: list[Bucket] = []
    left = list(names)
    while ready := list(filter(None, (_bucket(name, factors, ranges) for name in left))):
        bucket = min(ready, key=lambda b: math.prod(ranges[name].width for name in b.links))
        message = _by_pattern(bucket.name, bucket.links, ranges[bucket.name].low.size)
        factors = [*(factor for factor in factors if bucket.name not in factor.owners), *message]
        buckets.append(bucket)
        left.remove(bucket.name)
    return tuple(buckets), tuple(factors)


def _bucket(name: str, factors: Sequence[Factor], ranges: Mapping[str, Range]) -> Bucket | None:
    """None if an entry of this unknown meets several entries of another, which must go first."""
    own = tuple(factor for factor in factors if name in factor.owners)
    links: dict[str, np.ndarray] = {}
    for other in (other for other in ranges if other != name):
        pairs = [(f.owners[name], f.owners[other]) for f in own if other in f.owners]
        if not pairs:
            continue
        entries, met = np.hstack(pairs)
        links[other] = np.full(ranges[name].low.size, NONE)
        links[other][entries] = met
        if np.any(links[other][entries] != met):
            return None
    return Bucket(name, own, links)


def _require_room(plan: Plan) -> None:
    """Raise with the size of the largest table, if that is too large."""
    tables = [((b.name, *b.links), plan.ranges[b.name].low.size) for b in plan.buckets]
    tables += [(plan.axes(t), r.size) for t, r in plan.readings.items() if t not in plan.switches]
    sizes = [count * math.prod(plan.ranges[n].width for n in names) for names, count in tables]
    if max(sizes, default=0) <= MOST_NUMBERS:
        return
    names, count = tables[sizes.index(max(sizes))]
    widths = " × ".join(f"{plan.ranges[name].width:,}" for name in names)
    raise TooLarge(
        f"Summing out {list_some(map(repr, names))} takes a table of {max(sizes):,} numbers "
        f"({widths} values, for each of {count:,} entries), and the limit is {MOST_NUMBERS:,}. "
        "Narrow the range of values."
    )


def _require_plain_weights(target: Target, readings: Mapping[Term, Reading]) -> None:
    """A row that counts twice may be two individuals with an unknown each, or one seen twice."""
    program = target.program
    for term, (slot, owners) in readings.items():
        observation = program.outputs.observations.get(term.name)
        if term.field != LIKELIHOOD or observation is None or observation.weights is None:
            continue
        weights = observation.weights
        if weights not in program.varying and np.isin(program.evaluate(weights), (0, 1)).all():
            continue
        rows = rows_of_entries(target, term, slot)
        for name, own in owners.items():
            pairs = np.unique(np.stack([own, rows])[:, own >= 0], axis=1)
            if pairs.shape[1] == len(np.unique(pairs[0])) > 1:
                raise ModelError(
                    f"{term.name!r} has weights=, and {name!r} has a value for each of its rows, "
                    "so it is not clear whether the copies of a row share that value. If each has "
                    "its own, repeat the rows, or give m.observe a pj.Mixture."
                )
