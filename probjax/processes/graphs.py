"""The algebra of a map's graph: its connected parts, their scaling, and vectors that sum to zero.

The intrinsic autoregression has the graph's Laplacian as its precision. That is scaled in each part
so that the geometric mean of the variances is 1 (Sørbye and Rue 2014), and an island is a standard
normal (Freni-Sterrantino, Ventrucci and Rue 2018).
"""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve

from probjax.distributions.special import LOG_ROOT_2PI
from probjax.linalg import Precision
from probjax.linalg.indexing import as_index, take
from probjax.processes.base import Static
from probjax.processes.patterns import pattern_of
from probjax.runtime.errors import DataError

MOST_BAND = 100_000_000  # Areas times bandwidth: a lattice of some 460 by 460.
_LEAST_BLOCK = 64


class AreaGraph(Static):
    """Areas are numbered. A part of two or more has one *pivot*, and its other areas are free.

    Attributes:
        edges: Of shape (pair, 2).
        part: The number of each area's connected part.
        counts: Of the areas in each part.
        islands: The areas that have no neighbours. They are free too.
        pivots: The last area of each part that has one.
        free: The areas that are not pivots.
        order: All the areas, part by part, with neighbours near each other.
        weights: Of each edge in the scaled precision.
        log_constant: Of the density of the scaled field.
    """

    def __init__(self, edges: np.ndarray, size: int) -> None:
        super().__init__(edges, np.array(size))
        self.edges = edges
        self.size = size
        links = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (size, size))
        links = links + links.T
        self.part = csgraph.connected_components(links, directed=False)[1]
        self.counts = np.bincount(self.part)
        self.islands = np.flatnonzero(self.counts[self.part] == 1)
        self.order = _narrow_order(links, edges, self.part)
        lasts = np.argsort(self.part, kind="stable")[np.cumsum(self.counts) - 1]
        self.pivots = lasts[self.counts > 1]
        self.free = np.setdiff1d(np.arange(size), self.pivots)

        # A unit of precision at one area makes a part proper, and leaves its contrasts alone.
        pins = np.isin(np.arange(size), lasts)
        pinned = sparse.csr_array(sparse.diags_array(links.sum(axis=1) + pins) - links)
        variances, log_minors = _diagonal_of_inverse(pinned, self.order, _width(self.order, edges))
        totals = spsolve(pinned, np.ones(size))
        means = totals / self.counts[self.part]
        variances = variances - 2 * means + self._part_means(means)[self.part]
        variances[self.islands] = 1.0
        log_scalings = self._part_means(np.log(variances))
        self.weights = np.exp(log_scalings)[self.part[edges[:, 0]]]
        # The product of a Laplacian's other eigenvalues is its size times any principal minor.
        log_product = log_minors + np.sum(np.log(self.counts) + (self.counts - 1) * log_scalings)
        self.log_constant = float(log_product / 2 - len(self.free) * LOG_ROOT_2PI)

    def precision(self, weight: ArrayLike, diagonal: ArrayLike) -> Precision:
        """A multiple of the scaled Laplacian, plus a diagonal."""
        (one, other), areas = self.edges.T, np.arange(self.size)
        pattern = pattern_of(one, other, self.size)
        degrees = np.bincount(self.edges.ravel(), np.repeat(self.weights, 2), self.size)
        entries = jnp.zeros(sum(pattern.lengths))
        entries = entries.at[pattern.places(one, other)].set(-self.weights * weight)
        entries = entries.at[pattern.places(areas, areas)].set(degrees * weight + diagonal)
        return Precision(pattern, entries)

    def products(self, one: Array, other: Array) -> Array:
        """The inner product of two fields through the scaled precision S: oneᵀ S other."""
        roots, ends = np.sqrt(self.weights), list(map(as_index, self.edges.T))

        def contrasts(field: Array) -> Array:
            first, second = (jnp.moveaxis(take(jnp.moveaxis(field, -1, 0), i), 0, -1) for i in ends)
            across = roots * (first - second)
            return jnp.concatenate([across, field[..., self.islands]], axis=-1)

        left = contrasts(one)
        return jnp.sum(jnp.square(left) if other is one else left * contrasts(other), axis=-1)

    def log_density(self, field: Array) -> Array:
        """The scaled field's log density, within the plane in which each part sums to zero."""
        return self.log_constant - self.products(field, field) / 2

    def part_means(self, field: Array) -> Array:
        """For each area, the mean of its part; 0 for an island."""
        if len(self.counts) == 1 < self.size:
            return jnp.broadcast_to(jnp.mean(field, axis=-1, keepdims=True), field.shape)
        totals = jnp.zeros((*field.shape[:-1], len(self.counts))).at[..., self.part].add(field)
        return (totals * np.where(self.counts > 1, 1 / self.counts, 0))[..., self.part]

    def reflected(self, block: Array) -> Array:
        """The field whose orthonormal coordinates these are: `SumToZero.constrain` in each part."""
        field = self._spread(block, self.free)
        root = np.sqrt(self.counts)[self.part]
        is_pivot = np.isin(np.arange(self.size), self.pivots)
        return field - self.part_means(field) * np.where(is_pivot, root, root / (root + 1))

    def unreflected(self, field: Array) -> Array:
        """The inverse of `reflected`."""
        is_pivot = np.isin(np.arange(self.size), self.pivots)
        counts = self.counts[self.part]
        shift = self.part_means(field * is_pivot) * (counts / (np.sqrt(counts) + 1))
        return (field - shift)[..., self.free]

    def differenced(self, totals: Array) -> tuple[Array, float]:
        """The field whose running totals in each part these are; and the map's log Jacobian."""
        has_next = np.diff(self.part[self.order], append=-1) == 0
        has_total = has_next | np.isin(self.order, self.islands)
        added = self._spread(totals, self.order[has_total])
        following = np.roll(self.order, -1)[has_next]
        taken = self._spread(totals[..., np.flatnonzero(has_next[has_total])], following)
        return added - taken, float(np.sum(np.log(self.counts)) / 2)

    def _spread(self, values: Array, areas: np.ndarray) -> Array:
        """A field with these values in these areas, and 0 in the others."""
        places = np.full(self.size, len(areas))
        places[areas] = np.arange(len(areas))
        padded = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, 1)])
        is_in_place = np.array_equal(places, np.arange(len(areas) + 1))
        return padded if is_in_place else padded[..., places]

    def _part_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.part, values) / self.counts


