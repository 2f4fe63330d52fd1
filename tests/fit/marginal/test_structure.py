"""Sparse matrices found by probing and read by colouring, against dense ones."""

import numpy as np
import pytest
from scipy import sparse

import probjax as pj
from probjax.transforms.laplace.probing import fibres_of, find_entries, star_colouring
from probjax.transforms.laplace.sparsity import Sparsity


def design(name, rng):
    """The effects that each row of data involves, and the shapes of the parameters."""
    group, other = rng.integers(0, 150, 900), rng.integers(0, 70, 900)
    links = np.arange(599)
    return {
        "scalar": ([group], [(150,)]),
        "vector": ([3 * group, 3 * group + 1, 3 * group + 2], [(150, 3)]),
        "transposed": ([group, 150 + group], [(2, 150)]),
        "flattened": ([group, 154 + group], [(308,)]),
        "separate": ([group, 150 + group], [(150,), (150,)]),
        "nested": ([group, 150 + group // 4], [(150,), (38,)]),
        "widely nested": ([group, 150 + group // 50], [(150,), (3,)]),
        "crossed": ([group, 150 + other], [(150,), (70,)]),
        "restricted": ([0 * group, 0 * group + 1, 2 + group, 152 + group], [(2,), (150,), (150,)]),
        "chain": ([links, links + 1], [(600,)]),
        "graph": ([group[:300], 2 * other[:300]], [(150,)]),
        "dense": ([np.full(200, j) for j in range(100)], [(100,)]),
        "small": ([group % 5, 5 + other % 3], [(5,), (3,), ()]),
    }[name]


# The most products that may be spent to find the entries, and then to read them.
COSTS = {
    "scalar": (3, 1),
    "vector": (9, 3),
    "transposed": (6, 2),
    "flattened": (150, 2),
    "separate": (6, 2),
    "nested": (9, 2),
    "widely nested": (6, 2),
    "crossed": (250, 70),
    "restricted": (8, 4),
    "chain": (24, 3),
    "graph": (250, 30),
    "dense": (150, 100),
    "small": (30, 9),
}


@pytest.mark.parametrize("name", COSTS)
def test_a_matrix_is_read_at_the_cost_that_its_structure_allows(name):
    rng = np.random.default_rng(0)
    indices, shapes = design(name, rng)
    fibres = fibres_of(shapes)
    size, rows = len(fibres), np.zeros((len(indices[0]), len(fibres)))
    for index in indices:
        rows[np.arange(len(index)), index] = rng.normal(size=len(index))
    plain = rows.T @ rows + np.eye(size)
    spent = []

    def products(probes):
        for probe in probes:
            spent.append(1)
            yield plain @ probe

    i, j, values = find_entries(products, fibres)
    found = sparse.coo_array((values, (i, j)), plain.shape).toarray()
    np.testing.assert_allclose(found, np.triu(plain), rtol=1e-12)

    sparsity = Sparsity(sparse.csr_array(found))
    colouring = star_colouring(sparsity, fibres)
    cost = (len(spent), colouring.colours)
    assert np.all(np.array(cost) <= COSTS[name]), cost
    entries = (np.array(list(colouring.probes())) @ plain)[colouring.places]
    np.testing.assert_allclose(entries, plain[sparsity.rows, sparsity.columns], rtol=1e-12)


def test_a_large_dense_matrix_is_refused_after_a_few_products():
    spent = []

    def products(probes):
        for probe in probes:
            spent.append(1)
            yield probe + probe.sum()

    with pytest.raises(pj.ModelError, match="about 5,000, and the limit is 4,000"):
        find_entries(products, fibres_of([(5000,)]))
    assert len(spent) < 200
