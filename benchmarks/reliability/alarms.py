"""How often a healthy posterior with very many quantities is given a problem."""

import numpy as np
import pandas as pd

import probjax as pj
from benchmarks.scaling import means

NAME = "independent_means"
SEEDS = 50
SIZE = 10_000


def judge(model, seed):
    post = pj.sample(model, seed=seed, progress=False)
    table = post.summary()
    least_ess = min(table.ess_bulk.min(), table.ess_tail.min())
    return {"warned": bool(post.problems), "r_hat": table.r_hat.max(), "ess": least_ess}


def report(seeds):
    model = means(np.random.default_rng(0).normal(size=SIZE))
    runs = pd.DataFrame([judge(model, seed) for seed in range(seeds)])
    return (
        f"With {SIZE:,} independent means, {runs.warned.sum()} of {seeds} runs had a problem. "
        f"The worst R-hat was {runs.r_hat.max():.4f}, and the least ESS {runs.ess.min():.0f}."
    )
