"""Steps evaluated in NumPy, which takes microseconds where JAX would compile each one first."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive

Rule = Callable[..., Any]


class HostFunction(NamedTuple):
    """A NumPy function with no equivalent in JAX: arrays in, and a list of arrays out."""

    name: str
    run: Callable[..., Sequence[np.ndarray]]
    elementwise: bool


# A step that only the host can run. It is in programs that are read, never in compiled ones.
HOST = Primitive("host")
HOST.multiple_results = True
HOST.def_abstract_eval(lambda *inputs, function, types: types)


def call_on_host(
    function: HostFunction, inputs: Sequence[Array], results: Sequence[np.ndarray]
) -> list[Array]:
    """Trace a call of `function`, whose outputs are shaped like `results`."""
    return HOST.bind(*inputs, function=function, types=tuple(map(jax.typeof, results)))


def in_numpy(name: str, params: Any, inputs: Sequence[np.ndarray]) -> Sequence[Any] | None:
    """The outputs of a primitive, in whatever type NumPy gives; None if it has no rule here."""
    with np.errstate(all="ignore"):
        if name == HOST.name:
            return params["function"].run(*inputs)
        result = _RULES[name](*inputs, **params) if name in _RULES else None
    return None if result is None else [result]


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, np.shape(x), strict=True))
    return np.broadcast_to(np.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return (x if dimensions is None else np.transpose(x, dimensions)).reshape(new_sizes)


def _gather(x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> Any:
    """Only `x[index]`, with every index in range."""
    trailing = tuple(range(indices.ndim - 1, indices.ndim + x.ndim - 2))
    takes_rows = tuple(dimension_numbers) == (trailing, (0,), (0,), (), ())
    if not (takes_rows and slice_sizes[1:] == x.shape[1:]):
        return None
    return x[indices[..., 0]] if np.all((indices >= 0) & (indices < len(x))) else None


def _dot(a: Any, b: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    contracted, (batch, _batch) = dimension_numbers
    return None if batch else np.tensordot(a, b, contracted)


def _plain(function: Rule) -> Rule:
    return lambda *inputs, **_: function(*inputs)


def _reduction(function: Rule) -> Rule:
    return lambda x, *, axes, **_: function(x, axis=tuple(axes)) if x.size else None


_SAME_NAME = "abs add ceil cos exp expm1 floor log log1p sin sqrt square tanh"
_RULES: dict[str, Rule] = {
    **{name: _plain(getattr(np, name)) for name in _SAME_NAME.split()},
    "sub": _plain(np.subtract),
    "mul": _plain(np.multiply),
    "div": _plain(np.divide),  # The cast to an integer result truncates, as XLA does.
    "neg": _plain(np.negative),
    "max": _plain(np.maximum),
    "min": _plain(np.minimum),
    "eq": _plain(np.equal),
    "ne": _plain(np.not_equal),
    "lt": _plain(np.less),
    "le": _plain(np.less_equal),
    "gt": _plain(np.greater),
    "ge": _plain(np.greater_equal),
    "and": _plain(np.bitwise_and),
    "or": _plain(np.bitwise_or),
    "not": _plain(np.invert),
    "is_finite": _plain(np.isfinite),
    "convert_element_type": _plain(np.asarray),
    "stop_gradient": _plain(np.asarray),
    "name": _plain(np.asarray),
    "copy": _plain(np.asarray),
    "integer_pow": lambda x, *, y: x**y,
    "select_n": _plain(lambda which, *cases: np.choose(which.astype(int), cases)),
    "reduce_sum": _reduction(np.sum),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "reduce_and": _reduction(np.all),
    "reduce_or": _reduction(np.any),
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "reshape": _reshape,
    "gather": _gather,
    "dot_general": _dot,
    "transpose": lambda x, *, permutation: np.transpose(x, permutation),
    "squeeze": lambda x, *, dimensions: np.squeeze(x, tuple(dimensions)),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "iota": lambda *, shape, dimension, **_: np.indices(shape)[dimension],
}
