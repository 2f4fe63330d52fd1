"""The kernels that make one proposal and accept or reject it: HMC and random-walk Metropolis."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from probjax.mcmc.kernel import (
    DIVERGENCE,
    Evaluate,
    Held,
    Kernel,
    Noise,
    Outcome,
    Phase,
    Point,
    Shelf,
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
    shelf: Shelf
    tip: Held
    division: Division  # Of the step from the tip.
    tally: Outcome  # So far.
    done: Array

    @property
    def outcome(self) -> Outcome:
        return self.tally._replace(draw=self.shelf.phase(self.tally.draw))


class Walk(NamedTuple):
    outcome: Outcome
    done: Array


def begin_hmc(point: Point, noise: Noise, tuning: Tuning) -> Path:
    shelf, start = Shelf.holding(in_motion(point, noise.normal), most_held=2)
    return Path(shelf, start, whole_step(start), unmoved(start), jnp.bool_(False))


def advance_hmc(path: Path, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Path:
    jitter = 2 * uniform(noise.seed, 0) - 1
    tuned = tuning.length > 0
    step = jnp.where(tuned, tuning.step, tuning.step * (1 + _STEP_JITTER * jitter))
    length = tuning.length * (1 + _LENGTH_JITTER * jitter)

    start = path.tally
    progress = refine(
        path.shelf, [start.draw], path.division, path.tip, step, tuning.most_halvings, evaluate
    )
    tip = progress.end
    divergent = progress.divergent | (progress.made & (tip.energy - start.draw.energy > DIVERGENCE))
    blocked = divergent | progress.irreversible
    leaves = start.leaves + (progress.made | blocked)
    arrived = tuned & ((leaves + uniform(noise.seed, 2)) * step >= length)
    done = blocked | (progress.made & (arrived | (leaves >= tuning.most_steps)))

    outcome = _judge(start, tip, done & ~blocked, noise)
    refined = start.refined + progress.refined
    outcome = outcome._replace(
        acceptance=jnp.where(refined > 0, 0.0, outcome.acceptance),  # For tuning, as in NUTS.
        leaves=leaves,
        refined=refined,
        divergent=divergent,
    )
    division = select(progress.made, whole_step(tip), progress.division)
    return Path(progress.shelf, tip, division, outcome, done)


def begin_walk(point: Point, noise: Noise, tuning: Tuning) -> Walk:
    return Walk(unmoved(_at_rest(point)), jnp.bool_(False))


def advance_walk(walk: Walk, noise: Noise, tuning: Tuning, evaluate: Evaluate) -> Walk:
    proposal = evaluate(walk.outcome.draw.point.position + tuning.step * noise.normal)
    done = jnp.bool_(True)
    outcome = _judge(walk.outcome, _at_rest(proposal), done, noise)
    return Walk(outcome._replace(leaves=outcome.steps), done)


def _at_rest(point: Point) -> Phase:
    return in_motion(point, jnp.zeros_like(point.position))


def _judge(start: Outcome, proposal: Phase | Held, complete: Array, noise: Noise) -> Outcome:
    """Metropolis's rule. A proposal that is not complete has no chance."""
    ratio = jnp.exp(jnp.minimum(start.draw.energy - proposal.energy, 0.0))
    acceptance = jnp.where(complete, ratio, 0.0)
    draw = select(uniform(noise.seed, 1) < acceptance, proposal, start.draw)
    return start._replace(draw=draw, acceptance=acceptance, steps=start.steps + 1)


HMC_KERNEL = Kernel(begin_hmc, advance_hmc)
METROPOLIS_KERNEL = Kernel(begin_walk, advance_walk, needs_gradient=False)
