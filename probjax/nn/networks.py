"""Layers made of layers, and the two usual networks."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from probjax.nn.images import Conv, MaxPool, can_join, conv_relu_pool
from probjax.nn.layers import Dense, Flatten, Layer, as_layer
from probjax.runtime.errors import ShapeError, require_count


class Sequential(Layer):
    """Layers or plain functions, one after another. It can be indexed, sliced and printed."""

    def __init__(self, *layers: Any) -> None:
        listed = len(layers) == 1 and isinstance(layers[0], list | tuple)
        self.layers = tuple(map(as_layer, layers[0] if listed else layers))

    def apply(self, x: Array) -> Array:
        rest = self.layers
        while rest:
            if can_join(rest[:3], x):
                x, rest = conv_relu_pool(rest[0], x), rest[3:]
            else:
                x, rest = rest[0](x), rest[1:]
        return x

    def _check(self, x: np.ndarray) -> None:
        for layer in self.layers[:1]:
            layer._check(x)

    def layer_outputs(self, x: Any) -> list[Any]:
        """What each layer gives for a batch, in order."""
        return self._run(Sequential._outputs, x)

    def summary(self, row_shape: int | Sequence[int] | None = None) -> pd.DataFrame:
        """Each layer's count of weights and, given the shape of one input row, of its output."""
        table = pd.DataFrame({"layer": [repr(layer) for layer in self.layers]})
        if row_shape is not None:
            batch = jax.ShapeDtypeStruct((1, *_sizes(row_shape, "row_shape")), np.float32)
            table["output"] = [x.shape[1:] for x in jax.eval_shape(self._outputs, batch)]
        return table.assign(weights=[layer.weight_count for layer in self.layers])

    def _outputs(self, x: Array) -> list[Any]:
        return list(itertools.accumulate(self.layers, lambda x, layer: layer(x), initial=x))[1:]

    def __getitem__(self, index: int | slice) -> Any:
        chosen = self.layers[index]
        return Sequential(chosen) if isinstance(index, slice) else chosen

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"

    def __str__(self) -> str:
        return f"{self.summary().to_string()}\n{self.weight_count:,} weights in all"


class Residual(Sequential):
    """`x + Sequential(*layers)(x)`."""

    def apply(self, x: Array) -> Array:
        change = super().apply(x)
        if change.shape != x.shape:
            raise ShapeError(
                f"{self!r} must keep the shape of its input's rows, {x.shape[1:]}, "
                f"but gives {change.shape[1:]}."
            )
        return x.astype(change.dtype) + change


def mlp(
    inputs: int | Sequence[int],
    hidden: Sequence[int],
    outputs: int,
    *,
    activation: Any = jax.nn.relu,
    seed: int = 0,
    dtype: Any = "float32",
) -> Sequential:
    """Dense layers, with `activation` between them. If `inputs` is a shape, rows are flattened."""
    shape = _sizes(inputs, "inputs")
    widths = [int(np.prod(shape)), *_sizes(hidden, "hidden"), outputs]
    layers: list[Any] = [Flatten()] * (len(shape) > 1)
    for depth, pair in enumerate(itertools.pairwise(widths)):
        layers += [Dense(*pair, seed=_layer_seed(seed, depth), dtype=dtype), activation]
    return Sequential(layers[:-1])


def cnn(
    image_shape: Sequence[int],
    channels: Sequence[int],
    hidden: Sequence[int],
    outputs: int,
    *,
    kernel: int = 3,
    activation: Any = jax.nn.relu,
    seed: int = 0,
    dtype: Any = "float32",
) -> Sequential:
    """For each of `channels` a convolution, `activation` and 2×2 max pooling; then an MLP.

    `image_shape` is (height, width, channel).
    """
    shape, channels = _sizes(image_shape, "image_shape"), _sizes(channels, "channels")
    if len(shape) not in (2, 3) or min(shape[:2]) < 2 ** len(channels):
        raise ShapeError(
            f"image_shape must be (height, width, channel), with sides that can be halved "
            f"{len(channels)} times, once for each of `channels`; it is {tuple(shape)}."
        )
    height, width, depth = (*shape, 1)[:3]
    layers: list[Any] = []
    for i, pair in enumerate(itertools.pairwise([depth, *channels])):
        layers += [
            Conv(*pair, kernel, seed=_layer_seed(seed, i), dtype=dtype),
            activation,
            MaxPool(),
        ]
        height, width, depth = height // 2, width // 2, pair[1]
    head = mlp(
        (height, width, depth), hidden, outputs, activation=activation, seed=seed, dtype=dtype
    )
    return Sequential(*layers, *head.layers)


def _sizes(sizes: Any, name: str) -> list[int]:
    return [require_count(size, f"Each size in {name}") for size in np.atleast_1d(sizes).tolist()]


def _layer_seed(seed: int, depth: int) -> int:
    return int(np.random.SeedSequence([require_count(seed, "seed", 0), depth]).generate_state(1)[0])
