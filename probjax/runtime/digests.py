"""Tell whether two pytrees are the same without holding both: across a file, or processes."""

import hashlib

import jax
import numpy as np

from probjax.runtime.keys import is_key


def digest_of_leaves(tree: object) -> str:
    """Text that changes with any array's bytes, and with the `repr` of any other leaf."""
    digest = hashlib.blake2b(digest_size=16)
    for leaf in jax.tree.leaves(tree):
        leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
        is_array = isinstance(leaf, np.ndarray | jax.Array)
        digest.update(_bytes_of(leaf) if is_array else repr(leaf).encode())
    return digest.hexdigest()


def _bytes_of(array: np.ndarray | jax.Array) -> memoryview:
    """Without a copy where it can be. Python's buffers do not know types such as bfloat16."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
