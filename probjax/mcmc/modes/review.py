"""After sampling, find the separate modes that the draws fail to weigh, in the user's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probjax.mcmc import schedule
from probjax.mcmc.centring import without_centring
from probjax.mcmc.modes.weighing import (
    Hill,
    Mode,
    chains_soon_cross,
    find_modes,
    may_have_mass,
    occupied_hills,
    shares,
)
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.state import SamplerState
from probjax.modeling.layout import named_draws

CLEAR_SEPARATION = 2.0  # A scalar with this `separation` tells two modes apart.
_TELLING_R_HAT = 1.05  # Chains that never leave separate modes give far more than this.
_LEAST_CROSSINGS = 4  # By each chain, between the modes, for the draws to count as weighing them.
_SHARE_ERROR = 2.0  # A mode's estimated share may be out by this factor.


class SeparateMode(NamedTuple):
    share: float  # Of the mass of all the modes found.
    chains: tuple[int, ...]  # Those that ended in it.
    draws: Mapping[str, np.ndarray]  # A few of each parameter, of shape (draw, ...).


def review_modes(
    sampler: Sampler,
    state: SamplerState,
    landmarks: Sequence[np.ndarray],
    stored: np.ndarray,
    r_hat: np.ndarray,
) -> tuple[SamplerState, tuple[SeparateMode, ...] | None]:
    """The separate modes, heaviest first; none if there is one, or if the chains cross freely.

    They are None if the model has Gibbs steps, since it cannot then be searched.

    Args:
        sampler: The target and the method.
        state: Where the chains stand. It comes back with this work counted.
        landmarks: A point of each mode that warm-up found, in coordinates as written.
        stored: The kept draws, of shape (chain, draw, scalar).
        r_hat: The R-hat of each scalar.
    """
    disagree = np.any(r_hat >= _TELLING_R_HAT)
    if sampler.sweep is not None:  # The search follows gradients, which discrete unknowns lack.
        return state, None
    if not (landmarks or disagree):
        return state, ()
    side, block = schedule.run_window(sampler, state, schedule.review_window(sampler, state))
    side, hills = occupied_hills(sampler, side, block)
    if landmarks:
        written = without_centring(state.centring)
        hills += map(Hill, sampler.translate(np.array(landmarks), written, state.centring))
    side, found = find_modes(sampler, side, hills)
    modes = [
        mode for mode, kept in zip(found, may_have_mass(found), strict=True) if kept or mode.chains
    ]
    if len(modes) < 2 or _crossed(sampler, state, modes, stored):
        return state.after(side), ()
    state = state.after(side)
    if not disagree:  # Many shallow modes, as a network has, are crossed without each being seen.
        state, mingled = chains_soon_cross(sampler, state, modes)
        if mingled:
            return state, ()
    return state, _described(sampler, state, modes)


def separation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each column of two modes' draws, the gap between the means over the sum of the sds."""
    with np.errstate(all="ignore"):
        gap = np.abs(first.mean(axis=0) - second.mean(axis=0))
        return np.nan_to_num(gap / (first.std(axis=0) + second.std(axis=0)))


def _crossed(sampler: Sampler, state: SamplerState, modes: list[Mode], stored: np.ndarray) -> bool:
    """Whether every chain passes to and from each mode.

    The draws then weigh the modes better than any estimate could, and R-hat and ESS judge them.
    """
    values = [sampler.report(state.centring, mode.draws)[0][:, :-1] for mode in modes]
    gaps = np.array([separation(values[0], other) for other in values[1:]])
    if gaps.max(axis=1).min() < CLEAR_SEPARATION:  # What is kept cannot show where a chain was.
        return False
    telling = np.unique(gaps.argmax(axis=1))
    with np.errstate(all="ignore"):
        means = np.array([draws[:, telling].mean(axis=0) for draws in values])
        sds = np.array([draws[:, telling].std(axis=0) for draws in values])
        distances = [
            np.sum(((stored[..., telling] - m) / s) ** 2, -1)
            for m, s in zip(means, sds, strict=True)
        ]
    nearest = np.argmin(distances, axis=0)
    for i, (mode, share) in enumerate(zip(modes, shares(modes), strict=True)):
        inside = nearest == i
        crossings = np.count_nonzero(np.diff(inside, axis=1), axis=1)
        # With no chain in a mode, its few draws may be only the tail of another.
        neglected = not mode.chains and inside.mean() < share / _SHARE_ERROR
        if crossings.min() < _LEAST_CROSSINGS or neglected:
            return False
    return True


def _described(
    sampler: Sampler, state: SamplerState, modes: list[Mode]
) -> tuple[SeparateMode, ...]:
    """The modes with a few draws of every parameter, whether or not the user keeps it."""
    layout = sampler.layout
    reporter = replace(sampler, kept=layout.names, recovery=None)
    described = []
    for mode, share in zip(modes, shares(modes), strict=True):
        values, _ = reporter.report(state.centring, mode.draws)
        draws = named_draws(layout.parameters, values[:, :-1])
        described.append(SeparateMode(float(share), tuple(sorted(mode.chains)), draws))
    return tuple(described)
