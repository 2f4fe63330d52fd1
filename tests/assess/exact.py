"""A `Posterior` of draws that were made without the sampler."""

import numpy as np

import probjax as pj
from probjax.modeling.analysis import analyse


def posterior_of(model, draws, chains=2):
    """`draws` has arrays of shape (draw, ...)."""
    quantities = tuple(q for q in analyse(model).target.layout.parameters if q.name in draws)
    draws = {q.name: np.reshape(draws[q.name], (chains, -1, *q.shape)) for q in quantities}
    stats = {"steps": np.ones(next(iter(draws.values())).shape[:2])}
    mixing = np.ones((3, sum(q.size for q in quantities)))
    return pj.Posterior(draws, stats, (), 0, {"method": "exact"}, model, quantities, mixing)
