"""`Program`: a traced function that equals any other that computes the same thing.

A cache keyed by a Python function goes stale when a global or a closed-over array changes. So a
user's function is traced afresh for every job. Its arrays become run-time arguments, and what is
left, the list of operations, is the key under which compiled code is found.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr
from jax.tree_util import PyTreeDef

from probjax.program import digest
from probjax.program.flow import Flow, Mark, Shape, Slot, equations
from probjax.program.freezing import with_own_constants
from probjax.program.offsets import has_offsets, run_with_offsets
from probjax.program.running import Run, apply
from probjax.runtime.compiling import Operation
from probjax.runtime.devices import Padded, Shareable

# JAX keys its own cache of traces by this value, so a new one makes it trace everything again.
_TRACE_NUMBER = jax.make_user_context(None)
_trace_numbers = itertools.count()


class Code:
    """A jaxpr without its constants. `rules` describes any custom derivatives of the user's."""

    def __init__(self, jaxpr: Jaxpr, outputs: PyTreeDef, key: Hashable, rules: Hashable) -> None:
        self.jaxpr = jaxpr
        self.outputs = outputs
        self.rules = rules
        self.key = (key, outputs, rules)
        self._varying: dict[int, frozenset[Slot]] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.key == other.key

    def __hash__(self) -> int:
        return len(self.jaxpr.eqns)

    @functools.cached_property
    def flow(self) -> Flow:
        return Flow(self.jaxpr)

    @functools.cached_property
    def output_slots(self) -> Any:
        return jax.tree.unflatten(self.outputs, self.flow.outputs)

    def varying(self, bound: int) -> frozenset[Slot]:
        """The slots that depend on the arguments after the first `bound`."""
        if bound not in self._varying:
            self._varying[bound] = self.flow.downstream(self.flow.inputs[bound:])
        return self._varying[bound]


