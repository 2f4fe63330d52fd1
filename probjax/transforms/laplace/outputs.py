"""The model's own values at x and u, and their linear changes with both."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.target import total
from probjax.runtime.compiling import to_host
from probjax.runtime.padding import padded_batches
from probjax.transforms.laplace.compiling import meanwhile
from probjax.transforms.laplace.integrand import Integrand
from probjax.transforms.laplace.scaling import original_blocks

_NUMBERS_A_BATCH = 2**19
_MOST_IN_A_BATCH = 256


class Values(NamedTuple):
    """What a fit reports."""

    position: np.ndarray
    """The flat vector of the target as it was written."""
    scalars: np.ndarray
    """Its parameters and derived quantities, on the natural scale, flat and joined."""
    log_prior: np.ndarray
    """That of the free parameters, if it counts."""


class Outputs:
    """An integrand's `Values`, compiled. NumPy in and out."""

    def __init__(self, integrand: Integrand) -> None:
        x = np.zeros(integrand.free.size)
        u = np.zeros(integrand.effects.size)
        self.size = sum(quantity.size for quantity in integrand.source.layout.quantities)
        self.batch_size = int(
            np.clip(_NUMBERS_A_BATCH // (len(u) + self.size), 1, _MOST_IN_A_BATCH)
        )
        moves = np.zeros((self.batch_size, len(u)))
        weights = np.zeros((self.batch_size, self.size))
        self._along = meanwhile(_along, integrand, x, u, x, u, work=0)
        self._in_effects = meanwhile(_in_effects, integrand, x, u, moves, weights, work=0)

    def at(self, x: np.ndarray, u: np.ndarray) -> Values:
        """The values."""
        return jax.device_get(self._along(x, u, x, u)[0])

    def along(self, x: np.ndarray, u: np.ndarray, dx: np.ndarray, du: np.ndarray) -> Values:
        """Their change along a direction."""
        return jax.device_get(self._along(x, u, dx, du)[1])

    def shifts(self, x: np.ndarray, u: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The change in the position with each of a batch of moves of the effects."""
        return to_host(self._in_effects(x, u, moves, np.zeros((len(moves), self.size)))[0])

    def products(
        self, x: np.ndarray, u: np.ndarray, probes: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """[[0, Jᵀ], [J, 0]] times each probe, where J is the scalars' Jacobian in the effects."""
        for batch, count in padded_batches(probes, self.batch_size):
            changes, gradients = to_host(self._in_effects(x, u, *np.hsplit(batch, [len(u)]))[1:])
            yield from np.hstack([gradients, changes])[:count]


def _values(integrand: Integrand, x: Array, u: Array) -> Values:
    source = integrand.source
    layout = source.layout
    blocks = integrand.blocks(x, u)
    written = source.reader(blocks)(original_blocks(source, integrand.effects.names))
    own = [
        term
        for term, owners in layout.prior_of
        if integrand.priors and set(owners) <= set(integrand.free.names)
    ]
    values, log_priors = source.evaluate(
        blocks, lambda run: (run.values, [run.log_priors[term] for term in own])
    )
    scalars = jnp.concatenate([jnp.ravel(values[q.name]) for q in layout.quantities], dtype=float)
    return Values(layout.join(blocks | written), scalars, total(log_priors))  # type: ignore[arg-type]


def _along(integrand: Integrand, x: Array, u: Array, dx: Array, du: Array) -> tuple[Values, Values]:
    return jax.jvp(lambda x, u: _values(integrand, x, u), (x, u), (dx, du))


def _in_effects(
    integrand: Integrand, x: Array, u: Array, moves: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """The position's and the scalars' changes with each move; and each weighted sum's gradient."""
    _, along = jax.linearize(lambda u: _values(integrand, x, u)[:2], u)
    backwards = jax.linear_transpose(lambda move: along(move)[1], u)
    shifts, changes = jax.vmap(along)(moves)
    (gradients,) = jax.vmap(backwards)(weights)
    return shifts, changes, gradients
