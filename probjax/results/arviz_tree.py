"""A `DataTree` in which selecting by `a_dim_0` still works, where that axis of `a` is shared.

The name cannot always be a second coordinate, since ArviZ 1's `summary` fails on one that some
variable lacks. So it is kept in the variable's `encoding`, and a selection that uses it is made
from a copy with those names as dimensions. Only ArviZ 1 is sure to bring an xarray that has
`DataTree`, so this module is imported on use.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import xarray

from probjax.results.aliases import ALIASES, Alias

Indexers = Mapping[Any, Any] | None


class AliasedArray(xarray.DataArray):
    """A variable whose `sel`, `isel` and `[...]` take its aliases too."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        is_alias = isinstance(key, str) and _uses_alias([self], [key])
        return _unshared(self)[key] if is_alias else super().__getitem__(key)

    def sel(self, indexers: Indexers = None, *options: Any, **named: Any) -> Any:
        if _uses_alias([self], indexers or named):
            return _unshared(self).sel(indexers, *options, **named)
        return super().sel(indexers, *options, **named)

    def isel(self, indexers: Indexers = None, *options: Any, **named: Any) -> Any:
        if _uses_alias([self], indexers or named):
            return _unshared(self).isel(indexers, *options, **named)
        return super().isel(indexers, *options, **named)


class AliasedTree(xarray.DataTree):
    """Its variables are `AliasedArray`s, and its own `sel` and `isel` take their aliases."""

    def __getitem__(self, key: str) -> Any:
        return _aliased(super().__getitem__(key))

    def __getattr__(self, name: str) -> Any:
        return _aliased(super().__getattr__(name))

    def sel(self, indexers: Indexers = None, *options: Any, **named: Any) -> Any:
        if _uses_alias(_variables(self), indexers or named):
            return _unshared_tree(self).sel(indexers, *options, **named)
        return super().sel(indexers, *options, **named)

    def isel(self, indexers: Indexers = None, *options: Any, **named: Any) -> Any:
        if _uses_alias(_variables(self), indexers or named):
            return _unshared_tree(self).isel(indexers, *options, **named)
        return super().isel(indexers, *options, **named)


def _variables(tree: xarray.DataTree) -> list[xarray.DataArray]:
    return [array for node in tree.subtree for array in node.data_vars.values()]


def _aliases(array: xarray.DataArray) -> list[Alias]:
    """Those that still hold: the user may have renamed, relabelled or dropped a dimension."""
    return [
        alias
        for alias in array.encoding.get(ALIASES, ())
        if alias.dimension in array.dims
        and alias.entries.index.is_unique
        and array.get_index(alias.dimension).isin(alias.entries.index).all()
    ]


def _uses_alias(arrays: Iterable[xarray.DataArray], keys: Iterable[Hashable]) -> bool:
    return any(alias.name in keys for array in arrays for alias in _aliases(array))


def _aliased(item: Any) -> Any:
    if not isinstance(item, xarray.DataArray) or not _aliases(item):
        return item
    array = AliasedArray(item)
    array.encoding = item.encoding
    return array


def _unshared(array: xarray.DataArray) -> xarray.DataArray:
    """The variable as `shared_dims=False` gives it."""
    result = xarray.DataArray(array)
    for name, dimension, entries in _aliases(array):
        own = entries.loc[array.get_index(dimension)].tolist()
        along = [key for key, x in result.coords.items() if dimension in x.dims]
        result = result.drop_vars(along).rename({dimension: name}).assign_coords({name: own})
    return result


def _unshared_tree(tree: xarray.DataTree) -> xarray.DataTree:
    groups = {
        path: xarray.Dataset({name: _unshared(x) for name, x in node.data_vars.items()})
        for path, node in tree.subtree_with_keys
    }
    return xarray.DataTree.from_dict(groups, name=tree.name)
