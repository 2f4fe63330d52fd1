"""Keep compiled code between runs, in JAX's own persistent cache.

JAX's settings are changed only while probjax compiles, so the user's other code is not cached, and
a cache of the user's own is used as it is, whenever it was set up.
"""

import contextlib
import functools
import hashlib
import os
import platform
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache.compilation_cache import reset_cache

_MOST_BYTES = 64 * 2**20  # JAX drops the least recently used. A sampler takes about 200 kB.
# A setting's name, with JAX's default and the value that replaces that default.
_SETTINGS = {
    "jax_persistent_cache_min_compile_time_secs": (1.0, 0.0),
    "jax_compilation_cache_max_size": (-1, _MOST_BYTES),
}
_FOLDER = "jax_compilation_cache_dir"
_PROCESSOR_FIELDS = ("model name", "flags", "Features", "CPU part")

_lock = threading.Lock()
_compiling = 0  # How many threads are.
_replaced: dict[str, object] = {}


@contextlib.contextmanager
def disk_cache() -> Iterator[None]:
    """What is compiled inside is looked for on disk, and left there. Threads may overlap."""
    global _compiling
    with _lock:
        if not _compiling:
            _switch_on()
        _compiling += 1
    try:
        yield
    finally:
        with _lock:
            _compiling -= 1
            if not _compiling:
                _update(_replaced)
                _replaced.clear()


def _switch_on() -> None:
    root = os.environ.get("PROBJAX_CACHE_DIR", platformdirs.user_cache_dir("probjax"))
    if not root or getattr(jax.config, _FOLDER) is not None:
        return
    # JAX compiles afresh if it cannot read or write an entry, and its warning would be noise.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    folder = Path(os.path.expanduser(root), _processor())
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return
    ours = {name: new for name, (old, new) in _SETTINGS.items() if getattr(jax.config, name) == old}
    ours_with_folder = {**ours, _FOLDER: str(folder)}
    _replaced.update({name: getattr(jax.config, name) for name in ours_with_folder})
    _update(ours_with_folder)


def _update(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    if settings:
        reset_cache()


@functools.cache
def _processor() -> str:
    """XLA's code is for one type of processor, and a home folder may be shared between machines."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else [platform.processor()]
    telling = sorted({line for line in lines if line.startswith(_PROCESSOR_FIELDS)}) or lines[:1]
    digest = hashlib.blake2b("".join(telling).encode(), digest_size=6).hexdigest()
    return f"{platform.machine()}-{digest}"
