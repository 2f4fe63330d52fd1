"""The variances of linear functions of the effects, given the free parameters: diag(J H⁻¹ Jᵀ)."""

import numpy as np
from scipy import sparse

from probjax.linalg.pattern import padded_rows
from probjax.transforms.laplace.approximation import Integral
from probjax.transforms.laplace.modes import Mode
from probjax.transforms.laplace.sparsity import MOST_COUPLED, Algebra, Sparsity, TooCoupled

_SHORT = 16  # The most entries of a row whose pairs are looked up in the selected inverse.
_NUMBERS_A_BATCH = 2**21
_MOST_IN_A_BATCH = 256


def conditional_variances(
    at: Integral, jacobian: sparse.csr_array, kinds: np.ndarray
) -> np.ndarray:
    """One for each row of J. Raises `TooCoupled` if many rows each read many effects.

    Args:
        at: The integral.
        jacobian: J.
        kinds: Of the effects, as `Algebra` takes them.
    """
    sparsity = at.mode.hessian.algebra.sparsity
    variances = np.full(jacobian.shape[0], np.nan)
    is_short = np.diff(jacobian.indptr) <= _SHORT
    variances[is_short] = _from_entries(sparsity, at.inverse_entries, jacobian[is_short])

    unmatched = np.isnan(variances) & is_short
    if _solves_for(jacobian[unmatched]) > MOST_COUPLED:
        # The selected inverse of H with zeros at the missing places has what these rows need.
        rows = jacobian[unmatched]
        wider = Sparsity(sparsity.graph + abs(rows).T @ abs(rows))
        entries = np.zeros(wider.spare + 1)
        entries[wider.places(sparsity.rows, sparsity.columns)] = at.mode.cholesky.entries[:-1]
        algebra = Algebra(wider, kinds)
        if cholesky := algebra.factorise(entries):
            variances[unmatched] = _from_entries(wider, algebra.inverse_entries(cholesky), rows)

    if (left := np.isnan(variances)).any():
        variances[left] = _by_solving(at.mode, jacobian[left])
    return variances


def _from_entries(sparsity: Sparsity, inverse: np.ndarray, rows: sparse.csr_array) -> np.ndarray:
    """NaN for a row that needs an entry which the selected inverse does not have."""
    inverse = np.append(inverse[:-1], np.nan)
    variances = np.zeros(rows.shape[0])
    if not rows.nnz:
        return variances
    effects = padded_rows(rows, rows.indices, -1)
    values = padded_rows(rows, rows.data, 0.0)
    for one, other in zip(*np.tril_indices(len(effects)), strict=True):
        has = np.flatnonzero(effects[one] >= 0)
        covariances = inverse[sparsity.places(effects[one, has], effects[other, has])]
        variances[has] += (1 + (one != other)) * values[one, has] * values[other, has] * covariances
    return variances


def _solves_for(rows: sparse.csr_array) -> int:
    return min(rows.shape[0], int(np.count_nonzero(np.bincount(rows.indices))))


def _by_solving(mode: Mode, rows: sparse.csr_array) -> np.ndarray:
    """One solve for each row, or for each effect that they read, whichever are fewer."""
    count = _solves_for(rows)
    if count > MOST_COUPLED:
        raise TooCoupled.dense(count)
    by_rows = count == rows.shape[0]
    read = np.unique(rows.indices)
    sides = rows if by_rows else sparse.eye_array(rows.shape[1], format="csr")[read]
    size = int(np.clip(_NUMBERS_A_BATCH // max(rows.shape), 1, min(count, _MOST_IN_A_BATCH)))
    variances = np.zeros(rows.shape[0])
    for first in range(0, count, size):
        some = sides[first : first + size].toarray()
        batch = np.pad(some, ((0, size - len(some)), (0, 0)))
        if count == 1:  # No more is compiled for a single sum.
            solved = mode.solve(some[0])[None]
        else:
            solved = mode.hessian.algebra.solve_each(mode.cholesky, batch)[: len(some)]
        if by_rows:
            variances[first : first + size] = np.sum(some * solved, axis=1)
        else:
            variances += np.sum((rows @ some.T) * (rows @ solved.T), axis=1)
    return variances
