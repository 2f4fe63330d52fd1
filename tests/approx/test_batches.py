"""Mini-batch ADVI, and the memory that large data take."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

import probjax as pj
from probjax.approx import importance, methods
from probjax.modeling.data import bind


@pj.model
def logistic(m, X, y):
    m.observe("y", pj.Bernoulli(logits=X @ m.param("beta", shape=X.shape[1])), y)


@pytest.fixture(scope="module")
def rows():
    """More than twice a subsample, and not a whole number of chunks."""
    rng = np.random.default_rng(0)
    X = rng.normal([1, 50, 0], [0, 10, 0.01], (120_001, 3))
    y = rng.random(len(X)) < special.expit(X @ [-3, 0.04, 30])
    return X, y, sm.Logit(y, X).fit(disp=False)


@pytest.mark.slow
def test_many_rows_are_taken_in_batches_unasked_and_agree_with_the_mle(rows, monkeypatch):
    X, y, fit = rows
    # These rows then count as ten million would.
    monkeypatch.setattr(methods, "_MUCH_WORK", 1e5)
    monkeypatch.setattr(importance, "_WORK", 1e8)
    post = pj.approximate(logistic(X, y), draws=1000)
    assert post.info["batch_size"] == 1024
    assert post.info["advi_converged"]
    assert post.info["proposals"] < 1000
    assert not post.info["resampled"]
    beta = post["beta"]
    assert np.all(np.abs(beta.mean(axis=(0, 1)) - fit.params) < 4 * pj.mcse(beta))
    assert np.all(np.abs(beta.std(axis=(0, 1)) - fit.bse) < 4 * pj.mcse(beta, "sd"))


@pj.model
def centred(m, x, y):
    m.observe("y", pj.Normal(m.param("b") * (x - x.mean()), 1), y)


@pj.model
def scaled_prior(m, x, y):
    m.observe("y", pj.Normal(m.param("b", pj.Normal(0, 1 / len(y))) * x, 1), y)


@pj.model
def effect_a_row(m, x, y):
    m.observe("y", pj.Normal(m.param("u", pj.Normal(0, 1), shape=len(y)) + x, 1), y)


@pytest.mark.parametrize("model", [centred, scaled_prior, effect_a_row])
def test_a_model_that_would_differ_in_batches_is_refused(model):
    x = np.sin(np.arange(100.0))
    with pytest.raises(pj.ModelError, match="batch_size="):
        pj.approximate(model(x, 2 * x), batch_size=10)


def test_auto_leaves_such_a_model_whole(monkeypatch):
    monkeypatch.setattr(methods, "_MUCH_WORK", 1)
    x = np.sin(np.arange(100.0)) + np.arange(100)
    assert pj.approximate(centred(x, 2 * x)).info["method"] == "laplace"


def test_only_large_data_that_cannot_change_are_shared(tmp_path):
    large = np.zeros(2**23)
    view = large[:]
    view.flags.writeable = False
    assert not np.shares_memory(bind("x", large), large)
    assert not np.shares_memory(bind("x", view), large)
    large.flags.writeable = False
    assert np.shares_memory(bind("x", large), large)
    assert not np.shares_memory(bind("x", large[:10]), large)

    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, large.shape).flush()
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert np.shares_memory(bind("x", mapped), mapped)
