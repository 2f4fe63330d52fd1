"""Convolution and pooling of batches of images, of shape (row, height, width, channel).

Accelerators use XLA's own operations. On a CPU those are several times slower than the matrix
products and comparisons here, which work on shifted *planes*: arrays of shape (channel, height,
width, row), whose long last axis fills the vector registers however few the channels are. Each
`_barrier` stops XLA from fusing a change of layout into its neighbours, which would undo that.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from probjax.nn.layers import Activation, Layer, as_float, initial_weights
from probjax.runtime.devices import current_place
from probjax.runtime.errors import ShapeError, require_count

_barrier = lax.optimization_barrier
_SWAP = (3, 1, 2, 0)  # From images to planes, and back.
# Beyond this the extra arithmetic of `conv_relu_pool` outweighs the copying that it saves.
_MOST_FUSED_CHANNELS = 32

Pads = Sequence[tuple[int, int]]  # The zeros before and after, down and then across.


class Conv(Layer):
    """A two-dimensional convolution of images of shape (rows, height, width, channels).

    As in other neural network libraries, the kernel is not flipped. Images with one channel may
    leave the last axis out.

    Args:
        inputs: The number of channels in the input.
        outputs: The number of channels in the output.
        kernel: The window's side, or its (height, width).
        stride: How many pixels the window moves at a time.
        padding: "same" adds zeros so that a stride of 1 keeps the image's size, and "valid" adds
            none. A number adds that many on each side.
        seed: With the layer's shape, it fixes the starting weights.
        dtype: The type of float of the weights and the outputs.

    Attributes:
        weight: Of shape (height, width, inputs, outputs).
        bias: Of shape (outputs,).

    Raises:
        ValueError: If a size is not a positive whole number, or `dtype` is not a type of float.

    Examples:
        >>> pj.nn.Conv(1, 4, kernel=3, padding="valid")(np.ones((2, 8, 8, 1))).shape
        (2, 6, 6, 4)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 3,
        *,
        stride: int = 1,
        padding: str | int = "same",
        seed: int = 0,
        dtype: DTypeLike = "float32",
    ) -> None:
        if np.shape(kernel) not in ((), (1,), (2,)):
            raise ValueError(f"kernel must be a side or a pair (height, width), not {kernel!r}.")
        sizes = (*np.broadcast_to(kernel, 2).tolist(), inputs, outputs)
        shape = tuple(require_count(size, "Each size of a convolution") for size in sizes)
        self.weight, self.bias = initial_weights(shape, seed, dtype)
        self.stride = require_count(stride, "stride")
        padding = padding.lower() if isinstance(padding, str) else padding
        named = padding in ("same", "valid")
        self.padding = (
            padding if named else require_count(padding, 'padding, unless "same" or "valid",', 0)
        )

    def apply(self, x: Array) -> Array:
        x, pads = self._prepare(x)
        if _on_cpu():
            planes = _convolve(x, self.weight, self.stride, pads)
            return _barrier(planes + self.bias[:, None, None, None]).transpose(_SWAP)
        layout = ("NHWC", "HWIO", "NHWC")
        strides = (self.stride,) * 2
        return (
            lax.conv_general_dilated(x, self.weight, strides, pads, None, None, layout) + self.bias
        )

    def _prepare(self, x: Array) -> tuple[Array, Pads]:
        *window, inputs, _ = self.weight.shape
        x = x[..., None] if x.ndim == 3 and inputs == 1 else x
        if x.ndim != 4 or x.shape[3] != inputs:
            raise ShapeError(
                f"{self!r} takes a batch of images of shape (height, width, {inputs}), channels "
                f"last, but its input's rows have shape {x.shape[1:]}."
            )
        if isinstance(self.padding, str):
            pads = lax.padtype_to_pads(x.shape[1:3], window, (self.stride,) * 2, self.padding)
        else:
            pads = [(self.padding, self.padding)] * 2
        _require_room(self, np.add(x.shape[1:3], np.sum(pads, axis=1)), window)
        return x.astype(self.weight.dtype), pads

    def __repr__(self) -> str:
        height, width, inputs, outputs = np.shape(self.weight)
        return f"Conv({inputs}, {outputs}, kernel={height if height == width else (height, width)})"


