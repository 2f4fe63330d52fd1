"""Each row's density given the other rows, with the discrete unknowns summed out.

If a row has an unknown to itself, that is the usual summed likelihood. If it shares one, as a
visit does its site's, the unknown is summed over its posterior without that row: the *cavity*.
Draws of the unknown would not do, since a row can rule out values that the others allow.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from probjax.modeling.prediction.batches import run_draws
from probjax.modeling.target import Target
from probjax.program.entries import NONE
from probjax.transforms.summing.plan import Factor, Plan
from probjax.transforms.summing.recovery import Values, given_values, trace_at_values
from probjax.transforms.summing.tables import (
    Known,
    Sums,
    add_up,
    eliminate,
    lined_up,
    part_of,
    tabulate,
)
from probjax.transforms.summing.terms import LIKELIHOOD, Term, rows_of_entries
from probjax.transforms.summing.units import sum_numbers, sums_of_entries


class _Rows(NamedTuple):
    """A term's entries: each one's row, the sum that it ends in, and the share left out."""

    term: Term
    length: int
    rows: np.ndarray
    sums: np.ndarray
    shares: np.ndarray


def left_out_densities(
    target: Target, plan: Plan, name: str, frequencies: np.ndarray, values: Values
) -> np.ndarray | None:
    """A likelihood term's log densities, (draw, row), weighted as the term is.

    Args:
        target: A model's own.
        plan: Its sums, with no switches.
        name: Of a term that reads a summed unknown.
        frequencies: How many times each row counts. One copy is left out.
        values: Draws of the parameters that are not summed.

    Returns:
        None if the rows both share unknowns and have several of their own, nested.
    """
    term, copies = Term(LIKELIHOOD, name), np.maximum(frequencies, 1)
    rows = rows_of_entries(target, term, plan.readings[term].slot)
    own = _Rows(term, len(copies), rows, sums_of_entries(plan)[term], 1 / copies[rows])
    if _is_function(*_pieces(plan, own)):
        method = _by_cavities
    elif _is_function(own.sums, own.rows):
        method = _by_difference
    else:
        return None

    def densities(known: Known, _: Array) -> dict[str, Array]:
        tables = {key: _floored(x) for key, x in tabulate(target, plan, known).items()}
        sums = eliminate(plan, tables)
        total = method(plan, sums, own)
        for factor in (factor for factor in plan.results if factor.source == term):
            left_out = part_of(plan, sums.tables, factor, ()) * own.shares[factor.entries]
            total += add_up(left_out, rows[factor.entries], own.length)
        return {name: total * copies}

    given = given_values(target, plan, values)
    draws = max(map(len, given.values()), default=1)
    return run_draws(trace_at_values(target, plan, densities), given, draws, 0)[0][name]


def _floored(table: Array) -> Array:
    """With a finite number for -inf, so that a row's part can be subtracted from a total again."""
    return jnp.maximum(table, -(jnp.finfo(table.dtype).eps ** -0.5))


def _is_function(arguments: np.ndarray, results: np.ndarray) -> bool:
    """Whether equal arguments, other than `NONE`, go with equal results."""
    pairs = np.unique(np.stack([arguments, results])[:, arguments != NONE], axis=1)
    return pairs.shape[1] == len(np.unique(pairs[0]))


def _pieces(plan: Plan, own: _Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, numbers for its row's part in its sum, and for the entry that it reads."""
    numbers, read = sum_numbers(plan), np.full(len(own.rows), NONE)
    for bucket in plan.buckets:
        for factor in (factor for factor in bucket.factors if factor.source == own.term):
            read[factor.entries] = numbers[bucket.name][factor.owners[bucket.name]]
    return np.where(own.sums == NONE, NONE, own.sums * own.length + own.rows), read


def _by_cavities(plan: Plan, sums: Sums, own: _Rows) -> Array:
    """For rows that read one entry of a bucket in each of their sums."""
    beliefs, pieces = _beliefs(plan, sums), _pieces(plan, own)[0]
    total = jnp.zeros(own.length)
    for name, factors, links in plan.buckets:
        if not (mine := [factor for factor in factors if factor.source == own.term]):
            continue
        entries = np.concatenate([factor.entries for factor in mine])
        owners = np.concatenate([factor.owners[name] for factor in mine])
        distinct, first = np.unique(pieces[entries], return_index=True)
        belief = beliefs[name][..., owners[first]]
        cavity = belief
        for factor in mine:
            left_out = (
                part_of(plan, sums.tables, factor, (name, *links)) * own.shares[factor.entries]
            )
            places = np.searchsorted(distinct, pieces[factor.entries])
            cavity = cavity - add_up(left_out, places, len(distinct))
        axes = tuple(range(belief.ndim - 1))
        densities = logsumexp(belief, axes) - logsumexp(cavity, axes)
        total += add_up(densities, own.rows[entries[first]], own.length)
    return total


def _beliefs(plan: Plan, sums: Sums) -> dict[str, Array]:
    """Each bucket's totals, with what the later buckets know of its links: a log posterior."""
    beliefs = dict(sums.totals)
    for name, factors, links in reversed(plan.buckets):
        axes = (name, *links)
        for factor in factors:
            if isinstance(factor.source, Term):
                continue
            outside = beliefs[name][..., factor.owners[name]]
            outside = outside - part_of(plan, sums.tables, factor, axes)
            passed = _on_axes(outside, axes, factor, plan.axes(factor.source))
            beliefs[factor.source] = beliefs[factor.source].at[..., factor.entries].add(passed)
    return beliefs


def _on_axes(logs: Array, old: tuple[str, ...], factor: Factor, new: tuple[str, ...]) -> Array:
    """Sum over the unknowns that a factor does not read, and line the rest up with other axes."""
    logs = logsumexp(logs, [axis for axis, name in enumerate(old) if name not in factor.owners])
    return lined_up(logs, [name for name in old if name in factor.owners], new)


def _by_difference(plan: Plan, sums: Sums, own: _Rows) -> Array:
    """For sums that each hold one row: their values with the term, less those without it."""
    terms = {term: sums.tables[term] for term in plan.readings}
    without = eliminate(plan, terms | {own.term: terms[own.term] * (1 - own.shares)})
    numbers = sum_numbers(plan)
    changes = jnp.zeros(sum(map(len, numbers.values())))
    for factor in plan.results:
        if isinstance(factor.source, Term):
            continue
        change = part_of(plan, sums.tables, factor, ()) - part_of(plan, without.tables, factor, ())
        changes = changes.at[numbers[factor.source][factor.entries]].set(change)
    distinct, first = np.unique(own.sums, return_index=True)
    return add_up(
        changes[distinct[distinct != NONE]], own.rows[first[distinct != NONE]], own.length
    )
