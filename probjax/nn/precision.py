"""Which floating-point type a network is trained in."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from probjax.modeling.networks import Network, is_statistics, is_weight
from probjax.nn.layers import Foreign, Layer, float_type


def in_type(network: Network, dtype: DTypeLike) -> Network:
    """The network with every weight of this type. Running statistics stay in float32 at least."""
    dtype = float_type(dtype)
    wide = jnp.promote_types(dtype, np.float32)

    def cast(node: Network) -> Network:
        if is_statistics(node):
            return jax.tree.map(lambda leaf: leaf.astype(wide), node)
        return node.astype(dtype) if is_weight(node) else node

    return jax.tree.map(cast, network, is_leaf=is_statistics)


def narrowed(network: Network) -> Network:
    """The network with other libraries' float64 JAX arrays in float32.

    That is the type they would have had, if importing probjax had not turned on JAX's 64-bit mode.
    A `Layer`'s own arrays and NumPy's have the type that their author chose, and keep it.
    """
    is_foreign = isinstance(network, Foreign) or not isinstance(network, Layer)

    def is_inner_layer(node: object) -> bool:
        return isinstance(node, Layer) and node is not network

    def narrow(node: Network) -> Network:
        if is_inner_layer(node):
            return narrowed(node)
        is_wide = isinstance(node, jax.Array) and node.dtype == np.float64
        return node.astype(np.float32) if is_foreign and is_wide else node

    return jax.tree.map(narrow, network, is_leaf=is_inner_layer)
