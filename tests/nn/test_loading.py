import jax
import numpy as np
import pandas as pd
import pytest

import probjax as pj
from probjax import nn

pytestmark = pytest.mark.slow

IMAGES = np.arange(4 * 36).reshape(4, 6, 6) % 5
LABELS = ["cat", "dog", "dog", "cat"]


def every_layer():
    image = [nn.Embedding(5, 2), nn.Conv(2, 3, padding="valid"), jax.nn.relu, nn.MaxPool()]
    return nn.Sequential(*image, nn.Flatten(), nn.Residual(jax.nn.tanh), nn.Dense(12, 2))


def test_built_in_layers_reload_with_nothing_else(tmp_path):
    trained = nn.train(every_layer(), IMAGES, LABELS, epochs=2)
    trained.save(tmp_path / "net")
    loaded = pj.load(tmp_path / "net")
    assert jax.tree.structure(loaded.network) == jax.tree.structure(trained.network)
    np.testing.assert_array_equal(loaded.predict(IMAGES).logits, trained.network(IMAGES))
    pd.testing.assert_frame_equal(loaded.history, trained.history)
    assert loaded.classify(IMAGES[0]).tolist() == [trained.classify(IMAGES)[0]]
    with pytest.warns(pj.InferenceWarning, match=r"trained on \(6, 6\)"):
        loaded.classify(np.zeros((1, 7, 7), int))


def test_an_activation_of_ones_own_needs_a_template(tmp_path):
    def network(seed):
        return nn.mlp(1, [3], 1, activation=lambda x: x * x, seed=seed)

    x = np.linspace(0, 1, 5)
    trained = nn.train(network(0), x, x**2, likelihood="normal", epochs=2)
    trained.save(tmp_path / "net")
    with pytest.raises(pj.ModelError, match="model=network"):
        pj.load(tmp_path / "net")
    ours, theirs = pj.load(tmp_path / "net", network(1)).predict(x), trained.predict(x)
    assert (ours.loc == theirs.loc).all() and ours.scale == theirs.scale
    with pytest.raises(pj.ModelError, match=r"network given to pj\.load computes something else"):
        pj.load(tmp_path / "net", nn.mlp(1, [3], 1))


def test_another_likelihood_is_refused(tmp_path):
    def poisson(outputs):
        return pj.Poisson(log_rate=outputs[:, 0])

    nn.train(nn.mlp(1, [], 1), [0.0, 1.0], [1, 3], likelihood=poisson).save(tmp_path / "net")
    assert pj.load(tmp_path / "net", poisson).likelihood is poisson
    with pytest.raises(pj.ModelError, match=r"likelihood given to pj\.load"):
        pj.load(tmp_path / "net", lambda outputs: pj.Poisson(outputs[:, 0]))


@pytest.mark.parametrize("activation", [jax.nn.tanh, lambda x: x * x])
def test_bfloat16_comes_back_as_itself(activation, tmp_path):
    network = nn.Sequential(nn.BatchNorm(1), activation, nn.Dense(1, 1))
    x = np.linspace(0, 1, 5)
    trained = nn.train(network, x, x, likelihood="normal", epochs=1, dtype="bfloat16")
    trained.save(tmp_path / "net")
    loaded = pj.load(tmp_path / "net", network if activation is jax.nn.tanh else trained)
    assert loaded.dtype == "bfloat16" and loaded.network[0].running.mean.dtype == np.float32
    assert (loaded.network(x) == trained.network(x)).all()


def test_loaded_code_is_compared_on_the_scale_of_the_data(tmp_path):
    def network(first):
        return nn.Sequential(first, nn.Dense(1, 1))

    x = np.linspace(20, 80, 8)
    nn.train(network(lambda x: 1.0 * x), x, x, likelihood="normal", epochs=1).save(tmp_path / "net")
    with pytest.raises(pj.ModelError, match="computes something else"):
        pj.load(tmp_path / "net", network(lambda x: x.clip(0, 6)))
    with pytest.warns(pj.InferenceWarning, match="slightly other values"):
        pj.load(tmp_path / "net", network(lambda x: 1.01 * x))
