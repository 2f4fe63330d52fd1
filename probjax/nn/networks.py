"""Layers made of layers, and the two usual networks."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import DTypeLike

from probjax.modeling.networks import Network
from probjax.nn.activations import Function
from probjax.nn.images import Conv, MaxPool, can_fuse, conv_relu_pool
from probjax.nn.layers import Dense, Flatten, Layer, as_layer
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import ShapeError, require_count


class Sequential(Layer):
    """A network that applies layers one after another.

    An index gives one layer, and a slice gives a shorter network. Printing it lists the layers.

    Args:
        layers: Layers, plain functions such as `jax.nn.relu`, or other libraries' callable pytrees.
            One list of them will do too.

    Attributes:
        layers: The tuple of layers.

    Raises:
        ModelError: If one of them cannot be called, or is a class and not an instance.

    Examples:
        >>> network = pj.nn.Sequential(pj.nn.Dense(3, 8), jax.nn.tanh, pj.nn.Dense(8, 1))
        >>> print(network.summary(3))
                 layer output  weights
        0  Dense(3, 8)   (8,)       32
        1         tanh   (8,)        0
        2  Dense(8, 1)   (1,)        9
    """

    def __init__(self, *layers: Network) -> None:
        listed = len(layers) == 1 and isinstance(layers[0], list | tuple)
        self.layers = tuple(map(as_layer, layers[0] if listed else layers))

    def apply(self, x: Array) -> Array:
        rest = self.layers
        while rest:
            if can_fuse(rest[:3], x):
                x, rest = conv_relu_pool(rest[0], x), rest[3:]
            else:
                x, rest = rest[0](x), rest[1:]
        return x

    def _check(self, x: np.ndarray) -> None:
        for layer in self.layers[:1]:
            layer._check(x)

    def layer_outputs(self, x: UserArray) -> list[np.ndarray]:
        """Compute what each layer gives for a batch.

        Args:
            x: The batch, with a row on its first axis.

        Returns:
            A list with an array for each layer. The last is the network's output.
        """
        return self._run(Sequential._outputs, x)

    def summary(self, row_shape: int | Sequence[int] | None = None) -> pd.DataFrame:
        """List the layers with their sizes.

        Args:
            row_shape: The shape of one row of the input. Give it to see the shapes of the outputs.

        Returns:
            A data frame with a row for each `layer`, the shape of a row of its `output`, and its
                count of `weights`.
        """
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
    """A residual block, which computes `x + Sequential(*layers)(x)`.

    Args:
        layers: As for `Sequential`. Together they must keep the shape of a row, or calling the
            block raises a `ShapeError`.

    Examples:
        >>> pj.nn.Residual(jax.nn.relu)([[-1.0, 2.0]])
        array([[-1.,  4.]])
    """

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
    activation: Function = jax.nn.relu,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Sequential:
    """Make a multilayer perceptron: dense layers with an activation between them.

    The last layer has no activation, so the outputs are logits or means.

    Args:
        inputs: The number of features. If it is a shape, such as `(28, 28)`, each row is flattened
            first.
        hidden: The width of each hidden layer. An empty list gives a linear model.
        outputs: The number of outputs: one for each class, or for each response.
        activation: The function after each hidden layer.
        seed: Fixes the starting weights.
        dtype: The type of float of the weights and the outputs.

    Returns:
        The untrained network, for `train` or `m.network`.

    Raises:
        ValueError: If a size is not a positive whole number, or `dtype` is not a type of float.

    Examples:
        >>> pj.nn.mlp(4, [16, 8], 3)
        Sequential(Dense(4, 16), relu, Dense(16, 8), relu, Dense(8, 3))
    """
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
    activation: Function = jax.nn.relu,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Sequential:
    """Make a convolutional network for images.

    Each stage is a convolution that keeps the image's size, an activation, and 2×2 max pooling,
    which halves it. A multilayer perceptron follows the last stage.

    Args:
        image_shape: (height, width, channels), or (height, width) for one channel.
        channels: The number of channels that each stage gives.
        hidden: The width of each hidden dense layer.
        outputs: The number of outputs: one for each class, or for each response.
        kernel: The side of each convolution's window.
        activation: The function after each convolution and each hidden layer.
        seed: Fixes the starting weights.
        dtype: The type of float of the weights and the outputs.

    Returns:
        The untrained network, for `train`.

    Raises:
        ValueError: If a size is not a positive whole number, or `dtype` is not a type of float.
        ShapeError: If the images are too small to be halved at every stage.

    Examples:
        >>> network = pj.nn.cnn((28, 28, 1), channels=[8], hidden=[], outputs=10)
        >>> network.summary((28, 28, 1))["output"].tolist()
        [(28, 28, 8), (28, 28, 8), (14, 14, 8), (1568,), (10,)]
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
