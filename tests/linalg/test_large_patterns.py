"""Wide bands and sparse links to a border, against NumPy; and the orderings of large patterns."""

import jax
import numpy as np
import pytest

from probjax.linalg import Pattern, Precision
from probjax.linalg.ordering import find_ordering, links_of
from tests.compiling import quick
from tests.linalg.test_precision import band, cliques, dominant, with_border


def crossed(students, teachers, rows):
    """Each row's student, of whom a few have many rows; and its teacher, counted from 0 too."""
    rng = np.random.default_rng(0)
    student = np.append(np.arange(students), students * rng.random(rows - students) ** 2)
    return student.astype(int), rng.integers(teachers, size=rows)


def ordered(places, counts):
    """The graph, and its ordering if the kinds of rows have these counts."""
    size = sum(counts)
    links = links_of(*places, size)
    kinds = np.repeat(np.arange(len(counts)), counts)
    return links, find_ordering(links, kinds, np.zeros(size, bool))


student, teacher = crossed(300, 40, 700)
# Each with the counts of its kinds; and its stages, bandwidth, sparsely linked rows and border.
PATTERNS = {
    "wide band that ends within a block": (with_border(band(400, 33), 2), [400, 2], (0, 33, 0, 2)),
    # Eliminating a student's intercept links the slope to teachers that it had not met.
    "crossed with fill-in": (
        with_border(
            np.hstack([cliques(student, 600 + teacher), cliques(*np.arange(600).reshape(2, -1))]), 2
        ),
        [300, 300, 40, 2],
        (2, 0, 40, 2),
    ),
}


def precision_of(name):
    places, counts, _ = PATTERNS[name]
    links, ordering = ordered(places, counts)
    pattern = Pattern(links, ordering)
    rows, columns = np.nonzero(np.tril(links.toarray() + np.eye(pattern.size)))
    matrix = dominant(pattern.size, rows, columns)
    entries = np.zeros(sum(pattern.lengths))
    entries[pattern.places(rows, columns)] = matrix[rows, columns]
    return Precision(pattern, entries), matrix, rows, columns


@pytest.mark.slow
@pytest.mark.parametrize("name", PATTERNS)
def test_a_factor_that_is_carried_through_a_loop_agrees_with_numpy(name):
    precision, matrix, rows, columns = precision_of(name)
    pattern = precision.pattern
    parts = (len(pattern.stages), pattern.bandwidth, pattern.square, pattern.border)
    assert parts == PATTERNS[name][2]
    units = np.eye(pattern.size)

    @quick
    def everything(precision):
        factor = jax.lax.fori_loop(0, 2, lambda _, same: same, precision.factor(units[0]))
        roots = jax.vmap(factor.deviation)(units)
        solved = jax.vmap(factor.solve)(units)
        return factor.log_determinant, factor.mean, solved, roots, factor.inverse_entries()

    log_determinant, mean, solved, roots, selected = map(np.asarray, everything(precision))
    inverse = np.linalg.inv(matrix)
    np.testing.assert_allclose(log_determinant, np.linalg.slogdet(matrix)[1], rtol=1e-12)
    np.testing.assert_allclose(mean, inverse[0], atol=1e-12)
    np.testing.assert_allclose(solved, inverse, atol=1e-12)
    np.testing.assert_allclose(roots.T @ roots, inverse, atol=1e-12)
    places = pattern.places(rows, columns)
    np.testing.assert_allclose(selected[places], inverse[rows, columns], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", PATTERNS)
def test_the_factors_gradient_agrees_with_its_closed_form_and_is_nan_if_indefinite(name):
    precision, matrix, rows, columns = precision_of(name)
    pattern = precision.pattern
    shift = np.random.default_rng(4).normal(size=pattern.size)

    @quick
    @jax.value_and_grad
    def differentiated(entries):
        factor = Precision(pattern, entries).factor(shift)
        return factor.log_determinant + factor.centre @ factor.centre

    mean = np.linalg.solve(matrix, shift)
    slopes = (np.linalg.inv(matrix) - np.outer(mean, mean))[rows, columns] * (1 + (rows != columns))
    found = differentiated(precision.entries)[1][pattern.places(rows, columns)]
    np.testing.assert_allclose(found, slopes, atol=1e-10)
    indefinite = precision.entries.copy()
    indefinite[pattern.places(*np.full((2, 1), pattern.order[pattern.inner - 1]))] = -1
    assert np.isnan(differentiated(indefinite)[0])


def test_a_grid_with_diagonal_neighbours_keeps_its_given_order():
    grid = np.arange(40 * 40).reshape(40, 40)
    corners = (grid[i : 39 + i, j : 39 + j].ravel() for i in (0, 1) for j in (0, 1))
    _, ordering = ordered(cliques(*corners), [grid.size])
    assert ordering.bandwidth == 41


def test_crossed_effects_keep_only_the_links_that_they_have():
    student, teacher = crossed(3000, 500, 30_000)
    links, ordering = ordered(cliques(student, 3000 + teacher), [3000, 500])
    assert sum(Pattern(links, ordering).lengths) == 3000 + links.nnz // 2 + 500**2
