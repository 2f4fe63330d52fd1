"""Find each group's own parameters: those that affect its rows, and nothing else.

The density is a product of *factors*: the likelihoods' rows, and the priors' events (independent
scalars or vectors) with their Jacobians. An event is a group's own if every other factor that
depends on it is. Its prior is then the group's too, which passes ownership up a hierarchy, from a
class to its school.

Dependence is found entry by entry from the exact zeros of gradients, with two gradients for each
bit of the groups' numbers. A gradient misses a step function, so the result is then tested by
moving the parameters.

`program/entries.py` cannot do this job. It follows the program's structure, so it takes every row
of `Z @ u` to depend on all of `u`, whereas here the zeros of the design `Z` decide. And it tells
only whether a factor depends on several entries, not on which. Gradients cannot do its job either,
since a discrete unknown has none.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.assess.grouping import NO_GROUP, Grouping
from probjax.modeling.target import Target
from probjax.results.per_draw import Traced, per_draw
from probjax.transforms.summing.terms import JACOBIAN, LIKELIHOOD, PRIOR, Term

SHARED = -1  # The owner of what several groups need, or something other than a group.
IDLE = -2  # That of what nothing needs, such as the effect of a level with no rows.

_PROBED_DRAWS = 4
_OVERSHOOT = 3  # How far a test moves a parameter, in distances between two of its draws.
_ROUNDING = 100  # In units of the last place of a factor that should not change.
_KINDS = (LIKELIHOOD, PRIOR, JACOBIAN)

_Probe = Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]


class Ownership(NamedTuple):
    """The group that owns each of the `factors`, and each coordinate of the flat vector.

    Attributes:
        improper: The parameters that bear on one group alone, but have no prior to draw them from.
    """

    factors: np.ndarray
    coordinates: np.ndarray
    improper: tuple[str, ...]


def factors_at(target: Target, x: Array) -> Array:
    """Every factor's logarithm, as one vector."""
    terms = target.evaluate(x, lambda run: [getattr(run, kind) for kind in _KINDS])
    return jnp.concatenate([jnp.ravel(own[name]) for own in terms for name in sorted(own)])


def find_ownership(target: Target, x: np.ndarray, grouping: Grouping, most: int) -> Ownership:
    """`x` holds draws. A group that would own over `most` coordinates gets no more of them."""
    rng = np.random.default_rng(0)
    points = x[rng.choice(len(x), _PROBED_DRAWS)]
    places = factor_places(target)
    count = sum(place.size for place in places.values())
    probe = per_draw(_pull_back, target, target, {"x": points, "weights": np.zeros((1, count))})
    rows = np.full(count, SHARED)
    for name, codes in grouping.codes.items():
        rows[places[Term(LIKELIHOOD, name)]] = np.where(codes == NO_GROUP, SHARED, codes)
    none = Ownership(rows, np.full(target.layout.size, SHARED), ())
    for unread in (IDLE, SHARED):  # What no gradient reaches may still be read by a step.
        found = _from_gradients(target, none, lambda w: _reached(probe, points, w), unread, most)
        if _holds(found, probe, points, x[rng.choice(len(x), _PROBED_DRAWS)]):
            return found
    return none


def factor_places(target: Target) -> dict[Term, np.ndarray]:
    """Where each term is in `factors_at`, in its own shape."""
    places = {}
    first = 0
    for kind in _KINDS:
        for name, slot in sorted(getattr(target.program.outputs, kind).items()):
            shape = target.program.shape(slot)
            places[Term(kind, name)] = first + np.arange(math.prod(shape)).reshape(shape)
            first += math.prod(shape)
    return places


def _pull_back(target: Target, draw: Traced) -> Traced:
    factors, pull = jax.vjp(lambda x: factors_at(target, x), draw["x"])
    return {"factors": factors, "gradient": pull(draw["weights"].astype(factors.dtype))[0]}


