"""The independent sums of a plan, and the rows that have gone into each."""

import itertools

import numpy as np

from probjax.modeling.target import Target
from probjax.program.entries import NONE
from probjax.transforms.summing.plan import Plan, Source
from probjax.transforms.summing.terms import LIKELIHOOD, Term, rows_of_entries


def sum_numbers(plan: Plan) -> dict[str, np.ndarray]:
    """A number for each entry of each summed unknown. A sum goes by that of its last entry."""
    sizes = [plan.ranges[name].low.size for name in plan.summed]
    ends = itertools.accumulate(sizes)
    return {n: np.arange(end - s, end) for n, s, end in zip(plan.summed, sizes, ends, strict=True)}


def sums_of_entries(plan: Plan) -> dict[Source, np.ndarray]:
    """For each entry of each table, the number of the sum that it ends in, or `NONE`."""
    sums: dict[Source, np.ndarray] = dict(sum_numbers(plan).items())
    sums |= {term: np.full(reading.size, NONE) for term, reading in plan.readings.items()}
    for bucket in reversed(plan.buckets):
        for source, entries, owners in bucket.factors:
            places = slice(None) if source in plan.switches else entries
            sums[source][places] = sums[bucket.name][owners[bucket.name]]
    return sums


def rows_in_sums(target: Target, plan: Plan) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each likelihood term that reads a summed unknown: rows, and a sum that each is in."""
    pairs = {}
    for term, sums in sums_of_entries(plan).items():
        if isinstance(term, Term) and term.field == LIKELIHOOD:
            rows = rows_of_entries(target, term, plan.readings[term].slot)
            pairs[term.name] = (rows[sums != NONE], sums[sums != NONE])
    return pairs
