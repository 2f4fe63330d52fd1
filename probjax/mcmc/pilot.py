"""A pilot run before warm-up, for Gaussian effects under a likelihood that is not normal.

The effects are standardised by a normal approximation, which was first made at the starting point.
This makes it again where the chains find the posterior.
"""

from dataclasses import replace

import numpy as np

from probjax.mcmc.centring import without_centring
from probjax.mcmc.findings import Findings
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.state import SamplerState
from probjax.mcmc.warmup import WarmupOptions, settle
from probjax.transforms.coordinates import Quadratics, Singular

_MOST_ROUNDS = 4
_SHARE_OF_WARMUP = 1 / 3  # Of a given total. No round begins after this.
_SETTLED = 0.5  # The root mean square move of the effects, in their conditional sds.
_LARGEST_Z = 2.5  # A z that made up for a poor map means nothing under a better one.


def pilot(
    sampler: Sampler, state: SamplerState, options: WarmupOptions
) -> tuple[Sampler, SamplerState, Findings]:
    """Let the chains settle and fit the quadratics there, in turn, until these hardly change."""
    findings, effects = Findings(), sampler.effects
    if effects is None or not effects.form.curves:
        return sampler, state, findings
    is_z = sampler.target.layout.belongs_to(effects.names)
    for _ in range(_MOST_ROUNDS):
        if findings.improper or findings.warmup > _SHARE_OF_WARMUP * (options.total or np.inf):
            break
        state, findings = settle(sampler, state, options, findings)
        try:
            quadratics = effects.given(written_point(sampler, state)).fit()
        except Singular:
            break
        fitted = sampler.with_quadratics(quadratics)
        position = state.point.position
        position = np.where(is_z, np.clip(position, -_LARGEST_Z, _LARGEST_Z), position)
        state, point = fitted.probe(state, position)
        if not np.isfinite(point.log_density).all():
            break
        moved = _squared_move(sampler.coordinates.quadratics, quadratics)
        sampler, state = fitted, replace(state, point=point)
        if moved < _SETTLED**2 * is_z.sum():
            break
    return sampler, state, findings


def typical_chain(state: SamplerState) -> int:
    """The chain whose log density is the median."""
    return int(np.argsort(state.point.log_density)[state.chains // 2])


def written_point(
    sampler: Sampler, state: SamplerState, position: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The blocks of a position, by default the typical chain's, with any centring undone."""
    position = state.point.position[typical_chain(state)] if position is None else position
    written = sampler.translate(position, state.centring, without_centring(state.centring))
    return sampler.target.layout.split(written)


def _squared_move(old: Quadratics, new: Quadratics) -> float:
    return sum(q.curvature @ (q.centre - old[name].centre) ** 2 for name, q in new.items())
