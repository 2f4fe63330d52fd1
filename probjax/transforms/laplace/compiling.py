"""Compile in other threads. Compiling is most of a first fit, and leaves Python itself idle."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from probjax.runtime.compiling import compiled
from probjax.runtime.devices import current_place

Result = TypeVar("Result")


def meanwhile(
    function: Callable[..., Result], fixed: object, *examples: object
) -> Callable[..., Result]:
    """`function`, with its first argument `fixed`. The first call waits for it to be compiled.

    Args:
        function: As `compiled` takes it.
        fixed: A pytree, which should be on the device already.
        examples: The other arguments, or their shapes and types.
    """
    pool = ThreadPoolExecutor(1)
    on_device = jax.default_device(current_place().local)
    future = pool.submit(on_device(compiled), function, fixed, *examples)
    pool.shutdown(wait=False)
    return lambda *args: future.result()(fixed, *args)
