"""The kernels that make one proposal and accept or reject it: HMC and random-walk Metropolis."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from probjax.mcmc.kernel import (
    DIVERGENCE,
    Evaluate,
    Kernel,
    Noise,
    Outcome,
    Point,
    Tuning,
    energy,
    leapfrog,
    select,
    uniform,
    unmoved,
)


class Path(NamedTuple):
    tip: Point
    momentum: Array
    outcome: Outcome
    done: Array


def begin_hmc(point: Point, noise: Noise, tuning: Tuning) -> Path:
    return Path(point, noise.normal, unmoved(point, energy(point, noise.normal)), jnp.bool_(False))


def advance_hmc(path: Path, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Path:
    # Any one length is a whole period of some direction, which would then never move.
    jitter = 0.5 + uniform(noise.seed, 0)
    tuned = tuning.length > 0
    step = jnp.where(tuned, tuning.step, tuning.step * (0.8 + 0.2 * jitter))
    tip, momentum = leapfrog(path.tip, path.momentum, step, evaluate)
    steps, level = path.outcome.steps + 1, energy(tip, momentum)
    divergent = level - path.outcome.energy > DIVERGENCE
    arrived = tuned & ((steps + uniform(noise.seed, 2)) * step >= jitter * tuning.length)
    done = arrived | divergent | (steps >= tuning.most_steps)
    outcome = _judge(path.outcome, tip, level, done, noise)
    return Path(tip, momentum, outcome._replace(divergent=divergent), done)


def begin_walk(point: Point, noise: Noise, tuning: Tuning) -> Path:
    return Path(point, noise.normal, unmoved(point, -point.log_density), jnp.bool_(False))


def advance_walk(path: Path, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Path:
    tip, done = evaluate(path.tip.position + tuning.step * noise.normal), jnp.bool_(True)
    outcome = _judge(path.outcome, tip, energy(tip, jnp.zeros(())), done, noise)
    return Path(tip, path.momentum, outcome, done)


def _judge(start: Outcome, tip: Point, level: Array, done: Array, noise: Noise) -> Outcome:
    """Metropolis's rule, once the proposal is complete."""
    acceptance = jnp.exp(jnp.minimum(start.energy - level, 0.0))
    accept = done & (uniform(noise.seed, 1) < acceptance)
    point, level = select(accept, (tip, level), (start.point, start.energy))
    return Outcome(point, level, acceptance, start.steps + 1, start.divergent)


HMC_KERNEL = Kernel(begin_hmc, advance_hmc)
METROPOLIS_KERNEL = Kernel(begin_walk, advance_walk, needs_gradient=False)
