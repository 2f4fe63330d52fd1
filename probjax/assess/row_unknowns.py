"""Average a response's mean over the discrete unknowns that each row has to itself.

Such an unknown is part of the response's distribution, as a `Mixture`'s component is. A draw of
it would add noise to the mean, and its fitted value would hide the predictors in its prior.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from probjax.modeling.discrete import discrete_names
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.transforms.summing.plan import plan_sums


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


def averaged(draw: Draw, names: Sequence[str], mean: Callable[[Draw], Array]) -> Array:
    """The expectation of a `mean` under these unknowns' priors, each given those before it."""
    if not names:
        return mean(draw)
    name, *later = names
    prior, shape = draw.prior(name), draw.shape(name)
    low, high = prior.support.extremes()

    def weighted(offset: Array | int) -> Array:
        assert prior.distribution is not None
        value = jnp.broadcast_to(jnp.minimum(low + offset, high), shape)
        chance = jnp.where(low + offset <= high, jnp.exp(prior.distribution.log_prob(value)), 0.0)
        given = averaged(draw.given(name, prior.typed(value)), later, mean)
        chance = jnp.expand_dims(chance, range(len(shape), given.ndim))
        return jnp.where(chance == 0, 0.0, chance * given)

    count = jnp.max(high - low).astype(int) + 1
    return jax.lax.fori_loop(1, count, lambda offset, total: total + weighted(offset), weighted(0))
