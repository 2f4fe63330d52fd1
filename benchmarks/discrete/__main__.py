"""Sample models with discrete unknowns in probjax, NumPyro and PyMC, and print a Markdown table.

    python -m benchmarks.discrete [--peers PYTHON] [--seeds 1] [--limit 120]

Each run is a fresh process with no compiled code on disk, four chains of 1,000 draws and default
settings. The peers warm up for as many draws. The clock runs from the data in memory to the draws.
The ESS is the least bulk or tail ESS of the continuous parameters, and figures are medians over the
seeds. "Ratio" is probjax's rate over the row's. "Means" is the largest difference of a posterior
mean from that of the model's first library, in Monte Carlo errors.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

import probjax as pj
from benchmarks.discrete import CHAINS, CONTINUOUS, LIBRARIES
from models import discrete

ROOT = Path(__file__).parents[2]
COLUMNS = ("Model", "Library", "Seconds", "ESS", "ESS/s", "Ratio", "R-hat", "Means", "Trouble")


class Run(NamedTuple):
    """`draws` are (chain, draw, scalar), and None if the run did not finish."""

    seconds: float
    draws: np.ndarray | None
    trouble: str


def measure(python: str, library: str, model: str, seed: int, draws: int, limit: float) -> Run:
    """One run, in a process of its own."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", **getattr(discrete, f"{model}_data")())
        env = {key: x for key, x in os.environ.items() if not key.startswith(("JAX_", "XLA_"))}
        env |= {
            "JAX_PLATFORMS": "cpu",
            "PROBJAX_CACHE_DIR": str(folder / "probjax"),
            "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}",
            "NUMBA_CACHE_DIR": str(folder / "numba"),
        }
        command = [python, "-m", "benchmarks.discrete.worker", library, model]
        command += [str(seed), str(draws), name]
        with (folder / "log").open("w") as log:
            status = finish(command, env, log, limit)
        if status is None:
            return Run(limit, None, f"stopped after {limit:g} s")
        if status:
            print((folder / "log").read_text()[-2000:], file=sys.stderr)
            return Run(np.nan, None, "failed")
        with np.load(folder / "draws.npz") as file:
            scalars = [file[name].reshape(CHAINS, draws, -1) for name in CONTINUOUS[model]]
        return Run(draws=np.dstack(scalars), **json.loads((folder / "run.json").read_text()))


def finish(command: list[str], env: dict[str, str], log: TextIO, limit: float) -> int | None:
    """The exit status, or None at the limit. A group of its own ends PyMC's chains with it."""
    process = subprocess.Popen(
        command, cwd=ROOT, env=env, stdout=log, stderr=log, start_new_session=True
    )
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def least_ess(draws: np.ndarray) -> float:
    return float(np.min([pj.ess(draws, method) for method in ("bulk", "tail")]))


def difference(one: list[Run], other: list[Run]) -> float:
    """The largest between two libraries' posterior means, in Monte Carlo errors."""
    a, b = (np.concatenate([run.draws for run in runs]) for runs in (one, other))
    gaps = np.abs(a.mean(axis=(0, 1)) - b.mean(axis=(0, 1)))
    return float(np.max(gaps / np.hypot(pj.mcse(a), pj.mcse(b))))


def rows_of(model: str, runs: dict[str, list[Run]]) -> list[list[str]]:
    """A library that did not finish with every seed has no figures."""
    done = {name: own for name, own in runs.items() if all(r.draws is not None for r in own)}
    rates = {n: np.median([least_ess(r.draws) / r.seconds for r in own]) for n, own in done.items()}
    rows = []
    for library, own in runs.items():
        figures = [""] * 6
        if library in done:
            first = next(iter(done.values()))
            figures = [
                f"{np.median([run.seconds for run in own]):.1f}",
                f"{np.median([least_ess(run.draws) for run in own]):.0f}",
                f"{rates[library]:.1f}",
                f"{rates['probjax'] / rates[library]:.1f}" if "probjax" in rates else "",
                f"{max(pj.r_hat(run.draws).max() for run in own):.3f}",
                "" if own is first else f"{difference(own, first):.1f}",
            ]
        trouble = ", ".join(dict.fromkeys(run.trouble for run in own if run.trouble))
        rows.append([model, library, *figures, trouble])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="a Python with the two peers")
    parser.add_argument("--models", nargs="+", choices=CONTINUOUS, default=list(CONTINUOUS))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--limit", type=float, default=120, help="seconds a run, with its imports")
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for model in options.models:
        runs: dict[str, list[Run]] = {library: [] for library in options.libraries}
        for seed in range(options.seeds):
            for library, own in runs.items():
                python = sys.executable if library == "probjax" else options.peers
                own.append(measure(python, library, model, seed, options.draws, options.limit))
        for row in rows_of(model, runs):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
