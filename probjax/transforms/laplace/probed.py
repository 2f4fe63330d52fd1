"""H from its products with vectors, for an integrand whose program does not declare it.

Columns that share no row are probed together (Curtis, Powell and Reid 1974; Coleman and Moré
1984). One more, random, product checks that no entry was missed.
"""

import copy
import itertools
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from probjax.runtime.compiling import to_host
from probjax.runtime.padding import padded_batches
from probjax.transforms.laplace.compiling import meanwhile
from probjax.transforms.laplace.hessian import Hessian
from probjax.transforms.laplace.integrand import Derivatives, Gradient, Integrand
from probjax.transforms.laplace.probing import fibres_of, find_entries, star_colouring
from probjax.transforms.laplace.sparsity import Algebra, Sparsity

_NUMBERS_A_BATCH = 2**18
_BATCH_SIZES = (2, 64)  # The least and the most.
_REACHES = (0.1, 1e-3, 1e-6, 0.0)  # From the start, where entries may vanish by symmetry.
# The relative error of the random product that starts a search for more entries; and that which
# is put down to rounding if the search finds none.
_SUSPECT = 1e-9
_MOST_ROUNDING = 1e-4


class Probed(Hessian):
    """H with the places that probing finds near `x` and `u`.

    Args:
        integrand: With its arrays on the device.
        derivatives: Its own.
        x: A value of the free parameters.
        u: A value of the effects.
    """

    is_constant = False
    is_convex = False

    def __init__(
        self, integrand: Integrand, derivatives: Derivatives, x: np.ndarray, u: np.ndarray
    ) -> None:
        batch = np.zeros((np.clip(_NUMBERS_A_BATCH // len(u), *_BATCH_SIZES), len(u)))
        self._batch_size = len(batch)
        work = integrand.work * len(batch)
        self._times = meanwhile(_times, integrand, x, u, batch, 0, work=work)
        self._third_order = meanwhile(_third_order, integrand, x, u, batch, batch, 0, work=work)
        self._work_a_product = integrand.work
        self._fibres = fibres_of(block.shape for block in integrand.effects.blocks)
        self._kinds = integrand.effects.owner_of_each
        self.moves_with = np.ones(len(x), bool)

        rng = np.random.default_rng(0)
        self._random = rng.uniform(1, 2, len(u))
        points = ([v + reach * rng.uniform(-1, 1, len(v)) for v in (x, u)] for reach in _REACHES)
        near = next((point for point in points if derivatives.at(*point).is_finite), None)
        self._adopt(Sparsity(self._survey(*near) if near else sparse.eye_array(len(u))))

    def read(self, x: np.ndarray, u: np.ndarray) -> tuple[Hessian, np.ndarray]:
        entries, error = self._read(x, u)
        if not error > _SUSPECT:
            return self, entries
        hessian = self
        wider = Sparsity(self.algebra.sparsity.graph + self._survey(x, u))
        if wider.spare > self.algebra.sparsity.spare:
            hessian = copy.copy(self)
            hessian._adopt(wider)
            entries, error = hessian._read(x, u)
        return hessian, entries if error <= _MOST_ROUNDING else entries * np.nan

    def pull_back(self, x: np.ndarray, u: np.ndarray, weights: np.ndarray) -> Gradient:
        left = np.zeros((self._colouring.colours, len(u)))
        left[self._colouring.places] = weights[:-1]
        total = Gradient(np.zeros(len(x)), np.zeros(len(u)))
        left_batches = padded_batches(left, self._batch_size)
        right_batches = padded_batches(self._colouring.probes(), self._batch_size)
        for (lefts, count), (rights, _) in zip(left_batches, right_batches, strict=True):
            part = self._third_order(x, u, lefts, rights, count)
            total = total.plus(Gradient(*to_host(part)))
        return total

    def _adopt(self, sparsity: Sparsity) -> None:
        """Finish a new instance."""
        self.algebra = Algebra(sparsity, self._kinds)
        self._colouring = star_colouring(sparsity, self._fibres)
        self.work = self._colouring.colours * self._work_a_product + self.algebra.work

    def _survey(self, x: np.ndarray, u: np.ndarray) -> sparse.csr_array:
        """True where H has entries at this point."""
        rows, columns, _ = find_entries(lambda probes: self._products(x, u, probes), self._fibres)
        return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (len(u), len(u)))

    def _read(self, x: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, float]:
        """The entries, and how far they are from explaining the random product."""
        probes = itertools.chain(self._colouring.probes(), [self._random])
        products = np.array(list(self._products(x, u, probes)))
        entries = products[self._colouring.places]
        gaps = np.abs(products[-1] - self._times_random(entries))
        sizes = self._times_random(np.abs(entries)) + np.finfo(float).tiny
        return np.append(entries, 0.0), float(np.max(gaps / sizes))

    def _times_random(self, entries: np.ndarray) -> np.ndarray:
        sparsity = self.algebra.sparsity
        halves = entries * sparsity.multiplicities[:-1] / 2
        below = np.bincount(sparsity.rows, halves * self._random[sparsity.columns])
        return below + np.bincount(sparsity.columns, halves * self._random[sparsity.rows])

    def _products(
        self, x: np.ndarray, u: np.ndarray, probes: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        for batch, count in padded_batches(probes, self._batch_size):
            yield from to_host(self._times(x, u, batch, count))[:count]


def _times(integrand: Integrand, x: Array, u: Array, probes: Array, count: Array) -> Array:
    """H times each of the first `count` probes."""
    _, along = jax.linearize(jax.grad(lambda u: integrand(x, u)), u)
    return jax.lax.fori_loop(0, count, lambda i, rows: rows.at[i].set(along(rows[i])), probes)


def _third_order(
    integrand: Integrand, x: Array, u: Array, left: Array, right: Array, count: Array
) -> tuple[Array, Array]:
    """The gradient of the sum of leftᵢ · H rightᵢ over `count` pairs."""

    def form(x: Array, u: Array, i: Array) -> Array:
        def slope(u: Array) -> Array:
            return jax.jvp(lambda u: integrand(x, u), (u,), (right[i],))[1]

        return jax.jvp(slope, (u,), (left[i],))[1]

    def add(i: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.tree.map(jnp.add, total, jax.grad(form, (0, 1))(x, u, i))

    return jax.lax.fori_loop(0, count, add, (jnp.zeros_like(x), jnp.zeros_like(u)))
