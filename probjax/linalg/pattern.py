"""`Pattern`: where a `Precision` may have entries, and where in one vector it keeps each."""

import numpy as np
from scipy import sparse

from probjax.linalg.indexing import as_index
from probjax.linalg.leaves import Stage
from probjax.linalg.ordering import Ordering, links_of_leaves
from probjax.linalg.ragged import RaggedStage
from probjax.runtime.devices import current_place
from probjax.runtime.pytree import Pytree


class Pattern(Pytree):
    """The layout of a symmetric matrix's lower triangle, with its rows in a good order.

    The entries are, end to end: for each stage, its diagonal and then its links; the core; each
    row of the border, as far as the border's own square; and that square. The core is either a
    band's diagonals, from the main one outwards, or the square of those rows of the ordering's
    border whose links are kept sparse. The pattern's `border` does not count those.

    Args:
        links: The matrix's graph, from `ordering.links_of`.
        ordering: From `ordering.find_ordering`.
    """

    def __init__(self, links: sparse.csr_array, ordering: Ordering) -> None:
        self.order = as_index(ordering.order)
        self.position = as_index(np.argsort(self.order))
        self.band = len(ordering.band)
        self.bandwidth = ordering.bandwidth
        # It decides which factor a band has, so it stays the same wherever the pattern is used.
        self.is_cyclic = not current_place().is_cpu
        self.square = ordering.square
        self.border = len(ordering.border) - ordering.square
        leaves = links_of_leaves(links, ordering.stages, self.order[: self.inner])
        self.stages = tuple(_ragged(rows) if self.square else _padded(rows) for rows in leaves)
        # The places of a stage's updates depend on the layout of all the later stages.
        self.stages = tuple(map(self._with_updates, range(len(leaves))))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.order)

    @property
    def inner(self) -> int:
        """The number of rows before the border."""
        return self.size - self.border

    @property
    def core(self) -> int:
        """The number of rows between the stages and the border."""
        return self.band + self.square

    @property
    def lengths(self) -> list[int]:
        """How many entries each stage has; and the core, the border's rows, and its square."""
        core = self.band * (self.bandwidth + 1) + self.square**2
        stages = [stage.length for stage in self.stages]
        return [*stages, core, self.inner * self.border, self.border**2]

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where entries are kept. An entry and its mirror image have one place.

        Args:
            rows: The row of each entry, which must be in the pattern.
            columns: The column of each.
        """
        position = np.asarray(self.position, int)
        return self._places(position[rows], position[columns])

    def _places(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        first, second = np.minimum(one, other), np.maximum(one, other)
        *stages, core, sides, corner = np.cumsum([0, *self.lengths[:-1]])
        before = self.inner - self.core
        line = second - before if self.square else second - first
        places = np.asarray(line * self.core + first + (core - before))
        is_inner = second < self.inner
        line, column = second[~is_inner] - self.inner, first[~is_inner]
        in_sides = sides + line * self.inner + column
        in_corner = corner + line * self.border + column - self.inner
        places[~is_inner] = np.where(column < self.inner, in_sides, in_corner)
        start = 0
        for stage, offset in zip(self.stages, stages, strict=True):
            end = start + stage.size
            here = is_inner & (first >= start) & (first < end)
            places[here] = offset + first[here] - start
            here &= first != second
            if here.any():
                links = stage.link_places(first[here] - start, second[here] - end)
                places[here] = offset + stage.size + links
            start = end
        return places

    def _with_updates(self, number: int) -> Stage | RaggedStage:
        stage = self.stages[number]
        rows = np.asarray(stage.neighbours, int) + sum(s.size for s in self.stages[: number + 1])
        before = sum(self.lengths[: number + 1])
        if isinstance(stage, RaggedStage):
            updated = self._places(rows[stage.one], rows[stage.other]) - before
            diagonal = self._places(rows, rows) - before
            return stage._replace(updated=as_index(updated), diagonal=as_index(diagonal))
        one, other = np.tril_indices(len(rows))
        is_real = one[:, None] < np.asarray(stage.degrees)
        updated = np.zeros(is_real.shape, int)
        updated[is_real] = self._places(rows[one][is_real], rows[other][is_real]) - before
        return stage._replace(updated=as_index(updated))


def padded_rows(matrix: sparse.csr_array, values: np.ndarray, filler: float) -> np.ndarray:
    """A value for each of a matrix's entries, in the shape (entry of its row, row)."""
    counts = np.diff(matrix.indptr)
    padded = np.full((len(counts), counts.max()), filler)
    padded[np.arange(counts.max()) < counts[:, None]] = values
    return padded.T


def _padded(links: sparse.csr_array) -> Stage:
    """The stage with these links to later rows, as yet without its updates."""
    neighbours = padded_rows(links, links.indices, 0)
    return Stage(*map(as_index, (neighbours, np.zeros(0), np.diff(links.indptr))))


def _ragged(links: sparse.csr_array) -> RaggedStage:
    """The stage with these links to later rows, as yet without its updates."""
    degrees = np.diff(links.indptr)
    leaves = np.repeat(np.arange(len(degrees)), degrees)
    # In this order the pairs update one row of the square after another, which stays in the cache.
    by_neighbour = np.argsort(links.indices, kind="stable")
    first_links = links.indptr[leaves[by_neighbour]]
    earlier = by_neighbour - first_links
    first_pairs = np.cumsum(earlier) - earlier
    one = np.repeat(by_neighbour, earlier)
    other = np.arange(len(one)) + np.repeat(first_links - first_pairs, earlier)
    blank = np.zeros(0)
    return RaggedStage(*map(as_index, (degrees, leaves, links.indices, one, other, blank, blank)))
