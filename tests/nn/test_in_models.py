import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probjax as pj

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=30)


def regression(network):
    @pj.model
    def model(m, X, y=None):
        mean = m.derive("mean", m.network("w", network, pj.Normal(0, 2))(X)[:, 0])
        m.observe("y", pj.Normal(mean, 1), y)

    return model


@pytest.mark.slow
def test_a_linear_network_has_the_posterior_of_linear_regression():
    post = pj.sample(regression(pj.nn.mlp(2, [], 1))(X=pd.DataFrame(X), y=Y))
    design = np.c_[X, np.ones(30)]
    cov = np.linalg.inv(design.T @ design + np.eye(3) / 4)
    error = post["w"].mean((0, 1)) - cov @ design.T @ Y
    assert (np.abs(error) < 4 * pj.mcse(post["w"])).all()
    far = np.array([[0, 0, 1], [20, 20, 1.0]])
    spread = post.predict(X=pd.DataFrame(far[:, :2]))["mean"].std(0)
    np.testing.assert_allclose(spread, np.sqrt(np.diag(far @ cov @ far.T)), rtol=4 / 2000**0.5)


def test_a_module_written_for_one_row_is_mapped_over_rows_in_double_precision():
    module = eqx.nn.Linear(2, 1, key=jax.random.key(0), dtype=np.float32)
    w, square = np.array([0.1, 0.7, 1 / 3]), X[:2]  # `weight @ square` would pass for a batch.
    found = regression(module)(X=square, y=Y[:2]).log_density({"w": w})
    expected = (
        stats.norm.logpdf(Y[:2], square @ w[:2] + w[2]).sum() + stats.norm.logpdf(w, 0, 2).sum()
    )
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.slow
def test_a_cnn_has_second_derivatives_for_standard_errors():
    cnn, images = pj.nn.cnn((4, 4, 1), [1], [], 1, dtype=float), RNG.normal(size=(30, 4, 4))
    model = regression(cnn)(X=images, y=Y)
    w = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(cnn)])
    expected = stats.norm.logpdf(Y, cnn(images)[:, 0]).sum()
    assert np.sum(model.terms({"w": w})["y"]) == pytest.approx(expected)
    curvature = jax.jit(jax.hessian(lambda w: model.log_density({"w": w})))(w)
    assert curvature[-1, -1] == pytest.approx(-30 - 1 / 4)


def test_faults_are_named():
    with pytest.raises(pj.ModelError, match=r"takes 3 numbers a row.*\(2,\)"):
        pj.sample(regression(pj.nn.mlp(3, [], 1))(X=X, y=Y))
    with pytest.raises(pj.ModelError, match="callable pytree"):
        pj.sample(regression(np.tanh)(X=X, y=Y))
