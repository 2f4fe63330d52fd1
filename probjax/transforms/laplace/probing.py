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
_PRODUCTS_A_BUCKET = 3
_SLOW_PROGRESS = 0.75  # If a round leaves this share of the columns unread, more buckets are tried.
_SAME_TAG = 1e-10  # Two weights that differ by less are those of the same column.
_MOST_CLASHES = 100  # Times the size squared: the most work that a colouring may take.

Products = Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # Rows, columns and values.


def fibres_of(shapes: Iterable[tuple[int, ...]]) -> np.ndarray:
    """Number the fibres of some arrays, and give each element's number, flat and joined.

    A fibre is a line of elements along an array's longest axis, such as all the groups' slopes.
    """
    labels = []
    first = 0
    for shape in (shape or (1,) for shape in shapes):
        across = list(shape)
        across[np.argmax(across)] = 1
        labels.append(first + np.broadcast_to(np.arange(math.prod(across)).reshape(across), shape))
        first += math.prod(across)
    return np.concatenate([np.ravel(label) for label in labels])


def find_entries(products: Products, fibres: np.ndarray) -> Entries:
    """The entries that are not zero, on and above the diagonal.

    `fibres` only guide the search: it is quickest if a row meets few columns of each.
    """
    unread = np.ones(len(fibres), bool)
    found = []
    level = 0  # Which of `_BUCKETS` is tried next.
    read_singly = 0
    while unread.any():
        columns = np.flatnonzero(unread)
        lengths = np.bincount(fibres[unread])[fibres[unread]]
        # A fibre is read column by column if buckets would take as many products, or have failed.
        has_buckets = level < len(_BUCKETS)
        short = lengths <= (_PRODUCTS_A_BUCKET * _BUCKETS[level] if has_buckets else lengths.min())
        if short.any():
            read_singly += short.sum()
            if read_singly > MOST_COUPLED:
                raise TooCoupled.dense(read_singly)
            found.append(_read_singly(products, columns[short], unread))
            unread[columns[short]] = False
            level = 0
        else:
            entries, read = _read_in_buckets(products, fibres, unread, _BUCKETS[level])
            found.append(entries)
            unread &= ~read
            level += int(unread.sum() > _SLOW_PROGRESS * len(columns))
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    return rows, columns, values


def _read_singly(products: Products, columns: np.ndarray, unread: np.ndarray) -> Entries:
    """The entries of these columns, from one product each."""
    units = (np.eye(1, len(unread), column)[0] for column in columns)
    unread = unread.copy()
    rows, values = [], []
    count = 0
    for column, product in zip(columns, products(units), strict=True):
        rows.append(np.flatnonzero(unread & (product != 0)))
        values.append(product[rows[-1]])
        unread[column] = False
        count += len(rows[-1])
        if count > _MOST_ENTRIES:
            raise TooCoupled.dense(len(unread))
    ends = np.concatenate(rows), np.repeat(columns, [len(row) for row in rows])
    return np.minimum(*ends), np.maximum(*ends), np.concatenate(values)


def _read_in_buckets(
    products: Products, fibres: np.ndarray, unread: np.ndarray, count: int
) -> tuple[Entries, np.ndarray]:
    """The entries of the rows that meet no bucket of columns twice, and which rows those are."""
    size = len(fibres)
    weight, tag = np.random.default_rng(count).uniform(1, 2, (2, size))
    buckets = np.full(size, -1)
    for fibre in np.unique(fibres[unread]):
        members = np.flatnonzero(unread & (fibres == fibre))
        buckets[members] = fibre * count + np.arange(len(members)) % count
    labels = np.unique(buckets[unread])
    # If a row meets one column, the second product over the first is that column's number. The
    # third over the first is then its random tag, which confirms it.
    weightings = (weight, weight * np.arange(size), weight * tag)
    results = products(w * (buckets == label) for label in labels for w in weightings)
    read = unread.copy()
    found = []
    for label, plain, indexed, tagged in zip(labels, results, results, results, strict=False):
        rows = np.flatnonzero(read & ((plain != 0) | (tagged != 0)))
        with np.errstate(all="ignore"):
            guess = np.nan_to_num(indexed[rows] / plain[rows]).round().clip(0, size - 1).astype(int)
            single = np.abs(tagged[rows] / plain[rows] - tag[guess]) < _SAME_TAG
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


def star_colouring(sparsity: Sparsity, fibres: np.ndarray) -> Colouring:
    """Each entry is read in the sparser of its two rows (Coleman and Moré 1984)."""
    degree = np.diff(sparsity.graph.indptr)
    typical = np.bincount(fibres, degree)[fibres] / np.bincount(fibres)[fibres]
    rank = np.argsort(np.lexsort((degree, typical)))
    rows, columns = sparsity.rows, sparsity.columns
    labels = _colour(sparsity.graph, rank)
    probed = np.where(rank[rows] <= rank[columns], rows, columns)
    return Colouring(labels, (labels[rows + columns - probed], probed))


def _colour(pattern: sparse.csr_array, rank: np.ndarray) -> np.ndarray:
    """An entry is read in the row of lower `rank`, where its column needs a label of its own."""
    size = len(rank)
    entries = pattern.tocoo()
    if pattern.nnz == size:
        return np.zeros(size, int)
    wanted = rank[entries.row] <= rank[entries.col]
    rows, columns = entries.row[wanted], entries.col[wanted]
    if size <= MOST_COUPLED and np.diff(pattern.indptr)[rows].sum() > _MOST_CLASHES * size**2:
        return np.arange(size)  # Nearly dense, so there is nothing to save.
    clashes = sparse.csr_array((entries.data[wanted], (columns, rows)), pattern.shape) @ pattern
    clashes = (clashes + clashes.T).tocsr()
    starts = clashes.indptr.tolist()
    labels = np.full(size, -1)
    for column in np.argsort(-rank).tolist():
        taken = set(labels[clashes.indices[starts[column] : starts[column + 1]]].tolist())
        labels[column] = next(itertools.filterfalse(taken.__contains__, itertools.count()))
    return labels
