"""Random keys for code that draws in many places: SplitMix64 (Steele, Lea and Flood, 2014).

JAX's own generator adds a third of a second to a CPU's compiling at every place where it is used.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike

from probjax.runtime.settings import is_double_precision

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


def cheap_key(words: Array) -> Array:
    """A JAX key from two random 32-bit words."""
    generator = _SPLITMIX if is_double_precision() else "threefry2x32"
    return jax.random.wrap_key_data(words, impl=generator)


def is_key(leaf: object) -> bool:
    """Whether this is an array of JAX's random keys, which NumPy cannot hold."""
    return isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _hash(words: Array, counter: ArrayLike) -> Array:
    high, low = jnp.asarray(words, jnp.uint64)
    bits = (high << 32 | low) + jnp.asarray(counter, jnp.uint64) * _STRIDE
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)


def _child(words: Array, number: ArrayLike) -> Array:
    bits = _hash(~words, number)  # Of another stream than the parent's own numbers.
    return jnp.stack([bits >> 32, bits], axis=-1).astype(jnp.uint32)


_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _child(jnp.zeros(2, jnp.uint32), seed),
    split=lambda words, shape: _child(words, _counters(shape)),
    random_bits=lambda words, width, shape: _hash(words, _counters(shape)).astype(f"uint{width}"),
    fold_in=_child,
    name="splitmix64",
    tag="mix",
)
