"""What the kernels share.

A kernel works in whitened coordinates, so it knows of no metric. It is a small state machine:
`begin` starts a transition, and `advance` spends one evaluation of the density, until the state
is `done` and holds the `outcome`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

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
    """A point of phase space, and the Hamiltonian there.

    It is one array, since XLA takes as long to compile each array's `select`, however small.
    """

    packed: Array  # The position, gradient, momentum, log density and energy, end to end.

    @property
    def point(self) -> Point:
        return Point(self._vector(0), self._vector(1), self.packed[..., -2])

    @property
    def momentum(self) -> Array:
        return self._vector(2)

    @property
    def energy(self) -> Array:
        return self.packed[..., -1]

    def _vector(self, index: int) -> Array:
        size = self.packed.shape[-1] // 3
        return self.packed[..., index * size : (index + 1) * size]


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
    draw: Phase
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
    scalars = jnp.array([point.log_density, jnp.where(jnp.isfinite(energy), energy, jnp.inf)])
    return Phase(jnp.concatenate([point.position, point.gradient, momentum, scalars]))


def unmoved(start: Phase) -> Outcome:
    """The outcome of a transition before its first step."""
    none = jnp.int32(0)
    return Outcome(start, jnp.zeros(()), none, none, none, jnp.bool_(False))


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`where` over pytrees."""
    return jax.tree.map(lambda a, b: jax.lax.select(condition, a, b), chosen, otherwise)
