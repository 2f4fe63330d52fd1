"""One timed run, in a process of its own: `worker LIBRARY MODEL SEED DRAWS FOLDER`.

It reads data.npz in the folder, and leaves draws.npz and run.json there.
"""

import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.discrete import CONTINUOUS


def main(library: str, model: str, seed: int, draws: int, folder: Path) -> None:
    module = importlib.import_module(f"benchmarks.discrete.{library}_run")
    with np.load(folder / "data.npz") as file:
        data = dict(file)
    start = time.perf_counter()
    found, trouble = module.sample(model, data, seed, draws)
    kept = {name: np.asarray(found[name]) for name in CONTINUOUS[model]}
    seconds = time.perf_counter() - start
    np.savez(folder / "draws.npz", **kept)
    (folder / "run.json").write_text(json.dumps({"seconds": seconds, "trouble": trouble}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), Path(sys.argv[5]))
