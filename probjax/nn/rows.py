"""Users' features as arrays of rows, and functions applied to them a batch at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from probjax.program.core import Program, trace
from probjax.runtime.arrays import ColumnNames, UserArray, as_rows, has_columns
from probjax.runtime.compiling import compiled
from probjax.runtime.errors import DataError

# Batches of about this many inputs keep a small network's activations in the cache.
_BATCH_NUMBERS = 1 << 16
_WIDEST = {"b": np.bool_, "i": np.int64, "u": np.int64}


def as_batch(value: UserArray, name: str, columns: ColumnNames | None = None) -> np.ndarray:
    """`as_rows`, with at least one row, in a type that JAX takes.

    An array is neither copied nor widened, since it may be large or mapped from a file. Anything
    else is widened, so that the types of a table's columns change no result and no checkpoint.
    """
    rows = as_rows(value, name, columns)
    if rows.ndim == 0 or rows.size == 0:
        raise DataError(f"{name} must be an array or a table with rows, not {rows!r:.60}.")
    if isinstance(value, np.ndarray | jax.Array) and not np.ma.isMaskedArray(value):
        return rows.astype(rows.dtype.newbyteorder("="), copy=False)
    dtype = np.float64 if has_columns(value) else _WIDEST.get(rows.dtype.kind, np.float64)
    return np.ascontiguousarray(rows, dtype)


def in_batches(function: Callable[..., Any], params: Any, *arrays: np.ndarray) -> Any:
    """Compile `function(params, *batch)` into a function of `params` and such whole arrays.

    Its results, a pytree with an entry for each row, are joined on the host.
    """
    size = min(len(arrays[0]), int(np.clip(_BATCH_NUMBERS // arrays[0][0].size, 32, 1024)))
    example = [array[:size] for array in arrays]
    program = trace(function, params, *example)
    one_batch = compiled(Program.__call__, program, params, *example, large_arrays=True)

    @jax.ensure_compile_time_eval()  # A model function may call a network on plain arrays.
    def run(params: Any, *arrays: np.ndarray) -> Any:
        rows, params, joined = len(arrays[0]), jax.device_put(params), None
        for first in range(0, rows, size):
            first = min(first, rows - size)  # The last batch overlaps, to keep its shape.
            part = jax.device_get(one_batch(program, params, *(a[first:][:size] for a in arrays)))
            if rows == size:
                return jax.tree.map(np.array, part)
            leaves, structure = jax.tree.flatten(part)
            joined = joined or [np.empty((rows, *x.shape[1:]), x.dtype) for x in leaves]
            for whole, leaf in zip(joined, leaves, strict=True):
                whole[first : first + size] = leaf
        return jax.tree.unflatten(structure, joined or [])

    return run
