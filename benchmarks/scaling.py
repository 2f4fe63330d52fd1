"""How time and memory grow with the job: python -m benchmarks.scaling [JOB].

Each job runs in a new process, so that its peak memory is its own.
"""

import gc
import resource
import subprocess
import sys
import time
import timeit
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import probjax as pj
from benchmarks import mixed
from models.hierarchical import logistic_lines
from models.posteriordb import two_state_chain
from models.structured import volatility
from probjax.modeling.analysis import target_of
from probjax.modeling.starts import starting_region
from probjax.runtime.compiling import compiled
from probjax.transforms.choice import choose_coordinates, with_fewer_rows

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


def logistic(rows, groups):
    return logistic_lines(
        pj.groups(rng.permutation(rows) % groups), rng.normal(size=rows), rng.random(rows) < 0.4
    )


def logistic_by_rows(rows):
    return logistic(rows, 100)


def logistic_by_groups(groups):
    return logistic(5 * groups, groups)


def volatility_by_days(days):
    return volatility(rng.normal(size=days))


def hidden_markov_by_days(days):
    return two_state_chain(rng.normal(3, 1, size=days))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def sampled_gradient(model):
    """The microseconds and the megabytes for one gradient of what `pj.sample` would move on."""
    written = target_of(model)
    shorter, _ = with_fewer_rows(written)
    chosen = choose_coordinates(written, shorter, starting_region(written), written.layout.names)
    target, count = jax.device_put(chosen.target), 20

    def loop(target, x):
        return jax.lax.fori_loop(
            0, count, lambda _, x: x + 1e-14 * jax.grad(target.log_density)(x), x
        )

    x = np.full(target.layout.size, 0.1)
    run = compiled(loop, target, x, hot_loop=True, one_core=True)
    seconds = min(timeit.repeat(lambda: np.asarray(run(target, x)), number=1, repeat=7)) / count
    memory = jax.jit(loop).lower(target, x).compile().memory_analysis()
    size = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    return round(1e6 * seconds, 1), round(size / 2**20, 2)


def cost_of_a_gradient():
    series = (volatility_by_days, hidden_markov_by_days)
    for build in (with_rows, logistic_by_rows, logistic_by_groups, *series):
        costs = {n: sampled_gradient(build(n)) for n in (1000, 10_000, 100_000)}
        print(f"µs and MB a gradient, {build.__name__}:", costs, flush=True)


def python_loop():
    @pj.model
    def loop(m, y):
        levels = [m.param(f"a{i}", pj.Normal(0, 1)) for i in range(len(y))]
        m.observe("y", pj.Normal(jnp.stack(levels), 1), y)

    start = time.perf_counter()
    pj.sample(loop(rng.normal(size=500)), progress=False)
    print(
        f"500 calls of m.param: {time.perf_counter() - start:.0f} s, peak {peak_megabytes():.0f} MB"
    )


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


def integrated_groups():
    few, many = (mixed.run(f"{data}:probjax") for data in ("logistic", "logistic_x10"))
    for key in ("cold_s", "warm_s", "peak_gb"):
        print(
            f"fit_mle on 5,000 and 50,000 logistic groups, {key}: "
            f"{few[key]} and {many[key]}, or {many[key] / few[key]:.1f} times"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pj.InferenceWarning)
    functions = (cost_of_a_gradient, python_loop, many_parameters, refits, integrated_groups)
    jobs = {job.__name__: job for job in functions}
    if sys.argv[1:]:
        jobs[sys.argv[1]]()
    else:
        for name in jobs:
            subprocess.run([sys.executable, "-m", "benchmarks.scaling", name], check=True)
