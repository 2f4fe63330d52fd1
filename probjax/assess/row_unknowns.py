"""Average a response's mean over the discrete unknowns that each row has to itself.

Such an unknown is part of the response's distribution, as a `Mixture`'s component is. A draw of
it would add noise to the mean, and its fitted value would hide the predictors in its prior.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.rebuilding import reduced_of
from probjax.fit.record import FitRecord
from probjax.modeling.discrete import discrete_names
from probjax.modeling.identity import Fitted, StandIn, origin_of, structure_of
from probjax.modeling.prediction.effects import Source
from probjax.modeling.prediction.predict import DRAWS_OF_A_FIT, rerun
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.runtime.arrays import UserArray
from probjax.transforms.summing.plan import plan_sums
from probjax.transforms.summing.recovery import Recovery


def row_unknowns(structure: Structure, term: str) -> tuple[str, ...]:
    """The summed unknowns, along a term's rows, on which its distribution depends."""
    if not discrete_names(structure.target):
        return ()
    graph, slots = structure.axes.graph, structure.slots
    rows = graph.of(structure.slot(term))
    added = {name for site in structure.having(Role.PRIOR) for name in site.prior_of}
    read = jax.tree.leaves(slots.observations[term].distribution)
    found: list[str] = []
    for name in reversed(plan_sums(structure.target).summed):
        own, prior = graph.of(structure.slot(name)), slots.priors[name].distribution
        is_by_row = own and own == rows[: len(own)] and own[0] not in structure.axes.levels
        is_read = structure.slot(name) in structure.flow.upstream(read)
        if is_by_row and is_read and prior is not None and name not in added:
            found.insert(0, name)
            read += jax.tree.leaves(prior)
    return tuple(found)


def with_shared_unknowns_drawn(result: Fitted, seed: int = 0) -> Fitted:
    """The result; or for a fit, draws of its other discrete unknowns, given its estimates.

    A fit holds only the mode of an unknown that rows share, such as a site's state. At that mode a
    row that is possible may have no probability, so means and scores must average over the draws.
    """
    if not isinstance(result, FitRecord):
        return result
    structure = structure_of(result)
    of_rows = {
        name for term in structure.slots.observations for name in row_unknowns(structure, term)
    }
    if of_rows.issuperset(discrete_names(structure.target)):
        return result
    target, sums, _ = reduced_of(result)
    recovery = Recovery(target, sums)
    values = recovery.draw(result._pooled(), target.layout.names, DRAWS_OF_A_FIT, seed)
    return StandIn(result.model, values, origin_of(result), result.problems)


def averaged(
    draw: Draw, names: Sequence[str], mean: Callable[[Draw], Array], in_logs: bool = False
) -> Array:
    """The expectation of a `mean` under these unknowns' priors, each given those before it.

    With `in_logs`, both it and the result are logarithms.
    """
    if not names:
        return mean(draw)
    name, *later = names
    prior, shape = draw.prior(name), draw.shape(name)
    low, high = prior.support.extremes()

    def weighted(offset: Array | int) -> Array:
        assert prior.distribution is not None
        value = jnp.broadcast_to(jnp.minimum(low + offset, high), shape)
        log_chance = jnp.where(low + offset <= high, prior.distribution.log_prob(value), -jnp.inf)
        given = averaged(draw.given(name, prior.typed(value)), later, mean, in_logs)
        log_chance = jnp.expand_dims(log_chance, range(len(shape), given.ndim))
        if in_logs:
            return jnp.where(log_chance == -jnp.inf, -jnp.inf, log_chance + given)
        return jnp.where(log_chance == -jnp.inf, 0.0, jnp.exp(log_chance) * given)

    add = jnp.logaddexp if in_logs else jnp.add
    count = jnp.max(high - low).astype(int) + 1
    return jax.lax.fori_loop(1, count, lambda k, total: add(total, weighted(k)), weighted(0))


def marginal_log_likelihoods(
    result: Fitted, names: Sequence[str], table: UserArray
) -> dict[str, np.ndarray]:
    """Each term's weighted log likelihood, (draw, row), with each row's own unknowns summed out."""
    structure = structure_of(result)
    own = {
        site.name: row_unknowns(structure, site.name)
        for site in structure.having(Role.OBSERVED)
        if site.name in names
    }
    # A row with one for each cell has a sum for each, which its density does not show.
    own = {n: x for n, x in own.items() if all(len(structure.sites[u].shape) == 1 for u in x)}

    def report(draw: Draw, name: str) -> Array:
        def of_rows(given: Draw) -> Array:
            return jnp.atleast_1d(given.log_likelihood(name))

        return averaged(draw, own.get(name, ()), of_rows, in_logs=True)

    sources = {unknown: Source() for unknowns in own.values() for unknown in unknowns}
    return rerun(result, report, names, table, effects=sources)