class MaxPool(Layer):
    """The largest value in each window, for images of shape (rows, height, width, channels).

    A window that would reach past the edge is left out. If values tie, the first gets the gradient.

    Args:
        size: The side of the square window.
        stride: How many pixels the window moves at a time. By default it is `size`, so that windows
            do not overlap.

    Raises:
        ValueError: If either is not a positive whole number.

    Examples:
        >>> image = np.arange(16.0).reshape(1, 4, 4, 1)
        >>> pj.nn.MaxPool(2)(image)[0, :, :, 0]
        array([[ 5.,  7.],
               [13., 15.]])
    """

    def __init__(self, size: int = 2, *, stride: int | None = None) -> None:
        self.size = require_count(size, "size")
        self.stride = self.size if stride is None else require_count(stride, "stride")

    def apply(self, x: Array) -> Array:
        size, stride = self.size, self.stride
        if x.ndim != 4:
            raise ShapeError(f"{self!r} takes rows of (height, width, channel), not {x.shape[1:]}.")
        _require_room(self, x.shape[1:3], (size, size))
        x = as_float(x)
        if not _on_cpu():
            window, strides = (1, size, size, 1), (1, stride, stride, 1)
            return lax.reduce_window(x, -np.inf, lax.max, window, strides, "VALID")
        cells, (height, width) = _space_to_depth(x, (size, size), stride, [(0, 0)] * 2)
        phases = jnp.split(cells, stride**2)
        places = itertools.product([divmod(i, stride) for i in range(size)], repeat=2)
        shifted = [
            phases[a * stride + b][:, i : i + height, j : j + width] for (i, a), (j, b) in places
        ]
        return _barrier(_first_largest(shifted)).transpose(_SWAP)


def can_fuse(layers: Sequence[Layer], x: Array) -> bool:
    """Whether these are three layers that `conv_relu_pool` computes faster together."""
    if [type(layer) for layer in layers] != [Conv, Activation, MaxPool]:
        return False
    conv, activation, pool = map(vars, layers)
    sizes = conv["stride"], pool["size"], pool["stride"]
    usual = activation["function"] is jax.nn.relu and sizes == (1, 2, 2)
    roomy = x.ndim > 2 and np.greater(x.shape[1:3], conv["weight"].shape[:2]).all()
    return bool(usual and roomy and len(conv["bias"]) <= _MOST_FUSED_CHANNELS and _on_cpu())


def conv_relu_pool(conv: Any, x: Array) -> Array:
    """One convolution of stride 2 gives the four values of each pooling window as its channels.

    That copies under half as many pixels. The bias and the ReLU keep order, so they can come last.
    """
    x, pads = conv._prepare(x)
    corners = itertools.product([(0, 1), (1, 0)], repeat=2)
    weight = jnp.concatenate([jnp.pad(conv.weight, (*c, (0, 0), (0, 0))) for c in corners], axis=3)
    planes = _convolve(x, weight, 2, pads)
    largest = _barrier(_first_largest(jnp.split(planes.reshape(len(planes), -1), 4)))
    result = _barrier(jax.nn.relu(largest + conv.bias[:, None]))
    return result.reshape(-1, *planes.shape[1:]).transpose(_SWAP)


def _on_cpu() -> bool:
    return current_place().is_cpu


def _require_room(layer: Layer, sides: Any, window: Sequence[int]) -> None:
    if np.less(sides, window).any():
        raise ShapeError(f"{layer!r} has a window larger than its {sides[0]}×{sides[1]} images.")


def _space_to_depth(
    x: Array, window: Sequence[int], stride: int, pads: Pads
) -> tuple[Array, list[int]]:
    """Planes in which each cell of stride² pixels is one pixel, with stride² times the channels.

    A window then moves one cell at a time. Also returns how many places it has, down and across.
    """
    places, margins = [], []
    for side, size, (before, after) in zip(x.shape[1:3], window, pads, strict=True):
        places.append((side + before + after - size) // stride + 1)
        cells = places[-1] + (size - 1) // stride
        margins.append((before, cells * stride - before - side, 0))  # A negative margin crops.
    planes = _barrier(x.transpose(_SWAP))
    planes = lax.pad(planes, np.zeros((), x.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    channels, height, width, rows = planes.shape
    cut = planes.reshape(channels, height // stride, stride, width // stride, stride, rows)
    stacked = cut.transpose(2, 4, 0, 1, 3, 5).reshape(-1, height // stride, width // stride, rows)
    return _barrier(stacked), places


def _convolve(x: Array, weight: Array, stride: int, pads: Pads) -> Array:
    """The planes of a convolution, as one product of the weights with every patch."""
    cells, (height, width) = _space_to_depth(x, weight.shape[:2], stride, pads)
    weight = jnp.pad(weight, [(0, -size % stride) for size in weight.shape[:2]] + [(0, 0)] * 2)
    down, across, outputs = weight.shape[0] // stride, weight.shape[1] // stride, weight.shape[3]
    matrix = weight.reshape(down, stride, across, stride, -1).swapaxes(1, 2).reshape(-1, outputs)
    shifted = [cells[:, i : i + height, j : j + width] for i, j in np.ndindex(down, across)]
    patches = _barrier(jnp.concatenate(shifted)).reshape(len(matrix), -1)
    return (matrix.T @ patches).reshape(outputs, height, width, -1)


def _first_largest(arrays: Sequence[Array]) -> Array:
    """The elementwise maximum, NaN if any is. `jnp.maximum` would share a tie's gradient out."""
    best = arrays[0]
    for other in arrays[1:]:
        best = jnp.where((other > best) | jnp.isnan(other), other, best)
    return best
