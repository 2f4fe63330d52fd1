"""Read a traced function without compiling it: what depends on what, and what it comes to.

Checks and starting points need a few small values once. NumPy has them in microseconds, where
JAX would compile each operation first.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from probjax.runtime.staging import Staged, stage

Slot = int


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, np.shape(x), strict=True))
    return np.broadcast_to(np.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs, **_: function(*inputs)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *, axes, **_: function(x, axis=tuple(axes))


_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(np, name)) for name in ("abs", "add", "exp", "floor", "log", "sqrt")},
    "sub": _plain(np.subtract),
    "mul": _plain(np.multiply),
    "div": _plain(np.divide),  # The cast to an integer result truncates, as XLA does.
    "neg": _plain(np.negative),
    "max": _plain(np.maximum),
    "min": _plain(np.minimum),
    "eq": _plain(np.equal),
    "ne": _plain(np.not_equal),
    "lt": _plain(np.less),
    "le": _plain(np.less_equal),
    "gt": _plain(np.greater),
    "ge": _plain(np.greater_equal),
    "and": _plain(np.bitwise_and),
    "or": _plain(np.bitwise_or),
    "not": _plain(np.invert),
    "is_finite": _plain(np.isfinite),
    "convert_element_type": _plain(np.asarray),
    "stop_gradient": _plain(np.asarray),
    "select_n": _plain(lambda which, *cases: np.choose(which.astype(int), cases)),
    "reduce_sum": _reduction(np.sum),
    "reduce_and": _reduction(np.all),
    "reduce_or": _reduction(np.any),
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "squeeze": lambda x, *, dimensions: np.squeeze(x, tuple(dimensions)),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "iota": lambda *, shape, dimension, **_: np.indices(shape)[dimension],
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


class Step(NamedTuple):
    """One operation, with the slots that it reads and writes."""

    equation: Any
    inputs: list[Slot]
    outputs: list[Slot]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def is_stepwise(self) -> bool:
        """Whether it only compares or rounds."""
        kinds = {getattr(var.aval.dtype, "kind", "") for var in self.equation.outvars}
        return self.name in ("floor", "ceil", "round", "sign") or kinds <= set("biu")


class Flow:
    """A staged function as a flat list of steps, in which every value has a numbered slot.

    `bound` and `free` are the slots of its arguments' leaves, and `outputs` is its result with
    a slot in place of each array.
    """

    def __init__(self, staged: Staged) -> None:
        jaxpr = staged.code.jaxpr
        self.steps: list[Step] = []
        self._known: dict[Slot, Any] = dict(enumerate(staged.bound))
        self._count = len(jaxpr.invars)
        self.bound = list(range(len(staged.bound)))
        self.free = list(range(len(staged.bound), self._count))
        outputs = self._inline(jaxpr, staged.constants, self.bound + self.free)
        self.outputs = jax.tree.unflatten(staged.code.outputs, outputs)

    def sources(
        self, marks: Mapping[Slot, str], smooth: bool = False
    ) -> dict[Slot, frozenset[str]]:
        """For each slot, the nearest marks upstream of it. A mark hides those behind it.

        With `smooth`, marks pass only where a gradient would.
        """
        found = {slot: frozenset([mark]) for slot, mark in marks.items()}
        nothing: frozenset[str] = frozenset()
        for step in self.steps:
            if smooth and step.is_stepwise:
                continue
            upstream = nothing.union(*(found.get(slot, nothing) for slot in step.inputs))
            for slot in step.outputs:
                found.setdefault(slot, upstream)
        return {slot: found.get(slot, nothing) for slot in range(self._count)}

    @functools.cached_property
    def varying(self) -> frozenset[Slot]:
        """The slots that depend on the free arguments."""
        sources = self.sources(dict.fromkeys(self.free, "free"))
        return frozenset(slot for slot, marks in sources.items() if marks)

    @property
    def largest_array(self) -> int:
        """The size of the largest value that depends on the free arguments."""
        return max(
            (var.aval.size for eq in self._varying_equations() for var in eq.outvars), default=1
        )

    @functools.cached_property
    def work(self) -> int:
        """About how many numbers it reads to follow a change in the free arguments."""
        return sum(var.aval.size for eq in self._varying_equations() for var in eq.invars)

    def _varying_equations(self) -> Iterator[Any]:
        return (s.equation for s in self.steps if not self.varying.isdisjoint(s.outputs))

    def evaluate(self, slots: Any, *args: Any) -> Any:
        """The values of a pytree of slots. Only what they need is computed.

        `args` are the free arguments, which may be left out if the slots do not depend on them.
        """
        values = self._known | dict(zip(self.free, jax.tree.leaves(args), strict=False))
        with np.errstate(all="ignore"):
            for step in reversed(list(self._steps_towards(jax.tree.leaves(slots)))):
                results = _run(step, [np.asarray(values[slot]) for slot in step.inputs])
                values.update(zip(step.outputs, results, strict=True))
        return jax.tree.map(lambda slot: np.asarray(values[slot]), slots)

    def _steps_towards(self, slots: Iterable[Slot]) -> Iterator[Step]:
        needed = set(slots)
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                yield step

    def _new_slot(self, value: Any = None) -> Slot:
        if value is not None:
            self._known[self._count] = value
        self._count += 1
        return self._count - 1

    def _inline(self, jaxpr: Any, constants: Iterable[Any], inputs: list[Slot]) -> list[Slot]:
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        slots.update(zip(jaxpr.constvars, map(self._new_slot, constants), strict=True))

        def read(atom: Any) -> Slot:
            if isinstance(atom, Literal):
                return self._new_slot(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
            return slots[atom]

        for equation in jaxpr.eqns:
            reads = [read(atom) for atom in equation.invars]
            if equation.primitive.name in _CALLS:
                inner = equation.params[_CALLS[equation.primitive.name]]
                writes = self._inline(inner.jaxpr, inner.consts, reads)
            else:
                writes = [self._new_slot() for _ in equation.outvars]
                self.steps.append(Step(equation, reads, writes))
            slots.update(zip(equation.outvars, writes, strict=True))
        return [read(atom) for atom in jaxpr.outvars]


def _run(step: Step, inputs: list[Any]) -> list[Any]:
    equation = step.equation
    if step.name in _IN_NUMPY:
        result = _IN_NUMPY[step.name](*inputs, **equation.params)
        return [np.asarray(result).astype(equation.outvars[0].aval.dtype, copy=False)]
    result = equation.primitive.bind(*inputs, **equation.params)
    return result if equation.primitive.multiple_results else [result]


def on_host(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` for a small JAX function that runs only once."""
    flow = Flow(stage(function, *args, bound=len(args)))
    return flow.evaluate(flow.outputs)
