"""Convolution and pooling of batches of images, of shape (row, height, width, channel).

XLA's own operations serve accelerators. On a CPU they are several times slower than what is here:
matrix products and comparisons of shifted *planes*, arrays of shape (channel, height, width, row)
whose long last axis fills the vector registers however few the channels are. Each `_settle` stops
XLA from fusing a change of layout into its neighbours, which would undo that.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.nn.layers import Activation, Layer, as_float, initial_weights
from probjax.runtime.devices import current_place
from probjax.runtime.errors import ShapeError, require_count

_settle = lax.optimization_barrier
_SWAP = (3, 1, 2, 0)
# Beyond this the extra arithmetic of `conv_relu_pool` outweighs the copying that it saves.
_MOST_JOINED_CHANNELS = 32


class Conv(Layer):
    """A 2-D convolution (unflipped). `weight` has shape (height, width, inputs, outputs).

    `padding` is "same", "valid" or a number of zeros for each side.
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
        dtype: Any = "float32",
    ) -> None:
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
            return _settle(planes + self.bias[:, None, None, None]).transpose(_SWAP)
        layout = ("NHWC", "HWIO", "NHWC")
        strides = (self.stride,) * 2
        return (
            lax.conv_general_dilated(x, self.weight, strides, pads, None, None, layout) + self.bias
        )

    def _prepare(self, x: Array) -> tuple[Array, Sequence[tuple[int, int]]]:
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
    """The largest value in each whole window. In a tie, the first takes the gradient."""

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
        cells, (height, width) = _deal(x, (size, size), stride, [(0, 0)] * 2)
        phases = jnp.split(cells, stride**2)
        places = itertools.product([divmod(i, stride) for i in range(size)], repeat=2)
        shifted = [
            phases[a * stride + b][:, i : i + height, j : j + width] for (i, a), (j, b) in places
        ]
        return _settle(_first_largest(shifted)).transpose(_SWAP)


def can_join(layers: Sequence[Layer], x: Array) -> bool:
    """Whether these are three layers that `conv_relu_pool` computes faster together."""
    if [type(layer) for layer in layers] != [Conv, Activation, MaxPool]:
        return False
    conv, activation, pool = map(vars, layers)
    sizes = conv["stride"], pool["size"], pool["stride"]
    usual = activation["function"] is jax.nn.relu and sizes == (1, 2, 2)
    roomy = x.ndim > 2 and np.greater(x.shape[1:3], conv["weight"].shape[:2]).all()
    return bool(usual and roomy and len(conv["bias"]) <= _MOST_JOINED_CHANNELS and _on_cpu())


def conv_relu_pool(conv: Any, x: Array) -> Array:
    """One convolution of stride 2 gives the four values of each pooling window as its channels.

    That copies under half as many pixels. The bias and the ReLU keep order, so they can come last.
    """
    x, pads = conv._prepare(x)
    corners = itertools.product([(0, 1), (1, 0)], repeat=2)
    weight = jnp.concatenate([jnp.pad(conv.weight, (*c, (0, 0), (0, 0))) for c in corners], axis=3)
    planes = _convolve(x, weight, 2, pads)
    largest = _settle(_first_largest(jnp.split(planes.reshape(len(planes), -1), 4)))
    result = _settle(jax.nn.relu(largest + conv.bias[:, None]))
    return result.reshape(-1, *planes.shape[1:]).transpose(_SWAP)


def _on_cpu() -> bool:
    return current_place().is_cpu


def _require_room(layer: Layer, sides: Any, window: Sequence[int]) -> None:
    if np.less(sides, window).any():
        raise ShapeError(f"{layer!r} has a window larger than its {sides[0]}×{sides[1]} images.")


def _deal(x: Array, window: Any, stride: int, pads: Any) -> tuple[Array, list[int]]:
    """Planes in which each cell of stride² pixels is one pixel, with stride² times the channels.

    A window then moves one cell at a time. Also returns how many places it has, down and across.
    """
    places, margins = [], []
    for side, size, (before, after) in zip(x.shape[1:3], window, pads, strict=True):
        places.append((side + before + after - size) // stride + 1)
        cells = places[-1] + (size - 1) // stride
        margins.append((before, cells * stride - before - side, 0))  # A negative margin crops.
    planes = _settle(x.transpose(_SWAP))
    planes = lax.pad(planes, np.zeros((), x.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    channels, height, width, rows = planes.shape
    cut = planes.reshape(channels, height // stride, stride, width // stride, stride, rows)
    dealt = cut.transpose(2, 4, 0, 1, 3, 5).reshape(-1, height // stride, width // stride, rows)
    return _settle(dealt), places


def _convolve(x: Array, weight: Array, stride: int, pads: Any) -> Array:
    """The planes of a convolution, as one product of the weights with every patch."""
    cells, (height, width) = _deal(x, weight.shape[:2], stride, pads)
    weight = jnp.pad(weight, [(0, -size % stride) for size in weight.shape[:2]] + [(0, 0)] * 2)
    down, across, outputs = weight.shape[0] // stride, weight.shape[1] // stride, weight.shape[3]
    matrix = weight.reshape(down, stride, across, stride, -1).swapaxes(1, 2).reshape(-1, outputs)
    shifted = [cells[:, i : i + height, j : j + width] for i, j in np.ndindex(down, across)]
    patches = _settle(jnp.concatenate(shifted)).reshape(len(matrix), -1)
    return (matrix.T @ patches).reshape(outputs, height, width, -1)


def _first_largest(arrays: Sequence[Array]) -> Array:
    """The elementwise maximum, NaN if any is. `jnp.maximum` would share a tie's gradient out."""
    best = arrays[0]
    for other in arrays[1:]:
        best = jnp.where((other > best) | jnp.isnan(other), other, best)
    return best
