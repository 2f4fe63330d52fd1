"""Layers: immutable pytrees that map a batch of rows to a batch of outputs."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from probjax.modeling.networks import Network, apply_to_rows, is_weight, only_weights
from probjax.nn.activations import find_lambdas, name_lambdas
from probjax.nn.forward import current_pass
from probjax.nn.rows import as_batch, in_batches
from probjax.runtime.arrays import UserArray
from probjax.runtime.devices import Place
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_rows, require_count
from probjax.runtime.placement import Resident, placed, settle_place
from probjax.runtime.pytree import Pytree, is_traced

_EMBEDDING_SD = 0.5  # Of the starting vectors' entries.


class Layer(Pytree):
    """The base class of layers, which you can subclass to make your own.

    A layer is an immutable JAX pytree that maps a batch of rows to a batch of outputs. A subclass
    sets its attributes in `__init__`, and defines `apply` with `jax.numpy`. Its floating-point
    arrays are its weights.

    Examples:
        >>> class Scale(pj.nn.Layer):
        ...     def __init__(self, size):
        ...         self.factor = np.full(size, 2.0, np.float32)
        ...
        ...     def apply(self, x):
        ...         return x * self.factor
        >>> Scale(2)([[1.0, 3.0]])
        array([[2., 6.]])
    """

    def __call__(self, x: UserArray, *, key: None = None) -> Any:
        """Compute the outputs for a batch of rows.

        The data are checked, and then run through compiled code a piece at a time. Inside a JAX
        transformation, such as `jax.grad`, this just calls `apply`.

        Args:
            x: The batch, with a row on its first axis. A table's columns are taken in order.
            key: Unused, but Equinox's `Sequential` passes one. Dropout gets its own from `train`.

        Returns:
            A NumPy array with an entry for each row; inside a JAX transformation, a JAX array.

        Raises:
            DataError: If `x` holds text or missing values.
            ShapeError: If its rows do not have the shape that the layer takes.
        """
        # `optax.partition` takes a tree of labels for a function, and calls it.
        if type(x) is type(self) and not any(map(is_weight, jax.tree.leaves(self))):
            return self
        return self._run(type(self).apply, x)

    def apply(self, x: Array) -> Array:
        """Compute the outputs with `jax.numpy`, without checking the values.

        Args:
            x: A batch as a JAX array, with a row on its first axis.

        Returns:
            A JAX array with an entry for each row.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(x).")

    def _check(self, x: np.ndarray) -> None:
        """Refuse input values that compiled code would take in silence."""

    @property
    def weight_count(self) -> int:
        """How many numbers training adjusts, biases included."""
        return _count_weights(self)

    def _run(self, method: Callable[[Any, Array], Any], x: Any) -> Any:
        if is_traced((self, x)) or current_pass() is not None:
            return method(self, jnp.asarray(x))
        x = as_batch(x, "X")
        self._check(x)
        arrays = [leaf for leaf in jax.tree.leaves(self) if isinstance(leaf, jax.Array)]
        return _in_place(method, self, x, _Weights(arrays) if arrays else None)


class _Weights(Resident):
    """A layer's JAX arrays, which are on the device where it was trained."""

    def __init__(self, arrays: list[Array]) -> None:
        self._arrays = arrays

    def _place_text(self) -> str:
        devices = sorted(self._arrays[0].devices(), key=lambda device: device.id)
        return str(Place(tuple(devices)))

    def _is_double_precision(self) -> bool | None:
        return any(array.dtype == np.float64 for array in self._arrays) or None


@placed
def _in_place(
    method: Callable[[Any, Array], Any], layer: Layer, x: np.ndarray, weights: _Weights | None
) -> Any:
    """Run on the device of the `weights`. With None, the size of the job decides the device."""
    settle_place(lambda: len(x) * layer.weight_count)
    return in_batches(method, layer, x)(layer, x)


def _count_weights(tree: object) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(only_weights(tree)))


def as_float(x: Array) -> Array:
    """Integers and booleans as float32; floats as they are."""
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(np.float32)


def float_type(dtype: DTypeLike) -> np.dtype:
    """The argument as a NumPy type, if it is one of floats."""
    with contextlib.suppress(TypeError):
        if jnp.issubdtype(dtype, jnp.floating):
            return np.dtype(dtype)
    raise ValueError(f'dtype must be a type of float, such as "float64", not {dtype!r}.')


def initial_weights(shape: tuple[int, ...], seed: int, dtype: DTypeLike) -> tuple[Any, Any]:
    """Uniform weights of variance 2 / inputs (He et al., 2015), and small biases."""
    rng = np.random.default_rng([require_count(seed, "seed", 0), *shape])
    unit = math.prod(shape[:-1]) ** -0.5
    weight = rng.uniform(-unit, unit, shape) * 6**0.5
    bias = rng.uniform(-unit, unit, shape[-1])
    return weight.astype(float_type(dtype)), bias.astype(dtype)


