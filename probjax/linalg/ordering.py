"""Choose the order in which to eliminate a sparse symmetric matrix's rows, by counted work.

Rows go in three parts. *Leaves* come first, in stages: no two of a stage are linked, and each
one's neighbours are linked already, so nothing fills in (Rose's simplicial vertices, 1970).
They cover independent blocks and nested factors. What is left is a *band*, in the reverse
Cuthill-McKee order. Rows that are linked to very many others go last, in a dense *border*.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from probjax.linalg.border import MOST_WITHOUT_LAPACK

_MOST_STAGES = 6  # Each is compiled on its own.
_MOST_LINKS = 8  # Of a leaf.
_LEAST_STAGE = 0.1  # The share of the remaining rows that a stage must remove.
_BORDER_GROWTH = 1.3  # Each border that is tried is at least this many times the last.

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
    stages: tuple[np.ndarray, ...]
    band: np.ndarray
    border: np.ndarray
    bandwidth: int
    work: float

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
        if _border_work(len(kinds), count) > best.work:
            break
        if count > _BORDER_GROWTH * tried or count == len(kinds):
            best = min(best, _with_border(links, in_border), key=lambda one: one.work)
            tried = count
    return best


def _with_border(links: sparse.csr_array, in_border: np.ndarray) -> Ordering:
    border, left = np.flatnonzero(in_border), np.flatnonzero(~in_border)
    columns = len(border) + 1  # Elimination carries the border along, and one vector.
    work = _border_work(len(in_border), len(border))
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
    width = 0
    if len(left):
        order, width = _narrowest(graph)
        left = left[order]
        work += _WORK_A_PART
        work += len(left) * (_WORK_A_BAND_ROW + _WORK_A_BAND_ENTRY * width * (width + columns))
    return Ordering(tuple(stages), left, border, width, work)


def _border_work(size: int, border: int) -> float:
    a_row = _WORK_A_BORDER_ENTRY * border + WORK_A_PRODUCT * float(border) ** 2
    corner = _WORK_A_CUBE * float(border) ** 3 + _WORK_OF_LAPACK
    if border <= MOST_WITHOUT_LAPACK:
        corner = _WORK_A_PART + _WORK_A_LOOPED_CUBE * border**3
    return (size - border) * a_row + corner if border else 0.0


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
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    place, entries = np.argsort(order), graph.tocoo()
    return order, int(np.abs(place[entries.row] - place[entries.col]).max(initial=1))
