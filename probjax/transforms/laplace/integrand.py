"""The function under the integral, and its derivatives as the host sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.target import Evaluation, Target, total
from probjax.runtime.pytree import Pytree
from probjax.transforms.laplace.compiling import meanwhile

# From this size of array on, a gradient is worth a program that computes nothing else.
_LARGE_ARRAY = 5_000


class Integrand(Pytree):
    """f: the negative log joint density of the free parameters and the effects.

    Args:
        source: The target, with its effects in the coordinates to integrate in.
        effects: Their names.
        priors: Whether the free parameters keep their priors.
    """

    def __init__(self, source: Target, effects: Sequence[str], priors: bool) -> None:
        self.source = source
        self.free = source.layout.without(effects)
        self.effects = source.layout.only(effects)
        self.priors = priors

    def __call__(self, x: Array, u: Array) -> Array:
        return -total(self.log_densities(x, u))

    @property
    def prior_terms(self) -> list[str]:
        """The prior terms that count."""
        return [
            term
            for term, owners in self.source.layout.prior_of
            if self.priors or not set(owners).isdisjoint(self.effects.names)
        ]

    def blocks(self, x: Array | np.ndarray, u: Array | np.ndarray) -> dict[str, Array]:
        """The source's blocks."""
        return (self.free.split(x) if self.free.blocks else {}) | self.effects.split(u)

    def log_densities(self, x: Array, u: Array) -> list[Array]:
        """Each term that counts, element by element."""

        def counted(run: Evaluation) -> list[Array]:
            priors = [run.log_priors[term] for term in self.prior_terms]
            jacobians = [run.log_jacobians[name] for name in self.effects.names]
            return [*run.log_likelihoods.values(), *priors, *jacobians]

        return self.source.evaluate(self.blocks(x, u), counted)


class Gradient(NamedTuple):
    """A derivative in the free parameters and in the effects."""

    x: np.ndarray
    u: np.ndarray

    def plus(self, other: "Gradient") -> "Gradient":
        return Gradient(self.x + other.x, self.u + other.u)


class Local(NamedTuple):
    """The integrand at a point."""

    value: float
    gradient: Gradient

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in (self.value, *self.gradient))


class Derivatives:
    """An integrand's first and second derivatives, compiled. NumPy in and out."""

    def __init__(self, integrand: Integrand) -> None:
        x = np.zeros(integrand.free.size)
        u = np.zeros(integrand.effects.size)
        self._still = (x, u)
        self._first = None
        if integrand.source.program.largest_array >= _LARGE_ARRAY:
            self._first = meanwhile(_first_order, integrand, x, u)
        self._second = meanwhile(_second_order, integrand, x, u, x, u)

    def at(self, x: np.ndarray, u: np.ndarray) -> Local:
        """The value and the gradient."""
        value, gradient = self._first(x, u) if self._first else self._second(x, u, *self._still)[0]
        return Local(float(value), Gradient(*map(np.asarray, gradient)))

    def along(
        self,
        x: np.ndarray,
        u: np.ndarray,
        dx: np.ndarray | None = None,
        du: np.ndarray | None = None,
    ) -> Gradient:
        """The gradient's change along a direction. A part that is not given is zero."""
        dx = self._still[0] if dx is None else dx
        du = self._still[1] if du is None else du
        return Gradient(*map(np.asarray, self._second(x, u, dx, du)[1]))


Pair = tuple[Array, Array]


def _first_order(integrand: Integrand, x: Array, u: Array) -> tuple[Array, Pair]:
    return jax.value_and_grad(integrand, (0, 1))(x, u)


def _second_order(
    integrand: Integrand, x: Array, u: Array, dx: Array, du: Array
) -> tuple[tuple[Array, Pair], Pair]:
    first, (_, change) = jax.jvp(jax.value_and_grad(integrand, (0, 1)), (x, u), (dx, du))
    return first, change


def terms_of_each(integrand: Integrand, x: Array, batch: Array) -> Array:
    """Every element of the log density, for each row of a batch of effects."""

    def terms(u: Array) -> Array:
        return jnp.concatenate(list(map(jnp.ravel, integrand.log_densities(x, u))), dtype=float)

    return jax.vmap(terms)(batch)
