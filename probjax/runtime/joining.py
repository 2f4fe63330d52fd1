"""Join and split arrays in a hot loop.

On a CPU, XLA copies a concatenation that stands alone, but one that it fuses with arithmetic tests
every index, and is up to ten times slower. Barriers keep it apart, in the gradient too. On a GPU
each would only add a kernel.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from probjax.runtime.devices import current_place

_LEAST_SIZE = 256  # Below this, the further loops would only take longer to compile.


def join(parts: Sequence[Array], axis: int = 0) -> Array:
    """`jnp.concatenate`."""
    if len(parts) == 1 or not _needs_barriers(sum(map(jnp.size, parts))):
        return jnp.concatenate(parts, axis)
    return lax.optimization_barrier(jnp.concatenate(_apart(parts), axis))


def split(array: Array, sizes: Sequence[int], axis: int = 0) -> Sequence[Array]:
    """`lax.split`, whose gradient is a concatenation."""
    if max(sizes) == array.shape[axis] or not _needs_barriers(array.size):
        return lax.split(array, sizes, axis)
    return _apart(lax.split(lax.optimization_barrier(array), sizes, axis))


def _needs_barriers(size: int) -> bool:
    return size >= _LEAST_SIZE and current_place().is_cpu


def _apart(parts: Sequence[Array]) -> list[Array]:
    return [lax.optimization_barrier(part) for part in parts]
