"""probjax on the ten posteriors of the sampling benchmark.

A run is *wrong* if it disagrees with the reference, as in that benchmark, and *stuck* if any R-hat
is over 1.1.
"""

import numpy as np
import pandas as pd

import probjax as pj
from benchmarks.sampling.moments import column, summarise
from benchmarks.sampling.posteriors import QUANTITIES
from benchmarks.sampling.reference import allowance, discrepancy
from models.posteriordb import bind
from models.posteriordb_data import load_data

SEEDS = 20


def judge(name, model, seed, **settings):
    post = pj.sample(model, seed=seed, progress=False, **settings)
    moments = summarise({quantity: post[quantity] for quantity in QUANTITIES[name]})
    wrong, ess = discrepancy(name, moments) > allowance(name), column(moments, "ess").min()
    return {
        "wrong": wrong,
        "wrong with no problem": wrong and post.converged,
        "stuck": max(np.max(pj.r_hat(post[quantity])) for quantity in QUANTITIES[name]) > 1.1,
        "any problem": bool(post.problems),
        "divergent": post.stats["divergent"].any(),
        "ESS": ess,
        "ESS a 1,000 gradients": 1000 * ess / post.gradient_count,
    }


def tally(name, model, seeds, **settings):
    runs = pd.DataFrame([judge(name, model, seed, **settings) for seed in range(seeds)])
    counts, figures = runs.select_dtypes(bool).sum(), runs.select_dtypes(float).median()
    return pd.concat([counts, figures, pd.Series({"least ESS": runs.ESS.min()})])


def report(names, seeds):
    table = {name: tally(name, bind(name, load_data(name)), seeds) for name in names}
    return f"Runs of {seeds}, and medians:\n{pd.DataFrame(table).T.round(1).to_string()}"
