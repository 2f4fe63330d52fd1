"""Regressions for responses that are not normal: lifetimes, counts with extra zeros, ratings."""

import jax.numpy as jnp

import probjax as pj


@pj.model
def censored_weibull(m, X, censored, time=None):
    """Lifetimes whose scale depends on X. A censored row was still alive at its time."""
    alpha = m.param("alpha", pj.LogNormal(0, 1))
    intercept = m.param("intercept", pj.Normal(0, 5))
    beta = m.param("beta", pj.Normal(0, 2), shape=X.shape[1])
    m.observe("time", pj.Weibull(alpha, jnp.exp(intercept + X @ beta)), time, censored=censored)


@pj.model
def zero_inflated_negative_binomial(m, X, count=None):
    """Overdispersed counts, a share of which are zero whatever X is."""
    extra_zeros = m.param("extra_zeros", pj.Beta(2, 2))
    concentration = m.param("concentration", pj.Gamma(2, 0.2))
    intercept = m.param("intercept", pj.Normal(0, 5))
    beta = m.param("beta", pj.Normal(0, 2), shape=X.shape[1])
    counts = pj.NegativeBinomial(jnp.exp(intercept + X @ beta), concentration)
    m.observe("count", pj.ZeroInflated(counts, extra_zeros), count)


@pj.model
def ordinal_regression(m, X, levels, rating=None):
    """Ratings from 0 to levels - 1, with proportional odds. The cutpoints are the intercepts."""
    cutpoints = m.param("cutpoints", pj.Normal(0, 5), shape=levels - 1, support=pj.ordered)
    beta = m.param("beta", pj.Normal(0, 2), shape=X.shape[1])
    m.observe("rating", pj.OrderedLogistic(X @ beta, cutpoints), rating)
