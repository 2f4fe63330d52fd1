"""Decide whether importance draws can be trusted, and if not, say why."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from probjax.approx.importance import Weighted
from probjax.approx.normals import Candidate
from probjax.approx.space import Space
from probjax.mcmc.improper import improper_parameters, improper_problem
from probjax.mcmc.kernels.base import Point
from probjax.modeling.layout import scalar_names
from probjax.results.psis import highest_reliable_k
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

LEAST_ESS = 100  # A mean's Monte Carlo error is then a tenth of a standard deviation.

_LEAST_MODE_SHARE = 1e-3
_STOPS = np.linspace(0, 1, 11)  # Along the line between two candidates.
_VALLEY = 2.0  # A dip in the log density along it, below both its ends.
_SUSPECTS = 3
_FAR_LOGS = np.array([20.0, 40.0])  # A bounded parameter is probed so many e-folds out.
_LEVEL = 0.01  # A density that falls by less than this between them has levelled off.
_MOST_PROBED = 100
_NEARBY = 0.5  # Standard deviations.
_BEYOND = np.array([1.5, 3.0, 6.0, 12.0])  # Stops on a ray, in multiples of the furthest draw.
_WORK_OF_RAYS = 2e9
_MOST_MISSED_VARIANCE = 0.2
_MOST_MISSED = 0.01  # The share of the mass that may lie where an integral fails, unreported.
_MOST_FAILURES = 200  # Whose mass is guessed.


class Verdict(NamedTuple):
    """The worse Pareto k of the ratios and of their products with squares, and the problems."""

    pareto_k: float
    problems: tuple[Problem, ...]


def judge(
    space: Space, rough: Space, candidates: Sequence[Candidate], found: Weighted, method: str
) -> Verdict:
    """Causes come before their symptoms.

    Args:
        space: In which the draws were weighed.
        rough: In which the `candidates` were found: the same, or a subsample's.
        candidates: Among which to look for separate modes.
        found: The draws.
        method: Its name, for messages.
    """
    k = found.worst_k
    if improper := _improper(rough, candidates):
        return Verdict(k, (improper_problem(improper),))
    problems = (
        *_modes(rough, candidates),
        *_weights(space, found, k, method),
        *_gaps(space, found),
    )
    return Verdict(k, problems or tuple(_long_tails(space, found, method)))


def _weights(space: Space, found: Weighted, k: float, method: str) -> Iterator[Problem]:
    limit = highest_reliable_k(len(found.points))
    if k <= limit and found.ess >= LEAST_ESS:
        return
    # The heaviest draws lie furthest out in the coordinates that the proposal gets most wrong.
    z = (found.points - found.points.mean(axis=0)) / found.points.std(axis=0)
    reach = np.nan_to_num(found.weights**2 @ z**2)
    names = space.layout.owners(np.argsort(-reach)[:_SUSPECTS])
    figure = f"Pareto k is {k:.2f}, and should be under {limit:.2g}"
    if k <= limit:
        figure = f"only {found.ess:.0f} of {len(found.points):,} importance draws are effective"
    yield Problem(
        "poor_approximation",
        names,
        f"The approximation by {method} is poor: {figure}. The posterior is too far from normal "
        "for reweighting to mend, as with a funnel, a long tail, a curved ridge, or very many "
        f"parameters that are skewed or correlated. It misses most in {list_some(names)}. Means "
        "and intervals may be far off, whatever their mcse. Use pj.sample.",
    )


def _long_tails(space: Space, found: Weighted, method: str) -> Iterator[Problem]:
    """Pareto's k knows nothing of where no draw fell, so rays go on past the furthest draws.

    A coordinate's ray moves the others as they go with it. The density along it stands in for the
    coordinate's marginal, to estimate how much of its variance lies out there.
    """
    mean = found.weights @ found.points
    deviations = found.points - mean
    sd = np.sqrt(found.weights @ deviations**2)
    z = deviations / sd
    affordable = int(min(_WORK_OF_RAYS / (2 * len(_BEYOND) * space.work), _MOST_PROBED))
    axes = np.argsort(-found.weights @ z**4)[:affordable]
    if not len(axes):
        return
    rays = (z[:, axes].T * found.weights) @ deviations
    extremes = np.array([z[:, axes].min(axis=0), z[:, axes].max(axis=0)])
    stops = _BEYOND[:, None, None] * extremes
    ends = (mean + stops[..., None] * rays).reshape(-1, space.size)
    levels = space.values(np.vstack([ends, mean]))
    heights = np.exp(levels[:-1] - levels[-1]).reshape(stops.shape) / math.sqrt(2 * math.pi)
    missed = np.sum(np.abs(stops) ** 3 * heights, axis=(0, 1)) * math.log(_BEYOND[1] / _BEYOND[0])
    if names := space.layout.owners(axes[missed > _MOST_MISSED_VARIANCE]):
        yield Problem(
            "poor_approximation",
            names,
            f"The approximation by {method} is poor: the posterior of {list_some(names)} has a "
            "long tail beyond the furthest draw, where Pareto k cannot see it. Standard deviations "
            "and wide intervals are too small. Use a prior with lighter tails, or pj.sample.",
        )


def _improper(space: Space, candidates: Sequence[Candidate]) -> tuple[str, ...]:
    layout = space.layout
    is_flat = ~layout.belongs_to(dict(layout.prior_of))
    if not is_flat.any():
        return ()

    def probe(points: np.ndarray) -> Point:
        values, gradients = space.gradients(points.reshape(-1, space.size))
        return Point(points, gradients.reshape(points.shape), values.reshape(points.shape[:-1]))

    normal = max(candidates, key=lambda candidate: candidate.log_mass).normal
    # One ray goes through this point, so it must not be the origin.
    nearby = probe(normal.mean + normal.deviations(_NEARBY * np.sin(1.0 + np.arange(space.size))))
    best = nearby if np.isfinite(nearby.log_density) else probe(normal.mean)
    scale = np.minimum(normal.sd, 1 + np.abs(normal.mean))  # A flat direction may have any sd.
    names = improper_parameters(space.target, layout, probe, best, scale, settled=True)
    # No chain drifts off along a log scale here, so those rays are probed too.
    axes = np.flatnonzero(is_flat & space.is_log)[:_MOST_PROBED]
    rays = 1.0 * (axes[:, None] == np.arange(space.size))
    ends = normal.mean + _FAR_LOGS[:, None, None] * np.vstack([rays, -rays])
    far, further = space.values(ends.reshape(-1, space.size)).reshape(2, -1)
    is_level = (further > far - _LEVEL) & (further > best.log_density - _FAR_LOGS[0])
    return tuple(dict.fromkeys([*names, *layout.owners(np.tile(axes, 2)[is_level])]))


def _modes(space: Space, candidates: Sequence[Candidate]) -> Iterator[Problem]:
    ranked = sorted(candidates, key=lambda candidate: -candidate.log_mass)
    modes = ranked[:1]
    for candidate in ranked[1:]:
        is_weighty = candidate.log_mass - ranked[0].log_mass > math.log(_LEAST_MODE_SHARE)
        if is_weighty and all(_has_valley(space, mode, candidate) for mode in modes):
            modes.append(candidate)
    if len(modes) == 1:
        return
    first, second = (mode.normal for mode in modes[:2])
    gaps = np.abs(first.mean - second.mean) / (first.sd + second.sd)
    apart = np.argsort(-gaps)[: np.count_nonzero(gaps >= gaps.max() / 2)]
    labels = np.array(scalar_names(space.layout.blocks))[apart]
    shares = (f"{share:.1%}" for share in special.softmax([mode.log_mass for mode in modes]))
    yield Problem(
        "multimodal",
        space.layout.owners(apart),
        f"The posterior has at least {len(modes)} separate modes, which differ in "
        f"{list_some(labels, 4)}. Their rough shares of the mass are {list_some(shares)}. There "
        "may be others, and the draws cannot be relied on to weigh them. If the modes mean the "
        "same (swapped labels or signs), rule out all but one with an ordering or a support. "
        "Otherwise use pj.sample, which gives a start for each.",
    )


def _has_valley(space: Space, one: Candidate, other: Candidate) -> bool:
    gap = other.normal.mean - one.normal.mean
    levels = space.values(one.normal.mean + _STOPS[:, None] * gap)
    return bool(levels.min() < min(levels[0], levels[-1]) - _VALLEY)


def _gaps(space: Space, found: Weighted) -> Iterator[Problem]:
    """Where an integral fails, the density is unknown and not zero. Its neighbours suggest it."""
    is_failed = ~np.isfinite(found.log_ratios)
    if not space.effects or not is_failed.any() or is_failed.all():
        return
    z = found.points / found.points[~is_failed].std(axis=0)
    usable, weights = z[~is_failed], found.weights[~is_failed]
    nearest = [np.argmin(np.sum((usable - x) ** 2, axis=1)) for x in z[is_failed][:_MOST_FAILURES]]
    missed = weights[nearest].mean() * is_failed.sum()
    if missed > _MOST_MISSED:
        yield Problem(
            "poor_approximation",
            space.effects,
            f"The integral over {list_some(space.effects)} fails where about "
            f"{missed / (1 + missed):.0%} of the posterior may lie, and that part is left out. "
            "Give each parameter the support that it really has, or use pj.sample.",
        )
