"""Dropout and batch norm, which act one way in training and another everywhere else."""

import copy
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import probjax as pj
from probjax import nn

RNG = np.random.default_rng(0)
X = RNG.normal([50, -3, 0], [2, 1, 0.1], size=(41, 3))
Y = (X - [50, -3, 0]) @ [0.5, -1, 4] + RNG.normal(0, 0.5, 41)
STILL = optax.sgd(0.0)


def train(network, X=X, y=Y, **settings):
    return nn.train(network, X, y, **{"likelihood": "normal", "epochs": 1} | settings)


def batches(rows, size, epochs):
    """Each step's rows, made up to a whole batch with the epoch's first, and how many count."""
    for epoch in range(1, epochs + 1):
        order = np.random.default_rng([0, epoch]).permutation(rows)
        for first in range(0, rows, size):
            yield np.r_[order, order][first : first + size], min(size, rows - first)


def moving_average(values, momentum):
    return np.average(values, axis=0, weights=momentum ** np.arange(len(values))[::-1])


def arrays(trained):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(trained.network)])


@pytest.mark.slow
def test_batch_norm_follows_backpropagation_by_hand_with_one_row_left_over():
    first, last = nn.Dense(3, 2, dtype=float), nn.Dense(2, 1, dtype=float)
    network = nn.Sequential(first, nn.BatchNorm(2, momentum=0.7, epsilon=0.01, dtype=float), last)
    decaying = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.05))
    trained = train(network, optimizer=decaying, batch_size=8, epochs=2)

    weights = [first.weight, first.bias, np.ones(2), np.zeros(2), last.weight, last.bias]
    means, variances = [], []
    for rows, count in batches(41, 8, 2):
        W, b, scale, bias, V, c = weights
        h = X[rows] @ W + b
        sd = np.sqrt(h.var(0) + 0.01)
        z = (h - h.mean(0)) / sd
        a = z * scale + bias
        error = (a @ V + c - Y[rows, None]) * (np.arange(8) < count)[:, None] / count
        da = error @ V.T
        dz = da * scale
        dh = (dz - dz.mean(0) - z * (dz * z).mean(0)) / sd
        slopes = [X[rows].T @ dh, dh.sum(0), (da * z).sum(0), da.sum(0), a.T @ error, error.sum(0)]
        weights = [w - 0.05 * (g + 0.1 * w) for w, g in zip(weights, slopes, strict=True)]
        means.append(h.mean(0))
        variances.append(h.var(0, ddof=1))
    mean, variance = moving_average(means, 0.7), moving_average(variances, 0.7)
    running = trained.network[1].running
    np.testing.assert_allclose([running.mean, running.variance], [mean, variance], rtol=1e-9)
    W, b, scale, bias, V, c = weights
    expected = ((X @ W + b - mean) / np.sqrt(variance + 0.01) * scale + bias) @ V + c
    np.testing.assert_allclose(trained.predict(X).mean, expected[:, 0], rtol=1e-8)
    np.testing.assert_allclose(trained.network(X[7:8]), expected[7:8], rtol=1e-8)
    assert trained.network.weight_count == 8 + 4 + 3


@pytest.mark.slow
def test_images_are_normalised_by_channel():
    images = RNG.normal([5, -1], [3, 0.5], (12, 4, 3, 2)).astype(np.float32)
    network = nn.Sequential(nn.BatchNorm(2), nn.Flatten(), nn.Dense(24, 1))
    norm = train(network, images, Y[:12], optimizer=STILL).network[0]
    pixels = images.reshape(-1, 2)
    np.testing.assert_allclose(norm.running.variance, pixels.var(0, ddof=1), rtol=1e-5)
    np.testing.assert_allclose(norm(images), stats.zscore(images, (0, 1, 2), 1), atol=1e-3)


class Wrapped(nn.Layer):
    def __init__(self, inner, wrap):
        self.inner = inner
        self.wrap = wrap

    def apply(self, x):
        return self.wrap(lambda inner, x: inner.apply(x))(self.inner, x)


class OneRow(eqx.Module):
    inner: nn.Layer

    def __call__(self, x):
        return self.inner(x.reshape(3))


def mapped(function):
    return jax.vmap(function, (None, 0))


