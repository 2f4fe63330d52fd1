"""What the kernels share.

A kernel works in whitened coordinates, so it knows of no metric. It is a small state machine:
`begin` starts a transition, and `advance` spends one evaluation of the density, until the state
is `done` and holds the `outcome`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# An error in energy this large means that the integrator has left the posterior altogether.
# The figure is Hoffman and Gelman's (2014), and Stan's.
DIVERGENCE = 1000.0

Tree = TypeVar("Tree")


class Point(NamedTuple):
    """JAX arrays inside a kernel; on the host, NumPy arrays with a row for each chain."""

    position: Any
    gradient: Any
    log_density: Any


class Phase(NamedTuple):
    """A point of phase space, and the Hamiltonian there."""

    point: Point
    momentum: Array
    energy: Array


class Held(NamedTuple):
    """A phase whose vectors are in a row of a `Shelf`. Choosing between two then copies none."""

    row: Array
    energy: Array


class Shelf(NamedTuple):
    """The few phases that a trajectory holds on to, with a row to spare for the next."""

    points: Point
    momenta: Array

    @classmethod
    def holding(cls, start: Phase, most_held: int) -> tuple[Self, Held]:
        rows = jax.tree.map(lambda x: jax.lax.broadcast(x, [most_held + 1]), start[:2])
        return cls(*rows), Held(jnp.int32(0), start.energy)

    def phase(self, held: Held) -> Phase:
        point, momentum = jax.tree.map(lambda rows: row_of(rows, held.row), self)
        return Phase(point, momentum, held.energy)

    def put(self, phase: Phase, sparing: Sequence[Held]) -> tuple["Shelf", Held]:
        """Keep a phase in the first row that none of these is in."""
        taken = functools.reduce(jnp.bitwise_or, [1 << held.row for held in sparing])
        row = jax.lax.population_count(taken & ~(taken + 1))  # Its trailing ones.
        # Or XLA would copy the shelf, to read one row while it writes another.
        new = Shelf(*jax.lax.optimization_barrier(phase[:2]))
        shelf = jax.tree.map(lambda rows, x: with_row(rows, row, x), self, new)
        return shelf, Held(row, phase.energy)


class Noise(NamedTuple):
    """All the randomness of one transition: standard normals, and a seed for `uniform`."""

    normal: Array
    seed: Array


class Tuning(NamedTuple):
    step: Array
    most_steps: Array
    length: Array  # In time: the least for NUTS; the mean for HMC, where 0 means `most_steps`.
    most_halvings: Array  # Of a step that is too long for where it is.


class Outcome(NamedTuple):
    draw: Any  # A `Phase`; or, while a kernel has it on a shelf, a `Held`.
    acceptance: Array
    steps: Array  # Evaluations of the density.
    leaves: Array  # Whole steps, however they were split.
    refined: Array  # How many of those were split.
    divergent: Array


Evaluate = Callable[[Array], Point]


class Kernel(NamedTuple):
    begin: Callable[[Point, Noise, Tuning], Any]
    advance: Callable[[Any, Noise, Tuning, Evaluate], Any]
    needs_gradient: bool = True


def uniform(seed: Array, counter: Any) -> Array:
    """The `counter`th number in (0, 1) of a seed's stream: a Weyl sequence through a bit mixer.

    The stride is 2³² over the golden ratio, and the mixer is MurmurHash3's last stage.
    A trajectory needs one a leaf, and cannot know how many in advance. This costs a few
    instructions, where JAX's own generator would cost more than a small model's gradient.
    """
    bits = seed + jnp.asarray(counter).astype(np.uint32) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return (((bits ^ (bits >> 16)) >> 9).astype(float) + 0.5) * 2.0**-23


def leapfrog(start: Phase, step: Array, evaluate: Evaluate) -> Phase:
    half = start.momentum + 0.5 * step * start.point.gradient
    point = evaluate(start.point.position + step * half)
    return in_motion(point, half + 0.5 * step * point.gradient)


def in_motion(point: Point, momentum: Array) -> Phase:
    """The energy is infinite wherever the density or its gradient is not finite."""
    energy = 0.5 * jnp.sum(momentum * momentum) - point.log_density
    return Phase(point, momentum, jnp.where(jnp.isfinite(energy), energy, jnp.inf))


def unmoved(start: Phase | Held) -> Outcome:
    """The outcome of a transition before its first step."""
    none = jnp.int32(0)
    return Outcome(start, jnp.zeros(()), none, none, none, jnp.bool_(False))


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`where` over pytrees."""
    return jax.tree.map(lambda a, b: jax.lax.select(condition, a, b), chosen, otherwise)


def row_of(rows: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def with_row(rows: Array, index: Array, row: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)
