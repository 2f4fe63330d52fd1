"""Make a GPU's results the same on every run.

A GPU does a scatter-add, such as the gradient of `a[group]`, by atomic additions in no fixed order.
XLA's own remedy sorts every update, for every chain, at every step. So a program is traced once
more, after all its derivatives and batching, and each scatter-add becomes a sum by key. The keys
are sorted once for all the chains, and outside any loop that does not change them. That is done on
the device, from the program's arguments, so other data cannot meet a stale order.

XLA's option then covers whatever is left, and stops it choosing among kernels by timing them.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from probjax.runtime.scatters import has_one_index_a_batch, shape_of, unordered_scatter
from probjax.runtime.segments import Segments

FIXED_ORDER = "xla_gpu_exclude_nondeterministic_ops"

# The parameter that holds a call's function. Derivatives have been taken, so rules may be dropped.
_CALLS = {
    "jit": "jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}

Result = TypeVar("Result")
Path = tuple[int, ...]  # The number of an equation, then of a function in it, and so on inwards.
Sorted = dict[Path, Segments]
Known = Array | None  # A value, if it can be had before the program's loops start.
Traced = Jaxpr | ClosedJaxpr
Function = Callable[..., list[Array]]


def gpu_options() -> dict[str, bool]:
    """The compiler's options. `XLA_FLAGS` may turn this one off, and with it `in_fixed_order`."""
    flags = os.environ.get("XLA_FLAGS", "").lower().split()
    is_off = not {f"--{FIXED_ORDER}=false", f"--{FIXED_ORDER}=0"}.isdisjoint(flags)
    return {} if is_off else {FIXED_ORDER: True}


