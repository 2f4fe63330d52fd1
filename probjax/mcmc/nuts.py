"""The No-U-Turn sampler, as one flat loop with an evaluation of the density a turn.

It is Hoffman and Gelman's (2014), with the multinomial draws of Betancourt (arXiv:1701.02434) and
all three of Stan's tests for a U-turn. It departs from Stan's transition in these ways:

- It is a loop, since JAX cannot compile a recursion, and so that vectorized chains need not wait
  for each other's trees. The draws are those of the recursive algorithm.
- A step that is too long for where it is gets split (`refinement.py`), where Stan would diverge.
- Spans under a least length are not tested for a U-turn, lest many narrow directions turn a
  trajectory before a wide one has moved.
- The first doubling always runs forwards, since the momentum's sign is already random.
- Its uniforms come from a hash (`kernel.uniform`), which is far cheaper than JAX's generator.

docs/sampling.md lists how warm-up departs from Stan's.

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
    Held,
    Kernel,
    Noise,
    Outcome,
    Point,
    Shelf,
    Tuning,
    in_motion,
    row_of,
    select,
    uniform,
    unmoved,
    with_row,
)
from probjax.mcmc.refinement import Division, refine, whole_step

DEEPEST = 15
# This cap prevents overflow. A chain in equilibrium reaches it once in e^70 steps.
_LARGEST_LOG_WEIGHT = 70.0


class Span(NamedTuple):
    """The momenta of a run of leaves: its first, its last, and their sum."""

    first: Array
    last: Array
    total: Array


class Tree(NamedTuple):
    shelf: Shelf
    tip: Held  # The end that is growing.
    tail: Held
    step: Array  # Negative while growing backwards in time.
    division: Division  # Of the step from the tip.
    spans: Span  # One for each level.
    start_energy: Array
    weight: Array  # Of the finished doublings, relative to the start.
    new_weight: Array  # Of the doubling in progress.
    candidate: Held  # Drawn from the doubling in progress.
    tally: Outcome  # So far.
    done: Array

    @property
    def outcome(self) -> Outcome:
        return self.tally._replace(draw=self.shelf.phase(self.tally.draw))


def begin(point: Point, noise: Noise, tuning: Tuning) -> Tree:
    shelf, start = Shelf.holding(in_motion(point, noise.normal), most_held=4)
    momenta = jnp.broadcast_to(noise.normal, (DEEPEST + 1, *noise.normal.shape))
    return Tree(
        shelf=shelf,
        tip=start,
        tail=start,
        step=tuning.step,
        division=whole_step(start),
        spans=Span(momenta, momenta, momenta),
        start_energy=start.energy,
        weight=jnp.ones(()),
        new_weight=jnp.zeros(()),
        candidate=start,
        tally=unmoved(start),
        done=jnp.bool_(False),
    )


def advance(tree: Tree, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Tree:
    """One turn. Until a step is made, its leaf has no weight and cannot end the trajectory."""
    others = [tree.tail, tree.candidate, tree.tally.draw]
    progress = refine(
        tree.shelf, others, tree.division, tree.tip, tree.step, tuning.most_halvings, evaluate
    )
    end = progress.end
    leaf = tree.tally.leaves + 1
    divergent = progress.divergent | (progress.made & (end.energy - tree.start_energy > DIVERGENCE))
    made = progress.made & ~divergent
    blocked = divergent | progress.irreversible

    log_weight = jnp.minimum(tree.start_energy - end.energy, _LARGEST_LOG_WEIGHT)
    weight = jnp.where(made, jnp.exp(log_weight), 0.0)
    new_weight = tree.new_weight + weight
    take_leaf = uniform(noise.seed, 3 * leaf) * new_weight < weight
    candidate = select(take_leaf, end, tree.candidate)

    # Untested, a span goes to the free level that the finished leaf will overwrite.
    least_steps = jnp.where(made, tuning.length / tuning.step, jnp.inf)
    momentum = progress.shelf.phase(end).momentum
    level, span, turned = _close_subtrees(tree.spans, leaf, momentum, least_steps)
    # A doubling counts if nothing inside it went wrong, even if the whole trajectory now turns.
    doubled = made & (leaf >> level == 0)
    accept = doubled & (uniform(noise.seed, 3 * leaf + 1) * tree.weight < new_weight)
    draw = select(accept, candidate, tree.tally.draw)

    # A split step counts as rejected, so that tuning finds a step that seldom needs splitting.
    acceptance = jnp.where(progress.refined, 0.0, jnp.minimum(weight, 1.0))
    change = jnp.where(made | blocked, (acceptance - tree.tally.acceptance) / leaf, 0.0)
    outcome = Outcome(
        draw=draw,
        acceptance=tree.tally.acceptance + change,
        steps=tree.tally.steps + 1,
        leaves=tree.tally.leaves + (made | blocked),
        refined=tree.tally.refined + progress.refined,
        divergent=divergent,
    )

    reverse = doubled & (uniform(noise.seed, 3 * leaf + 2) < 0.5)
    span = select(reverse, Span(span.last, span.first, span.total), span)
    tip = select(reverse, tree.tail, end)
    return Tree(
        shelf=progress.shelf,
        tip=tip,
        tail=select(reverse, end, tree.tail),
        step=jnp.where(reverse, -tree.step, tree.step),
        division=select(made, whole_step(tip), progress.division),
        spans=Span(*map(lambda rows, row: with_row(rows, level, row), tree.spans, span)),
        start_energy=tree.start_energy,
        weight=jnp.where(doubled, tree.weight + new_weight, tree.weight),
        new_weight=jnp.where(doubled, 0.0, new_weight),
        candidate=candidate,
        tally=outcome,
        done=turned | blocked | (outcome.leaves >= tuning.most_steps),
    )


def _close_subtrees(
    spans: Span, leaf: Array, momentum: Array, least_steps: Array
) -> tuple[Array, Span, Array]:
    """Merge a new leaf into each subtree that it closes, stopping at one that turns.

    Spans under `least_steps` long go untested. A rule that looks only at the level keeps the
    kernel reversible.
    """
    Merged = tuple[Array, Span, Array]

    def unfinished(merged: Merged) -> Array:
        level, _, turned = merged
        return ((leaf >> level) & 1 == 1) & ~turned

    def merge(merged: Merged) -> Merged:
        level, right, _ = merged
        left = Span(*(row_of(rows, level) for rows in spans))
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


NUTS_KERNEL = Kernel(begin, advance)
