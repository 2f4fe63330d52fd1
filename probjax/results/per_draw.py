"""Evaluate a function of a target at each of many draws."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax import Array

from probjax.modeling.layout import Layout
from probjax.modeling.prediction.batches import run_draws
from probjax.modeling.target import Target
from probjax.program.running import Run, bind
from probjax.runtime.errors import ModelError
from probjax.transforms.at_draws import known_at, trace_draw

Arrays = Mapping[str, np.ndarray]
Traced = dict[str, Array]


def per_draw(
    function: Callable[[Any, Traced], Traced], shared: object, target: Target, example: Arrays
) -> Callable[[Arrays], dict[str, np.ndarray]]:
    """Trace `function(shared, one_draw)` once, to be run on many draws in batches.

    Args:
        function: It calls no code of the user's but that in `target`.
        shared: A pytree of whatever is the same for all draws, such as targets.
        target: The model's.
        example: Arrays like those that the result takes. Each has a row for each draw, or one row
            that serves them all.
    """
    first = {name: x[0] for name, x in example.items()}
    program = trace_draw(lambda shared, _, x: function(shared, x), shared, first, target.program)
    return lambda arrays: run_draws(program, arrays, max(map(len, arrays.values())), 0)[0]


def parameter_draws(layout: Layout, pooled: Arrays) -> dict[str, np.ndarray]:
    """The stored values of all the layout's parameters."""
    for name in (name for name in layout.names if name not in pooled):
        raise ModelError(f"This needs the draws of {name!r}. Sample again with it in keep=.")
    return {name: pooled[name] for name in layout.names}


def run_at(target: Target, values: Mapping[str, Array]) -> Run:
    """A run of the target's program at values of its parameters on their natural scale."""
    return Run(target.program.flow, known_at(target.program, values), bind)