def in_fixed_order(function: Callable[..., Result], *args: Array, is_spread: bool) -> Result:
    """`function(*args)`, with sums by key for its scatter-adds. It is not to be differentiated.

    Args:
        function: Of arrays.
        args: Those arrays.
        is_spread: Whether the compiler shares the program among devices. To sort rows that are
            shared out would gather them, so only the insides of a `shard_map` then change.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    outputs = _run(traced, args, None) if is_spread else _sort_and_run(traced, args)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _sort_and_run(function: Traced, args: Sequence[Array]) -> list[Array]:
    found: Sorted = {}
    if _has_scatters(function):
        _sort_early(function, args, found, ())
    return _run(function, args, found)


def _sort_early(function: Traced, args: Sequence[Known], found: Sorted, path: Path) -> list[Known]:
    """Work out the integers that need no loop, and add the scatters that they index to `found`."""
    values = _Values(function, args)
    for number, equation in enumerate(values.jaxpr.eqns):
        inputs = values.read(equation.invars)
        outputs: list[Known] = [None] * len(equation.outvars)
        name = equation.primitive.name
        if scatter := unordered_scatter(equation):
            if inputs[1] is not None and not has_one_index_a_batch(equation):
                found[*path, number] = scatter.segments(jnp.asarray(inputs[1]))
        elif _gives_indices(equation) and all(value is not None for value in inputs):
            outputs = list(_bind(equation, inputs))
        elif name in _CALLS:
            inner = equation.params[_CALLS[name]]
            outputs = _sort_early(inner, inputs, found, (*path, number, 0))
        elif name in _CONTROLS and any(map(_has_scatters, _functions(equation))):
            for place, inner in enumerate(_functions(equation)):
                fixed = _fixed_inputs(equation, place, inputs)
                changing = [None] * (len(_opened(inner).invars) - len(fixed))
                _sort_early(inner, [*fixed, *changing], found, (*path, number, place))
        values.write(equation.outvars, outputs)
    return values.read(values.jaxpr.outvars)


def _run(
    function: Traced, args: Sequence[Array], found: Sorted | None, path: Path = ()
) -> list[Array]:
    """Its outputs. Where `found` is None, scatter-adds stay as they are."""
    values = _Values(function, args)
    for number, equation in enumerate(values.jaxpr.eqns):
        outputs = _apply(equation, values.read(equation.invars), found, (*path, number))
        values.write(equation.outvars, outputs)
    return values.read(values.jaxpr.outvars)


def _apply(
    equation: JaxprEqn, inputs: Sequence[Array], found: Sorted | None, path: Path
) -> list[Array]:
    name = equation.primitive.name
    if has_one_index_a_batch(equation):
        return _bind(equation, inputs, unique_indices=True)
    if found is not None and (scatter := unordered_scatter(equation)):
        operand, indices, updates = map(jnp.asarray, inputs)
        return [scatter.apply(operand, found.get(path) or scatter.segments(indices), updates)]
    if not any(map(_has_scatters, _functions(equation))):
        return _bind(equation, inputs)
    if name == "shard_map":
        return _shard_map(equation, inputs)

    def again(place: int, inner: Traced) -> Function:
        return lambda *args: _run(inner, args, found, (*path, place))

    functions = [again(place, inner) for place, inner in enumerate(_functions(equation))]
    if equation.params.get("differentiated") and equation.params.get("prevent_cse"):
        inputs = lax.optimization_barrier(inputs)  # Or XLA would undo a `jax.checkpoint`.
    if name in _CALLS:
        return functions[0](*inputs)
    return _CONTROLS[name](equation, functions, inputs)


def _scan(equation: JaxprEqn, body: Sequence[Function], inputs: Sequence[Array]) -> list[Array]:
    fixed, whole = _scan_parts(equation)

    def turn(carry: list[Array], entries: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body[0](*inputs[:fixed], *carry, *entries)
        return results[: len(carry)], results[len(carry) :]

    settings = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(turn, list(inputs[fixed:whole]), list(inputs[whole:]), **settings)
    return [*last, *stacked]


def _while(equation: JaxprEqn, parts: Sequence[Function], inputs: Sequence[Array]) -> list[Array]:
    for_test, for_body = (_fixed_inputs(equation, place, inputs) for place in range(2))
    first = list(inputs[len(for_test) + len(for_body) :])

    def goes_on(carry: list[Array]) -> Array:
        return jnp.asarray(parts[0](*for_test, *carry)[0])

    def turn(carry: list[Array]) -> list[Array]:
        after = parts[1](*for_body, *carry)
        if not shape_of(_opened(equation.params["cond_jaxpr"]).outvars[0]):
            return after
        # Under `vmap` the test has the leading axes of every carry, and each stops by itself.
        test = goes_on(carry)
        masks = (lax.expand_dims(test, range(test.ndim, jnp.ndim(x))) for x in carry)
        return list(map(jnp.where, masks, after, carry))

    return lax.while_loop(lambda carry: goes_on(carry).any(), turn, first)


def _cond(equation: JaxprEqn, branches: Sequence[Function], inputs: Sequence[Array]) -> list[Array]:
    if not (platforms := equation.params.get("branches_platforms")):
        return lax.switch(inputs[0], branches, *inputs[1:])
    pairs = zip(platforms, branches, strict=True)
    by_name = {name: branch for names, branch in pairs for name in names or ["default"]}
    return lax.platform_dependent(*inputs[1:], **by_name)


_CONTROLS = {"scan": _scan, "while": _while, "cond": _cond}


def _shard_map(equation: JaxprEqn, inputs: Sequence[Array]) -> list[Array]:
    """Inside it each device has arrays of its own."""
    if equation.params["check_vma"]:
        return _bind(equation, inputs)

    def on_one_device(*args: Array) -> tuple[Array, ...]:
        return tuple(_sort_and_run(equation.params["jaxpr"], args))

    names = ("mesh", "in_specs", "out_specs", "check_vma")
    return list(jax.shard_map(on_one_device, **{n: equation.params[n] for n in names})(*inputs))


def _functions(equation: JaxprEqn) -> Sequence[Traced]:
    """Those inside it that can be traced again."""
    name, params = equation.primitive.name, equation.params
    if name == "cond":
        return params["branches"]
    if name == "while":
        return params["cond_jaxpr"], params["body_jaxpr"]
    key = "jaxpr" if name in ("scan", "shard_map") else _CALLS.get(name)
    return (params[key],) if key else ()


def _fixed_inputs(equation: JaxprEqn, place: int, inputs: Sequence[Result]) -> Sequence[Result]:
    """The first inputs of one of the functions of a loop or a branch: those that never change."""
    if equation.primitive.name == "cond":
        return inputs[1:]
    if equation.primitive.name == "scan":
        return inputs[: _scan_parts(equation)[0]]
    for_test = equation.params["cond_nconsts"]
    return inputs[for_test:][: equation.params["body_nconsts"]] if place else inputs[:for_test]


def _scan_parts(equation: JaxprEqn) -> tuple[int, int]:
    """Where a scan's constants end among its inputs, and where its carries do."""
    body = _opened(equation.params["jaxpr"])

    def unscanned(outer: Sequence[Var | Literal], inner: Sequence[Var | Literal]) -> int:
        return sum(shape_of(a) == shape_of(b) for a, b in zip(outer, inner, strict=True))

    whole = unscanned(equation.invars, body.invars)
    return whole - unscanned(equation.outvars, body.outvars), whole


def _has_scatters(function: Traced) -> bool:
    return any(
        equation.primitive.name.startswith("scatter")
        or any(map(_has_scatters, _functions(equation)))
        for equation in _opened(function).eqns
    )


def _gives_indices(equation: JaxprEqn) -> bool:
    """Whether it makes only integers and truth values, with no loop and no side effect."""
    kinds = {getattr(getattr(var.aval, "dtype", None), "kind", "") for var in equation.outvars}
    is_plain = next(jaxprs_in_params(equation.params), None) is None
    return is_plain and kinds <= set("biu") and not equation.effects


def _bind(equation: JaxprEqn, inputs: Sequence[Known], **changes: bool) -> list[Array]:
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*inputs, **primitive.get_bind_params(equation.params | changes))
    return result if primitive.multiple_results else [result]


def _opened(function: Traced) -> Jaxpr:
    """A jaxpr, whether or not it is a closed one."""
    return function if isinstance(function, Jaxpr) else function.jaxpr


class _Values:
    """Those of a function's variables."""

    def __init__(self, function: Traced, args: Sequence[Known]) -> None:
        self.jaxpr = _opened(function)
        self._values = dict(zip(self.jaxpr.invars, args, strict=True))
        self.write(self.jaxpr.constvars, getattr(function, "consts", ()))

    def read(self, atoms: Sequence[Var | Literal]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else self._values[atom] for atom in atoms]

    def write(self, variables: Sequence[Var], values: Sequence[Known]) -> None:
        self._values.update(zip(variables, values, strict=True))
