"""Check that standardising the effects is numerically accurate wherever the posterior has mass.

A precision matrix whose entries differ by sixteen digits has a factor of noise or NaN. Chains turn
back from such a region as from a wall, so it is not enough to look where they are.
"""

import numpy as np

from probjax.mcmc.pilot import typical_chain, written_point
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.state import SamplerState

_MOST_AXES = 32  # The widest.
_STOPS = 0.5 * 1.3 ** np.arange(22)  # Along each ray, in standard deviations.
_EDGE = 6.0  # A fall in log density, beyond which lies about a thousandth of the mass.
# The most that rounding may add to the log density, at a chain and just beyond that edge.
_ERROR_WITHIN = 1e-3
_ERROR_BEYOND = 0.05


def check_rounding(sampler: Sampler, state: SamplerState) -> tuple[SamplerState, bool]:
    """Whether the map is accurate at the chains, and out to both tails of each other parameter."""
    effects = sampler.effects
    if effects is None:
        return state, True

    def error(position: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            given = effects.given(written_point(sampler, state, position))
            return given.rounding_error(sampler.coordinates.quadratics)

    # Of chains that mix, one will do. The lowest and the highest speak for any that are stuck.
    ranked = np.argsort(state.point.log_density)
    if not all(error(x) < _ERROR_WITHIN for x in state.point.position[np.unique(ranked[[0, -1]])]):
        return state, False
    state, edges = _edges(sampler, state)
    return state, all(error(x) < _ERROR_BEYOND for x in edges)


def _edges(sampler: Sampler, state: SamplerState) -> tuple[SamplerState, np.ndarray]:
    """On rays from a chain, the first stop at which the density has fallen away or failed."""
    is_z = sampler.target.layout.belongs_to(sampler.coordinates.effects)
    others, metric = np.flatnonzero(~is_z), state.metric
    axes = others[np.argsort(-metric.scale[others])[:_MOST_AXES]]
    if not len(axes):
        return state, np.zeros((0, sampler.size))
    # Each ray moves the other parameters as they go with its own, so that it follows a ridge.
    whitened = metric.whiten_gradient(1.0 * (axes[:, None] == np.arange(sampler.size)))
    rays = ~is_z * metric.unwhiten(whitened / np.linalg.norm(whitened, axis=1, keepdims=True))
    chain = typical_chain(state)
    stops = state.point.position[chain] + _STOPS[:, None] * np.vstack([rays, -rays])[:, None]
    state, found = sampler.probe(state, stops)
    beyond = ~(found.log_density > state.point.log_density[chain] - _EDGE)
    beyond[:, -1] = True
    return state, stops[np.arange(len(stops)), beyond.argmax(axis=1)]
