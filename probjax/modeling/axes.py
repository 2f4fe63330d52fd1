"""Which axes of a model's values are rows, and which are the levels of some `Groups`.

Rows are the axes of the observed values. Levels are the axes that `over=` labels, or that a
column's codes index. Both spread to whatever the program pairs with them, entry for entry.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from probjax.modeling.columns import Column
from probjax.modeling.labels import Labels
from probjax.modeling.sites import Role, Site
from probjax.program.axes import Axes, Axis
from probjax.program.core import Program
from probjax.program.flow import Slot, Step
from probjax.program.indexing import Copies, indices_of, is_per_group

_LEVELS = -1  # The number of a made-up axis of a column's codes, which stands for its levels.


class Levels(NamedTuple):
    """The labels of an axis, and the columns of `Groups` that share them."""

    labels: Labels
    columns: tuple[Column, ...]


class Mismatch(NamedTuple):
    """The codes of `column` index an axis that has other labels, those of `owner`.

    They are `listed` if they came as a plain sequence, and not from a column.
    """

    column: Column
    labels: Labels
    owner: str
    listed: bool


class _Labelling(NamedTuple):
    labels: Labels
    owner: str
    listed: bool

    @classmethod
    def of(cls, column: Column) -> "_Labelling":
        return cls(column.value.labels, column.name, listed=False)


class ModelAxes:
    """The meaning of each axis in a model's program.

    Attributes:
        graph: Which axes are the same.
        rows: The axes of the likelihood's rows, and those that are cut or shifted into them.
        levels: The axes along which there is an entry for each label.
        looked_up: Other axes that a column of integers indexes.
        codes: Where the codes of each column go.
        mismatches: The places where codes index an axis with other labels.
        clashes: Pairs of statements whose labels differ on what is one axis.
    """

    def __init__(
        self, program: Program, sites: Mapping[str, Site], slots: Mapping[Column, Slot]
    ) -> None:
        self._program = program
        self._sites = sites
        self._slots = slots
        self._relevant = program.flow.upstream(statement_inputs(program))
        self.graph = Axes(program.flow)
        self.codes = Copies(program.flow, {slot: c for c, slot in slots.items() if c.is_labels})
        self.mismatches: list[Mismatch] = []
        self.clashes: list[tuple[Site, Site]] = []
        self._indexed: set[Column] = set()
        self._join_processes()
        self._join_per_group()
        self._join_row_numbers()
        self._join_levels()
        self._classify()
        self._join_unfollowed_columns()
        self._classify()

    def of(self, column: Column) -> tuple[Axis, ...]:
        """The axes of a column's array."""
        return self.graph.of(self._slots[column])

    def levels_of(self, column: Column) -> Axis:
        """The axis that has an entry for each label of a column of `Groups`."""
        return self.graph.find((self._slots[column], _LEVELS))

    def has_rows(self, column: Column) -> bool:
        """Whether a column has an entry for each row, rather than for each group or neither."""
        if not column.shape or (axis := self.of(column)[0]) not in self.rows:
            return False
        return axis not in self.levels or self.has_one_row_a_label(axis)

    def has_one_row_a_label(self, axis: Axis) -> bool:
        """Whether the model takes a column's rows to be its levels, in order, without its codes."""
        return axis in self.levels and any(self.of(c)[0] == axis for c in self.levels[axis].columns)

    def series_of(self, axes: Iterable[Axis]) -> frozenset[Axis]:
        """These axes of rows, with any that are the same rows but for a lag or a cut."""
        related = self.graph.cut_into(self.graph.cut_from(self.graph.cut_into(axes)))
        return frozenset(axes) | (related & self.rows - self.levels.keys())

    def grouping_of(self, column: Column) -> Column | None:
        """The `Groups` for each of which `per_group` takes one value of a column, if any."""
        for step in filter(is_per_group, self._program.flow.steps):
            if self._slots[column] in self._program.flow.upstream([step.inputs[1]]):
                return self.codes.marks.get(step.inputs[0])
        return None

    def is_used(self, column: Column) -> bool:
        """Whether any statement reads the column's entries or its labels."""
        return self._slots[column] in self._relevant or column in self._indexed

    def is_indexed(self, column: Column) -> bool:
        """Whether some axis has an entry for each of a column's own labels."""
        return column in self._indexed

    def keeps_its_own_order(self, column: Column) -> bool:
        """Whether anything rests on the order of a column's own labels."""
        return column in self._indexed or self.is_arithmetic(column)

    def is_arithmetic(self, column: Column) -> bool:
        """Whether a statement takes a column's codes as numbers."""
        return any(
            mark is column and not self._relevant.isdisjoint(step.outputs)
            for step, mark in self.codes.arithmetic.items()
        )

    def _join_processes(self) -> None:
        for reading in self._program.outputs.inspection.processes.values():
            self.graph.join((reading.at, 0), (reading.design, 0), (reading.output, 0))

    def _join_per_group(self) -> None:
        for step in filter(is_per_group, self._program.flow.steps):
            codes, column = step.inputs
            self.graph.join((codes, 0), (column, 0))
            for number in range(1, len(self._program.shape(column))):
                self.graph.join((column, number), (step.outputs[0], number))

    def _join_row_numbers(self) -> None:
        """`a[arange(n), k]` pairs the rows of `a` with those of the result."""
        flow = self._program.flow
        known = self._program.known
        counts = [step.outputs[0] for step in flow.steps if step.name == "iota"]
        if not self._program.outputs.inspection.escaped:  # Or a constant may be data.
            counts += [slot for slot in flow.constants if _counts_from_zero(known[slot])]
        # JAX wraps a NumPy index by a test for negative entries that it has already worked out.
        selections = (s for s in flow.steps if s.name == "select_n" and s.inputs[1] in counts)
        counts += [s.outputs[0] for s in selections if not np.any(known.get(s.inputs[0], True))]
        numbers = {slot: slot for slot in counts if len(flow.shapes[slot]) == 1}
        for index, slot in Copies(flow, numbers).indices if numbers else ():
            indexed = (index.step.inputs[0], index.axis)
            if self.graph.size(indexed) == flow.size(slot):
                self.graph.join(indexed, (slot, 0))

    def _join_levels(self) -> None:
        declared = self._declared_labels()
        pairs = [*self._labelled_by_columns()]
        uses = [((index.step.inputs[0], index.axis), mark) for index, mark in self.codes.indices]
        for axis, column in pairs:
            declared.setdefault(self.graph.find(axis), _Labelling.of(column))
        # On an axis with no labels of its own, the column with the most labels sets them.
        for axis, column in sorted(uses, key=lambda use: -len(use[1].value)):
            axis = self.graph.find(axis)
            if axis not in declared and self.graph.size(axis) != len(column.value):
                continue
            labelling = declared.setdefault(axis, _Labelling.of(column))
            if labelling.labels == column.value.labels:
                pairs.append((axis, column))
            else:
                self.mismatches.append(Mismatch(column, *labelling))
        for axis, column in pairs:
            self.graph.join(axis, self.levels_of(column))
            self._indexed.add(column)
        for one, other in self.codes.comparisons:
            if one.value.labels == other.value.labels:
                self.graph.join(self.levels_of(one), self.levels_of(other))

    def _declared_labels(self) -> dict[Axis, _Labelling]:
        declared: dict[Axis, _Labelling] = {}
        for site in self._sites.values():
            for number, dimension in enumerate(site.dimensions):
                axis = self.graph.find((value_slot(self._program, site), number))
                own = _Labelling(dimension.labels, site.name, dimension.groups is None)
                labels, owner, _ = declared.setdefault(axis, own)
                if labels != dimension.labels and owner != site.name:
                    self.clashes.append((self._sites[owner], site))
        return declared

    def _labelled_by_columns(self) -> Iterator[tuple[Axis, Column]]:
        """The axes that `over=` or `per_group` gives the labels of a column."""
        inspection = self._program.outputs.inspection
        escaped = [c for c, s in self._slots.items() if c.is_labels and s in inspection.escaped]
        for name, slots in inspection.codes.items():
            site = self._sites[name]
            for number, (slot, dimension) in enumerate(zip(slots, site.dimensions, strict=True)):
                axis = (value_slot(self._program, site), number)
                if slot in self.codes.marks:
                    yield axis, self.codes.marks[slot]
                else:
                    yield from ((axis, c) for c in escaped if c.value.labels == dimension.labels)
        for step in filter(is_per_group, self._program.flow.steps):
            if step.inputs[0] in self.codes.marks:
                yield (step.outputs[0], 0), self.codes.marks[step.inputs[0]]

    def _classify(self) -> None:
        self.levels: dict[Axis, Levels] = {}
        for column in (column for column in self._slots if column.is_labels):
            others = self.levels.get(self.levels_of(column), Levels((), ())).columns
            self.levels[self.levels_of(column)] = Levels(column.value.labels, (*others, column))
        in_columns = self.graph.among(self._slots.values())
        self.term_axes = frozenset(self._term_axes())
        rows = set(self.term_axes)
        looked_up: set[Axis] = set()
        for step in reversed(self._program.flow.steps):
            if self._relevant.isdisjoint(step.outputs):
                continue
            read, made = self.graph.crossing(step)
            read = frozenset(a for a in read - self.levels.keys() if self.graph.size(a) > 1)
            if step.name == "gather" and not rows.isdisjoint(self.graph.of(step.inputs[1])):
                by_column = not in_columns.isdisjoint(self.graph.of(step.inputs[1]))
                (looked_up if by_column else rows).update(read)
            elif self.graph.passes_on(step) and not rows.isdisjoint(made):
                rows.update(read)
        self.rows = frozenset(rows)
        self.looked_up = frozenset(looked_up - rows)

    def _term_axes(self) -> Iterator[Axis]:
        run = self._program.outputs
        for name, site in self._sites.items():
            if site.role is Role.OBSERVED:
                batch = max(1, len(site.shape) - site.event_ndim)
                yield from self.graph.of(run.observations[name].value)[:batch]
            elif site.role is Role.LIKELIHOOD:
                yield from self._summed_axes(run.inspection.added[name])

    def _summed_axes(self, total: Slot) -> Iterator[Axis]:
        """The first axis of a log density; for a scalar, that of each array summed into it."""
        flow = self._program.flow
        pending = [total]
        seen = {total}
        for slot in pending:
            if flow.shapes[slot]:
                yield self.graph.of(slot)[0]
            elif slot in flow.makers and _adds_up(flow.makers[slot]):
                pending += [s for s in flow.makers[slot].inputs if s not in seen]
                seen.update(flow.makers[slot].inputs)

    def _join_unfollowed_columns(self) -> None:
        """Pair off the columns whose entries cannot be followed. Only here is length a clue.

        No prediction rests on that: with such a column, the function is rerun and checked.
        """
        escaped = [s for s in self._program.outputs.inspection.escaped if self._program.shape(s)]
        unfollowed = self._program.flow.upstream(escaped)
        known = self.rows | self.levels.keys() | self.looked_up
        rows = self.term_axes | (self.rows & self.graph.among(self._slots.values()))
        for column, slot in self._slots.items():
            if not column.shape or self.graph.of(slot)[0] in known:
                continue
            length = column.shape[0]
            if slot in unfollowed:
                self._relevant |= {slot}
                self.graph.join(*self._candidates(length, rows), (slot, 0))
            elif column.is_labels and length == len(column.value) and slot not in self._relevant:
                self.graph.join(*({self.levels_of(column)} & rows), (slot, 0))

    def _candidates(self, length: int, rows: frozenset[Axis]) -> Sequence[Axis]:
        same = [axis for axis in rows - self.levels.keys() if self.graph.size(axis) == length]
        levels = [axis for axis, found in self.levels.items() if len(found.labels) == length]
        return same or (levels if len(levels) == 1 else [])


def value_slot(program: Program, site: Site) -> Slot:
    """Where the program holds a statement's value: the observed one, or the added log density."""
    run = program.outputs
    if site.role is Role.OBSERVED:
        return run.observations[site.name].value
    if site.role is Role.FIXED:
        return run.inspection.fixed_values[site.name]
    if site.role in (Role.PARAMETER, Role.DERIVED):
        return run.values[site.name]
    return run.inspection.added[site.name]


def statement_inputs(program: Program) -> list[Slot]:
    """The slots that the function hands to its statements."""
    run = program.outputs
    inspection = run.inspection
    priors = (run.priors, inspection.fixed_priors)
    outputs = [reading.output for reading in inspection.processes.values()]
    return jax.tree.leaves((run.values, priors, run.observations, inspection.added, outputs))


def _counts_from_zero(value: np.ndarray) -> bool:
    is_integers = np.ndim(value) == 1 and value.dtype.kind == "i"
    return is_integers and np.array_equal(value, np.arange(len(value)))


def _adds_up(step: Step) -> bool:
    """Whether a step that gives a scalar does more than pick one entry out of an array."""
    return step.name not in ("slice", "squeeze") and not indices_of(step)
