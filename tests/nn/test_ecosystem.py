"""Training beside optax, Equinox and pickle."""

import copy
import errno
import functools
import os
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import probjax as pj
from probjax import nn
from probjax.nn.activations import ACTIVATIONS
from probjax.nn.precision import narrowed

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(24, 3))
Y = X @ [1.0, -0.7, 0.2] + 0.5
MODULE = eqx.nn.MLP(3, 1, 4, 1, key=jax.random.key(0))
LINEAR = nn.mlp(3, [], 1)
NETWORKS = {
    "ours": nn.Sequential(nn.Dense(3, 4), jax.nn.tanh, nn.BatchNorm(4), nn.Dense(4, 1)),
    "equinox": MODULE,
    "nested": nn.Sequential(nn.Dense(3, 3), MODULE),
}


def train(network, optimizer=None, **settings):
    settings = {"likelihood": "normal", "epochs": 2, "optimizer": optimizer} | settings
    return nn.train(network, X, Y, **settings)


def is_bias(tree):
    return jax.tree.map_with_path(lambda path, _: "bias" in jax.tree_util.keystr(path), tree)


def labels(tree):
    return jax.tree.map(lambda bias: "frozen" if bias else "free", is_bias(tree))


def named(network, name):
    leaves = jax.tree.leaves_with_path(network)
    chosen = [x for path, x in leaves if jax.tree_util.keystr(path).endswith(name)]
    return np.concatenate([np.ravel(x) for x in chosen]).astype(np.float32)


def partition(labels):
    return optax.partition({"free": optax.adam(0.1), "frozen": optax.set_to_zero()}, labels)


def masked(mask):
    return optax.chain(optax.adam(0.1), optax.masked(optax.set_to_zero(), mask))


@pytest.mark.parametrize(
    ("name", "freezing"),
    [
        ("ours", lambda network: partition(labels(network))),
        ("equinox", lambda network: masked(is_bias(network))),
        ("equinox", lambda network: masked(is_bias(eqx.filter(network, eqx.is_array)))),
        ("nested", lambda network: partition(labels)),
    ],
)
def test_a_frozen_leaf_never_moves(name, freezing):
    network = NETWORKS[name]
    trained = train(network, freezing(network), weight_decay=0.1).network
    assert (named(trained, "bias") == named(network, "bias")).all()
    assert (named(trained, "weight") != named(network, "weight")).all()


def test_adamw_decays_only_what_its_mask_names():
    optimizer = optax.adamw(
        0.1, weight_decay=2, mask=functools.partial(jax.tree.map, lambda x: x.ndim > 1)
    )
    [before], [after] = LINEAR.layers, train(LINEAR, optimizer, epochs=1).network.layers
    error = LINEAR(X)[:, 0] - Y  # Adam's first step is the sign of the gradient.
    expected = 0.8 * before.weight[:, 0] - 0.1 * np.sign(error @ X)
    np.testing.assert_allclose(after.weight[:, 0], expected, atol=1e-5)
    np.testing.assert_allclose(after.bias, before.bias - 0.1 * np.sign(error.sum()), atol=1e-5)


def test_labels_that_optax_would_call_come_with_the_cure():
    with pytest.raises(Exception, match="lambda _: labels"):
        train(MODULE, partition(labels(MODULE)))


def mean_loss(network):
    return jnp.mean((X @ network[0].weight[:, 0] + network[0].bias - Y) ** 2) / 2


@pytest.mark.parametrize(
    ("optimizer", "extra"),
    [
        (optax.contrib.sophia(0.1), {"obj_fn": mean_loss}),
        (
            optax.contrib.sam(optax.sgd(0.3), optax.sgd(0.1), opaque_mode=True),
            {"grad_fn": lambda network, _: jax.grad(mean_loss)(network)},
        ),
    ],
)
def test_optimisers_get_the_extra_arguments_that_they_need(optimizer, extra):
    @jax.jit
    def step(network):
        gradient = jax.grad(mean_loss)(network)
        change, _ = optimizer.update(gradient, optimizer.init(network), network, **extra)
        return optax.apply_updates(network, change)

    found = train(LINEAR, optimizer, epochs=1).network
    np.testing.assert_allclose(named(found, ""), named(step(LINEAR), ""), atol=1e-6)


def test_an_optimiser_with_a_key_and_odd_types_resumes_exactly(tmp_path):
    def noisy(seed):
        noise = optax.add_noise(0.1, 0.5, key=jax.random.key(seed, impl="rbg"))
        return optax.chain(noise, optax.adam(0.1, mu_dtype=jnp.bfloat16))

    train(LINEAR, noisy(0), checkpoint=tmp_path / "run")
    resumed = train(LINEAR, noisy(0), checkpoint=tmp_path / "run", epochs=5)
    assert resumed.history.equals(train(LINEAR, noisy(0), epochs=5).history)
    with pytest.raises(ValueError, match="differs in the optimizer"):
        train(LINEAR, noisy(1), checkpoint=tmp_path / "run", epochs=5)


