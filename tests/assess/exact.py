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


def draw_hierarchy(scales, posterior, effects, likelihoods, count):
    """Draws of a scale and of normal effects about 0, from their densities on fine grids.

    `posterior` is that of the `scales`, and `likelihoods` are (group, effect).
    """
    rng = np.random.default_rng(0)
    drawn = rng.choice(scales, count, p=posterior / posterior.sum())
    u = np.empty((count, len(likelihoods)))
    for scale in np.unique(drawn):
        totals = np.cumsum(likelihoods * np.exp(-0.5 * (effects / scale) ** 2), axis=1)
        for group, total in enumerate(totals):
            levels = rng.uniform(0, total[-1], np.sum(drawn == scale))
            u[drawn == scale, group] = np.interp(levels, total, effects + np.diff(effects)[0] / 2)
    return drawn, u
