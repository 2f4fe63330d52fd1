"""AᵀWA in compiled code, for a design A that depends on the free parameters and any weights W.

The effects that many rows read are the columns of a dense matrix, and go through matrix products.
Each row keeps its few other entries in a list (the ELLPACK format), whose pairs are scattered.
"""

import math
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
_MOST_PADDING = 2  # The layers may be this many times as many as the fullest entry needs.


class Varying(NamedTuple):
    """A matrix that is a sum of layers, each entry of which is data times a monomial."""

    data: np.ndarray  # (layer, entry of its row, row)
    monomials: Index  # The same; or with one row, if all the rows have the same.

    def at(self, values: Array) -> Array:
        """The matrix, given the monomials' values."""
        return jnp.sum(self.data * take(values, self.monomials), axis=0)

    def factored(self, values: Array) -> tuple[Array, Array]:
        """A scale for each of a row's entries, and the rest: plain data, if that is possible."""
        layers, entries, rows = self.monomials.shape
        if layers == rows == 1:
            return take(values, self.monomials.ravel()), jnp.asarray(self.data[0])
        return jnp.ones(entries), self.at(values)


class Design(NamedTuple):
    """A's two parts, and where their products go among H's entries."""

    listed: Varying | None
    dense: Varying | None
    pair_places: Index  # (pair of a row's entries, row)
    listed_effects: Index  # (entry of its row, row), numbered among those that are listed.
    side_places: Index  # (listed effect, column)
    square_places: Index  # (column, column)


def add_weighted_square(entries: Array, design: Design, monomials: Array, weights: Array) -> Array:
    """The `entries`, plus those of AᵀWA."""
    if design.listed is not None:
        listed = design.listed.at(monomials)
        depth = len(listed)
        pairs = jnp.concatenate([listed[lag:] * listed[: depth - lag] for lag in range(depth)])
        entries = add_at(entries, design.pair_places.ravel(), jnp.ravel(pairs * weights))
    if design.dense is not None:
        scales, dense = design.dense.factored(monomials)
        weighted = dense * weights
        square = scales[:, None] * (dense @ weighted.T) * scales
        entries = add_at(entries, design.square_places.ravel(), square.ravel())
    if design.listed is not None and design.dense is not None:
        sides = jnp.zeros(design.side_places.shape)
        for effects, values in zip(design.listed_effects, listed, strict=True):
            sides = add_at(sides, effects, (values * weighted).T)
        entries = add_at(entries, design.side_places.ravel(), jnp.ravel(sides * scales))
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
    by_lag = np.argsort(one - other, kind="stable")
    one, other = one[by_lag], other[by_lag]
    require_room(len(one) * read.shape[0])
    effects = np.append(listed, 0)[numbers]
    is_padding = (numbers[one] < 0) | (numbers[other] < 0)
    pairs = np.where(is_padding, sparsity.spare, sparsity.places(effects[one], effects[other]))
    square = sparsity.places(dense[:, None], dense)
    return Design(
        listed=_varying(rows, listed, lists),
        dense=_varying(rows, dense, None),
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


def _varying(rows: Rows, effects: np.ndarray, lists: sparse.csr_array | None) -> Varying | None:
    """A's columns for these effects: all of them, or those that each row `lists`."""
    if not len(effects):
        return None
    features = np.flatnonzero(np.isin(rows.effects, effects))
    features = features[np.lexsort((rows.monomials[features], rows.effects[features]))]
    numbers = effects.searchsorted(rows.effects[features])
    summands = rows.matrix[:, features].sorted_indices().tocoo()
    count = summands.shape[0]
    entry = numbers[summands.col]
    keys = summands.row.astype(int) * len(effects) + entry
    if lists is not None:
        listed_keys = np.repeat(np.arange(count), np.diff(lists.indptr)) * len(effects)
        entry = (listed_keys + lists.indices).searchsorted(keys) - lists.indptr[summands.row]

    # With a layer for each feature of an effect, the rows tend to have the same monomials. But
    # under a Gaussian process's factor, say, every row has features of its own.
    layer = _ranks(keys)
    by_feature = _ranks(numbers)
    if by_feature.max() < _MOST_PADDING * (layer.max() + 1):
        layer = by_feature[summands.col]
    shape = (layer.max() + 1, entry.max() + 1, count)
    require_room(math.prod(shape))
    places = (layer, entry, summands.row)
    data = np.zeros(shape)
    data[places] = summands.data
    own = rows.monomials[features][summands.col]
    monomials = np.zeros((*shape[:2], 1), np.int32)
    monomials[layer, entry, 0] = own
    if np.any(monomials[layer, entry, 0] != own):
        monomials = np.zeros(shape, np.int32)
        monomials[places] = own
    return Varying(data, monomials)


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Each of some sorted keys' place among those that equal it."""
    places = np.arange(len(keys))
    is_first = np.diff(keys, prepend=-1) != 0
    return places - np.maximum.accumulate(places * is_first)
