"""Move chains out of regions of negligible mass. This is the only time that a chain is moved."""

import math
from dataclasses import replace

import numpy as np

from probjax.mcmc.findings import Findings
from probjax.mcmc.kernels.base import Point
from probjax.mcmc.modes.mass import clearly_negligible, log_mass, negligible
from probjax.mcmc.modes.weighing import Mode, may_have_mass
from probjax.mcmc.state import Block, SamplerState


def rescue_lost_chains(
    state: SamplerState, block: Block, rise: np.ndarray, findings: Findings
) -> tuple[SamplerState, Block, Findings]:
    """Replace each chain that one window shows to be lost by a copy of the best placed."""
    mass = log_mass(block.later_half(), state.metric)
    best = int(np.argmax(mass.lower))
    lost = clearly_negligible(mass, rise, mass.lower[best])
    if not lost.any():
        return state, block, findings
    source = np.where(lost, best, np.arange(state.chains))
    log_share = mass.upper[lost].max() - mass.lower[best]
    return state.take(source), block.take(source), _recorded(findings, lost, log_share)


def leave_negligible_modes(
    state: SamplerState, block: Block, modes: list[Mode], findings: Findings
) -> tuple[SamplerState, Findings, bool]:
    """Move the chains of negligible modes to the one surest to be heavy. Also say if any moved."""
    slight = [mode for mode, kept in zip(modes, may_have_mass(modes), strict=True) if not kept]
    if not slight:
        return state, findings, False
    best = max(modes, key=lambda mode: mode.mass.lower[0])
    lost = np.isin(np.arange(state.chains), [i for mode in slight for i in mode.chains])
    # A mode is weighed from its highest chain, so any other's own draws may still speak for it.
    lost &= negligible(log_mass(block, state.metric).lower, best.mass.lower[0])
    log_share = max(mode.mass.upper[0] for mode in slight) - best.mass.lower[0]
    findings = _recorded(findings, lost, log_share)
    if not lost.any():
        return state, findings, False
    refuge = best.explorer
    point = Point(*(array.copy() for array in state.point))
    for array, row in zip(point, refuge.point, strict=True):
        array[lost] = row
    moved = replace(state, point=point, metric=refuge.metric, length=refuge.length)
    return moved.with_step(refuge.step[0]), findings, True


def _recorded(findings: Findings, lost: np.ndarray, log_share: float) -> Findings:
    rescued = tuple(sorted({*findings.rescued, *np.flatnonzero(lost).tolist()}))
    share = max(findings.abandoned_share or 0.0, math.exp(log_share))
    return replace(findings, rescued=rescued, abandoned_share=share)
