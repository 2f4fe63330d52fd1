"""Gathers and scatters along the first axis, with indices that are known to be in range.

Each has a barrier, or XLA would work an array out again for every index that reads it. Indices that
are declared `distinct` save a GPU from sorting them, to add in a fixed order.
"""

import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Index = np.ndarray | Array


def take(values: Array, index: Index, distinct: bool = False) -> Array:
    """`values[index]`, without the checks that would double its cost."""
    return (
        lax.optimization_barrier(values)
        .at[index]
        .get(mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=distinct)
    )


def add_at(values: Array, index: Index, updates: ArrayLike, distinct: bool = False) -> Array:
    """`values`, with each of the `updates` added at its index."""
    added = values.at[index].add(
        updates, mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=distinct
    )
    return lax.optimization_barrier(added)


def as_index(index: np.ndarray) -> np.ndarray:
    """Compiled code reads narrow indices faster."""
    return np.ascontiguousarray(index, np.int32)
