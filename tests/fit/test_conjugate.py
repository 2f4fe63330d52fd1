import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probjax as pj
from probjax import conjugate

COUNTS = [0, 1, 2, 0, 1, 1, 0, 3, 1, 2]
WAITS = [0.1, 1.1, 1, 0.6, 2.1, 2, 3, 5, 10, 9]


def test_the_lizard_counts():
    for prior in (pj.Gamma(1, 1), pj.Gamma(1, scale=1), pj.Exponential(1)):
        posterior = conjugate.gamma_poisson(prior, COUNTS)
        assert (posterior.alpha, posterior.rate) == (12, 11)


def test_each_posterior_is_proportional_to_prior_times_likelihood():
    x = np.linspace(0.1, 0.9, 5)
    at, exposure = x[:, None], np.arange(1, 11)
    beta = conjugate.beta_binomial(pj.Beta(2, 3), COUNTS, 4)
    counts = conjugate.gamma_poisson(pj.Gamma(2, scale=4), COUNTS, exposure)
    waits = conjugate.gamma_exponential(pj.Gamma(2, 3), WAITS)
    normal = conjugate.normal_normal(pj.Normal(1, 2), WAITS, exposure)
    for posterior, prior, likelihood in [
        (stats.beta(beta.alpha, beta.beta), stats.beta(2, 3), stats.binom.logpmf(COUNTS, 4, at)),
        (
            stats.gamma(counts.alpha, scale=1 / counts.rate),
            stats.gamma(2, scale=4),
            stats.poisson.logpmf(COUNTS, at * exposure),
        ),
        (
            stats.gamma(waits.alpha, scale=1 / waits.rate),
            stats.gamma(2, scale=1 / 3),
            stats.expon.logpdf(WAITS, scale=1 / at),
        ),
        (
            stats.norm(normal.loc, normal.scale),
            stats.norm(1, 2),
            stats.norm.logpdf(WAITS, at, exposure),
        ),
    ]:
        assert np.ptp(posterior.logpdf(x) - prior.logpdf(x) - likelihood.sum(axis=1)) < 1e-10


def test_groups_are_updated_apart_in_the_order_of_their_labels():
    table = pd.DataFrame({"who": list("babba"), "hit": [True, False, True, False, True]})
    table.index = [4, 2, 0, 1, 3]
    beta = conjugate.beta_binomial(pj.Beta(1, 2), table.hit, by=table.who)
    np.testing.assert_array_equal([beta.alpha, beta.beta], [[2, 3], [3, 3]])
    again = conjugate.beta_binomial(beta, [1, 0], by=["a", "b"])
    np.testing.assert_array_equal([again.alpha, again.beta], [[3, 3], [3, 4]])
    prior = pj.Dirichlet([1, 2, 3])
    shares = conjugate.dirichlet_categorical(prior, [0, 2, 0, 1, 2], by=table.who)
    np.testing.assert_array_equal(shares.alpha, [[1, 2, 5], [3, 3, 3]])
    np.testing.assert_array_equal(conjugate.dirichlet_categorical(prior, []).alpha, [1, 2, 3])


def test_bayes_rule_works_in_logs():
    screening = conjugate.bayes_rule([1, 99], np.log([0.9, 0.05]))
    assert screening[0] == pytest.approx(0.9 / (0.9 + 99 * 0.05))
    many = np.tile([[-1e3, -1e3 - 1e-3, -np.inf]], (1000, 1))
    expected = np.array([1, np.exp(-1), 0]) / (1 + np.exp(-1))
    np.testing.assert_allclose(conjugate.bayes_rule([1, 1, 1], many), expected, rtol=1e-7)


def test_matched_moments_are_those_of_the_estimates():
    estimates = np.array([0.1, 0.25, 0.3, 0.55])
    beta = conjugate.match_moments(pj.Beta, estimates)
    gamma = conjugate.match_moments(pj.Gamma, estimates)
    normal = conjugate.match_moments(pj.Normal, estimates, se=0.1)
    moments = (estimates.mean(), estimates.var())
    assert stats.beta.stats(beta.alpha, beta.beta) == pytest.approx(moments)
    assert stats.gamma.stats(gamma.alpha, scale=1 / gamma.rate) == pytest.approx(moments)
    assert (normal.loc, normal.scale**2 + 0.01) == pytest.approx(moments)


def test_empirical_bayes_beats_each_groups_own_estimate():
    rng = np.random.default_rng(0)
    truth = rng.beta(8, 16, 300)
    hits = rng.binomial(12, truth)
    prior = conjugate.match_moments(pj.Beta, hits / 12)
    posterior = conjugate.beta_binomial(prior, hits, 12, by=range(300))
    shrunk = posterior.alpha / (posterior.alpha + posterior.beta)
    assert np.mean((shrunk - truth) ** 2) < 0.7 * np.mean((hits / 12 - truth) ** 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conjugate.beta_binomial(pj.Beta(1, 1), [1, 5], 4), "than trials in row 1"),
        (lambda: conjugate.beta_binomial(pj.Beta(1, 1), [1, None]), "is missing in row 1"),
        (lambda: conjugate.beta_binomial(pj.Beta(1, 1), [1, 0], [2, 2, 2]), r"shape \(3,\)"),
        (lambda: conjugate.beta_binomial(pj.Normal(0, 1), [1]), "is a pj.Beta"),
        (lambda: conjugate.normal_normal(pj.LogNormal(0, 1), [1], 1), "is a pj.Normal"),
        (lambda: conjugate.gamma_poisson(pj.Gamma(1, 1), [2.5]), "whole number"),
        (lambda: conjugate.gamma_poisson(pj.Gamma(1, 1), [2], 0), "no exposure"),
        (lambda: conjugate.gamma_poisson(pj.Gamma(1, 1), [2, 1], by=["a"]), "1 labels"),
        (
            lambda: conjugate.gamma_exponential(pj.Gamma(1, 1), ["1,5"]),
            "such as '1,5'",
        ),
        (lambda: conjugate.dirichlet_categorical(pj.Dirichlet([1, 1]), [1, 2]), "from 0 to 1"),
        (lambda: conjugate.bayes_rule([1, 0], [-np.inf, 0]), "impossible"),
        (lambda: conjugate.bayes_rule([1, 1], [0, 0, 0]), "2 hypotheses"),
        (lambda: conjugate.match_moments(pj.Normal, [1, 2], se=3), "pool"),
        (lambda: conjugate.match_moments(pj.Gamma, [0.1] * 3), "pool"),
        (lambda: conjugate.match_moments(pj.Beta, [0, 1, 1]), "0 or 1"),
        (lambda: conjugate.match_moments(pj.Poisson, [0, 1]), "family must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((pj.DataError, pj.ModelError), match=message):
        call()
