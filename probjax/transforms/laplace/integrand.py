"""The function under the integral, and its derivatives as the host sees them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.target import Evaluation, Target, total
from probjax.runtime.compiling import to_host
from probjax.runtime.devices import current_place
from probjax.runtime.pytree import Pytree
from probjax.transforms.laplace.compiling import meanwhile

# From this `Program.work` on, a gradient is worth a program that computes nothing else.
_MUCH_WORK = 10_000_000


class Integrand(Pytree):
    """f: the negative log joint density of the free parameters and the effects.

    Args:
        source: The target, with its effects in the coordinates to integrate in.
        effects: Their names.
        priors: Whether the free parameters keep their priors.
        jacobians: Whether they keep their Jacobians, as a density of the flat vector does.
    """

    def __init__(
        self, source: Target, effects: Sequence[str], priors: bool, jacobians: bool = False
    ) -> None:
        self.source = source
        self.free = source.layout.without(effects)
        self.effects = source.layout.only(effects)
        self.priors = priors
        self.jacobians = jacobians

    def __call__(self, x: Array, u: Array) -> Array:
        return -total(self.log_densities(x, u))

    @property
    def work(self) -> int:
        """See `Program.work`."""
        return self.source.program.work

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
        return self.source.evaluate(self.blocks(x, u), self.counted)

    def counted(self, run: Evaluation) -> list[Array]:
        """The terms that count, from an evaluation of the source or from its slots."""
        priors = [run.log_priors[term] for term in self.prior_terms]
        layout = self.source.layout if self.jacobians else self.effects
        jacobians = [run.log_jacobians[name] for name in layout.names]
        return [*run.log_likelihoods.values(), *priors, *jacobians]


class Gradient(NamedTuple):
    """A derivative in the free parameters and in the effects."""

    x: np.ndarray
    u: np.ndarray

    def plus(self, other: "Gradient") -> "Gradient":
        return Gradient(self.x + other.x, self.u + other.u)


def dot(one: np.ndarray, other: np.ndarray) -> float:
    """The inner product. BLAS would leave threads spinning on the cores that XLA needs next."""
    return float(np.einsum("i,i->", one, other))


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
        self.work = work = integrand.work
        self._first = None
        if work >= _MUCH_WORK:
            self._first = meanwhile(_first_order, integrand, x, u, work=work)
        self._second = meanwhile(_second_order, integrand, x, u, x, u, work=work)

    def at(self, x: np.ndarray, u: np.ndarray) -> Local:
        """The value and the gradient."""
        found = self._first(x, u) if self._first else self._second(x, u, *self._still)[0]
        gradient, terms = to_host(found)
        # NumPy adds pairwise, which keeps digits that the compiled code's running sum would lose.
        value = -sum(float(term.sum()) for term in terms)
        return Local(value, Gradient(*gradient))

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
        return Gradient(*to_host(self._second(x, u, dx, du)[1]))


Pair = tuple[Array, Array]


def _first_order(integrand: Integrand, x: Array, u: Array) -> tuple[Pair, list[Array]]:
    """The gradient, and the terms of the log density."""

    def with_terms(x: Array, u: Array) -> tuple[Array, list[Array]]:
        terms = integrand.log_densities(x, u)
        # A GPU adds in a tree, which keeps the digits too, so its rows need not go to the host.
        return -total(terms), terms if current_place().is_cpu else list(map(jnp.sum, terms))

    return jax.grad(with_terms, (0, 1), has_aux=True)(x, u)


def _second_order(
    integrand: Integrand, x: Array, u: Array, dx: Array, du: Array
) -> tuple[tuple[Pair, list[Array]], Pair]:
    first_order = functools.partial(_first_order, integrand)
    gradient, change, terms = jax.jvp(first_order, (x, u), (dx, du), has_aux=True)
    return (gradient, terms), change
