"""`Precision` against dense algebra, for each kind of pattern."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from probjax.linalg import Pattern, Precision
from probjax.linalg.ordering import find_ordering, links_of
from tests.compiling import quick

pytestmark = pytest.mark.slow


def cliques(*members):
    """The pattern in which the rows at one position of each array are all linked."""
    pairs = [np.broadcast_arrays(one, other) for one in members for other in members]
    return tuple(np.concatenate([pair[side] for pair in pairs]) for side in (0, 1))


def band(size, width):
    return cliques(*(np.arange(size - width) + k for k in range(width + 1)))


def with_border(pattern, count):
    size = pattern[0].max() + 1
    rest = np.mgrid[size : size + count, : size + count].reshape(2, -1)
    return tuple(np.concatenate(sides) for sides in zip(pattern, rest, strict=True))


rng = np.random.default_rng(0)
pupil = np.arange(300)
room = rng.integers(60, size=300)
grid = np.arange(400).reshape(20, 20)
# Each with the number of stages, and whether it has a band and a border.
PATTERNS = {
    "diagonal": (cliques(np.arange(50)), (1, False, False)),
    "blocks": (cliques(*np.arange(600).reshape(3, -1)), (3, False, False)),
    "blocks and a short border": (
        with_border(cliques(*np.arange(800).reshape(2, -1)), 2),
        (2, False, True),
    ),
    "nested": (with_border(cliques(pupil, 300 + room, 360 + room // 3), 10), (3, False, True)),
    "crossed": (cliques(rng.integers(200, size=2000), 200 + rng.integers(20, size=2000)), None),
    "chain": (band(200, 1), (0, True, False)),
    "band and a border": (with_border(band(300, 5), 4), (0, True, True)),
    "chain with leaves": (
        np.hstack([band(200, 1), cliques(np.arange(200), 200 + np.arange(200))]),
        (1, True, False),
    ),
    "lattice": (
        np.hstack(
            [
                cliques(grid[1:].ravel(), grid[:-1].ravel()),
                cliques(grid[:, 1:].ravel(), grid[:, :-1].ravel()),
            ]
        ),
        (0, True, False),
    ),
    "dense": (np.mgrid[:60, :60].reshape(2, -1), (0, False, True)),
}


def laid_out(rows, columns):
    """The pattern, with its rows shuffled, and the places of its lower triangle."""
    size = max(rows.max(), columns.max()) + 1
    shuffle = np.random.default_rng(1).permutation(size)
    links = links_of(shuffle[rows], shuffle[columns], size)
    degree = np.diff(links.indptr)
    pattern = Pattern(
        links, find_ordering(links, degree > 4 * np.median(degree), np.zeros(size, bool))
    )
    return pattern, *np.nonzero(np.tril(links.toarray() + np.eye(size)))


def dominant(size, rows, columns):
    matrix = np.zeros((size, size))
    matrix[rows, columns] = np.random.default_rng(3).normal(size=len(rows))
    matrix += matrix.T
    matrix[np.diag_indices(size)] = np.abs(matrix).sum(axis=1) + 0.1
    return matrix


@pytest.mark.parametrize("name", PATTERNS)
def test_the_factor_and_its_gradient_agree_with_dense_algebra(name):
    places, parts = PATTERNS[name]
    pattern, rows, columns = laid_out(*places)
    if parts:
        assert (len(pattern.stages), pattern.band > 0, pattern.border > 0) == parts
    rng, size = np.random.default_rng(2), pattern.size
    matrix = dominant(size, rows, columns)
    shift, noise, weights = rng.normal(size=(3, size))
    order = pattern.order

    def precision(values):
        blank = jnp.zeros(sum(pattern.lengths))
        return Precision(pattern, blank.at[pattern.places(rows, columns)].set(values))

    def ours(values):
        factor = precision(values).factor(shift)
        return factor.log_determinant + weights @ factor.draw(noise)

    def dense(values):
        lower = jnp.zeros((size, size)).at[rows, columns].set(values)
        whole = (lower + jnp.tril(lower, -1).T)[order][:, order]
        upper = jnp.linalg.cholesky(whole).T
        draw = jnp.linalg.solve(whole, shift[order]) + jnp.linalg.solve(upper, noise[order])
        return jnp.linalg.slogdet(whole)[1] + weights[order] @ draw

    @quick
    def everything(values):
        factor = precision(values).factor(shift)
        return (
            factor.solve(weights),
            factor.inverse_entries(),
            *(jax.value_and_grad(f)(values) for f in (ours, dense)),
        )

    solved, selected, found, expected = everything(matrix[rows, columns])
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, weights), atol=1e-12)
    inverse = np.linalg.inv(matrix)[rows, columns]
    np.testing.assert_allclose(selected[pattern.places(rows, columns)], inverse, atol=1e-12)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-12)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-10)


@pytest.mark.parametrize("name", ["blocks", "chain", "dense"])
def test_a_matrix_that_is_not_positive_definite_gives_nan(name):
    pattern, rows, columns = laid_out(*PATTERNS[name][0])
    entries = np.zeros(sum(pattern.lengths))
    entries[pattern.places(rows, columns)] = np.where(rows == columns, 1.0, 2.0)
    log_determinant = quick(lambda p: p.factor(np.zeros(pattern.size)).log_determinant)
    assert np.isnan(log_determinant(Precision(pattern, entries)))
