"""Form the effects' precision and shift in compiled code, with no pass over the rows.

Sums over the rows are taken once, on the host, for each pair of features. Compiled code then
multiplies them by pairs of monomials. Where every entry has a monomial of its own, as under a
Gaussian process's Cholesky factor, it is cheaper to form the rows and multiply them.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from probjax.linalg.indexing import Index, add_at, as_index, take
from probjax.linalg.ordering import WORK_A_PRODUCT, WORK_A_SCATTERED_ENTRY
from probjax.program.polynomial import classes
from probjax.transforms.coordinates import Quadratic, Quadratics
from probjax.transforms.curves import weighted_products
from probjax.transforms.quadratic import Form, Product, Rows

_FULL = 0.1  # A pair of monomials that enters more than this share of the entries gets a column.


class Placing(Protocol):
    """Where a symmetric matrix keeps its entries, as a `Pattern` says it."""

    @property
    def size(self) -> int: ...

    @property
    def lengths(self) -> list[int]: ...

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...


class Summand(NamedTuple):
    """A product, or a curve's quadratics, and the pairs of its features that meet in some row."""

    product: Product
    pairs: tuple[np.ndarray, np.ndarray] | None  # None if its rows are formed.

    def effects(self) -> tuple[np.ndarray, np.ndarray]:
        """The two effects of each entry that it adds to."""
        _, left, right = self.product
        if self.pairs is not None:
            return left.effects[self.pairs[0]], right.effects[self.pairs[1]]
        one, other = np.meshgrid(left.distinct_effects(), right.distinct_effects(), indexing="ij")
        return one.ravel(), other.ravel()


class DenseRows(NamedTuple):
    """A matrix whose `places` get coefficients times monomials. Its last column is for 1."""

    blank: np.ndarray
    places: Index
    coefficients: np.ndarray
    monomials: Index


class DenseProduct(NamedTuple):
    left: DenseRows
    right: DenseRows | None  # None if it is the same.
    places: Index
    signs: np.ndarray


class Assembly(NamedTuple):
    """Where each sum goes, among the precision's entries, the shift, and one spare place."""

    pairs: Index  # (2, pair) of monomials. The first few have full columns.
    scattered_places: Index
    scattered_pairs: Index
    dense: tuple[DenseProduct, ...]


class Sums(NamedTuple):
    """The part that changes with the curves' quadratics."""

    columns: np.ndarray  # (pair, place)
    scattered: np.ndarray
    weights: tuple[tuple[np.ndarray, np.ndarray], ...]  # For each dense product.


def assemble(assembly: Assembly, sums: Sums, monomials: Array) -> Array:
    """The vector that `Assembly` describes, given the monomials' values."""
    pairs = take(monomials, assembly.pairs[0]) * take(monomials, assembly.pairs[1])
    total = pairs[: len(sums.columns)] @ sums.columns
    if len(sums.scattered):
        scattered = sums.scattered * take(pairs, assembly.scattered_pairs)
        total = add_at(total, assembly.scattered_places, scattered)

    def formed(rows: DenseRows) -> Array:
        values = rows.coefficients * take(monomials, rows.monomials)
        return add_at(jnp.ravel(rows.blank), rows.places, values).reshape(rows.blank.shape)

    for product, (weights, slopes) in zip(assembly.dense, sums.weights, strict=True):
        left = formed(product.left)
        right = left if product.right is None else formed(product.right)
        right = (weights[:, None] * right).at[:, -1].add(slopes)
        total = add_at(total, product.places, product.signs * jnp.ravel(left.T @ right))
    return total


def all_products(form: Form) -> list[Product]:
    """The form's exact products, and then one for each curve's quadratics."""
    return [*form.products, *(Product(name, c.rows, c.rows) for name, c in form.curves.items())]


def work_of(product: Product) -> tuple[float, float]:
    """A gradient's work on it, at most: by pairs of features, and by forming its rows."""
    _, left, right = product
    meetings = np.diff(left.matrix.indptr).astype(float) @ np.diff(right.matrix.indptr)
    pairs = min(meetings, float(len(left.effects)) * len(right.effects))
    entries = float(len(left.distinct_effects())) * len(right.distinct_effects())
    scattered = left.matrix.nnz + right.matrix.nnz + entries
    forming = WORK_A_SCATTERED_ENTRY * scattered + WORK_A_PRODUCT * left.matrix.shape[0] * entries
    return WORK_A_SCATTERED_ENTRY * pairs / 2, forming


