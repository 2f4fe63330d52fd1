"""Follow data through NumPy, which JAX's own tracers refuse to enter.

A `Followed` array computes in NumPy and remembers how it was made. To JAX it is a tracer of some
outer trace, so it ends up, as itself, among the constants of the jaxpr. The compiled program takes
its value. To read the program, `Lifter` puts the NumPy calls back in front of it, as their
`jax.numpy` equivalents where there are any.

Values that leave for plain NumPy or Python (`np.asarray`, `float`, pandas) cannot be followed any
further. They are recorded as having *escaped*.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.program.host import HostFunction, call_on_host

Function = Callable[..., Any]

_OUTER_TRACE = jax.core.Trace()
_MOST_CALLS = 2000  # More than these are a Python loop over rows, which is not worth following.
_READ_NO_ENTRIES = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)
_METHODS = """all any argmax argmin argpartition argsort astype choose clip compress conj conjugate
copy cumprod cumsum diagonal dot flatten max mean min nonzero prod ravel repeat reshape round
searchsorted sort squeeze std sum swapaxes take trace transpose var"""


class CannotFollow(TypeError):
    """The function needs plain NumPy arrays."""


@dataclass(eq=False)
class Trail:
    """What the arrays of one run share: those that have escaped, and a count of the calls."""

    escaped: dict[int, "Followed"] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def forget(self) -> None:
        """Start again, for another run with the same arguments."""
        self.escaped.clear()
        self.numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Call:
    """A NumPy call. `host` and `equivalent` take the `inputs`, and return lists like `results`."""

    number: int
    host: HostFunction
    equivalent: Function | None
    inputs: Sequence["Followed"]
    results: Sequence[np.ndarray]


class Followed(jax.core.Tracer):
    """A NumPy array that is an argument, or else the result `place` of a `call`."""

    __slots__ = ("call", "place", "trail", "value")

    def __init__(self, value: Any, trail: Trail, call: Call | None = None, place: int = 0) -> None:
        self.value = np.asarray(value).view()
        self.value.flags.writeable = False
        self.trail = trail
        self.call = call
        self.place = place
        super().__init__(_OUTER_TRACE, jax.typeof(self.value))

    def escape(self) -> Any:
        """The plain value."""
        self.trail.escaped[id(self)] = self
        return self.value if self.value.ndim else self.value[()]

    def to_concrete_value(self) -> "Followed":
        # JAX often asks just to know. Where it wants the entries it converts this, and they escape.
        return self

    def __array__(
        self, dtype: Any = None, context: None = None, copy: bool | None = None
    ) -> np.ndarray:
        return np.array(self.escape(), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        plain = method == "__call__"
        equivalent = getattr(jnp, ufunc.__name__, None) if plain else None
        elementwise = plain and ufunc.signature is None
        function = getattr(ufunc, method)
        return follow(ufunc.__name__, function, equivalent, args, options, elementwise)

    def __array_function__(self, function: Function, types: Any, args: Any, options: Any) -> Any:
        if function in _READ_NO_ENTRIES:
            return function(*jax.tree.map(value_of, args), **options)
        module = {"numpy": jnp, "numpy.linalg": jnp.linalg}.get(function.__module__)
        equivalent = getattr(module, function.__name__, None)
        return follow(function.__name__, function, equivalent, args, options)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise CannotFollow("An array is changed in place.")

    def __iter__(self) -> Iterator[Any]:
        if self.ndim > 1 and len(self) < _MOST_CALLS:  # As in `a, b = X.T`.
            return (self[i] for i in range(len(self)))
        return iter(self.escape())

    def __contains__(self, item: Any) -> bool:
        return item in self.escape()

    def __repr__(self) -> str:
        return repr(self.value)


def follow(
    name: str,
    function: Function,
    equivalent: Function | None,
    args: Sequence[Any],
    options: Mapping[str, Any],
    elementwise: bool = False,
) -> Any:
    """`function(*args, **options)` in NumPy, for arguments of which some are `Followed`.

    Args:
        name: For messages.
        function: Of NumPy arrays.
        equivalent: The same in JAX, if there is one.
        args: A pytree, as is `options`.
        options: The keywords.
        elementwise: Whether `function` broadcasts its arguments and treats each entry on its own.
    """
    leaves, structure = jax.tree.flatten((tuple(args), dict(options)))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Followed)]
    inputs = [leaves[i] for i in places]
    if options.get("out") is not None:
        raise CannotFollow("An array is changed in place.")
    if not inputs:
        raise CannotFollow(f"An argument of {name} is hidden in another object.")

    # The call may be repeated later, and must not see a global array that has changed since.
    leaves = [leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]

    def run(function: Function, *arrays: Any) -> Any:
        replaced = dict(enumerate(leaves)) | dict(zip(places, arrays, strict=True))
        args, options = jax.tree.unflatten(structure, list(replaced.values()))
        return function(*args, **options)

    result = run(function, *(x.value for x in inputs))
    if result is None:  # As from `np.copyto`, or `np.add.at`.
        raise CannotFollow("An array is changed in place.")
    parts, shape = jax.tree.flatten(result)
    if not parts or not all(map(_is_numbers, parts)):
        for x in inputs:
            x.escape()
        return result
    trail = inputs[0].trail
    if (number := next(trail.numbers)) > _MOST_CALLS:
        raise CannotFollow("There are too many NumPy calls.")

    def flat(function: Function) -> Function:
        return lambda *arrays: jax.tree.leaves(run(function, *arrays))

    # An array that is not followed is no input of the step, so its axes could not be lined up.
    others = any(leaf.ndim for leaf in leaves if isinstance(leaf, np.ndarray))
    host = HostFunction(name, flat(function), elementwise and not others)
    results = [np.asarray(part) for part in parts]
    call = Call(number, host, equivalent and flat(equivalent), inputs, results)
    return jax.tree.unflatten(shape, [Followed(x, trail, call, i) for i, x in enumerate(results)])


def value_of(x: Any) -> Any:
    """The NumPy value of a `Followed` array, without its escaping; anything else as it is."""
    return x.value if isinstance(x, Followed) else x


class Lifter:
    """Makes `Followed` arrays part of the current trace, given tracers for the `arguments`."""

    def __init__(self, arguments: Sequence[Any], tracers: Sequence[Array]) -> None:
        self._arguments = {id(x): tracer for x, tracer in zip(arguments, tracers, strict=True)}
        self._results: dict[Call, Sequence[Array]] = {}

    def __call__(self, x: Any) -> Any:
        if not isinstance(x, Followed):
            return x
        if x.call is None:
            return self._arguments.get(id(x), x.value)
        for call in sorted(self._pending(x.call), key=lambda call: call.number):
            self._results[call] = _trace_call(call, [jnp.asarray(self(x)) for x in call.inputs])
        return self._results[x.call][x.place]

    def _pending(self, last: Call) -> set[Call]:
        found: set[Call] = set()
        stack = [last]
        while stack:
            if (call := stack.pop()) not in found and call not in self._results:
                found.add(call)
                stack.extend(x.call for x in call.inputs if x.call is not None)
        return found


def _trace_call(call: Call, inputs: Sequence[Array]) -> Sequence[Array]:
    shapes = [result.shape for result in call.results]
    try:
        results = call.equivalent(*inputs) if call.equivalent else []
    except Exception:  # JAX refuses, in many ways, a call whose result's shape needs the values.
        results = []
    if [np.shape(result) for result in results] != shapes:
        return call_on_host(call.host, inputs, call.results)
    dtypes = (jax.typeof(result).dtype for result in call.results)
    return [jnp.asarray(result, dtype) for result, dtype in zip(results, dtypes, strict=True)]


def _is_numbers(x: Any) -> bool:
    return (type(x) is np.ndarray or isinstance(x, np.generic)) and x.dtype.kind in "biuf"


def _meets_jax(operands: Sequence[Any]) -> bool:
    """Whether any operand is not NumPy's, such as a parameter."""
    leaves = jax.tree.leaves(operands)
    return any(isinstance(x, jax.Array) and not isinstance(x, Followed) for x in leaves)


