"""Run a library on a hard target, and keep a record of each run."""

import importlib
import json
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.reliability.judge import estimate, misses
from benchmarks.sampling.measure import ROOT, Record, save
from models.hard import TARGETS

# Each has a module LIBRARY_run, whose `build(target)` gives a function from a seed to the draws
# and the kinds of warning.
LIBRARIES = ("probjax", "numpyro")
SEEDS = 40
RESULTS = ROOT / "benchmarks" / "results" / "reliability.jsonl"
VERDICTS = ("right", "flagged", "silently wrong")


def measure(library: str, name: str, seeds: int, path: Path) -> None:
    module = importlib.import_module(f"benchmarks.reliability.{library}_run")
    target = TARGETS[name]
    sample = module.build(target)
    batch = {
        "library": library,
        "version": importlib.import_module(library).__version__,
        "target": name,
        "started": datetime.now(UTC).isoformat(),
    }
    clock = time.perf_counter()
    for seed in range(seeds):
        draws, flags = sample(seed)
        estimates = estimate(target.statistics, draws)
        save({**batch, "seed": seed, "flags": flags, "estimates": estimates}, path)
    print(f"{name}, {library}: {time.perf_counter() - clock:.0f} s", file=sys.stderr)


def verdict(record: Record) -> str:
    if record["flags"]:
        return "flagged"
    return "silently wrong" if misses(record["estimates"]) else "right"


def load(path: Path) -> dict[tuple[str, str], list[Record]]:
    """(target, library) -> its latest batch of runs.

    An earlier batch may be of an earlier sampler, so its further seeds are not mixed in.
    """
    batches: dict[tuple[str, str], list[Record]] = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        record = json.loads(line)
        runs = batches.setdefault((record["target"], record["library"]), [])
        if runs and runs[0]["started"] != record["started"]:
            runs.clear()
        runs.append(record)
    return batches
