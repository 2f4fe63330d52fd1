"""The No-U-Turn sampler, as one flat loop with an evaluation of the density a turn.

It is Hoffman and Gelman's (2014), with the multinomial draws of Betancourt (arXiv:1701.02434) and
all three of Stan's tests for a U-turn. It departs from Stan's transition in these ways:

- It is a loop, since JAX cannot compile a recursion, and so that vectorized chains need not wait
  for each other's trees. The draws are those of the recursive algorithm.
- A step that is too long for where it is gets split (`refinement.py`), where Stan would diverge.
- Spans under a least length are not tested for a U-turn, lest many narrow directions turn a
  trajectory before a wide one has moved.
- The first doubling always runs forwards, since the momentum's sign is already random.
- Its uniforms come from a hash (`base.uniform`), which is far cheaper than JAX's generator.

docs/methods.md lists how warm-up departs from Stan's.

The start is leaf 0, and a doubling ends when a leaf's number is all 1s. If the next runs the other
way, the old leaves count from the other end. `uturns.py` has the tests.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from probjax.mcmc.kernels import uturns
from probjax.mcmc.kernels.base import (
    DIVERGENCE,
    Evaluate,
    Kernel,
    Outcome,
    Tuning,
    select,
    uniform,
    unmoved,
)
from probjax.mcmc.kernels.refinement import Division, Progress, refine, whole_step
from probjax.mcmc.kernels.shelf import Held, Room, Shelf

DEEPEST = 15
# This cap prevents overflow. A chain in equilibrium reaches it once in e^70 steps.
_LARGEST_LOG_WEIGHT = 70.0
_POINTS = 5  # The two ends, the candidate, the draw and the next.


class Tree(NamedTuple):
    tip: Held  # The end that is growing.
    tail: Held
    joint: Array  # The row of the momentum that the doubling in progress grew from.
    step: Array  # Negative while growing backwards in time.
    division: Division  # Of the step from the tip.
    turning: Array  # A bit for each level whose subtree in progress is known to turn.
    tested: Array  # How many of the next leaf's spans have been.
    start_energy: Array
    weight: Array  # Of the finished doublings, relative to the start.
    new_weight: Array  # Of the doubling in progress.
    candidate: Held  # Drawn from the doubling in progress.
    outcome: Outcome  # So far.
    done: Array


@functools.cache  # A kernel is part of the key of compiled code.
def nuts_kernel(depth: int) -> Kernel:
    """The kernel with room for `depth` doublings. `Tuning.most_steps` must allow no more."""
    room = Room(_POINTS, uturns.rows_needed(depth))
    return Kernel(_begin, functools.partial(_advance, depth), room)


def _begin(start: Held, seed: Array, tuning: Tuning) -> Tree:
    return Tree(
        tip=start,
        tail=start,
        joint=start.momentum,
        step=tuning.step,
        division=whole_step(start, tuning.step),
        turning=jnp.int32(0),
        tested=jnp.int32(0),
        start_energy=start.energy,
        weight=jnp.ones(()),
        new_weight=jnp.zeros(()),
        candidate=start,
        outcome=unmoved(start),
        done=jnp.bool_(False),
    )


def _advance(
    depth: int, tree: Tree, shelf: Shelf, seed: Array, tuning: Tuning, evaluate: Evaluate
) -> tuple[Tree, Shelf]:
    """One turn: a part of a step, and the tests of its leaf if that has been reached."""
    leaf = tree.outcome.leaves + 1
    earlier = uturns.Checkpoints(depth, tree.tail.momentum, tree.joint)
    others = [tree.tail, tree.candidate, tree.outcome.draw]
    row = earlier.row_for(leaf)
    progress = refine(
        shelf, others, tree.division, tree.tip, row, tree.step, tuning.most_halvings, evaluate
    )
    direction = jnp.where(tree.step < 0, -1.0, 1.0)
    last = uturns.following(earlier.read(shelf, tree.tip.momentum), progress.momentum, direction)

    def tested_on(shelf: Shelf) -> Tree:
        found = uturns.turning_levels(
            shelf, earlier, leaf, last, direction, tree.tested, progress.arrived
        )
        return tree._replace(turning=tree.turning | found)

    if shelf.tests_a_turn is None:
        # The tests come second, or XLA would copy the shelf for their loop to read.
        shelf = shelf.put(progress.reached, progress.point, last)
        return _grow(tested_on(shelf), progress, seed, tuning), shelf

    # The rare leaf with more spans than a turn tests is made again, until all have been tested.
    tree = tested_on(shelf)
    waiting = tree._replace(tested=tree.tested + shelf.tests_a_turn)
    again = progress.arrived & (waiting.tested < uturns.span_count(leaf))
    shelf = shelf.put(progress.reached, progress.point, shelf.apart(last), unless=again)
    return select(again, waiting, _grow(tree, progress, seed, tuning)), shelf


def _grow(tree: Tree, progress: Progress, seed: Array, tuning: Tuning) -> Tree:
    """Until a step is made, its leaf has no weight and cannot end the trajectory."""
    end, before = progress.end, tree.outcome
    leaf = before.leaves + 1
    divergent = progress.divergent | (progress.made & (end.energy - tree.start_energy > DIVERGENCE))
    made = progress.made & ~divergent
    blocked = divergent | progress.irreversible

    log_weight = jnp.minimum(tree.start_energy - end.energy, _LARGEST_LOG_WEIGHT)
    weight = jnp.where(made, jnp.exp(log_weight), 0.0)
    new_weight = tree.new_weight + weight
    take_leaf = uniform(seed, 3 * leaf) * new_weight < weight
    candidate = select(take_leaf, end, tree.candidate)

    # The lowest subtree that turns ends the trajectory. Those under the least length do not count;
    # a rule that looks only at the level keeps the kernel reversible.
    turning = tree.turning & uturns.closed_levels(leaf) & _levels_of(tuning.length / tuning.step)
    # A doubling counts if nothing inside it went wrong, even if the whole trajectory now turns.
    doubled = made & uturns.ends_doubling(leaf) & (turning & (leaf >> 1) == 0)
    accept = doubled & (uniform(seed, 3 * leaf + 1) * tree.weight < new_weight)

    # A split step counts as rejected, so that tuning finds a step that seldom needs splitting.
    acceptance = jnp.where(progress.refined, 0.0, jnp.minimum(weight, 1.0))
    change = jnp.where(made | blocked, (acceptance - before.acceptance) / leaf, 0.0)
    outcome = Outcome(
        draw=select(accept, candidate, before.draw),
        acceptance=before.acceptance + change,
        steps=before.steps + 1,
        leaves=before.leaves + (made | blocked),
        refined=before.refined + progress.refined,
        divergent=divergent,
    )

    reverse = doubled & (uniform(seed, 3 * leaf + 2) < 0.5)
    tip = select(reverse, tree.tail, end)
    step = jnp.where(reverse, -tree.step, tree.step)
    return Tree(
        tip=tip,
        tail=select(reverse, end, tree.tail),
        joint=jnp.where(doubled, tip.momentum, tree.joint),
        step=step,
        division=select(made, whole_step(tip, step), progress.division),
        turning=tree.turning,
        tested=jnp.int32(0),
        start_energy=tree.start_energy,
        weight=jnp.where(doubled, tree.weight + new_weight, tree.weight),
        new_weight=jnp.where(doubled, 0.0, new_weight),
        candidate=candidate,
        outcome=outcome,
        done=(made & (turning != 0)) | blocked | (outcome.leaves >= tuning.most_steps),
    )


def _levels_of(least_steps: Array) -> Array:
    """A bit for each level l whose subtrees, of 2^(l+1) - 1 steps, have at least so many."""
    steps = jnp.ceil(jnp.fmin(least_steps, 2.0**DEEPEST)).astype(jnp.int32)
    return -1 << (31 - lax.clz(steps | 1))
