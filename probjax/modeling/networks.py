"""Any callable pytree as a network: its weights, and its outputs for a batch of rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probjax.runtime.errors import DataError, ModelError, ShapeError
from probjax.runtime.pytree import Pytree

Network = Any  # A callable pytree of any library's, or a tree of the same form.

ROW_AXIS = "probjax rows"  # Names the `vmap` of a network that is written for one row.
# A batch size that no layer's width is likely to equal, so that shapes cannot agree by accident.
PROBE_ROWS = 8191
_SHAPE_FAULTS = (TypeError, ValueError, IndexError, AssertionError)


class Statistics(Pytree):
    """Arrays that a layer keeps about its inputs. They are not weights, and not parameters."""


def is_statistics(node: object) -> bool:
    """Whether a node of a network holds arrays that are not weights."""
    return isinstance(node, Statistics)


def is_weight(leaf: Any) -> bool:
    """Whether a leaf is an array that training or sampling may change."""
    return isinstance(leaf, jax.Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.floating)


def split_weights(network: Any) -> tuple[list[Any], Callable[[Any], Any]]:
    """A network's weights, and the function that makes the same network with others."""
    leaves, structure = jax.tree.flatten(network, is_leaf=is_statistics)
    places = [i for i, leaf in enumerate(leaves) if is_weight(leaf)]
    if not (callable(network) and places):
        raise ModelError(
            "A network must be a callable pytree with arrays of weights, such as pj.nn.mlp(...) or "
            f"an Equinox module; this {type(network).__name__} is not."
        )

    def rebuild(weights: Any) -> Any:
        replaced = dict(enumerate(leaves)) | dict(zip(places, weights, strict=True))
        return jax.tree.unflatten(structure, list(replaced.values()))

    return [leaves[i] for i in places], rebuild


def only_weights(network: Network) -> Network:
    """The network's own tree, with None in place of each leaf that is not a weight."""

    def keep(node: object) -> object:
        return node if is_weight(node) else jax.tree.map(lambda leaf: None, node)

    return jax.tree.map(keep, network, is_leaf=is_statistics)


def takes_batches(network: Any, x: Any) -> bool:
    """Whether it maps a batch of rows like those of `x` to an output for each."""
    probe = jax.ShapeDtypeStruct((PROBE_ROWS, *x.shape[1:]), x.dtype)
    try:
        return jax.eval_shape(lambda x: network(x), probe).shape[:1] == (PROBE_ROWS,)
    except _SHAPE_FAULTS:
        return False


def apply_to_rows(network: Any, x: Any) -> Any:
    """The outputs for a batch, also from a network written for one row, as Equinox's are."""
    if takes_batches(network, x):
        return network(x)
    mapped = jax.vmap(lambda row: network(row), axis_name=ROW_AXIS)
    # A vector may be a single row.
    for attempt in [network] * (x.ndim < 2) + [mapped]:
        try:
            return attempt(x)
        except (DataError, ModelError):
            return network(x)  # A layer of ours, which will say what is wrong with the batch.
        except _SHAPE_FAULTS as error:
            fault = error
    raise ShapeError(
        f"The network takes neither a batch of rows of shape {x.shape[1:]} nor one such row: "
        f"{str(fault).partition(chr(10))[0]}"
    ) from fault
