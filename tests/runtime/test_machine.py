"""The limits of a container or a scheduler are the machine's, on mock cgroup trees."""

import os

import numpy as np
import proclimits
import pytest
from proclimits import _cgroup

import probjax as pj
from probjax.runtime import machine

GB = 10**9
NO_LIMIT_IN_V1 = 2**63 - 4096
STEP = "slurm/job_7/step_0"


def forget():
    proclimits.clear_cache()
    machine._core_limit.cache_clear()


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """Put this process in `STEP` of a machine of 64 cores and 256 GB. Limits go by group."""

    def write(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        return path

    def group_files(version, cores=None, memory=None):
        quota = cores and round(100_000 * cores)
        if version == 2:
            return {
                "all": {
                    "cgroup.controllers": "cpu memory",
                    "cpu.max": f"{quota or 'max'} 100000",
                    "memory.max": memory or "max",
                    "memory.current": 1000,
                    "memory.stat": "inactive_file 0",
                }
            }
        return {
            "cpu": {"cpu.cfs_quota_us": quota or -1, "cpu.cfs_period_us": 100_000},
            "memory": {
                "memory.limit_in_bytes": memory or NO_LIMIT_IN_V1,
                "memory.usage_in_bytes": 1000,
                "memory.stat": "total_inactive_file 0",
            },
        }

    def confine(version, limits, affinity=64):
        for group in ("", "slurm", "slurm/job_7", "slurm/job_8", STEP):
            for tree, files in group_files(version, **limits.get(group, {})).items():
                for name, text in files.items():
                    write(f"{tree}/{group}/{name}", text)
        if version == 2:
            own = [f"0::/{STEP}"]
            mounts = [f"1 0 0:1 / {tmp_path}/all rw - cgroup2 cgroup2 rw"]
        else:
            trees = ("cpu", "memory")
            own = [f"{number}:{tree}:/{STEP}" for number, tree in enumerate(trees, 1)]
            mounts = [f"1 0 0:1 / {tmp_path}/{t} rw - cgroup cgroup rw,{t}" for t in trees]
        files = {
            "_PROC_SELF_CGROUP": "\n".join(own),
            "_PROC_SELF_MOUNTINFO": "\n".join(mounts),
            "_PROC_MEMINFO": f"MemTotal: {256 * GB // 1024} kB",
            "_SYS_CPU_ONLINE": "0-63",
        }
        for name, text in files.items():
            monkeypatch.setattr(_cgroup, name, write(name, text))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
        forget()

    yield confine
    forget()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("limits", "affinity", "cores", "gigabytes"),
    [
        ({}, 64, 64, 256),
        ({STEP: {"cores": 2.5, "memory": 4 * GB}}, 64, 3, 4),
        ({"": {"cores": 0.1, "memory": GB}}, 64, 1, 1),
        ({"slurm": {"cores": 4, "memory": 8 * GB}, STEP: {"cores": 8, "memory": 9 * GB}}, 64, 4, 8),
        ({"slurm/job_8": {"cores": 1, "memory": GB}}, 64, 64, 256),
        ({STEP: {"cores": 8, "memory": 512 * GB}}, 2, 2, 256),
    ],
    ids=["none", "own", "container", "ancestor", "sibling", "loose"],
)
def test_the_tightest_limit_holds(confine, version, limits, affinity, cores, gigabytes):
    confine(version, limits, affinity)
    assert (machine.core_count(), machine.memory_size()) == (cores, gigabytes * GB)


@pj.model
def means(m, y):
    m.observe("y", pj.Normal(m.param("mu", pj.Normal(0, 1), shape=len(y)), 1), y)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda model: pj.sample(model, draws=2000), r"take 0\.0[67] GB, .* than 80% of the"),
        (lambda model: pj.approximate(model), r"take 0\.19 GB, which is more than the"),
        (lambda model: model.simulate(5000), r"take 0\.08 GB, which is more than the"),
    ],
)
def test_a_job_too_large_for_the_limit_is_refused(confine, job, message):
    confine(2, {"slurm/job_7": {"memory": 70_000_000}})
    with pytest.raises(ValueError, match=message + r" 0\.07 GB that this process may use"):
        job(means(np.zeros(1000)))
