"""Time fits and the bootstrap, each in a fresh process, against sampling and statsmodels.

Run: python -m benchmarks.fitting [small] [large] [bootstrap]
The bootstrap needs PROBJAX_REFERENCE_DATA. Imports and making the data are not timed.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import probjax as pj

PREDICTORS = "FastingBloodSugar HbA1c CholesterolTriglycerides Hypertension SocioeconomicStatus"


@pj.model
def linear(m, X, y):
    beta, sigma = m.param("beta", shape=X.shape[1]), m.param("sigma", pj.HalfCauchy(2.5))
    m.observe("y", pj.Normal(X @ beta, sigma), y)


@pj.model
def logistic(m, X, y):
    m.observe("y", pj.Bernoulli(logits=X @ m.param("beta", shape=X.shape[1])), y)


# Each case prepares its data and gives the job to time, which returns a standard error.


def small(library):
    """Five parameters, cold, with errors."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(434), rng.normal([0, 100, 5], [1, 15, 2], (434, 3))])
    y = rng.normal(X @ [20, 5, 0.6, -1], 18)
    if library == "probjax":
        return lambda: pj.fit_mle(linear(X, y)).se["beta"][1]
    return lambda: pj.sample(linear(X, y))["beta"][..., 1].std()


def large(library):
    """Logistic regression on 1,000,000 × 50 (0.4 GB), cold, with errors."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 50))
    X[:, 0] = 1
    y = (rng.logistic(size=len(X)) < X @ rng.normal(0, 0.3, 50)).astype(float)
    if library == "probjax":
        return lambda: pj.fit_mle(logistic(X, y)).se["beta"][1]
    from statsmodels.api import Logit

    return lambda: Logit(y, X).fit(disp=0).bse[1]


def bootstrap(library):
    """1,000 refits of the five-predictor diabetes model, warm."""
    table = pd.read_csv(Path(os.environ["PROBJAX_REFERENCE_DATA"]) / "textbook/diabetes.csv")
    X, y = table[PREDICTORS.split()].to_numpy(float), table["Diagnosis"].to_numpy()
    X = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    if library == "probjax":
        fit = pj.fit_mle(logistic(X, y))
        pj.bootstrap(fit, 50, seed=1)
        return lambda: pj.bootstrap(fit, 1000).se["beta"][1]
    from statsmodels.api import Logit

    start, rng = Logit(y, X).fit(disp=0).params, np.random.default_rng(0)
    samples = (rng.integers(len(y), size=len(y)) for _ in range(1000))
    return lambda: np.std([Logit(y[i], X[i]).fit(start, disp=0).params[1] for i in samples])


CASES = {"small": "pj.sample", "large": "statsmodels", "bootstrap": "statsmodels"}


def measure(case, library):
    job, began = globals()[case](library), time.perf_counter()
    se = float(job())
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"case": case, "library": library, "seconds": seconds, "peak GB": peak, "se": se}


def in_fresh_process(case, library):
    command = [sys.executable, "-m", "benchmarks.fitting", "--measure", case, library]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}
    return json.loads(subprocess.check_output(command, env=environment))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        pairs = [(case, who) for case in sys.argv[1:] or CASES for who in ("probjax", CASES[case])]
        print(pd.DataFrame(in_fresh_process(*pair) for pair in pairs).to_string(index=False))
