"""Learn the centring, the metric, the step and the trajectory's length from a block of draws."""

import math
from dataclasses import replace

import numpy as np

from probjax.mcmc.centring import choose_centring, recentred
from probjax.mcmc.chees import chees_factor
from probjax.mcmc.kernels.base import Point
from probjax.mcmc.metric import Metric, deviations, diagonal, learn_metric
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.settings import HMC, Method
from probjax.mcmc.state import Block, SamplerState
from probjax.transforms.choice import MOST_FOR_A_METRIC

_FIRST_STEP = 0.25
_LARGEST_STEP = 1.5  # Leapfrog is unstable from 2, even on a standard normal.
_WALK_STEP = 2.0  # Over √size: a little under Roberts, Gelman and Gilks's (1997) 2.38.
_LEAST_NUTS_LENGTH = 2.5  # In standard deviations of the widest whitened direction.
_HMC_LENGTH = math.pi / 2  # In the same units: a quarter of a period, which forgets the start.
_LONG_TRAJECTORY = 16  # With more steps than this, a richer metric is worth trying.
# Shares of the draws with a split step: the most that a normal posterior gives while the step is
# being tuned, and what any harder posterior is brought down to.
_USUAL_SPLIT = 0.08
_RARE_SPLIT = 0.01
_RESCALED = math.log(4)  # A scale that moves by more than this was not yet known.


def guess_metric(sampler: Sampler, state: SamplerState) -> SamplerState:
    """Before any draws: small moves wherever the density is steep."""
    steepness = np.median(np.abs(state.point.gradient), axis=0)
    metric = diagonal(np.maximum(steepness, 1.0) ** -0.5)
    return replace(state, metric=metric, length=_length(sampler.method, 1.0)).with_step(_FIRST_STEP)


def tune(
    sampler: Sampler, state: SamplerState, block: Block, recentre: bool, lengthen: bool
) -> tuple[SamplerState, Block, bool]:
    """Learn from the block that ended at `state`.

    Args:
        sampler: The target and the method.
        state: Where the chains stand.
        block: Their latest draws.
        recentre: Whether to choose the centring again.
        lengthen: Whether the draws are good enough to show a direction that the metric misses.

    Returns:
        The new state, the block in its coordinates, and whether the scales moved a long way.
    """
    old = state.metric
    old_gradients = old.whiten_gradient(deviations(block.gradient))
    if recentre and state.centring:
        state, block = _recentre(sampler, state, block)
    x = deviations(block.position) * sampler.is_continuous
    g = deviations(block.gradient) if sampler.method._kernel.needs_gradient else None
    # Narrow directions can turn trajectories early, so also count the steps across the widest.
    across = _LEAST_NUTS_LENGTH * _widest(old.whiten(x)) / np.median(state.step) if lengthen else 0
    steps = max(block.stats["leaves"].mean(), across)
    struggling = old.kind != "diagonal" or steps > _LONG_TRAJECTORY
    metric = _learn(sampler, x, g, old, sampler.work if struggling else None)
    if metric is old:
        return state, block, True
    with np.errstate(all="ignore"):
        if g is None:
            step = np.full(state.chains, _WALK_STEP / math.sqrt(sampler.size))
        else:  # Keep the change that one step makes to the momentum as it was.
            ratio = np.linalg.norm(old_gradients) / np.linalg.norm(metric.whiten_gradient(g))
            step = np.minimum(state.step * (ratio if 0 < ratio < np.inf else 1), _LARGEST_STEP)
        length = _length(sampler.method, _widest(metric.whiten(x)) if lengthen else 1.0)
        rescaled = bool(np.max(np.abs(np.log(metric.scale / old.scale))) > _RESCALED)
    return replace(state, metric=metric, step=step, length=length), block, rescaled


def _learn(
    sampler: Sampler, x: np.ndarray, g: np.ndarray | None, old: Metric, work: int | None
) -> Metric:
    """`learn_metric` for the continuous coordinates. It leaves any others as they are."""
    moved, form = sampler.is_continuous, sampler.method.metric
    if moved.all():
        return learn_metric(x, g, old, form, work)
    part = learn_metric(x[:, moved], None if g is None else g[:, moved], old, form, work)
    if part is old:
        return old
    scale, basis = np.ones(len(moved)), np.zeros((len(moved), len(part.stretch)))
    scale[moved], basis[moved] = part.scale, part.basis
    return Metric(scale, basis, part.stretch)


def typical_step(sampler: Sampler, block: Block) -> float:
    """The median over chains of each one's mean log step, less the first quarter of the block."""
    steps = block.stats["next_step"][:, block.draws // 4 :]
    return float(np.exp(np.median(np.log(steps).mean(axis=1)))) * _shortening(sampler, block)


def tune_together(sampler: Sampler, state: SamplerState, block: Block, last: bool) -> SamplerState:
    """Move a shared step by the mean acceptance of all chains, and HMC's length by ChEES."""
    method = sampler.method
    factor = np.exp(block.stats["acceptance"].mean() - method.target_accept)
    # Sampling keeps no longer a step than one whose acceptance has been seen.
    state = state.with_step(state.step[0] * (_shortening(sampler, block) if last else factor))
    if isinstance(method, HMC) and method.steps is None:
        whitened = state.metric.whiten(block.position * sampler.is_continuous)
        factor = chees_factor(whitened, block.stats["leaves"], block.stats["divergent"])
        state = replace(state, length=state.length * factor)
    return state


def _shortening(sampler: Sampler, block: Block) -> float:
    """A factor that shortens the step if many draws had a split one. Their share goes as step².

    Split steps are often irreversible, so chains that need many are slow to leave hard regions.
    A step that still diverges has most likely met a wall, where a shorter one would do no better.
    Standardised effects leave no neck to go down, so there the usual share will do.
    """
    share = np.mean((block.stats["refined"] > 0) & (block.stats["divergent"] == 0))
    wanted = _RARE_SPLIT if sampler.effects is None else _USUAL_SPLIT
    return math.sqrt(wanted / share) if share > _USUAL_SPLIT else 1.0


def _length(method: Method, widest: float) -> float:
    """Trajectories must be long enough for the widest whitened direction to move."""
    if isinstance(method, HMC):
        return 0.0 if method.steps else _HMC_LENGTH * widest
    return _LEAST_NUTS_LENGTH * widest


def _widest(z: np.ndarray) -> float:
    """The largest standard deviation of whitened deviations in any direction, at least 1."""
    count, size = z.shape
    widest = np.sqrt(np.mean(z * z, axis=0).max())
    if (
        size <= MOST_FOR_A_METRIC
    ):  # By chance alone a sample is too wide by the edge of Marchenko and Pastur.
        widest = max(widest, np.linalg.norm(z, 2) / (math.sqrt(count) + math.sqrt(size)))
    return float(np.fmax(widest, 1.0))


def _recentre(sampler: Sampler, state: SamplerState, block: Block) -> tuple[SamplerState, Block]:
    """Choose new weights, and rewrite the block in the coordinates that they give."""
    hierarchies = sampler.hierarchies(state.centring, block.position)
    centring = {name: choose_centring(draws) for name, draws in hierarchies.items()}
    position = recentred(sampler.target.layout, block.position, hierarchies, centring)
    moved, points = sampler.probe(replace(state, centring=sampler.place.put(centring)), position)
    if not np.isfinite(points.log_density).all():
        return replace(state, evaluations=moved.evaluations), block
    block = Block(position, points.gradient, {**block.stats, "log_density": points.log_density})
    return replace(moved, point=Point(*(array[:, -1] for array in points))), block
