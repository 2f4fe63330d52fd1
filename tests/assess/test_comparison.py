from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from probjax.results.psis import smooth

FLIPS = (np.arange(20) % 4 == 0) * 1.0


@pj.model
def bell(m, y):
    m.observe("y", pj.Normal(m.param("a", pj.Normal(0, 1)), 1), y)


@pj.model
def coin(m, y):
    m.observe("y", pj.Bernoulli(logits=m.param("a", pj.Normal(0, 1))), y)


@pytest.mark.slow
def test_a_mass_is_not_ranked_against_a_density(tmp_path):
    pj.loo(pj.sample(coin(FLIPS))).save(tmp_path / "coin")
    with pytest.raises(pj.DataError, match=r"'coin' and 'bell'.*mass"):
        pj.compare({"coin": pj.load(tmp_path / "coin"), "bell": pj.sample(bell(FLIPS))})


def test_responses_are_compared_exactly_even_from_older_files():
    tiny = FLIPS * 1e-9 / 3
    grams, single, kilograms = (
        pj.loo(pj.sample(bell(y))) for y in (tiny, tiny.astype(np.float32), tiny / 1000)
    )
    for first in (grams, replace(grams, _observations=None)):
        assert pj.compare({"a": first, "b": single}).elpd_diff.min() > -0.01
        with pytest.raises(pj.DataError, match="same values"):
            pj.compare({"a": first, "b": kilograms})


@pytest.mark.slow
def test_one_joint_observation_has_one_log_likelihood_and_no_loo():
    y, covariance = np.array([0.3, -1.0, 0.8]), np.eye(3) + 0.5

    @pj.model
    def vector(m, y):
        mean = m.param("a", pj.Normal(0, 1)) * jnp.ones_like(y)
        m.observe("y", pj.MultivariateNormal(mean, covariance), y)

    post = pj.sample(vector(y))
    with pytest.raises(pj.ModelError, match="one joint density"):
        pj.loo(post)
    exact = stats.multivariate_normal(cov=covariance).logpdf(y - post["a"][..., None])
    exported = post.to_arviz(log_likelihood=True, predictions=True)
    np.testing.assert_allclose(exported.log_likelihood["y"], exact[..., None])
    np.testing.assert_array_equal(exported.observed_data["y"], y)
    assert exported.posterior_predictive["y"].shape == (4, 1000, 3)
    assert pj.scores.log_density(post, {"y": y}) == pytest.approx(np.log(np.exp(exact).mean()))
    assert pj.predictive_check(post, np.mean).observed == pytest.approx(y.mean())


def logistic_loo(x, y, rng):
    """Each row's Pareto k and its error against exact leave-one-out, for one slope."""
    grid = np.sinh(np.linspace(-10, 10, 4001)) / 1000  # Dense near 0.

    def log_likelihoods(slopes):
        return -np.logaddexp(0, np.outer((1 - 2 * y) * x, slopes))

    each = log_likelihoods(grid)
    joint = each.sum(0) + stats.norm.logpdf(grid, 0, 3) + np.log(np.gradient(grid))
    exact = special.logsumexp(joint) - special.logsumexp(joint - each, axis=1)
    drawn = log_likelihoods(np.interp(rng.random(4000), np.cumsum(special.softmax(joint)), grid))
    log_weights, k = smooth(-drawn, 1.0)
    return k, np.abs(special.logsumexp(drawn + log_weights, axis=1) - exact)


def test_pareto_k_clears_rows_that_are_predicted_almost_surely():
    rng = np.random.default_rng(0)
    for _ in range(5):
        x = rng.normal(size=100) * 6
        k, error = logistic_loo(x, rng.random(100) < special.expit(x), rng)
        assert k[error < 1e-3].max() < 0.7


def test_pareto_k_flags_nearly_constant_weights_that_hide_a_region():
    # The first row alone rules out negative slopes, though nearly every draw predicts it surely.
    rng = np.random.default_rng(0)
    x, y = np.r_[1000, np.full(10, 0.3)], np.arange(11) <= 5
    k, error = np.transpose([np.array(logistic_loo(x, y, rng))[:, 0] for _ in range(10)])
    assert error.min() > 0.1
    assert np.median(k) > 0.7


@pytest.mark.parametrize("shape", [0.3, 0.6, 0.9, 1.5])
def test_pareto_k_recovers_the_shape_of_real_tails(shape):
    ratios = np.random.default_rng(0).exponential(shape, (50, 4000))  # The logs of Pareto draws.
    k = smooth(ratios, 1.0)[1]
    shrunk = (190 * shape + 5) / 200  # By the prior, for a tail of 190 draws.
    assert k.mean() == pytest.approx(shrunk, abs=4 * stats.sem(k))
