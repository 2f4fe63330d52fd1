"""Compiling for tests that run a program only a few times."""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np


def quick(function, fused=True):
    """jit without the optimising that takes most of a test's time.

    If all the arrays have one shape, `fused=False` is quicker still: equal operations share code.
    """
    options = {"xla_backend_optimization_level": 0}
    if not fused:
        options["xla_disable_hlo_passes"] = "fusion"
    if jax.__version__.startswith("0.10."):
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=options)


def quick_key():
    """A random key whose generator compiles far sooner than JAX's own. Pass it as an argument."""
    return jax.random.wrap_key_data(np.arange(2, dtype=np.uint32), impl=_SPLITMIX)


def _splitmix(words, shape, start=0):
    """The SplitMix64 stream that these two words seed, from its entry `start` on."""
    places = jnp.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape) + start
    z = jax.lax.bitcast_convert_type(words, np.uint64) + places * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _as_words(numbers):
    return jax.lax.bitcast_convert_type(numbers, np.uint32)


# Bits, split keys and folded keys come from parts of the stream that are far apart.
_SPLITMIX = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_words(seed.astype(np.uint64)),
    split=lambda words, shape: _as_words(_splitmix(words, shape, 2**40)),
    fold_in=lambda words, data: _as_words(_splitmix(words, (), 2**41 + data.astype(np.uint64))),
    random_bits=lambda words, width, shape: _splitmix(words, shape).astype(f"uint{width}"),
    name="splitmix",
)
