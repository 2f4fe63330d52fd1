"""For each primitive: which axes of its inputs and outputs are the same axis."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from probjax.program.flow import Shape
from probjax.program.host import HOST

Place = tuple[int, int]  # An operand, counting the inputs and then the outputs; and its axis.
Group = list[Place]


class Alignment(NamedTuple):
    """What a step does with axes. It reads across any that are not `kept`.

    Attributes:
        kept: Axes along which each entry of the result needs only the same entry of the inputs.
            An axis that is alone in its group is broadcast.
        same: Further axes that are known to be one, such as those that a product sums over.
    """

    kept: list[Group]
    same: Sequence[Group] = ()


_ELEMENTWISE = """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
cbrt ceil clamp complex conj convert_element_type copy cos cosh device_put digamma div eq eq_to erf
erf_inv erfc exp exp2 expm1 floor ge gt igamma igamma_grad_a igammac imag integer_pow is_finite le
le_to lgamma log log1p log2 logistic lt lt_to max min mul name ne neg nextafter not or polygamma
polynomial pow real reduce_precision regularized_incomplete_beta rem round rsqrt select_n shift_left
shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor
zeta"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_REDUCTIONS = "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum"
# Each entry of their result is an entry of an input.
MOVES = (
    *("broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"),
    *("dynamic_update_slice", "gather", "name", "pad", "reshape", "rev", "scatter", "select_n"),
    *("slice", "split", "squeeze", "stack", "tile", "transpose", "unstack"),
)
CUMULATIVE = ("cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum")
SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-max", "scatter-min")


def align(name: str, params: Any, shapes: Sequence[Shape], inputs: int) -> Alignment | None:
    """The alignment of a primitive with operands of these shapes; None if it is not known."""
    elementwise_on_host = name == HOST.name and params["function"].elementwise
    if name in ELEMENTWISE or elementwise_on_host:
        return _elementwise(shapes, inputs)
    if name in _RULES:
        return _RULES[name](shapes, **params)
    return None


def _elementwise(shapes: Sequence[Shape], inputs: int) -> Alignment:
    result = shapes[inputs]
    kept: list[Group] = [[] for _ in result]
    for operand, shape in enumerate(shapes):
        offset = len(result) - len(shape)
        for axis, size in enumerate(shape):
            if size == result[offset + axis]:
                kept[offset + axis].append((operand, axis))
            else:
                kept.append([(operand, axis)])
    return Alignment(kept)


def _shared(shapes: Sequence[Shape], axes: Iterable[int]) -> list[Group]:
    """Groups for axes that are in the same place in every operand that is not a scalar."""
    return [[(operand, axis) for operand, shape in enumerate(shapes) if shape] for axis in axes]


def _all_but(shapes: Sequence[Shape], *crossed: int) -> Alignment:
    return Alignment(_shared(shapes, _others(shapes[0], crossed)))


def _others(shape: Shape, axes: Iterable[int]) -> list[int]:
    return sorted(set(range(len(shape))) - set(axes))


def _drop(shapes: Sequence[Shape], axes: Sequence[int]) -> Alignment:
    """Each output has the axes of the one input, less these."""
    outputs = range(1, len(shapes))
    remaining = enumerate(_others(shapes[0], axes))
    return Alignment([[(0, old), *((out, new) for out in outputs)] for new, old in remaining])


def _stack(shapes: Sequence[Shape], *, axis: int) -> Alignment:
    parts = range(len(shapes) - 1)
    remaining = enumerate(_others(shapes[-1], [axis]))
    return Alignment([[(len(parts), new), *((p, old) for p in parts)] for old, new in remaining])


def _broadcast(shapes: Sequence[Shape], *, broadcast_dimensions: Shape, **_: Any) -> Alignment:
    kept = [[(1, axis)] for axis in range(len(shapes[1]))]
    for old, new in enumerate(broadcast_dimensions):
        if shapes[0][old] == shapes[1][new]:
            kept[new].append((0, old))
        else:
            kept.append([(0, old)])
    return Alignment(kept)


def _reshape(shapes: Sequence[Shape], *, dimensions: Shape | None, **_: Any) -> Alignment:
    """An axis survives if it has the same size and as many entries before it."""

    def spans(shape: Shape) -> dict[tuple[int, int], int]:
        return {(math.prod(shape[:a]), size): a for a, size in enumerate(shape) if size > 1}

    if dimensions is not None:
        return Alignment([])
    before, after = map(spans, shapes)
    return Alignment([[(0, before[span]), (1, after[span])] for span in before if span in after])


def _window(shapes: Sequence[Shape], **_: Any) -> Alignment:
    """A slice, or a tiling, keeps the axes whose sizes it keeps."""
    axes = enumerate(zip(shapes[0], shapes[-1][-len(shapes[0]) :], strict=False))
    if len(shapes[0]) != len(shapes[-1]):
        return Alignment([])
    return Alignment(_shared(shapes, [axis for axis, (old, new) in axes if old == new]))


def _update_slice(shapes: Sequence[Shape], **_: Any) -> Alignment:
    whole = [axis for axis, size in enumerate(shapes[0]) if size == shapes[1][axis]]
    same = [[(0, axis), (len(shapes) - 1, axis)] for axis in range(len(shapes[0]))]
    return Alignment(_shared(shapes, whole), same)


