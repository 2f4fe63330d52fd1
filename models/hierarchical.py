"""Hierarchies as a textbook writes them: each group's effect is drawn from its population."""

import math

import numpy as np

import probjax as pj

_SCALE_PER_MEAN = math.sqrt(2 / math.pi)  # Of a Rayleigh distribution.

# Estimated effects of coaching on test scores, and their standard errors (Rubin 1981).
SCHOOLS = {
    "y": [28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0],
    "sigma": [15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0],
}


@pj.model
def eight_schools(m, y, sigma):
    mu = m.param("mu", pj.Normal(0, 5))
    tau = m.param("tau", pj.HalfCauchy(5))
    theta = m.param("theta", pj.Normal(mu, tau), shape=len(y))
    m.observe("y", pj.Normal(theta, sigma), y)


@pj.model
def radon(m, county, floor, log_radon=None):
    """Each county has its own level, and its own difference between basement and ground floor."""
    sigma_y = m.param("sigma_y", pj.HalfNormal(1))
    sigma_alpha = m.param("sigma_alpha", pj.HalfNormal(1))
    sigma_beta = m.param("sigma_beta", pj.HalfNormal(1))
    mu_alpha = m.param("mu_alpha", pj.Normal(0, 10))
    mu_beta = m.param("mu_beta", pj.Normal(0, 10))
    alpha = m.param("alpha", pj.Normal(mu_alpha, sigma_alpha), over=county)
    beta = m.param("beta", pj.Normal(mu_beta, sigma_beta), over=county)
    mean = alpha[county.codes] + beta[county.codes] * floor
    m.observe("log_radon", pj.Normal(mean, sigma_y), log_radon)


def correlated_lines(m, group, beta, sd):
    """An intercept and a slope for each group, around `beta`."""
    factor = m.param("factor", pj.LKJCholesky(2, 2.0))
    m.derive("correlation", factor[1, 0])
    lines = m.param("lines", pj.MultivariateNormal(beta, chol=sd[:, None] * factor), over=group)
    return lines[group.codes, 0], lines[group.codes, 1]


@pj.model
def sleepstudy(m, subject, days, reaction=None):
    """lme4's `Reaction ~ Days + (Days | Subject)`, with times in milliseconds."""
    beta = m.param("beta", over=["intercept", "days"])
    sd = m.param("sd", pj.HalfNormal(50), over=["intercept", "days"])
    intercept, slope = correlated_lines(m, subject, beta, sd)
    sigma = m.param("sigma", pj.HalfNormal(50))
    m.observe("reaction", pj.Normal(intercept + slope * days, sigma), reaction)


@pj.model
def logistic_lines(m, group, x, y=None):
    """lme4's `y ~ x + (x | group)` for a binary response."""
    beta = m.param("beta", pj.Normal(0, 5), shape=2)
    sd = m.param("sd", pj.HalfNormal(2), shape=2)
    intercept, slope = correlated_lines(m, group, beta, sd)
    m.observe("y", pj.Bernoulli(logits=intercept + slope * x), y)


def _observe_shots(m, mu, archer, distance):
    # A Rayleigh distance from the centre of the target, whose mean is the archer's `mu`.
    m.observe("distance", pj.Rayleigh(mu[archer.codes] * _SCALE_PER_MEAN), distance)


@pj.model
def separate_archers(m, archer, distance=None):
    """No pooling: nothing that one archer does says anything of another."""
    _observe_shots(m, m.param("mu", pj.positive, over=archer), archer, distance)


@pj.model
def archers(m, archer, distance=None):
    """The archers' mean distances come from one gamma distribution (Burridge and Tosh)."""
    a = m.param("a", pj.HalfNormal(100))
    b = m.param("b", pj.HalfNormal(100))
    _observe_shots(m, m.param("mu", pj.Gamma(a, b), over=archer), archer, distance)


def simulate_archers(count=40, seed=0):
    """The true mean distance of each archer, and a table of their shots: ten each, on average."""
    rng = np.random.default_rng(seed)
    mu = rng.gamma(25, 1 / 50, count)
    archer = np.repeat(np.arange(count), rng.geometric(0.1, count))
    distance = rng.rayleigh(mu[archer] * _SCALE_PER_MEAN)
    return mu, {"archer": pj.groups(archer, name="archer"), "distance": distance}
