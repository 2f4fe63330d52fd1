"""Data from one of several normal populations, with no record of which.

Ordering the means gives each state one meaning, so that chains and fits agree on the labels.
"""

import numpy as np

import probjax as pj


def normal_states(m, states):
    mu = m.param("mu", pj.Normal(0, 5), shape=states, support=pj.ordered)
    sigma = m.param("sigma", pj.LogNormal(0, 1), shape=states)
    return pj.Normal(mu, sigma)


@pj.model
def gaussian_mixture(m, states, y=None):
    """Each row picks its state afresh."""
    weights = m.param("weights", pj.Dirichlet(np.full(states, 2.0)))
    m.observe("y", pj.Mixture(weights, normal_states(m, states)), y)


@pj.model
def hidden_markov(m, states, y=None):
    """The state follows a Markov chain, which starts anywhere with equal probability."""
    transition = m.param("transition", pj.Dirichlet(np.ones(states)), shape=(states, states))
    initial = np.full(states, 1 / states)
    m.observe("y", pj.HiddenMarkov(initial, transition, normal_states(m, states)), y)
