"""All the vectors that a chain holds on to, as the rows of one array.

A kernel's own state is only numbers, among them those of rows. So choosing between two points, or
beginning a new trajectory, moves no vector, and a turn writes just the few rows that it has made.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Values = TypeVar("Values")

ROWS_A_POINT = 2  # Its position, and then its gradient.
# On a CPU, older releases drop an optimization barrier before they fuse operations.
_BARRIERS_HOLD = jax.__version_info__ >= (0, 12)


class Point(NamedTuple):
    """JAX arrays inside a kernel; on the host, NumPy arrays with a row for each chain."""

    position: Any
    gradient: Any
    log_density: Any


class Held(NamedTuple):
    """A point of phase space whose vectors are on a `Shelf`, and the Hamiltonian there."""

    point: Array  # The first of its rows.
    momentum: Array  # Its row.
    log_density: Array
    energy: Array


class Room(NamedTuple):
    """What a kernel needs of a shelf."""

    points: int  # The most that it holds at once, with the one that it is making.
    rows: int  # For its momenta. These come first, begin as zeros, and are its own to number.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shelf:
    """The kernel's own rows, a starting momentum for each transition, and then the points.

    On a GPU chains move *in lockstep*: each does the same work at every turn, since the host would
    have to read the condition of any loop. That work includes `tests_a_turn` tests for a U-turn.
    On a CPU it is None, and a turn makes as many as it needs.
    """

    vectors: Array
    spare: tuple[Array, ...]  # The points that may be written over.
    tests_a_turn: int | None = field(metadata={"static": True})

    @classmethod
    def holding(
        cls, start: Point, momenta: Array, room: Room, kept: int, tests_a_turn: int | None
    ) -> tuple[Self, Array]:
        """A shelf with space to keep so many more points for good, and the row of its `start`."""
        given = jnp.concatenate([momenta, start.position[None], start.gradient[None]])
        vectors = jnp.pad(given, [(room.rows, ROWS_A_POINT * (room.points + kept)), (0, 0)])
        first = room.rows + len(momenta)
        spare = tuple(jnp.int32(first + ROWS_A_POINT * (1 + i)) for i in range(room.points))
        return cls(vectors, spare, tests_a_turn), jnp.int32(first)

    @property
    def in_lockstep(self) -> bool:
        return self.tests_a_turn is not None

    def row(self, index: Array) -> Array:
        return lax.dynamic_index_in_dim(
            self.vectors, index, keepdims=False, allow_negative_indices=False
        )

    def point(self, held: Held) -> Point:
        return Point(self.row(held.point), self.row(held.point + 1), held.log_density)

    def apart(self, values: Values) -> Values:
        """Values that come from rows and go to others. Were they fused with the scatter that
        writes them, XLA would copy the whole shelf. On a CPU, `put` sees to that itself.
        """
        return lax.optimization_barrier(values) if self.in_lockstep else values

    def free_point(self, sparing: Sequence[Held]) -> Array:
        """A place for a point, which none of these is in."""
        return first_free(self.spare, [held.point for held in sparing])

    def keeping(self, point: Array, number: Array) -> Self:
        """Keep a point for good. The `number`th of the last places is spare in its stead."""
        unused = len(self.vectors) - ROWS_A_POINT * (1 + number)
        return replace(
            self, spare=tuple(jnp.where(row == point, unused, row) for row in self.spare)
        )

    def put(
        self, held: Held, point: Point, momenta: Sequence[Array], unless: Array | bool = False
    ) -> Self:
        """Write a point, and `momenta` from its momentum's row on. `unless` is for lockstep."""
        rows = [held.point, held.point + 1, *(held.momentum + i for i in range(len(momenta)))]
        vectors = [point.position, point.gradient, *momenta]
        if not self.in_lockstep:
            return replace(self, vectors=_written(self.vectors, rows, vectors))
        # One scatter is one kernel, and it drops rows beyond the end.
        places = self.vectors.at[jnp.stack(rows) + jnp.where(unless, len(self.vectors), 0)]
        written = places.set(
            jnp.stack(vectors), mode="drop", unique_indices=True, wrap_negative_indices=False
        )
        return replace(self, vectors=written)


def first_free(rows: Sequence[Array | int], taken: Sequence[Array]) -> Array:
    """The first of the `rows` that is not taken. There must be one."""
    found = jnp.int32(rows[-1])
    for row in reversed(rows[:-1]):
        is_free = functools.reduce(jnp.logical_and, [row != other for other in taken])
        found = jnp.where(is_free, row, found)
    return found


def _written(array: Array, rows: list[Array], vectors: list[Array]) -> Array:
    """The vectors must be worked out first, or XLA copies the array to read it while it writes."""

    def write(array: Array, vectors: list[Array]) -> Array:
        for row, vector in zip(rows, vectors, strict=True):
            array = lax.dynamic_update_index_in_dim(
                array, vector, row, 0, allow_negative_indices=False
            )
        return array

    if _BARRIERS_HOLD:
        return write(array, lax.optimization_barrier(vectors))
    # Nothing is fused into a loop. The barrier lasts long enough to hide that it takes one turn.
    return lax.fori_loop(0, lax.optimization_barrier(1), lambda _, old: write(old, vectors), array)