@pytest.mark.parametrize(("failing", "outcome"), [(0, "later write"), (1, "save the result")])
def test_a_failed_write_is_recorded_and_training_goes_on(failing, outcome, tmp_path, monkeypatch):
    replace, calls = os.replace, []

    def fail_once(source, target):
        calls.append(target)
        if len(calls) == failing + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_once)
    with pytest.warns(pj.InferenceWarning, match=f"No space.*{outcome}"):
        trained = train(LINEAR, checkpoint=tmp_path / "run")
    assert [problem.kind for problem in trained.problems] == ["checkpoint"]
    assert trained.history.equals(train(LINEAR).history)
    assert trained.history.equals(train(LINEAR, checkpoint=tmp_path / "run").history)


def test_float64_is_trained_in_only_on_purpose():
    assert MODULE.layers[0].weight.dtype == np.float64
    assert train(MODULE).dtype == np.float32
    assert train(LINEAR, dtype=float).dtype == np.float64
    ours = jax.device_put(nn.Dense(3, 3, dtype=float))
    first, second = narrowed(nn.Sequential(OwnActivation(ours), MODULE)).layers
    assert (first.layer.weight.dtype, second.layers[0].weight.dtype) == (np.float64, np.float32)
    with pytest.raises(ValueError, match="type of float"):
        train(LINEAR, dtype=int)


class OwnActivation(eqx.Module):
    layer: nn.Layer
    activation: object = eqx.field(static=True, default_factory=lambda: jax.nn.softplus)

    def __call__(self, x):
        return self.activation(self.layer(x))


@pytest.mark.parametrize("network", [MODULE, OwnActivation(LINEAR)])
def test_other_libraries_networks_pickle(network):
    trained = train(network)
    for other in (pickle.loads(pickle.dumps(trained)), copy.deepcopy(trained)):
        np.testing.assert_array_equal(other.predict(X).mean, trained.predict(X).mean)


def test_every_activation_survives_as_itself():
    for function in (*ACTIVATIONS.values(), jnp.sin, jax.scipy.special.erf):
        network = nn.Sequential(function)
        for other in (pickle.loads(pickle.dumps(network)), copy.deepcopy(network)):
            assert other[0].function is function


def test_a_trained_module_is_fine_tuned_by_its_own_paths_or_by_either_tree():
    start = train(MODULE).network

    def is_first_layer(tree):
        name = jax.tree_util.keystr
        return jax.tree.map_with_path(lambda path, _: name(path).startswith(".layers[0]"), tree)

    tuned = train(start, optax.chain(optax.sgd(0.1), optax.freeze(is_first_layer))).network
    np.testing.assert_array_equal(tuned.layers[0].weight, start.layers[0].weight)
    assert not np.allclose(tuned.layers[1].weight, start.layers[1].weight)
    mask = is_bias(start)
    tuned = train(start, optax.chain(optax.sgd(0.1), optax.freeze(lambda _: mask))).network
    np.testing.assert_array_equal(tuned.layers[1].bias, start.layers[1].bias)


def test_a_mask_for_a_flat_list_of_weights_still_serves():
    listed = optax.adamw(0.1, weight_decay=1.0, mask=lambda weights: [w.ndim > 1 for w in weights])
    as_tree = optax.adamw(
        0.1, weight_decay=1.0, mask=lambda w: jax.tree.map(np.logical_not, is_bias(w))
    )
    one, other = (
        train(LINEAR, each, weight_decay=0.1, validation=0.25) for each in (listed, as_tree)
    )
    np.testing.assert_array_equal(one.network(X), other.network(X))


def test_a_module_that_runs_only_in_float64_stays_so():
    class Shifted(eqx.Module):
        conv: eqx.nn.Conv1d

        def __call__(self, x):
            return self.conv(x[None] - np.full((1, 3), 0.5))[0]

    assert train(Shifted(eqx.nn.Conv1d(1, 1, 3, key=jax.random.key(0)))).dtype == np.float64


def test_dropout_goes_into_a_sequential_of_equinox():
    linear = eqx.nn.Linear(3, 1, key=jax.random.key(0))
    still = optax.sgd(0.0)
    with_dropout = train(eqx.nn.Sequential([nn.Dropout(0.5), linear]), still)
    without = train(linear, still)
    assert with_dropout.history.loss.nunique() == 2
    np.testing.assert_allclose(with_dropout.predict(X).mean, without.predict(X).mean, rtol=1e-6)


def test_scores_match_several_responses_by_name():
    table = pd.DataFrame({"u": Y + 5, "v": Y - 5})
    trained = nn.train(nn.Dense(3, 2), X, table, likelihood="normal", epochs=1)
    errors = np.asarray(trained.predict(X).mean) - table.to_numpy()
    assert pj.scores.mse(trained, X, table[["v", "u"]]) == pytest.approx(np.mean(errors**2))