def _narrow_order(links: sparse.csr_array, edges: np.ndarray, part: np.ndarray) -> np.ndarray:
    """The areas part by part, in their own order or reverse Cuthill-McKee: the narrower band."""
    candidates = [np.arange(len(part)), csgraph.reverse_cuthill_mckee(links, True)]
    by_part = (order[np.argsort(part[order], kind="stable")] for order in candidates)
    return min(by_part, key=lambda order: _width(order, edges))


def _width(order: np.ndarray, edges: np.ndarray) -> int:
    return int(np.ptp(np.argsort(order)[edges], axis=1).max(initial=0))


def _diagonal_of_inverse(
    matrix: sparse.csr_array, order: np.ndarray, width: int
) -> tuple[np.ndarray, float]:
    """The inverse's diagonal, and the log determinant, by Takahashi's recursion over blocks.

    This runs once for a map. In NumPy it is done sooner than `Precision` could be compiled.
    """
    if len(order) * width > MOST_BAND:
        raise DataError(
            f"The map has {len(order):,} areas, with neighbours up to {width:,} apart in the best "
            f"order found. The limit on the product of these is {MOST_BAND:,}. Merge some areas."
        )
    matrix, side = matrix[order][:, order], max(width, _LEAST_BLOCK)
    blocks = [slice(first, first + side) for first in range(0, len(order), side)]
    inverses: list[np.ndarray] = []
    log_determinant = 0.0
    for before, block in itertools.pairwise([None, *blocks]):
        schur = matrix[block, block].toarray()
        if before is not None:
            schur -= matrix[block, before] @ inverses[-1] @ matrix[before, block]
        inverses.append(np.linalg.inv(schur))
        log_determinant += np.linalg.slogdet(schur)[1]
    for number in reversed(range(len(blocks) - 1)):
        gain = matrix[blocks[number + 1], blocks[number]] @ inverses[number]
        inverses[number] += gain.T @ inverses[number + 1] @ gain
    return np.concatenate(list(map(np.diag, inverses)))[np.argsort(order)], log_determinant
