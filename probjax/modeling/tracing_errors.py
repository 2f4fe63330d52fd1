"""Turn the usual mistakes in a model function into plain errors that quote the user's line."""

import linecache
import re
import traceback
from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

from probjax.modeling.columns import columns_of
from probjax.modeling.data import Data, Matrix, describe_shapes
from probjax.modeling.groups import Groups
from probjax.modeling.statements import Recorder
from probjax.program.followed import CannotFollow
from probjax.runtime.errors import DataError, ModelError, ShapeError

_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_LIBRARIES = ("jax", "numpy", "scipy", "pandas", "probjax", "contextlib")


def is_float_index(error: Exception) -> bool:
    """Whether an array of floats was used as an index."""
    text = str(error).lower()
    return "integer" in text and ("index" in text or "indices" in text) and "tracer" not in text


def to_blame(failures: Sequence[Exception]) -> Exception:
    """The first of several attempts' errors that is not just "I need the data's values"."""
    for error in failures:
        if not (isinstance(error, (*_NEEDS_A_VALUE, CannotFollow)) or is_float_index(error)):
            return error
    return failures[-1]


def explain(error: Exception, data: Data) -> Exception:
    """A short error at the user's line for the usual mistakes; any other error as it is."""
    place, text = _users_line(error), str(error).split("\n")[0]
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return ModelError(
            f"{place}Python's `if`, `and`, `or`, `min` and `max` cannot look at a parameter. Use "
            "jax.numpy: jnp.where(condition, a, b), `&`, `|`, jnp.minimum, jnp.maximum."
        )
    if isinstance(error, TypeError) and "Shapes must be" in text and "Tracer" in text:
        return ModelError(
            f"{place}An array's size cannot depend on a parameter. Keep the size fixed, and choose "
            "entries by a comparison, as in jnp.where(jnp.arange(n) < k, a, b)."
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
    if isinstance(error, AttributeError) and isinstance(error.obj, Recorder):
        return ModelError(
            f"{place}There is no statement m.{error.name}. Use m.param for an unknown, m.observe "
            "for data, m.derive for a quantity to report, and m.add for any other term."
        )
    if misuse := _misuse_of_groups(error, place, data):
        return misuse
    if isinstance(error, AttributeError) and _is_pandas_attribute(error, data):
        return ModelError(
            f"{place}Inside the function the data are arrays, not pandas objects, so they have no "
            f'.{error.name}. Use jax.numpy, and X["name"] for a column of a data frame. Or do that '
            "step in pandas first, and pass in its result."
        )
    if isinstance(error, TypeError) and "string indexing" in text:
        return ModelError(
            f"{place}Inside the function a parameter is a plain array, which labels cannot index. "
            "For Groups g, each row's value is a[g.codes], and one group's is "
            'a[g.labels.index("north")].'
        )
    if absent := "NoneType" in text and [name for name in data if data[name] is None]:
        return DataError(f"{place}No data were given for {', '.join(map(repr, absent))}.")
    if is_float_index(error):
        return DataError(f"{place}An index must be whole numbers, with none missing: {text}")
    if isinstance(error, TypeError | ValueError | IndexError) and any(
        word in text for word in ("shape", "dimension", "axis", "axes")
    ):
        return ShapeError(
            f"{place}Sizes disagree: {text.rstrip('.')}. The data have shapes "
            f"{describe_shapes(data)}."
        )
    return error


def _misuse_of_groups(error: Exception, place: str, data: Data) -> Exception | None:
    """The error for `Groups` that are used as an index, as numbers or as a pandas column."""
    if isinstance(error, AttributeError) and isinstance(error.obj, Groups):
        return DataError(
            f"{place}Inside the function {error.obj.name!r} is Groups, which have no "
            f".{error.name}. They have .codes, .labels, .per_group(column), and len() for the "
            "number of groups."
        )
    # JAX refuses them before it calls any method of theirs, and does not say which they were.
    candidates = [column for column in columns_of(data) if column.is_labels]
    if not candidates or not any(word in str(error) for word in ("Groups", "__jax_array__")):
        return None
    line = place.split("\n")[-2]
    meant = [c for c in candidates if _is_bare_index(str(c.path[-1]), line)] or candidates
    name = meant[0].name if len(meant) == 1 else "group"
    return DataError(
        f"{place}A column of labels cannot be used as an index or as numbers. To give each row its "
        f"group's value, index with the column's codes, as in a[{name}.codes]. If the column "
        "should be numeric, convert it before you pass it (pandas.to_numeric)."
    )


def _is_pandas_attribute(error: AttributeError, data: Data) -> bool:
    """Whether an array was asked for something that only a Series or a data frame has."""
    if not isinstance(error.obj, jax.Array | np.ndarray) or error.name is None:
        return False
    if hasattr(jax.Array, error.name):  # As `.at` is, which NumPy's arrays lack.
        return False
    tables = (column.value for column in columns_of(data) if isinstance(column.value, Matrix))
    is_column = any(error.name in table.columns for table in tables)
    return is_column or error.name in (*dir(pd.Series), *dir(pd.DataFrame))


def _is_bare_index(name: str, line: str) -> bool:
    """Whether a line of code has this name inside square brackets, with no attribute after it."""
    return bool(re.search(rf"\[[^][]*\b{re.escape(name)}\b(?!\.)", line))


def _users_line(error: Exception) -> str:
    """The last line in the traceback that is no library's, to go in front of a message."""
    place = "\n"
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES:
            file = frame.f_code.co_filename
            place = f"In {file}, line {number}:\n    {linecache.getline(file, number).strip()}\n"
    return place
