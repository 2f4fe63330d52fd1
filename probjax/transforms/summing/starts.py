"""Start chains in different cases of the unknowns that switch continuous parameters on and off.

A model indicator, or a choice between a spike and a slab, gives the summed density a separate
region for each case. From the usual starts, chains tend to fall into one, and R-hat sees nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from probjax.modeling.sites import Role
from probjax.modeling.starts import USUAL_RADIUS, Region, starting_region
from probjax.modeling.target import Target
from probjax.optimize.function import Point
from probjax.optimize.lbfgs import lbfgs, side_by_side
from probjax.runtime.compiling import call
from probjax.transforms.summing.plan import Plan, plan_sums
from probjax.transforms.summing.summed import sum_out
from probjax.transforms.summing.terms import PRIOR

MOST_CASES = 8  # A scalar with more values is taken for a count or a change point.
_STREAM = 5  # Keeps these random numbers apart from the sampler's others.
_STEPS = 25  # Of the climb into a case's region,
_TOLERANCE = 0.01  # which ends when the log density would gain less than this.


def indicators(sums: Plan) -> tuple[str, ...]:
    """The summed scalars with a few values."""
    ranges = {name: sums.ranges[name] for name in sums.summed}
    return tuple(n for n, r in ranges.items() if r.low.size == 1 and 1 < r.width <= MOST_CASES)


def prior_switches(target: Target, sums: Plan) -> tuple[str, ...]:
    """The summed unknowns that continuous parameters' priors read."""
    owners = dict(target.layout.prior_of)
    read = {
        name
        for term, reading in sums.readings.items()
        if term.field == PRIOR and not sums.ranges.keys() >= set(owners[term.name])
        for name in reading.owners
    }
    return tuple(name for name in sums.summed if name in read)


def regions_by_case(
    target: Target, sums: Plan, starts: Sequence[Mapping[str, Any] | None], seed: int
) -> list[Region] | None:
    """For each of the user's `starts`, a region of a model's own target that suits one case.

    Indicators take their values in turn, and other switches at random. With neither, it is None.
    """
    scalars = indicators(sums)
    names = {*scalars, *prior_switches(target, sums)}
    if not names or len(sums.ranges) == len(target.layout.names):
        return None
    rng = np.random.default_rng([seed, _STREAM])
    turns = {name: rng.permutation(max(len(starts), sums.ranges[name].width)) for name in scalars}
    varied = [name for name in sums.summed if name in names and _has_fixed_limits(target, name)]
    regions = []
    for number, start in enumerate(starts):
        case = {}
        for name in varied:
            low, high = values = sums.ranges[name]
            if name in scalars:
                offsets = turns[name][number]
            else:
                offsets = rng.integers(values.width, size=low.shape)
            case[name] = low + offsets % (high - low + 1)
        regions.append(starting_region(target, case | dict(start or {})))
    if not scalars or sums.coupled:
        return regions
    held = sum_out(target, plan_sums(target, held=names))
    parts = [region.within(target.layout, held.layout) for region in regions]
    return [part.within(held.layout, target.layout) for part in _climbed(held, parts, rng)]


def _has_fixed_limits(target: Target, name: str) -> bool:
    program = target.program
    return program.varying.isdisjoint(jax.tree.leaves(program.outputs.priors[name].support))


def _climbed(held: Target, regions: Sequence[Region], rng: np.random.Generator) -> list[Region]:
    """A short way uphill from a point in each region. A discrete coordinate has no gradient.

    What other priors read stays where it is, since a hierarchy's joint peak is in its funnel. What
    the case has switched off goes out into its prior, away from where the cases meet.
    """
    read = {name for site in held.sites if site.role is Role.PARAMETER for name in site.parents}
    may_move = ~held.layout.belongs_to(read) & np.all([r.spread > 0 for r in regions], axis=0)
    priors = held.program.outputs.priors
    is_log = held.layout.belongs_to([name for name, p in priors.items() if not p.location_scale])

    def evaluate(positions: np.ndarray) -> list[Point]:
        found = (call(_slopes, held, x) for x in positions)
        return [Point(x, -f, -g * may_move) for x, (f, g, _) in zip(positions, found, strict=True)]

    climbed = []
    for region in regions:
        x = region.centre + region.spread * rng.uniform(-USUAL_RADIUS, USUAL_RADIUS, len(is_log))
        [first] = evaluate(x[None])
        if not np.isfinite([first.value, *first.gradient]).all():
            climbed.append(region)
            continue
        is_off = may_move & (call(_slopes, held, x)[2] == 0)
        search = lbfgs(first, is_log, history=_STEPS, steps=_STEPS, tolerance=_TOLERANCE)
        with np.errstate(all="ignore"):
            x = side_by_side([search], evaluate)[0][-1].point.x
        x = np.where(is_off, _a_scale_away(held, x, rng), x)
        climbed.append(Region(x, np.zeros(len(x))))
    return climbed


def _a_scale_away(target: Target, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each coordinate whose prior has a scale, moved by that to one side."""
    blocks = target.layout.split(x)
    moved = dict(blocks)
    for name, prior in target.program.outputs.priors.items():
        declared = prior.location_scale
        if declared and declared.scale is not None and not prior.support.event_ndim:
            scale = target.program.evaluate(declared.scale, blocks)
            moved[name] = blocks[name] + scale * rng.choice([-1, 1], blocks[name].shape)
    return target.layout.join(moved)


def _slopes(target: Target, x: Array) -> tuple[Array, Array, Array]:
    """The log density, its gradient, and that of the likelihood alone."""
    value, gradient = jax.value_and_grad(target.log_density)(x)
    return value, gradient, jax.grad(target.log_density)(x, (), ())
