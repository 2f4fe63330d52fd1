"""What the kernels share.

A kernel works in whitened coordinates, so it knows of no metric. It is a small state machine.
`begin` starts a transition. Each *turn* then calls `advance`, which evaluates the density once,
until the state is `done` and holds the `outcome`. The state has only scalars: its vectors are rows
of one array, the `Shelf`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.mcmc.kernels.shelf import Held, Point, Room, Shelf

# An error in energy this large means that the integrator has left the posterior altogether.
# The figure is Hoffman and Gelman's (2014), and Stan's.
DIVERGENCE = 1000.0
LANES = "lanes"  # The name of the axis along which chains are vectorized.

Tree = TypeVar("Tree")


class Noise(NamedTuple):
    """All the randomness of one transition: standard normals, and a seed for `uniform`."""

    normal: Array
    seed: Array


class Tuning(NamedTuple):
    """What warm-up has chosen for a transition."""

    step: Array
    most_steps: Array
    length: Array  # In time: the least for NUTS; the mean for HMC, where 0 means `most_steps`.
    most_halvings: Array  # Of a step that is too long for where it is.


class Outcome(NamedTuple):
    """A transition's draw, and its figures."""

    draw: Held
    acceptance: Array
    steps: Array  # Evaluations of the density.
    leaves: Array  # Whole steps, however they were split.
    refined: Array  # How many of those were split.
    divergent: Array


Evaluate = Callable[[Array], Point]


class Kernel(NamedTuple):
    """The array that each function takes is the transition's seed."""

    begin: Callable[[Held, Array, Tuning], Any]
    advance: Callable[[Any, Shelf, Array, Tuning, Any], tuple[Any, Shelf]]
    room: Room
    needs_gradient: bool = True


def transition(
    kernel: Kernel,
    point: Point,
    noise: Noise,
    tuning: Tuning,
    evaluate: Evaluate,
    tests_a_turn: int | None = None,
) -> tuple[Point, Outcome]:
    """One whole transition from `point`, on a shelf of its own: the draw, and how it went."""
    shelf, row = Shelf.holding(point, noise.normal[None], kernel.room, 0, tests_a_turn)
    energy = hamiltonian(kinetic_energy(noise.normal), point.log_density)
    start = Held(row, jnp.int32(kernel.room.rows), point.log_density, energy)

    # Were the condition each chain's own, `vmap` would select between two shelves at every turn.
    # In lockstep they share it, and a chain that is done keeps its numbers, and so its draw.
    def unfinished(carry: tuple[Any, Shelf]) -> Array:
        going = ~carry[0].done
        return jax.lax.pmax(going.astype(jnp.int32), LANES) > 0 if shelf.in_lockstep else going

    def take_turn(carry: tuple[Any, Shelf]) -> tuple[Any, Shelf]:
        state, written = kernel.advance(*carry, noise.seed, tuning, evaluate)
        return select(carry[0].done, carry[0], state) if shelf.in_lockstep else state, written

    first = kernel.begin(start, noise.seed, tuning)
    state, shelf = jax.lax.while_loop(unfinished, take_turn, (first, shelf))
    return shelf.point(state.outcome.draw), state.outcome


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


def leapfrog(shelf: Shelf, start: Held, step: Array, evaluate: Evaluate) -> tuple[Point, Array]:
    """The point that one step reaches, and the momentum there."""
    before = shelf.point(start)
    half = shelf.row(start.momentum) + 0.5 * step * before.gradient
    point = evaluate(before.position + step * half)
    position, half = shelf.apart((point.position, half))
    return point._replace(position=position), half + 0.5 * step * point.gradient


def kinetic_energy(momentum: Array) -> Array:
    return 0.5 * jnp.sum(momentum * momentum, axis=-1)


def hamiltonian(kinetic: Array | float, log_density: Array) -> Array:
    """The energy: infinite if the density, or a gradient that gave the momentum, is not finite."""
    energy = kinetic - log_density
    return jnp.where(jnp.isfinite(energy), energy, jnp.inf)


def unmoved(start: Held) -> Outcome:
    """The outcome of a transition before its first step."""
    none = jnp.int32(0)
    return Outcome(start, jnp.zeros(()), none, none, none, jnp.bool_(False))


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`where` over pytrees."""
    return jax.tree.map(lambda a, b: jax.lax.select(condition, a, b), chosen, otherwise)
