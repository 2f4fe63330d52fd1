"""One timed run, in a process of its own: `worker LIBRARY POSTERIOR SEED LIMIT FOLDER`.

Each phase leaves PHASE.npz and PHASE.json in the folder as it ends, so that a cold result survives
a warm run that is stopped. Seed 0 only builds the model, to fill a peer's on-disk cache.
"""

import importlib
import json
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sampling.libraries import LIBRARIES
from benchmarks.sampling.posteriors import CHAINS, QUANTITIES, load_data

PRIMING_SEED = 0
WARM_SEED_OFFSET = 1000
# A slow compiler says nothing of the warm rate, so building is allowed longer than sampling.
BUILD_LIMIT_FACTOR = 3
# If a peer compiles as it builds, and then samples for longer than this, that run is also warm.
SECONDS_FOR_ONE_RUN = 10.0


def main(library: str, posterior: str, seed: int, limit: float, folder: Path) -> None:
    # A group of its own, so that stopping also ends CmdStan's chains and nothing else.
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)

    def stop() -> None:
        (folder / "stopped").touch()
        os.killpg(os.getpid(), signal.SIGKILL)

    def timed(function: Callable[[], Any], limit: float) -> tuple[Any, float]:
        timer = threading.Timer(limit, stop)
        timer.start()
        try:
            start = time.perf_counter()
            return function(), time.perf_counter() - start
        finally:
            timer.cancel()

    entry = LIBRARIES[library]
    if entry.device_per_chain:  # before the import, since importing BlackJAX starts the backend
        os.environ["JAX_NUM_CPU_DEVICES"] = str(CHAINS)
    module = importlib.import_module(f"benchmarks.sampling.libraries.{entry.module}")
    build = partial(module.build, posterior, load_data(posterior), **entry.options)
    sample, build_seconds = timed(build, BUILD_LIMIT_FACTOR * limit)
    if seed == PRIMING_SEED:
        return
    seconds = 0.0
    for phase, offset, spent in (("cold", 0, build_seconds), ("warm", WARM_SEED_OFFSET, 0.0)):
        if seconds < SECONDS_FOR_ONE_RUN or not entry.compiles_in_build:
            result, seconds = timed(partial(sample, seed + offset), limit)
        np.savez(folder / phase, **{name: result.draws[name] for name in QUANTITIES[posterior]})
        facts = {"seconds": spent + seconds, "peak_rss_mb": _peak_rss_mb(), **result.notes}
        (folder / f"{phase}.json").write_text(json.dumps(facts))


def _peak_rss_mb() -> int:
    """Of the largest single process: for Stan, that is the C++ compiler."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(usage.ru_maxrss for usage in usages) // (2**20 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), Path(sys.argv[5]))
