"""Draw one statement's value. Each has a key of its own, made from a draw's two random words."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.base import Distribution
from probjax.distributions.supports import Shape
from probjax.modeling.terms import Prior
from probjax.runtime.keys import cheap_key

_ORDERING_TRIES = 10_000


def draw_from(distribution: Distribution, shape: Shape, words: Array, name: str) -> Array:
    """A draw for the statement of this name."""
    return distribution.sample_like(key_of(words, name), shape)


def draw_parameter(prior: Prior, shape: Shape, words: Array, name: str) -> Array:
    """A draw from a proper prior. An ordered one is drawn until it is in order."""
    distribution = prior.distribution
    assert distribution is not None
    if not prior.is_ordered:
        return prior.typed(draw_from(distribution, shape, words, name))
    key = key_of(words, name)
    batch, event = prior.shapes()
    exchangeable = not event and batch[-1:] in ((), (1,))

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, kept = state
        fresh = distribution.sample_like(jax.random.fold_in(key, tries), shape)
        fresh = jnp.sort(fresh) if exchangeable else fresh
        return tries + 1, jnp.where(prior.support.contains(kept)[..., None], kept, fresh)

    def unfinished(state: tuple[Array, Array]) -> Array:
        tries, kept = state
        return (tries < _ORDERING_TRIES) & ~jnp.all(prior.support.contains(kept))

    start = (jnp.zeros((), int), jnp.full(shape, jnp.nan, float))
    return jax.lax.while_loop(unfinished, attempt, start)[1]


def off_the_boundary(prior: Prior) -> Prior:
    """With any scale of exactly 0, as a singular fit has, made the least that is valid."""
    distribution, declared = prior.distribution, prior.location_scale
    if declared is None:
        return prior
    scale = declared.others[0] if declared.scale is None else declared.scale
    is_scale = np.eye(scale.shape[-1], dtype=bool) if declared.scale is None else True
    least = np.sqrt(jnp.finfo(jnp.result_type(scale, float)).tiny)
    valid = jnp.where(is_scale & (scale == 0), least, scale)
    distribution = jax.tree.map(lambda leaf: valid if leaf is scale else leaf, distribution)
    return Prior(distribution, prior.support, prior.start)


def key_of(words: Array, name: str) -> Array:
    """The key for the statement of this name."""
    return cheap_key(words ^ np.uint32(zlib.crc32(name.encode())))
