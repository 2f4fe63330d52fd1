"""How much of the machine this process may use. A container or a scheduler may allow it less.

proclimits reads the limits of the process's own cgroup and of every group above it, which is where
Slurm, systemd and Kubernetes put them. loky, and so joblib, reads only the topmost group's.
"""

import functools
import math
import os

import proclimits

_MEMORY_IF_UNKNOWN = 2**40


def core_count() -> int:
    """The CPU cores that this process may use. Part of a core counts as one."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(cores, math.ceil(_core_limit() or cores))


def memory_size() -> int:
    """The bytes of the host's memory that this process may use."""
    if (budget := proclimits.get_memory_budget()) is not None:
        return budget.limit
    return proclimits.get_machine_memory_bytes() or _MEMORY_IF_UNKNOWN


def require_memory(needed: float, what: str, cure: str, share: float = 1.0) -> None:
    """Refuse a job that needs more bytes than this `share` of the process's memory."""
    size = memory_size()
    if needed > share * size:
        part = f"{share:.0%} of " if share < 1 else ""
        raise ValueError(
            f"{what} would take {1e-9 * needed:,.2f} GB, which is more than {part}the "
            f"{1e-9 * size:,.2f} GB that this process may use. {cure}"
        )


@functools.cache
def _core_limit() -> float | None:
    """Read once, since it takes several files, and every batch of tasks asks."""
    return proclimits.get_cpu_limit()
