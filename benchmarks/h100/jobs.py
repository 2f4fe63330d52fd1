"""The jobs to count. Each, when called, records and returns the programs that matter in it."""

from collections.abc import Callable

from benchmarks.h100.recording import Recorded
from benchmarks.h100.sampling import SAMPLING
from benchmarks.h100.structured import STRUCTURED

JOBS: dict[str, Callable[[], list[Recorded]]] = {**SAMPLING, **STRUCTURED}
