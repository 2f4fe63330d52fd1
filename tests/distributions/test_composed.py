"""Limits, extra zeros and hidden states over other bases than the table's, and users' own."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import probjax as pj
from tests.compiling import quick

KEY = jax.random.key(3, impl="rbg")
INITIAL, TRANSITION = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.3, 0.7]])


@pytest.mark.slow
def test_draws_truncated_far_in_the_tail():
    d = pj.Truncated(pj.Normal(0, 1), 38, np.inf)
    x, mean, variance = quick(lambda key: (d.sample(key, 10_000), d.mean, d.variance))(KEY)
    np.testing.assert_allclose([mean, variance**0.5], [38.026279, 0.02626], atol=3e-6)
    assert stats.kstest(x, stats.truncnorm(38, np.inf).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_truncation_keeps_infinite_moments_infinite():
    d = pj.Truncated(pj.Pareto(np.array([0.9, 1.5, 4.0]), 1), low=2)
    mean, variance = quick(lambda d: (d.mean, d.variance))(d)
    np.testing.assert_allclose([mean, variance], stats.pareto([0.9, 1.5, 4], 0, 2).stats(), 1e-9)


@pytest.mark.slow
def test_censored_normal_is_the_tobit_model():
    def run(d, x):
        return d.log_prob(x), d.cdf(x), d.mean, d.sample(KEY, 100)

    x, peer = np.array([-np.inf, -3, 0, 1, 2, 50]), stats.norm(0.5, 2)
    logs, cdf, mean, draws = quick(run)(pj.Censored(pj.Normal(0.5, 2), 0, 2), x)
    np.testing.assert_allclose(logs, [peer.logcdf(0)] * 3 + [peer.logpdf(1)] + [peer.logsf(2)] * 2)
    np.testing.assert_allclose(cdf, [0, 0, peer.cdf(0), peer.cdf(1), 1, 1])
    assert mean == pytest.approx(peer.expect(lb=0, ub=2) + 2 * peer.sf(2))
    assert (draws.min(), draws.max()) == (0, 2)


def test_zero_inflating_a_continuous_base_makes_a_hurdle():
    def logs(alpha):
        return pj.ZeroInflated(pj.Gamma(alpha, 2), logits=special.logit(0.3)).log_prob([0, 1.5])

    value, slope = quick(lambda a: (logs(a), jax.jacrev(logs)(a)))(0.5)
    np.testing.assert_allclose(np.exp(value), [0.3, 0.7 * stats.gamma.pdf(1.5, 0.5, 0, 0.5)])
    np.testing.assert_allclose(slope, [0, np.log(3) - special.digamma(0.5)])


def test_zero_weights_and_impossible_components_keep_true_gradients():
    def logs(w, rate):
        mixture = pj.Mixture(jnp.stack([w, 1 - w]), pj.Poisson(rate * np.array([0.0, 1.0])))
        return mixture.log_prob([0, 2]) + pj.ZeroInflated(pj.Poisson(rate), w).log_prob([0, 2])

    slopes = quick(jax.jacrev(logs, (0, 1)))(0.0, 4.0)
    np.testing.assert_allclose(slopes, 2 * np.array([[np.exp(4) - 1, -1], [-1, -0.5]]))


@pytest.mark.slow
def test_mixture_of_many_vectors():
    rng = np.random.default_rng(0)
    weights, locs, x = rng.dirichlet(np.ones(6)), rng.normal(0, 3, (6, 2)), rng.normal(size=(4, 2))
    d = pj.Mixture(weights, pj.MultivariateNormal(locs, np.eye(2)))
    run = quick(lambda d, x: (d.log_prob(x), d.state_probabilities(x), d.mean, d.sample(KEY, 2000)))
    logs, states, mean, draws = run(d, x)
    joint = weights * stats.norm.pdf(x[:, None], locs).prod(-1)
    np.testing.assert_allclose(np.exp(logs), joint.sum(1))
    np.testing.assert_allclose(states, joint / joint.sum(1, keepdims=True))
    np.testing.assert_allclose(mean, weights @ locs)
    assert np.all(abs(np.mean(draws, 0) - weights @ locs) < 4 * stats.sem(draws))


@pytest.mark.slow
@pytest.mark.parametrize("transition", [TRANSITION, np.array([[0.5, 0.5], [0, 1]])])
def test_hidden_markov_equals_the_sum_over_paths(transition):
    """In the second sequence, one state is all but ruled out and then has to return."""
    x, locs = np.array([[0.3, 2.0, 3.1, -0.4], [0, 400, -500, 1]]), np.array([0.0, 3.0])
    paths = np.array(list(itertools.product([0, 1], repeat=4)))
    with np.errstate(divide="ignore"):
        prior = np.log(INITIAL[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(1))
    joint = prior + stats.norm.logpdf(x[:, None], locs[paths]).sum(-1)
    logs, states = filter_and_smooth(pj.HiddenMarkov(INITIAL, transition, pj.Normal(locs, 1)), x)
    np.testing.assert_allclose(logs, special.logsumexp(joint, 1), rtol=1e-12)
    np.testing.assert_allclose(states[..., 1], special.softmax(joint, 1) @ paths, atol=1e-9)


filter_and_smooth = quick(lambda d, x: (d.log_prob(x), d.state_probabilities(x)))


@pytest.mark.slow
def test_hidden_markov_draws_follow_the_chain():
    def chain(**length):
        return pj.HiddenMarkov(INITIAL, TRANSITION, pj.Bernoulli([0.0, 1.0]), **length)

    x, mean = quick(lambda key: (chain().sample_like(key, (4000, 3)), chain(length=3).mean))(KEY)
    joint = INITIAL[:, None, None] * TRANSITION[:, :, None] * TRANSITION
    assert stats.chisquare(np.bincount(np.array(x) @ [4, 2, 1]), 4000 * joint.ravel()).pvalue > 1e-3
    np.testing.assert_allclose(mean, [joint[1].sum(), joint[:, 1].sum(), joint[..., 1].sum()])
    assert jax.eval_shape(lambda: chain().sample(KEY, (5, 7))).shape == (5, 7)
    over_time = pj.HiddenMarkov(INITIAL, TRANSITION, pj.Normal(np.zeros((6, 9, 2)), 1))
    assert (over_time.batch_shape, over_time.event_shape) == ((6,), (9,))
    with pytest.raises(pj.ModelError, match="length="):
        chain().sample(KEY)


class Kumaraswamy(pj.Distribution):
    support = pj.unit_interval

    def __init__(self, a, b):
        self.a, self.b = a, b

    def log_prob(self, x):
        return jnp.log(self.a * self.b * x ** (self.a - 1) * (1 - x**self.a) ** (self.b - 1))

    def log_sf(self, x):
        return self.b * jnp.log1p(-(x**self.a))


@pytest.mark.slow
def test_a_users_distribution_gets_the_rest_from_one_tail():
    def run(b, key):
        d = Kumaraswamy(2.0, b)
        slope = jax.grad(lambda b: Kumaraswamy(2.0, b).quantile(0.3).sum())(b)
        return d.mean, slope, pj.Truncated(d, 0.5).log_prob(0.7), d.sample_like(key, (2, 500))

    b = np.array([[3.0], [0.8]])
    mean, slope, truncated, draws = quick(run)(b, KEY)
    np.testing.assert_allclose(mean, b * special.beta(1.5, b))
    left = 0.7 ** (1 / b)
    np.testing.assert_allclose(slope, left * np.log(0.7) / b**2 / (2 * np.sqrt(1 - left)))
    np.testing.assert_allclose(np.exp(truncated), 1.4 * b * 0.51 ** (b - 1) / 0.75**b)
    assert stats.kstest(((1 - np.array(draws) ** 2) ** b).ravel(), "uniform").pvalue > 1e-3


def test_constructors_take_data_as_users_hold_them_and_compile_nothing(compilations):
    for loc in ([1, 2], (1.0, 2.0), np.array([1, 2]), pd.Series([1, 2], [7, 3], "Int64")):
        d = pj.Mixture([0.5, 0.5], pj.Truncated(pj.Normal(loc, 1), low=0))
        assert d.components.base.loc.tolist() == [1.0, 2.0] and d.support.low == 0
    assert not compilations
    returned = jax.jit(lambda d: d)(pj.Gamma(2, scale=4))
    assert type(returned) is pj.Gamma and returned.rate == 0.25
    single = pj.Binomial(np.array([3, 4]), np.float32(0.5))
    assert jax.eval_shape(single.log_prob, np.array([1, 2])).dtype == np.float32


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: pj.Bernoulli(), "exactly one of p and logits"),
        (lambda: pj.Gamma(1, 2, scale=3), "exactly one of rate and scale"),
        (lambda: pj.Normal(pj.Normal(0, 1), 1), "loc of Normal must be numbers"),
        (lambda: pj.Categorical(0.5), "must be a vector"),
        (lambda: pj.MultivariateNormal([0, 0, 0], np.eye(2)), "square matrix"),
        (lambda: pj.Truncated(pj.Dirichlet([1, 1]), 0), "distribution of numbers"),
        (lambda: pj.Mixture([0.5, 0.5], pj.Normal), "one distribution"),
        (lambda: pj.Mixture([0.5, 0.5], pj.Normal([0, 1, 2], 1)), "2 states"),
        (lambda: pj.HiddenMarkov([1, 0], np.eye(3), pj.Normal([0, 1], 1)), "2 by 2"),
        (lambda: pj.Normal([0, 1], 1).sample_like(KEY, (3,)), "no draw of shape"),
        (lambda: pj.Dirichlet([1, 1]).cdf([0.5, 0.5]), "no cdf"),
        (lambda: pj.kl_divergence(pj.Normal(), pj.Poisson(1)), "both must be discrete"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(pj.ModelError, match=words):
        mistake()
