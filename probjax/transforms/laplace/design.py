"""AᵀWA in compiled code, for a design A that depends on the free parameters and any weights W.

The effects that many rows read are the columns of a dense matrix, and go through matrix products.
Each row keeps its few other entries in a list (the ELLPACK format), whose pairs are scattered.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from probjax.linalg.indexing import Index, add_at, as_index, take
from probjax.linalg.ordering import WORK_A_PRODUCT, WORK_A_SCATTERED_ENTRY
from probjax.linalg.pattern import padded_rows
from probjax.program.polynomial import require_room
from probjax.transforms.laplace.sparsity import Sparsity
from probjax.transforms.quadratic import Rows

# An effect is dense if more than such a share of the rows read it. The cheapest is chosen.
_SHARES = (1.0, 1 / 2, 1 / 8, 1 / 64, 0.0)


class Varying(NamedTuple):
    """A matrix: data times a monomial, entry by entry or column by column, and further summands."""

    data: np.ndarray
    monomials: Index
    more_places: Index
    more_data: np.ndarray
    more_monomials: Index

    def at(self, values: Array) -> Array:
        """The matrix, given the monomials' values."""
        matrix = self.data * take(values, self.monomials)
        if not len(self.more_places):
            return matrix
        more = self.more_data * take(values, self.more_monomials)
        return add_at(jnp.ravel(matrix), self.more_places, more).reshape(self.data.shape)


class Design(NamedTuple):
    """A's two parts, and where their products go among H's entries."""

    listed: Varying  # (entry of its row, row)
    dense: Varying  # (row, column)
    pair_places: Index  # (pair of a row's entries, row)
    listed_effects: Index  # (entry of its row, row), numbered among those that are listed.
    side_places: Index  # (listed effect, column)
    square_places: Index  # (column, column)


def add_weighted_square(entries: Array, design: Design, monomials: Array, weights: Array) -> Array:
    """The `entries`, plus those of AᵀWA."""
    depth = len(design.listed_effects)
    width = len(design.square_places)
    listed = design.listed.at(monomials)
    dense = design.dense.at(monomials)
    if depth:
        one, other = np.tril_indices(depth)
        pairs = listed[one] * listed[other] * weights
        entries = add_at(entries, design.pair_places.ravel(), pairs.ravel())
    if width:
        weighted = weights[:, None] * dense
        entries = add_at(entries, design.square_places.ravel(), jnp.ravel(dense.T @ weighted))
    if depth and width:
        sides = jnp.zeros(design.side_places.shape)
        for effects, values in zip(design.listed_effects, listed, strict=True):
            sides = add_at(sides, effects, values[:, None] * weighted)
        entries = add_at(entries, design.side_places.ravel(), sides.ravel())
    return entries


def design_of(rows: Rows, sparsity: Sparsity) -> Design:
    """Lay out rows that have no constant part. Raises `NotPolynomial` if there is no room."""
    read = rows.by_effect()[:, :-1]
    is_dense = _dense_effects(read)
    dense = np.flatnonzero(is_dense)
    listed = np.flatnonzero(~is_dense & (np.bincount(read.indices, minlength=rows.size) > 0))
    lists = read[:, listed].sorted_indices()
    numbers = padded_rows(lists, lists.indices, -1)
    one, other = np.tril_indices(len(numbers))
    require_room(len(one) * read.shape[0])
    effects = np.append(listed, 0)[numbers]
    is_padding = (numbers[one] < 0) | (numbers[other] < 0)
    pairs = np.where(is_padding, sparsity.spare, sparsity.places(effects[one], effects[other]))
    square = sparsity.places(dense[:, None], dense)
    return Design(
        listed=_listed(rows, listed, lists),
        dense=_dense(rows, dense),
        pair_places=as_index(pairs),
        listed_effects=as_index(np.maximum(numbers, 0)),
        side_places=as_index(sparsity.places(listed[:, None], dense)),
        square_places=as_index(np.where(np.tri(len(dense), dtype=bool), square, sparsity.spare)),
    )


def _dense_effects(read: sparse.csr_array) -> np.ndarray:
    shares = np.bincount(read.indices, minlength=read.shape[1]) / read.shape[0]
    ones = read.astype(bool)

    def work_a_row(is_dense: np.ndarray) -> float:
        width = float(is_dense.sum())
        depth = float((ones @ (~is_dense).astype(float)).max(initial=0))
        scattered = depth * (depth + 1) / 2 + depth * width / 2 + width / 2
        return WORK_A_SCATTERED_ENTRY * scattered + WORK_A_PRODUCT * width**2

    return min((shares > least for least in _SHARES), key=work_a_row)


def _summands(rows: Rows, effects: np.ndarray) -> tuple[sparse.coo_array, np.ndarray, np.ndarray]:
    """The matrix of these effects' features; and each feature's number among them, and monomial."""
    features = np.flatnonzero(np.isin(rows.effects, effects))
    numbers = effects.searchsorted(rows.effects[features])
    return rows.matrix[:, features].tocoo(), numbers, rows.monomials[features]


def _listed(rows: Rows, effects: np.ndarray, lists: sparse.csr_array) -> Varying:
    summands, numbers, monomials = _summands(rows, effects)
    count = summands.shape[0]
    keys = np.repeat(np.arange(count), np.diff(lists.indptr)) * len(effects) + lists.indices
    found = keys.searchsorted(summands.row.astype(int) * len(effects) + numbers[summands.col])
    places = (found - lists.indptr[summands.row]) * count + summands.row
    monomials = monomials[summands.col]

    chosen = np.full((np.diff(lists.indptr).max(), count), -1)  # One summand for each place.
    chosen.flat[places] = np.arange(len(places))
    more = chosen.ravel()[places] != np.arange(len(places))
    first_monomials = np.append(monomials, 0)[chosen]
    if np.all(first_monomials == first_monomials[:, :1]):
        first_monomials = first_monomials[:, :1]
    return Varying(
        data=np.append(summands.data, 0.0)[chosen],
        monomials=as_index(first_monomials),
        more_places=as_index(places[more]),
        more_data=summands.data[more],
        more_monomials=as_index(monomials[more]),
    )


def _dense(rows: Rows, effects: np.ndarray) -> Varying:
    summands, numbers, monomials = _summands(rows, effects)
    chosen = np.zeros(len(effects), int)  # One feature for each column.
    chosen[numbers] = np.arange(len(numbers))
    columns = numbers[summands.col]
    more = chosen[columns] != summands.col
    data = np.zeros((summands.shape[0], len(effects)))
    data[summands.row[~more], columns[~more]] = summands.data[~more]
    return Varying(
        data=data,
        monomials=as_index(monomials[chosen]),
        more_places=as_index(summands.row[more] * len(effects) + columns[more]),
        more_data=summands.data[more],
        more_monomials=as_index(monomials[summands.col[more]]),
    )