def _pad(shapes: Sequence[Shape], *, padding_config: Any) -> Alignment:
    return _all_but(shapes, *(axis for axis, pad in enumerate(padding_config) if any(pad)))


def _pool(shapes: Sequence[Shape], *, window_dimensions: Shape, **_: Any) -> Alignment:
    sizes = enumerate(zip(shapes[0], shapes[-1], window_dimensions, strict=True))
    return _all_but(shapes, *(axis for axis, (old, new, width) in sizes if width > 1 or old != new))


def _convolution(shapes: Sequence[Shape], *, dimension_numbers: Any, **_: Any) -> Alignment:
    return Alignment([[(0, dimension_numbers.lhs_spec[0]), (2, dimension_numbers.out_spec[0])]])


def _dot(shapes: Sequence[Shape], *, dimension_numbers: Any, **_: Any) -> Alignment:
    summed, batch = dimension_numbers
    groups = [[(0, left), (1, right)] for left, right in zip(*batch, strict=True)]
    for side in (0, 1):
        groups += [[(side, axis)] for axis in _others(shapes[side], [*summed[side], *batch[side]])]
    kept = [[*group, (2, axis)] for axis, group in enumerate(groups)]
    return Alignment(kept, [[(0, left), (1, right)] for left, right in zip(*summed, strict=True)])


def _gather(
    shapes: Sequence[Shape], *, dimension_numbers: Any, slice_sizes: Shape, **_: Any
) -> Alignment:
    numbers = dimension_numbers
    batch = _others(shapes[2], numbers.offset_dims)
    kept = [[(1, old), (2, new)] for old, new in enumerate(batch)]
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    for of_operand, of_indices in paired:
        kept[of_indices].append((0, of_operand))
    sliced = _others(shapes[0], [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims])
    for old, new in zip(sliced, numbers.offset_dims, strict=True):
        if slice_sizes[old] == shapes[0][old]:
            kept.append([(0, old), (2, new)])
    return Alignment(kept)


def _scatter(shapes: Sequence[Shape], *, dimension_numbers: Any, **_: Any) -> Alignment:
    """The operands are the array, the indices, the updates and the result."""
    numbers = dimension_numbers
    entries = _others(shapes[2], numbers.update_window_dims)
    same = [[(1, of_indices), (2, of_updates)] for of_indices, of_updates in enumerate(entries)]
    paired = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    kept = [[(0, axis), (3, axis), *same[of_indices]] for axis, of_indices in paired]
    windows = _others(shapes[0], [*numbers.inserted_window_dims, *numbers.operand_batching_dims])
    for axis, of_updates in zip(windows, numbers.update_window_dims, strict=True):
        if shapes[0][axis] == shapes[2][of_updates]:
            kept.append([(0, axis), (3, axis), (2, of_updates)])
    return Alignment(kept, same + [[(0, axis), (3, axis)] for axis in range(len(shapes[0]))])


def _cholesky(shapes: Sequence[Shape], **_: Any) -> Alignment:
    *batch, row, column = range(len(shapes[0]))
    return Alignment(_shared(shapes, batch), [[(0, row), (0, column), (1, row), (1, column)]])


def _triangular_solve(shapes: Sequence[Shape], *, left_side: bool, **_: Any) -> Alignment:
    *batch, row, column = range(len(shapes[0]))
    solved, free = (row, column) if left_side else (column, row)
    same = [[(0, row), (0, column), (1, solved), (2, solved)]]
    return Alignment([*_shared(shapes, batch), [(1, free), (2, free)]], same)


def _search(shapes: Sequence[Shape], **_: Any) -> Alignment:
    """Each value is placed in one sorted vector."""
    own = range(len(shapes[1])) if len(shapes[0]) == 1 else ()
    return Alignment([[(1, axis), (2, axis)] for axis in own])


_RULES: dict[str, Callable[..., Alignment]] = {
    **dict.fromkeys(_REDUCTIONS.split(), lambda shapes, *, axes, **_: _drop(shapes, axes)),
    **dict.fromkeys([*CUMULATIVE, "split"], lambda shapes, *, axis, **_: _all_but(shapes, axis)),
    **dict.fromkeys(SCATTERS, _scatter),
    **dict.fromkeys(["slice", "dynamic_slice", "tile"], _window),
    **dict.fromkeys(["reduce_window_sum", "reduce_window_max", "reduce_window_min"], _pool),
    **dict.fromkeys(
        ["concatenate", "sort"], lambda shapes, *, dimension, **_: _all_but(shapes, dimension)
    ),
    "iota": lambda shapes, *, dimension, **_: _all_but(shapes, dimension),
    "rev": lambda shapes, *, dimensions: _all_but(shapes, *dimensions),
    "squeeze": lambda shapes, *, dimensions: _drop(shapes, dimensions),
    "unstack": lambda shapes, *, axis: _drop(shapes, [axis]),
    "transpose": lambda shapes, *, permutation: Alignment(
        [[(0, old), (1, new)] for new, old in enumerate(permutation)]
    ),
    "stack": _stack,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "dynamic_update_slice": _update_slice,
    "pad": _pad,
    "conv_general_dilated": _convolution,
    "dot_general": _dot,
    "gather": _gather,
    "searchsorted": _search,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
}
