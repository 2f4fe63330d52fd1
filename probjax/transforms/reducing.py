"""Reduce a normal likelihood with a linear predictor to a few rows with the same sum of squares.

The mean is F v, where F is data and v is whatever short vector the model computes from its
parameters. With [F y] = Q [R c], the squares of y - F v add up to those of c - R v. R comes from
modified Gram-Schmidt, which is backward stable for least squares (Björck 1967), where the normal
equations would lose the digits of badly scaled data. A column that few rows touch, such as a
group's, is eliminated among those rows alone, so R stays sparse.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from probjax.distributions.location_scale import Normal
from probjax.distributions.special import LOG_ROOT_2PI
from probjax.linalg.indexing import as_index, take
from probjax.linalg.pattern import padded_rows
from probjax.modeling.target import Evaluation, Target
from probjax.program.expansion import Expansion
from probjax.program.monomials import Monomials, number_monomials
from probjax.program.polynomial import NotPolynomial, classes, require_room
from probjax.program.running import Run
from probjax.transforms.rewriting import Blocks, Rerun, rewrite
from probjax.transforms.rows import SHRINKAGE, large_terms, row_weights

_FEW_COLUMNS = 32  # Up to here, all are taken to be shared by every row.
_SHARED = 1 / 16  # Otherwise, those that more than this share of the rows touch.


class Reduced(NamedTuple):
    """The rows R v - c, each in units of the scale that it is measured with."""

    vector: Monomials  # v
    own: np.ndarray  # (entry, row): the entries of R in a row's own columns,
    own_columns: np.ndarray
    shared: np.ndarray  # (row, column): and in those that all rows share.
    shared_columns: np.ndarray
    response: np.ndarray  # c
    scales: Monomials
    scale_of_row: np.ndarray
    distinct_scales: np.ndarray
    counts: np.ndarray  # Of the responses with each distinct scale.
    constant: np.ndarray


def reduce_rows(target: Target) -> Target:
    """The same density, in which each large normal term with a linear mean has few rows."""
    terms = target.program.outputs.observations
    normal = [name for name in large_terms(target) if type(terms[name].distribution) is Normal]
    reduced = {name: rows for name in normal if (rows := _reduce(target, name))}
    if not reduced:
        return target

    def evaluate(rerun: Rerun, reduced: dict[str, Reduced], blocks: Blocks) -> Evaluation:
        run = rerun.at(blocks)
        changed = {name: _log_likelihood(run, rows) for name, rows in reduced.items()}
        return rerun.evaluation(run, terms.keys() - reduced.keys(), log_likelihoods=changed)

    return rewrite(target, evaluate, reduced)


def _log_likelihood(run: Run, rows: Reduced) -> Array:
    v = rows.vector.evaluate(run.__getitem__, jnp)
    residuals = rows.shared @ take(v, rows.shared_columns) - rows.response
    if len(rows.own):
        residuals += jnp.sum(rows.own * take(v, rows.own_columns), axis=0)
    scales = take(rows.scales.evaluate(run.__getitem__, jnp), rows.distinct_scales)
    units = 1 / scales if len(scales) == 1 else take(1 / scales, rows.scale_of_row)
    shared = jnp.sum(rows.constant) - jnp.sum(rows.counts * jnp.log(scales))
    return shared / len(residuals) - 0.5 * jnp.square(residuals * units)


def _reduce(target: Target, name: str) -> Reduced | None:
    term, weights = target.program.outputs.observations[name], row_weights(target, name)
    if term.has_censoring or weights is None or not weights.any():
        return None
    try:
        return _reduce_weighted(target, name, weights)
    except NotPolynomial:
        return None


def _reduce_weighted(target: Target, name: str, weights: np.ndarray) -> Reduced | None:
    program, term = target.program, target.program.outputs.observations[name]
    y, (loc, scale, _) = program.evaluate(term.value), term.distribution._location_scale()
    weights = np.broadcast_to(weights.T, y.T.shape).T.ravel()
    kept = np.flatnonzero(weights)
    expansion = Expansion(program)
    entries = np.arange(program.flow.size(scale)).reshape(program.shape(scale))
    spread = expansion.multiplier(scale, np.broadcast_to(entries, y.shape).ravel()[kept])
    scales, (scale_numbers,) = number_monomials(program.flow, [spread])
    distinct_scales, scale_of_row = np.unique(scale_numbers, return_inverse=True)

    parts = expansion.broadcast(loc, y.shape)
    vector, numbers = number_monomials(program.flow, parts)
    if not parts or len(vector) + len(distinct_scales) > SHRINKAGE * len(kept):
        return None
    places = (np.concatenate([part.rows for part in parts]), np.concatenate(numbers))
    values = np.concatenate([part.coefficients for part in parts])
    design = sparse.csr_array((values, places), (y.size, len(vector)))[kept]
    with np.errstate(all="ignore"):
        units = np.sqrt(weights[kept]) / spread.coefficients
        constant = -weights[kept] @ (np.log(spread.coefficients) + LOG_ROOT_2PI)
        response = units * (y.ravel()[kept] - design[:, [0]].toarray()[:, 0])
    if not (
        np.isfinite(constant) and np.isfinite(response).all() and np.isfinite(design.data).all()
    ):
        return None
    if (triangle := _triangle(design[:, 1:] * units[:, None], response, scale_of_row)) is None:
        return None
    own, own_columns, shared, shared_columns, scale_of_new_row = triangle
    return Reduced(
        vector=vector,
        own=own,
        own_columns=as_index(own_columns + 1),
        shared=np.ascontiguousarray(shared[:, :-1]),
        shared_columns=as_index(shared_columns + 1),
        response=shared[:, -1],
        scales=scales,
        scale_of_row=as_index(scale_of_new_row),
        distinct_scales=as_index(distinct_scales),
        counts=np.bincount(scale_of_row, weights[kept]),
        constant=np.full(1, constant),
    )


def _triangle(
    design: sparse.sparray, response: np.ndarray, scale_of_row: np.ndarray
) -> tuple[np.ndarray, ...] | None:
    """[R c] as `Reduced` holds it, with c as the last shared column; None if it is no smaller."""
    design = design.tocsr()
    count, width = design.shape
    touching = np.bincount(design.indices, minlength=width)
    is_shared = (touching > _SHARED * count) | (width <= _FEW_COLUMNS)
    shared_columns, others = np.flatnonzero(is_shared), np.flatnonzero(~is_shared)
    own = design[:, others].sorted_indices()
    depth = np.diff(own.indptr).max()
    require_room(count * (depth + len(shared_columns)))
    columns = padded_rows(own, own.indices, -1)
    groups, firsts = classes([scale_of_row, *columns], count)
    scales = scale_of_row.max() + 1
    rows = np.count_nonzero(columns[:, firsts] >= 0) + scales * (len(shared_columns) + 1)
    if rows * (depth + len(shared_columns) + 1) > SHRINKAGE * (design.nnz + count):
        return None
    dense = design[:, shared_columns].toarray().T
    matrix = np.vstack([padded_rows(own, own.data, 0.0), dense, response])
    by_group = _eliminate(matrix, range(depth), groups)[:, np.ravel(columns[:, firsts] >= 0)]
    by_scale = _eliminate(matrix, range(depth, len(matrix)), scale_of_row)
    first_rows = firsts[np.nonzero(columns[:, firsts] >= 0)[1]]
    padding = ((0, 0), (0, by_scale.shape[1]))
    own_columns = np.pad(others[np.maximum(columns[:, first_rows], 0)], padding)
    scale_of_new_row = np.append(scale_of_row[first_rows], np.resize(range(scales), padding[1][1]))
    whole = np.hstack([by_group, by_scale])
    return whole[:depth], own_columns, whole[depth:].T, shared_columns, scale_of_new_row


def _eliminate(matrix: np.ndarray, pivots: range, groups: np.ndarray) -> np.ndarray:
    """Rows of R, one for each pivot and group. The `matrix` (column, row) keeps what is left."""
    triangle = np.zeros((len(matrix), len(pivots), groups.max() + 1))
    for number, pivot in enumerate(pivots):
        norms = np.sqrt(np.bincount(groups, matrix[pivot] ** 2))
        direction = matrix[pivot] / np.where(norms > 0, norms, 1.0)[groups]
        triangle[pivot, number] = norms
        for later in range(pivot + 1, len(matrix)):
            for _ in range(2):  # The second time removes what the first sum rounded away.
                along = np.bincount(groups, direction * matrix[later])
                matrix[later] -= direction * along[groups]
                triangle[later, number] += along
    return triangle.reshape(len(matrix), -1)
