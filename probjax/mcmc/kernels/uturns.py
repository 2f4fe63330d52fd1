"""Stan's three tests for a U-turn, from one checkpoint a leaf and with no recursion.

A trajectory's leaves are numbered as they are made, from 0 at its far end. Its binary tree is then
a binary counter: a leaf closes one subtree for each trailing 1 in its number. The subtree at level
l has 2^(l+1) leaves, and is tested over three spans:

- the whole of it;
- its right half with the leaf before, and its left half with the leaf after. These catch an orbit
  that has come full circle, as is common once whitened.

Each span is tested when its last leaf is made. A leaf's checkpoint is its momentum and the running
integral of momenta by the trapezium rule, so the sum over a span needs only its two ends. A leaf's
number says which row its checkpoint takes, so a tree of depth d keeps about 2d of them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from probjax.mcmc.kernels.refinement import CHECKING_ROW
from probjax.mcmc.kernels.shelf import Shelf, first_free

_ROWS_A_CHECKPOINT = 2
_ZERO_ROW = CHECKING_ROW + _ROWS_A_CHECKPOINT  # Never written: the integral at the start.
# The leaves that end a doubling take turns in these, since either of two may still be needed.
_END_ROWS = tuple(_ZERO_ROW + 1 + _ROWS_A_CHECKPOINT * i for i in range(3))
_FIRST_INNER_ROW = _END_ROWS[-1] + _ROWS_A_CHECKPOINT


class Checkpoint(NamedTuple):
    momentum: Array
    integral: Array  # Twice over, from the start, with time in steps.


class Checkpoints(NamedTuple):
    """Where the checkpoints are, during one doubling."""

    depth: int  # The most that the tree may have.
    tail: Array  # The row of leaf 0.
    joint: Array  # The row of the last leaf before this doubling.

    def row_for(self, leaf: Array) -> Array:
        """Where a new leaf's goes."""
        at_end = first_free(_END_ROWS, [self.tail, self.joint])
        return jnp.where(ends_doubling(leaf), at_end, _inner_row(leaf))

    def row_of(self, leaf: Array) -> Array:
        """Where an earlier leaf's is, if any span that is yet to be tested begins there."""
        at_end = jnp.where(leaf == 0, self.tail, self.joint)
        return jnp.where(ends_doubling(leaf), at_end, _inner_row(leaf))

    def read(self, shelf: Shelf, row: Array) -> Checkpoint:
        is_start = row >= rows_needed(self.depth)
        return Checkpoint(shelf.row(row), shelf.row(jnp.where(is_start, _ZERO_ROW, row + 1)))


def rows_needed(depth: int) -> int:
    """For all the checkpoints of a tree so deep, and the next leaf's, which an idle lane makes."""
    return _FIRST_INNER_ROW + 2 * _ROWS_A_CHECKPOINT * depth


def ends_doubling(leaf: Array) -> Array:
    return leaf & (leaf + 1) == 0


def closed_levels(leaf: Array) -> Array:
    """A bit for each level at which a leaf closes a subtree: its trailing ones."""
    return leaf & ~(leaf + 1)


def span_count(leaf: Array) -> Array:
    """How many spans end at a leaf. At level 0 the three are one."""
    return jnp.maximum(2 * lax.population_count(closed_levels(leaf)) - 1, 1)


def following(before: Checkpoint, momentum: Array, direction: Array) -> Checkpoint:
    """The checkpoint of the next leaf, in a `direction` of 1 or -1."""
    return Checkpoint(momentum, before.integral + direction * (before.momentum + momentum))


def turning_levels(
    shelf: Shelf,
    earlier: Checkpoints,
    leaf: Array,
    last: Checkpoint,
    direction: Array,
    tested: Array,
    wanted: Array,
) -> Array:
    """A bit for each level at which some span that ends at `leaf` turns; none unless `wanted`.

    It tests them all, or in lockstep the next few after those already `tested`.
    """
    count = span_count(leaf)

    def products(span: Array) -> tuple[Array, list[Array]]:
        level, length = _span(leaf, span)
        first = earlier.read(shelf, earlier.row_of(leaf - length))
        total = direction * (last.integral - first.integral) + first.momentum + last.momentum
        return level, [first.momentum * total, last.momentum * total]

    def bit(level: Array, at_first: Array, at_last: Array) -> Array:
        return jnp.where(jnp.minimum(at_first, at_last) <= 0, 1 << level, 0)

    def test(span: Array, found: Array) -> Array:
        level, terms = products(span)
        return found | bit(level, *map(jnp.sum, terms))

    found = jnp.int32(0)
    if shelf.tests_a_turn is None:
        return lax.fori_loop(found, jnp.where(wanted, count, 0), test, found)
    # Past the last span it is that one again, whose rows are then in the cache.
    tests = min(shelf.tests_a_turn, 2 * earlier.depth - 1)
    spans = [products(jnp.minimum(tested + i, count - 1)) for i in range(tests)]
    sums = _sums([term for _, terms in spans for term in terms])
    for (level, _), at_first, at_last in zip(spans, sums[::2], sums[1::2], strict=True):
        found |= bit(level, at_first, at_last)
    return jnp.where(wanted, found, 0)


def _span(leaf: Array, number: Array) -> tuple[Array, Array]:
    """The level of a span that ends at `leaf`, and how many steps before it begins.

    An even leaf follows one left half. The spans of an odd one have 1; 2, 3; 4, 7; 8, 15... steps.
    """
    is_even = leaf & 1 == 0
    level = jnp.where(is_even, _run(leaf), (number + 1) >> 1)
    is_whole = ~is_even & (number & 1 == 0)
    return level, jnp.where(is_whole, (2 << level) - 1, 1 << level)


def _run(leaf: Array) -> Array:
    """How many of a number's last bits are equal."""
    even = leaf + (leaf & 1)
    return lax.population_count(~even & (even - 1))


def _inner_row(leaf: Array) -> Array:
    """Each span that begins at a leaf has ended before the next leaf with the same last run."""
    return _FIRST_INNER_ROW + _ROWS_A_CHECKPOINT * (2 * (_run(leaf) - 1) + (leaf & 1))


def _sums(vectors: list[Array]) -> list[Array]:
    """The sum of each, in one reduction and so in one kernel."""
    zeros = [jnp.zeros((), vector.dtype) for vector in vectors]
    return lax.reduce(vectors, zeros, lambda a, b: list(map(lax.add, a, b)), [0])
