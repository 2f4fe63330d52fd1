"""What a traced function computes, as a value that differs whenever that does."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from probjax.program.flow import CUSTOM_CALLS, equations, open_up
from probjax.program.followed import CannotFollow, Followed

# Code in these folders cannot be edited between two jobs, and reads no global of the user's.
_FIXED_FOLDERS = (
    os.path.dirname(jax.__file__) + os.sep,
    os.path.join(os.path.dirname(os.path.dirname(__file__)), "distributions") + os.sep,
    os.path.dirname(__file__) + os.sep,
)
_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def describe(item: Any) -> Hashable:
    """A jaxpr's operations and inner constants, or one of its parameters, as nested tuples."""
    if isinstance(item, Jaxpr | ClosedJaxpr):
        jaxpr, constants = open_up(item)
        return describe_operations(jaxpr), describe(constants)
    if isinstance(item, tuple | list):
        return tuple(map(describe, item))
    if isinstance(item, Followed):
        raise CannotFollow("A derivative rule closes over the data.")
    if isinstance(item, jax.Array) and jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key):
        return describe(jax.random.key_data(item))
    if isinstance(item, np.ndarray | np.generic | jax.Array | float):
        array = np.asarray(item)
        return array.dtype.str, array.shape, hashlib.blake2b(array.tobytes()).digest()
    return item


def describe_operations(jaxpr: Jaxpr) -> Hashable:
    """The same for any values of the jaxpr's own constants, which are run-time arguments."""
    numbers = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def refer(atom: Any) -> Hashable:
        return (describe(atom.val), atom.aval) if isinstance(atom, Literal) else numbers[atom]

    lines: list[Hashable] = [tuple(var.aval for var in numbers)]
    for equation in jaxpr.eqns:
        # A rule is a new Python function at every trace. `describe_rules` covers what it does.
        names = ["call_jaxpr"] if equation.primitive.name in CUSTOM_CALLS else equation.params
        settings = tuple((name, describe(equation.params[name])) for name in names)
        lines.append((equation.primitive, tuple(map(refer, equation.invars)), settings))
        numbers.update({var: len(numbers) + i for i, var in enumerate(equation.outvars)})
    return (*lines, tuple(map(refer, jaxpr.outvars)))


def describe_rules(traced: ClosedJaxpr) -> Hashable:
    """The gradient's operations, if a user's derivative rule hides them from the jaxpr."""
    calls = (eq for eq in equations(traced.jaxpr) if eq.primitive.name in CUSTOM_CALLS)
    if not any(map(has_users_code, calls)):
        return None

    def pull_back(constants: list[Any], *inputs: Any) -> Any:
        def floats(*inputs: Any) -> list[Any]:
            outputs = jax.core.eval_jaxpr(traced.jaxpr, constants, *inputs)
            return [out for out in outputs if np.issubdtype(jax.typeof(out).dtype, np.floating)]

        outputs, backward = jax.vjp(floats, *inputs)
        return backward(outputs)

    return describe(jax.make_jaxpr(pull_back)(list(traced.consts), *traced.in_avals))


def may_be_stale(jaxpr: Jaxpr) -> bool:
    """Whether JAX may have reused an earlier trace of a user's loop body or jitted helper."""
    return any(
        has_users_code(equation) and equation.primitive.name not in CUSTOM_CALLS
        for equation in equations(jaxpr)
    )


def digest_of(description: Hashable) -> str:
    """A description as text that is the same in another process, given the same versions."""
    text = _ADDRESS.sub("", repr(description))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def has_users_code(equation: JaxprEqn) -> bool:
    """Whether an equation calls a function that is neither JAX's nor this library's."""
    places = (place.partition(" at ")[2] for place in _definitions(equation))
    return any(not place.startswith(_FIXED_FOLDERS) for place in places)


def _definitions(equation: JaxprEqn) -> Iterator[str]:
    """Where each function that an equation calls was written, as "name at file:line"."""
    if equation.primitive.name.startswith(("scatter", "reduce")):  # These only call `add` or such.
        return
    rules = [equation.params[name] for name in _RULES if name in equation.params]
    for function in [*jaxprs_in_params(equation.params), *rules]:
        yield function.debug_info.func_src_info
