"""A logistic regression on 10,000,000 rows of 20 predictors, by mini-batch ADVI.

    python -m benchmarks.many_rows [--rows N] [--batch-size B] [--writable]

It prints the time, the peak memory, and the gaps from the maximum likelihood estimate and its
standard errors, which Newton's method finds afterwards in NumPy. The model shares the predictors'
memory, since they are read-only. With --writable it takes its own copy of them.
"""

import argparse
import resource
import sys
import time

import numpy as np
from scipy import special

import probjax as pj

PREDICTORS = 20
CHUNK = 50_000  # Rows, so that neither simulating nor checking adds to the peak memory.


@pj.model
def logistic(m, X, y):
    beta = m.param("beta", pj.Normal(0, 10), shape=X.shape[1])
    m.observe("y", pj.Bernoulli(logits=X @ beta), y)


def simulate(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """An intercept, and correlated predictors whose scales differ a hundredfold."""
    rng = np.random.default_rng(0)
    scales = np.geomspace(0.1, 10, PREDICTORS)
    beta = rng.normal(0, 0.4, PREDICTORS) / scales
    X, y = np.empty((rows, PREDICTORS)), np.empty(rows, bool)
    for first in range(0, rows, CHUNK):
        part = X[first : first + CHUNK]
        rng.standard_normal(out=part)
        part[:] = (part + part[:, :1]) * scales
        part[:, 0] = 1.0
        y[first : first + CHUNK] = rng.random(len(part)) < special.expit(part @ beta)
    return X, y


def maximum_likelihood(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The estimate and its standard errors."""
    beta = np.zeros(X.shape[1])
    while True:
        score, information = 0.0, 0.0
        for first in range(0, len(y), CHUNK):
            part = X[first : first + CHUNK]
            p = special.expit(part @ beta)
            score += (y[first : first + CHUNK] - p) @ part
            information += (part.T * p * (1 - p)) @ part
        step = np.linalg.solve(information, score)
        beta += step
        if step @ score < 1e-2:  # The next step would be about the square of this one.
            return beta, np.sqrt(np.diag(np.linalg.inv(information)))


def peak_gb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--writable", action="store_true")
    options = parser.parse_args()

    X, y = simulate(options.rows)
    X.flags.writeable = options.writable
    before = peak_gb()
    start = time.perf_counter()
    post = pj.approximate(logistic(X, y), method="advi", batch_size=options.batch_size)
    seconds = time.perf_counter() - start
    peak = peak_gb()

    estimate, se = maximum_likelihood(X, y)
    draws = post["beta"][0]
    figures = {
        "Rows": f"{options.rows:,}",
        "Seconds": f"{seconds:.1f}",
        "Data, GB": f"{(X.nbytes + y.nbytes) / 1e9:.2f}",
        "Peak before, GB": f"{before:.2f}",
        "Peak, GB": f"{peak:.2f}",
        "Worst mean, in standard errors": f"{np.abs((draws.mean(0) - estimate) / se).max():.3f}",
        "Worst sd": f"{np.abs(draws.std(0) / se - 1).max():.1%}",
        "Pareto k": f"{post.info['pareto_k']:.2f}",
        "Problems": ", ".join(problem.kind for problem in post.problems) or "none",
    }
    for row in (figures, ["---"] * len(figures), figures.values()):
        print("|", " | ".join(row), "|")
    print(f"\n{post.info['advi_steps']} steps, and {post.info['proposals']} draws weighed.")


if __name__ == "__main__":
    main()
