"""The two checkpoints beside this file are of format 1, from runs that were cut short.

Every release must resume them: never replace one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import probjax as pj
from probjax.mcmc import checkpoint
from probjax.nn import checkpoints
from probjax.runtime import storage

Y = np.array([1.0, 2.0, 4.0])


@pj.model
def levels(m, y):
    theta = m.param("theta", pj.Normal(m.param("mu", pj.Normal(0, 1)), 1), shape=3)
    m.observe("y", pj.Normal(theta, 1), y)


def train(path, epochs):
    return pj.nn.train(
        pj.nn.mlp(1, [2], 1), Y[:, None], Y, likelihood="normal", epochs=epochs, checkpoint=path
    )


@pytest.fixture
def upgraded(monkeypatch, tmp_path):
    for module in (checkpoint, checkpoints):
        monkeypatch.setattr(module, "SOFTWARE", "a later release")
    return lambda name: shutil.copy(Path(__file__).with_name(f"{name}.checkpoint"), tmp_path)


def test_sampling_goes_on_from_an_old_checkpoint(upgraded):
    path = upgraded("sampling")
    before = storage.read(path, "sampling checkpoint")["snapshot"]["arrays"][0][0]
    for model, seed, cause in [(levels(Y + 1), 0, "the data of 'y'"), (levels(Y), 1, "seed")]:
        with pytest.raises(ValueError, match=cause):
            pj.sample(model, seed=seed, checkpoint=path)
    mu = pj.sample(levels(Y), checkpoint=path)["mu"]
    assert before.shape == (4, 25) and mu.shape == (4, 1000)
    np.testing.assert_array_equal(mu[:, :25], before)
    assert abs(mu.mean() - Y.sum() / 5) < 4 * pj.mcse(mu)
    assert abs(mu.std() - 0.4**0.5) < 4 * pj.mcse(mu, "sd")


def test_training_goes_on_from_an_old_checkpoint(upgraded):
    path = upgraded("training")
    assert len(storage.read(path, "training checkpoint")["scores"]) == 2
    np.testing.assert_allclose(train(path, 4).history.loss, train(None, 4).history.loss, 1e-5)
