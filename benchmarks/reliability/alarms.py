"""How often a healthy posterior with very many quantities is given a problem."""

import numpy as np

import probjax as pj

SEEDS = 60
SIZE = 10_000


@pj.model
def means(m, y):
    m.observe("y", pj.Normal(m.param("theta", pj.Normal(0, 1), shape=len(y)), 1), y)


def report(seeds):
    model = means(np.random.default_rng(0).normal(size=SIZE))
    warned = sum(bool(pj.sample(model, seed=s, progress=False).problems) for s in range(seeds))
    return f"With {SIZE:,} independent means, {warned} of {seeds} runs had a problem."
