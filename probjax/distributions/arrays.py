"""Parameters as floats, and arithmetic that stays on the host when its arguments are known.

A prior such as Gamma(2, 3) thus costs the compiler nothing for its constant or its checks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from probjax.runtime.arrays import UserArray, as_numbers, unmasked
from probjax.runtime.errors import ModelError
from probjax.runtime.pytree import Pytree

Shape = tuple[int, ...]


def _is_float_array(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)


def precision(tree: Any) -> np.dtype:
    """The float type to compute in, which only arrays of floats decide: not lists or numbers."""
    arrays = filter(_is_float_array, jax.tree.leaves(tree))
    dtypes = [array.dtype for array in arrays if not getattr(array, "weak_type", False)]
    return jnp.promote_types(jnp.result_type(float, *dtypes), np.float32)


def as_parameter(value: Any, dtype: Any = float) -> Any:
    """Numbers as floats, NaN if missing, with no call into JAX. Python ones stay weakly typed."""
    if value is None or isinstance(value, int | float):
        return value if value is None else float(value)
    if isinstance(value, list | tuple):
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
        value = jnp.asarray(unmasked(value)) if traced else _on_host(value).astype(dtype)
    elif getattr(value, "__jax_array__", None):
        value = value.__jax_array__()
    elif not isinstance(value, jax.Array):
        value = _on_host(value)
    return value if _is_float_array(value) else value.astype(dtype)


def require_numbers(value: object, name: str, owner: object) -> None:
    """Refuse None, text or a prior as the argument `name` of a distribution or a process."""
    if value is None or isinstance(value, Pytree | str):
        raise ModelError(
            f"{name} of {type(owner).__name__} must be numbers or a parameter from m.param, "
            f"not {value!r}."
        )


def _on_host(value: UserArray) -> np.ndarray:
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        value = np.asarray(value)  # A discrete family's outcomes may be kept as categories.
    return as_numbers(value, "value")


def as_limit(value: Any) -> Any:
    """A bound as a parameter, or None if it is known to bound nothing."""
    value = as_parameter(value)
    return None if isinstance(value, float | np.ndarray) and np.all(np.isinf(value)) else value


def in_one_precision(tree: Any) -> Any:
    """The tree with every float in it a JAX array of the same type."""
    dtype = precision(tree)
    return jax.tree.map(
        lambda x: jnp.asarray(x, dtype) if isinstance(x, float) or _is_float_array(x) else x, tree
    )


def on_host_if_known(on_host: Callable[..., Any], otherwise: Callable[..., Any]) -> Any:
    """A function that calls `on_host` unless an argument is a JAX array, and `otherwise` if so.

    The two must compute the same thing. If all the arguments are Python numbers, so is the result.
    """

    @functools.wraps(on_host)
    def call(*args: Any) -> Any:
        if any(isinstance(arg, jax.Array) for arg in args):
            return otherwise(*args)
        with np.errstate(all="ignore"):
            result = np.asarray(on_host(*args))
        return result if any(hasattr(arg, "dtype") for arg in args) else result.item()

    return call


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    """`jnp.where`, except that a Python bool just picks, without broadcasting."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    return _where(condition, then, otherwise)


def _lgamma_on_host(a: Any) -> Any:
    each = np.vectorize(lambda v: math.lgamma(v) if v > 0 else math.nan, [np.result_type(a)])
    return each(a)


_where = on_host_if_known(np.where, jnp.where)
log = on_host_if_known(np.log, lax.log)
log1p = on_host_if_known(np.log1p, lax.log1p)
sqrt = on_host_if_known(np.sqrt, lax.sqrt)
lgamma = on_host_if_known(_lgamma_on_host, lax.lgamma)
reciprocal = on_host_if_known(np.reciprocal, lambda x: 1 / x)
minimum = on_host_if_known(np.minimum, jnp.minimum)
maximum = on_host_if_known(np.maximum, jnp.maximum)
floor = on_host_if_known(np.floor, lax.floor)
ceil = on_host_if_known(np.ceil, lax.ceil)
isfinite = on_host_if_known(np.isfinite, jnp.isfinite)
every = on_host_if_known(lambda x: np.all(x, axis=-1), lambda x: jnp.all(x, axis=-1))
