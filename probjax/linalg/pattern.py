"""`Pattern`: where a `Precision` may have entries, and where in one vector it keeps each."""

import itertools

import numpy as np
from scipy import sparse

from probjax.linalg.indexing import as_index
from probjax.linalg.leaves import Stage
from probjax.linalg.ordering import Ordering
from probjax.runtime.pytree import Pytree


class Pattern(Pytree):
    """The layout of a symmetric matrix's lower triangle, with its rows in a good order.

    The entries are, end to end: for each stage, its diagonal and then its links; the band's
    diagonals, from the main one outwards; each row of the border, as far as the border's own
    square; and that square.

    Args:
        links: The matrix's graph, from `ordering.links_of`.
        ordering: From `ordering.find_ordering`.
    """

    def __init__(self, links: sparse.csr_array, ordering: Ordering) -> None:
        self.order = as_index(ordering.order)
        self.position = as_index(np.argsort(self.order))
        self.band = len(ordering.band)
        self.bandwidth = ordering.bandwidth
        self.border = len(ordering.border)
        inner = self.order[: self.inner]
        later = sparse.triu(links[inner][:, inner], 1, format="csr")
        ends = np.cumsum([0, *map(len, ordering.stages)])
        leaves = (later[first:end] for first, end in itertools.pairwise(ends))
        neighbours = [padded_rows(rows, rows.indices, -1) for rows in leaves]
        # The places of a stage's updates depend on the layout of all the later stages.
        self.stages = tuple(
            Stage(np.where(rows < 0, -1, rows - end), np.zeros(0), np.zeros(0))
            for rows, end in zip(neighbours, ends[1:], strict=True)
        )
        self.stages = tuple(map(self._with_updates, range(len(neighbours)), ends[1:]))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.order)

    @property
    def inner(self) -> int:
        """The number of rows before the border."""
        return self.size - self.border

    @property
    def lengths(self) -> list[int]:
        """How many entries each stage has; and the band, the border's rows, and its square."""
        stages = [stage.neighbours.size + stage.neighbours.shape[1] for stage in self.stages]
        return [*stages, self.band * (self.bandwidth + 1), self.inner * self.border, self.border**2]

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where the entries at these rows and columns, which must be in the pattern, are kept."""
        position = np.asarray(self.position, int)
        return self._places(position[rows], position[columns])

    def _places(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        first, second = np.minimum(one, other), np.maximum(one, other)
        *stages, band, sides, square = np.cumsum([0, *self.lengths[:-1]])
        in_band = band + (second - first) * self.band + first - (self.inner - self.band)
        in_sides = sides + (second - self.inner) * self.inner + first
        in_square = square + (second - self.inner) * self.border + first - self.inner
        places = np.select(
            [first >= self.inner, second >= self.inner], [in_square, in_sides], in_band
        )
        start = 0
        for stage, offset in zip(self.stages, stages, strict=True):
            count = stage.neighbours.shape[1]
            here = (first >= start) & (first < start + count) & (second < self.inner)
            leaf, neighbour = first[here] - start, second[here] - start - count
            # The first match is the real one, since padding comes last.
            matches = [first[here] == second[here], *(stage.neighbours[:, leaf] == neighbour)]
            places[here] = offset + np.argmax(matches, axis=0) * count + leaf
            start += count
        return places

    def _with_updates(self, number: int, end: int) -> Stage:
        neighbours = np.asarray(self.stages[number].neighbours)
        one, other = (neighbours[link] for link in np.tril_indices(len(neighbours)))
        places = self._places(one + end, other + end) - sum(self.lengths[: number + 1])
        updated = np.where((one < 0) | (other < 0), 0, places)
        degrees = np.sum(neighbours >= 0, axis=0)
        return Stage(*map(as_index, (np.maximum(neighbours, 0), updated, degrees)))


def padded_rows(matrix: sparse.csr_array, values: np.ndarray, filler: float) -> np.ndarray:
    """A value for each of a matrix's entries, in the shape (entry of its row, row)."""
    counts = np.diff(matrix.indptr)
    padded = np.full((len(counts), counts.max()), filler)
    padded[np.arange(counts.max()) < counts[:, None]] = values
    return padded.T
