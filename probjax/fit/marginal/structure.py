"""A sparse symmetric matrix as small independent blocks and a dense border, and its algebra.

With the blocks first, the matrix is [[A, C], [Cᵀ, D]]. Its determinant is that of A times that of
S = D - CᵀA⁻¹C, and its inverse is A⁻¹ + E S⁻¹Eᵀ with E = [-A⁻¹C; I]. Independent groups have no
border; with crossed factors all but the largest lie in it, as do the coefficients under REML; a
chain is cut into blocks by a border of every so many links.
"""

import functools

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from probjax.fit.marginal.probing import MOST_COUPLED, TooCoupled, colour

_BLOCK_LIMITS = (8, 32, 128)
_SMALL = 64  # Up to this size, dense algebra is quicker than any saving.
_CHUNK = 2_000_000  # Elements of a dense product held at once.


class Structure:
    """Where a matrix may have entries: on the diagonal, and at the given places and their mirrors.

    The attributes `rows` and `columns` list each such place once, as positions in `order`, which
    has the blocks first. The entry is found at `probed` in the product with its `colours`' probe.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, strands: np.ndarray) -> None:
        size = self.size = len(strands)
        pattern = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
        pattern = (pattern + pattern.T + sparse.eye_array(size, dtype=bool)).tocsr()
        degree = np.diff(pattern.indptr)
        typical = np.bincount(strands, degree)[strands] / np.bincount(strands)[strands]
        rank = np.argsort(np.lexsort((degree, typical)))
        self.components = connected_components(pattern, directed=False)[1]
        block = _partition(pattern, self.components, rank)
        width = np.where(block < 0, size + 1, np.bincount(block + 1)[block + 1])
        self.order = np.lexsort((block, width))
        self.inner = int(np.sum(block >= 0))
        upper = sparse.triu(pattern[self.order][:, self.order], format="csr").tocoo()
        self.rows, self.columns = upper.row.astype(int), upper.col.astype(int)
        self.diagonal = np.flatnonzero(self.rows == self.columns)

        first, second = self.order[self.rows], self.order[self.columns]
        self.probed = np.where(rank[first] <= rank[second], first, second)
        self.labels = colour(pattern, rank)
        self.colours = self.labels[first + second - self.probed]

        # A block's elements are stored row by row, block after block, as in a CSR matrix.
        widths = width[self.order[: self.inner]]
        self.widths = dict(zip(*np.unique(widths, return_counts=True), strict=True))
        self.starts = np.concatenate([[0], np.cumsum(widths)])
        corner = (
            np.arange(self.inner) - (np.arange(self.inner) - widths.searchsorted(widths)) % widths
        )
        self.offsets = self.starts[:-1] - corner  # Element (i, j) is at offsets[i] + j.
        self.block_columns = np.arange(self.starts[-1]) - np.repeat(self.offsets, widths)
        self.in_blocks = np.flatnonzero(self.columns < self.inner)
        self.in_corner = np.flatnonzero(self.rows >= self.inner)
        self.in_border = np.flatnonzero((self.rows < self.inner) & (self.columns >= self.inner))

    def times(self, entries: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The product of the matrix that has these entries with a vector."""
        rows, columns, vector = self.rows, self.columns, vector[self.order]
        product = np.empty(self.size)
        product[self.order] = (
            np.bincount(rows, entries * vector[columns])
            + np.bincount(columns, entries * vector[rows])
            - entries[self.diagonal] * vector
        )
        return product


