"""Gallery models recover the truth behind data that NumPy simulated."""

import numpy as np
import pytest

import probjax as pj
from models import hidden_states, responses

ROWS = 400
BETA = np.array([0.6, -0.4])
STATES = {"mu": np.array([-1.5, 2.0]), "sigma": np.array([0.7, 1.0])}


def censored_weibull(rng, X):
    life, end = np.exp(1 + X @ BETA) * rng.weibull(1.8, ROWS), rng.uniform(1, 6, ROWS)
    model = responses.censored_weibull(X=X, censored=life > end, time=np.minimum(life, end))
    return model, {"alpha": 1.8, "intercept": 1.0, "beta": BETA}


def zero_inflated_negative_binomial(rng, X):
    count = rng.negative_binomial(3, 3 / (3 + np.exp(1.8 + X @ BETA))) * (rng.random(ROWS) > 0.3)
    model = responses.zero_inflated_negative_binomial(X=X, count=count)
    return model, {"extra_zeros": 0.3, "concentration": 3.0, "intercept": 1.8, "beta": BETA}


def ordinal_regression(rng, X):
    cutpoints = np.array([-1.0, 0.2, 1.5])
    rating = np.searchsorted(cutpoints, X @ BETA + rng.logistic(size=ROWS))
    model = responses.ordinal_regression(X=X, levels=4, rating=rating)
    return model, {"cutpoints": cutpoints, "beta": BETA}


def gaussian_mixture(rng, _):
    state = rng.choice(2, ROWS, p=[0.3, 0.7])
    y = rng.normal(STATES["mu"][state], STATES["sigma"][state])
    return hidden_states.gaussian_mixture(states=2, y=y), {"weights": [0.3, 0.7], **STATES}


def hidden_markov(rng, _):
    transition, state = np.array([[0.9, 0.1], [0.25, 0.75]]), [0]
    for _ in range(ROWS - 1):
        state.append(rng.choice(2, p=transition[state[-1]]))
    y = rng.normal(STATES["mu"][state], STATES["sigma"][state])
    return hidden_states.hidden_markov(states=2, y=y), {"transition": transition, **STATES}


@pytest.mark.slow
@pytest.mark.parametrize(
    "simulate",
    [
        censored_weibull,
        zero_inflated_negative_binomial,
        ordinal_regression,
        gaussian_mixture,
        hidden_markov,
    ],
)
def test_fit_and_posterior_recover_the_truth(simulate):
    rng = np.random.default_rng(0)
    model, truth = simulate(rng, rng.normal(size=(ROWS, 2)))
    fit, post = pj.fit_mle(model), pj.sample(model)
    assert fit.converged and post.converged
    for name, value in truth.items():
        mean, sd = post[name].mean((0, 1)), post[name].std((0, 1))
        assert np.all(np.abs(fit.params[name] - value) < 3.5 * fit.se[name]), name
        assert np.all(np.abs(mean - value) < 3.5 * sd), name
        # With this many rows the two agree, so neither passes by being vague.
        np.testing.assert_allclose(sd, fit.se[name], rtol=0.25)
        assert np.all(sd < 0.2 * np.maximum(np.abs(value), 1)), name
