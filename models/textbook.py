"""Small models from a first course in inference, after Burridge and Tosh."""

import math

import jax.numpy as jnp
import numpy as np

import probjax as pj


@pj.model
def learning_curve(m, day, distance=None):
    """An archer's mean distance from the bullseye falls from `mu0` towards `mu1`."""
    mu0 = m.param("mu0", pj.Gamma(2, 1))
    mu1 = m.param("mu1", pj.Gamma(2, 10))
    rate = m.param("rate", pj.Gamma(4, 40))
    mean = mu1 + (mu0 - mu1) * jnp.exp(-rate * day)
    m.observe("distance", pj.Rayleigh(mean * math.sqrt(2 / math.pi)), distance)


def logistic_curve(time, n0, rate, capacity):
    """The solution of n' = rate n (1 - n / capacity) with n(0) = n0."""
    return capacity / (1 + (capacity / n0 - 1) * jnp.exp(-rate * time))


@pj.model
def growth(m, time, count=None, solve=logistic_curve):
    """Counts of a growing population. `solve` may be an ODE solver, as in examples/growth.py."""
    n0 = m.param("n0", pj.LogNormal(2, 1))
    rate = m.param("rate", pj.LogNormal(-1, 1))
    capacity = m.param("capacity", pj.LogNormal(5, 1))
    m.observe("count", pj.Poisson(solve(time, n0, rate, capacity)), count)


@pj.model
def markov_chain(m, state):
    """`transition[i, j]` is the chance that label j follows label i. The first state is given."""
    transition = m.param("transition", pj.Dirichlet(np.ones(len(state))), over=state)
    m.observe("next", pj.Categorical(transition[state.codes[:-1]]), state.codes[1:])


@pj.model
def bayesian_ridge(m, X, y=None):
    """Ridge regression on standardised columns, which learns its penalty from the data."""
    penalty = m.param("penalty", pj.LogNormal(0, 3))
    sigma = m.param("sigma", pj.positive)
    m.add("sigma_prior", -jnp.log(sigma), prior_of="sigma")
    beta = m.param("beta", pj.Normal(0, sigma / jnp.sqrt(penalty)), over=X.columns)
    m.observe("y", pj.Normal(m.param("intercept") + X @ beta, sigma), y)
