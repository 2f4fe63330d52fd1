"""The checkpoints beside this file are of format 1, from runs that were cut short.

Every release must resume them: never replace one. Of the sampler's, `sampling` has its fields by
position, as the first release wrote them, `sampling_by_name` has them by name, and
`sampling_standardised` has a map for its effects. Training's are by position and by name too, and
`training_float64` is of a network that would now be trained in float32.
"""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from probjax import nn
from probjax.runtime import checkpoint, storage

Y = np.array([1.0, 2.0, 4.0])


@pj.model
def levels(m, y):
    theta = m.param("theta", pj.Normal(m.param("mu", pj.Normal(0, 1)), 1), shape=3)
    m.observe("y", pj.Normal(theta, 1), y)


@pj.model
def rates(m, y):
    a = m.param("a", pj.Normal(0, m.param("tau", pj.LogNormal(0, 0.5))), shape=3)
    m.observe("y", pj.Poisson(log_rate=a), y)


NETWORKS = {
    "training": nn.mlp(1, [2], 1),
    "training_float64": jax.tree_util.Partial(lambda w, x: x @ w, jnp.ones(1)),
    "training_by_name": nn.Sequential(
        nn.BatchNorm(1), nn.Dense(1, 4), nn.Dropout(0.25), nn.Dense(4, 1)
    ),
}


def train(name, epochs, **settings):
    return nn.train(NETWORKS[name], Y[:, None], Y, likelihood="normal", epochs=epochs, **settings)


@pytest.fixture
def upgraded(monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoint, "SOFTWARE", "a later release")
    return lambda name: shutil.copy(Path(__file__).with_name(f"{name}.checkpoint"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sampling", "sampling_by_name"])
def test_sampling_goes_on_from_an_old_checkpoint(name, upgraded):
    path = upgraded(name)
    saved = storage.read(path, "sampling checkpoint")["snapshot"]
    before = (saved["arrays"][0] if name == "sampling" else saved["stored"]["values"])[0]
    for model, seed, cause in [(levels(Y + 1), 0, "the data of 'y'"), (levels(Y), 1, "seed")]:
        with pytest.raises(ValueError, match=cause):
            pj.sample(model, seed=seed, checkpoint=path)
    mu = pj.sample(levels(Y), checkpoint=path)["mu"]
    assert before.shape == (4, 25) and mu.shape == (4, 1000)
    np.testing.assert_array_equal(mu[:, :25], before)
    assert abs(mu.mean() - Y.sum() / 5) < 4 * pj.mcse(mu)
    assert abs(mu.std() - 0.4**0.5) < 4 * pj.mcse(mu, "sd")


@pytest.mark.slow
def test_sampling_goes_on_in_the_coordinates_of_its_checkpoint(upgraded):
    path = upgraded("sampling_standardised")
    before = storage.read(path, "sampling checkpoint")["snapshot"]["stored"]["values"][0]
    post = pj.sample(rates(Y), checkpoint=path)
    np.testing.assert_array_equal(post["tau"][:, :25], before)
    log_tau, a = np.linspace(-3, 3, 200), np.linspace(-12, 4, 2000)
    joint = stats.norm.pdf(a, 0, np.exp(log_tau)[:, None, None]) * stats.poisson.pmf(
        Y[:, None], np.exp(a)
    )
    weights = joint.sum(axis=2).prod(axis=1) * stats.norm.pdf(log_tau, 0, 0.5)
    means = weights @ (joint @ a / joint.sum(axis=2)) / weights.sum()
    assert post.info["standardized"] == ("a",)
    assert np.all(np.abs(post["a"].mean((0, 1)) - means) < 4 * pj.mcse(post["a"]))


@pytest.mark.parametrize("shortcut", ["divergences", "multimodal"])
def test_a_shortcut_that_the_first_release_took_is_reported(shortcut, upgraded):
    path = upgraded("sampling")
    saved = storage.read(path, "sampling checkpoint")
    *counts, caution, notes = saved["snapshot"]["own"]
    if shortcut == "divergences":
        caution = (*caution[:2], 0.01, *caution[3:])  # The rate in a block that was redrawn.
    else:
        notes = notes | {"rescued": (2,)}
    saved["snapshot"]["own"] = (*counts, caution, notes)
    storage.write(path, "sampling checkpoint", saved)
    with pytest.warns(pj.InferenceWarning, match="earlier release"):
        post = pj.sample(levels(Y), checkpoint=path)
    assert [problem.kind for problem in post.problems] == [shortcut]


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_training_goes_on_from_an_old_checkpoint(name, upgraded):
    path = upgraded(name)
    assert len(storage.read(path, "training checkpoint")["scores"]) == 2
    train(name, 3, checkpoint=path)
    resumed = train(name, 4, checkpoint=path)
    unbroken = train(name, 4, dtype="float64" if name == "training_float64" else None)
    np.testing.assert_allclose(resumed.history.loss, unbroken.history.loss, 1e-5)
    np.testing.assert_allclose(
        resumed.predict(Y[:, None]).mean, unbroken.predict(Y[:, None]).mean, 1e-5
    )
    assert resumed.dtype == unbroken.dtype


def test_a_saved_network_keeps_its_running_statistics():
    network = pj.load(Path(__file__).with_name("BatchNorm.probjax")).network
    assert jax.tree.structure(network) == jax.tree.structure(NETWORKS["training_by_name"])
    running = network[0].running
    np.testing.assert_allclose([*running.mean, *running.variance], [7 / 3, 7 / 3], 1e-6)
