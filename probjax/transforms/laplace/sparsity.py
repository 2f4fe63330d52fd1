"""Where H has entries, and its algebra as the host sees it. `probjax.linalg` does the work."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from probjax.linalg import Factor, Pattern, Precision
from probjax.linalg.indexing import Index, add_at, as_index, take
from probjax.linalg.ordering import find_ordering, links_of
from probjax.runtime.compiling import call, to_host
from probjax.runtime.errors import ModelError
from probjax.transforms.laplace.compiling import meanwhile

MOST_COUPLED = 4_000  # The side of the largest dense matrix that is formed.
MOST_ENTRIES = 100_000_000  # Of a factor. A lattice of 300 × 300 has about half as many.
_HUB = 10  # Times the root of the size: a row with more links goes last, as in AMD.


class TooCoupled(ModelError):
    """A matrix is neither sparse nor small."""

    @classmethod
    def dense(cls, count: int, limit: int = MOST_COUPLED) -> "TooCoupled":
        """The error for so many rows that are all linked."""
        return cls._of(f"about {count:,}, and the limit is {limit:,}")

    @classmethod
    def wide(cls, count: int) -> "TooCoupled":
        """The error for a factor with so many entries."""
        return cls._of(f"their factor has {count:,} entries, and the limit is {MOST_ENTRIES:,}")

    @classmethod
    def _of(cls, amount: str) -> "TooCoupled":
        return cls(
            f"Too many of the integrated effects depend on one another: {amount}. Independent "
            "groups, a chain, and the largest of several crossed factors may be far larger. "
            "Integrate fewer parameters, or use pj.sample."
        )


class Sparsity:
    """The places of a symmetric matrix's entries: its `rows` and `columns`, in the lower triangle.

    A vector of *entries* has one for each place, and then a spare one that means nothing.

    Args:
        matrix: Not zero at each place, or at its mirror image. The diagonal is added.
    """

    def __init__(self, matrix: sparse.sparray) -> None:
        self.size = matrix.shape[0]
        linked = sparse.csr_array(matrix).astype(bool)
        self.graph = (linked + linked.T + sparse.eye_array(self.size, dtype=bool)).tocsr()
        lower = sparse.tril(self.graph, format="csr").sorted_indices()
        self.rows = np.repeat(np.arange(self.size), np.diff(lower.indptr))
        self.columns = lower.indices.astype(int)
        self.diagonal = lower.indptr[1:] - 1
        self.spare = len(self.rows)
        self.lengths = [self.spare + 1]
        self._keys = self.rows * self.size + self.columns

    @functools.cached_property
    def components(self) -> np.ndarray:
        """A label for each row, shared by those of an independent group."""
        return connected_components(self.graph, directed=False)[1]

    @functools.cached_property
    def multiplicities(self) -> np.ndarray:
        """How many times each entry occurs in the matrix."""
        return np.append(2.0 - (self.rows == self.columns), 0.0)

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where these entries are kept; the spare place for any that the matrix does not have."""
        keys = np.maximum(rows, columns).astype(int) * self.size + np.minimum(rows, columns)
        found = self._keys.searchsorted(keys)  # The last key is the largest possible.
        return np.where(self._keys[found] == keys, found, self.spare)

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        """The matrix that has these entries."""
        halves = (entries * self.multiplicities / 2)[:-1]
        lower = sparse.csr_array((halves, (self.rows, self.columns)), (self.size, self.size))
        return (lower + lower.T).tocsr()


class Cholesky(NamedTuple):
    """H's `entries`, and the factor of H plus `damping` times its diagonal."""

    entries: np.ndarray
    damping: float
    log_determinant: float
    factor: Factor


class Plan(NamedTuple):
    """What compiled code needs, to make a `Precision` from a vector of entries."""

    pattern: Pattern
    places: Index  # Of each entry in the pattern.
    diagonal: Index


