"""The No-U-Turn sampler, as one flat loop with a leapfrog step a turn.

The trajectory's leaves are numbered as they are made, the start being 0. Its binary tree is then
a binary counter: a leaf closes one subtree for each trailing 1 in its number, and each subtree's
left half waits at its level in `spans`. A doubling ends when the number is all 1s; the old
trajectory is then simply the topmost left half.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from probjax.mcmc.kernel import (
    DIVERGENCE,
    Evaluate,
    Kernel,
    Noise,
    Outcome,
    Point,
    Tuning,
    energy,
    leapfrog,
    select,
    uniform,
    unmoved,
)

DEEPEST = 15


class Span(NamedTuple):
    """The momenta of a run of leaves: its first, its last, and their sum."""

    first: Array
    last: Array
    total: Array


class Tree(NamedTuple):
    tip: tuple[Point, Array]  # The end that is growing, with its momentum.
    tail: tuple[Point, Array]
    step: Array  # Negative while growing backwards in time.
    spans: Span  # One for each level.
    start_energy: Array
    weight: Array  # Of the finished doublings, relative to the start.
    new_weight: Array  # Of the doubling in progress.
    candidate: tuple[Point, Array]  # Drawn from the doubling in progress, with its energy.
    outcome: Outcome
    done: Array


def begin(point: Point, noise: Noise, tuning: Tuning) -> Tree:
    # The first doubling always runs forwards: the momentum's sign is already random.
    start, level = (point, noise.normal), energy(point, noise.normal)
    momenta = jnp.broadcast_to(noise.normal, (DEEPEST + 1, *noise.normal.shape))
    return Tree(
        tip=start,
        tail=start,
        step=tuning.step,
        spans=Span(momenta, momenta, momenta),
        start_energy=level,
        weight=jnp.ones(()),
        new_weight=jnp.zeros(()),
        candidate=(point, level),
        outcome=unmoved(point, level),
        done=jnp.bool_(False),
    )


def advance(tree: Tree, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Tree:
    leaf = tree.outcome.steps + 1
    point, momentum = leapfrog(*tree.tip, tree.step, evaluate)
    leaf_energy = energy(point, momentum)
    divergent = leaf_energy - tree.start_energy > DIVERGENCE
    # The cap prevents overflow. A chain in equilibrium reaches it once in e^70 steps.
    weight = jnp.exp(jnp.minimum(tree.start_energy - leaf_energy, 70.0))
    new_weight = tree.new_weight + weight
    take_leaf = uniform(noise.seed, 3 * leaf) * new_weight < weight
    candidate = select(take_leaf, (point, leaf_energy), tree.candidate)

    level, span, turned = _close_subtrees(tree.spans, leaf, momentum, tuning.length / tuning.step)
    # A doubling counts if nothing inside it went wrong, even if the whole trajectory now turns.
    doubled = (leaf >> level == 0) & ~divergent
    accept = doubled & (uniform(noise.seed, 3 * leaf + 1) * tree.weight < new_weight)
    chosen, chosen_energy = select(accept, candidate, (tree.outcome.point, tree.outcome.energy))
    acceptance = tree.outcome.acceptance
    acceptance += (jnp.minimum(weight, 1.0) - acceptance) / leaf.astype(float)

    reverse = doubled & (uniform(noise.seed, 3 * leaf + 2) < 0.5)
    span = select(reverse, Span(span.last, span.first, span.total), span)
    return Tree(
        tip=select(reverse, tree.tail, (point, momentum)),
        tail=select(reverse, (point, momentum), tree.tail),
        step=jnp.where(reverse, -tree.step, tree.step),
        spans=Span(*map(lambda rows, row: _with_row(rows, level, row), tree.spans, span)),
        start_energy=tree.start_energy,
        weight=jnp.where(doubled, tree.weight + new_weight, tree.weight),
        new_weight=jnp.where(doubled, 0.0, new_weight),
        candidate=candidate,
        outcome=Outcome(chosen, chosen_energy, acceptance, leaf, divergent),
        done=turned | divergent | (leaf >= tuning.most_steps),
    )


def _close_subtrees(
    spans: Span, leaf: Array, momentum: Array, least_steps: Array
) -> tuple[Array, Span, Array]:
    """Merge a new leaf into each subtree that it closes, stopping at one that turns.

    Spans under `least_steps` long go untested, lest many narrow directions turn a trajectory
    before a wide one has moved. A rule that looks only at the level keeps the kernel reversible.
    """
    Merged = tuple[Array, Span, Array]

    def unfinished(merged: Merged) -> Array:
        level, _, turned = merged
        return ((leaf >> level) & 1 == 1) & ~turned

    def merge(merged: Merged) -> Merged:
        level, right, _ = merged
        left = Span(*(_row(rows, level) for rows in spans))
        whole = Span(left.first, right.last, left.total + right.total)
        # The last two catch an orbit that has come full circle, as is common once whitened.
        turned = (
            _turns(whole)
            | _turns(Span(left.first, right.first, left.total + right.first))
            | _turns(Span(left.last, right.last, left.last + right.total))
        )
        return level + 1, whole, turned & ((2 << level) - 1 >= least_steps)

    alone = Span(momentum, momentum, momentum)
    return jax.lax.while_loop(unfinished, merge, (jnp.int32(0), alone, jnp.bool_(False)))


def _turns(span: Span) -> Array:
    return jnp.minimum(jnp.sum(span.first * span.total), jnp.sum(span.last * span.total)) <= 0


def _row(rows: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def _with_row(rows: Array, index: Array, row: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)


NUTS_KERNEL = Kernel(begin, advance)
