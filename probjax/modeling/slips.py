"""Say plainly, and at the user's own line, why a model function could not be traced."""

import linecache
import traceback
from collections.abc import Sequence

import jax

from probjax.modeling.data import Data, describe_shapes
from probjax.modeling.groups import Groups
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
    """A short error at the user's line for the usual slips; any other error as it is."""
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
    for name, value in data.items():
        if isinstance(value, Groups) and "Groups" in text and name in place.split("\n")[-2]:
            value.refuse_as_numbers()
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


def _users_line(error: Exception) -> str:
    place = "\n"
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES:
            file = frame.f_code.co_filename
            place = f"In {file}, line {number}:\n    {linecache.getline(file, number).strip()}\n"
    return place
