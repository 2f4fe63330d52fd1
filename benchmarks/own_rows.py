"""The peak memory of a fit in one process, and in two that each load half of the rows.

    python benchmarks/own_rows.py [--rows 4000000]

It is a logistic regression on 25 columns. The two processes meet on the loopback address.
"""

import argparse
import resource
import socket
import subprocess
import sys

import jax
import numpy as np

import probjax as pj

COLUMNS = 25

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rows", type=int, default=4_000_000)
parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
args = parser.parse_args()


@pj.model
def logistic(m, X, y):
    m.observe("y", pj.Bernoulli(logits=X @ m.param("beta", shape=COLUMNS)), y)


def load(halves, rows):
    X, y = np.empty((len(halves), rows // 2, COLUMNS)), np.empty((len(halves), rows // 2))
    for half, features, responses in zip(halves, X, y, strict=True):
        rng = np.random.default_rng(half)
        rng.standard_normal(out=features)
        responses[:] = rng.logistic(features[:, 0]) > 0
    return logistic(X.reshape(-1, COLUMNS), y.ravel())


def work(address, processes, number):
    jax.distributed.initialize(address, processes, number, coordinator_bind_address=address)
    halves = [number] if processes == 2 else [0, 1]
    peaks = []
    for rows in (1000, args.rows):  # The first fit shows what the libraries themselves take.
        fit = pj.fit_mle(load(halves, rows), device="all", local_rows=processes > 1, progress=False)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
    print(
        f"Process {number} of {processes}: peak {peaks[1]:.2f} GB, of which the rows add "
        f"{peaks[1] - peaks[0]:.2f}; log likelihood {fit.log_likelihood:.6f}"
    )


def launch(processes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    command = [sys.executable, __file__, "--rows", str(args.rows), "--worker", address]
    for worker in [subprocess.Popen([*command, str(processes), str(n)]) for n in range(processes)]:
        worker.wait()


if args.worker:
    work(args.worker[0], int(args.worker[1]), int(args.worker[2]))
else:
    print(f"The data take {args.rows * (COLUMNS + 1) * 8e-9:.2f} GB.", flush=True)
    launch(1)
    launch(2)
