"""Time mixed models beside glmmTMB and lme4: python -m benchmarks.mixed [JOB ...].

A job is `data:library`, such as `logistic:probjax`; by default all are run, each in a new process.
The R libraries need `Rscript` on the PATH, and InstEval needs PROBJAX_REFERENCE_DATA. A time runs
from holding the table to holding estimates and errors, compiling included and imports not.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import probjax as pj
import probjax.fit.marginal  # It loads on first use, and imports are not timed.
from models.hierarchical import logistic_lines

JOBS = [
    "logistic:probjax",
    "logistic:glmmTMB",
    "logistic:lme4",
    "logistic_x10:probjax",
    "insteval:probjax",
    "insteval:lme4",
]
R_CALLS = {
    "logistic:glmmTMB": "glmmTMB(y ~ x + (x | group), d, family = binomial)",
    "logistic:lme4": "glmer(y ~ x + (x | group), d, family = binomial)",
    "insteval:lme4": "lmer(y ~ service * factor(dept) + (1 | s) + (1 | d), d, REML = FALSE)",
}
R_SCRIPT = """
suppressMessages(library({library}))
d <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time({{fit <- {call}; vcov(fit)}})[["elapsed"]]
cat(sprintf('{{"cold_s": %.2f, "log_likelihood": %.4f}}', seconds, logLik(fit)))
"""


@pj.model
def evaluations(m, X, s, d, y):
    """Students' ratings of lecturers, with an effect for each student and each lecturer."""
    beta = m.param("beta", shape=X.shape[1])
    student = m.param("student", pj.Normal(0, m.param("sd_s", pj.positive)), over=s)
    lecturer = m.param("lecturer", pj.Normal(0, m.param("sd_d", pj.positive)), over=d)
    mean = X @ beta + student[s.codes] + lecturer[d.codes]
    m.observe("y", pj.Normal(mean, m.param("sigma", pj.positive)), y)


def reference_file(name):
    return Path(os.environ["PROBJAX_REFERENCE_DATA"]) / "mixed" / name


def table_of(data):
    if data == "insteval":
        return pd.read_csv(reference_file("insteval.csv"))
    count, rng = 50_000 if data == "logistic_x10" else 5_000, np.random.default_rng(0)
    lines = rng.multivariate_normal([-0.5, 1.0], [[1.0, 0.15], [0.15, 0.25]], count)
    group, x = np.repeat(np.arange(count), 20), rng.normal(size=20 * count)
    y = rng.logistic(size=len(x)) < lines[group, 0] + lines[group, 1] * x
    return pd.DataFrame({"group": group, "x": x, "y": y.astype(int)})


def fit_logistic(table):
    model = logistic_lines.from_table(table, group=pj.groups(table.group))
    with warnings.catch_warnings(action="ignore", category=pj.InferenceWarning):
        return pj.fit_mle(model, integrate="lines", progress=False)


def fit_insteval(table):
    dept = pd.get_dummies(table.dept, drop_first=True).to_numpy(float)
    service = table.service.to_numpy(float)[:, None]
    X = np.hstack([np.ones_like(service), service, dept, service * dept])
    model = evaluations(X, pj.groups(table.s), pj.groups(table.d), table.y)
    return pj.fit_mle(model, integrate=["student", "lecturer"], progress=False)


def check_insteval(fit):
    fits = json.loads(reference_file("reference.json").read_text())["models"]
    published = next(entry for entry in fits if entry["id"] == "insteval_ml")
    sds = [published["re_sd"][name]["(Intercept)"] for name in "sd"] + [published["residual_sd"]]
    np.testing.assert_allclose(fit.log_likelihood, published["loglik"], rtol=0, atol=1e-3)
    np.testing.assert_allclose([fit.params[n] for n in ("sd_s", "sd_d", "sigma")], sds, rtol=1e-3)
    np.testing.assert_allclose(fit.params["beta"], list(published["fixed"].values()), rtol=1e-3)
    np.testing.assert_allclose(fit.se["beta"], list(published["se"].values()), rtol=1e-2)


def run_probjax(data):
    table, result = table_of(data), {}
    for label in ("cold_s", "warm_s"):
        began = time.perf_counter()
        fit = (fit_insteval if data == "insteval" else fit_logistic)(table)
        result[label] = round(time.perf_counter() - began, 2)
    # The peers use Laplace's approximation too, but do not measure its error.
    assert all(problem.kind == "poor_approximation" for problem in fit.problems), fit.problems
    if data == "insteval":
        check_insteval(fit)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # In kB, on Linux.
    return result | {
        "peak_gb": round(peak / 1e6, 2),
        "log_likelihood": round(fit.log_likelihood, 4),
        "integration_error": round(fit.info["integration_error"], 1),
    }


def run(job):
    data, library = job.split(":")
    with tempfile.TemporaryDirectory() as folder:
        if library == "probjax":
            command = [sys.executable, "-m", "benchmarks.mixed", "--here", data]
        else:
            script, table = Path(folder) / "fit.R", Path(folder) / "table.csv"
            script.write_text(R_SCRIPT.format(library=library, call=R_CALLS[job]))
            table_of(data).to_csv(table, index=False)
            command = ["Rscript", str(script), str(table)]
        done = subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, env=plain_environment()
        )
    return json.loads(done.stdout)


def plain_environment():
    """With no compiled code on disk, and the allocator as it comes."""
    dropped = ("JAX_COMPILATION_CACHE_DIR", "MALLOC_", "GLIBC_TUNABLES")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {"PROBJAX_CACHE_DIR": ""}


def compare(jobs):
    """Run the jobs, and say how many times faster probjax is than each peer on the same data."""
    results = {}
    for job in jobs:
        results[job] = run(job)
        print(f"{job:22} {json.dumps(results[job])}", flush=True)
    for job in filter(R_CALLS.__contains__, results):
        if own := results.get(f"{job.split(':')[0]}:probjax"):
            print(f"{job} takes {results[job]['cold_s'] / own['cold_s']:.2f} times probjax's time")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        print(json.dumps(run_probjax(sys.argv[2])))
    elif unknown := set(sys.argv[1:]) - set(JOBS):
        sys.exit(f"There is no job {', '.join(unknown)}. The jobs are {', '.join(JOBS)}.")
    else:
        compare(sys.argv[1:] or JOBS)
