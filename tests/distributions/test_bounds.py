"""A parameter next to a bound has as exact a density as one next to 0."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import probjax as pj
from probjax.modeling.analysis import target_of

pytestmark = pytest.mark.slow

POINTS = [-300.0, -40.0, -36.0, -20.0, -6.0, 0.0, 0.7, 6.0, 7.5, 20.0, 33.0, 36.5, 40.0, 300.0]


class Kumaraswamy(pj.Distribution):
    support = pj.unit_interval

    def log_prob(self, x):
        return jnp.where((x <= 0) | (x >= 1), -jnp.inf, -0.8 * jnp.log1p(-(x**2.5)))


class Arcsine(pj.Distribution):
    def __init__(self, low, high):
        self.low, self.high, self.support = low, high, pj.interval(low, high)

    def log_prob(self, x):
        return -jnp.log(jnp.sqrt(x - self.low) * (self.high - x) ** 0.5)


def prior(distribution):
    return lambda m: m.param("p", distribution)


def seen(family, value, support=pj.unit_interval, **options):
    return lambda m: m.observe("y", family(m.param("p", support)), np.array(value), **options)


def added(term, support):
    return lambda m: m.add("y", term(m.param("p", support)))


def beta(a, b):
    return lambda p: (a - 1) * mp.log(p) + (b - 1) * mp.log(1 - p)


def by_group(m):
    p = m.param("p", pj.unit_interval, shape=1)
    m.observe("y", pj.Bernoulli(p[np.zeros(3, int)]), np.array([0, 1, 0]))


# Each has its log density, up to a constant, at the share p of the way along its interval.
CASES = {
    "singular": (prior(pj.Beta(0.1, 0.1)), beta(0.1, 0.1)),
    "vanishing": (prior(pj.Beta(300.0, 200.0)), beta(300, 200)),
    "uniform": (prior(pj.Uniform(-0.1, 0.3)), beta(1, 1)),
    "truncated": (
        prior(pj.Truncated(pj.Beta(2.0, 0.1), 0.25)),
        lambda p: beta(2, 0.1)(0.25 + 0.75 * p),
    ),
    "user's power": (prior(Kumaraswamy()), lambda p: -0.8 * mp.log(1 - p**2.5)),
    "user's interval": (prior(Arcsine(2.1, 5.3)), beta(0.5, 0.5)),
    "scaled": (
        added(lambda x: pj.Beta(0.2, 0.3).log_prob((x - 1) / 49), pj.interval(1, 50)),
        beta(0.2, 0.3),
    ),
    "correlation": (added(lambda x: jnp.log(1 - x**2), pj.interval(-1, 1)), beta(2, 2)),
    "root": (
        added(lambda p: jnp.log(1 - jnp.sqrt(p)), pj.unit_interval),
        lambda p: mp.log(1 - p**0.5),
    ),
    "binomial": (seen(lambda p: pj.Binomial(10, p), 3), beta(4, 8)),
    "complement": (seen(lambda p: pj.Binomial(10, 1 - p), 3), beta(8, 4)),
    "geometric": (seen(pj.Geometric, 4), beta(2, 4)),
    "negative binomial": (seen(lambda p: pj.NegativeBinomial(2 * (1 - p) / p, 2), 3), beta(3, 4)),
    "indexed": (by_group, beta(2, 3)),
    "rows left out": (
        seen(lambda p: pj.Bernoulli(p * np.ones(3)), [0, 1, 0], where=np.array([1, 1, 0], bool)),
        beta(2, 2),
    ),
    "extra zeros": (seen(lambda p: pj.ZeroInflated(pj.Gamma(2, 1), p), [0, 1.0]), beta(2, 2)),
    "weights": (
        seen(lambda p: pj.Mixture([p, 1 - p], pj.Uniform([0, 2], [1, 3])), [0.5, 2.5]),
        beta(2, 2),
    ),
}


def check(function, exact, points=POINTS):
    """Compare a model's log density and its slope with a function of the unconstrained value."""
    target = target_of(pj.model(function)())
    run = jax.jit(jax.vmap(jax.value_and_grad(lambda u: target.log_density(u[None]))))
    values, slopes = run(np.array([0.0, *points]))
    with mp.workdps(200):
        changes = [float(exact(mp.mpf(u)) - exact(mp.mpf(0))) for u in points]
        gradients = [float(mp.diff(exact, u)) for u in points]
    np.testing.assert_allclose(values[1:] - values[0], changes, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(slopes[1:], gradients, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_both_ends_of_an_interval_are_exact(name):
    function, density = CASES[name]

    def exact(u):
        p = 1 / (1 + mp.exp(-u))
        return density(p) + mp.log(p * (1 - p))

    check(function, exact)


def test_a_single_bound_away_from_zero_is_exact():
    shifted = added(lambda x: pj.Gamma(0.1, 1).log_prob(x - 5), pj.interval(5, None))
    check(shifted, lambda u: 0.1 * u - mp.exp(u), POINTS[:8])


def test_an_element_of_a_simplex_is_exact_next_to_one():
    def exact(u):
        return beta(4.1, 8.3)(1 / (1 + mp.exp(-mp.sqrt(2) * u)))

    def shares(m):
        m.observe("y", pj.Binomial(10, m.param("p", pj.Dirichlet([0.1, 0.3]))[0]), 3)

    check(shares, exact, POINTS[1:-1])


def test_a_correlation_next_to_one_is_exact():
    check(prior(pj.LKJCholesky(2, 0.1)), lambda u: -0.2 * mp.log(mp.cosh(u)))


def test_all_successes_are_sampled_as_cleanly_as_none():
    @pj.model
    def coins(m, k):
        p = m.param("p", pj.Beta(0.1, 0.1), shape=2)
        m.observe("k", pj.Binomial(10, p), k)
        m.derive("log_gap", jnp.log(jnp.stack([p[0], 1 - p[1]])))

    post = pj.sample(coins(np.array([0, 10])), progress=False)
    assert not post.stats["divergent"].any()
    for logs in np.moveaxis(post["log_gap"], -1, 0):
        assert abs(logs.mean() - float(mp.digamma(0.1) - mp.digamma(10.2))) < 4 * pj.mcse(logs)


@pytest.mark.parametrize("support", [pj.interval(2459000, 2461000), pj.interval(2459000, None)])
def test_a_bound_far_from_zero_spoils_no_product_of_residuals(support):
    times = 2459900 + 1e-3 * np.arange(-2.0, 3.0)

    @pj.model
    def timing(m):
        z = (times - m.param("t", support, shape=1)[np.zeros(5, int)]) / 1e-3
        m.add("y", -jnp.log1p(z * z * z * z))

    u = np.asarray(support.unconstrain(np.array([2459900.0])))
    exact = -np.log1p(np.arange(-2.0, 3.0) ** 4).sum()
    assert target_of(timing()).log_density(u, (), ()) == pytest.approx(exact, abs=1e-4)


def test_a_users_rule_for_a_logarithm_is_kept():
    @jax.custom_jvp
    def stiff(x):
        return jnp.log1p(x)

    stiff.defjvps(lambda dx, _, x: 0 * dx)
    target = target_of(pj.model(added(lambda p: stiff(-p), pj.unit_interval))())
    assert jax.grad(lambda u: target.log_density(u, (), ()))(np.ones(1)) == 0


def test_predictions_from_values_rounded_onto_a_bound_say_so():
    @pj.model
    def tiny(m, y):
        m.observe("y", pj.Normal(jnp.log(1 - m.param("p", pj.unit_interval)), 1), y)

    fit = pj.fit_mle(tiny(np.array([-49.0, -51.0])))
    assert fit.log_likelihood == pytest.approx(-np.log(2 * np.pi) - 1)
    with pytest.warns(pj.InferenceWarning, match="'p' comes so near a bound"):
        fit.predict()
