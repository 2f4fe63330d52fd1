"""The change in the log density with a move of the effects, split as finely as it can be.

A quadratic term may be one sum over a whole field. But its change with a move d is exactly d · g,
where g is its gradient half way, and that has a part for each effect.
"""

from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.target import total
from probjax.program.degree import CONSTANT, CURVED
from probjax.runtime.compiling import to_host
from probjax.runtime.devices import current_place
from probjax.runtime.padding import padded_batches
from probjax.transforms.effects import degrees_in
from probjax.transforms.laplace.compiling import meanwhile
from probjax.transforms.laplace.integrand import Integrand


class Terms:
    """Numbers that add up to the log density after a move, but for a constant. NumPy in and out.

    Args:
        integrand: With its arrays on the device.
        batch_size: The number of moves in one call.
    """

    def __init__(self, integrand: Integrand, batch_size: int) -> None:
        found = degrees_in(integrand.source, integrand.effects.names)
        slots = integrand.counted(integrand.source.program.outputs)
        degrees = tuple(found[slot].degree for slot in slots)  # type: ignore[index]
        x = np.zeros(integrand.free.size)
        moves = np.zeros((batch_size, integrand.effects.size))
        self._batch_size = batch_size
        self._after = meanwhile(_after, integrand, x, moves[0], moves, work=np.inf, degrees=degrees)

    def after(
        self, x: np.ndarray, u: np.ndarray, moves: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """A row of terms for each move from `u`, a batch of rows at a time."""
        for batch, count in padded_batches(moves, self._batch_size):
            yield to_host(self._after(x, u, batch))[:count]


def _after(
    integrand: Integrand, x: Array, u: Array, moves: Array, degrees: tuple[int, ...]
) -> Array:
    def quadratic(u: Array) -> Array:
        terms = zip(integrand.log_densities(x, u), degrees, strict=True)
        return total([term for term, degree in terms if CONSTANT < degree < CURVED])

    def after(move: Array) -> Array:
        terms = zip(integrand.log_densities(x, u + move), degrees, strict=True)
        curved = [jnp.ravel(term) for term, degree in terms if degree == CURVED]
        return jnp.concatenate([*curved, move * jax.grad(quadratic)(u + move / 2)], dtype=float)

    return jax.lax.map(after, moves) if current_place().is_cpu else jax.vmap(after)(moves)
