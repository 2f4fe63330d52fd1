"""The arrays in a model's data, one by one, however deep in dicts and tuples they lie."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from probjax.modeling.data import Data, Matrix, describe_gaps
from probjax.modeling.groups import Groups
from probjax.runtime.pytree import is_numeric

Path = tuple[Any, ...]  # An argument's name, and then keys into it.


@dataclass(frozen=True, eq=False)
class Column:
    """An array or a float in the data. `value` may wrap the array, as `Groups` or a `Matrix`."""

    path: Path
    value: Any

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def array(self) -> Any:
        return array_of(self.value)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.array)

    @property
    def is_labels(self) -> bool:
        return isinstance(self.value, Groups)

    def gaps(self, found: Callable[[Any], Any] = np.isnan) -> str:
        """Where values are missing (or are others that `found` marks); "" if nowhere."""
        return describe_gaps(self.name, self.value, found)

    def holding(self, array: Any) -> Any:
        """The value, with another array in it."""
        if isinstance(self.value, Groups):
            return Groups(array, self.value.labels, self.value.name)
        return Matrix.of(array, self.value.columns) if isinstance(self.value, Matrix) else array


def columns_of(data: Data) -> tuple[Column, ...]:
    """Every array and float in the data."""
    leaves = jax.tree.leaves_with_path(dict(data), is_leaf=_is_wrapper)
    return tuple(
        Column(_plain(path), leaf) for path, leaf in leaves if _is_wrapper(leaf) or is_numeric(leaf)
    )


def with_values(data: Data, values: Mapping[Path, Any]) -> dict[str, Any]:
    """The data, with other values in these places."""

    def is_leaf(path: jax.tree_util.KeyPath, node: object) -> bool:
        return _is_wrapper(node) or _plain(path) in values

    def pick(path: jax.tree_util.KeyPath, leaf: object) -> object:
        return values.get(_plain(path), leaf)

    changed = jax.tree.map_with_path(pick, dict(data), is_leaf=is_leaf, is_leaf_takes_path=True)
    return {name: changed[name] for name in data}


def value_at(data: Data, path: Path) -> Any:
    """What the data hold in one place."""
    return functools.reduce(operator.getitem, path, data)  # type: ignore[arg-type]


def nested(values: Mapping[Path, Any]) -> dict[str, Any]:
    """Values by path, as dicts within a dict."""
    tree: dict[Any, Any] = {}
    for path, value in values.items():
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = value
    return tree


def name_of(path: Path) -> str:
    """`x`, or `data['x']`."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def array_of(value: Any) -> Any:
    """The codes of `Groups`, the values of a `Matrix`, and anything else as it is."""
    if isinstance(value, Groups):
        return value.codes if is_numeric(value.codes) else np.asarray(value.codes)
    return value.values if isinstance(value, Matrix) else value


def _is_wrapper(node: object) -> bool:
    return isinstance(node, Groups | Matrix)


def _plain(path: jax.tree_util.KeyPath) -> Path:
    return tuple(getattr(key, "key", getattr(key, "idx", key)) for key in path)
