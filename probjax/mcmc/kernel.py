"""What the kernels share.

A kernel works in whitened coordinates, so it knows of no metric. It is a small state machine:
`begin` starts a transition, and `advance` spends one evaluation of the density, until the state
is `done` and holds the `outcome`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# An error in energy this large means that the integrator has left the posterior altogether.
DIVERGENCE = 1000.0


class Point(NamedTuple):
    """JAX arrays inside a kernel; on the host, NumPy arrays with a row for each chain."""

    position: Any
    gradient: Any
    log_density: Any


class Noise(NamedTuple):
    """All the randomness of one transition: standard normals, and a seed for `uniform`."""

    normal: Array
    seed: Array


class Tuning(NamedTuple):
    step: Array
    most_steps: Array
    length: Array  # In time: the least for NUTS; the mean for HMC, where 0 means `most_steps`.


class Outcome(NamedTuple):
    point: Point
    energy: Array
    acceptance: Array
    steps: Array
    divergent: Array


Evaluate = Callable[[Array], Point]


class Kernel(NamedTuple):
    begin: Callable[[Point, Noise, Tuning], Any]
    advance: Callable[[Any, Noise, Tuning, Evaluate], Any]
    needs_gradient: bool = True


def uniform(seed: Array, counter: Any) -> Array:
    """The `counter`th number in (0, 1) of a seed's stream: a Weyl sequence through a bit mixer.

    A trajectory needs one a leaf, and cannot know how many in advance. This costs a few
    instructions, where JAX's own generator would cost more than a small model's gradient.
    """
    bits = seed + jnp.asarray(counter).astype(np.uint32) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return (((bits ^ (bits >> 16)) >> 9).astype(float) + 0.5) * 2.0**-23


def leapfrog(point: Point, momentum: Array, step: Array, evaluate: Evaluate) -> tuple[Point, Array]:
    half = momentum + 0.5 * step * point.gradient
    point = evaluate(point.position + step * half)
    return point, half + 0.5 * step * point.gradient


def energy(point: Point, momentum: Array) -> Array:
    """The Hamiltonian; infinite wherever the density or its gradient is not finite."""
    total = 0.5 * jnp.sum(momentum * momentum) - point.log_density
    return jnp.where(jnp.isfinite(total), total, jnp.inf)


def unmoved(point: Point, energy: Array) -> Outcome:
    """The outcome of a transition before its first step."""
    return Outcome(point, energy, jnp.zeros(()), jnp.int32(0), jnp.bool_(False))


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """`where` over pytrees."""
    return jax.tree.map(lambda a, b: jax.lax.select(condition, a, b), chosen, otherwise)
