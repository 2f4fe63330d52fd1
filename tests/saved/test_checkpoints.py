"""The checkpoints beside this file are of format 1, from runs that were cut short.

Every release must resume them: never replace one. Of the sampler's two, `sampling` has its fields
by position, as the first release wrote them, and `sampling_by_name` has them by name.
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


def test_training_goes_on_from_an_old_checkpoint(upgraded):
    path = upgraded("training")
    assert len(storage.read(path, "training checkpoint")["scores"]) == 2
    np.testing.assert_allclose(train(path, 4).history.loss, train(None, 4).history.loss, 1e-5)
