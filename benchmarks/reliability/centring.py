"""Three hierarchies written centred and non-centred, against probjax's automatic centring."""

import numpy as np
import pandas as pd

import probjax as pj
from benchmarks.reliability.posteriors import tally
from models.posteriordb_data import load_data

SEEDS = 10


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


HIERARCHIES = {"eight_schools": eight_schools, "radon": radon, "irt_2pl": irt_2pl}


def report(names, seeds):
    table = {}
    for name in names:
        for form in ("centred", "non-centred", "automatic"):
            model = HIERARCHIES[name](load_data(name), form != "non-centred")
            table[name, form] = tally(name, model, seeds, auto_center=form == "automatic")
    return f"Runs of {seeds}:\n{pd.DataFrame(table).T.round(1).to_string()}"
