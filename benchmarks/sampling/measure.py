"""Start a worker, summarise what it drew, and keep the record."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sampling.libraries import LIBRARIES
from benchmarks.sampling.moments import summarise

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results" / "sampling.jsonl"
PHASES = ("cold", "warm")

Record = dict[str, Any]


def measure(library: str, posterior: str, seed: int, limit: float, prefix: Sequence[str]) -> Record:
    """One run. A phase's status is "done", "stopped" (over the limit) or "failed"."""
    record: Record = {"library": library, "posterior": posterior, "seed": seed, "limit": limit}
    # No compiled code on disk for JAX, and no setting that a library's users would not have.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    env["JAX_PLATFORMS"] = "cpu"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env["TMPDIR"] = name  # a stopped worker cannot clean up after itself
        env["PROBJAX_CACHE_DIR"] = str(folder / "cache")  # empty, as on a first run
        command = [*prefix, sys.executable, "-m", "benchmarks.sampling.worker"]
        command += [library, posterior, str(seed), str(limit), name]
        process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        stopped = (folder / "stopped").exists()
        if process.returncode and not stopped:
            record["error"] = process.stderr[-3000:]
        for phase in PHASES:
            facts = folder / f"{phase}.json"
            if facts.exists():
                with np.load(folder / f"{phase}.npz") as draws:
                    moments = summarise(dict(draws))
                record[phase] = {"status": "done", **json.loads(facts.read_text())}
                record[phase]["moments"] = moments
            else:
                record[phase] = {"status": "stopped" if stopped else "failed"}
    record["versions"] = {package: version(package) for package in LIBRARIES[library].packages}
    record["time"] = datetime.now(UTC).isoformat(timespec="seconds")
    return record


def save(record: Record, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def load(path: Path) -> list[Record]:
    """The latest record of each run."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return list({(r["library"], r["posterior"], r["seed"]): r for r in records}.values())