def _partition(pattern: sparse.csr_array, components: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """The block of each coordinate, or -1 for the border."""
    if len(rank) <= _SMALL:
        return np.full(len(rank), -1)
    if np.bincount(components).max() <= _BLOCK_LIMITS[1]:
        return components
    earlier = sparse.tril(pattern[np.argsort(rank)][:, np.argsort(rank)], -1, format="csr")
    best = np.full(len(rank), -1)
    for limit in _BLOCK_LIMITS:  # Larger blocks must earn their cost by halving the border.
        blocks = _grow_blocks(earlier, limit)
        if np.sum(blocks < 0) < np.sum(best < 0) / 2 or limit == _BLOCK_LIMITS[0]:
            best = blocks
        if np.sum(best < 0) <= _SMALL:
            break
    if np.sum(best < 0) > MOST_COUPLED:
        raise TooCoupled(np.sum(best < 0))
    return best[rank]


def _grow_blocks(earlier: sparse.csr_array, limit: int) -> np.ndarray:
    """Join each coordinate to the blocks of its earlier neighbours, unless that exceeds `limit`."""
    starts, block = earlier.indptr.tolist(), np.full(earlier.shape[0], -1)
    members: dict[int, list[int]] = {-1: []}
    for i in range(len(block)):
        touched = set(block[earlier.indices[starts[i] : starts[i + 1]]].tolist()) - {-1}
        if sum(len(members[label]) for label in touched) < limit:
            members[i] = [i, *(j for label in touched for j in members.pop(label))]
            block[members[i]] = i
    return block


def _log_determinant(roots: np.ndarray) -> float:
    pivots = np.diagonal(roots, axis1=-2, axis2=-1) ** 2
    if not np.all(pivots > 1e-13):
        raise np.linalg.LinAlgError("The matrix is singular, but for rounding.")
    return np.log(pivots).sum()


class Factor:
    """A matrix with these entries, factorised. Raises LinAlgError unless it is positive definite.

    It is scaled to a unit diagonal, to which `damping` is added.
    """

    def __init__(self, structure: Structure, entries: np.ndarray, damping: float = 0.0) -> None:
        s, inner, border = structure, structure.inner, structure.size - structure.inner
        self.structure, self.damping = structure, damping
        self.scale = np.sqrt(np.abs(entries[s.diagonal]))
        self.scale[self.scale == 0] = 1.0
        entries = entries / self.scale[s.rows] / self.scale[s.columns]
        entries[s.diagonal] += damping
        self.log_determinant = 2 * np.log(self.scale).sum()

        schur, at = np.zeros((border, border)), s.in_corner
        schur[s.columns[at] - inner, s.rows[at] - inner] = entries[at]
        self.inverse_blocks, self.carried = self._invert_blocks(entries), None
        if inner and border:
            at = s.in_border
            places = (s.rows[at], s.columns[at] - inner)
            coupling = sparse.csr_array((entries[at], places), (inner, border))
            self.carried = self.inverse_blocks @ coupling
            schur -= (coupling.T @ self.carried).toarray()
        self.root = np.linalg.cholesky(schur)
        self.log_determinant += _log_determinant(self.root)

    def _invert_blocks(self, entries: np.ndarray) -> sparse.csr_array | None:
        s, first = self.structure, 0
        if not s.inner:
            return None
        data, rows, columns = np.zeros(s.starts[-1]), s.rows[s.in_blocks], s.columns[s.in_blocks]
        data[s.offsets[rows] + columns] = data[s.offsets[columns] + rows] = entries[s.in_blocks]
        for width, count in s.widths.items():
            blocks = data[first : first + count * width].reshape(-1, width, width)
            self.log_determinant += _log_determinant(np.linalg.cholesky(blocks))
            blocks[...], first = np.linalg.inv(blocks), first + blocks.size
        return sparse.csr_array((data, s.block_columns, s.starts), (s.inner, s.inner))

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """The inverse times a vector."""
        s, solution = self.structure, np.empty(len(vector))
        head, tail = np.split(vector[s.order] / self.scale, [s.inner])
        if self.carried is not None:
            tail = tail - head @ self.carried
        if len(tail):
            tail = linalg.cho_solve((self.root.T, False), tail, check_finite=False)
        if s.inner:
            head = self.inverse_blocks @ head - (0 if self.carried is None else self.carried @ tail)
        solution[s.order] = np.concatenate([head, tail]) / self.scale
        return solution

    @functools.cached_property
    def inverse_entries(self) -> np.ndarray:
        """The inverse, at the places where the matrix has entries."""
        s, inverse = self.structure, np.zeros(len(self.structure.rows))
        if self.inverse_blocks is None:
            inverse = self._inverse_schur[s.rows, s.columns]
        else:
            if len(self.root):
                inverse = self._sandwich(self._spread(), s.rows, s.columns)
            at = s.in_blocks
            inverse[at] += self.inverse_blocks.data[s.offsets[s.rows[at]] + s.columns[at]]
        return inverse / self.scale[s.rows] / self.scale[s.columns]

    def variances(self, jacobian: sparse.csr_array) -> np.ndarray:
        """The diagonal of J H⁻¹ Jᵀ."""
        s, rows = self.structure, np.arange(jacobian.shape[0])
        scaled = (jacobian[:, s.order] / self.scale).tocsr()
        result = np.zeros(len(rows))
        if len(self.root):
            result += self._sandwich(scaled @ self._spread(), rows, rows)
        if s.inner:
            head = scaled[:, : s.inner]
            result += ((head @ self.inverse_blocks) * head).sum(axis=1)
        return result

    def _spread(self) -> sparse.csr_array:
        unit = sparse.eye_array(len(self.root), format="csr")
        return unit if self.carried is None else sparse.vstack([-self.carried, unit], format="csr")

    @functools.cached_property
    def _inverse_schur(self) -> np.ndarray:
        upper = linalg.lapack.dpotri(self.root.T)[0]
        return np.ascontiguousarray(upper + np.triu(upper, 1).T)

    def _sandwich(
        self, matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Some entries of M S⁻¹ Mᵀ, whose `rows` are in order, without forming it."""
        result, height = np.zeros(len(rows)), _CHUNK // len(self.root)
        for top in range(0, matrix.shape[0], height):
            first, last = rows.searchsorted([top, top + height])
            left = matrix[top : top + height] @ self._inverse_schur
            right = matrix[columns[first:last]].tocoo()
            terms = right.data * left[rows[first:last][right.row] - top, right.col]
            result[first:last] = np.bincount(right.row, terms, last - first)
        return result
