"""Compile in other threads. Compiling is most of a first fit, and leaves Python itself idle."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from probjax.runtime.compiling import compiled
from probjax.runtime.machine import core_count
from probjax.runtime.threads import Pool

# Below this `Program.work`, the few hundred calls of a fit do not repay the optimising of its code.
_WORTH_OPTIMISING = 100_000

_DEFERS: ContextVar[bool] = ContextVar("defers", default=False)

Result = TypeVar("Result")


@contextlib.contextmanager
def only_if_called() -> Iterator[None]:
    """Within this, `meanwhile` leaves each function to be compiled by its first call, if any."""
    token = _DEFERS.set(True)
    try:
        yield
    finally:
        _DEFERS.reset(token)


def meanwhile(
    function: Callable[..., Result],
    fixed: object,
    *examples: object,
    work: float,
    **static: Hashable,
) -> Callable[..., Result]:
    """`function`, with its first argument `fixed`. The first call waits for it to be compiled.

    Args:
        function: As `compiled` takes it.
        fixed: A pytree, which should be on the device already.
        examples: The other arguments, or their shapes and types.
        work: Of one call, as `Program.work` counts it; 0 for a function that is seldom called.
        static: Arguments that are part of the code.
    """

    def build() -> Callable[..., Result]:
        unoptimised = work < _WORTH_OPTIMISING
        # A loop's settings fuse each sum with its summands, which leaves fewer kernels to compile.
        options = {"hot_loop": True, "unoptimised": unoptimised}
        return compiled(function, fixed, *examples, **options, **static)  # type: ignore[arg-type]

    future = functools.cache(lambda: _compilers().submit(build))
    if not _DEFERS.get():
        future()
    return lambda *args: future().result()(fixed, *args)


@functools.cache
def _compilers() -> Pool:
    """They take programs in turn, so those that a fit needs last do not hold up its start."""
    return Pool(core_count())
