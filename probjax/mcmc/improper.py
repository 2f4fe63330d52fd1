"""Recognise a posterior whose density does not fall away in some direction."""

import numpy as np

from probjax.distributions.supports import Interval
from probjax.mcmc.chains import Chains

_FAR = 1e9
_MOST_AXES = 200
_ABSURD_LOG = 100  # No bounded parameter really lies at 1e43, or within 1e-43 of its bound.


def find_improper(chains: Chains, scale: np.ndarray, settled: bool) -> tuple[str, ...]:
    """The parameters, of those without a prior, that can move off without limit at no cost.

    To be integrable a density must fall faster than 1/distance, so this looks at it far out along
    a few rays. Until the chains have `settled`, only a ray that keeps rising counts: a level one
    may yet turn out to lie far below the mode.
    """
    target = chains.density.target
    layout, sizes = target.layout, [block.size for block in target.layout.blocks]
    flat = np.repeat([name not in dict(layout.prior_of) for name in layout.names], sizes)
    if not flat.any():
        return ()
    best = np.argmax(chains.point.log_density)
    here, gradient, level = (array[best] for array in chains.point)
    priors = chains.job.program.outputs.priors
    bounded = np.repeat(
        [isinstance(priors[name].support, Interval) for name in layout.names], sizes
    )
    # On a log scale the far end of a ray overflows, but a chain gets to an absurd value by itself.
    gone = flat & bounded & (np.abs(here) > _ABSURD_LOG) & (np.sign(here) * gradient > -1e-3)

    with np.errstate(all="ignore"):
        axes = np.flatnonzero(flat & ~bounded)
        axes = axes[np.argsort(np.abs(gradient * scale)[axes])[:_MOST_AXES]]
        rays = np.zeros((len(axes) + 2, len(here)))
        rays[:, axes] = np.vstack(
            [np.diag(scale[axes]), here[axes], _least_felt(chains, here, axes, scale)]
        )
        rays = np.vstack([rays, -rays])
        far, further = chains.probe(here + _FAR * np.stack([rays, 8 * rays])).log_density
        slope = further - far > (-np.log(8) if settled else 1.0)
        level_rays = np.abs(rays[slope & (far > level - np.log(_FAR))] / scale)
    moved = level_rays > 1e-3 * level_rays.max(axis=1, keepdims=True, initial=0)
    return layout.owners(np.flatnonzero(gone | moved.any(axis=0)))


def _least_felt(
    chains: Chains, here: np.ndarray, axes: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """The combination of `axes` that nearby gradients have least of: all of it, if collinear."""
    offsets = np.zeros((2 * len(axes) + 2, len(here)))
    offsets[:, axes] = np.random.default_rng(0).normal(size=(len(offsets), len(axes)))
    gradients = (chains.probe(here + scale * offsets).gradient * scale)[:, axes]
    if len(axes) < 2 or not np.isfinite(gradients).all():
        return np.zeros(len(axes))
    return np.linalg.svd(gradients, full_matrices=False)[2][-1] * scale[axes]
