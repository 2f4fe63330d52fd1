"""Ctrl-C, kills and full disks lose nothing."""

import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import probjax as pj
from models.hierarchical import SCHOOLS, eight_schools
from probjax.mcmc import checkpoint, runner
from probjax.runtime import storage

MODEL = eight_schools(**SCHOOLS)
SETTINGS = {"draws": 700, "thin": 3, "seed": 5}
KIND = "sampling checkpoint"


@pytest.fixture(scope="module")
def unbroken():
    return pj.sample(MODEL, **SETTINGS)


@pytest.fixture(autouse=True)
def listen_for_ctrl_c():
    """A job that a shell has put in the background starts out ignoring it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt_at(monkeypatch, page, after_warm_up):
    """Send a real SIGINT while that page of draws is being made."""
    fill, finish = runner.Runner.fill_until_interrupted, runner.Runner._finish
    pages = []

    def counted(self, *arguments):
        if self._journal.snapshot or not after_warm_up:
            pages.append(None)
        return fill(self, *arguments)

    def signalled(self, task, *arguments, **keywords):
        if len(pages) == page and task.chains.start == 2:
            os.kill(os.getpid(), signal.SIGINT)
            self._stop.wait(10)
        finish(self, task, *arguments, **keywords)

    monkeypatch.setattr(runner, "_SECONDS_WORTH_A_THREAD", 0)
    monkeypatch.setattr(runner.Runner, "fill_until_interrupted", counted)
    monkeypatch.setattr(runner.Runner, "_finish", signalled)


@pytest.mark.slow
def test_ctrl_c_returns_the_draws_so_far_and_can_be_resumed(unbroken, monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.warns(pj.InferenceWarning, match="interrupted"):
        interrupt_at(patch, 5, after_warm_up=True)
        partial = pj.sample(MODEL, checkpoint=tmp_path / "run", **SETTINGS)
    count = partial["mu"].shape[1]
    assert 0 < count < 700 and partial.problems[0].kind == "interrupted"
    np.testing.assert_array_equal(partial["theta"], unbroken["theta"][:, :count])
    for _ in range(2):  # The second time, the file already holds the whole run.
        resumed = pj.sample(MODEL, checkpoint=tmp_path / "run", **SETTINGS)
        np.testing.assert_array_equal(resumed["theta"], unbroken["theta"])
        assert resumed.gradient_count == unbroken.gradient_count


@pytest.mark.slow
def test_ctrl_c_in_warm_up_has_nothing_to_return(monkeypatch):
    interrupt_at(monkeypatch, 3, after_warm_up=False)
    with pytest.raises(KeyboardInterrupt):
        pj.sample(MODEL, **SETTINGS)


KILLED = """
import os, signal, sys
import probjax as pj
from models.hierarchical import SCHOOLS, eight_schools
from probjax.mcmc import checkpoint, runner

checkpoint._SECONDS_BETWEEN_SAVES, runner.SECONDS_A_CALL = 0, 2e-3
path, writes, fsync = sys.argv[1], [0] * int(sys.argv[2]), os.fsync

def die_in_a_write(descriptor):
    if not writes:
        os.ftruncate(descriptor, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    writes.pop()

os.fsync = die_in_a_write
pj.sample(eight_schools(**SCHOOLS), checkpoint=path, draws=700, thin=3, seed=5)
"""


@pytest.mark.slow
def test_killed_runs_resume_to_the_draws_of_an_unbroken_one(unbroken, tmp_path):
    path = tmp_path / "run"
    command = [sys.executable, "-c", KILLED, str(path)]
    assert subprocess.run([*command, "4"], check=False).returncode == -signal.SIGKILL
    saved = storage.read(path, KIND)
    assert saved["snapshot"] is None and saved["pages"]

    with subprocess.Popen([*command, "1000000"]) as process:
        while process.poll() is None and storage.read(path, KIND)["snapshot"] is None:
            time.sleep(0.002)
        process.kill()
    resumed = pj.sample(MODEL, checkpoint=path, **SETTINGS)
    np.testing.assert_array_equal(resumed["theta"], unbroken["theta"])
    np.testing.assert_array_equal(resumed.stats["steps"], unbroken.stats["steps"])


def test_a_full_disk_loses_neither_the_run_nor_the_last_checkpoint(unbroken, monkeypatch, tmp_path):
    room = [0] * 12

    def fill_up(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()

    with monkeypatch.context() as patch, pytest.warns(pj.InferenceWarning, match="No space"):
        patch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(os, "fsync", fill_up)
        post = pj.sample(MODEL, checkpoint=tmp_path / "run", **SETTINGS)
    assert post.converged and os.listdir(tmp_path) == ["run"]
    for result in (post, pj.sample(MODEL, checkpoint=tmp_path / "run", **SETTINGS)):
        np.testing.assert_array_equal(result["theta"], unbroken["theta"])


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    path = tmp_path / "run"
    pj.sample(MODEL, checkpoint=path, **SETTINGS)
    before = path.read_bytes()
    for model, settings, cause in [
        (MODEL, SETTINGS | {"seed": 6}, "seed"),
        (MODEL, SETTINGS | {"method": pj.NUTS(target_accept=0.9)}, "method"),
        (eight_schools(np.zeros(8), SCHOOLS["sigma"]), SETTINGS, "the data"),
        (MODEL.fix(mu=0), SETTINGS, "the model"),
    ]:
        with pytest.raises(ValueError, match=f"another run.*{cause}"):
            pj.sample(model, checkpoint=path, **settings)
    assert path.read_bytes() == before
