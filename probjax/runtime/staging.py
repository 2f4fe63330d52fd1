"""Traced functions that compare equal when they compute the same thing.

A cache keyed by a Python function goes stale when a global or a closed-over array changes. So a
user's function is traced afresh for every job: its arrays become run-time arguments, and what is
left, the list of operations, is the key under which compiled code is found.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

from probjax.runtime.pytree import Pytree

# Their derivative rules cannot be edited between two jobs, so the operations say it all.
_FIXED_PACKAGES = tuple(f"/{name}/" for name in ("jax", "probjax/distributions"))


class Code:
    """A jaxpr without its constants, equal to any other with the same operations."""

    def __init__(self, jaxpr: Jaxpr, outputs: Any, key: Hashable) -> None:
        self.jaxpr, self.outputs, self._key = jaxpr, outputs, key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._key == other._key

    def __hash__(self) -> int:
        return len(self.jaxpr.eqns)


class Padded(Pytree):
    """An array's first `rows`. The rest only let it divide evenly among devices."""

    def __init__(self, array: Any, rows: int) -> None:
        self.array, self.rows = array, rows


class Staged(Pytree):
    """A traced function with some leading arguments bound. Pass it *into* compiled code."""

    def __init__(self, code: Code, constants: Sequence[Any], bound: Sequence[Any]) -> None:
        self.code, self.constants, self.bound = code, list(constants), list(bound)

    def __call__(self, *args: Any) -> Any:
        constants, bound = (
            [x.array[: x.rows] if isinstance(x, Padded) else x for x in arrays]
            for arrays in (self.constants, self.bound)
        )
        outputs = jax.core.eval_jaxpr(self.code.jaxpr, constants, *bound, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.code.outputs, outputs)

    def only(self, pick: Callable[[Any], Any]) -> "Staged":
        """The function that returns just the parts that `pick` takes from this one's result.

        XLA would drop the rest too, but only after JAX had spent its time differentiating them.
        """
        jaxpr = self.code.jaxpr
        picked = pick(jax.tree.unflatten(self.code.outputs, jaxpr.outvars))
        outputs, structure = jax.tree.flatten(picked)
        needed, kept = set(map(id, outputs)), []
        for equation in reversed(jaxpr.eqns):
            if equation.effects or not needed.isdisjoint(map(id, equation.outvars)):
                needed.update(map(id, equation.invars))
                kept.append(equation)
        code = Code(jaxpr.replace(eqns=kept[::-1], outvars=outputs), structure, object())
        return Staged(code, self.constants, self.bound)


def stage(function: Callable[..., Any], *args: Any, bound: int = 0) -> Staged:
    """Trace `function(*args)`. The first `bound` arguments stay with the result.

    The others may be `jax.ShapeDtypeStruct`s, and are given anew at each call.
    """
    # A new lambda each time, or JAX would reuse an earlier trace of the same function.
    traced, outputs = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*args)
    constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]
    structure = jax.tree.structure(outputs)
    key = (_describe(traced.jaxpr), structure, _describe_own_derivatives(traced))
    return Staged(Code(traced.jaxpr, structure, key), constants, jax.tree.leaves(args[:bound]))


def equations(jaxpr: Jaxpr) -> Iterator[Any]:
    """Every equation, those inside calls and loops included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def _describe(item: Any) -> Hashable:
    """A hashable value that differs whenever a jaxpr, or one of its parameters, does."""
    if isinstance(item, Jaxpr):
        return _describe_jaxpr(item)
    if isinstance(item, ClosedJaxpr):
        return _describe_jaxpr(item.jaxpr)
    if isinstance(item, tuple | list):
        return tuple(map(_describe, item))
    if isinstance(item, np.ndarray | np.generic | jax.Array | float):
        array = np.asarray(item)
        return array.dtype.str, array.shape, hashlib.blake2b(array.tobytes()).digest()
    return item


def _describe_jaxpr(jaxpr: Jaxpr) -> Hashable:
    numbers = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def refer(atom: Any) -> Hashable:
        return (_describe(atom.val), atom.aval) if isinstance(atom, Literal) else numbers[atom]

    lines: list[Hashable] = [tuple(var.aval for var in numbers)]
    for equation in jaxpr.eqns:
        custom = _has_custom_derivative(equation)
        settings = tuple(
            (name, _describe(value), _describe(getattr(value, "consts", None)))
            for name, value in equation.params.items()
            if not custom or name == "call_jaxpr"
        )
        lines.append((equation.primitive, tuple(map(refer, equation.invars)), settings))
        numbers.update({var: len(numbers) + i for i, var in enumerate(equation.outvars)})
    return (*lines, tuple(map(refer, jaxpr.outvars)))


def _has_custom_derivative(equation: Any) -> bool:
    return equation.primitive.name.startswith(("custom_jvp", "custom_vjp"))


def _describe_own_derivatives(traced: ClosedJaxpr) -> Hashable:
    """The gradient's operations, where a user's derivative rule hides them from the jaxpr."""
    sources = (
        equation.params["call_jaxpr"].jaxpr.debug_info.func_src_info.replace("\\", "/")
        for equation in equations(traced.jaxpr)
        if _has_custom_derivative(equation)
    )
    if all(any(package in source for package in _FIXED_PACKAGES) for source in sources):
        return None

    def pull_back(constants: list[Any], *inputs: Any) -> Any:
        def floats(*inputs: Any) -> list[Any]:
            outputs = jax.core.eval_jaxpr(traced.jaxpr, constants, *inputs)
            return [out for out in outputs if np.issubdtype(jax.typeof(out).dtype, np.floating)]

        outputs, backward = jax.vjp(floats, *inputs)
        return backward(outputs)

    gradient = jax.make_jaxpr(pull_back)(list(traced.consts), *traced.in_avals)
    return _describe(gradient), _describe(gradient.consts)