class Dense(Layer):
    """A fully connected layer, which computes `x @ weight + bias` on the last axis.

    The weights start uniform with the variance 2 / `inputs` (He's initialisation).

    Args:
        inputs: The size of the input's last axis.
        outputs: The size of the output's last axis.
        seed: With the layer's shape, it fixes the starting weights.
        dtype: The type of float of the weights and the outputs.

    Attributes:
        weight: Of shape (inputs, outputs).
        bias: Of shape (outputs,).

    Raises:
        ValueError: If a size is not a positive whole number, or `dtype` is not a type of float.

    Examples:
        >>> layer = pj.nn.Dense(3, 2)
        >>> layer(np.ones((5, 3))).shape, layer.weight_count
        ((5, 2), 8)
    """

    def __init__(
        self, inputs: int, outputs: int, *, seed: int = 0, dtype: DTypeLike = "float32"
    ) -> None:
        shape = require_count(inputs, "inputs"), require_count(outputs, "outputs")
        self.weight, self.bias = initial_weights(shape, seed, dtype)

    def apply(self, x: Array) -> Array:
        inputs = len(self.weight)
        x = x[:, None] if x.ndim == 1 and inputs == 1 else x
        if x.shape[-1:] != (inputs,):
            cure = " Flatten each row first, or give pj.nn.mlp a row's shape." * (x.ndim > 2)
            raise ShapeError(
                f"{self!r} takes {inputs} numbers a row, but its input's rows have shape "
                f"{x.shape[1:]}.{cure}"
            )
        return x.astype(self.weight.dtype) @ self.weight + self.bias

    def __repr__(self) -> str:
        return f"Dense{np.shape(self.weight)}"


class Embedding(Layer):
    """A table of learnt vectors, one for each of the integer codes from 0 to `count` - 1.

    The output has one more axis than the input. If this is a network's first layer, a code that is
    out of range raises a `DataError`. Elsewhere it gives NaN, which stops
    training.

    Args:
        count: The number of codes.
        size: The length of each vector.
        seed: With the layer's shape, it fixes the starting weights.
        dtype: The type of float of the weights and the outputs.

    Attributes:
        weight: Of shape (count, size).

    Raises:
        ValueError: If a size is not a positive whole number, or `dtype` is not a type of float.

    Examples:
        >>> pj.nn.Embedding(10, 4)([[0, 9, 3], [1, 1, 2]]).shape
        (2, 3, 4)
    """

    def __init__(
        self, count: int, size: int, *, seed: int = 0, dtype: DTypeLike = "float32"
    ) -> None:
        shape = require_count(count, "count"), require_count(size, "size")
        rng = np.random.default_rng([require_count(seed, "seed", 0), *shape])
        self.weight = rng.normal(0, _EMBEDDING_SD, shape).astype(float_type(dtype))

    def apply(self, x: Array) -> Array:
        codes = x.astype(np.int32)
        # `take` gives NaN for a code past the end, but would count a negative one from the end.
        return jnp.take(self.weight, jnp.where(codes < 0, len(self.weight), codes), axis=0)

    def _check(self, x: np.ndarray) -> None:
        if (wrong := (x < 0) | (x >= len(self.weight)) | (x != np.floor(x))).any():
            raise DataError(
                f"{self!r} takes whole numbers from 0 to {len(self.weight) - 1}, but its input "
                f"has {x[wrong][0]} ({list_rows(wrong)})."
            )

    def __repr__(self) -> str:
        return f"Embedding{np.shape(self.weight)}"


class Flatten(Layer):
    """A layer that makes each row one vector, as a `Dense` layer needs after images.

    Examples:
        >>> pj.nn.Flatten()(np.zeros((5, 4, 3))).shape
        (5, 12)
    """

    def apply(self, x: Array) -> Array:
        # Fused with the transpose that ends a convolution, a reshape is six times as slow.
        return (jax.lax.optimization_barrier(x) if x.ndim == 4 else x).reshape(len(x), -1)


class Activation(Layer):
    """A function without weights, such as `jax.nn.relu`."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.function = function

    def apply(self, x: Array) -> Array:
        try:
            return self.function(x)
        except jax.errors.TracerArrayConversionError as error:
            raise ModelError(
                f"The network's function {self!r} calls NumPy, which JAX cannot differentiate. "
                "Use jax.nn or jax.numpy in its place."
            ) from error

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "Activation")


class Foreign(Layer):
    """Another library's callable pytree, `module`, as a layer. It shows the module's attributes."""

    _settings = ("_rest",)

    def __init__(self, module: Any) -> None:
        # The arrays stay in the module's own tree, so that their paths keep its names.
        self._arrays = jax.tree.map(lambda x: x if _is_array(x) else None, module)
        leaves = jax.tree.leaves(module, is_leaf=_is_none)
        self._rest = tuple(None if _is_array(x) else x for x in leaves)

    @property
    def module(self) -> Any:
        """The pytree itself."""
        arrays, structure = jax.tree.flatten(self._arrays, is_leaf=_is_none)
        pairs = zip(arrays, self._rest, strict=True)
        return jax.tree.unflatten(structure, [b if a is None else a for a, b in pairs])

    def apply(self, x: Array) -> Array:
        weights = jax.tree.leaves(only_weights(self))
        x = x.astype(weights[0].dtype) if weights and is_weight(x) else x
        return apply_to_rows(self.module, x)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.module, name)

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        """A path to a weight, as an optimiser's mask sees it, is one that a user can follow."""
        [arrays], structure = self._flatten()
        return [(jax.tree_util.GetAttrKey("module"), arrays)], structure

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_foreign, (name_lambdas(self.module),)

    def __repr__(self) -> str:
        return type(self.module).__name__


def _unpickle_foreign(module: Network) -> Foreign:
    return Foreign(find_lambdas(module))


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def _is_none(node: object) -> bool:
    return node is None


def as_layer(item: Any) -> Layer:
    """A layer from a layer, a plain function or any callable pytree."""
    if isinstance(item, type) or not callable(item):
        raise ModelError(f"Expected a layer, such as pj.nn.Flatten(), or a function, not {item!r}.")
    if not isinstance(item, Layer):
        return Activation(item) if jax.tree_util.all_leaves([item]) else Foreign(item)
    if item.weight_count < _count_weights(vars(item)):
        raise ModelError(
            f"An attribute of {type(item).__name__} mixes weights with functions or settings, so "
            "they would never be trained. Wrap it in pj.nn.Sequential, or keep the two apart."
        )
    return item
