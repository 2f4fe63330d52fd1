"""Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022): the best normal along each L-BFGS path.

It departs from the paper in three ways. The ELBO is estimated at geometrically spaced iterates, and
not at all of them. It is estimated again for each path's best, to weigh the paths. And the draws of
all the paths are weighed against their mixture, which `importance.py` may then adapt.
"""

from collections.abc import Sequence

import numpy as np

from probjax.approx.normals import Candidate, Normal
from probjax.approx.paths import Path, normal_at
from probjax.approx.space import Space

_DRAWS_TO_CHOOSE = 8
_DRAWS_TO_WEIGH = 32
_MOST_PATHS = 8  # Whose normals are searched.
_SAME_END = 0.1  # Paths whose ends are within so many standard deviations count as alike.
_MOST_ALIKE = 2


def pathfinder_normals(
    space: Space, paths: Sequence[Path], rng: np.random.Generator
) -> list[Candidate]:
    """One for each of some paths, with its ELBO as its mass; the best comes first."""
    found = []
    for path in _varied(paths):
        normals = list(map(normal_at, path))
        best = normals[np.argmax(_elbos(space, normals, _DRAWS_TO_CHOOSE, rng))]
        found.append(Candidate(best, _elbos(space, [best], _DRAWS_TO_WEIGH, rng)[0]))
    return sorted(found, key=lambda candidate: -candidate.log_mass)


def _varied(paths: Sequence[Path]) -> list[Path]:
    """The highest paths, but only a few that end at any one peak."""
    kept: list[tuple[Path, Normal]] = []
    for path in paths:
        end = path[-1].point.x
        alike = sum(np.linalg.norm(normal.whitened(end)) < _SAME_END for _, normal in kept)
        if alike < _MOST_ALIKE and len(kept) < _MOST_PATHS:
            kept.append((path, normal_at(path[-1])))
    return [path for path, _ in kept]


def _elbos(
    space: Space, normals: Sequence[Normal], draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Each normal's evidence lower bound, from common random numbers.

    Where the density fails at some draws, the normal is taken to be truncated there.
    """
    noise = rng.standard_normal((draws, space.size))
    points = np.vstack([normal.mean + normal.deviations(noise) for normal in normals])
    log_ratios = space.values(points).reshape(len(normals), draws) + np.vecdot(noise, noise) / 2
    is_finite = np.isfinite(log_ratios)
    means = np.mean(log_ratios, axis=1, where=is_finite | ~is_finite.any(axis=1, keepdims=True))
    return means + np.log(is_finite.mean(axis=1)) + [normal.log_volume for normal in normals]
