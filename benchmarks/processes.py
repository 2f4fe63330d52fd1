"""Time processes beside their peers: python -m benchmarks.processes [JOB ...].

A job is `data:library`; by default all are run, each in a new process. A fit's time runs from
holding the arrays to holding estimates and errors, compiling included and imports not. A sampling
job runs a posterior with `m.process` or as written by hand, with default settings, once a seed.
TMB needs `Rscript` on the PATH, and real data need PROBJAX_REFERENCE_DATA.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import probjax as pj
import probjax.fit.marginal  # These load on first use, and imports are not timed.
import probjax.processes.areal
import probjax.processes.gp
import probjax.processes.series
from models import processes, structured
from models.structured_data import STRUCTURED, load_data

SIDE = 100
TIMES = 100_000
BASIS = 40
SEEDS = (1, 2, 3)
JOBS = [
    *(f"{data}:{library}" for data in ("lattice", "bym2") for library in ("probjax", "TMB")),
    *("level:probjax", "level:statsmodels"),
    *(f"gp_{rows}:probjax" for rows in (25_000, 100_000, 400_000)),
    *(f"{posterior}:{way}" for posterior in STRUCTURED[4:] for way in ("process", "by_hand")),
]


def map_data(data):
    """Pairs of neighbours, the log exposures, and the counts."""
    if data == "bym2":
        d = load_data("nyc")
        return np.column_stack([d["first"], d["second"]]), d["log_exposure"], d["y"]
    cells = np.arange(SIDE**2).reshape(SIDE, SIDE)
    pairs = [np.column_stack([own[:-1].ravel(), own[1:].ravel()]) for own in (cells, cells.T)]
    row, column = np.divmod(cells.ravel(), SIDE)
    log_rate = 1 + 0.5 * np.sin(row / 9) + 0.5 * np.cos(column / 13 + row / 30)
    return np.concatenate(pairs), 0 * log_rate, np.random.default_rng(0).poisson(np.exp(log_rate))


def level_data():
    rng = np.random.default_rng(0)
    return np.cumsum(0.3 * rng.normal(size=TIMES)) + rng.normal(size=TIMES)


def fitting(data):
    """A function that gives the model from arrays in hand, and the name of its process."""
    if data == "level":
        y = level_data()
        return lambda: processes.local_level(np.arange(TIMES), y), "level"
    if data.startswith("gp_"):
        rng = np.random.default_rng(0)
        x = rng.uniform(0, 10, int(data[3:]))
        y = np.sin(1.5 * x) + 0.5 * np.cos(0.7 * x) + 0.3 * rng.normal(size=len(x))
        return lambda: processes.curve(x, y, BASIS), "f"
    pairs, offset, y = map_data(data)
    areas = np.arange(len(y))
    if data == "bym2":
        return lambda: processes.accidents(pj.adjacency(pairs), areas, offset, y), "effect"
    return lambda: processes.lattice_counts(pj.adjacency(pairs), areas, y), "field"


def run_probjax(data):
    model, name = fitting(data)
    began = time.perf_counter()
    fit = pj.fit_mle(model(), integrate=name, progress=False)
    return {
        "cold_s": round(time.perf_counter() - began, 2),
        "log_likelihood": round(fit.log_likelihood, 4),
        "problems": [problem.kind for problem in fit.problems],
    }


def run_statsmodels():
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = level_data()
    began = time.perf_counter()
    fit = UnobservedComponents(y, "llevel", use_exact_diffuse=True).fit(disp=False)
    assert np.isfinite(fit.bse).all()
    seconds = round(time.perf_counter() - began, 2)
    # It counts the first row as a standard normal density at 0.
    return {"cold_s": seconds, "log_likelihood": round(fit.llf + np.log(2 * np.pi) / 2, 4)}


def run_tmb(data):
    """TMB is given the map's scaling and a good order of its areas, at no cost."""
    pairs, offset, y = map_data(data)
    graph = pj.adjacency(pairs)._graph
    source = Path(__file__).parent / "tmb"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(source / "areal.cpp", folder)
        pd.DataFrame({"y": y, "offset": offset, "order": graph.order}).to_csv(folder / "rows.csv")
        edges = pd.DataFrame(graph.edges, columns=["one", "other"]).assign(weight=graph.weights)
        edges.to_csv(folder / "edges.csv")
        if data == "bym2":
            (folder / "mixed").touch()
        command = ["Rscript", str(source / "areal.R"), name]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def run_sampling(posterior, way, seed):
    data = load_data(posterior)
    began = time.perf_counter()
    model = (processes if way == "process" else structured).bind(posterior, data)
    post = pj.sample(model, seed=seed, progress=False)
    seconds = time.perf_counter() - began
    ess = post.summary()[["ess_bulk", "ess_tail"]].min().min()
    return {
        "cold_s": round(seconds, 2),
        "least_ess": round(ess),
        "ess_a_second": round(ess / seconds, 1),
        "problems": [problem.kind for problem in post.problems],
    }


def run_here(job, seed):
    data, library = job.split(":")
    if library == "TMB":
        return run_tmb(data)
    if library == "statsmodels":
        result = run_statsmodels()
    else:
        result = run_probjax(data) if library == "probjax" else run_sampling(data, library, seed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # In kB, on Linux.
    return result | {"peak_gb": round(peak / 1e6, 2)}


def run(job, seed):
    command = [sys.executable, "-m", "benchmarks.processes", "--here", job, str(seed)]
    fresh = os.environ | {"PROBJAX_CACHE_DIR": ""}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=fresh).stdout


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        warnings.simplefilter("ignore", pj.InferenceWarning)
        print(json.dumps(run_here(sys.argv[2], int(sys.argv[3]))))
    elif unknown := set(sys.argv[1:]) - set(JOBS):
        sys.exit(f"There is no job {', '.join(unknown)}. The jobs are {', '.join(JOBS)}.")
    else:
        for job in sys.argv[1:] or JOBS:
            for seed in SEEDS if job.split(":")[0] in STRUCTURED else SEEDS[:1]:
                print(f"{job:22} {run(job, seed).strip()}", flush=True)
