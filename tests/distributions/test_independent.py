"""`Independent`, mixtures of different families, and parts of vectors."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import probjax as pj

KEY = jax.random.key(0)
CENTRES = np.array([[0.0, 1.0, 2.0], [4.0, 1.0, -1.0]])
COV = np.array([[2.0, 0.8, 0.3], [0.8, 1.0, -0.2], [0.3, -0.2, 1.5]])


def close(actual, expected, rtol=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=rtol)


@pytest.mark.slow
def test_independent_makes_batch_axes_one_event():
    x = np.random.default_rng(0).normal(size=(5, 1, 3))
    vectors = pj.Independent(pj.Normal(CENTRES, 2))
    assert (vectors.batch_shape, vectors.event_shape) == ((2,), (3,))
    assert vectors.support is pj.real_vector
    close(vectors.log_prob(x), stats.norm(CENTRES, 2).logpdf(x).sum(-1))
    close(vectors.entropy(), [3 * stats.norm(0, 2).entropy()] * 2)
    close(vectors.variance, np.full((2, 3), 4.0))
    assert vectors.sample(KEY, 4).shape == (4, 2, 3)
    matrices = pj.Independent(pj.Poisson(CENTRES + 2), axes=2)
    counts = np.arange(6).reshape(2, 3)
    close(matrices.log_prob(counts), stats.poisson(CENTRES + 2).logpmf(counts).sum())
    assert matrices.log_prob(counts - 1) == -np.inf
    with pytest.raises(ValueError, match="shapes"):
        vectors.log_prob(np.zeros((2, 1)))
    with pytest.raises(pj.DataError, match="batch shape"):
        pj.Independent(pj.Normal(0, 1))


@pytest.mark.slow
def test_a_mixture_of_families_with_different_supports():
    weights = [0.5, 0.3, 0.2]
    mixed = pj.Mixture(weights, [pj.Rayleigh(2), pj.Logistic(-1, 2), pj.Uniform(1, 4)])
    parts = [stats.rayleigh(0, 2), stats.logistic(-1, 2), stats.uniform(1, 3)]
    x = np.array([-3.0, 0.0, 0.5, 2.0, 6.0])
    close(mixed.log_prob(x), np.log(np.dot(weights, [part.pdf(x) for part in parts])))
    close(mixed.cdf(x), np.dot(weights, [part.cdf(x) for part in parts]))
    close(mixed.mean, np.dot(weights, [part.mean() for part in parts]))
    assert np.isnan(mixed.log_prob(np.nan))
    draws = np.asarray(mixed.sample(KEY, 2000))
    assert stats.kstest(draws, lambda y: np.dot(weights, [p.cdf(y) for p in parts])).pvalue > 1e-3
    assert mixed.support.extremes() == (-np.inf, np.inf)
    bounded = pj.Mixture([0.5, 0.5], [pj.Beta(2, 2), pj.Uniform(0.5, np.array([3.0, 4.0]))])
    close(bounded.support.extremes()[1], [3, 4])
    close(pickle.loads(pickle.dumps(mixed)).log_prob(x), mixed.log_prob(x))


def test_a_component_has_no_effect_on_gradients_outside_its_support():
    class Bare(pj.Distribution):
        support = pj.positive

        def __init__(self, power):
            self.power = power

        def log_prob(self, x):
            return jnp.log(self.power) + (self.power - 1) * jnp.log(x) - x**self.power

    def density(power, x):
        return pj.Mixture([0.4, 0.6], [Bare(power), pj.Normal(0, 1)]).log_prob(x)

    close(jax.jit(jax.grad(density, (0, 1)))(1.5, -2.0), [0, 2])


def test_a_mass_outweighs_a_density_only_where_there_is_one():
    mixed = pj.Mixture([0.4, 0.6], [pj.Binomial(3, 0.5), pj.Normal(1, 2)])
    normal = 0.6 * stats.norm(1, 2).pdf([2.5, 7.0])
    close(np.exp(jax.jit(mixed.log_prob)(np.array([2.0, 2.5, 7.0]))), [0.4 * 3 / 8, *normal])
    counts = pj.Mixture([0.4, 0.6], [pj.Binomial(3, 0.5), pj.Geometric(0.2)])
    close(np.exp(counts.log_prob([0, 2, 9])), [0.05, 0.15 + 0.6 * 0.16, 0.6 * 0.2 * 0.8**8])
    assert counts.support.integer


def test_components_that_do_not_match_are_refused():
    with pytest.raises(pj.DataError, match="2 weights, but 1"):
        pj.Mixture([0.5, 0.5], [pj.Normal(0, 1)])
    with pytest.raises(pj.DataError, match="one event shape"):
        pj.Mixture([0.5, 0.5], [pj.Normal(0, 1), pj.Dirichlet([1, 1])])
    with pytest.raises(pj.ModelError, match="different kinds of set"):
        pj.Mixture([0.5, 0.5], [pj.MultivariateNormal(0, COV), pj.Dirichlet([1, 1, 1])])


@pytest.mark.slow
def test_a_part_of_a_vector_has_its_marginal_density_and_conditional_draws():
    parts = [pj.MultivariateNormal(CENTRES[0], COV), pj.Independent(pj.Normal(CENTRES[1], 2))]
    mixed = pj.Mixture([0.3, 0.7], parts)
    x, kept = np.array([2.0, np.nan, 0.5]), [0, 2]
    block = COV[np.ix_(kept, kept)]
    joint = np.array(
        [
            0.3 * stats.multivariate_normal(CENTRES[0, kept], block).pdf(x[kept]),
            0.7 * stats.norm(CENTRES[1, kept], 2).pdf(x[kept]).prod(),
        ]
    )
    close(jax.jit(mixed._log_prob_of_known)(x), np.log(joint.sum()))
    slopes = np.linalg.solve(block, COV[kept, 1])
    means = np.array([1 + slopes @ (x[kept] - CENTRES[0, kept]), 1])
    sds = np.sqrt([COV[1, 1] - slopes @ COV[kept, 1], 4])
    draws = np.asarray(jax.jit(mixed._complete)(KEY, np.tile(x, (3000, 1))))
    assert np.all(draws[:, kept] == x[kept])

    def cdf(y):
        return stats.norm(means, sds).cdf(y[:, None]) @ joint / joint.sum()

    assert stats.kstest(draws[:, 1], cdf).pvalue > 1e-3


@pj.model
def contaminated(m, Y):
    centre = m.param("centre", pj.real_vector, shape=2)
    scale = m.param("scale", pj.Mixture([0.5, 0.5], [pj.Exponential(1), pj.LogNormal(0, 1)]))
    spread = m.param("spread", pj.Independent(pj.Rayleigh([3, 4])))
    parts = [pj.Independent(pj.Normal(centre, scale)), pj.Independent(pj.Cauchy(0, spread))]
    m.observe("Y", pj.Mixture([0.8, 0.2], parts), Y)


@pytest.mark.slow
def test_they_serve_as_priors_and_likelihoods(tmp_path):
    Y = np.random.default_rng(1).normal([2, -1], 0.7, (30, 2))

    def loss(p):
        centre, scale, spread = p[:2], p[2], p[3:]
        logs = [stats.norm(centre, scale).logpdf(Y), stats.cauchy(0, spread).logpdf(Y)]
        rows = special.logsumexp(np.sum(logs, -1), 0, b=[[0.8], [0.2]])
        prior = np.log((stats.expon.pdf(scale) + stats.lognorm(1).pdf(scale)) / 2)
        return -(rows.sum() + prior + stats.rayleigh(0, [3, 4]).logpdf(spread).sum())

    best = optimize.minimize(loss, [2, -1, 0.7, 2, 3], method="Nelder-Mead", tol=1e-6).x
    fit = pj.fit_map(contaminated(Y), start={"centre": [2, -1]})
    close(np.hstack([fit.params[name] for name in ("centre", "scale", "spread")]), best, 1e-4)
    fit.save(tmp_path / "fit")
    assert pj.load(tmp_path / "fit", contaminated(Y)).predict(draws=5)["Y"].shape == (5, 30, 2)
