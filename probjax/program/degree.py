"""How each value of a program depends on some unknowns: linearly, quadratically, or otherwise.

This looks at operations alone, so it takes no longer for more data. `polynomial.py` then finds
the coefficients.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probjax.program import alignment
from probjax.program.core import Program
from probjax.program.flow import Slot, Step
from probjax.program.running import carries_of

CONSTANT, LINEAR, QUADRATIC, CURVED = range(4)

MOVES = (*alignment.MOVES, "optimization_barrier")
SUMS = ("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "scatter-add")
PRODUCTS = ("mul", "dot_general")

Names = frozenset[str]


class Dependence(NamedTuple):
    """How a value depends on the unknowns.

    Attributes:
        sources: The unknowns that it reads.
        culprits: For each place where it stops being linear, the unknowns that make it so.
        scaled: Those that have been multiplied by a function of other parameters.
    """

    degree: int = CONSTANT
    sources: Names = frozenset()
    culprits: frozenset[Names] = frozenset()
    scaled: Names = frozenset()


class Degrees:
    """The `Dependence` of each slot on the `unknowns`, which name some of the free arguments."""

    def __init__(self, program: Program, unknowns: Mapping[Slot, str]) -> None:
        self._program = program
        self._sizes = {name: program.flow.size(slot) for slot, name in unknowns.items()}
        self._varying = set(program.varying)
        self._found = {s: Dependence(LINEAR, frozenset([name])) for s, name in unknowns.items()}
        # The last slot through which every path from the unknowns passes, if there is one.
        self._dominator: dict[Slot, Slot | None] = dict.fromkeys(unknowns)
        self._depth: dict[Slot | None, int] = {None: 0} | dict.fromkeys(unknowns, 1)
        for step in program.flow.steps:
            if inputs := [slot for slot in step.inputs if slot in self._found]:
                self._visit(step)
                dominator = functools.reduce(self._common_dominator, inputs)  # type: ignore[arg-type]
                self._dominator |= dict.fromkeys(step.outputs, dominator)
                self._depth |= dict.fromkeys(step.outputs, self._depth[dominator] + 1)

    def __getitem__(self, slot: Slot) -> Dependence:
        return self._found.get(slot, Dependence())

    def size(self, names: Iterable[str]) -> int:
        """How many scalars these unknowns have."""
        return sum(self._sizes[name] for name in names)

    def predictor(self, slot: Slot) -> Slot | None:
        """A linear value of the same shape, through which alone this one reads the unknowns."""
        shape, found = self._program.shape(slot), self._dominator[slot]
        while found is not None:
            if self[found].degree == LINEAR and self._program.shape(found) == shape:
                return found
            found = self._dominator[found]
        return None

    def _common_dominator(self, one: Slot | None, other: Slot | None) -> Slot | None:
        while one != other:
            shallower, deeper = sorted((one, other), key=self._depth.__getitem__)
            one, other = shallower, self._dominator[deeper]  # type: ignore[index]
        return one

    def _visit(self, step: Step) -> None:
        inputs = [self[slot] for slot in step.inputs]
        whole = _joined(inputs)
        if self._is_sum(step):
            found = whole
        elif factors := factors_of(self._program, step):
            found = self._product(factors, whole)
        elif step.name == "div" and inputs[1].degree == CONSTANT:
            found = self._product(step.inputs, whole)
        elif step.name == "scan" and whole.degree == LINEAR:
            found = self._scan(step, whole)
        else:
            read = inputs[1] if step.name == "div" else whole
            found = _beyond(CURVED, whole, read.sources if read.degree == LINEAR else frozenset())
        self._found |= dict.fromkeys(step.outputs, found)

    def _is_sum(self, step: Step) -> bool:
        """Whether it only moves and adds entries, in a way that no parameter decides."""
        if step.name not in (*MOVES, *SUMS):
            return False
        dtypes = self._program.flow.dtypes
        passed = guarded_value(self._program, step)
        if passed is not None:
            return step.inputs[0] not in self._found
        varying = [slot for slot in step.inputs if slot in self._varying]
        return all(dtypes[slot] == np.float64 for slot in (*varying, *step.outputs))

    def _product(self, factors: Sequence[Slot], whole: Dependence) -> Dependence:
        one, other = (self[slot] for slot in factors)
        degree = min(one.degree + other.degree, CURVED)
        if one.degree == other.degree == LINEAR:  # Either is linear given the other.
            return _beyond(degree, whole, min(one.sources, other.sources, key=self.size))
        is_scaled = any(s in self._varying and s not in self._found for s in factors)
        return whole._replace(degree=degree, scaled=whole.sources if is_scaled else whole.scaled)

    def _scan(self, step: Step, whole: Dependence) -> Dependence:
        """Whatever a loop carries is taken to depend on all that the loop reads."""
        [body] = step.bodies
        carries = carries_of(self._program.flow, step)
        for number, (outer, inner) in enumerate(zip(step.inputs, body.inputs, strict=True)):
            is_carried = carries.start <= number < carries.stop
            if is_carried or outer in self._varying:
                self._varying.add(inner)
            if is_carried or outer in self._found:
                self._found[inner] = whole if is_carried else self[outer]
        for inner_step in body.steps:
            if not self._varying.isdisjoint(inner_step.inputs):
                self._varying.update(inner_step.outputs)
            if any(slot in self._found for slot in inner_step.inputs):
                self._visit(inner_step)
        found = _joined([whole, *(self[slot] for slot in body.outputs)])
        return found if found.degree == LINEAR else found._replace(degree=CURVED)


def factors_of(program: Program, step: Step) -> list[Slot]:
    """The two values that a step multiplies, which are the same for a square; or none."""
    if step.name in PRODUCTS:
        return step.inputs
    exponent = {"square": 2, "integer_pow": step.params.get("y")}.get(step.name)
    if step.name == "pow":
        exponent = program.flow.literals.get(step.inputs[1])
    return [step.inputs[0]] * 2 if np.all(exponent == 2) else []


def guarded_value(program: Program, step: Step) -> Slot | None:
    """The `x` of a step that is `where(valid, x, nan)`, as a density has for its parameters."""
    if step.name != "select_n" or len(step.inputs) != 3 or step.inputs[0] not in program.varying:
        return None
    flow, slot = program.flow, step.inputs[1]
    while slot in flow.makers and flow.makers[slot].name in (
        "broadcast_in_dim",
        "convert_element_type",
    ):
        slot = flow.makers[slot].inputs[0]
    return step.inputs[2] if np.all(np.isnan(flow.literals.get(slot, 0.0))) else None


def _joined(parts: Sequence[Dependence]) -> Dependence:
    return Dependence(
        degree=max(part.degree for part in parts),
        sources=frozenset[str]().union(*(part.sources for part in parts)),
        culprits=frozenset[Names]().union(*(part.culprits for part in parts)),
        scaled=frozenset[str]().union(*(part.scaled for part in parts)),
    )


def _beyond(degree: int, whole: Dependence, culprit: Names) -> Dependence:
    return whole._replace(
        degree=degree, culprits=whole.culprits | ({culprit} if culprit else set())
    )
