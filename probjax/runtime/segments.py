"""Add rows up by key, always in the same order, with memory in proportion to the rows.

The rows are sorted by key and cut into blocks. Each block passes the sum of its last run of equal
keys up to a shorter sequence, which is treated likewise. A key's sum is then its entries in the
block where it ends, plus its sum in that sequence. It is a segmented scan (Blelloch, 1990) with
wide blocks, so it takes only a few kernels however unequal the keys' counts are. Nothing is ever
subtracted, so no key's sum loses digits to another's, or catches its NaN.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_LEAST_BLOCK = 8
# With this few keys, or pairs of a key and a row, to test every pair is less work than to sort.
_FEW_KEYS = 8
_FEW_PAIRS = 2**13
_NOWHERE = np.iinfo(np.int32).max


class Level(NamedTuple):
    """Which entries of one sequence to add up. Each row of an array lists the places of one sum."""

    own: Array  # For each sum that is wanted.
    tails: Array | None = None  # For each entry of the next sequence, if there is one.
    earlier: Array | None = None  # The next level's sum that each adds, unless it is the same one.


class Segments(NamedTuple):
    """All that depends on the keys alone.

    Attributes:
        levels: They give a sum for each key, or else for each row. With none, rows are not added.
        keys: Where each of those sums, or rows, belongs. None if there is one for each key.
    """

    levels: tuple[Level, ...]
    keys: Array | None


def segments_of(keys: Array, count: int) -> Segments:
    """For an int32 key a row, from 0 to `count`. A key that equals `count` drops its row."""
    rows = len(keys)
    if count <= _FEW_KEYS or count * rows <= _FEW_PAIRS:
        return Segments((), keys)
    # Or XLA would sort constant keys while it compiles, which is very slow.
    keys = lax.optimization_barrier(keys)
    ordered, order = lax.sort_key_val(keys, _numbers(rows), is_stable=True)
    if count <= rows:
        counts = jnp.zeros(count, np.int32).at[keys].add(1, mode="drop")  # Exact in any order.
        return Segments(_levels(ordered, order, _numbers(count), lax.cumsum(counts), rows), None)
    # Most keys have no row. Running sums are formed, and each key's last goes to its place.
    is_last = ordered != jnp.append(ordered[1:], np.int32(count))
    places = jnp.where(is_last, ordered, count + _numbers(rows))
    return Segments(_levels(ordered, order, ordered, _numbers(rows) + 1, rows), places)


def add_by_key(totals: Array, segments: Segments, values: Array) -> Array:
    """`totals`, of shape (key, column), plus `values`, of shape (row, column)."""
    levels, keys = segments
    if keys is None:
        return totals + _sums(levels, values)
    if levels:
        return totals.at[keys].add(_sums(levels, values), mode="drop", unique_indices=True)
    is_own = _numbers(len(totals))[:, None] == keys
    return totals + jnp.sum(jnp.where(is_own[..., None], values, 0), axis=1)


def _sums(levels: tuple[Level, ...], values: Array) -> Array:
    own, tails, earlier = levels[0]
    if tails is None:
        return _sum_at(values, own)
    above = _sums(levels[1:], _sum_at(values, tails))
    return _sum_at(values, own) + (above if earlier is None else _sum_at(above, earlier))


def _levels(keys: Array, order: Array, wanted: Array, ends: Array, rows: int) -> tuple[Level, ...]:
    """Those that add up the entries of each `wanted` key that come before its end.

    Args:
        keys: Of a sequence, ascending. No key above a wanted one comes before that one's end.
        order: The place of each key's entry in the sequence.
        wanted: A key for each sum.
        ends: A count of the `keys`, for each sum.
        rows: Blocks are as wide as they can be while the sums read only half as many entries.
    """
    width = max(_LEAST_BLOCK, rows // (2 * len(wanted)))
    starts = ends // width * width
    near = starts[:, None] + _numbers(min(width, len(keys)))
    is_own = (near < ends[:, None]) & (_take(keys, near) == wanted[:, None])
    own = jnp.where(is_own, _take(order, near), _NOWHERE)
    if not (blocks := len(keys) // width):
        return (Level(own),)

    in_blocks, places = (each[: blocks * width].reshape(blocks, width) for each in (keys, order))
    last_keys = in_blocks[:, -1]
    tails = jnp.where(in_blocks == last_keys[:, None], places, _NOWHERE)
    numbers = _numbers(blocks)
    if len(wanted) <= blocks:
        return Level(own, tails), *_levels(last_keys, numbers, wanted, ends // width, rows)
    # Many sums end in each block, so the blocks' running sums are worked out once.
    before = ends // width - 1
    earlier = jnp.where((before >= 0) & (_take(last_keys, before) == wanted), before, _NOWHERE)
    running = _levels(last_keys, numbers, last_keys, numbers + 1, rows)
    return Level(own, tails, earlier[:, None]), *running


def _sum_at(values: Array, places: Array) -> Array:
    return jnp.sum(jnp.where((places != _NOWHERE)[..., None], _take(values, places), 0), axis=1)


def _take(array: Array, places: Array) -> Array:
    return array.at[places].get(mode="clip", wrap_negative_indices=False)


def _numbers(count: int) -> Array:
    return lax.iota(np.int32, count)
