"""Evaluate a compiled function of one point at any number of points, with one compilation."""

import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.target import Target
from probjax.runtime.compiling import to_host
from probjax.runtime.devices import current_place
from probjax.runtime.machine import core_count
from probjax.runtime.threads import on_all_cores
from probjax.transforms.laplace.compiling import meanwhile

_NUMBERS_A_CALL = 2**16  # Of the points that one call takes.
_MOST_IN_A_CALL = 1024
# Points are evaluated side by side in groups, whose largest array has at most so many numbers.
_NUMBERS_A_GROUP = 2**22
_WIDEST_ON_A_CPU = 8
# A CPU gains nothing from groups with these, and takes twice as long to compile them.
_ONE_AT_A_TIME = ("cholesky", "triangular_solve", "optimization_barrier", "while")
_WORK_OF_A_GRADIENT = 3  # In values.


class Mapped:
    """`function(target, x, **static)`, which gives a vector, for each of any number of points.

    It compiles in another thread, until the first call.
    """

    def __init__(
        self, function: Callable[..., Array], target: Target, work: float, **static: Hashable
    ) -> None:
        size = target.layout.size
        outputs = sum(quantity.size for quantity in target.layout.quantities)
        self._on_cpu = current_place().is_cpu
        rows = min(_NUMBERS_A_CALL // max(size, outputs), _MOST_IN_A_CALL)
        # A whole group goes to a GPU and back, though a step of L-BFGS has only a few points.
        widest = max(rows, _WIDEST_ON_A_CPU)
        if self._on_cpu:
            operations = {operation.name for operation in target.program.operations()}
            widest = _WIDEST_ON_A_CPU if operations.isdisjoint(_ONE_AT_A_TIME) else 1
        width = int(np.clip(_NUMBERS_A_GROUP // target.program.largest_array, 1, widest))
        self._shape = (max(rows // width, 1), width, size)
        self._program = meanwhile(
            _map,
            target,
            np.zeros(self._shape),
            np.int32(0),
            work=work * _WORK_OF_A_GRADIENT * width,
            job=function,
            static=tuple(static.items()),
        )

    def __call__(self, points: np.ndarray) -> np.ndarray:
        groups, width, size = self._shape

        def run(first: int) -> np.ndarray:
            some = points[first : first + groups * width]
            padded = np.zeros((groups * width, size))
            padded[: len(some)] = some
            count = np.int32(-(-len(some) // width))
            results = to_host(self._program(padded.reshape(self._shape), count))
            return results.reshape(groups * width, -1)[: len(some)]

        firsts = range(0, max(len(points), 1), groups * width)
        shared = self._on_cpu and len(firsts) >= core_count()
        return np.concatenate(on_all_cores(run, firsts) if shared else list(map(run, firsts)))


def _map(
    target: Target,
    groups: Array,
    count: Array,
    job: Callable[..., Array],
    static: tuple[tuple[str, Hashable], ...],
) -> Array:
    """`job` at each point of the first `count` groups."""
    at = functools.partial(job, target, **dict(static))
    on_group = jax.jit(jax.vmap(at) if groups.shape[1] > 1 else lambda group: at(group[0])[None])
    result = on_group.eval_shape(groups[0])
    blank = jnp.zeros((len(groups), *result.shape))
    return jax.lax.fori_loop(0, count, lambda i, out: out.at[i].set(on_group(groups[i])), blank)
