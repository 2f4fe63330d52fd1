"""The file that a long job keeps its progress in, so that repeating the call resumes it."""

import time
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from probjax.runtime import SOFTWARE, storage
from probjax.runtime.errors import list_some
from probjax.runtime.keys import is_key
from probjax.runtime.problems import Problem

Content = dict[str, Any]
Tree = TypeVar("Tree")

_ADDED_TO_NUMPY = 2  # `dtype.isbuiltin` of bfloat16, float8 and int4, all of which float32 holds.


class Checkpoint:
    """One job's file. A write that fails is recorded in `problems`, and the job goes on.

    Args:
        path: The file. With None, nothing is kept.
        kind: What the file says that it holds.
        seconds: How long after a write the next is `due`.
        writes: Whether this process writes the file. Of several, all read it and one writes.

    Attributes:
        saved: What the file held at the start; empty if there was none.
    """

    def __init__(
        self, path: storage.PathLike | None, kind: str, seconds: float, writes: bool
    ) -> None:
        self.path = None if path is None else storage.require_writable(path)
        self.saved: Content = {}
        if self.path is not None and self.path.exists():
            self.saved = storage.read(self.path, kind)
        self._kind = kind
        self._seconds = seconds
        self._writes = writes
        self._identity: dict[str, str] = {}
        self._written_at = time.monotonic()
        self._error: str | None = None
        self._is_current = True

    @property
    def upgraded(self) -> bool:
        """Whether other versions of probjax or JAX wrote the file."""
        return bool(self.saved.get("software", SOFTWARE) != SOFTWARE)

    def claim(self, identity: Mapping[str, str], traced: Collection[str]) -> list[str]:
        """Say which job this is, and learn in which of its parts the saved job differs.

        Args:
            identity: A digest of each part of the job, by the name that a message would give it.
            traced: The parts whose digests cannot be compared after an upgrade.
        """
        self._identity = dict(identity)
        theirs = self.saved.get("identity") or self.saved.get("job", {})  # Training's old name.
        ignored = traced if self.upgraded else ()
        compared = [part for part in identity if part in theirs and part not in ignored]
        return [part for part in compared if identity[part] != theirs[part]]

    def refusal(self, differences: Collection[str]) -> ValueError:
        """The error for a file that belongs to a job with these differences."""
        return ValueError(
            f"The checkpoint {str(self.path)!r} is of another run: it differs in "
            f"{', '.join(differences)}. Repeat that run's call, or name another file."
        )

    @property
    def due(self) -> bool:
        """Whether it is time to write again."""
        return time.monotonic() - self._written_at > self._seconds

    def write(self, content: Content) -> None:
        """Replace the file. If that fails, the old one stays whole."""
        if self.path is None or not self._writes:
            return
        header = {"software": SOFTWARE, "identity": self._identity}
        try:
            storage.write(self.path, self._kind, header | content)
            self._is_current = True
        except OSError as error:
            self._error = str(error)
            self._is_current = False
        self._written_at = time.monotonic()

    @property
    def problems(self) -> tuple[Problem, ...]:
        """One problem if any write failed."""
        if self._error is None:
            return ()
        outcome = (
            "A later write succeeded, so the file is up to date."
            if self._is_current
            else "The result is unaffected, but the file does not hold it: save the result."
        )
        message = f"The checkpoint {str(self.path)!r} could not be written: {self._error}."
        return (Problem("checkpoint", (), f"{message} {outcome}"),)


def is_odd(leaf: object) -> bool:
    """Whether this is an array that NumPy cannot write, such as a random key or a bfloat16 one."""
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return False
    return is_key(leaf) or leaf.dtype.isbuiltin == _ADDED_TO_NUMPY


def plain_array(leaf: ArrayLike) -> np.ndarray:
    """The leaf, exactly, in a type that NumPy can write."""
    if is_key(leaf):
        return np.asarray(jax.random.key_data(leaf))
    return np.asarray(leaf, np.float32 if is_odd(leaf) else None)


def restore_leaf(array: np.ndarray, like: jax.Array) -> ArrayLike:
    """The reverse of `plain_array`, for a leaf of the same type as `like`."""
    if is_key(like):
        return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=jax.random.key_impl(like))
    return array.astype(like.dtype)


def leaves_by_path(tree: object) -> dict[str, np.ndarray]:
    """A pytree's arrays for a file, each under the path that leads to it."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): plain_array(leaf) for path, leaf in leaves}


def restore_leaves(saved: Mapping[str, np.ndarray], like: Tree) -> Tree:
    """The reverse of `leaves_by_path`, for a tree of the same paths, shapes and types as `like`.

    Raises:
        LookupError: If the paths or the shapes differ. Its text names them.
    """
    ours = {(path, array.shape) for path, array in leaves_by_path(like).items()}
    theirs = {(path, array.shape) for path, array in saved.items()}
    if ours != theirs:
        raise LookupError(list_some(sorted({path for path, _ in ours ^ theirs}), most=3))

    def restore(path: jax.tree_util.KeyPath, leaf: jax.Array) -> ArrayLike:
        return restore_leaf(saved[jax.tree_util.keystr(path)], leaf)

    restored: Tree = jax.tree.map_with_path(restore, like)
    return restored
