"""A scan over any number of rows, at the same cost a row.

XLA compiles a loop into one CPU function only while the arrays that it reads and writes are small.
Past that it dispatches each operation of each turn, which is 10 to 100 times slower. So a long scan
runs as a scan of short ones.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Carry = TypeVar("Carry")
Rows = TypeVar("Rows")
Results = TypeVar("Results")


def scan_in_blocks(
    step: Callable[[Carry, Rows], tuple[Carry, Results]],
    first: Carry,
    rows: Rows,
    length: int,
    reverse: bool,
    block: int,
) -> tuple[Carry, Results]:
    """`lax.scan`, with no loop of more than `block` rows."""
    if length <= block:
        return lax.scan(step, first, rows, length, reverse)
    blocks, left = divmod(length, block)

    def whole_blocks(carry: Carry) -> tuple[Carry, Results]:
        def stacked(array: Array) -> Array:
            return array[: blocks * block].reshape(blocks, block, *array.shape[1:])

        def scan(carry: Carry, rows: Rows) -> tuple[Carry, Results]:
            return lax.scan(step, carry, rows, block, reverse)

        carry, results = lax.scan(scan, carry, jax.tree.map(stacked, rows), blocks, reverse)
        return carry, jax.tree.map(lambda array: lax.collapse(array, 0, 2), results)

    def the_rest(carry: Carry) -> tuple[Carry, Results]:
        rest = jax.tree.map(lambda array: array[blocks * block :], rows)
        return lax.scan(step, carry, rest, left, reverse)

    if not left:
        return whole_blocks(first)
    if reverse:
        carry, tail = the_rest(first)
        carry, head = whole_blocks(carry)
    else:
        carry, head = whole_blocks(first)
        carry, tail = the_rest(carry)
    return carry, jax.tree.map(lambda *parts: jnp.concatenate(parts), head, tail)
