"""Choose the order in which to eliminate a sparse symmetric matrix's rows, by counted work.

Rows go in three parts. *Leaves* come first, in stages: no two of a stage are linked, and each
one's neighbours are linked already, so nothing fills in (Rose's simplicial vertices, 1970).
They cover independent blocks and nested factors. What is left is a *band*, in the reverse
Cuthill-McKee order. Rows that are linked to very many others go last, in a dense *border*.
Where each leaf meets only a few of a large border's rows, as in crossed effects, only those links
are kept.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from probjax.linalg.blocks import LEAST_WIDTH
from probjax.linalg.square import MOST_WITHOUT_LAPACK

_MOST_STAGES = 6  # Each is compiled on its own.
_MOST_LINKS = 8  # Of a leaf.
_LEAST_STAGE = 0.1  # The share of the remaining rows that a stage must remove.
_BORDER_GROWTH = 1.3  # Each border that is tried is at least this many times the last.
_LEAST_SQUARE = 32  # Links to fewer rows than this are not worth keeping sparse.
_MOST_SPARSE = 0.3  # Nor are those to a row that meets more than this share of the leaves.
_MOST_PAIRS = 2**24  # Of sparse links, unless dense ones would take as much memory.

# The work of a factorisation and its gradient, in the units of `Program.work`. Measured on a CPU.
_WORK_A_PART = 500  # A stage, a band or a border, however small.
WORK_A_SCATTERED_ENTRY = 5.0
_WORK_A_BAND_ROW = 30.0
_WORK_A_BAND_ENTRY = 1.0
_WORK_A_BORDER_ENTRY = 4.0
WORK_A_PRODUCT = 0.2  # One multiplication in a matrix product.
_WORK_A_CUBE = 0.5  # Of the border's size.
_WORK_A_LOOPED_CUBE = 2.0
_WORK_OF_LAPACK = 25_000


class Ordering(NamedTuple):
    """The rows of each part, and the work of a factorisation and its gradient."""

    stages: tuple[np.ndarray, ...]
    band: np.ndarray
    border: np.ndarray
    bandwidth: int
    work: float
    square: int = 0  # How many of the border's first rows have their links kept sparse.

    @property
    def order(self) -> np.ndarray:
        return np.concatenate([*self.stages, self.band, self.border])


def links_of(rows: np.ndarray, columns: np.ndarray, size: int) -> sparse.csr_array:
    """The graph of a symmetric matrix that has entries at these places."""
    apart = rows != columns
    ends = (rows[apart], columns[apart])
    half = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (size, size))
    return (half + half.T).astype(np.int32)


def find_ordering(links: sparse.csr_array, kinds: np.ndarray, dense: np.ndarray) -> Ordering:
    """The cheapest of a few orderings, whose borders hold the most linked `kinds` of rows.

    Args:
        links: From `links_of`.
        kinds: A label for each row. Rows of one kind go into the border together.
        dense: True for each row that must be in the border.
    """
    kinds = np.unique(kinds, return_inverse=True)[1]
    degree = np.bincount(kinds, np.diff(links.indptr)) / np.bincount(kinds)
    best = _with_border(links, dense)
    in_border, tried = dense, dense.sum()
    for kind in np.argsort(-degree, kind="stable"):
        in_border = in_border | (kinds == kind)
        count = in_border.sum()
        if _square_work(count) > best.work:
            break
        if count > _BORDER_GROWTH * tried or count == len(kinds):
            best = min(best, _with_border(links, in_border), key=lambda one: one.work)
            tried = count
    return best


def links_of_leaves(
    links: sparse.csr_array, stages: Sequence[np.ndarray], rows: np.ndarray
) -> list[sparse.csr_array]:
    """Each stage's links to the later rows, when its turn comes: those given, and the fill-in.

    Args:
        links: From `links_of`.
        stages: The rows of each stage.
        rows: Those of all the stages in order, and then the later ones that are wanted.
    """
    count = sum(map(len, stages))
    left = sparse.triu(links[rows[:count]][:, rows], 1, format="csr").astype(bool)
    found = []
    for size in map(len, stages):
        own, left = left[:size, size:], left[size:, size:]
        found.append(own.sorted_indices())
        left += sparse.triu(own[:, : left.shape[0]].T @ own, 1, format="csr")
    return found


def _with_border(links: sparse.csr_array, in_border: np.ndarray) -> Ordering:
    border, left = np.flatnonzero(in_border), np.flatnonzero(~in_border)
    columns = len(border) + 1  # Elimination carries the border along, and one vector.
    work = _border_work(len(left), len(border))
    graph = links[left][:, left]
    stages: list[np.ndarray] = []
    while len(left) and len(stages) < _MOST_STAGES:
        leaves = _leaves(graph)
        if leaves.mean() < _LEAST_STAGE:
            break
        most = np.diff(graph.indptr)[leaves].max()
        entries = leaves.sum() * (1 + most * (most + 1) / 2 + most * columns)
        work += _WORK_A_PART + WORK_A_SCATTERED_ENTRY * entries
        stages.append(left[leaves])
        left, graph = left[~leaves], graph[~leaves][:, ~leaves]
    if len(left):
        order, width = _narrowest(graph)
        work += _band_work(len(left), width, columns)
        return Ordering(tuple(stages), left[order], border, width, work)
    return _with_sparse_links(links, Ordering(tuple(stages), left, border, 0, work))


def _with_sparse_links(links: sparse.csr_array, ordering: Ordering) -> Ordering:
    """An ordering with no band, with most links to its border kept sparse if that is cheaper."""
    if not ordering.stages:
        return ordering
    leaves = np.concatenate(ordering.stages)
    is_sparse = np.diff(links[ordering.border][:, leaves].indptr) < _MOST_SPARSE * len(leaves)
    square, dense = ordering.border[is_sparse], ordering.border[~is_sparse]
    if len(square) < _LEAST_SQUARE:
        return ordering
    stages = links_of_leaves(links, ordering.stages, np.concatenate([leaves, square]))
    degrees = np.concatenate([np.diff(stage.indptr) for stage in stages]).astype(float)
    pairs = degrees @ (degrees + 1) / 2
    if pairs > max(_MOST_PAIRS, len(leaves) * len(square)):
        return ordering
    entries = len(leaves) + pairs + degrees.sum() * (len(dense) + 1)
    work = _WORK_A_PART * len(stages) + WORK_A_SCATTERED_ENTRY * entries
    work += _square_work(len(square)) + WORK_A_PRODUCT * len(square) ** 2 * len(dense)
    work += _border_work(len(leaves) + len(square), len(dense))
    if work >= ordering.work:
        return ordering
    return ordering._replace(border=np.concatenate([square, dense]), work=work, square=len(square))


def _band_work(size: int, width: int, columns: int) -> float:
    a_row = _WORK_A_BAND_ROW + _WORK_A_BAND_ENTRY * width * (width + columns)
    if width < LEAST_WIDTH:
        return _WORK_A_PART + size * a_row
    # The rows that fill up the last block cost as much as any.
    return _WORK_OF_LAPACK + math.ceil(size / width) * width * a_row


def _border_work(inner: int, border: int) -> float:
    a_row = _WORK_A_BORDER_ENTRY * border + WORK_A_PRODUCT * float(border) ** 2
    return inner * a_row + _square_work(border) if border else 0.0


def _square_work(size: int) -> float:
    if size <= MOST_WITHOUT_LAPACK:
        return _WORK_A_PART + _WORK_A_LOOPED_CUBE * size**3
    return _WORK_OF_LAPACK + _WORK_A_CUBE * float(size) ** 3


def _leaves(graph: sparse.csr_array) -> np.ndarray:
    """Rows whose neighbours are all linked, but for any that has an earlier one as a neighbour."""
    degree = np.diff(graph.indptr)
    leaves = degree <= _MOST_LINKS
    few = np.flatnonzero(leaves & (degree > 1))
    for first in range(_MOST_LINKS):
        for second in range(first):
            few = few[leaves[few] & (degree[few] > first)]
            if len(few):
                ends = (graph.indices[graph.indptr[few] + link] for link in (first, second))
                leaves[few] = graph[tuple(ends)] > 0
    return leaves & (sparse.tril(graph, format="csr") @ leaves.astype(np.int32) == 0)


def _narrowest(graph: sparse.csr_array) -> tuple[np.ndarray, int]:
    """An order and its bandwidth. The given order may beat Cuthill and McKee's, as on a grid."""
    entries = graph.tocoo()

    def bandwidth(order: np.ndarray) -> int:
        place = np.argsort(order)
        return int(np.abs(place[entries.row] - place[entries.col]).max(initial=1))

    orders = (reverse_cuthill_mckee(graph, symmetric_mode=True), np.arange(graph.shape[0]))
    return min(((order, bandwidth(order)) for order in orders), key=lambda one: one[1])
