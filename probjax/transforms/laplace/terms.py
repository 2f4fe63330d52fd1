"""The change in the log density with a move of the effects, split as finely as it can be.

A quadratic term may be one sum over a whole field. But its change with a move d is exactly d · g,
where g is its gradient half way, and that has a part for each effect.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.target import total
from probjax.program.degree import CONSTANT, CURVED
from probjax.runtime.compiling import to_host
from probjax.runtime.devices import current_place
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
        self._moves = np.zeros((batch_size, integrand.effects.size))
        examples = (x, self._moves[0], self._moves)
        self._after = meanwhile(_after, integrand, *examples, work=np.inf, degrees=degrees)

    def after(self, x: np.ndarray, u: np.ndarray, moves: list[np.ndarray]) -> np.ndarray:
        """A row for each of at most `batch_size` moves from `u`."""
        batch = np.vstack([*moves, self._moves[len(moves) :]])
        return to_host(self._after(x, u, batch))[: len(moves)]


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
