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
    Phase,
    Point,
    Tuning,
    in_motion,
    select,
    uniform,
    unmoved,
)
from probjax.mcmc.refinement import Division, refine, whole_step

# Any one length is a whole period of some direction, which would then never move (Neal 2011). So
# a tuned length varies by half either way, and with a given number of steps, the step by a tenth.
_LENGTH_JITTER = 0.5
_STEP_JITTER = 0.1


class Path(NamedTuple):
    tip: Phase
    division: Division  # Of the step from the tip.
    outcome: Outcome
    done: Array


class Walk(NamedTuple):
    outcome: Outcome
    done: Array


def begin_hmc(point: Point, noise: Noise, tuning: Tuning) -> Path:
    start = in_motion(point, noise.normal)
    return Path(start, whole_step(start), unmoved(start), jnp.bool_(False))


def advance_hmc(path: Path, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Path:
    jitter = 2 * uniform(noise.seed, 0) - 1
    tuned = tuning.length > 0
    step = jnp.where(tuned, tuning.step, tuning.step * (1 + _STEP_JITTER * jitter))
    length = tuning.length * (1 + _LENGTH_JITTER * jitter)

    progress = refine(path.division, path.tip, step, tuning.most_halvings, evaluate)
    tip, start = progress.end, path.outcome
    divergent = progress.divergent | (progress.made & (tip.energy - start.energy > DIVERGENCE))
    blocked = divergent | progress.irreversible
    leaves = start.leaves + (progress.made | blocked)
    arrived = tuned & ((leaves + uniform(noise.seed, 2)) * step >= length)
    done = blocked | (progress.made & (arrived | (leaves >= tuning.most_steps)))

    proposal = tip._replace(energy=jnp.where(blocked, jnp.inf, tip.energy))
    outcome = _judge(start, proposal, done, noise)
    refined = start.refined + progress.refined
    outcome = outcome._replace(
        acceptance=jnp.where(refined > 0, 0.0, outcome.acceptance),  # For tuning, as in NUTS.
        leaves=leaves,
        refined=refined,
        divergent=divergent,
    )
    return Path(tip, select(progress.made, whole_step(tip), progress.division), outcome, done)


def begin_walk(point: Point, noise: Noise, tuning: Tuning) -> Walk:
    return Walk(unmoved(in_motion(point, jnp.zeros(()))), jnp.bool_(False))


def advance_walk(walk: Walk, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Walk:
    proposal = evaluate(walk.outcome.point.position + tuning.step * noise.normal)
    done = jnp.bool_(True)
    outcome = _judge(walk.outcome, in_motion(proposal, jnp.zeros(())), done, noise)
    return Walk(outcome._replace(leaves=outcome.steps), done)


def _judge(start: Outcome, proposal: Phase, done: Array, noise: Noise) -> Outcome:
    """Metropolis's rule, once the proposal is complete."""
    acceptance = jnp.exp(jnp.minimum(start.energy - proposal.energy, 0.0))
    accept = done & (uniform(noise.seed, 1) < acceptance)
    point, energy = select(accept, (proposal.point, proposal.energy), (start.point, start.energy))
    return start._replace(point=point, energy=energy, acceptance=acceptance, steps=start.steps + 1)


HMC_KERNEL = Kernel(begin_hmc, advance_hmc)
METROPOLIS_KERNEL = Kernel(begin_walk, advance_walk, needs_gradient=False)
