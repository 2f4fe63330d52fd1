"""Gathers and scatters along the first axis, with indices that are known to be in range."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Index = np.ndarray | Array


def take(values: Array, index: Index) -> Array:
    """`values[index]`, without the checks that would double its cost."""
    return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(values: Array, index: Index, updates: ArrayLike) -> Array:
    """`values`, with each of the `updates` added at its index."""
    return values.at[index].add(updates, mode="promise_in_bounds", wrap_negative_indices=False)


def as_index(index: np.ndarray) -> np.ndarray:
    """Compiled code reads narrow indices faster."""
    return np.ascontiguousarray(index, np.int32)
