"""Turn what users hold into what a model function receives."""

import mmap
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probjax.distributions.base import Distribution
from probjax.modeling.groups import Groups, groups
from probjax.modeling.labels import places_of
from probjax.program.followed import Followed
from probjax.runtime.arrays import (
    as_numbers,
    describe_places,
    holds_labels,
    is_table,
    table_columns,
    unmasked,
)
from probjax.runtime.errors import DataError, ModelError, suggest

Data = Mapping[str, Any]  # A model's arguments, by name.

_WORTH_SHARING = 2**26  # Bytes. A read-only array of this size or more is not copied.
_ALIGNMENT = 64  # Bytes. JAX uses a CPU array's own memory if its address is a multiple of this.


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Matrix:
    """A numeric table: an array that remembers its `columns`. `X["age"]` is one of them.

    `X[["age", "dose"]]` is the table of those two.
    """

    values: Any
    columns: tuple[Any, ...] = field(metadata={"static": True})

    __array_priority__ = 200  # NumPy then leaves `array @ matrix` to the methods here.

    @staticmethod
    def of(values: Any, columns: tuple[Any, ...]) -> "Matrix":
        """The table of these values, which may be traced or followed."""
        return (_FollowedMatrix if isinstance(values, Followed) else Matrix)(values, columns)

    def __jax_array__(self) -> jax.Array:
        return jnp.asarray(self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self.values[:, self._place_of(index)]
        if isinstance(index, list) and any(isinstance(name, str) for name in index):
            places = np.array([self._place_of(name) for name in index])
            return Matrix.of(self.values[:, places], tuple(index))
        return self.values[index]

    def _place_of(self, name: object) -> int:
        if name not in self.columns:
            raise DataError(f"There is no column {name!r}. {suggest(str(name), self.columns)}")
        return self.columns.index(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("values", "aval"):
            raise AttributeError(name)
        return getattr(self.values, name)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _FollowedMatrix(Matrix):
    """One that hands NumPy its values as they are, so that they can be followed further."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_unwrapped(args), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return function(*_unwrapped(args), **_unwrapped(options))


def _unwrapped(tree: Any) -> Any:
    def is_matrix(node: object) -> bool:
        return isinstance(node, Matrix)

    return jax.tree.map(lambda x: x.values if is_matrix(x) else x, tree, is_leaf=is_matrix)


def _on_values(operation: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Matrix, *others: Any) -> Any:
        operands = [self.values, *(_lined_up(other, self) for other in others)]
        return operation(*(operands[::-1] if reflected else operands))

    return method


def _lined_up(other: Any, matrix: Matrix) -> Any:
    """The values of another operand. A table of the same columns has them put in this order."""
    if not isinstance(other, Matrix):
        return other
    if other.columns == matrix.columns or set(other.columns) != set(matrix.columns):
        return other.values
    return other.values[:, places_of(matrix.columns, other.columns)]


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(Matrix, f"__{_name}__", _on_values(getattr(operator, _name)))
    setattr(Matrix, f"__r{_name}__", _on_values(getattr(operator, _name), reflected=True))
for _name in ("neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Matrix, f"__{_name}__", _on_values(getattr(operator, _name)))


def bind(name: str, value: Any) -> Any:
    """A private, read-only copy of one argument, in the form that model functions receive.

    A large array that is read-only already is not copied. Numbers become float64, int64 or bool
    arrays, with NaN where one is missing; labels and dates become `Groups`, and a table a `Matrix`.
    Anything else is passed on as it is.
    """
    if isinstance(value, Groups):
        return groups(value, name=name)
    if isinstance(value, Matrix):
        return value
    if is_table(value):
        return _bind_table(name, value)
    if isinstance(value, Mapping):
        return {key: bind(f"{name}[{key!r}]", item) for key, item in value.items()}
    if type(value) is tuple and not all(np.isscalar(item) for item in value):
        return tuple(bind(f"{name}[{i}]", item) for i, item in enumerate(value))
    if isinstance(value, tuple) and not any(isinstance(item, float) for item in value):
        return value  # A shape, or a list of names.
    if isinstance(value, list | tuple | range) or hasattr(value, "__array__"):
        return _bind_array(name, value)
    return np.nan if value is pd.NA else value


def as_array(value: Any, name: str) -> Any:
    """Anything numeric that a model function may hold, as a NumPy or JAX array.

    Raises:
        DataError: If it is anything else. The message calls it `name`.
    """
    if isinstance(value, Distribution):
        raise ModelError(
            f"{name!r} needs numbers, but is given a {type(value).__name__}. For a value with that "
            "prior use m.param, and for its log density at x use .log_prob(x)."
        )
    if value is None or isinstance(value, str | Mapping) or callable(value):
        found = "None" if value is None else f"a {type(value).__name__}"
        raise DataError(f"{name!r} needs a number or an array of numbers, but is given {found}.")
    value = unmasked(value)
    if isinstance(value, Groups):
        value.refuse_as_numbers()
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value.values if isinstance(value, Matrix) else value)
    is_plain = isinstance(value, np.ndarray) and value.dtype != object
    return np.asarray(value if is_plain else bind(name, value))  # `Groups` refuse this too.


def _bind_array(name: str, value: Any) -> Any:
    value = unmasked(value)
    if holds_labels(value, name):
        return groups(value, name=name)
    if np.ndim(value) == 0:
        return np.asarray(value).item()
    return _widened_copy(as_numbers(value, name))


def _widened_copy(array: np.ndarray) -> np.ndarray:
    dtype = {"b": np.bool_, "i": np.int64, "u": np.int64}.get(array.dtype.kind, np.float64)
    if array.nbytes >= _WORTH_SHARING and array.dtype == dtype and _is_read_only(array):
        return array
    size = array.size * np.dtype(dtype).itemsize
    space = np.empty(size + _ALIGNMENT, np.uint8)
    first = -space.ctypes.data % _ALIGNMENT
    copy: np.ndarray = space[first : first + size].view(dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = False
    return copy


def _is_read_only(array: np.ndarray) -> bool:
    """Whether it, and whatever holds its memory, refuse writes, as a file opened to read does."""
    owner: Any = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    if isinstance(owner, bytes | memoryview | mmap.mmap):
        return memoryview(owner).readonly
    return owner is None


def _bind_table(name: str, table: Any) -> Matrix:
    columns = {
        label: _bind_array(f"{name}[{label!r}]", column)
        for label, column in table_columns(table).items()
    }
    for column in columns.values():
        if isinstance(column, Groups):
            column.refuse_as_numbers()
    values = np.array(list(columns.values()), dtype=float).reshape(len(columns), len(table))
    return Matrix(_widened_copy(values.T), tuple(columns))


def describe_gaps(name: str, value: Any, found: Callable[[Any], Any] = np.isnan) -> str:
    """Where a bound argument has missing values (or others that `found` marks); "" if nowhere."""
    for leaf in jax.tree.leaves(value):
        floats = isinstance(leaf, float | np.ndarray) and np.result_type(leaf).kind == "f"
        if floats and (gaps := found(leaf)).any():
            return describe_places(name, gaps, value.columns if isinstance(value, Matrix) else None)
    return ""


def describe_shapes(data: Mapping[str, Any]) -> str:
    """The shape of each array argument, for a message."""
    arrays = {name: x.codes if isinstance(x, Groups) else x for name, x in data.items()}
    return ", ".join(f"{name} {x.shape}" for name, x in arrays.items() if hasattr(x, "shape"))
