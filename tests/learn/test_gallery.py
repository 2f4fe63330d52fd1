import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn import linear_model

import probjax as pj
from models import textbook


def test_learning_curve(rng):
    day = np.arange(30.0)
    scale = (0.2 + 1.8 * np.exp(-0.1 * day)) * np.sqrt(2 / np.pi)
    distance = rng.rayleigh(scale)
    prior = stats.gamma.logpdf([2, 0.2, 0.1], [2, 2, 4], scale=[1, 1 / 10, 1 / 40]).sum()
    found = textbook.learning_curve(day, distance).log_density({"mu0": 2, "mu1": 0.2, "rate": 0.1})
    assert_allclose(found, prior + stats.rayleigh.logpdf(distance, scale=scale).sum())


def test_growth_follows_its_differential_equation(rng):
    time = np.arange(20.0)
    n = integrate.odeint(lambda n, t: 0.4 * n * (1 - n / 200), 5.0, time, rtol=1e-11)[:, 0]
    count = rng.poisson(n)
    terms = textbook.growth(time, count).terms({"n0": 5, "rate": 0.4, "capacity": 200})
    assert_allclose(terms["count"], stats.poisson.logpmf(count, n).sum())


@pytest.mark.slow
def test_markov_chain_estimates_are_the_observed_shares(rng):
    weather = rng.choice(["dry", "snow", "wet"], 200, p=[0.5, 0.2, 0.3])
    counts = pd.crosstab(weather[:-1], weather[1:]).to_numpy()
    rows = counts.sum(axis=1, keepdims=True)
    fit, shares = pj.fit_mle(textbook.markov_chain(weather)), counts / rows
    assert_allclose(fit.params["transition"], shares, rtol=1e-6)
    assert_allclose(fit.se["transition"], np.sqrt(shares * (1 - shares) / rows), rtol=1e-6)


@pytest.mark.slow
def test_bayesian_ridge_has_the_evidence_of_scikit_learns(X, y):
    X, y = pj.learn.standardize(X), y - y.mean()
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0.0)
    peer = linear_model.BayesianRidge(fit_intercept=False, tol=1e-12, **flat).fit(X, y)
    fit = pj.fit_mle(textbook.bayesian_ridge(X, y), integrate="beta")
    assert_allclose(fit.params["penalty"], peer.lambda_ / peer.alpha_, rtol=1e-5)
    assert_allclose(fit.params["beta"], peer.coef_, rtol=1e-5)
