"""Which axes of a program's values are the same axis, found by following them through its steps.

It is type inference by unification. Two axes are one only if a step pairs their entries off, so
equal sizes prove nothing.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from probjax.program.alignment import CUMULATIVE, SCATTERS, align
from probjax.program.flow import Flow, Slot, Step
from probjax.program.running import carries_of, scanned

Axis = tuple[Slot, int]  # One axis of one value. `Axes.find` picks one to stand for its kind.

# These shift, cut, join or accumulate entries by their position along an axis.
_POSITIONAL = (
    *("concatenate", "conv_general_dilated", "dynamic_slice", "dynamic_update_slice", "pad"),
    *("reduce_window_max", "reduce_window_min", "reduce_window_sum", "reshape", "rev", "scan"),
    *("slice", "split", "stack", "tile", "unstack", *CUMULATIVE),
)
# These only fetch or put entries, or tell a loop when to stop.
_MOVING = ("gather", "reduce_and", "reduce_or", "squeeze", *SCATTERS)


class Crossing(NamedTuple):
    """The axes along which a step does not treat each entry on its own.

    Attributes:
        read: Axes of its inputs that it sums over, picks from or otherwise reads across.
        made: Axes of its outputs whose entries it lays out itself.
    """

    read: frozenset[Axis]
    made: frozenset[Axis]


class Axes:
    """The axes of a flow's values. A caller who knows more may `join` further ones."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        # A disjoint-set forest. SciPy's would add a quarter of a second of imports to a job.
        self._parents: dict[Axis, Axis] = {}
        self._crossings: dict[Step, tuple[list[Axis], list[Axis]]] = {}
        self._unknown: set[Step] = set()
        for step in flow.steps:
            self._visit(step)

    def find(self, axis: Axis) -> Axis:
        """The axis that stands for all those that are the same as this one."""
        path = []
        while axis in self._parents:
            path.append(axis)
            axis = self._parents[axis]
        self._parents.update(dict.fromkeys(path, axis))
        return axis

    def join(self, *axes: Axis) -> None:
        """Record that these are the same axis."""
        first, *rest = dict.fromkeys(map(self.find, axes))
        self._parents.update(dict.fromkeys(rest, first))

    def of(self, slot: Slot) -> tuple[Axis, ...]:
        """The axes of a value."""
        return tuple(self.find(axis) for axis in self._own(slot))

    def among(self, slots: Iterable[Slot]) -> frozenset[Axis]:
        """The axes that any of these values has."""
        return frozenset(axis for slot in slots for axis in self.of(slot))

    def size(self, axis: Axis) -> int:
        return self._flow.shapes[axis[0]][axis[1]]

    def crossing(self, step: Step) -> Crossing:
        """What a step, and any inside it, reads across and makes."""
        parts = [self._crossings[inner] for inner in step.nested() if inner in self._crossings]
        read = frozenset(self.find(axis) for part, _ in parts for axis in part)
        made = frozenset(self.find(axis) for _, part in parts for axis in part)
        return Crossing(read, made)

    def passes_on(self, step: Step) -> bool:
        """Whether the entries along an axis that it reads may be those of one that it makes."""
        unordered = step.name == "sort" or step in self._unknown
        return step.name in _POSITIONAL or bool(step.bodies) or unordered

    def cut_into(self, axes: Iterable[Axis]) -> frozenset[Axis]:
        """These axes, and those whose entries are cut, shifted or joined into them."""
        found = set(axes)
        for step in filter(self.passes_on, reversed(self._flow.steps)):
            read, made = self.crossing(step)
            if any(axis in found and self.size(axis) > 1 for axis in made):
                found.update(read)
        return frozenset(found)

    def cut_from(self, axes: Iterable[Axis]) -> frozenset[Axis]:
        """These axes, and those that are made from their entries likewise."""
        found = set(axes)
        for step in filter(self.passes_on, self._flow.steps):
            read, made = self.crossing(step)
            if not found.isdisjoint(read):
                found.update(axis for axis in made if self.size(axis) > 1)
        return frozenset(found)

    def is_serial(self, step: Step, axes: frozenset[Axis]) -> bool:
        """Whether it reads across these axes only as across a series: by lags and running sums."""
        return all(
            inner.name in (*_POSITIONAL, *_MOVING)
            for inner in step.nested()
            if not axes.isdisjoint(map(self.find, self._crossings.get(inner, ([], []))[0]))
        )

    def _own(self, slot: Slot) -> list[Axis]:
        return [(slot, number) for number in range(len(self._flow.shapes[slot]))]

    def _visit(self, step: Step) -> None:
        if step.bodies:
            return self._visit_bodies(step)
        slots = [*step.inputs, *step.outputs]
        shapes = [self._flow.shapes[slot] for slot in slots]
        alignment = align(step.name, step.params, shapes, len(step.inputs))
        if alignment is None:
            self._unknown.add(step)
        kept, same = alignment or ([], [])
        for group in (*kept, *same):
            self.join(*((slots[operand], number) for operand, number in group))
        safe = {place for group in kept for place in group}
        crossed = [
            [(slot, number) for number in range(len(shape)) if (operand, number) not in safe]
            for operand, (slot, shape) in enumerate(zip(slots, shapes, strict=True))
        ]
        read = [axis for axes in crossed[: len(step.inputs)] for axis in axes]
        made = [axis for axes in crossed[len(step.inputs) :] for axis in axes]
        if read or made:
            self._crossings[step] = (read, made)
        return None

    def _visit_bodies(self, step: Step) -> None:
        literals: list[Axis] = []
        for body in step.bodies:
            for inner in body.steps:
                self._visit(inner)
            used = [*body.outputs, *(slot for inner in body.steps for slot in inner.inputs)]
            literals += [a for slot in used if slot in self._flow.literals for a in self._own(slot)]
        for outer, inner_slot in _handovers(self._flow, step):
            # What a scan goes along has a first axis that its body does not see.
            for pair in zip(self._own(outer)[::-1], self._own(inner_slot)[::-1], strict=False):
                self.join(*pair)
        read, made = self._turns(step) if step.name == "scan" else ([], [])
        self._crossings[step] = (read, made + literals)

    def _turns(self, step: Step) -> tuple[list[Axis], list[Axis]]:
        """The axes that a scan goes along. With nothing carried it is a map, and keeps them."""
        body = step.bodies[0]
        sequences = zip(step.inputs, scanned(self._flow, step.inputs, body.inputs), strict=True)
        results = zip(step.outputs, scanned(self._flow, step.outputs, body.outputs), strict=True)
        read = [(slot, 0) for slot, is_sequence in sequences if is_sequence]
        made = [(slot, 0) for slot, is_sequence in results if is_sequence]
        if read and len(made) == len(step.outputs):
            self.join(*read, *made)
            return [], []
        for axes in filter(None, (read, made)):
            self.join(*axes)
        return read, made


def _handovers(flow: Flow, step: Step) -> Iterator[tuple[Slot, Slot]]:
    """Pairs of slots between which a step with bodies passes values."""
    last = step.bodies[-1]
    if step.name == "while":
        tested = step.params["cond_nconsts"]
        state = step.inputs[tested + step.params["body_nconsts"] :]
        yield from zip([*step.inputs[:tested], *state], step.bodies[0].inputs, strict=True)
        yield from zip(step.inputs[tested:], last.inputs, strict=True)
        yield from zip(step.outputs, last.outputs, strict=True)
        yield from zip(step.outputs, state, strict=True)
        return
    passed = step.inputs[1:] if step.name == "cond" else step.inputs
    for body in step.bodies:
        yield from zip(passed, body.inputs, strict=True)
        yield from zip(step.outputs, body.outputs, strict=True)
    if step.name == "scan":
        yield from zip(step.outputs, step.inputs[carries_of(flow, step)], strict=False)
