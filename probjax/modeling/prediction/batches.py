"""Make many draws, in batches of bounded size."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from probjax.program.core import Program
from probjax.runtime.compiling import call
from probjax.runtime.errors import random_generator
from probjax.runtime.machine import require_memory
from probjax.runtime.problems import warn

_MOST_NUMBERS = 2**31  # In one result: 16 GiB of floats.
_BATCH_NUMBERS = 2**19  # In the largest array of a batch.
_BATCH_DRAWS = 128

Arrays = Mapping[str, Any]


def run_draws(
    program: Program, stored: Arrays, draws: int, seed: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The results of `replay.Traced`, of shape (draw, ...), and the draws that fail, by term.

    Each stored value has a row for each draw, or fewer, which are then used in turn.
    """
    sizes = [program.flow.size(slot) for slot in jax.tree.leaves(program.outputs[0])]
    cure = "Ask for fewer draws, or for fewer rows at a time."
    if (count := draws * sum(sizes)) > _MOST_NUMBERS:
        raise ValueError(
            f"The result would hold {count:,} numbers, and the limit is {_MOST_NUMBERS:,}. {cure}"
        )
    require_memory(count * jax.dtypes.canonicalize_dtype(float).itemsize, "The result", cure)
    largest = max(1, program.largest_array, program.largest_in_loops, *sizes)
    batch = 1 if draws == 1 else int(np.clip(_BATCH_NUMBERS // largest, 1, _BATCH_DRAWS))
    # Words made here, for each draw, leave the result independent of the size of a batch.
    words = random_generator(seed).integers(2**32, size=(draws, 2), dtype=np.uint32)
    shared = {name: x[0] for name, x in stored.items() if len(x) == 1}
    program, shared = jax.device_put((program, shared))
    for first in range(0, draws, batch):
        rows = np.minimum(np.arange(first, first + batch), draws - 1)
        own = {name: x[rows % len(x)] for name, x in stored.items() if name not in shared}
        page, structure = jax.tree.flatten(call(_run_batch, program, shared, words[rows], own))
        if first == 0:
            whole = [np.empty((draws, *x.shape[1:]), x.dtype) for x in page]
        for array, part in zip(whole, page, strict=True):
            array[first : first + batch] = part[: draws - first]
    results, failures = jax.tree.unflatten(structure, whole)
    for name in failures.keys() & results.keys():
        results[name], failed = _failures_as_nan(results[name])
        failures[name] = failures[name] | failed
    return results, failures


def warn_of_failures(failures: Mapping[str, np.ndarray]) -> None:
    """Say which terms had no distribution in some draws."""
    for name, failed in failures.items():
        if failed.any():
            warn(
                f"The distribution of {name!r} is undefined in {failed.sum()} of {len(failed)} "
                "draws: an argument is missing, NaN or out of range, such as a negative scale or "
                "rate. The rows concerned are NaN."
            )


def _run_batch(program: Program, shared: Arrays, words: Array, own: Arrays) -> Any:
    return jax.vmap(lambda words, own: program(words, {**shared, **own}))(words, own)


def _failures_as_nan(drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Also says which draws have any. A family of whole numbers marks them by the least integer."""
    lowest = drawn.min(axis=tuple(range(1, drawn.ndim)), initial=0)
    if drawn.dtype.kind != "i":
        return drawn, np.isnan(lowest)
    mark = np.iinfo(drawn.dtype).min
    failed = lowest == mark
    return np.where(drawn == mark, np.nan, drawn) if failed.any() else drawn, failed