def _reached(probe: _Probe, points: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """For each mask over the factors, the coordinates that any of them reads at any point."""
    weights = np.repeat(masks, len(points), axis=0)
    weights = weights * np.random.default_rng(0).uniform(1, 2, weights.shape)  # None can cancel.
    gradients = probe({"x": np.tile(points, (len(masks), 1)), "weights": weights})["gradient"]
    return (gradients != 0).reshape(len(masks), len(points), -1).any(axis=1)


def _halves(owners: np.ndarray, groups: int) -> Iterator[np.ndarray]:
    """For each bit of a group's number: what is owned with that bit clear, and with it set."""
    for bit in range((groups - 1).bit_length()):
        for value in (0, 1):
            yield (owners >= 0) & ((owners >> bit) & 1 == value)


def _from_gradients(
    target: Target,
    start: Ownership,
    reached: Callable[[np.ndarray], np.ndarray],
    unread: int,
    most: int,
) -> Ownership:
    """Go through the parameters backwards, as a prior reads only earlier ones."""
    places = factor_places(target)
    factors, coordinates = start.factors.copy(), start.coordinates.copy()
    groups = int(factors.max()) + 1
    improper = []
    for block in reversed(target.layout.blocks):
        prior = target.program.outputs.priors[block.name]
        if prior.support.discrete:  # No gradient shows what reads it, and it may seldom move.
            continue
        own = [places[t] for kind in (PRIOR, JACOBIAN) if (t := Term(kind, block.name)) in places]
        is_proper = prior.distribution is not None and not prior.lacks
        events = own[0].shape if is_proper else block.shape
        shapes = [block.shape, *(place.shape for place in own if is_proper)]
        if prior.is_ordered or not block.size or any(s[: len(events)] != events for s in shapes):
            continue  # An ordered prior is not normalised.
        masks = np.array([factors == SHARED, *_halves(factors, groups)])
        masks[:, np.concatenate([place.ravel() for place in own])] = False
        reads = reached(masks)[:, target.layout.slices[block.name]]
        owners = _owners(reads.reshape(len(masks), math.prod(events), -1).max(axis=2), unread)
        if not is_proper:
            improper += [block.name] * bool(np.any(owners >= 0))
            continue
        entries = np.repeat(owners, block.size // len(owners))
        owned = np.append(coordinates, entries)
        crowded = np.flatnonzero(np.bincount(owned[owned >= 0], minlength=groups) > most)
        owners[np.isin(owners, crowded)] = SHARED
        coordinates[target.layout.slices[block.name]] = np.repeat(owners, block.size // len(owners))
        for place in own:
            factors[place.reshape(len(owners), -1)] = owners[:, None]
    return Ownership(factors, coordinates, tuple(reversed(improper)))


def _owners(reads: np.ndarray, unread: int) -> np.ndarray:
    """Of each event, from whether the shared factors, and then each of the `_halves`, read it."""
    shared, clear, set_ = reads[0], reads[1::2], reads[2::2]
    numbers = 2 ** np.arange(len(set_)) @ set_
    owners = np.where(~shared & np.all(clear != set_, axis=0), numbers, SHARED)
    return np.where(reads.any(axis=0), owners, unread)


def _holds(found: Ownership, probe: _Probe, points: np.ndarray, others: np.ndarray) -> bool:
    """Whether moving what some groups own, or what is idle, leaves all other factors alone."""
    groups = int(found.factors.max()) + 1
    moved = [found.coordinates == IDLE, *_halves(found.coordinates, groups)]
    allowed = [found.factors == IDLE, *_halves(found.factors, groups)]
    # Both ways, and well past the other draws, since the integrals will go there too.
    steps = np.concatenate([others - points, _OVERSHOOT * (points - others)])
    points = np.tile(points, (2, 1))
    x = np.concatenate([points, *(points + mask * steps for mask in moved)])
    factors = probe({"x": x, "weights": np.zeros((1, len(found.factors)))})["factors"]
    before, *afters = factors.reshape(-1, len(points), len(found.factors))
    slack = _ROUNDING * np.finfo(factors.dtype).eps
    return all(
        np.all(np.isclose(after, before, slack, slack, True) | free | (found.factors == IDLE))
        for after, free in zip(afters, allowed, strict=True)
    )
