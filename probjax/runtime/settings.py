"""JAX's settings that belong to a thread. It offers no way to copy them all, so they are listed."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping

import jax

# Each is a context manager, `jax.<name>`, whose value in force is `jax.config.jax_<name>`.
_OF_A_TRACE = (
    "enable_x64",
    "default_device",
    "default_matmul_precision",
    "default_prng_impl",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "threefry_partitionable",
    "softmax_custom_jvp",
    "allow_f16_reductions",
    "enable_custom_prng",
    "legacy_prng_key",
    "debug_key_reuse",
    "debug_nans",
    "debug_infs",
    "disable_jit",
)
_OF_CHECKS_AND_LOGS = (
    "transfer_guard_host_to_device",
    "transfer_guard_device_to_host",
    "transfer_guard_device_to_device",
    "array_garbage_collection_guard",
    "check_tracer_leaks",
    "enable_checks",
    "no_tracing",
    "no_execution",
    "log_compiles",
    "explain_cache_misses",
)
# A release of JAX may retire a setting.
_ATTRIBUTES = {
    name: f"jax_{name}" for name in (*_OF_A_TRACE, *_OF_CHECKS_AND_LOGS) if hasattr(jax, name)
}
_TRACE_ATTRIBUTES = [_ATTRIBUTES[name] for name in _OF_A_TRACE if name in _ATTRIBUTES]


def thread_settings() -> dict[str, Hashable]:
    """This thread's values, by name."""
    return {name: getattr(jax.config, attribute) for name, attribute in _ATTRIBUTES.items()}


def trace_settings() -> tuple[Hashable, ...]:
    """The values of those that can change the code which a function compiles to."""
    return tuple([getattr(jax.config, attribute) for attribute in _TRACE_ATTRIBUTES])


@contextlib.contextmanager
def with_settings(settings: Mapping[str, Hashable]) -> Iterator[None]:
    """Give this thread these values, for a time."""
    with contextlib.ExitStack() as stack:
        for name, value in settings.items():
            if getattr(jax.config, _ATTRIBUTES[name]) != value:
                stack.enter_context(getattr(jax, name)(value))
        yield


def is_double_precision() -> bool:
    """Whether JAX's floats have 64 bits on this thread."""
    return bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
