"""Vectors and matrices, against SciPy and published formulas."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from tests.compiling import quick

KEY, DRAWS = jax.random.key(2, impl="rbg"), 4000
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
LOC, ALPHA, P = np.array([1.0, -2.0, 0.0]), np.array([0.7, 2.0, 5.0]), np.array([0.2, 0.5, 0.3])


def lkj_log_density(chol, eta):
    """Lewandowski, Kurowicka and Joe's (2009) equation 16, times the Jacobian of the factor."""
    d, k = chol.shape[-1], np.arange(1, chol.shape[-1])
    shape = eta + (d - k - 1) / 2
    constant = (d - k) @ ((2 * eta - 2 + d - k) * np.log(2) + special.betaln(shape, shape))
    jacobian = np.log(np.diagonal(chol, 0, -2, -1)[..., 1:]) @ (d - k - 1)
    return (eta - 1) * np.linalg.slogdet(chol @ chol.mT)[1] - constant + jacobian


NORMAL = stats.multivariate_normal(LOC, COV)
FAMILIES = {  # The distribution, its log density, and a function of a draw that is uniform.
    "cov": (
        pj.MultivariateNormal(LOC, COV),
        NORMAL.logpdf,
        lambda x: stats.chi2.cdf(2 * (NORMAL.logpdf(LOC) - NORMAL.logpdf(x)), 3),
    ),
    "Dirichlet": (
        pj.Dirichlet(ALPHA),
        lambda x: stats.dirichlet.logpdf(x.T, ALPHA),
        lambda x: stats.beta.cdf(x[:, 0], 0.7, 7),
    ),
    "Multinomial": (
        pj.Multinomial(12, logits=np.log(P) + 3),
        stats.multinomial(12, P).logpmf,
        lambda x: (
            stats.binom.cdf(x[:, 2], 12, 0.3)
            - np.random.default_rng(0).random(len(x)) * stats.binom.pmf(x[:, 2], 12, 0.3)
        ),
    ),
    "LKJCholesky": (
        pj.LKJCholesky(4, 1.7),
        lambda x: lkj_log_density(x, 1.7),
        lambda x: stats.beta.cdf(((x @ x.mT)[:, 3, 2] + 1) / 2, 2.7, 2.7),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_density_draws_and_moments(name):
    distribution, log_density, to_uniform = FAMILIES[name]

    def run(d, key):
        x = d.sample(key, DRAWS)
        entropy = d.entropy() if d._entropy() is not None else None
        return x, d.log_prob(x), d.mean, d.variance, entropy

    x, logs, mean, variance, entropy = jax.device_get(quick(run)(distribution, KEY))
    np.testing.assert_allclose(logs, log_density(x), rtol=1e-9, atol=1e-12)
    assert stats.kstest(to_uniform(x), "uniform").pvalue > 1e-3
    for sample, expected in ((x, mean), ((x - mean) ** 2, variance), (-logs, entropy)):
        if expected is not None:
            assert np.all(abs(sample.mean(0) - expected) <= 4 * stats.sem(sample) + 1e-12)


@pytest.mark.parametrize("name", FAMILIES)
def test_batches_and_float32(name):
    one = FAMILIES[name][0]
    batch = jax.tree.map(lambda a: np.broadcast_to(np.float32(a), (2, *np.shape(a))), one)
    assert (batch.batch_shape, batch.event_shape) == ((2,), one.event_shape)
    logs = jax.eval_shape(lambda d: d.log_prob(d.sample_like(KEY, (5, 2, *d.event_shape))), batch)
    assert (logs.shape, logs.dtype) == ((5, 2), np.float32)


def test_invalid_parameters_values_outside_and_large_shapes():
    def run(cov, p):
        invalid = [
            pj.MultivariateNormal(0, chol=cov).log_prob(LOC),
            pj.MultivariateNormal(0, cov - np.eye(3)).log_prob(LOC),
            pj.MultivariateNormal(0, cov * np.tri(3)).log_prob(LOC),
            pj.Dirichlet(-p).log_prob(P),
            pj.Multinomial(3, 2 * p).log_prob([1, 1, 1]),
            pj.Categorical(2 * p).log_prob(0),
            pj.Mixture(2 * p, pj.Normal(LOC, 1)).log_prob(0),
            pj.LKJCholesky(3, -p[0]).log_prob(np.eye(3)),
        ]
        outside = [
            pj.Dirichlet(ALPHA).log_prob(2 * p),
            pj.Multinomial(4, p).log_prob([1, 1, 1]),
            pj.LKJCholesky(3).log_prob(cov),
        ]
        factor = pj.MultivariateNormal(LOC, chol=np.linalg.cholesky(COV)).log_prob(p)
        return invalid, outside, factor, pj.Dirichlet(1e12 * p).log_prob(p)

    invalid, outside, factor, peak = quick(run)(COV, P)
    assert np.isnan(invalid).all() and np.isneginf(outside).all()
    assert factor == pytest.approx(NORMAL.logpdf(P))
    assert peak == pytest.approx(np.log(1e12 / (2 * np.pi)) - np.log(P).sum() / 2, rel=1e-9)


def test_sparse_dirichlet_draws_sit_in_the_corners():
    x = np.asarray(quick(lambda key: pj.Dirichlet([0.01] * 3).sample(key, 20_000))(KEY))
    assert np.mean(x.max(1) > 0.99) == pytest.approx(0.912, abs=4 * np.sqrt(0.912 * 0.088 / 20_000))
    assert x.max(1).min() > 0.34
