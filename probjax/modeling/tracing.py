"""Trace a model function with its data, and say plainly why when that fails."""

import linecache
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from probjax.modeling.data import describe_shapes
from probjax.modeling.groups import Groups
from probjax.runtime.devices import full_precision
from probjax.runtime.errors import DataError, ModelError, ShapeError
from probjax.runtime.pytree import is_numeric

T = TypeVar("T")
Data = Mapping[str, Any]

_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_LIBRARIES = ("jax", "numpy", "scipy", "pandas", "probjax", "contextlib")


class Arguments:
    """Bound data, split into the `arrays` that compiled code takes, and all the rest.

    `owners` names the argument that each array belongs to. Unless `traced`, there are no such
    arrays: the model function sees NumPy data, which become constants of the trace.
    """

    def __init__(self, data: Data, traced: bool) -> None:
        paths, self._structure = jax.tree.flatten_with_path(dict(data))
        self._leaves = [leaf for _, leaf in paths]
        self._places = [i for i, leaf in enumerate(self._leaves) if traced and is_numeric(leaf)]
        self.arrays = [self._leaves[i] for i in self._places]
        self.owners = [paths[i][0][0].key for i in self._places]

    def rebuild(self, arrays: list[Any]) -> dict[str, Any]:
        """The data, with these (traced) arrays in place."""
        replaced = dict(enumerate(self._leaves)) | dict(zip(self._places, arrays, strict=True))
        return jax.tree.unflatten(self._structure, list(replaced.values()))


def trace_with(data: Data, attempt: Callable[[Arguments], T]) -> T:
    """`attempt(arguments)`, for the first form of the data that the model function accepts.

    Traced data come first, since their code then serves any data of the same shapes. A function
    that needs their values (NumPy calls, masks, `per_group`) gets NumPy arrays instead, and one
    that indexes with whole numbers stored as floats gets integers.
    """
    traced, whole, failures = True, False, []
    while True:
        try:
            with full_precision():
                return attempt(
                    Arguments(jax.tree.map(_as_integers, dict(data)) if whole else data, traced)
                )
        except (DataError, ModelError):
            raise
        except Exception as error:
            failures.append(error)
            if not whole and _is_float_index(error):
                whole = True
            elif traced:
                traced = False
            else:
                break
    # An error that only says "I need the data's values" hides the real one.
    blamed = next(
        (e for e in failures if not (isinstance(e, _NEEDS_A_VALUE) or _is_float_index(e))),
        failures[-1],
    )
    raise _explain(blamed, data) from None


def _is_float_index(error: Exception) -> bool:
    text = str(error).lower()
    return "integer" in text and ("index" in text or "indices" in text) and "tracer" not in text


def _as_integers(leaf: Any) -> Any:
    floats = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"
    whole = floats and np.all((np.abs(leaf) < 2**31) & (np.floor(leaf) == leaf))
    return leaf.astype(np.int64) if whole else leaf


def _explain(error: Exception, data: Data) -> Exception:
    """A short error at the user's line for the usual slips; any other error as it is."""
    place, text = _users_line(error), str(error).split("\n")[0]
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return ModelError(
            f"{place}Python's `if`, `and`, `or`, `min` and `max` cannot look at a parameter. Use "
            "jax.numpy: jnp.where(condition, a, b), `&`, `|`, jnp.minimum, jnp.maximum."
        )
    if isinstance(error, _NEEDS_A_VALUE):
        return ModelError(
            f"{place}NumPy, SciPy, `math` and Python's own numbers cannot take a parameter. Use "
            "jax.numpy instead (jnp.exp for numpy.exp, jnp.asarray(x)[i] for x[i])."
        )
    if isinstance(error, AttributeError) and error.name in ("codes", "labels", "per_group"):
        return DataError(
            f"{place}This column holds numbers, so it has no .{error.name}. To use numbers as "
            "group labels, pass the column to the model as pj.groups(column)."
        )
    for name, value in data.items():
        if isinstance(value, Groups) and "Groups" in text and name in place.split("\n")[-2]:
            value.refuse_as_numbers()
    if absent := "NoneType" in text and [name for name in data if data[name] is None]:
        return DataError(f"{place}No data were given for {', '.join(map(repr, absent))}.")
    if _is_float_index(error):
        return DataError(f"{place}An index must be whole numbers, with none missing: {text}")
    if isinstance(error, TypeError | ValueError | IndexError) and any(
        word in text for word in ("shape", "dimension", "axis", "axes")
    ):
        return ShapeError(
            f"{place}Sizes disagree: {text.rstrip('.')}. The data have shapes "
            f"{describe_shapes(data)}."
        )
    return error


def _users_line(error: Exception) -> str:
    place = "\n"
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES:
            file = frame.f_code.co_filename
            place = f"In {file}, line {number}:\n    {linecache.getline(file, number).strip()}\n"
    return place
