"""Carry a plan out: tabulate the terms at every value of the unknowns, and sum bucket by bucket."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.modeling.target import Target
from probjax.program.compact import apply_compactly
from probjax.program.flow import Slot
from probjax.program.offsets import flat_log
from probjax.program.running import Run
from probjax.transforms.rewriting import block_slots
from probjax.transforms.summing.densities import entries_of
from probjax.transforms.summing.plan import Factor, Plan, Source
from probjax.transforms.summing.switches import switched_totals
from probjax.transforms.summing.terms import Term

Known = Mapping[Slot, ArrayLike]  # A target's data, and the other parameters' blocks or values.


class Sums(NamedTuple):
    """The `tables` of a plan, and for each bucket its factors' `totals` before the sum.

    A total has an axis for its unknown, one for each link, and one for its unknown's entries.
    """

    tables: Mapping[Source, Array]
    totals: Mapping[str, Array]


def tabulate(target: Target, plan: Plan, known: Known) -> dict[Term, Array]:
    """The table of each term that reads a summed unknown."""
    alike: dict[tuple[tuple[str, ...], bool], list[Term]] = {}
    for term in plan.readings:
        alike.setdefault((plan.axes(term), term in plan.switches), []).append(term)
    tables = {}
    for (names, switches), terms in alike.items():
        entries = functools.partial(_entries, target, plan, known, terms, names)
        widths = [plan.ranges[name].width for name in names]
        if switches:
            before, after = entries(0), entries(widths[0] - 1)
            for term in terms:
                totals = switched_totals(before[term], after[term], plan.switches[term], widths[0])
                tables[term] = totals[:, None]
        else:
            tables |= _on_grid(entries, widths)
    return tables


def eliminate(plan: Plan, terms: Mapping[Term, Array], maximise: bool = False) -> Sums:
    """Sum each unknown out in turn, or else `maximise` over it."""
    tables: dict[Source, Array] = dict(terms.items())
    totals = {}
    for name, factors, links in plan.buckets:
        size = plan.ranges[name].low.size
        parts = [
            add_up(part_of(plan, tables, factor, (name, *links)), factor.owners[name], size)
            for factor in factors
        ]
        totals[name] = functools.reduce(jnp.add, parts)
        tables[name] = totals[name].max(axis=0) if maximise else _log_sum(totals[name])
    return Sums(tables, totals)


def _log_sum(logs: Array) -> Array:
    """Along the first axis. JAX's `logsumexp` has a NaN gradient where every case is impossible."""
    top = jax.lax.stop_gradient(logs).max(axis=0)
    top = jnp.where(jnp.isfinite(top), top, 0.0)
    return top + flat_log(jnp.exp(logs - top).sum(axis=0))


def part_of(
    plan: Plan, tables: Mapping[Source, Array], factor: Factor, axes: Sequence[str]
) -> Array:
    """A factor's entries, with a leading axis for each of these unknowns: of size 1 if unread."""
    table, own = tables[factor.source], plan.axes(factor.source)
    if len(factor.entries) < table.shape[-1]:
        table = table[..., factor.entries]
    table = table[tuple(slice(None) if name in factor.owners else 0 for name in own)]
    return lined_up(table, [name for name in own if name in factor.owners], axes)


def lined_up(table: Array, old: Sequence[str], new: Sequence[str]) -> Array:
    """A table with its leading axes in another order, and one of size 1 for each that it lacks."""
    table = table.transpose(*(old.index(name) for name in new if name in old), len(old))
    return jnp.expand_dims(table, [axis for axis, name in enumerate(new) if name not in old])


def add_up(values: Array, owners: np.ndarray, size: int) -> Array:
    """Along the last axis, the sum for each of `size` owners."""
    each, rest = divmod(len(owners), size)
    if not rest and np.array_equal(owners, np.repeat(np.arange(size), each)):
        return values if each == 1 else values.reshape(*values.shape[:-1], size, each).sum(-1)
    return jnp.moveaxis(jax.ops.segment_sum(jnp.moveaxis(values, -1, 0), owners, size), 0, -1)


def lowest_blocks(target: Target, plan: Plan) -> dict[Slot, np.ndarray]:
    """Each summed unknown's block, at the bottom of its range."""
    slots, dtypes = block_slots(target), target.program.flow.dtypes
    return {slots[n]: plan.ranges[n].low.astype(dtypes[slots[n]]) for n in plan.summed}


def _entries(
    target: Target,
    plan: Plan,
    known: Known,
    terms: Sequence[Term],
    names: Sequence[str],
    *offsets: ArrayLike,
) -> dict[Term, Array]:
    """The terms' entries, flat, with all the entries of each unknown so far above their lowest."""
    flow, slots = target.program.flow, block_slots(target)
    blocks: dict[Slot, ArrayLike] = {}
    for slot, low in lowest_blocks(target, plan).items():
        is_even = np.all(low == low.flat[0])
        blocks[slot] = low.flat[:1].reshape([1] * low.ndim) if is_even else low
    for name, offset in zip(names, offsets, strict=True):
        blocks[slots[name]] = jnp.add(blocks[slots[name]], offset)
    run = Run(flow, {**known, **blocks}, functools.partial(apply_compactly, flow))
    return {term: jnp.ravel(entries_of(target, plan, run, term)) for term in terms}


def _on_grid(
    function: Callable[..., dict[Term, Array]], widths: Sequence[int]
) -> dict[Term, Array]:
    """A function at every combination of offsets, with a leading axis for each."""
    for axis in reversed(range(len(widths))):
        function = jax.vmap(
            function, [0 if other == axis else None for other in range(len(widths))]
        )
    return function(*(jnp.arange(width) for width in widths))