class Algebra:
    """A `Precision`'s operations, compiled for a sparsity. Raises `TooCoupled` if it is too full.

    Args:
        sparsity: Where the entries are.
        kinds: A label for each row, as `find_ordering` takes them.
    """

    def __init__(self, sparsity: Sparsity, kinds: np.ndarray) -> None:
        links = links_of(sparsity.rows, sparsity.columns, sparsity.size)
        is_hub = np.diff(links.indptr) > _HUB * math.sqrt(sparsity.size)
        ordering = find_ordering(links, kinds, is_hub)
        if len(ordering.border) > MOST_COUPLED:
            raise TooCoupled.dense(len(ordering.border))
        if (in_band := len(ordering.band) * ordering.bandwidth) > MOST_ENTRIES:
            raise TooCoupled.wide(in_band)
        pattern = Pattern(links, ordering)
        if sum(pattern.lengths) > MOST_ENTRIES:
            raise TooCoupled.wide(sum(pattern.lengths))
        places = pattern.places(sparsity.rows, sparsity.columns)
        self.sparsity = sparsity
        self.order = ordering.order
        self.work = work = ordering.work
        self.plan = jax.device_put(Plan(pattern, as_index(places), as_index(sparsity.diagonal)))

        entries = np.zeros(sparsity.spare + 1)
        self._factorise = meanwhile(factorise, self.plan, entries, np.zeros(()), work=work)
        factor, _ = shapes_of_factor(self.plan, entries, np.zeros(()))
        self._solve = meanwhile(_solve, self.plan, factor, np.zeros(sparsity.size), work=work)
        self._invert = meanwhile(invert, self.plan, factor, work=work)

    def factorise(self, entries: np.ndarray, damping: float = 0.0) -> Cholesky | None:
        """None unless the matrix, with this damping, is positive definite."""
        factor, log_determinant = self._factorise(entries, np.array(damping))
        log_determinant = to_host(log_determinant)
        if not math.isfinite(log_determinant):
            return None
        return Cholesky(entries, damping, float(log_determinant), factor)

    def solve(self, cholesky: Cholesky, vector: np.ndarray) -> np.ndarray:
        """The inverse times a vector."""
        return to_host(self._solve(cholesky.factor, vector))

    def inverse_entries(self, cholesky: Cholesky) -> np.ndarray:
        """The inverse, at the places where the matrix has entries."""
        return np.append(to_host(self._invert(cholesky.factor)), 0.0)

    def solve_each(self, cholesky: Cholesky, rows: np.ndarray) -> np.ndarray:
        """The inverse times each row."""
        return call(_each, self.plan, cholesky.factor, rows, job=Factor.solve)

    def deviations(self, cholesky: Cholesky, noise: np.ndarray) -> np.ndarray:
        """Rows of standard normals, turned into ones that have the matrix as their precision."""
        return call(_each, self.plan, cholesky.factor, noise, job=Factor.deviation)


def factorise(plan: Plan, entries: Array, damping: Array) -> tuple[Factor, Array]:
    """The factor, less its pattern, and the log determinant."""
    sizes = jnp.abs(take(entries, plan.diagonal))
    added = damping * jnp.where(sizes == 0, 1.0, sizes)
    entries = add_at(entries[:-1], plan.diagonal, added, distinct=True)
    laid_out = add_at(jnp.zeros(sum(plan.pattern.lengths)), plan.places, entries, distinct=True)
    factor = Precision(plan.pattern, laid_out).factor(jnp.zeros(plan.pattern.size))
    # The pattern would be copied out in every call.
    return factor._replace(pattern=None), factor.log_determinant  # type: ignore[arg-type]


shapes_of_factor = jax.jit(factorise).eval_shape


def _solve(plan: Plan, factor: Factor, vector: Array) -> Array:
    return factor._replace(pattern=plan.pattern).solve(vector)


def invert(plan: Plan, factor: Factor) -> Array:
    """The inverse, at the places of the entries."""
    return take(factor._replace(pattern=plan.pattern).inverse_entries(), plan.places)


def _each(plan: Plan, factor: Factor, rows: Array, job: Callable[[Factor, Array], Array]) -> Array:
    return jax.vmap(functools.partial(job, factor._replace(pattern=plan.pattern)))(rows)
