import jax
import numpy as np
import pandas as pd
import pytest

import probjax as pj
from probjax import nn

X = np.random.default_rng(0).normal(size=(2500, 3))


def test_the_textbook_networks_have_their_published_sizes():
    cnn = nn.cnn((28, 28, 1), [8, 16], [128], 10)
    assert (cnn.weight_count, nn.mlp(9, [128, 64], 10).weight_count) == (103_018, 10_186)
    summary = cnn.summary((28, 28, 1))
    assert summary.weights.tolist() == [80, 0, 0, 1168, 0, 0, 0, 100_480, 0, 1290]
    assert summary.output[[0, 5, 9]].tolist() == [(28, 28, 8), (7, 7, 16), (10,)]
    assert "103,018 weights" in str(cnn) and "Conv(8, 16, kernel=3)" in str(cnn)


def test_many_rows_in_any_container_give_the_outputs_of_numpy():
    net = nn.mlp(3, [4], 2)
    hidden = np.maximum(X @ net[0].weight + net[0].bias, 0)
    expected = hidden @ net[2].weight + net[2].bias
    for given in (X, X.tolist(), pd.DataFrame(X).astype("Float64")):
        np.testing.assert_allclose(net(given), expected, atol=1e-5)
    assert net(X).dtype == np.float32
    np.testing.assert_allclose(net.layer_outputs(X)[1], hidden, atol=1e-5)
    np.testing.assert_allclose(net[:2](X), hidden, atol=1e-5)
    np.testing.assert_allclose(net(X[0]), expected[0], atol=1e-5)


def test_embedding_and_residual():
    table, dense = nn.Embedding(5, 2), nn.Dense(6, 6)
    net = nn.Sequential(table, nn.Flatten(), nn.Residual(dense, jax.nn.tanh))
    codes = np.array([[0, 4, 4], [3, 1, 2]])
    joined = table.weight[codes].reshape(2, 6)
    expected = joined + np.tanh(joined @ dense.weight + dense.bias)
    np.testing.assert_allclose(net(codes), expected, atol=1e-6)
    for wrong in (5, -1, 0.5):
        with pytest.raises(pj.DataError, match=r"from 0 to 4.*row 1"):
            net([[0, 0, 0], [0, wrong, 0]])


def test_layers_are_immutable_and_seeded():
    first, again, other = (nn.mlp(4, [4, 4], 4, seed=seed) for seed in (0, 0, 1))
    assert (first[0].weight == again[0].weight).all()
    assert (first[0].weight != other[0].weight).all() and (first[0].weight != first[2].weight).all()
    with pytest.raises(AttributeError, match="immutable"):
        first[0].weight = 0


@pytest.mark.parametrize(
    ("network", "shape", "message"),
    [
        (nn.mlp(4, [], 2), (5, 3), r"takes 4 numbers a row.*\(3,\)"),
        (nn.mlp(4, [], 2), (5, 2, 2), "Flatten"),
        (nn.cnn((8, 8, 3), [2], [], 2), (5, 3, 8, 8), "channels last"),
        (nn.cnn((8, 8, 1), [2], [], 2), (5, 64), r"\(height, width, 1\)"),
        (nn.MaxPool(3), (5, 2, 8, 1), "larger than its 2×8"),
        (nn.Residual(nn.Dense(3, 1)), (5, 3), "must keep the shape"),
    ],
)
def test_shapes_that_do_not_fit_are_named(network, shape, message):
    with pytest.raises(pj.ModelError, match=message):
        network(np.zeros(shape))


def test_weights_that_jax_cannot_see_are_refused():
    class Block(nn.Layer):
        def __init__(self):
            self.steps = [nn.Dense(2, 2), jax.nn.relu]

    with pytest.raises(pj.ModelError, match="never be trained"):
        nn.Sequential(Block(), nn.Dense(2, 1))


def test_impossible_networks_are_refused():
    with pytest.raises(ValueError, match="halved 3 times"):
        nn.cnn((4, 4, 1), [2, 2, 2], [], 2)
    with pytest.raises(ValueError, match="hidden"):
        nn.mlp(3, [0], 2)
    with pytest.raises(ValueError, match="Expected a layer"):
        nn.Sequential(nn.Flatten)


@pytest.mark.parametrize("dtype", ["int32", "double precision"])
def test_weights_must_be_floats(dtype):
    for layer, sizes in {
        nn.Dense: (2, 2),
        nn.Conv: (2, 2),
        nn.Embedding: (2, 2),
        nn.BatchNorm: (2,),
    }.items():
        with pytest.raises(ValueError, match="dtype must be a type of float"):
            layer(*sizes, dtype=dtype)
