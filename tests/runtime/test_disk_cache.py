"""Compiled code on disk, and what a plain `sample` loads. Each needs a process of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

COMPILE = """
import jax, numpy as np
from probjax.runtime.compiling import call
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
before = jax.config.jax_compilation_cache_dir
assert call(jax.numpy.cumsum, np.arange(4.0))[-1] == 6
assert jax.config.jax_compilation_cache_dir == before
print(sum(hits))
"""


def run(script, home, **settings):
    environment = {k: v for k, v in os.environ.items() if k != "PROBJAX_CACHE_DIR"}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    environment |= {name: str(value) for name, value in settings.items()}
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=home)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout.strip()


def entries(folder):
    return list(folder.rglob("*-cache"))


def test_a_second_run_finds_the_code_and_a_damaged_entry_costs_only_time(tmp_path):
    assert run(COMPILE, tmp_path) == "0"
    assert run(COMPILE, tmp_path) == "1"
    [entry] = entries(tmp_path)
    assert entry.parent.parent.name == "probjax"
    entry.write_bytes(entry.read_bytes()[:100])
    assert run(COMPILE, tmp_path) == "0"


def test_the_folder_can_be_moved_or_unusable_or_none(tmp_path):
    (tmp_path / "file").touch()
    for folder in ("", tmp_path / "file" / "below"):
        run(COMPILE, tmp_path, PROBJAX_CACHE_DIR=folder)
    assert not entries(tmp_path)
    run(COMPILE, tmp_path, PROBJAX_CACHE_DIR=tmp_path / "moved")
    assert entries(tmp_path) == entries(tmp_path / "moved") != []


def test_a_users_own_setting_wins(tmp_path):
    run(COMPILE, tmp_path, JAX_ENABLE_COMPILATION_CACHE="false")
    assert not entries(tmp_path)
    own = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "own",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    run(COMPILE, tmp_path, **own)
    assert entries(tmp_path) == entries(tmp_path / "own") != []


def test_a_plain_sample_loads_nothing_heavy(tmp_path):
    script = (
        "import sys, probjax as pj\n"
        "str(pj.sample(pj.model(lambda m: m.param('x', pj.Normal(3, 2)))(), progress=False))\n"
        "heavy = 'optax scipy.special scipy.sparse probjax.fit probjax.learn probjax.nn'.split()\n"
        "print([name for name in heavy if name in sys.modules])\n"
    )
    assert run(script, tmp_path, PROBJAX_CACHE_DIR="") == "[]"


def test_load_alone_knows_every_kind_of_file(tmp_path):
    script = (
        "from probjax import load\n"
        "from probjax.runtime.saving import CLASSES\n"
        "known = {kind: list(classes) for kind, classes in CLASSES.items()}\n"
        "from probjax import *\n"
        "print(known == CLASSES)\n"
    )
    assert run(script, tmp_path) == "True"
