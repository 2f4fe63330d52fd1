"""Where the chains begin."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probjax.mcmc.centring import Changes
from probjax.mcmc.kernels.base import Point
from probjax.mcmc.metric import diagonal
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.state import SamplerState, Stream
from probjax.modeling.analysis import target_of
from probjax.modeling.model import Model
from probjax.modeling.starts import Region, best_start, explain_no_start

_STEEP_STEP = 2.0  # Over √gradient: a first step then moves about two of the metric's sds.


def first_state(
    sampler: Sampler,
    centring: Changes,
    regions: Sequence[Region],
    chains: int,
    model: Model,
) -> SamplerState | None:
    """A start in each region, with nothing tuned. Any further chains share these, in turn.

    If no start is found, it raises an error that names the cause. But if effects are standardised
    it returns None, since the model as written may have a start.
    """
    unplaced = np.full((chains, sampler.size), np.nan)
    state = SamplerState(
        point=Point(unplaced, unplaced, unplaced[:, 0]),
        step=np.ones(chains),
        metric=diagonal(np.ones(sampler.size)),
        centring=centring,
        most_steps=sampler.method.most_steps,
    )

    def usable(points: np.ndarray) -> np.ndarray:
        """All usable points tie, so the first is taken. The best would start the chains alike."""
        nonlocal state
        state, found = sampler.probe(state, points)
        return np.where(np.isfinite(found.log_density), 0.0, -np.inf)

    rng = np.random.default_rng([sampler.seed, Stream.STARTS])
    points: list[np.ndarray] = []
    for region in regions:
        point = best_start(region, usable, rng)
        if point is None and not (points and region is regions[0]):
            if sampler.effects is not None:
                return None
            written = target_of(model)
            is_as_written = written.layout.names == sampler.layout.names
            explain_no_start(written if is_as_written else sampler.whole, region.centre, model.data)
        points.append(points[0] if point is None else point)
    state, found = sampler.probe(state, np.resize(points, unplaced.shape))
    return replace(state, point=found)


def in_coordinates(sampler: Sampler, region: Region) -> Region:
    """A region of the model's own coordinates, as the sampler has it. Any z starts about 0."""
    is_effect = sampler.layout.belongs_to(sampler.coordinates.effects)
    if sampler.size < len(is_effect):
        return Region(region.centre[~is_effect], region.spread[~is_effect])
    return Region(np.where(is_effect, 0.0, region.centre), np.where(is_effect, 1.0, region.spread))


def chains_at(sampler: Sampler, state: SamplerState, points: np.ndarray) -> SamplerState:
    """New chains at those `points` that are usable, with the metric of `state`.

    Where the density is far steeper than that metric expects, the first step is shorter.
    """
    state, found = sampler.probe(state, points)
    with np.errstate(all="ignore"):
        steepness = np.abs(state.metric.whiten_gradient(found.gradient)).max(axis=1)
        step = np.fmin(np.median(state.step), _STEEP_STEP * steepness**-0.5)
    everyone = replace(state, point=found, step=step, most_halvings=0)
    return everyone.take(np.flatnonzero(np.isfinite(found.log_density) & (step > 0)))
