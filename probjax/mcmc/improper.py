"""Recognise a posterior whose density does not fall away in some direction."""

from collections.abc import Callable, Sequence

import numpy as np

from probjax.distributions.supports import Interval
from probjax.mcmc.kernels.base import Point
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.state import SamplerState
from probjax.modeling.layout import Layout
from probjax.modeling.target import Target
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

# Each ray is probed this many of the metric's standard deviations out, and so many times further.
_FAR = 1e9
_FURTHER = 8
_CLEAR_RISE = 1.0  # In log density, between those two points.
_MOST_AXES = 200
_ABSURD_LOG = 100  # No bounded parameter really lies at 1e43, or within 1e-43 of its bound.
_FAINTEST_PULL = 1e-3  # A gradient under this does not bring such a parameter back.
_LEAST_PART = 1e-3  # Of a ray's largest coordinate, for another to count as moving with it.

Probe = Callable[[np.ndarray], Point]  # The density at points of shape (..., size).


def find_improper(
    sampler: Sampler, state: SamplerState, settled: bool
) -> tuple[SamplerState, tuple[str, ...]]:
    """The `improper_parameters`, as seen from the chain of highest density."""

    def probe(points: np.ndarray) -> Point:
        nonlocal state
        state, found = sampler.probe(state, points)
        return found

    best = Point(*(array[np.argmax(state.point.log_density)] for array in state.point))
    target = sampler.target
    names = improper_parameters(target, target.layout, probe, best, state.metric.scale, settled)
    return state, names


def improper_parameters(
    target: Target, layout: Layout, probe: Probe, best: Point, scale: np.ndarray, settled: bool
) -> tuple[str, ...]:
    """The parameters, of those without a prior, that can move off without limit at no cost.

    To be integrable a density must fall faster than 1/distance, so this looks at it far out along
    a few rays. Until the chains have `settled`, only a ray that keeps rising counts: a level one
    may yet turn out to lie far below the mode. `layout` is that of the points that are probed.
    """
    sizes = [block.size for block in layout.blocks]
    flat = np.repeat([name not in dict(layout.prior_of) for name in layout.names], sizes)
    if not flat.any():
        return ()
    here, gradient, level = best
    priors = target.program.outputs.priors
    bounded = np.repeat(
        [isinstance(priors[name].support, Interval) for name in layout.names], sizes
    )
    # On a log scale the far end of a ray overflows, but a chain gets to an absurd value by itself.
    adrift = (np.abs(here) > _ABSURD_LOG) & (np.sign(here) * gradient > -_FAINTEST_PULL)
    gone = flat & bounded & adrift

    with np.errstate(all="ignore"):
        axes = np.flatnonzero(flat & ~bounded)
        axes = axes[np.argsort(np.abs(gradient * scale)[axes])[:_MOST_AXES]]
        flattest = _flattest_direction(probe, here, scale, axes)
        rays = np.zeros((len(axes) + 2, len(here)))
        rays[:, axes] = np.vstack([np.diag(scale[axes]), here[axes], flattest])
        rays = np.vstack([rays, -rays])
        ends = probe(here + _FAR * np.stack([rays, _FURTHER * rays]))
        far, further = ends.log_density
        slope = further - far > (-np.log(_FURTHER) if settled else _CLEAR_RISE)
        level_rays = np.abs(rays[slope & (far > level - np.log(_FAR))] / scale)
    moved = level_rays > _LEAST_PART * level_rays.max(axis=1, keepdims=True, initial=0)
    return layout.owners(np.flatnonzero(gone | moved.any(axis=0)))


def improper_problem(names: Sequence[str]) -> Problem:
    """The problem that names the `improper_parameters`."""
    return Problem(
        "improper",
        tuple(names),
        "The posterior is improper: its density does not fall away as "
        f"{list_some(names)} moves off without limit, so the draws mean nothing. Either "
        "no term uses it, or the data cannot pin it down. Give it a proper prior or drop it.",
    )


def _flattest_direction(
    probe: Probe, here: np.ndarray, scale: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """The combination of `axes` in which nearby gradients vary least. It finds collinearity."""
    offsets = np.zeros((2 * len(axes) + 2, len(here)))
    offsets[:, axes] = np.random.default_rng(0).normal(size=(len(offsets), len(axes)))
    nearby = probe(here + scale * offsets)
    gradients = (nearby.gradient * scale)[:, axes]
    if len(axes) < 2 or not np.isfinite(gradients).all():
        return np.zeros(len(axes))
    return np.linalg.svd(gradients, full_matrices=False)[2][-1] * scale[axes]
