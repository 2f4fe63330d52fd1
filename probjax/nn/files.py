"""A network's form in a file."""

from typing import Any

import jax
import numpy as np

from probjax.modeling.networks import Network
from probjax.nn.activations import ACTIVATIONS, name_of
from probjax.nn.batchnorm import BatchNorm, Moments
from probjax.nn.dropout import Dropout
from probjax.nn.images import Conv, MaxPool
from probjax.nn.layers import Activation, Dense, Embedding, Flatten, Foreign, Layer, as_layer
from probjax.nn.networks import Residual, Sequential
from probjax.runtime.checkpoint import is_odd, plain_array, restore_leaf
from probjax.runtime.errors import ShapeError
from probjax.runtime.saving import Content
from probjax.runtime.settings import is_double_precision

# A file names its layers and their attributes, so neither may be renamed.
_WITH_ARRAYS = (BatchNorm, Conv, Dense, Embedding)
_WITHOUT = (Activation, Dropout, Flatten, MaxPool, Residual, Sequential)
_LAYERS: dict[str, Any] = {cls.__name__: cls for cls in (*_WITH_ARRAYS, *_WITHOUT)}
_CHILDREN = ("weight", "scale", "bias", "running")  # In their order in a layer's tree.


def network_content(network: Network) -> Content:
    """Plain values for a file. Where the code is the user's own, only the arrays are kept."""
    try:
        return {"layers": _describe(network)}
    except LookupError:
        return {
            "arrays": [plain_array(leaf) for leaf in jax.tree.leaves(as_layer(network))],
            "wrapped": isinstance(network, Foreign),
        }


def network_from(saved: Content, template: Network) -> Network:
    """The reverse of `network_content`. `template` gives what the file cannot hold."""
    if "layers" in saved:
        layer = _rebuild(saved["layers"])
        has_doubles = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(layer))
        # On the device, as after training, unless JAX would then drop digits.
        return layer if has_doubles and not is_double_precision() else jax.device_put(layer)
    leaves, structure = jax.tree.flatten(as_layer(template))
    ours = [np.shape(array) for array in saved["arrays"]]
    theirs = [plain_array(leaf).shape for leaf in leaves]
    if ours != theirs:
        raise ShapeError(f"The saved arrays have shapes {ours}, but model= has {theirs}.")
    # The template gives only the types that a file cannot hold: it may be float64 by default.
    pairs = zip(saved["arrays"], leaves, strict=True)
    arrays = [restore_leaf(array, like) if is_odd(like) else array for array, like in pairs]
    layer = jax.tree.unflatten(structure, jax.device_put(arrays))
    return layer.module if isinstance(layer, Foreign) and not saved["wrapped"] else layer


def _describe(layer: Network) -> tuple[str, Content]:
    if _LAYERS.get(type(layer).__name__) is not type(layer):
        raise LookupError(layer)
    fields = dict(vars(layer))
    if isinstance(layer, Sequential):
        fields["layers"] = [_describe(inner) for inner in layer.layers]
    if isinstance(layer, BatchNorm):
        fields["running"] = {k: v for k, v in vars(layer.running).items() if k != "path"}
    for name, value in vars(layer).items():
        if is_odd(value):
            fields |= {name: plain_array(value), "dtype": value.dtype.name}
    if isinstance(layer, Activation):
        fields["function"] = name_of(layer.function)
        if fields["function"] is None:
            raise LookupError(layer)
    return type(layer).__name__, fields


def _rebuild(description: tuple[str, Content]) -> Layer:
    name, fields = description
    if name not in _LAYERS or fields.get("function", "relu") not in ACTIVATIONS:
        raise ValueError(f"The file has a layer, {name}, that this version of probjax lacks.")
    if "layers" in fields:
        return _LAYERS[name](*map(_rebuild, fields["layers"]))
    if "function" in fields:
        return Activation(ACTIVATIONS[fields["function"]])
    fields = dict(fields)
    if dtype := fields.pop("dtype", None):
        fields |= {k: v.astype(dtype) for k, v in fields.items() if isinstance(v, np.ndarray)}
    if "running" in fields:
        fields["running"] = Moments(**fields["running"])
    dynamic = tuple(key for key in _CHILDREN if key in fields)
    static = tuple(item for item in fields.items() if item[0] not in dynamic)
    return _LAYERS[name]._unflatten((dynamic, static), [fields[key] for key in dynamic])
