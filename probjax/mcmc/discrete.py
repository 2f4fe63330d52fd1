"""What a run needs besides, when its model has discrete unknowns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from probjax.distributions.supports import real
from probjax.mcmc.limits import Limits
from probjax.modeling.discrete import Range, below_discrete, discrete_names
from probjax.modeling.layout import Quantity
from probjax.modeling.starts import Region
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Prior
from probjax.program.core import Program
from probjax.runtime.compiling import call
from probjax.transforms.rewriting import Blocks, Rerun, rewrite
from probjax.transforms.summing.terms import terms_of

_SPARE = ""  # No statement has this name.
_MOST_REPAIRS = 50


def with_a_continuous_parameter(target: Target) -> Target:
    """The same, with a standard normal that nothing reads if all its unknowns are discrete.

    The sampler then has something to tune, and needs no special case.
    """
    layout = target.layout
    if len(discrete_names(target)) < len(layout.names):
        return target
    spare = (Quantity(_SPARE, ()),)
    layout = replace(
        layout,
        parameters=layout.parameters + spare,
        blocks=layout.blocks + spare,
        prior_of=(*layout.prior_of, (_SPARE, (_SPARE,))),
    )

    def evaluate(rerun: Rerun, _: None, blocks: Blocks) -> Evaluation:
        x = blocks[_SPARE]
        run = rerun.at({name: blocks[name] for name in target.layout.names})
        return rerun.evaluation(
            run,
            values={_SPARE: x},
            priors={_SPARE: Prior(None, real, None)},
            log_priors={_SPARE: -x * x / 2},
            log_jacobians={_SPARE: jnp.zeros(())},
        )._replace(inspection=run.read(target.program.outputs.inspection))

    return rewrite(target, evaluate, None, layout)


def with_discrete_start(
    region: Region,
    target: Target,
    ranges: Mapping[str, Range],
    sweep: Program,
    rng: np.random.Generator,
) -> Region:
    """The region with each discrete unknown at a random value, unless its start was given.

    Chains that begin apart are what lets R-hat see one that is stuck. If the data rule the values
    out, sweeps repair them.
    """
    centres, spreads = (target.layout.split(x) for x in region)
    for name, (low, high) in ranges.items():
        drawn = rng.integers(low.astype(int), high.astype(int), endpoint=True)
        centres[name] = np.where(spreads[name] > 0, drawn, centres[name])
        spreads[name] = np.zeros(low.shape)
    for _ in range(_MOST_REPAIRS):
        terms = target.program.evaluate(list(terms_of(target).values()), centres)
        if all(np.isfinite(term).all() for term in terms):
            break
        uniforms = {name: rng.uniform(size=values.low.size) for name, values in ranges.items()}
        centres |= call(Program.__call__, sweep, centres, uniforms)
    return Region(target.layout.join(centres), target.layout.join(spreads))


def limits_allowing_for_ties(
    limits: Limits, target: Target, quantities: Sequence[Quantity], draws: Mapping[str, np.ndarray]
) -> Limits:
    """Limits that hold a nearly constant scalar to the usual accuracy of a probability.

    An indicator that is 1 in a share q of the draws has a variance of q(1 - q). If it is seldom
    anything else, a few excursions give it a poor R-hat and ESS, though q is known well. So both
    are judged as if the variance were 1/4, the most that it can be.
    """
    slots = target.program.outputs.values
    tainted = below_discrete(target)
    if not tainted:
        return limits
    shares = []
    for quantity in quantities:
        x = draws[quantity.name].reshape(-1, quantity.size)
        is_tied = slots[quantity.name] in tainted
        shares.append(np.mean(x == np.median(x, axis=0), axis=0) if is_tied else np.zeros(len(x.T)))
    share = np.maximum(np.concatenate(shares), 0.5)
    variance = 4 * share * (1 - share)
    with np.errstate(divide="ignore"):
        return Limits(np.sqrt(1 + (limits.r_hat**2 - 1) / variance), limits.ess * variance)
