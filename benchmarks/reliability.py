"""Whether default sampling can be trusted, over many seeds: python -m benchmarks.reliability.

A run is *wrong* if it disagrees with the reference, as in the sampling benchmark, and *stuck* if
any R-hat is over 1.1. The second table is of automatic centring. Needs PROBJAX_REFERENCE_DATA.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import probjax as pj
from benchmarks.sampling.moments import column, summarise
from benchmarks.sampling.posteriors import QUANTITIES
from benchmarks.sampling.reference import allowance, discrepancy
from models.posteriordb import bind
from models.posteriordb_data import BENCHMARK, load_data


def judge(name, model, seed, **settings):
    post = pj.sample(model, seed=seed, progress=False, **settings)
    moments = summarise({quantity: post[quantity] for quantity in QUANTITIES[name]})
    wrong, ess = discrepancy(name, moments) > allowance(name), column(moments, "ess_bulk").min()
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


def effects(m, name, loc, scale, size, centred):
    if centred:
        return m.param(name, pj.Normal(loc, scale), shape=size)
    return m.derive(name, loc + scale * m.param(f"z_{name}", pj.Normal(0, 1), shape=size))


@pj.model
def eight_schools(m, d, centred):
    mu, tau = m.param("mu", pj.Normal(0, 5)), m.param("tau", pj.HalfCauchy(5))
    m.observe("y", pj.Normal(effects(m, "theta", mu, tau, 8, centred), d["sigma"]), d["y"])


@pj.model
def radon(m, d, centred):
    mean = 0
    for name, x in (("alpha", 1), ("beta", d["floor_measure"])):
        loc, scale = (
            m.param(f"mu_{name}", pj.Normal(0, 10)),
            m.param(f"sigma_{name}", pj.HalfNormal(1)),
        )
        mean += x * effects(m, name, loc, scale, d["J"], centred)[d["county_idx"] - 1]
    m.observe("y", pj.Normal(mean, m.param("sigma_y", pj.HalfNormal(1))), d["log_radon"])


@pj.model
def irt_2pl(m, d, centred):
    items, people = d["y"].shape
    scale = {name: m.param(f"sigma_{name}", pj.HalfCauchy(2)) for name in ("theta", "a", "b")}
    theta = effects(m, "theta", 0, scale["theta"], people, centred)
    a = m.derive("a", np.e ** effects(m, "log_a", 0, scale["a"], items, centred))
    b = effects(m, "b", m.param("mu_b", pj.Normal(0, 5)), scale["b"], items, centred)
    m.observe("y", pj.Bernoulli(logits=a[:, None] * (theta - b[:, None])), d["y"])


def main(seeds):
    table = {name: tally(name, bind(name, load_data(name)), seeds) for name in BENCHMARK}
    print(f"Runs of {seeds}, and medians:", pd.DataFrame(table).T.round(1).to_string(), sep="\n")
    table = {}
    for function in (eight_schools, radon, irt_2pl):
        name, data = function.__name__, load_data(function.__name__)
        for form in ("centred", "non-centred", "automatic"):
            model = function(data, form != "non-centred")
            table[name, form] = tally(name, model, seeds // 2, auto_center=form == "automatic")
    print(f"Runs of {seeds // 2}:", pd.DataFrame(table).T.round(1).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    warnings.simplefilter("ignore", pj.InferenceWarning)
    main(parser.parse_args().seeds)
