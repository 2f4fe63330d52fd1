"""The kernels that make one proposal and accept or reject it: HMC and random-walk Metropolis."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from probjax.mcmc.kernels.base import (
    DIVERGENCE,
    Evaluate,
    Kernel,
    Outcome,
    Tuning,
    hamiltonian,
    select,
    uniform,
    unmoved,
)
from probjax.mcmc.kernels.refinement import CHECKING_ROW, Division, refine, whole_step
from probjax.mcmc.kernels.shelf import Held, Room, Shelf

# Any one length is a whole period of some direction, which would then never move (Neal 2011). So
# a tuned length varies by half either way, and with a given number of steps, the step by a tenth.
_LENGTH_JITTER = 0.5
_STEP_JITTER = 0.1
_MOMENTUM_ROW = CHECKING_ROW + 1  # Steps take this and the next in turn.


class Path(NamedTuple):
    tip: Held
    division: Division  # Of the step from the tip.
    outcome: Outcome  # So far.
    done: Array


class Walk(NamedTuple):
    outcome: Outcome
    done: Array


def _begin_hmc(start: Held, seed: Array, tuning: Tuning) -> Path:
    step = _jittered(seed, tuning).step
    return Path(start, whole_step(start, step), unmoved(start), jnp.bool_(False))


def _advance_hmc(
    path: Path, shelf: Shelf, seed: Array, tuning: Tuning, evaluate: Evaluate
) -> tuple[Path, Shelf]:
    tuning = _jittered(seed, tuning)
    step, length = tuning.step, tuning.length
    start = path.outcome
    row = _MOMENTUM_ROW + (start.leaves & 1)
    progress = refine(
        shelf, [start.draw], path.division, path.tip, row, step, tuning.most_halvings, evaluate
    )
    tip = progress.end
    divergent = progress.divergent | (progress.made & (tip.energy - start.draw.energy > DIVERGENCE))
    blocked = divergent | progress.irreversible
    leaves = start.leaves + (progress.made | blocked)
    arrived = (length > 0) & ((leaves + uniform(seed, 2)) * step >= length)
    done = blocked | (progress.made & (arrived | (leaves >= tuning.most_steps)))

    outcome = _judge(start, tip, done & ~blocked, seed)
    refined = start.refined + progress.refined
    outcome = outcome._replace(
        acceptance=jnp.where(refined > 0, 0.0, outcome.acceptance),  # For tuning, as in NUTS.
        leaves=leaves,
        refined=refined,
        divergent=divergent,
    )
    division = select(progress.made, whole_step(tip, step), progress.division)
    shelf = shelf.put(progress.reached, progress.point, [progress.momentum])
    return Path(tip, division, outcome, done), shelf


def _jittered(seed: Array, tuning: Tuning) -> Tuning:
    jitter = 2 * uniform(seed, 0) - 1
    return tuning._replace(
        step=jnp.where(tuning.length > 0, tuning.step, tuning.step * (1 + _STEP_JITTER * jitter)),
        length=tuning.length * (1 + _LENGTH_JITTER * jitter),
    )


def _begin_walk(start: Held, seed: Array, tuning: Tuning) -> Walk:
    """The start's momentum is only the direction of the proposal, and has no energy."""
    at_rest = start._replace(energy=hamiltonian(0.0, start.log_density))
    return Walk(unmoved(at_rest), jnp.bool_(False))


def _advance_walk(
    walk: Walk, shelf: Shelf, seed: Array, tuning: Tuning, evaluate: Evaluate
) -> tuple[Walk, Shelf]:
    start = walk.outcome.draw
    position = shelf.point(start).position + tuning.step * shelf.row(start.momentum)
    point = evaluate(shelf.apart(position))
    energy = hamiltonian(0.0, point.log_density)
    proposal = Held(shelf.free_point([]), start.momentum, point.log_density, energy)
    done = jnp.bool_(True)
    outcome = _judge(walk.outcome, proposal, done, seed)
    return Walk(outcome._replace(leaves=outcome.steps), done), shelf.put(proposal, point, [])


def _judge(start: Outcome, proposal: Held, complete: Array, seed: Array) -> Outcome:
    """Metropolis's rule. A proposal that is not complete has no chance."""
    ratio = jnp.exp(jnp.minimum(start.draw.energy - proposal.energy, 0.0))
    acceptance = jnp.where(complete, ratio, 0.0)
    draw = select(uniform(seed, 1) < acceptance, proposal, start.draw)
    return start._replace(draw=draw, acceptance=acceptance, steps=start.steps + 1)


HMC_KERNEL = Kernel(_begin_hmc, _advance_hmc, Room(points=3, rows=_MOMENTUM_ROW + 2))
METROPOLIS_KERNEL = Kernel(_begin_walk, _advance_walk, Room(points=1, rows=0), needs_gradient=False)