class Program(Shareable):
    """A traced function with its constants and some leading arguments, which are `bound`.

    It is a pytree whose leaves are those arrays: pass it *into* compiled code. The other
    arguments are *free*. Its code is analysed once, however often the program is copied.
    """

    def __init__(self, code: Code, constants: Sequence[Any], bound: Sequence[Any]) -> None:
        self.code = code
        self.constants = list(constants)
        self.bound = list(bound)

    def __call__(self, *args: Any) -> Any:
        whole = self.whole()
        run = run_with_offsets if has_offsets(self.code.jaxpr) else jax.core.eval_jaxpr
        outputs = run(self.code.jaxpr, whole.constants, *whole.bound, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.code.outputs, outputs)

    def whole(self) -> "Program":
        """The same, without the rows that only pad its arrays out among devices."""
        return Program(
            self.code, list(map(_unpadded, self.constants)), list(map(_unpadded, self.bound))
        )

    def with_bound(self, bound: Sequence[Any]) -> "Program":
        """The same function, with other values for its leading arguments, or for more of them."""
        return Program(self.code, self.constants, bound)

    def only(self, pick: Callable[[Any], Any]) -> "Program":
        """The function that returns just the parts that `pick` takes from this one's result.

        XLA would drop the rest too, but only after JAX had spent its time differentiating them.
        """
        jaxpr = self.code.jaxpr
        picked = pick(jax.tree.unflatten(self.code.outputs, jaxpr.outvars))
        outputs, structure = jax.tree.flatten(picked)
        needed = set(map(id, outputs))
        kept = []
        for equation in reversed(jaxpr.eqns):
            if equation.effects or not needed.isdisjoint(map(id, equation.outvars)):
                needed.update(map(id, equation.invars))
                kept.append(equation)
        pruned = jaxpr.replace(eqns=kept[::-1], outvars=outputs)
        return Program(Code(pruned, structure, object(), None), self.constants, self.bound)

    @property
    def digest(self) -> str:
        """Text that changes with the operations, inner constants and custom derivatives."""
        return digest.digest_of(self.code.key)

    def computes_the_same_as(self, other: "Program") -> bool:
        """Whether the two have the same operations and hold the same arrays."""
        arrays = digest.describe([self.constants, self.bound])
        others = digest.describe([other.constants, other.bound])
        return self.digest == other.digest and arrays == others

    @property
    def flow(self) -> Flow:
        return self.code.flow

    @property
    def outputs(self) -> Any:
        """The function's result, with a slot in place of each array."""
        return self.code.output_slots

    @property
    def bound_slots(self) -> list[Slot]:
        return self.flow.inputs[: len(self.bound)]

    @property
    def free_slots(self) -> list[Slot]:
        return self.flow.inputs[len(self.bound) :]

    @property
    def varying(self) -> frozenset[Slot]:
        """The slots that depend on the free arguments."""
        return self.code.varying(len(self.bound))

    @property
    def known(self) -> dict[Slot, Any]:
        """The value of each slot that no step writes, the free arguments apart."""
        slots = [*self.flow.constants, *self.bound_slots]
        return self.flow.literals | dict(zip(slots, [*self.constants, *self.bound], strict=True))

    def shape(self, slot: Slot) -> Shape:
        return self.flow.shapes[slot]

    def sources(
        self, marks: Mapping[Slot, Mark], smooth: bool = False
    ) -> dict[Slot, frozenset[Mark]]:
        """See `Flow.sources`."""
        return self.flow.sources(marks, smooth)

    @property
    def largest_array(self) -> int:
        """The size of the largest value that depends on the free arguments."""
        steps = self.flow.arithmetic(self.varying)
        return max((self.flow.size(slot) for step in steps for slot in step.outputs), default=1)

    @property
    def largest_in_loops(self) -> int:
        """The size of the largest value inside a loop or a branch."""
        bodies = (body for step in self.flow.steps for body in step.bodies)
        steps = (inner for body in bodies for step in body.steps for inner in step.nested())
        return max((self.flow.size(slot) for step in steps for slot in step.outputs), default=1)

    @property
    def work(self) -> int:
        """About how many numbers it reads to follow a change in the free arguments."""
        steps = self.flow.arithmetic(self.varying)
        return sum(self.flow.size(slot) for step in steps for slot in step.inputs)

    def operations(self) -> list[Operation]:
        """Every primitive that it calls, those inside loops included."""
        return [
            Operation(eq.primitive.name, [getattr(var.aval, "size", 0) for var in eq.invars])
            for eq in equations(self.code.jaxpr)
        ]

    def evaluate(self, slots: Any, *args: Any, known: Mapping[Slot, Any] | None = None) -> Any:
        """The values of a pytree of slots, in NumPy. Only what they need is computed.

        `args` are the free arguments, which may be left out if the slots do not depend on them.
        `known` has values for any further slots.
        """
        free = dict(zip(self.free_slots, jax.tree.leaves(args), strict=False))
        values = self.known | free | dict(known or {})
        run = Run(self.flow, values, functools.partial(apply, self.flow))
        return jax.tree.map(np.asarray, run.read(slots))


def trace(
    function: Callable[..., Any], *args: Any, bound: int = 0, of: Program | None = None
) -> Program:
    """Trace `function(*args)`.

    Args:
        function: Any JAX function of pytrees.
        args: Its arguments. Free ones may be `jax.ShapeDtypeStruct`s.
        bound: How many of them stay with the result.
        of: The program whose steps the function reruns, if it calls no code of the user's.
    """

    def attempt() -> Any:
        # A new lambda each time, or JAX would reuse an earlier trace of the same function.
        return jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*args)

    traced, outputs = attempt()
    if of is None and digest.may_be_stale(traced.jaxpr):
        with _TRACE_NUMBER(next(_trace_numbers)):
            traced, outputs = attempt()
    rules = digest.describe_rules(traced) if of is None else of.code.rules
    key = digest.describe_operations(traced.jaxpr)
    jaxpr = with_own_constants(traced.jaxpr) if of is None else traced.jaxpr
    code = Code(jaxpr, jax.tree.structure(outputs), key, rules)
    constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]
    return Program(code, constants, jax.tree.leaves(args[:bound]))


def on_host(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` for a small JAX function that runs only once."""
    program = trace(function, *args, bound=len(args))
    return program.evaluate(program.outputs)


def _unpadded(value: Any) -> Any:
    return value.array[: value.rows] if isinstance(value, Padded) else value
