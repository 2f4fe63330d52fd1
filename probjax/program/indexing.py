"""Where a program indexes an array, and with what."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple

import numpy as np

from probjax.program.alignment import SCATTERS
from probjax.program.flow import Flow, Mark, Slot, Step
from probjax.program.host import HOST
from probjax.program.running import carries_of

# These pass on the entries of their first input unchanged, though perhaps not all of them.
COPYING = (
    *("broadcast_in_dim", "convert_element_type", "copy", "dynamic_slice", "gather", "name"),
    *("reshape", "rev", "slice", "split", "squeeze", "stop_gradient", "tile", "transpose"),
    "unstack",
)
PER_GROUP = "per_group"  # The host function (codes, column) that keeps one entry for each code.


class Index(NamedTuple):
    """One axis that a step indexes. The array is the step's first input.

    Attributes:
        axis: Of the array.
        operand: Which input holds the index.
        column: Where it is on that input's last axis; None if the input is the index itself.
        width: How many entries are taken at each index.
    """

    step: Step
    axis: int
    operand: int
    column: int | None
    width: int

    @property
    def slot(self) -> Slot:
        return self.step.inputs[self.operand]

    @property
    def is_guarded(self) -> bool:
        """Whether the user has said what an index out of range should give."""
        fill = self.step.params.get("fill_value")
        return not (fill is None or np.isnan(fill) or fill == np.iinfo(np.int64).min)

    def pick(self, indices: np.ndarray) -> np.ndarray:
        """This axis's indices, from the value of `slot`."""
        return indices if self.column is None else indices[..., self.column]


def indices_of(step: Step) -> list[Index]:
    """The axes that a step indexes, if any."""
    if step.name == "dynamic_slice":
        widths = enumerate(step.params["slice_sizes"])
        return [Index(step, axis, axis + 1, None, width) for axis, width in widths]
    if step.name == "gather":
        axes = enumerate(step.params["dimension_numbers"].start_index_map)
        return [Index(step, axis, 1, j, step.params["slice_sizes"][axis]) for j, axis in axes]
    if step.name in SCATTERS:
        axes = enumerate(step.params["dimension_numbers"].scatter_dims_to_operand_dims)
        return [Index(step, axis, 1, j, 1) for j, axis in axes]
    return []


def wrapped_index(flow: Flow, step: Step) -> Slot | None:
    """The slot of i, if the step is JAX's `where(i < 0, i + size, i)` for a negative index."""
    if step.name != "select_n" or len(step.inputs) != 3:
        return None
    test, index, shifted = step.inputs
    for slot, name in ((test, "lt"), (shifted, "add")):
        maker = flow.makers.get(slot)
        if maker is None or maker.name != name or maker.inputs[0] != index:
            return None
    limit = flow.literals.get(flow.makers[test].inputs[1], np.nan)
    return index if flow.dtypes[index].kind in "iu" and np.array_equal(limit, 0) else None


def one_hot_of(flow: Flow, step: Step) -> tuple[Slot, int] | None:
    """The slot of some codes and n, if the step compares each with 0 to n - 1, as one-hot does."""
    for codes, classes in itertools.permutations(step.inputs) if step.name == "eq" else ():
        maker = flow.makers.get(original(flow, classes))
        count = flow.size(classes)
        if maker is None or maker.name != "iota" or flow.size(maker.outputs[0]) != count:
            continue
        if count > 1 and flow.size(step.outputs[0]) == count * flow.size(codes):
            return codes, count
    return None


def original(flow: Flow, slot: Slot) -> Slot:
    """The value whose entries a slot only copies."""
    while slot in flow.makers and flow.makers[slot].name in COPYING:
        slot = flow.makers[slot].inputs[0]
    return slot


def is_per_group(step: Step) -> bool:
    return step.name == HOST.name and step.params["function"].name == PER_GROUP


class Copies(Generic[Mark]):
    """Follows marked integer arrays for as long as their entries stay what they were.

    Attributes:
        marks: The slots whose entries all come from one marked array.
        indices: Each index that is such a copy, with its mark.
        comparisons: Each pair of marks whose copies are tested for equality.
        arithmetic: The steps that compute with a copy, other than by testing for equality.
    """

    def __init__(self, flow: Flow, marks: Mapping[Slot, Mark]) -> None:
        self.marks = dict(marks)
        self.indices: list[tuple[Index, Mark]] = []
        self.comparisons: list[tuple[Mark, Mark]] = []
        self.arithmetic: dict[Step, Mark] = {}
        self._flow = flow
        self._columns: dict[Slot, list[Mark | None]] = {}  # Of indices for several axes at once.
        for step in (inner for outer in flow.steps for inner in outer.nested()):
            self._visit(step)

    def _visit(self, step: Step) -> None:
        marks = [self.marks.get(slot) for slot in step.inputs]
        for index in indices_of(step):
            mark = marks[index.operand]
            if index.slot in self._columns and index.column is not None:
                mark = self._columns[index.slot][index.column]
            if mark is not None and index.width == 1:
                self.indices.append((index, mark))
        if all(mark is None for mark in marks):
            return
        if step.bodies:
            passed = ((inner, self.marks.get(outer)) for outer, inner in self._passed_in(step))
            self.marks.update((inner, mark) for inner, mark in passed if mark is not None)
        elif step.name in COPYING:
            self._copy(step, marks[0])
        elif is_per_group(step):
            self._copy(step, marks[1])
        elif wrapped_index(self._flow, step) is not None:
            self._copy(step, marks[1])
            for slot in (step.inputs[0], step.inputs[2]):
                self.arithmetic.pop(self._flow.makers[slot], None)
        elif self._clips_at_zero(step):
            self._copy(step, next(mark for mark in marks if mark is not None))
        elif self._joins_columns(step):
            self._columns[step.outputs[0]] = marks
        elif step.name in ("eq", "ne"):
            if marks[0] is not None and marks[1] is not None:
                self.comparisons.append((marks[0], marks[1]))
        elif step.name not in SCATTERS:
            self.arithmetic[step] = next(mark for mark in marks if mark is not None)

    def _copy(self, step: Step, mark: Mark | None) -> None:
        if mark is not None:
            self.marks.update(dict.fromkeys(step.outputs, mark))

    def _clips_at_zero(self, step: Step) -> bool:
        """`jnp.bincount` does so, which leaves codes as they were."""
        limits = (self._flow.literals.get(original(self._flow, s), np.nan) for s in step.inputs)
        return step.name == "max" and any(np.array_equal(limit, 0) for limit in limits)

    def _joins_columns(self, step: Step) -> bool:
        shape = self._flow.shapes[step.outputs[0]]
        along_last = step.name == "concatenate" and step.params["dimension"] == len(shape) - 1
        integer = self._flow.dtypes[step.outputs[0]].kind in "iu"
        return along_last and integer and shape[-1] == len(step.inputs)

    def _passed_in(self, step: Step) -> Iterator[tuple[Slot, Slot]]:
        """Pairs of an input and its slot in a body, except for what a loop carries and changes."""
        body = step.bodies[-1]
        if step.name == "while":
            first = step.params["cond_nconsts"]
            constants = step.inputs[first : first + step.params["body_nconsts"]]
            yield from zip(constants, body.inputs, strict=False)
        elif step.name == "scan":
            carries = carries_of(self._flow, step)
            pairs = list(zip(step.inputs, body.inputs, strict=True))
            yield from pairs[: carries.start] + pairs[carries.stop :]
        else:
            for body in step.bodies:
                yield from zip(step.inputs[::-1], body.inputs[::-1], strict=False)
