"""Run steps on values that are kept at size 1 along any axis on which they are constant.

If every row has the same label k, then `mu[label]` is one number, and so is its logarithm. XLA
would look it up for each row, and its gradient would be a scatter.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.program.alignment import ELEMENTWISE, align
from probjax.program.flow import Flow, Shape, Step
from probjax.program.indexing import indices_of
from probjax.program.running import apply, bind

_RESIZABLE = ELEMENTWISE | {"concatenate", "gather", "reshape", "slice", "squeeze", "transpose"}


def apply_compactly(flow: Flow, step: Step, inputs: Sequence[Array]) -> list[Array]:
    """A `Rule` whose inputs and outputs need only broadcast to their slots' shapes."""
    slots = [*step.inputs, *step.outputs]
    shapes = [flow.shapes[slot] for slot in slots]
    if step.name == "broadcast_in_dim":
        kept = dict(zip(step.params["broadcast_dimensions"], np.shape(inputs[0]), strict=True))
        return [jnp.reshape(inputs[0], [kept.get(axis, 1) for axis in range(len(shapes[1]))])]
    if all(np.shape(x) == shape for x, shape in zip(inputs, shapes, strict=False)):
        return bind(step, inputs)
    sizes = [list(shape) for shape in shapes]
    if step.name == "gather" and _picks_among_equals(step, np.shape(inputs[0])):
        inputs = [inputs[0], jnp.zeros(_one_index(shapes[1]), flow.dtypes[step.inputs[1]])]
        for axis in step.params["dimension_numbers"].start_index_map:
            sizes[0][axis] = 1
    alignment = align(step.name, step.params, shapes, len(inputs))
    for group in alignment.kept if alignment and step.name in _RESIZABLE else ():
        if all(np.shape(inputs[n])[axis] == 1 for n, axis in group if n < len(inputs)):
            for operand, axis in group:
                sizes[operand][axis] = 1
    shape_of = dict(zip(slots, map(tuple, sizes), strict=True))
    widened = [expand(x, shape_of[slot]) for x, slot in zip(inputs, step.inputs, strict=True)]
    if all(shape == flow.shapes[slot] for slot, shape in shape_of.items()):
        return bind(step, widened)  # With any derivative rule of its own.
    return apply(flow, step, widened, shape_of.__getitem__)


def expand(value: Array, shape: Shape) -> Array:
    """A compact value at its full size."""
    if np.shape(value) == shape:
        return value
    return lax.broadcast_in_dim(value, shape, range(len(shape)))


def _picks_among_equals(step: Step, shape: Shape) -> bool:
    """Whether a gather takes single entries, along axes on which its operand is constant."""
    numbers = step.params["dimension_numbers"]
    is_guarded = any(index.is_guarded for index in indices_of(step))
    axes = numbers.start_index_map
    return not is_guarded and all(shape[a] == 1 and a in numbers.collapsed_slice_dims for a in axes)


def _one_index(shape: Shape) -> Shape:
    return (*[1] * (len(shape) - 1), shape[-1])
