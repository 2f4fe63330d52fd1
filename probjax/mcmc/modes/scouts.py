"""Look for modes that no chain has found, with many very short chains, the *scouts*.

A scout is dropped once it is seen to be on a hill that is known, or somewhere of negligible mass.
With one mode that takes a few dozen gradients, so many scouts cost less than one more chain.
"""

from collections.abc import Sequence

import numpy as np

from probjax.mcmc import schedule
from probjax.mcmc.centring import without_centring
from probjax.mcmc.modes.mass import chance_rise, clearly_negligible, levels, log_mass
from probjax.mcmc.modes.valleys import beyond_valley, group_by_hill
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.starts import chains_at
from probjax.mcmc.state import Block, SamplerState, Stream
from probjax.modeling.starts import USUAL_RADIUS, Region

_SCOUTS_OF_A_KIND = 6  # There are three kinds of start.
# If a chain had to be rescued, most scouts will get stuck too, and R-hat has one independent chain
# fewer. So this many times more scouts are run.
_MORE_IF_RUGGED = 4
_WIDE_RADIUS = 6.0
_ROUNDS = 4
_MOST_FINDS = 4


def scout(
    sampler: Sampler,
    state: SamplerState,
    block: Block,
    known: np.ndarray,
    regions: Sequence[Region],
    rugged: bool,
) -> tuple[SamplerState, np.ndarray]:
    """A point on each new hill that the scouts find.

    Args:
        sampler: The target and the method.
        state: Where the chains stand. It comes back with the scouts' work counted.
        block: The chains' latest draws.
        known: A central point of each hill that the chains are on.
        regions: Where the chains started. A parameter that was given a start keeps it.
        rugged: Whether any chain has had to be rescued.
    """
    nothing = np.zeros((0, sampler.size))
    if not regions[0].spread.any():
        return state, nothing
    count = _SCOUTS_OF_A_KIND * (_MORE_IF_RUGGED if rugged else 1)
    scouts = chains_at(sampler, state, _starts(sampler, state, regions, count))
    best_lower = log_mass(block, state.metric).lower.max()
    arrived = levels(block).max() - chance_rise(sampler.size)
    level = scouts.point.log_density
    centres, beyond = nothing, np.zeros(0, bool)
    for _ in range(_ROUNDS):
        if not scouts.chains:
            break
        scouts, drawn = schedule.run_window(sampler, scouts, schedule.scout_window(sampler))
        drawn = drawn.later_half()
        rise = levels(drawn) - level
        alive = ~clearly_negligible(log_mass(drawn, state.metric), rise, best_lower)
        beyond = alive.copy()
        for centre in known:
            scouts, beyond[beyond] = beyond_valley(sampler, scouts, centre, drawn.centres[beyond])
        climbing = (rise > chance_rise(sampler.size)) & (levels(drawn) < arrived)
        going = np.flatnonzero(beyond | (alive & climbing))
        scouts, beyond = scouts.take(going), beyond[going]
        centres, level = drawn.centres[going], levels(drawn)[going]
    scouts, groups = group_by_hill(sampler, scouts, centres[beyond], level[beyond], _MOST_FINDS)
    tops = [group[0] for group in groups]
    return state.after(scouts), scouts.point.position[beyond][tops]


def _starts(
    sampler: Sampler, state: SamplerState, regions: Sequence[Region], count: int
) -> np.ndarray:
    """Starts like the chains' own, wider ones, and chains' points with one parameter redrawn.

    The last kind reaches modes that are far from the origin, such as swapped labels or signs.
    """
    rng = np.random.default_rng([sampler.seed, Stream.STARTS, Stream.SCOUTS])
    turns = range(count)
    centre = np.array([regions[i % len(regions)].centre for i in turns])
    spread = np.array([regions[i % len(regions)].spread for i in turns])
    usual, wide, redrawn = rng.uniform(-1, 1, (3, *centre.shape))

    written = without_centring(state.centring)
    here = sampler.translate(
        state.point.position[np.mod(turns, state.chains)], state.centring, written
    )
    reach = USUAL_RADIUS * (spread + np.abs(here - centre))
    free = [part for part in sampler.target.layout.slices.values() if spread[0, part].any()]
    order = rng.permutation(len(free))
    for i in turns:
        part = free[order[i % len(free)]]
        here[i, part] = (centre + reach * redrawn)[i, part]

    boxed = [centre + USUAL_RADIUS * spread * usual, centre + _WIDE_RADIUS * spread * wide]
    return sampler.translate(np.concatenate([*boxed, here]), written, state.centring)