def scanned(function):
    return lambda inner, x: jax.lax.scan(lambda _, x: (_, function(inner, x)), 0, x[None])[1][0]


def twice(function):
    return lambda inner, x: function(inner, x - 1) + function(inner, x + 1)


NESTINGS = {
    "transformed": lambda layer: Wrapped(layer, lambda f: jax.jit(scanned(jax.checkpoint(f)))),
    "twice": lambda layer: Wrapped(layer, twice),
    "one row": OneRow,
    "vmap": lambda layer: Wrapped(layer, lambda f: mapped(jax.jit(jax.checkpoint(f)))),
}


@pytest.mark.slow
@pytest.mark.parametrize("nesting", ["transformed", "twice", "one row"])
def test_batch_norm_learns_inside_a_users_own_code(nesting):
    network = nn.Sequential(NESTINGS[nesting](nn.BatchNorm(3)), nn.Dense(3, 1))
    trained = train(network, optimizer=STILL)
    running = trained.network[0].inner.running
    np.testing.assert_allclose(
        [running.mean, running.variance], [X.mean(0), X.var(0, ddof=1)], 1e-4
    )
    z = (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5) * (2 if nesting == "twice" else 1)
    outputs = z @ network[1].weight[:, 0] + network[1].bias
    assert trained.history.loss[1] == pytest.approx(-stats.norm.logpdf(Y, outputs).mean(), 1e-4)


@pytest.mark.slow
def test_a_batch_norm_that_no_gradient_reaches_acts_as_in_prediction():
    network = nn.Sequential(nn.BatchNorm(3), jax.lax.stop_gradient, nn.Dense(3, 1))
    trained = train(network, optimizer=STILL)
    assert trained.history.loss[1] == pytest.approx(
        -stats.norm.logpdf(Y, trained.network(X)[:, 0]).mean(), 1e-5
    )


@pytest.mark.slow
def test_a_users_own_derivative_holds_after_batch_norm():
    reverse = jax.custom_vjp(lambda x: x)
    reverse.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))
    dense = nn.Dense(3, 1)
    trained = train(nn.Sequential(nn.BatchNorm(3), reverse, dense), optimizer=optax.sgd(1.0))
    error = dense.bias - Y.mean()  # The standardised rows have mean 0.
    np.testing.assert_allclose(trained.network[0].bias, error * dense.weight[:, 0], atol=1e-4)


def recording():
    """An optimiser that moves nothing, and appends each step's gradient to the list."""
    seen = []

    def update(gradient, state, params):
        jax.debug.callback(lambda leaf: seen.append(np.array(leaf)), jax.tree.leaves(gradient)[0])
        return jax.tree.map(jnp.zeros_like, gradient), state

    return optax.GradientTransformation(lambda params: (), update), seen


@pytest.mark.slow
@pytest.mark.parametrize("nesting", [None, "one row", "vmap"])
def test_masks_are_scaled_and_fresh_for_each_row_step_and_seed(nesting):
    # Each row has its own three weights, of 1, so that their gradient is the square of its mask.
    rows, steps, rate = 200, 3, 0.25
    table = jax.tree.map(np.ones_like, nn.Embedding(rows, 3))
    dropout = NESTINGS[nesting](nn.Dropout(rate)) if nesting else nn.Dropout(rate)
    network, (optimizer, seen) = nn.Sequential(table, dropout), recording()
    for seed in (0, 1) if nesting is None else (0,):
        settings = {"optimizer": optimizer, "batch_size": rows, "epochs": steps, "seed": seed}
        trained = train(network, np.arange(rows), np.zeros((rows, 3)), **settings)
    squares = np.array(seen) * rows
    kept = squares > 0
    np.testing.assert_allclose(squares[kept], (1 - rate) ** -2, rtol=1e-5)
    assert abs(kept.mean() - (1 - rate)) < 4 * np.sqrt(rate * (1 - rate) / kept.size)
    # Rows are reshuffled, so compare what does not depend on their order.
    patterns = [np.bincount(step @ [1, 2, 4], minlength=8) for step in kept]
    assert len({tuple(counts) for counts in patterns}) == len(patterns)
    ones = np.array([bin(pattern).count("1") for pattern in range(8)])
    expected = (1 - rate) ** ones * rate ** (3 - ones) * np.sum(patterns)
    assert stats.chisquare(np.sum(patterns, axis=0), expected).pvalue > 1e-4
    assert (trained.predict(np.arange(rows)).mean == 1).all()


