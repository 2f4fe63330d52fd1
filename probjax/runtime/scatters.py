"""A scatter-add as a sum of rows by key, whatever its axes.

A *row* is one index's window of updates. Its *key* numbers the place in the operand that it is
added to, among the axes that the indices pick along or that are batched with them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal, Var

from probjax.runtime.segments import Segments, add_by_key, segments_of

_ADDING = ("scatter-add", "scatter-sub")


class Scatter(NamedTuple):
    """One whose result on a GPU would depend on the order in which its threads run."""

    shape: tuple[int, ...]  # Of the operand.
    indices: tuple[int, ...]  # Their shape. The last axis is along one index.
    axes: lax.ScatterDimensionNumbers
    clips: bool
    subtracts: bool

    @property
    def keyed(self) -> tuple[int, ...]:
        """The operand's axes that a key runs over."""
        return (*self.axes.operand_batching_dims, *self.axes.scatter_dims_to_operand_dims)

    @property
    def key_count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.keyed)

    @property
    def rows(self) -> int:
        return math.prod(self.indices[:-1])

    def segments(self, indices: Array) -> Segments:
        """The part of the work that does not depend on the updates."""
        batched = self.axes.scatter_indices_batching_dims
        numbers = [lax.broadcasted_iota(np.int32, self.indices[:-1], axis) for axis in batched]
        # Sizes may not fit in a narrow type of index.
        wide = indices.astype(np.int32) if indices.dtype.itemsize < 4 else indices
        keys, is_inside = jnp.int32(0), jnp.bool_(True)
        for axis, index in zip(self.keyed, [*numbers, *jnp.unstack(wide, axis=-1)], strict=True):
            nearest = jnp.clip(index, 0, self.shape[axis] - 1)
            keys = keys * self.shape[axis] + nearest.astype(np.int32)
            is_inside &= (nearest == index) | self.clips
        return segments_of(jnp.where(is_inside, keys, self.key_count).ravel(), self.key_count)

    def apply(self, operand: Array, segments: Segments, updates: Array) -> Array:
        """The scatter's result."""
        window = self.axes.update_window_dims
        by_row = _moved(updates, [axis for axis in range(updates.ndim) if axis not in window])
        values = by_row.reshape(self.rows, -1)
        by_key = _moved(operand, self.keyed)
        totals = by_key.reshape(self.key_count, -1)
        totals = add_by_key(totals, segments, -values if self.subtracts else values)
        return jnp.moveaxis(totals.reshape(by_key.shape), range(len(self.keyed)), self.keyed)


def unordered_scatter(equation: JaxprEqn) -> Scatter | None:
    """None unless it adds floats at indices that may repeat, in windows that cannot overlap."""
    if equation.primitive.name not in _ADDING or equation.params["unique_indices"]:
        return None
    operand, indices, updates = map(shape_of, equation.invars)
    is_exact = not jnp.issubdtype(getattr(equation.invars[0].aval, "dtype", int), jnp.inexact)
    if is_exact or 0 in (*operand, *indices, *updates):
        return None
    axes = equation.params["dimension_numbers"]
    clips = equation.params["mode"] == lax.GatherScatterMode.CLIP
    subtracts = equation.primitive.name == "scatter-sub"
    scatter = Scatter(operand, indices, axes, clips, subtracts)
    dropped = (*axes.inserted_window_dims, *axes.operand_batching_dims)
    kept = [axis for axis in range(len(operand)) if axis not in dropped]
    window = {axis: updates[i] for axis, i in zip(kept, axes.update_window_dims, strict=True)}
    whole = (1 if axis in scatter.keyed else size for axis, size in enumerate(operand))
    if any(window.get(axis, 1) != size for axis, size in enumerate(whole)):
        return None
    fits = scatter.key_count + 2 * scatter.rows <= np.iinfo(np.int32).max
    return scatter if fits else None


def has_one_index_a_batch(equation: JaxprEqn) -> bool:
    """Whether it is a scatter whose indices cannot repeat, though XLA has not been told so."""
    if not equation.primitive.name.startswith("scatter") or equation.params["unique_indices"]:
        return False
    batched = equation.params["dimension_numbers"].scatter_indices_batching_dims
    sizes = shape_of(equation.invars[1])[:-1]
    return all(size == 1 or axis in batched for axis, size in enumerate(sizes))


def shape_of(atom: Var | Literal) -> tuple[int, ...]:
    """That of a variable or a literal of a jaxpr."""
    return getattr(atom.aval, "shape", ())


def _moved(array: Array, first: Sequence[int]) -> Array:
    """The array with these axes first."""
    return jnp.moveaxis(array, first, range(len(first)))
