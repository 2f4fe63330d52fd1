"""Cholesky's method on a stage of leaves, all at once.

A stage's part of Lᵀ is a list of arrays with a value a leaf: the pivots, and then each link.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.linalg.indexing import Index, add_at, take
from probjax.runtime.joining import join, split


class Stage(NamedTuple):
    """Leaves that are eliminated together. One with fewer links than others has zeros for them."""

    neighbours: Index  # (link, leaf): rows, counted from the end of this stage.
    updated: Index  # (pair of links, leaf): places of entries, counted likewise.
    degrees: Index  # (leaf,): how many of the links are real.

    @property
    def size(self) -> int:
        """The number of leaves."""
        return len(self.degrees)

    @property
    def length(self) -> int:
        """The number of entries."""
        return self.size + self.neighbours.size

    def link_places(self, leaf: np.ndarray, neighbour: np.ndarray) -> np.ndarray:
        """Where these links are kept, counted from the end of the pivots."""
        # The first match is the real one, since padding comes last.
        return np.argmax(np.asarray(self.neighbours)[:, leaf] == neighbour, 0) * self.size + leaf

    def eliminate(self, entries: Array, columns: Array) -> tuple[list[Array], Array, Array, Array]:
        """The leaves' rows of Lᵀ and their solved columns; and the entries and columns left."""
        links, count = self.neighbours.shape
        *own, entries = split(entries, [*[count] * (links + 1), len(entries) - self.length])
        solved, columns = split(columns, [count, columns.shape[1] - count], axis=1)
        inverse_root = lax.rsqrt(own[0])
        upper = [row * inverse_root for row in own]
        solved *= inverse_root
        if links:
            pairs = zip(*np.tril_indices(links), strict=True)
            products = join([upper[one + 1] * upper[other + 1] for one, other in pairs])
            entries = add_at(entries, self.updated.ravel(), -products)
            columns = columns.T
            for neighbour, link in zip(self.neighbours, upper[1:], strict=True):
                columns = add_at(columns, neighbour, -(link * solved).T)
            columns = columns.T
        return upper, solved, entries, columns

    def substitute_forwards(self, upper: list[Array], vector: Array) -> tuple[Array, Array]:
        """The leaves' part of L⁻¹ times a vector, and what is left of the later rows' part."""
        own, later = split(vector, [self.size, len(vector) - self.size])
        own /= upper[0]
        for neighbour, link in zip(self.neighbours, upper[1:], strict=True):
            later = add_at(later, neighbour, -link * own)
        return own, later

    def substitute(self, upper: list[Array], own: Array, later: Array) -> Array:
        """L⁻ᵀ times a vector, from the leaves' part of that vector and the later rows' solution."""
        for neighbour, link in zip(self.neighbours, upper[1:], strict=True):
            own -= link * take(later, neighbour)
        return join([own / upper[0], later])

    def invert(self, upper: list[Array], later: Array) -> Array:
        """The selected inverse from this stage on, given that of the later rows."""
        links = len(self.neighbours)
        diagonal = upper[0] ** -2
        if not links:
            return join([diagonal, later])
        pair = np.zeros((links, links), int)
        pair[np.tril_indices(links)] = range(len(self.updated))
        among_neighbours = take(later, self.updated[np.maximum(pair, pair.T)])
        multipliers = jnp.stack(upper[1:]) / upper[0]
        beside = -jnp.sum(among_neighbours * multipliers, axis=1)
        diagonal -= jnp.sum(beside * multipliers, axis=0)
        return join([diagonal, beside.ravel(), later])

    def gram(self, vectors: Array) -> Array:
        """V Vᵀ at the stage's places, for V of shape (row from this stage on, column)."""
        own, later = vectors[: self.size], vectors[self.size :]
        others = [own, *(take(later, neighbour) for neighbour in self.neighbours)]
        return join([jnp.sum(own * other, axis=1) for other in others])

    def in_use(self) -> Array:
        """Whether each of the stage's places holds an entry of the matrix, and is not padding."""
        is_link = jnp.arange(len(self.neighbours))[:, None] < self.degrees
        return jnp.concatenate([jnp.ones(self.size, bool), is_link.ravel()])
