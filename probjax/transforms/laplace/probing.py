"""Find the entries of a sparse symmetric matrix from a few of its products with vectors.

A product is exactly zero in a row that meets none of the probed columns. If the row meets just
one, three differently weighted products say which. Once a row is known so is its column, which
later probes leave out: that is how a few dense rows are read without being probed.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probjax.transforms.laplace.sparsity import MOST_COUPLED, Sparsity, TooCoupled

_MOST_ENTRIES = 20_000_000
_BUCKETS = (1, 7, 53)  # Primes, so that columns a regular stride apart fall in different buckets.

Products = Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # Rows, columns and values.


def strands_of(shapes: Iterable[tuple[int, ...]]) -> np.ndarray:
    """A label for each element of some joined arrays, shared along each array's longest axis."""
    labels, first = [], 0
    for shape in (shape or (1,) for shape in shapes):
        across = list(shape)
        across[np.argmax(across)] = 1
        labels.append(first + np.broadcast_to(np.arange(math.prod(across)).reshape(across), shape))
        first += math.prod(across)
    return np.concatenate([np.ravel(label) for label in labels])


def find_entries(products: Products, strands: np.ndarray) -> Entries:
    """The entries that are not zero, on and above the diagonal.

    `strands` only guide the search: it is quickest if a row meets few columns of each.
    """
    unread, found, level, singly = np.ones(len(strands), bool), [], 0, 0
    while unread.any():
        counts = np.bincount(strands[unread])[strands[unread]]
        columns, before = np.flatnonzero(unread), unread.sum()
        short = counts <= (3 * _BUCKETS[level] if level < len(_BUCKETS) else counts.min())
        if short.any():
            singly += short.sum()
            if singly > MOST_COUPLED:
                raise TooCoupled.dense(singly)
            found.append(_read_singly(products, columns[short], unread))
            unread[columns[short]], level = False, 0
        else:
            entries, read = _read_in_buckets(products, strands, unread, _BUCKETS[level])
            found.append(entries)
            unread &= ~read
            level += int(unread.sum() > 0.75 * before)
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    return rows, columns, values


def _read_singly(products: Products, columns: np.ndarray, unread: np.ndarray) -> Entries:
    units = (np.eye(1, len(unread), column)[0] for column in columns)
    unread, rows, values, count = unread.copy(), [], [], 0
    for column, product in zip(columns, products(units), strict=True):
        rows.append(np.flatnonzero(unread & (product != 0)))
        values.append(product[rows[-1]])
        unread[column], count = False, count + len(rows[-1])
        if count > _MOST_ENTRIES:
            raise TooCoupled.dense(len(unread))
    ends = np.concatenate(rows), np.repeat(columns, [len(row) for row in rows])
    return np.minimum(*ends), np.maximum(*ends), np.concatenate(values)


def _read_in_buckets(
    products: Products, strands: np.ndarray, unread: np.ndarray, count: int
) -> tuple[Entries, np.ndarray]:
    """The entries of the rows that meet no bucket of columns twice, and which rows those are."""
    size = len(strands)
    weight, tag = np.random.default_rng(count).uniform(1, 2, (2, size))
    buckets = np.full(size, -1)
    for strand in np.unique(strands[unread]):
        members = np.flatnonzero(unread & (strands == strand))
        buckets[members] = strand * count + np.arange(len(members)) % count
    labels, weightings = (
        np.unique(buckets[unread]),
        (weight, weight * np.arange(size), weight * tag),
    )
    results = products(w * (buckets == label) for label in labels for w in weightings)
    read, found = unread.copy(), []
    for label, plain, indexed, tagged in zip(labels, results, results, results, strict=False):
        rows = np.flatnonzero(read & ((plain != 0) | (tagged != 0)))
        with np.errstate(all="ignore"):
            guess = np.nan_to_num(indexed[rows] / plain[rows]).round().clip(0, size - 1).astype(int)
            single = np.abs(tagged[rows] / plain[rows] - tag[guess]) < 1e-10
        read[rows] = single & (buckets[guess] == label)
        found.append((rows, guess, plain[rows] / weight[guess]))
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    kept = read[rows] & (~read[columns] | (rows <= columns))
    return (np.minimum(rows, columns)[kept], np.maximum(rows, columns)[kept], values[kept]), read


class Colouring(NamedTuple):
    """A colour for each column, such that one product for each colour shows every entry."""

    labels: np.ndarray
    places: tuple[np.ndarray, np.ndarray]
    """Of each entry among those products: the colour, and the row."""

    @property
    def colours(self) -> int:
        return int(self.labels.max()) + 1

    def probes(self) -> Iterator[np.ndarray]:
        """The vectors to multiply by."""
        return (self.labels == label for label in range(self.colours))


def star_colouring(sparsity: Sparsity, strands: np.ndarray) -> Colouring:
    """Each entry is read in the sparser of its two rows (Coleman and Moré 1984)."""
    degree = np.diff(sparsity.graph.indptr)
    typical = np.bincount(strands, degree)[strands] / np.bincount(strands)[strands]
    rank = np.argsort(np.lexsort((degree, typical)))
    rows, columns = sparsity.rows, sparsity.columns
    labels = _colour(sparsity.graph, rank)
    probed = np.where(rank[rows] <= rank[columns], rows, columns)
    return Colouring(labels, (labels[rows + columns - probed], probed))


def _colour(pattern: sparse.csr_array, rank: np.ndarray) -> np.ndarray:
    """An entry is read in the row of lower `rank`, where its column needs a label of its own."""
    size, entries = len(rank), pattern.tocoo()
    if pattern.nnz == size:
        return np.zeros(size, int)
    wanted = rank[entries.row] <= rank[entries.col]
    rows, columns = entries.row[wanted], entries.col[wanted]
    if size <= MOST_COUPLED and np.diff(pattern.indptr)[rows].sum() > 100 * size**2:
        return np.arange(size)  # Nearly dense, so there is nothing to save.
    clashes = sparse.csr_array((entries.data[wanted], (columns, rows)), pattern.shape) @ pattern
    clashes = (clashes + clashes.T).tocsr()
    starts, labels = clashes.indptr.tolist(), np.full(size, -1)
    for column in np.argsort(-rank).tolist():
        taken = set(labels[clashes.indices[starts[column] : starts[column + 1]]].tolist())
        labels[column] = next(itertools.filterfalse(taken.__contains__, itertools.count()))
    return labels
