"""Find limits on a discrete unknown that change the answer.

A count must be bounded to be summed out. The bound is harmless only if neither the posterior, nor
a prior whose parameters are being estimated, has mass beyond it.
"""

from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.counts import DiscreteUniform
from probjax.distributions.limited import Truncated
from probjax.modeling.discrete import discrete_names
from probjax.modeling.prediction.batches import run_draws
from probjax.modeling.structure import Structure
from probjax.program.running import Run, bind
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.summing.plan import NO_PLAN
from probjax.transforms.summing.recovery import Values, given_values, trace_at_values
from probjax.transforms.summing.tables import Known

# A normal posterior that is cut off has about as much mass within this many sds of the cut as it
# has lost beyond it.
_EDGE = 0.25
_REAL_MASS = 0.01  # The share of one entry's mass that counts as a loss.
DRAWS_TO_CHECK = 1000

# Gives about so many draws of every parameter, discrete ones included.
Drawer = Callable[[Sequence[str], int], Values]


def find_truncations(structure: Structure, draw: Drawer) -> tuple[Problem, ...]:
    """A problem for each discrete unknown whose prior's limit cuts off real mass."""
    target = structure.target
    priors = {name: structure.slots.priors[name].distribution for name in discrete_names(target)}
    # A uniform prior's end is arbitrary too, if it is on a population that bounds what is observed.
    sizes = structure.flow.upstream(jax.tree.leaves(structure.slots.inspection.supports))
    bounded = {
        name: prior
        for name, prior in priors.items()
        if isinstance(prior, Truncated)
        or (isinstance(prior, DiscreteUniform) and structure.slot(name) in sizes)
    }
    if not bounded:
        return ()
    values = given_values(target, NO_PLAN, draw(target.layout.names, DRAWS_TO_CHECK))

    def cuts(known: Known, _: Array) -> dict[str, Array]:
        run, slots = Run(target.program.flow, known, bind), target.program.outputs
        return {
            name: _cuts(run.read(slots.priors[name].distribution), structure.sites[name].shape)
            for name in bounded
        }

    program = trace_at_values(target, NO_PLAN, cuts)
    found = run_draws(program, values, len(values[next(iter(bounded))]), 0)[0]
    return tuple(
        problem
        for name, prior in bounded.items()
        for problem in _problems(structure, name, prior, values[name], found[name])
    )


def _cuts(prior: Truncated | DiscreteUniform, shape: tuple[int, ...]) -> Array:
    """The base's mass below the lower limit and above the upper one, and then the latter limit."""
    below, above = -np.inf, 0.0
    if isinstance(prior, Truncated):
        below, above = prior._tails_before(prior.low)[0], prior._tails_at(prior.high)[1]
    parts = (jnp.exp(below), jnp.exp(above), prior.support.extremes()[1])
    return jnp.stack([jnp.broadcast_to(jnp.asarray(part, float), shape) for part in parts])


def _problems(
    structure: Structure,
    name: str,
    prior: Truncated | DiscreteUniform,
    draws: np.ndarray,
    cuts: np.ndarray,
) -> Iterator[Problem]:
    below, above, high = np.moveaxis(cuts.reshape(len(draws), 3, -1), 1, 0)
    draws = draws.reshape(len(draws), -1)
    arguments = jax.tree.leaves(prior.base) if isinstance(prior, Truncated) else []
    is_estimated = not structure.program.varying.isdisjoint(arguments)
    at_edge = np.mean((draws >= high - _EDGE * draws.std(axis=0)) & (above > 0), axis=0)

    def where(shares: np.ndarray) -> str:
        labels = structure.sites[name].quantity.scalar_names()
        worst = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > _REAL_MASS)]
        return list_some((f"{labels[i]} ({shares[i]:.0%})" for i in worst), 3)

    cure = "Raise high= until the answer stops changing. If the limit is a real one, ignore this."
    if at_edge.max() > _REAL_MASS:
        text = f"The posterior reaches the upper limit of {name!r}: it has mass next to it for"
        yield Problem("truncation", (name,), f"{text} {where(at_edge)}. {cure}")
    elif is_estimated and above.mean(axis=0).max() > _REAL_MASS:
        text = f"The upper limit of {name!r} cuts off mass of a prior that is being estimated, for"
        yield Problem("truncation", (name,), f"{text} {where(above.mean(axis=0))}. {cure}")
    is_observed = not structure.response_columns.isdisjoint(structure.columns_behind(prior.low))
    if is_observed and is_estimated and below.mean(axis=0).max() > _REAL_MASS:
        yield Problem(
            "truncation",
            (name,),
            f"The lower limit of {name!r} comes from the responses, and cuts off prior mass for "
            f"{where(below.mean(axis=0))}. The prior is scaled up for that, which biases its "
            "parameters. Leave low= out: the likelihood rules those values out by itself.",
        )
