"""Cholesky's method on a stage of leaves that have any number of links each, as in crossed effects.

A stage's part of Lᵀ is a list of two arrays: the pivots, and the links of one leaf after another.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.linalg.indexing import Index, add_at, take
from probjax.runtime.joining import join, split


class RaggedStage(NamedTuple):
    """A `Stage` with no padding. Each pair of one leaf's links updates one later entry."""

    degrees: Index  # (leaf,)
    leaves: Index  # (link,): ascending.
    neighbours: Index  # (link,): rows, counted from the end of this stage. A leaf's ascend.
    one: Index  # (pair,): a link.
    other: Index  # (pair,): an earlier link of the same leaf.
    updated: Index  # (pair,): places of entries, counted from the end of this stage.
    diagonal: Index  # (link,): the place of the neighbour's diagonal entry, counted likewise.

    @property
    def size(self) -> int:
        """The number of leaves."""
        return len(self.degrees)

    @property
    def length(self) -> int:
        """The number of entries."""
        return self.size + len(self.leaves)

    def link_places(self, leaf: np.ndarray, neighbour: np.ndarray) -> np.ndarray:
        """Where these links are kept, counted from the end of the pivots."""
        stride = int(self.neighbours.max()) + 1
        keys = np.asarray(self.leaves, int) * stride + np.asarray(self.neighbours)
        return np.searchsorted(keys, leaf * stride + neighbour)

    def eliminate(self, entries: Array, columns: Array) -> tuple[list[Array], Array, Array, Array]:
        """The leaves' rows of Lᵀ and their solved columns; and the entries and columns left."""
        sizes = [self.size, len(self.leaves), len(entries) - self.length]
        pivots, links, entries = split(entries, sizes)
        solved, columns = split(columns, [self.size, columns.shape[1] - self.size], axis=1)
        inverse_root = lax.rsqrt(pivots)
        links *= take(inverse_root, self.leaves)
        solved *= inverse_root
        entries = add_at(entries, self.diagonal, -(links**2))
        entries = add_at(entries, self.updated, -take(links, self.one) * take(links, self.other))
        columns = add_at(columns.T, self.neighbours, -links[:, None] * take(solved.T, self.leaves))
        return [pivots * inverse_root, links], solved, entries, columns.T

    def substitute_forwards(self, upper: list[Array], vector: Array) -> tuple[Array, Array]:
        """The leaves' part of L⁻¹ times a vector, and what is left of the later rows' part."""
        pivots, links = upper
        own, later = split(vector, [self.size, len(vector) - self.size])
        own /= pivots
        return own, add_at(later, self.neighbours, -links * take(own, self.leaves))

    def substitute(self, upper: list[Array], own: Array, later: Array) -> Array:
        """L⁻ᵀ times a vector, from the leaves' part of that vector and the later rows' solution."""
        pivots, links = upper
        own = add_at(own, self.leaves, -links * take(later, self.neighbours))
        return join([own / pivots, later])

    def invert(self, upper: list[Array], later: Array) -> Array:
        """The selected inverse from this stage on, given that of the later rows."""
        pivots, links = upper
        multipliers = links / take(pivots, self.leaves)
        among_neighbours = take(later, self.updated)
        beside = -take(later, self.diagonal) * multipliers
        beside = add_at(beside, self.one, -among_neighbours * take(multipliers, self.other))
        beside = add_at(beside, self.other, -among_neighbours * take(multipliers, self.one))
        diagonal = add_at(pivots**-2, self.leaves, -beside * multipliers)
        return join([diagonal, beside, later])

    def gram(self, vectors: Array) -> Array:
        """V Vᵀ at the stage's places, for V of shape (row from this stage on, column)."""
        own, later = vectors[: self.size], vectors[self.size :]
        products = take(own, self.leaves) * take(later, self.neighbours)
        return join([jnp.sum(own**2, axis=1), jnp.sum(products, axis=1)])

    def in_use(self) -> Array:
        """Whether each of the stage's places holds an entry of the matrix, and is not padding."""
        return jnp.ones(self.length, bool)
