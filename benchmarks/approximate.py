"""Time and accuracy of `pj.approximate` and its peers, on the 18 posteriors with reference moments.

    python -m benchmarks.approximate [--methods auto numpyro ...] [--posteriors radon ...]

Each run is a fresh process with no compiled code on disk. Its time goes from defining the model to
having 4,000 draws, and leaves imports out. The errors are the worst over the reference's scalars.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sampling.posteriors import QUANTITIES, Data, Draws, load_data

ROOT = Path(__file__).parents[1]
OURS = ("auto", "laplace", "pathfinder", "advi", "sample")
PEERS = ("numpyro", "blackjax")
TITLES = {"sample": "pj.sample", "numpyro": "NumPyro SVI", "blackjax": "BlackJAX Pathfinder"}
MEAN_LIMIT = 0.3  # In the reference's standard deviations.
SD_LIMIT = 0.3
STOPPED = 124  # A worker's exit status, when it is over its time limit.

Record = dict[str, Any]


def with_probjax(method: str, posterior: str, raw: Data, seed: int) -> tuple[Draws, list[str]]:
    import probjax as pj
    from benchmarks.sampling.libraries.probjax_run import bind

    warnings.simplefilter("ignore", pj.InferenceWarning)
    model = bind(posterior, raw)
    if method == "sample":
        post = pj.sample(model, seed=seed, progress=False)
    else:
        post = pj.approximate(model, method=method, seed=seed)
    return dict(post.draws), sorted({problem.kind for problem in post.problems})


def runner(method: str) -> Callable[[str, Data, int], tuple[Draws, list[str]]]:
    """The function that makes a run, with its imports done."""
    if method in PEERS:
        from benchmarks import approximate_peers

        return getattr(approximate_peers, f"with_{method}")
    import benchmarks.sampling.libraries.probjax_run  # noqa: F401

    return functools.partial(with_probjax, method)


def work(method: str, posterior: str, seed: int, limit: float) -> Record:
    """One run, in this process."""
    run, raw = runner(method), load_data(posterior)
    timer = threading.Timer(limit, os._exit, [STOPPED])
    timer.daemon = True
    timer.start()
    start = time.perf_counter()
    draws, problems = run(posterior, raw, seed)
    seconds = time.perf_counter() - start
    timer.cancel()

    from benchmarks.sampling.moments import checked
    from benchmarks.sampling.reference import reference_moments

    reference = reference_moments(posterior)
    found = {
        name: {"mean": draws[name].mean(axis=(0, 1)), "sd": draws[name].std(axis=(0, 1))}
        for name in reference
    }
    sd = checked(reference, "sd")
    mean_error = np.abs(checked(found, "mean") - checked(reference, "mean")) / sd
    sd_error = np.abs(checked(found, "sd") / sd - 1)
    return {
        "seconds": seconds,
        "mean": mean_error.max(),
        "sd": sd_error.max(),
        "problems": problems,
    }


def measure(method: str, posterior: str, seed: int, limit: float) -> Record:
    """One run, in a process of its own."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    command = [sys.executable, "-m", "benchmarks.approximate", "--worker"]
    command += ["--methods", method, "--posteriors", posterior]
    command += ["--seed", str(seed), "--limit", str(limit)]
    with tempfile.TemporaryDirectory() as empty:
        env |= {"JAX_PLATFORMS": "cpu", "PROBJAX_CACHE_DIR": empty}
        process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    if process.returncode == STOPPED:
        return {"status": f"over {limit:g} s"}
    if process.returncode:
        print(process.stderr[-1000:], file=sys.stderr)
        return {"status": "failed"}
    return json.loads(process.stdout.splitlines()[-1])


def is_right(record: Record) -> bool:
    return "mean" in record and record["mean"] <= MEAN_LIMIT and record["sd"] <= SD_LIMIT


def is_silently_wrong(record: Record) -> bool:
    return "mean" in record and not is_right(record) and not record["problems"]


def cells(record: Record) -> list[str]:
    if "status" in record:
        return [record["status"], "", "", ""]
    errors = [f"{record['mean']:.2f}", f"{record['sd']:.0%}"]
    return [f"{record['seconds']:.1f}", *errors, ", ".join(record["problems"])]


def print_row(*entries: object) -> None:
    print("|", " | ".join(map(str, entries)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--methods", nargs="+", choices=OURS + PEERS, default=["auto", *PEERS])
    parser.add_argument("--posteriors", nargs="+", choices=QUANTITIES, default=list(QUANTITIES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=float, default=60, help="seconds for a run of probjax")
    parser.add_argument("--peer-limit", type=float, default=15, help="seconds for a peer's run")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(work(*options.methods, *options.posteriors, options.seed, options.limit)))
        return

    records: dict[str, list[Record]] = {method: [] for method in options.methods}
    print_row("Posterior", "Method", "Seconds", "Worst mean, in sds", "Worst sd", "Problems")
    print_row(*["---"] * 6)
    for posterior in options.posteriors:
        for method, own in records.items():
            limit = options.peer_limit if method in PEERS else options.limit
            own.append(measure(method, posterior, options.seed, limit))
            print_row(f"`{posterior}`", TITLES.get(method, method), *cells(own[-1]))
    print()
    print_row("Method", "Within 0.3 sd and 30%", "Off, and silent", "No answer", "Median seconds")
    print_row(*["---"] * 5)
    for method, own in records.items():
        seconds = np.median([record.get("seconds", np.inf) for record in own])
        counts = [sum(map(is_right, own)), sum(map(is_silently_wrong, own))]
        unfinished = sum("status" in record for record in own)
        print_row(TITLES.get(method, method), *counts, unfinished, f"{seconds:.1f}")


if __name__ == "__main__":
    main()
