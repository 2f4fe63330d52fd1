"""Decide which transforms to apply, by counting operations.

Nothing is timed, so the same seed always gives the same draws.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probjax.modeling.starts import Region
from probjax.modeling.target import Target
from probjax.runtime.settings import is_double_precision
from probjax.transforms.balancing import broadcast_balanced
from probjax.transforms.blocking import block_scans
from probjax.transforms.coordinates import Coordinates, Quadratics, Singular
from probjax.transforms.effects import gaussian_effects, hierarchical, is_latent
from probjax.transforms.folding import fold_designs
from probjax.transforms.halving import halved, independent_entries
from probjax.transforms.rows import large_terms

# The rewrites themselves load SciPy's sparse matrices, which a small plain model never needs.
if TYPE_CHECKING:
    from probjax.transforms.standardising import Standardiser

_LEAST_HIERARCHY = 3  # Fewer scalars with a varying scale are not taken for a hierarchy.
# Up to here a dense metric costs next to nothing, and does as much for effects with a fixed prior.
MOST_FOR_A_METRIC = 64
# The map typically saves this factor in gradients, so it may make each one that much dearer.
_TYPICAL_SAVING = 20
# Without it, trajectories grow with a power of a series' length, or a kernel's conditioning.
_SAVING_ON_A_PROCESS = 500
# Besides the gradient, a sampler's step takes this much work for each coordinate, and a fixed part.
WORK_A_COORDINATE = 20
_LEAST_WORK = 5000
_LEAST_LATENT_ARRAY = 16
_MOST_ATTEMPTS = 4
_OFF_CENTRE = 0.3  # The map is first fitted this far from the start, which may be a special point.


class Chosen(NamedTuple):
    """What to sample.

    Attributes:
        target: What chains move on.
        whole: What gives the model's values: the same, with a z for any collapsed effects too.
        work: About how many numbers one gradient goes through.
    """

    target: Target
    whole: Target
    work: int
    effects: "Standardiser | None"
    coordinates: Coordinates


def with_fewer_rows(target: Target) -> tuple[Target, dict[str, dict[str, int]]]:
    """The same density from fewer rows, and how many rows each "reduced" or "merged" term has."""
    shortened: dict[str, dict[str, int]] = {"reduced": {}, "merged": {}}
    target = fold_designs(target)
    if not (is_double_precision() and large_terms(target)):
        return target, shortened
    from probjax.transforms.merging import merge_rows
    from probjax.transforms.reducing import reduce_rows

    for how, shorten in (("reduced", reduce_rows), ("merged", merge_rows)):
        before, target = target.program.outputs.observations, shorten(target)
        after = target.program.outputs
        for name in sorted(before.keys() - after.observations.keys()):
            shortened[how][name] = target.program.flow.size(after.log_likelihoods[name])
    return broadcast_balanced(target), shortened


def choose_coordinates(
    written: Target, target: Target, start: Region, among: Collection[str]
) -> Chosen:
    """Standardise as many Gaussian effects as repay it, or collapse them if that is exact.

    Args:
        written: The model's own target.
        target: The same density, perhaps from fewer rows.
        start: Where a chain starts.
        among: The parameters that may be taken for effects.
    """
    # A factor in single precision would be too rough to integrate with.
    found = _find_effects(written, target, start, among) if is_double_precision() else None
    if found is None:
        blocked = block_scans(target)
        return Chosen(blocked, blocked, target.program.work, None, Coordinates())
    effects, quadratics = found
    whole = effects.standardised(quadratics)
    return Chosen(
        target=effects.collapsed() if effects.collapses else whole,
        whole=whole,
        work=target.program.work + int(effects.work),
        effects=effects,
        coordinates=Coordinates(effects.names, quadratics),
    )


def _find_effects(
    written: Target, target: Target, start: Region, among: Collection[str]
) -> "tuple[Standardiser, Quadratics] | None":
    """The map and its first quadratics. Each attempt that fails leaves some effects out."""
    offsets = _OFF_CENTRE * np.sin(1.0 + np.arange(target.layout.size))
    readings = written.program.outputs.inspection.processes
    stiff = {name for name, reading in readings.items() if reading.process._is_stiff}
    for _ in range(_MOST_ATTEMPTS):
        layout = target.layout
        point = layout.split(start.centre + start.spread * offsets)
        sizes = {block.name: block.size for block in layout.blocks}
        names = gaussian_effects(written, among)
        scaled = hierarchical(written, names) if names else frozenset()
        is_hierarchy = _count(sizes, scaled) >= _LEAST_HIERARCHY
        if not is_hierarchy and _count(sizes, names) <= MOST_FOR_A_METRIC:
            return None
        from probjax.transforms import quadratic, standardising

        plain = target.program.work + WORK_A_COORDINATE * layout.size + _LEAST_WORK
        saving = _TYPICAL_SAVING if stiff.isdisjoint(names) else _SAVING_ON_A_PROCESS
        try:
            found = standardising.standardiser(target, names, saving * plain)
            if not (is_hierarchy or found.is_coupled) or _has_another_latent_array(written, found):
                return None
            return found, standardising.first_quadratics(found, point)
        except quadratic.Unfit as unfit:
            two_part = sorted(name for name in unfit.names if independent_entries(target, name))
            for name in two_part:
                written, target = halved(written, name), halved(target, name)
            among = set(names) - unfit.names.difference(two_part)
        except Singular:  # Coefficients that are collinear, or that separate the responses.
            # The search for a flat direction would be misled by a map that follows a curve.
            flat = set(names) - scaled - dict(layout.prior_of).keys()
            if scaled == set(names) or (flat and found.form.curves):
                return None
            among = scaled
    return None


def _has_another_latent_array(written: Target, found: "Standardiser") -> bool:
    """Whether another large latent array would keep trajectories long in spite of the map.

    That is so for item response, whose effects multiply. The centring of each prior then does as
    well as the map for independent groups, and costs next to nothing.
    """
    if found.collapses or found.is_field:
        return False
    others = [block for block in written.layout.blocks if block.name not in found.names]
    return any(b.size >= _LEAST_LATENT_ARRAY and is_latent(written, b.name) for b in others)


def _count(sizes: Mapping[str, int], names: Collection[str]) -> int:
    return sum(sizes[name] for name in names)
