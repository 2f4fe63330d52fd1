"""Wald and profile intervals, tests and Laplace draws, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import probjax as pj

pytestmark = pytest.mark.unoptimised

Y = np.array([0.1, 1.1, 1, 0.6, 2.1, 2, 3, 5, 10, 9])
N, MEAN, SD = len(Y), Y.mean(), Y.std()
CUTOFF = stats.chi2.ppf(0.95, 1)


@pj.model
def normal(m, y):
    mu, sigma = m.param("mu"), m.param("sigma", pj.positive)
    m.derive("variance", sigma**2)
    m.derive("ratio", mu / sigma)
    m.observe("y", pj.Normal(mu, sigma), y)


@pytest.fixture(scope="module")
def fit():
    return pj.fit_mle(normal(Y))


@pytest.mark.slow
def test_the_lizards():
    @pj.model
    def males(m, count):
        m.observe("count", pj.Binomial(1000, m.param("p", pj.unit_interval)), count)

    @pj.model
    def waits(m, y):
        m.observe("y", pj.Exponential(scale=m.param("scale", pj.positive)), y)

    sexes, wait = pj.fit_mle(males(549)), pj.fit_mle(waits(Y))
    assert sexes.se["p"] == pytest.approx(0.015735, abs=1e-6)
    # The book's interval is symmetric; one on the logit scale differs in the fourth decimal.
    assert sexes.interval("p") == pytest.approx((0.5182, 0.5798), abs=3e-4)
    assert np.sqrt(sexes.wald_test("p", 0.5).statistic) == pytest.approx(3.114, abs=1e-3)
    assert (wait.params["scale"], wait.se["scale"]) == pytest.approx((3.39, 1.07201), abs=1e-5)


def test_wald_intervals_keep_to_the_support_and_need_no_model(fit):
    summary = replace(fit, model=None).summary()
    assert list(summary) == ["estimate", "se", "lower", "upper", "z", "p"]
    factor = np.exp(np.sqrt(CUTOFF / (2 * N)))
    assert fit.interval("sigma") == pytest.approx((SD / factor, SD * factor))
    assert summary["z"].notna().tolist() == [True, False, False, False]
    with pytest.raises(pj.ModelError, match="needs the model"):
        replace(fit, model=None).interval("mu", method="profile")


def test_the_delta_method(fit):
    assert fit.se["variance"] == pytest.approx(SD**2 * np.sqrt(2 / N))
    assert fit.se["ratio"] == pytest.approx(np.sqrt((1 + (MEAN / SD) ** 2 / 2) / N))


@pytest.mark.slow
def test_profile_intervals_of_parameters_and_derived_quantities(fit):
    reach = SD * np.sqrt(np.expm1(CUTOFF / N))
    assert fit.interval("mu", method="profile") == pytest.approx((MEAN - reach, MEAN + reach))

    def excess(r):
        return N * (np.log(r) + 1 / r - 1) - CUTOFF

    variances = SD**2 * np.array([optimize.brentq(excess, 0.1, 1), optimize.brentq(excess, 1, 9)])
    assert fit.interval("sigma", method="profile") == pytest.approx(np.sqrt(variances))
    assert fit.interval("variance", method="profile") == pytest.approx(variances)
    for ratio in fit.interval("ratio", method="profile"):
        held = optimize.minimize_scalar(
            lambda s, ratio=ratio: -stats.norm.logpdf(Y, ratio * s, s).sum(), bounds=(0.1, 30)
        )
        assert 2 * (held.fun + fit.log_likelihood) == pytest.approx(CUTOFF, rel=1e-5)


def test_the_profile_curve(fit):
    curve = fit.profile("mu")
    expected = N * np.log1p(((curve["value"] - MEAN) / SD) ** 2)
    np.testing.assert_allclose(curve["deviance"], expected, atol=1e-8)
    assert curve["deviance"].iloc[0] == pytest.approx(stats.chi2.ppf(0.99, 1))


def test_the_likelihood_ratio_test(fit):
    null = pj.fit_mle(normal(Y).fix(mu=1.0))
    statistic = N * np.log1p(((1 - MEAN) / SD) ** 2)
    expected = (statistic, 1, stats.chi2.sf(statistic, 1))
    assert pj.likelihood_ratio_test(null, fit) == pytest.approx(expected)
    with pytest.raises(pj.ModelError, match="neither is nested"):
        pj.likelihood_ratio_test(fit, fit)


def test_laplace_draws_are_normal_on_the_unconstrained_scale(fit):
    draws = fit.draws(4000)
    log_sigma = stats.norm(np.log(SD), np.sqrt(0.5 / N))
    assert stats.kstest(np.log(draws["sigma"]), log_sigma.cdf).pvalue > 0.001
    assert stats.kstest(draws["mu"], stats.norm(MEAN, SD / np.sqrt(N)).cdf).pvalue > 0.001
    np.testing.assert_allclose(draws["variance"], draws["sigma"] ** 2)
