"""How the vectorized loop holds a chain's scalar state, and records the figures of each draw.

XLA gives nearly every number of a loop's state a kernel or a copy of its own. A GPU takes
microseconds to launch each, so there they are `Packed` in one array. A CPU has no such cost, and
compiles `Loose` numbers twice as fast.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Lane = TypeVar("Lane")

_LOW_HALF = 2**32 - 1


class Entry(NamedTuple):
    """A page's row, whose vectors are on the shelf. It is written over until its draw is done."""

    row: Array
    point: Array
    columns: list[Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedArray:
    """A tree's numbers along a last axis, in integers as wide as a float. Nothing is rounded."""

    array: Array
    structure: Any = field(metadata={"static": True})
    dtypes: tuple[np.dtype, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, numbers: object) -> Self:
        leaves, structure = jax.tree.flatten(numbers)
        array = jnp.stack([_to_integer(leaf) for leaf in leaves])
        return cls(array, structure, tuple(leaf.dtype for leaf in leaves))

    def read(self, rows: int | slice | None = None) -> Any:
        """The tree; or if this is a table of trees, those in some of its rows."""
        array = self.array if rows is None else self.array[..., rows, :]
        leaves = [_from_integer(array[..., i], dtype) for i, dtype in enumerate(self.dtypes)]
        return jax.tree.unflatten(self.structure, leaves)

    def repeated(self, rows: int) -> Self:
        return replace(self, array=lax.broadcast(self.array, [rows]))

    def with_rows(self, rows: Array, packed: "PackedArray") -> Self:
        """A table with these numbers in some distinct rows. Past its end, nothing is written."""
        array = self.array.at[rows].set(
            packed.array, mode="drop", unique_indices=True, wrap_negative_indices=False
        )
        return replace(self, array=array)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loose(Generic[Lane]):
    """A lane as it is, and a table of entries."""

    lane: Lane
    table: PackedArray

    @classmethod
    def opened(cls, lane: Lane, blank: Entry, rows: int) -> Self:
        return cls(lane, PackedArray.of(blank).repeated(rows))

    @property
    def entries(self) -> Entry:
        return self.table.read()

    def after(self, lane: Lane, entry: Entry) -> Self:
        return replace(
            self, lane=lane, table=self.table.with_rows(entry.row, PackedArray.of(entry))
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed(Generic[Lane]):
    """A table of lanes with their entries. Its first row is the lane as it stands.

    One kernel then works out a turn's numbers, and one scatter puts them in both their places.
    """

    table: PackedArray

    @classmethod
    def opened(cls, lane: Lane, blank: Entry, rows: int) -> Self:
        return cls(PackedArray.of((lane, blank)).repeated(1 + rows))

    @property
    def lane(self) -> Lane:
        return self.table.read(0)[0]

    @property
    def entries(self) -> Entry:
        return self.table.read(slice(1, None))[1]

    def after(self, lane: Lane, entry: Entry) -> Self:
        # The scatter must read nothing from the table that it writes, or XLA would copy that.
        packed = lax.optimization_barrier(PackedArray.of((lane, entry)))
        rows = jnp.arange(2) * (1 + packed.read()[1].row)
        return replace(self, table=self.table.with_rows(rows, packed))


def _to_integer(number: Array) -> Array:
    integer = jax.dtypes.canonicalize_dtype(int)
    if jnp.issubdtype(number.dtype, jnp.floating):
        return lax.bitcast_convert_type(number, integer)
    return number.astype(integer)


def _from_integer(integer: Array, dtype: np.dtype) -> Array:
    if jnp.issubdtype(dtype, jnp.floating):
        return lax.bitcast_convert_type(integer, dtype)
    # The mask changes no number. Without it XLA converts the whole array, in a further kernel.
    return (integer & _LOW_HALF if integer.dtype == np.int64 else integer).astype(dtype)
