"""A jaxpr as a flat list of steps, in which every value has a numbered slot."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, jaxprs_in_params

Slot = int
Shape = tuple[int, ...]
Mark = TypeVar("Mark")

# Calls with derivative rules of their own stay whole, so that a rewrite keeps the rules.
CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")
LOOPS = ("scan", "while")

_TAG = "name"  # The primitive of `checkpoint_name`: an identity that compiles to nothing.
_WRAPPED = "call_hi_primitive"
_INLINED = ("jit", "checkpoint", "remat2")
_BODIES = {
    "custom_jvp_call": ("call_jaxpr",),
    "custom_vjp_call": ("call_jaxpr",),
    "scan": ("jaxpr",),
    "while": ("cond_jaxpr", "body_jaxpr"),
}
_ROUNDING = ("floor", "ceil", "round", "sign")


def tag(value: Array, label: str) -> Array:
    """The same value in a slot of its own, in which a `Run` can put another."""
    return checkpoint_name(value, label)


class Body(NamedTuple):
    """The function inside a loop, a branch or a custom call."""

    inputs: list[Slot]
    outputs: list[Slot]
    steps: list["Step"]


@dataclass(frozen=True, eq=False)
class Step:
    """One operation, with the slots that it reads and writes."""

    primitive: Primitive
    params: Mapping[str, Any]
    inputs: list[Slot]
    outputs: list[Slot]
    bodies: tuple[Body, ...]

    @property
    def name(self) -> str:
        if self.primitive.name == _WRAPPED:
            return type(self.operation).__name__.lower()
        return self.primitive.name

    @property
    def operation(self) -> Any:
        """The object that stands for it, where JAX wraps one in a generic primitive."""
        [operation] = self.params.values()
        return operation

    def nested(self) -> Iterator["Step"]:
        """This step, and all those inside it."""
        yield self
        for body in self.bodies:
            for step in body.steps:
                yield from step.nested()


class Flow:
    """The steps of a jaxpr. It holds no data, so it serves every program with this code.

    `inputs`, `constants` and `outputs` are the jaxpr's own. `literals` has the value of each slot
    that is part of the code.
    """

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.shapes: list[Shape] = []
        self.dtypes: list[np.dtype] = []
        self.literals: dict[Slot, np.ndarray] = {}
        self.steps: list[Step] = []
        self.inputs = [self._new_slot(var) for var in jaxpr.invars]
        self.constants = [self._new_slot(var) for var in jaxpr.constvars]
        self.outputs = self._flatten(jaxpr, self.constants, self.inputs, self.steps)

    @functools.cached_property
    def makers(self) -> dict[Slot, Step]:
        """The step that writes each slot, inside bodies too."""
        steps = (inner for step in self.steps for inner in step.nested())
        return {slot: step for step in steps for slot in step.outputs}

    def sources(
        self, marks: Mapping[Slot, Mark], smooth: bool = False
    ) -> dict[Slot, frozenset[Mark]]:
        """For each slot, the nearest marks upstream of it. A mark hides those behind it.

        With `smooth`, marks pass only where a gradient would.
        """
        found = dict.fromkeys(range(len(self.shapes)), frozenset[Mark]())
        found |= {slot: frozenset([mark]) for slot, mark in marks.items()}
        for step in self.steps:
            if smooth and self._is_stepwise(step):
                continue
            upstream = frozenset[Mark]().union(*(found[slot] for slot in step.inputs))
            found.update((slot, upstream) for slot in step.outputs if slot not in marks)
        return found

    def downstream(self, slots: Iterable[Slot]) -> frozenset[Slot]:
        """These slots, and all that depend on them."""
        found = set(slots)
        for step in self.steps:
            if not found.isdisjoint(step.inputs):
                found.update(step.outputs)
        return frozenset(found)

    def upstream(self, slots: Iterable[Slot]) -> frozenset[Slot]:
        """These slots, and all that they depend on."""
        found = set(slots)
        for step in reversed(self.steps):
            if not found.isdisjoint(step.outputs):
                found.update(step.inputs)
        return frozenset(found)

    def arithmetic(self, slots: frozenset[Slot]) -> Iterator[Step]:
        """The steps that do the work of writing these slots. A loop counts as one."""
        pending = [step for step in self.steps if not slots.isdisjoint(step.outputs)]
        for step in pending:
            if step.name in CUSTOM_CALLS:
                pending.extend(step.bodies[0].steps)
            elif step.name != _TAG:
                yield step

    def size(self, slot: Slot) -> int:
        return math.prod(self.shapes[slot])

    def _is_stepwise(self, step: Step) -> bool:
        """Whether it only compares or rounds."""
        kinds = {getattr(self.dtypes[slot], "kind", "") for slot in step.outputs}
        return step.name in _ROUNDING or kinds <= set("biu")

    def _new_slot(self, atom: Any) -> Slot:
        # A token, which orders effects, has neither a shape nor a type.
        self.shapes.append(getattr(atom.aval, "shape", ()))
        self.dtypes.append(getattr(atom.aval, "dtype", np.dtype(object)))
        return len(self.shapes) - 1

    def _new_literal(self, atom: Any, value: Any) -> Slot:
        slot = self._new_slot(atom)
        is_plain = isinstance(self.dtypes[slot], np.dtype)  # A random key is not.
        self.literals[slot] = np.array(value, self.dtypes[slot]) if is_plain else value
        return slot

    def _flatten(
        self, jaxpr: Jaxpr, constants: Sequence[Slot], inputs: Sequence[Slot], steps: list[Step]
    ) -> list[Slot]:
        """Add a jaxpr's operations to `steps`, and return the slots of its results."""
        slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(atom: Any) -> Slot:
            return self._new_literal(atom, atom.val) if isinstance(atom, Literal) else slots[atom]

        for equation in jaxpr.eqns:
            reads = [read(atom) for atom in equation.invars]
            if equation.primitive.name in _INLINED:
                writes = self._flatten_inner(equation.params["jaxpr"], reads, steps)
            else:
                bodies = tuple(map(self._body, _inner_functions(equation)))
                writes = [self._new_slot(var) for var in equation.outvars]
                steps.append(Step(equation.primitive, equation.params, reads, writes, bodies))
            slots.update(zip(equation.outvars, writes, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _flatten_inner(self, inner: Any, inputs: Sequence[Slot], steps: list[Step]) -> list[Slot]:
        jaxpr, values = open_up(inner)
        constants = list(map(self._new_literal, jaxpr.constvars, values))
        return self._flatten(jaxpr, constants, inputs, steps)

    def _body(self, inner: Any) -> Body:
        inputs = [self._new_slot(var) for var in open_up(inner)[0].invars]
        steps: list[Step] = []
        return Body(inputs, self._flatten_inner(inner, inputs, steps), steps)


def open_up(function: Any) -> tuple[Jaxpr, Sequence[Any]]:
    """A jaxpr and its constants, whether or not it is a closed one."""
    return getattr(function, "jaxpr", function), getattr(function, "consts", ())


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation, those inside calls and loops included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def _inner_functions(equation: JaxprEqn) -> Sequence[Any]:
    if equation.primitive.name == "cond":
        return equation.params["branches"]
    return [equation.params[key] for key in _BODIES.get(equation.primitive.name, ())]