@pytest.mark.slow
def test_one_dropout_used_twice_draws_two_masks():
    dropout, table = nn.Dropout(0.5), jax.tree.map(np.ones_like, nn.Embedding(1, 4000))
    optimizer, seen = recording()
    train(nn.Sequential(table, dropout, dropout), [0], np.zeros((1, 4000)), optimizer=optimizer)
    assert abs((seen[0] > 0).mean() - 1 / 4) < 4 * np.sqrt(3 / 16 / 4000)


BOTH = nn.Sequential(nn.Dense(3, 8), nn.BatchNorm(8), jax.nn.relu, nn.Dropout(0.2), nn.Dense(8, 1))
SETTINGS = {"optimizer": optax.adam(0.1), "batch_size": 8, "validation": (X[:9], Y[:9] + 1)}


@pytest.fixture(scope="module")
def stopped_early():
    return train(BOTH, epochs=60, patience=3, **SETTINGS)


@pytest.mark.slow
def test_the_best_epoch_comes_with_its_own_statistics(stopped_early, compilations):
    assert stopped_early.epoch == len(stopped_early.history) - 3
    shorter = train(BOTH, epochs=stopped_early.epoch, **SETTINGS)
    assert not compilations
    np.testing.assert_array_equal(arrays(shorter), arrays(stopped_early))
    loss = -stats.norm.logpdf(Y[:9] + 1, stopped_early.network(X[:9])[:, 0]).mean()
    assert loss == pytest.approx(stopped_early.history.validation_loss.min(), rel=1e-5)


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(stopped_early, tmp_path):
    for epochs in (stopped_early.epoch + 1, 60):
        resumed = train(BOTH, epochs=epochs, patience=3, checkpoint=tmp_path / "run", **SETTINGS)
    np.testing.assert_array_equal(arrays(resumed), arrays(stopped_early))
    assert resumed.history.equals(stopped_early.history)


@pytest.mark.slow
def test_files_and_pickles_keep_the_statistics(stopped_early, tmp_path):
    stopped_early.save(tmp_path / "net")
    pickled = pickle.loads(pickle.dumps(stopped_early))
    for other in (pj.load(tmp_path / "net"), pickled, copy.deepcopy(stopped_early)):
        assert jax.tree.structure(other.network) == jax.tree.structure(BOTH)
        np.testing.assert_array_equal(other.predict(X).mean, stopped_early.predict(X).mean)


def test_in_a_model_the_statistics_are_fixed_and_nothing_is_dropped(stopped_early):
    network = stopped_early.network

    @pj.model
    def regression(m, X, y):
        m.observe("y", pj.Normal(m.network("w", network, pj.Normal(0, 1))(X)[:, 0], 1), y)

    first, norm, _, _, last = network.layers
    parts = first.weight, first.bias, norm.scale, norm.bias, last.weight, last.bias
    terms = regression(X, Y).terms({"w": np.concatenate([np.ravel(part) for part in parts])})
    assert terms["y"] == pytest.approx(stats.norm.logpdf(Y, network(X)[:, 0]).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("layer", "settings", "message"),
    [
        (nn.BatchNorm(3), {"batch_size": 1}, "2 rows or more"),
        (nn.BatchNorm(4), {}, r"4 numbers on the last axis.*\(3,\)"),
        (Wrapped(nn.BatchNorm(3), mapped), {}, "whole batch"),
        (lambda x: nn.BatchNorm(3)(x), {}, "not part of the network's pytree"),
    ],
)
def test_a_batch_norm_that_cannot_work_is_refused(layer, settings, message):
    with pytest.raises(pj.ModelError, match=message):
        train(nn.Sequential(layer, nn.Dense(3, 1)), **settings)


def test_impossible_settings_are_refused():
    for rate in (-0.1, 1, np.nan):
        with pytest.raises(ValueError, match="probability of dropping"):
            nn.Dropout(rate)
    with pytest.raises(ValueError, match="momentum"):
        nn.BatchNorm(2, momentum=1)
    with pytest.raises(ValueError, match="epsilon"):
        nn.BatchNorm(2, epsilon=0)
