"""Evaluate a target's program at stored draws, which are on the parameters' natural scale."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from jax import Array

from probjax.program.core import Program, trace
from probjax.program.flow import Slot

Shared = TypeVar("Shared")


def trace_draw(
    function: Callable[[Shared, Array, dict[str, Array]], Mapping[str, Array]],
    shared: Shared,
    example: Mapping[str, np.ndarray],
    of: Program,
) -> Program:
    """Trace a function of one draw, as the program that `run_draws` runs on many.

    Args:
        function: It takes `shared`, two random 32-bit integers for a key, and the draw.
        shared: A pytree of whatever is the same for all draws.
        example: Arrays like those of one draw.
        of: The model's program. The function runs no other code of the user's.
    """

    def with_no_failures(shared: Shared, key: Array, draw: dict[str, Array]) -> object:
        return function(shared, key, draw), {}

    return trace(with_no_failures, shared, np.zeros(2, np.uint32), example, bound=1, of=of)


def known_at(program: Program, values: Mapping[str, Array]) -> dict[Slot, Array]:
    """The slots of a target's program that its data and these values of its parameters fill."""
    slots = program.outputs.values
    return program.known | {slots[name]: x for name, x in values.items()}