def as_summand(product: Product) -> Summand:
    """The product in the cheaper of its two forms.

    Which pairs are listed must not depend on the responses, or new data would compile again.
    """
    by_pairs, by_rows = work_of(product)
    if by_rows < by_pairs:
        return Summand(product, None)
    _, left, right = product
    ones = np.ones(left.matrix.shape[0])
    met = sparse.coo_array(weighted_products(abs(left.matrix), ones, abs(right.matrix)))
    varying = (met.row > 0) & (met.col > 0)
    every_left, every_right = np.arange(len(left.effects)), np.arange(len(right.effects))
    one = np.concatenate([met.row[varying], every_left, 0 * every_right])
    other = np.concatenate([met.col[varying], 0 * every_left, every_right])
    needed = (left.effects[one] < left.size) | (right.effects[other] < right.size)
    return Summand(product, (one[needed], other[needed]))


class Assembler:
    """Lays the summands out for a pattern, and works out their `Sums`."""

    def __init__(self, summands: Sequence[Summand], pattern: Placing) -> None:
        self._paired = [summand for summand in summands if summand.pairs is not None]
        self._formed = [summand for summand in summands if summand.pairs is None]
        self._length = sum(pattern.lengths) + pattern.size + 1
        found = [(*_destinations(pattern, s), *_monomial_pairs(s)) for s in self._paired]
        blank = (np.zeros(0, int),) * 4
        places, self._signs, first, second = map(np.concatenate, zip(blank, *found, strict=True))
        pair, pair_firsts = classes([first, second], len(places))
        entry, entry_firsts = classes([pair, places], len(places))
        is_full = np.bincount(pair[entry_firsts], minlength=len(pair_firsts)) > _FULL * self._length
        order = np.argsort(~is_full, kind="stable")
        pair, self._full = np.argsort(order)[pair], int(is_full.sum())
        scattered = pair[entry_firsts] >= self._full
        self._scattered = int(scattered.sum())
        after_columns = self._full * self._length + np.cumsum(scattered) - 1
        self._bins = np.where(pair < self._full, pair * self._length + places, after_columns[entry])
        self.assembly = Assembly(
            pairs=as_index(np.stack([first, second])[:, pair_firsts[order]]),
            scattered_places=as_index(places[entry_firsts[scattered]]),
            scattered_pairs=as_index(pair[entry_firsts[scattered]]),
            dense=tuple(_dense_product(pattern, summand) for summand in self._formed),
        )

    def sums(self, quadratics: Quadratics) -> Sums:
        """The sums over the rows, with these quadratics in place of the curves."""
        values = [np.zeros(0)]
        for (term, left, right), (one, other) in self._paired:  # type: ignore[misc]
            weights, slopes = _weights(quadratics.get(term), left)
            products = weighted_products(left.matrix, weights, right.matrix)
            values.append(products[one, other] + (other == 0) * (slopes @ left.matrix)[one])
        in_columns = self._full * self._length
        count = in_columns + self._scattered
        totals = np.bincount(self._bins, self._signs * np.concatenate(values), count)
        formed = (summand.product for summand in self._formed)
        return Sums(
            columns=totals[:in_columns].reshape(self._full, self._length),
            scattered=totals[in_columns:],
            weights=tuple(_weights(quadratics.get(term), left) for term, left, _ in formed),
        )


def _weights(quadratic: Quadratic | None, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A row adds its left times (weight times its right, plus slope)."""
    if quadratic is None:
        return np.ones(rows.matrix.shape[0]), np.zeros(rows.matrix.shape[0])
    return -quadratic.curvature / 2, quadratic.slope_at_zero


def _monomial_pairs(summand: Summand) -> tuple[np.ndarray, np.ndarray]:
    (_, left, right), (one, other) = summand  # type: ignore[misc]
    first, second = left.monomials[one], right.monomials[other]
    return np.minimum(first, second), np.maximum(first, second)


def _destinations(pattern: Placing, summand: Summand) -> tuple[np.ndarray, np.ndarray]:
    """The place of each entry, and its factor: the log density is shiftᵀu - uᵀPu / 2."""
    one, other = summand.effects()
    in_matrix = np.maximum(one, other) < pattern.size
    places = sum(pattern.lengths) + np.minimum(one, other)
    places[in_matrix] = pattern.places(one[in_matrix], other[in_matrix])
    return places, np.where(in_matrix, np.where(one == other, -2.0, -1.0), 1.0)


def _dense_product(pattern: Placing, summand: Summand) -> DenseProduct:
    def dense(rows: Rows) -> DenseRows:
        effects, column = np.unique(rows.effects, return_inverse=True)
        entries = rows.matrix.tocoo()
        places = entries.row * len(effects) + column[entries.col]
        # The constant's column is kept whole, since a response of 0 would change the shapes.
        blank, varying = np.zeros((entries.shape[0], len(effects))), entries.col > 0
        blank[entries.row[~varying], -1] = entries.data[~varying]
        monomials = rows.monomials[entries.col[varying]]
        return DenseRows(
            blank, as_index(places[varying]), entries.data[varying], as_index(monomials)
        )

    _, left, right = summand.product
    places, signs = _destinations(pattern, summand)
    return DenseProduct(
        dense(left), None if right is left else dense(right), as_index(places), signs
    )
