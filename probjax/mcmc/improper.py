"""Recognise a posterior whose density does not fall away in some direction."""

import numpy as np

from probjax.distributions.supports import Interval
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.state import SamplerState

# Each ray is probed this many of the metric's standard deviations out, and so many times further.
_FAR = 1e9
_FURTHER = 8
_MOST_AXES = 200
_ABSURD_LOG = 100  # No bounded parameter really lies at 1e43, or within 1e-43 of its bound.
_FAINTEST_PULL = 1e-3  # A gradient under this does not bring such a parameter back.
_LEAST_PART = 1e-3  # Of a ray's largest coordinate, for another to count as moving with it.


def find_improper(
    sampler: Sampler, state: SamplerState, settled: bool
) -> tuple[SamplerState, tuple[str, ...]]:
    """The parameters, of those without a prior, that can move off without limit at no cost.

    To be integrable a density must fall faster than 1/distance, so this looks at it far out along
    a few rays. Until the chains have `settled`, only a ray that keeps rising counts: a level one
    may yet turn out to lie far below the mode.
    """
    layout = sampler.target.layout
    sizes = [block.size for block in layout.blocks]
    flat = np.repeat([name not in dict(layout.prior_of) for name in layout.names], sizes)
    if not flat.any():
        return state, ()
    scale = state.metric.scale
    best = np.argmax(state.point.log_density)
    here, gradient, level = (array[best] for array in state.point)
    priors = sampler.target.program.outputs.priors
    bounded = np.repeat(
        [isinstance(priors[name].support, Interval) for name in layout.names], sizes
    )
    # On a log scale the far end of a ray overflows, but a chain gets to an absurd value by itself.
    adrift = (np.abs(here) > _ABSURD_LOG) & (np.sign(here) * gradient > -_FAINTEST_PULL)
    gone = flat & bounded & adrift

    with np.errstate(all="ignore"):
        axes = np.flatnonzero(flat & ~bounded)
        axes = axes[np.argsort(np.abs(gradient * scale)[axes])[:_MOST_AXES]]
        state, least_felt = _least_felt(sampler, state, here, axes)
        rays = np.zeros((len(axes) + 2, len(here)))
        rays[:, axes] = np.vstack([np.diag(scale[axes]), here[axes], least_felt])
        rays = np.vstack([rays, -rays])
        state, ends = sampler.probe(state, here + _FAR * np.stack([rays, _FURTHER * rays]))
        far, further = ends.log_density
        slope = further - far > (-np.log(_FURTHER) if settled else 1.0)
        level_rays = np.abs(rays[slope & (far > level - np.log(_FAR))] / scale)
    moved = level_rays > _LEAST_PART * level_rays.max(axis=1, keepdims=True, initial=0)
    return state, layout.owners(np.flatnonzero(gone | moved.any(axis=0)))


def _least_felt(
    sampler: Sampler, state: SamplerState, here: np.ndarray, axes: np.ndarray
) -> tuple[SamplerState, np.ndarray]:
    """The combination of `axes` that nearby gradients have least of: all of it, if collinear."""
    scale = state.metric.scale
    offsets = np.zeros((2 * len(axes) + 2, len(here)))
    offsets[:, axes] = np.random.default_rng(0).normal(size=(len(offsets), len(axes)))
    state, nearby = sampler.probe(state, here + scale * offsets)
    gradients = (nearby.gradient * scale)[:, axes]
    if len(axes) < 2 or not np.isfinite(gradients).all():
        return state, np.zeros(len(axes))
    return state, np.linalg.svd(gradients, full_matrices=False)[2][-1] * scale[axes]
