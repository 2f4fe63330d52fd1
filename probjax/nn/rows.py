"""Users' features as arrays of rows, and functions applied to them a batch at a time."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from probjax.modeling.data import Matrix, bind, describe_gaps, is_table, pick_columns
from probjax.modeling.groups import Groups
from probjax.program.core import Program, trace
from probjax.runtime.compiling import compiled
from probjax.runtime.errors import DataError, list_rows

# Batches of about this many inputs keep a small network's activations in the cache.
_BATCH_NUMBERS = 1 << 16
_CHECKED_NUMBERS = 1 << 22


def as_rows(name: str, value: Any, columns: tuple[Any, ...] | None = None) -> np.ndarray:
    """Finite numbers, with a row on each first index. A table gives its `columns`, by name.

    An array is neither copied nor widened, since it may be large or mapped from a file.
    """
    if columns is not None and is_table(value):
        value = value[list(pick_columns(value, columns, name))]
    plain = isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "biuf"
    if not plain or np.ma.isMaskedArray(value):
        value = bind(name, list(value) if isinstance(value, tuple) else value)
    if isinstance(value, Groups):
        value.refuse_as_numbers()
    rows = np.asarray(value)
    if rows.ndim == 0 or rows.size == 0:
        raise DataError(f"{name} must be an array or a table with rows, not {rows!r:.60}.")
    if rows.dtype.kind == "f":
        pieces = np.array_split(rows, math.ceil(rows.size / _CHECKED_NUMBERS))
        gaps = np.concatenate([~np.isfinite(p).all(tuple(range(1, p.ndim))) for p in pieces])
        if gaps.any():
            where = f"{name!r} in {list_rows(gaps)}"
            if isinstance(value, Matrix):
                where = describe_gaps(name, value, lambda x: ~np.isfinite(x))
            raise DataError(
                f"Values are missing (NaN) or infinite: {where}. Drop or fill in those rows."
            )
    return rows.astype(rows.dtype.newbyteorder("="), copy=False)


def in_batches(function: Callable[..., Any], params: Any, *arrays: np.ndarray) -> Any:
    """Compile `function(params, *batch)` into a function of `params` and such whole arrays.

    Its results, a pytree with an entry for each row, are joined on the host.
    """
    size = min(len(arrays[0]), int(np.clip(_BATCH_NUMBERS // arrays[0][0].size, 32, 1024)))
    example = [array[:size] for array in arrays]
    program = trace(function, params, *example)
    one_batch = compiled(Program.__call__, program, params, *example, large_arrays=True)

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