def _operator(name: str, function: Function, reflected: bool = False) -> Function:
    def method(self: Followed, *others: Any) -> Any:
        if _meets_jax(others):
            return getattr(jax.core.Tracer, name)(self, *others)
        foreign = (type(x) for x in others if not isinstance(x, Followed))
        if name != "__getitem__" and any(hasattr(kind, "__jax_array__") for kind in foreign):
            return NotImplemented  # A table or labels, which have operators of their own.
        operands = (*others, self) if reflected else (self, *others)
        return follow(name.strip("_"), function, function, operands, {})

    return method


def _method(name: str) -> Function:
    def call(array: Any, *args: Any, **options: Any) -> Any:
        return getattr(array, name)(*args, **options)

    def method(self: Followed, *args: Any, **options: Any) -> Any:
        if _meets_jax([args, options]):
            return getattr(jax.core.Tracer, name)(self, *args, **options)
        return follow(name, call, call, (self, *args), options)

    return method


def _attribute(name: str) -> property:
    return property(lambda self: follow(name, getattr, getattr, (self, name), {}))


def _in_place(name: str) -> Function:
    def method(self: Followed, other: Any) -> Any:
        if not _meets_jax([other]):  # Other names for the array would have to see the change.
            raise CannotFollow("An array is changed in place.")
        return getattr(self, name)(other)

    return method


def _conversion(name: str) -> Function:
    return lambda self, *args: getattr(self.escape(), name)(*args)


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    setattr(Followed, f"__{_name}__", _operator(f"__{_name}__", _function))
    setattr(Followed, f"__r{_name}__", _operator(f"__r{_name}__", _function, reflected=True))
    setattr(Followed, f"__i{_name}__", _in_place(f"__{_name}__"))
for _name in "lt le gt ge eq ne neg pos abs invert getitem".split():  # noqa: SIM905
    setattr(Followed, f"__{_name}__", _operator(f"__{_name}__", getattr(operator, f"__{_name}__")))
for _name in "bool int float index round format hash".split():  # noqa: SIM905
    setattr(Followed, f"__{_name}__", _conversion(f"__{_name}__"))
for _name in _METHODS.split():
    setattr(Followed, _name, _method(_name))
for _name in ("T", "mT", "real", "imag"):
    setattr(Followed, _name, _attribute(_name))
for _name in ("item", "tolist", "tobytes"):
    setattr(Followed, _name, _conversion(_name))
