"""Layers: immutable pytrees that map a batch of rows to a batch of outputs."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.networks import apply_to_rows, is_weight
from probjax.nn.rows import as_rows, in_batches
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_rows, require_count
from probjax.runtime.pytree import Pytree


class Layer(Pytree):
    """A subclass sets its weights in `__init__`, and defines `apply` in `jax.numpy`."""

    def __call__(self, x: Any) -> Any:
        """The outputs for a batch: checked, compiled and in pieces, unless JAX is tracing."""
        return self._run(type(self).apply, x)

    def apply(self, x: Array) -> Array:
        """The outputs for a batch that is already a JAX array."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(x).")

    def _check(self, x: np.ndarray) -> None:
        """Refuse input values that compiled code would take in silence."""

    @property
    def weight_count(self) -> int:
        """How many numbers training adjusts, biases included."""
        return sum(leaf.size for leaf in jax.tree.leaves(self) if is_weight(leaf))

    def _run(self, method: Callable[[Any, Array], Any], x: Any) -> Any:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((self, x))):
            return method(self, jnp.asarray(x))
        x = as_rows("X", x)
        self._check(x)
        return in_batches(method, self, x)(self, x)


def initial_weights(shape: tuple[int, ...], seed: int, dtype: Any) -> tuple[Any, Any]:
    """Uniform weights of variance 2 / inputs (He et al., 2015), and small biases."""
    rng = np.random.default_rng([require_count(seed, "seed", 0), *shape])
    unit = math.prod(shape[:-1]) ** -0.5
    weight, bias = rng.uniform(-unit, unit, shape) * 6**0.5, rng.uniform(-unit, unit, shape[-1])
    return weight.astype(dtype), bias.astype(dtype)


class Dense(Layer):
    """`x @ weight + bias`, on the last axis."""

    def __init__(self, inputs: int, outputs: int, *, seed: int = 0, dtype: Any = "float32") -> None:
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
    """A learnt vector of `size` numbers for each of the codes 0 to `count` - 1."""

    def __init__(self, count: int, size: int, *, seed: int = 0, dtype: Any = "float32") -> None:
        shape = require_count(count, "count"), require_count(size, "size")
        rng = np.random.default_rng([require_count(seed, "seed", 0), *shape])
        self.weight = rng.normal(0, 0.5, shape).astype(dtype)

    def apply(self, x: Array) -> Array:
        return jnp.take(self.weight, x.astype(np.int32), axis=0)  # NaN for a code out of range.

    def _check(self, x: np.ndarray) -> None:
        if (wrong := (x < 0) | (x >= len(self.weight)) | (x != np.floor(x))).any():
            raise DataError(
                f"{self!r} takes whole numbers from 0 to {len(self.weight) - 1}, but its input "
                f"has {x[wrong][0]} ({list_rows(wrong)})."
            )

    def __repr__(self) -> str:
        return f"Embedding{np.shape(self.weight)}"


class Flatten(Layer):
    """Each row as one vector."""

    def apply(self, x: Array) -> Array:
        # Fused with the transpose that ends a convolution, a reshape is six times as slow.
        return (jax.lax.optimization_barrier(x) if x.ndim == 4 else x).reshape(len(x), -1)


class Activation(Layer):
    """A function without weights, such as `jax.nn.relu`."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.function = function

    def apply(self, x: Array) -> Array:
        return self.function(x)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "Activation")


class Foreign(Layer):
    """Another library's callable pytree, `module`, as a layer. It shows the module's attributes."""

    def __init__(self, module: Any) -> None:
        leaves, structure = jax.tree.flatten(module)
        self._arrays = [x if isinstance(x, jax.Array | np.ndarray) else None for x in leaves]
        rest = tuple(None if isinstance(x, jax.Array | np.ndarray) else x for x in leaves)
        self._static = structure, rest

    @property
    def module(self) -> Any:
        """The pytree itself."""
        structure, rest = self._static
        pairs = zip(self._arrays, rest, strict=True)
        return jax.tree.unflatten(structure, [b if a is None else a for a, b in pairs])

    def apply(self, x: Array) -> Array:
        weights: list[Any] = [leaf for leaf in self._arrays if is_weight(leaf)]
        x = x.astype(weights[0].dtype) if weights and is_weight(x) else x
        return apply_to_rows(self.module, x)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.module, name)

    def __repr__(self) -> str:
        return type(self.module).__name__


def as_layer(item: Any) -> Layer:
    """A layer from a layer, a plain function or any callable pytree."""
    if isinstance(item, type) or not callable(item):
        raise ModelError(f"Expected a layer, such as pj.nn.Flatten(), or a function, not {item!r}.")
    if not isinstance(item, Layer):
        return Activation(item) if jax.tree_util.all_leaves([item]) else Foreign(item)
    if item.weight_count < sum(x.size for x in jax.tree.leaves(vars(item)) if is_weight(x)):
        raise ModelError(
            f"An attribute of {type(item).__name__} mixes weights with functions or settings, so "
            "they would never be trained. Wrap it in pj.nn.Sequential, or keep the two apart."
        )
    return item
