"""Convolution and pooling against plain NumPy loops, with their gradients worked out by hand."""

import jax
import numpy as np
import pytest

import probjax as pj
from probjax.nn import images

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)


def conv_by_loops(x, weight, bias, stride, pads):
    padded, (down, across) = np.pad(x, [(0, 0), *pads, (0, 0)]), weight.shape[:2]
    rows, columns = np.subtract(padded.shape[1:3], (down, across)) // stride + 1
    windows = {
        (i, j): np.s_[:, i * stride : i * stride + down, j * stride : j * stride + across]
        for i, j in np.ndindex(rows, columns)
    }
    out = np.zeros((len(x), rows, columns, len(bias)))
    for (i, j), window in windows.items():
        out[:, i, j] = np.einsum("nhwc,hwco->no", padded[window], weight) + bias

    def backward(g):
        dx, dw = np.zeros_like(padded), np.zeros_like(weight)
        for (i, j), window in windows.items():
            dx[window] += np.einsum("no,hwco->nhwc", g[:, i, j], weight)
            dw += np.einsum("nhwc,no->hwco", padded[window], g[:, i, j])
        inner = dx[:, pads[0][0] :, pads[1][0] :][:, : x.shape[1], : x.shape[2]]
        return dw, g.sum((0, 1, 2)), inner

    return out, backward


def pool_by_loops(x, size, stride):
    out = np.zeros((len(x), *(np.subtract(x.shape[1:3], size) // stride + 1), x.shape[3]))
    winners = {}
    for n, i, j, c in np.ndindex(out.shape):
        a, b = divmod(x[n, i * stride :, j * stride :, c][:size, :size].argmax(), size)
        winners[n, i, j, c] = n, i * stride + a, j * stride + b, c
        out[n, i, j, c] = x[winners[n, i, j, c]]

    def backward(g):
        dx = np.zeros_like(x)
        for place, winner in winners.items():
            dx[winner] += g[place]
        return (dx,)

    return out, backward


def assert_agrees(layer, x, expected, backward):
    def both(layer, x, g):
        out, pull = jax.vjp(lambda layer, x: layer(x), layer, x)
        return out, pull(g)

    g = RNG.normal(size=expected.shape)
    found = jax.tree.leaves(jax.jit(both)(layer, x, g))
    for ours, theirs in zip(found, [expected, *backward(g)], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11, strict=True)


@pytest.fixture(params=["cpu", "accelerator"])
def formulation(request, monkeypatch):
    monkeypatch.setattr(images, "_on_cpu", lambda: request.param == "cpu")


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "pads"),
    [
        (3, 1, "same", [(1, 1), (1, 1)]),
        ((4, 3), 2, "same", [(1, 2), (0, 1)]),
        (2, 3, "valid", [(0, 0), (0, 0)]),
        ((1, 3), 2, 2, [(2, 2), (2, 2)]),
    ],
)
def test_convolution(kernel, stride, padding, pads, formulation):
    conv = pj.nn.Conv(2, 3, kernel, stride=stride, padding=padding, dtype=float)
    x = RNG.normal(size=(2, 7, 6, 2))
    assert_agrees(conv, x, *conv_by_loops(x, conv.weight, conv.bias, stride, pads))


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (2, 3)])
def test_pooling_with_ties_and_odd_sides(size, stride, formulation):
    x = RNG.integers(-2, 1, (2, 7, 9, 2)).astype(float)
    assert_agrees(pj.nn.MaxPool(size, stride=stride), x, *pool_by_loops(x, size, stride))


@pytest.mark.parametrize(("kernel", "pads"), [(3, (1, 1)), (2, (0, 1))])
def test_convolution_relu_and_pooling_together(kernel, pads):
    conv = pj.nn.Conv(2, 3, kernel, dtype=float)
    conv = jax.tree.map(lambda w: RNG.integers(-1, 2, w.shape).astype(float), conv)
    x = RNG.integers(0, 2, (3, 7, 6, 2)).astype(float)  # Whole numbers make exact ties.
    block = pj.nn.Sequential(conv, jax.nn.relu, pj.nn.MaxPool())
    assert images.can_fuse(block.layers, x)
    inner, conv_backward = conv_by_loops(x, conv.weight, conv.bias, 1, [pads] * 2)
    out, pool_backward = pool_by_loops(np.maximum(inner, 0), 2, 2)
    assert_agrees(block, x, out, lambda g: conv_backward(pool_backward(g)[0] * (inner > 0)))


def test_pooling_does_not_hide_nan():
    x = np.where(np.eye(4), np.nan, 1.0).reshape(4, 2, 2, 1)
    assert np.isnan(jax.jit(pj.nn.MaxPool().apply)(x)).all()
