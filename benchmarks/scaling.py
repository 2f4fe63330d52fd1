"""How sampling's time and memory grow with the job: python -m benchmarks.scaling.

Each job runs in a new process, so that its peak memory is its own.
"""

import gc
import resource
import subprocess
import sys
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import probjax as pj

rng = np.random.default_rng(0)


@pj.model
def regression(m, X, y):
    beta = m.param("beta", pj.Normal(0, 1), shape=X.shape[1])
    m.observe("y", pj.Normal(X @ beta, m.param("sigma", pj.HalfNormal(1))), y)


@pj.model
def means(m, y):
    m.observe("y", pj.Normal(m.param("theta", pj.Normal(0, 1), shape=len(y)), 1), y)


def with_rows(rows):
    return regression(rng.normal(size=(rows, 10)), rng.normal(size=rows))


def with_parameters(count):
    return means(rng.normal(size=count))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def seconds_a_gradient(model, draws):
    """What deeper trees add to a warm run of NUTS, for each gradient that they add."""
    seconds, gradients = [], []
    for depth in (2, 8):
        method = pj.NUTS(step=1e-6, max_depth=depth)
        run = partial(pj.sample, model, method=method, warmup=0, draws=draws, progress=False)
        gradients.append(run().gradient_count)
        seconds.append(min(timeit.repeat(run, number=1, repeat=3)))
    return (seconds[1] - seconds[0]) / (gradients[1] - gradients[0])


def cost_of_a_gradient():
    for label, build in (("rows", with_rows), ("parameters", with_parameters)):
        costs = {n: seconds_a_gradient(build(n), 10**5 // n) for n in (1000, 10_000, 100_000)}
        print(f"µs a gradient, by {label}:", {n: round(1e6 * s, 1) for n, s in costs.items()})


def many_parameters():
    start = time.perf_counter()
    post = pj.sample(with_parameters(10_000), progress=False)
    post.summary()
    print(
        f"10,000 parameters × 4,000 draws ({post['theta'].nbytes / 2**20:.0f} MB), with the "
        f"summary: {time.perf_counter() - start:.0f} s, peak {peak_megabytes():.0f} MB"
    )


def refits():
    for job in (pj.sample, pj.fit_mle):
        sizes = []
        for count in (20, 200):
            for _ in range(count):
                job(with_rows(100))
            sizes.append(resident_megabytes())
        print(f"200 more calls of {job.__name__}: from {sizes[0]:.0f} to {sizes[1]:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", pj.InferenceWarning)
    jobs = {job.__name__: job for job in (cost_of_a_gradient, many_parameters, refits)}
    if sys.argv[1:]:
        jobs[sys.argv[1]]()
    else:
        for name in jobs:
            subprocess.run([sys.executable, "-m", "benchmarks.scaling", name], check=True)
