"""The factor that a GPU gives a band, against dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg

from benchmarks.h100.recording import as_on_a_gpu
from probjax.linalg import Pattern, Precision
from probjax.linalg.ordering import Ordering, links_of
from tests.compiling import quick

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def on_a_gpu():
    with as_on_a_gpu():
        yield


def banded(size, width, border):
    """The pattern of a band and a border, and the rows and columns of its lower triangle."""
    every = np.arange(size + border)
    is_near = (every[:, None] - every <= width) | (every[:, None] >= size)
    rows, columns = np.nonzero(np.tril(is_near))
    ordering = Ordering((), every[:size], every[size:], width, 0.0)
    return Pattern(links_of(rows, columns, len(every)), ordering), rows, columns


def precision(pattern, rows, columns, values):
    blank = jnp.zeros(sum(pattern.lengths))
    return Precision(pattern, blank.at[pattern.places(rows, columns)].set(values))


# Odd and even numbers of blocks, one block, a first block filled up, and each kind of block.
@pytest.mark.parametrize(
    ("size", "width", "border"), [(5, 1, 2), (3, 3, 0), (7, 2, 0), (15, 6, 5), (36, 18, 0)]
)
def test_the_factor_agrees_with_dense_algebra(size, width, border):
    pattern, rows, columns = banded(size, width, border)
    rng = np.random.default_rng(0)
    matrix = np.zeros((pattern.size, pattern.size))
    matrix[rows, columns] = rng.normal(size=len(rows))
    matrix += matrix.T
    matrix += np.eye(pattern.size) * (0.1 - np.linalg.eigvalsh(matrix)[0])
    shift, weights = rng.normal(size=(2, pattern.size))

    @quick
    def everything(values):
        def score(values):
            factor = precision(pattern, rows, columns, values).factor(shift)
            return factor.log_determinant + weights @ factor.mean, factor

        slopes, factor = jax.grad(score, has_aux=True)(values)
        selected = factor.inverse_entries()[pattern.places(rows, columns)]
        root = jax.vmap(factor.deviation)(jnp.eye(pattern.size))
        return factor.log_determinant, factor.solve(weights), selected, root, slopes

    log_determinant, solved, selected, root, slopes = everything(matrix[rows, columns])
    inverse = np.linalg.inv(matrix)
    by_entry = inverse - np.outer(inverse @ weights, inverse @ shift)
    np.testing.assert_allclose(log_determinant, np.linalg.slogdet(matrix)[1], rtol=1e-12)
    np.testing.assert_allclose(solved, inverse @ weights, atol=1e-11)
    np.testing.assert_allclose(selected, inverse[rows, columns], atol=1e-11)
    np.testing.assert_allclose(root.T @ root, inverse, atol=1e-11)
    expected = (by_entry + by_entry.T)[rows, columns] / (1 + (rows == columns))
    np.testing.assert_allclose(slopes, expected, atol=1e-10)


def test_a_stiff_smoother_is_solved_as_stably_as_by_lapack():
    """The backward error, for a second-order walk whose condition number is about 10¹³."""
    size = 61
    pattern, rows, columns = banded(size, 2, 0)
    differences = np.diff(np.eye(size), 2, axis=0)
    matrix = 1e12 * differences.T @ differences + np.eye(size)
    vector = np.random.default_rng(0).normal(size=size)
    whole = precision(pattern, rows, columns, matrix[rows, columns])

    def backward_error(solved):
        return np.abs(matrix @ solved - vector).max() / (np.abs(matrix) @ np.abs(solved)).max()

    assert backward_error(linalg.solve(matrix, vector, assume_a="pos")) < 4 * np.finfo(float).eps
    solved = quick(lambda p, vector: p.factor(vector).mean)(whole, vector)
    assert backward_error(solved) < 4 * np.finfo(float).eps


@pytest.mark.parametrize("width", [1, 6])
def test_a_band_that_is_not_positive_definite_gives_nan(width):
    pattern, rows, columns = banded(13, width, 0)
    whole = precision(pattern, rows, columns, np.where(rows == columns, 1.0, 2.0))
    assert np.isnan(quick(lambda p: p.factor(jnp.zeros(p.pattern.size)).log_determinant)(whole))
