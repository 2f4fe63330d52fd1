"""Two real processes, on this machine's loopback address, give the answer of one."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import probjax as pj

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent

# The example, and then what JAX made of the variables that Slurm sets.
EXAMPLE = f"""
import runpy, jax
runpy.run_path({str(HERE.parents[1] / "examples" / "cluster.py")!r})
assert jax.config.read("jax_cuda_visible_devices") == "all"
"""


def run_in_two_processes(arguments, folder, environment=lambda number: {}):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    command = [sys.executable, *arguments, "--coordinator", address, "--processes", "2", "--number"]
    common = os.environ | {"JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen([*command, number], cwd=folder, env=common | environment(number))
        for number in "01"
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


def slurm(number):
    own = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.1", "NTASKS": "2", "LOCALID": "0"}
    return {f"SLURM_{name}": value for name, value in (own | {"PROCID": number}).items()}


def test_the_example_agrees_with_one_process_and_keeps_every_gpu_under_slurm(tmp_path):
    run_in_two_processes(["-c", EXAMPLE], tmp_path, slurm)
    fit, post, trained = (
        pj.load(tmp_path / f"{n}.probjax") for n in ("fit", "posterior", "network")
    )
    assert [result.device.count("cpu") for result in (fit, post, trained)] == [2, 2, 2]

    rngs = [np.random.default_rng(file) for file in range(5)]
    parts = [rng.normal(size=(400 + file, 3)) for file, rng in enumerate(rngs)]
    y = np.hstack([rng.logistic(X @ [1, -0.5, 0]) > 0 for rng, X in zip(rngs, parts, strict=True)])
    X, y = np.vstack(parts), y.astype(int)

    @pj.model
    def logistic(m, X, y):
        m.observe("y", pj.Bernoulli(logits=X @ m.param("beta", pj.Normal(0, 2), shape=3)), y)

    np.testing.assert_allclose(fit.summary(), pj.fit_mle(logistic(X, y)).summary(), rtol=1e-5)
    alone = pj.nn.train(pj.nn.mlp(3, [8], 2), X, y, epochs=3, validation=0.2)
    np.testing.assert_allclose(trained.history, alone.history, rtol=1e-5)
    ours, theirs = post.summary(), pj.sample(logistic(X, y)).summary()
    assert np.all(np.abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours.mcse, theirs.mcse))


def test_own_rows_their_memory_and_their_faults(tmp_path):
    run_in_two_processes([HERE / "two_processes.py"], tmp_path)
