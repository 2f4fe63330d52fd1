import gc
import os
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    config.addinivalue_line("markers", 'slow: left out of a quick run, by -m "not slow"')
    config.addinivalue_line("markers", "unoptimised: compiling takes far longer than running")
    # Scripts that the tests start find the checkout's packages, and open no window.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    os.environ["PROBJAX_CACHE_DIR"] = ""
    os.environ["MPLBACKEND"] = "Agg"
    jax.config.update("jax_num_cpu_devices", 3)
    # Most of the tests' time goes on compiling, of which these save a fifth.
    flags = "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    # Tracing makes objects by the million, which Python would search for cycles too often.
    gc.set_threshold(50_000, 20, 100)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """For a test marked `unoptimised`, and its fixtures, LLVM leaves the library's code as it is.

    The operations are the same, and only the last digit can differ. The options are part of the
    cache's key, so no other test gets that code.
    """
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("unoptimised"):
            from probjax.runtime import compiling

            options = compiling._CPU_OPTIONS | {"xla_backend_optimization_level": 0}
            patch.setattr(compiling, "_CPU_OPTIONS", options)
        return (yield)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets with known answers."""
    folder = os.environ.get("PROBJAX_REFERENCE_DATA")
    if not folder:
        pytest.skip("PROBJAX_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture
def compilations():
    """A list that grows by one entry whenever JAX lowers a program for compiling."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
