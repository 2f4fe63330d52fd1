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
    return result if result is None or isinstance(result, list) else [result]


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, np.shape(x), strict=True))
    return np.broadcast_to(np.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return (x if dimensions is None else np.transpose(x, dimensions)).reshape(new_sizes)


def _gather(x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> Any:
    """Only with every slice in range, and no axis shared with the indices."""
    offsets, collapsed, indexed, batched, _ = dimension_numbers
    last_starts = np.subtract(x.shape, slice_sizes)[list(indexed)]
    if batched or not np.all((indices >= 0) & (indices <= last_starts)):
        return None
    sliced = [axis for axis in range(x.ndim) if axis not in collapsed]
    batch, window = indices.shape[:-1], [slice_sizes[axis] for axis in sliced]
    starts = dict(zip(indexed, np.moveaxis(indices, -1, 0), strict=True))
    within = dict(zip(sliced, np.indices(window, sparse=True), strict=True))
    widen = tuple(range(-len(window), 0))
    index = [np.expand_dims(starts.get(a, 0), widen) + within.get(a, 0) for a in range(x.ndim)]
    return np.moveaxis(np.broadcast_to(x[tuple(index)], (*batch, *window)), widen, offsets)


def _dynamic_slice(x: Any, *starts: Any, slice_sizes: Any, **_: Any) -> Any:
    firsts = np.clip(starts, 0, np.subtract(x.shape, slice_sizes))
    return x[tuple(map(slice, firsts, firsts + slice_sizes))]


def _pad(x: Any, filler: Any, *, padding_config: Any) -> Any:
    """Only outwards."""
    if any(low < 0 or high < 0 or between for low, high, between in padding_config):
        return None
    return np.pad(x, [pad[:2] for pad in padding_config], constant_values=filler) if x.ndim else x


def _select(which: Any, *cases: Any) -> Any:
    return np.where(which, *cases[::-1]) if which.dtype == bool else np.choose(which, cases)


def _cumsum(x: Any, *, axis: int, reverse: bool) -> Any:
    return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)


def _cholesky(x: Any) -> Any:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        return None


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
    "optimization_barrier": lambda *inputs: list(inputs),
    "copy": _plain(np.asarray),
    "integer_pow": lambda x, *, y: x**y,
    "add_any": _plain(np.add),
    "logistic": _plain(lambda x: 1 / (1 + np.exp(-x))),
    "rsqrt": _plain(lambda x: 1 / np.sqrt(x)),
    "select_n": _plain(_select),
    "cumsum": _cumsum,
    "cholesky": _cholesky,
    "dynamic_slice": _dynamic_slice,
    "pad": _pad,
    "rev": lambda x, *, dimensions: np.flip(x, tuple(dimensions)),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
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
