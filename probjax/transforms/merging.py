"""Merge the rows of a likelihood that are alike, so that each distinct one is computed once.

Rows are alike if their data are equal. Where the family declares that the mean response is
sufficient, as for counts and for yes or no, only their predictors need be.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.base import is_built_in
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Observation
from probjax.program.axes import Axes, Axis
from probjax.program.flow import Shape, Slot
from probjax.program.polynomial import classes
from probjax.program.running import Run, apply
from probjax.transforms.rewriting import Blocks, Rerun, rewrite
from probjax.transforms.rows import SHRINKAGE, large_terms, row_weights


class Merged(NamedTuple):
    """The distinct rows of one term."""

    data: dict[Slot, np.ndarray]  # Whatever its distribution is computed from.
    value: np.ndarray
    censored: np.ndarray | None
    upper: np.ndarray | None
    weights: np.ndarray
    constant: np.ndarray | None  # What pooling the responses leaves out; None if they are equal.


def merge_rows(target: Target) -> Target:
    """The same density, in which each large term that repeats itself has only its distinct rows."""
    if not (names := large_terms(target)):
        return target
    axes = Axes(target.program.flow)
    merged = {name: rows for name in names if (rows := _distinct_rows(target, axes, name))}
    if not merged:
        return target

    def evaluate(rerun: Rerun, merged: dict[str, Merged], blocks: Blocks) -> Evaluation:
        run = rerun.at(blocks)
        terms = {name: _log_likelihood(target, axes, run, name, x) for name, x in merged.items()}
        others = target.program.outputs.observations.keys() - merged.keys()
        return rerun.evaluation(run, others, log_likelihoods=terms)

    return rewrite(target, evaluate, merged)


def _distinct_rows(target: Target, axes: Axes, name: str) -> Merged | None:
    program, term = target.program, target.program.outputs.observations[name]
    weights, slots = row_weights(target, name), _data_by_row(target, axes, name)
    if weights is None or slots is None or weights.ndim != 1:
        return None
    if any(x is not None and len(program.shape(x)) != 1 for x in (term.censored, term.upper)):
        return None
    data, value, limits = program.evaluate((slots, term.value, (term.censored, term.upper)))
    places = [axes.of(slot).index(_row_axis(target, axes, name)) for slot in slots]
    pools = term.distribution._mean_is_sufficient() and not term.has_censoring and value.ndim == 1
    keys = [np.moveaxis(x, place, 0) for x, place in zip(data, places, strict=True)]
    keys += [] if pools else [x for x in (value, *limits) if x is not None]
    kept = np.flatnonzero(weights)
    columns = (column[kept] for key in keys for column in key.reshape(len(value), -1).T)
    labels, firsts = classes(columns, len(kept))
    if not 0 < len(firsts) <= SHRINKAGE * len(value):
        return None
    # Sorted rows are slow to scatter, since each sum waits for the last. So they are shuffled.
    order = np.random.default_rng(0).permutation(len(firsts))
    rows, labels = kept[firsts[order]], np.argsort(order)[labels]
    totals = np.bincount(labels, weights[kept])
    distinct = {s: x.take(rows, place) for s, x, place in zip(slots, data, places, strict=True)}
    if not pools:
        censored, upper = (None if x is None else x[rows] for x in limits)
        return Merged(distinct, value[rows], censored, upper, totals, None)
    means = np.bincount(labels, weights[kept] * value[kept]) / totals
    left_out = weights[kept] @ term.distribution._pooling_remainder(value[kept], means[labels])
    return Merged(distinct, means, None, None, totals, np.full(1, left_out / len(rows)))


def _row_axis(target: Target, axes: Axes, name: str) -> Axis:
    return axes.of(target.program.outputs.log_likelihoods[name])[0]


def _data_by_row(target: Target, axes: Axes, name: str) -> list[Slot] | None:
    """The data that tell a term's rows apart; None unless each row needs only its own."""
    program, term = target.program, target.program.outputs.observations[name]
    density = program.outputs.log_likelihoods[name]
    if not (is_built_in(term.distribution) and program.shape(density)):
        return None
    rows = _row_axis(target, axes, name)
    # The family's own steps count too: a chain of hidden states reads across its rows.
    leaves = jax.tree.leaves(term.distribution)
    of_family = _walk(target, axes, rows, [density], until=leaves)
    data = _walk(target, axes, rows, leaves)
    if of_family is None or data is None:
        return None
    # A call that is run at another size would lose its own derivative.
    resized = program.flow.upstream(leaves) & program.varying
    if any(
        program.flow.makers[s].bodies
        for s in resized
        if rows in axes.of(s) and s in program.flow.makers
    ):
        return None
    return data


def _walk(
    target: Target, axes: Axes, rows: Axis, slots: list[Slot], until: list[Slot] | None = None
) -> list[Slot] | None:
    """The data with these rows that some slots come from, if each step keeps rows apart."""
    program = target.program
    seen, pending, data = set(until or ()), list(slots), []
    while pending:
        slot = pending.pop()
        if slot in seen or rows not in axes.of(slot):
            continue
        seen.add(slot)
        if axes.of(slot).count(rows) > 1:
            return None
        if slot not in program.varying:
            data.append(slot)
            continue
        step = program.flow.makers.get(slot)
        if step is None or any(rows in crossed for crossed in axes.crossing(step)):
            return None
        pending += step.inputs
    return data


def _log_likelihood(target: Target, axes: Axes, run: Run, name: str, merged: Merged) -> Array:
    flow, rows = target.program.flow, _row_axis(target, axes, name)
    slots = target.program.outputs.observations[name].distribution

    def shape_of(slot: Slot) -> Shape:
        sizes = zip(axes.of(slot), flow.shapes[slot], strict=True)
        return tuple(len(merged.weights) if axis == rows else size for axis, size in sizes)

    whole = (s for s in flow.upstream(jax.tree.leaves(slots)) if rows not in axes.of(s))
    deferred = {slot: functools.partial(run.__getitem__, slot) for slot in whole}
    fewer = Run(flow, merged.data, functools.partial(apply, flow, shape_of=shape_of), deferred)
    distribution = fewer.read(slots)
    if merged.constant is None:
        term = Observation(
            name, distribution, merged.value, None, None, merged.censored, merged.upper
        )
        return merged.weights * term.log_likelihood()
    return (
        merged.weights * distribution._pooled_log_prob(jnp.asarray(merged.value)) + merged.constant
    )
