"""The mass of a prior that `support=` keeps in order, and does not renormalise.

The joint prior is then the one as written, given that the vectors are in order. So its mass is the
probability of that. It is 1/K! for K exchangeable entries, and is otherwise found by simulation.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.assess.bridge import Estimate
from probjax.distributions.composed_supports import of_one_entry
from probjax.distributions.supports import Ordered
from probjax.modeling.target import Target
from probjax.modeling.terms import Prior
from probjax.program.running import Run, bind
from probjax.results.per_draw import Traced, per_draw
from probjax.runtime.errors import ModelError, list_some

_PAGE = 1024  # Draws from one key.
_PAGES_A_ROUND = 128
_MOST_ROUNDS = 32
_WANTED_ERROR = 0.005  # Of the log mass.
_LEAST_HITS = 25  # With fewer, the binomial error of a logarithm means little.


def log_ordered_mass(target: Target, x: np.ndarray, rng: np.random.Generator) -> Estimate:
    """The log of the joint prior's mass. `x` is any draw."""
    slots = target.program.outputs.priors
    blocks = target.layout.split(x)
    names = [n for n, prior in slots.items() if prior.is_ordered and prior.distribution is not None]
    priors = {name: target.program.evaluate(slots[name], blocks) for name in names}
    exchangeable = [name for name in names if _is_exchangeable(priors[name])]
    shapes = (blocks[name].shape for name in exchangeable)
    exact = -sum(math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1) for shape in shapes)
    tested = [n for n in names if n not in exchangeable or _excludes_negatives(priors[n])]
    if not tested:
        return Estimate(exact, 0.0)

    def count(shared: tuple[Target, Array], draw: Traced) -> Traced:
        keys = jax.random.split(jax.random.key(draw["seed"]), _PAGE)
        holds = functools.partial(_is_in_order, *shared, exchangeable, tested)
        return {"hits": jnp.sum(jax.vmap(holds)(keys))}

    seeds = rng.integers(2**31, size=(_MOST_ROUNDS, _PAGES_A_ROUND))
    simulate = per_draw(count, (target, x), target, {"seed": seeds[0]})
    hits = draws = 0
    for own in seeds:
        hits += int(simulate({"seed": own})["hits"].sum())
        draws += _PAGE * len(own)
        if hits >= _LEAST_HITS and 1 / hits - 1 / draws <= _WANTED_ERROR**2:
            break
    if hits < _LEAST_HITS:
        raise ModelError(
            f"The prior of {list_some(map(repr, tested))} is in order in only {hits} of {draws:,} "
            "draws, too few to find its normalising constant. Give all the entries one prior, "
            "on their own support, or write the vector as a first value and positive steps."
        )
    return Estimate(exact + math.log(hits / draws), math.sqrt(1 / hits - 1 / draws))


def _is_exchangeable(prior: Prior) -> bool:
    batch, event = prior.shapes()
    return not event and batch[-1:] in ((), (1,)) and not prior.distribution.support.event_ndim  # type: ignore[union-attr]


def _excludes_negatives(prior: Prior) -> bool:
    """Whether `pj.positive_ordered` has cut the distribution's own support short."""
    assert prior.distribution is not None
    support = prior.support
    first = support.first if isinstance(support, Ordered) else support.bounds  # type: ignore[attr-defined]
    own = of_one_entry(prior.distribution.support)
    return bool(np.any(first.extremes()[0] > own.extremes()[0]))


def _is_in_order(
    target: Target, x: Array, exchangeable: list[str], tested: list[str], key: Array
) -> Array:
    """For one draw from the priors as written. Exchangeable vectors are sorted first."""
    program, layout = target.program, target.layout
    slots = program.outputs

    def draw(number: int) -> Array:
        name, shape = layout.names[number], layout.parameters[number].shape
        prior = run.read(slots.priors[name].distribution)
        value = prior.sample_like(jax.random.fold_in(key, number), shape)
        return jnp.sort(value) if name in exchangeable else value

    # A prior that is all from `m.add` cannot be drawn from. It keeps its value, and is a problem.
    blocks = layout.split(x)
    free = {slot: blocks[name] for slot, name in layout.marks(program.free_slots).items()}
    drawn = {
        slots.values[name]: functools.partial(draw, number)
        for number, name in enumerate(layout.names)
        if slots.priors[name].distribution is not None
    }
    run = Run(program.flow, program.known | free, bind, drawn)
    inside = (run.read(slots.priors[n].support).contains(run[slots.values[n]]) for n in tested)
    return jnp.all(jnp.stack([jnp.all(each) for each in inside]))
