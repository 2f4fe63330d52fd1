"""Decide, for each value in a model's program, what becomes of it under new data.

A step that treats each row on its own is run again. A summary across the rows, such as a mean,
keeps its fitted value. A step that reads across rows and still gives a value for each, as a QR or a
rank does, can do neither. Its result is marked `CannotReplay`, which is raised if it is needed.
"""

import functools
from collections.abc import Collection, Sequence

import jax
import numpy as np

from probjax.modeling.axes import statement_inputs
from probjax.modeling.columns import Column
from probjax.modeling.groups import Groups, by_group
from probjax.modeling.prediction.changes import Changes
from probjax.modeling.prediction.faults import TO_A_PROCESS, CannotReplay, NoResponse, Unpredictable
from probjax.modeling.prediction.plan import Plan
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure, names_of
from probjax.program.alignment import CUMULATIVE
from probjax.program.axes import Axis
from probjax.program.flow import CUSTOM_CALLS, LOOPS, Slot, Step
from probjax.program.host import HOST
from probjax.program.indexing import is_per_group
from probjax.program.shares import normalises
from probjax.runtime.errors import DataError, ModelError, list_some

_LISTING_ROWS = ("argwhere", "flatnonzero", "nonzero", "where")
_OPERATIONS = {
    "qr": "a QR decomposition",
    "svd": "a singular value decomposition",
    "cholesky": "a Cholesky factor",
    "dot_general": "a matrix product",
    "sort": "an order or a rank",
    "unique": "the distinct values",
    **dict.fromkeys(["iota", *_LISTING_ROWS], "the rows' own numbers"),
    **dict.fromkeys(CUMULATIVE, "a running total"),
    **dict.fromkeys(LOOPS, "a recursion"),
    **dict.fromkeys(["slice", "concatenate", "gather", "getitem"], "a lag or a selection"),
    **dict.fromkeys(["reduce_sum", "scatter-add"], "a total"),
}
_UNFOLLOWED = (
    "The model hands its data to code that cannot be followed (numpy.asarray, numpy.c_, pandas, "
    "SciPy, a Python loop, or a change in place), and its answer for a new row depends on which "
    "other rows come with it. Use jax.numpy there, or take any mean or scale outside the function, "
    "and declare parameters by group with over=."
)


def make_plan(structure: Structure, changes: Changes, drawn: Collection[Slot]) -> Plan:
    """The plan for these changes, if the slots in `drawn` get new values too."""
    plan = _Planner(structure, changes, drawn, reaches_unfollowed=False).finish()
    from_new_data = structure.flow.downstream(structure.columns[c] for c in changes.columns)
    if any(s in plan.changed and s in from_new_data for s in structure.slots.inspection.escaped):
        return _Planner(structure, changes, drawn, reaches_unfollowed=True).finish()
    return plan


def absence(structure: Structure, changes: Changes) -> dict[Column, DataError]:
    """The error for each column that the new data lack."""
    return {
        column: (NoResponse if column in structure.response_columns else DataError)(message)
        for column, message in changes.lacking.items()
    }


class _Planner:
    """One pass through the steps, which sorts their results into changed, kept and failed.

    Args:
        structure: The fitted model.
        changes: The new data.
        drawn: The slots that get draws.
        reaches_unfollowed: Whether new values reach code that cannot be followed, such as pandas.
            Summaries made there are right as they were fitted. But a constant with an entry for
            each row may have come from the fitted data, and so cannot be used.
    """

    def __init__(
        self,
        structure: Structure,
        changes: Changes,
        drawn: Collection[Slot],
        reaches_unfollowed: bool,
    ) -> None:
        self._structure = structure
        self._changes = changes
        self._flow = flow = structure.flow
        self._axes = structure.axes
        self._graph = graph = structure.axes.graph
        self._resized = frozenset(changes.sizes)
        self._levels = frozenset(structure.axes.levels)
        self._held = {*drawn, *map(structure.slot, structure.target.layout.names)}
        self._values = {structure.columns[c]: array for c, array in changes.arrays.items()}
        self._faults: dict[Slot, Exception] = {
            structure.columns[column]: error
            for column, error in absence(structure, changes).items()
        }
        given = [*self._values, *self._faults]
        self._changed = {*given, *drawn}
        self._kept: set[Slot] = set()
        self._refused_steps: set[str] = set()
        self._past_refusal: set[Slot] = set()  # What is computed from a refused step.
        self._from_new_data = flow.downstream(given)
        self._random = structure.program.varying | flow.downstream(drawn)
        # A parameter's first axis need not be of rows or groups. One with new entries is resized.
        parameters = (structure.slot(s.name) for s in structure.having(Role.PARAMETER, Role.FIXED))
        firsts = (a for slot in self._changed.difference(parameters) for a in graph.of(slot)[:1])
        self._changed_axes = {*self._resized, *firsts}  # Along which entries have new values.
        rowlike = structure.axes.rows | self._levels
        self._stale_axes = rowlike | self._derived_axes if reaches_unfollowed else frozenset()

    def finish(self) -> Plan:
        structure = self._structure
        inspection = structure.slots.inspection
        read = self._flow.upstream([*inspection.escaped, *inspection.responses.values()])
        fixed = jax.tree.leaves(structure.program.bound_slots[len(structure.columns) :])
        for slot in structure.program.known.keys() - structure.columns.values():
            if slot not in fixed and not self._stale_axes.isdisjoint(self._graph.of(slot)):
                self._fail(slot, CannotReplay(_UNFOLLOWED))
            self._resize_constant(slot)
        for step in self._flow.steps:
            if not self._held.isdisjoint(step.outputs):
                continue
            if any(slot in structure.relevant or slot in read for slot in step.outputs):
                self._visit(step)
                if not self._past_refusal.isdisjoint(step.inputs):
                    self._past_refusal.update(self._changed.intersection(step.outputs))
            elif not self._changed.isdisjoint(step.inputs):  # A density, which is never replayed.
                self._changed.update(step.outputs)
        return self._plan()

    def _plan(self) -> Plan:
        return Plan(
            self._structure,
            self._changed,
            self._values,
            self._faults,
            self._changes.sizes,
            self._kept,
            self._refused_steps,
        )

    def _resize_constant(self, slot: Slot) -> None:
        """A constant with an entry for each row, as `np.ones(len(x))` is, stretches if uniform."""
        own = self._graph.of(slot)
        if slot in self._changed or self._resized.isdisjoint(own):
            return
        value = np.asarray(self._structure.program.known[slot])
        first = value[tuple(slice(1 if axis in self._resized else None) for axis in own)]
        if (value == first).all():
            self._changed.add(slot)
            self._values[slot] = np.broadcast_to(first, self._plan().shape(slot))
        else:
            cause = "The model holds an array, with an entry for each row or group, that is not "
            self._fail(
                slot, CannotReplay(f"{cause}computed from its arguments. Pass it in as one.")
            )

    def _visit(self, step: Step) -> None:
        """Decide what becomes of one step's results, given those of the steps before it."""
        lays_out = self._stale_axes and self._graph.passes_on(step)
        if lays_out and not self._stale_axes.isdisjoint(self._graph.crossing(step).made):
            for slot in step.outputs:
                self._fail(slot, CannotReplay(_UNFOLLOWED))
            return
        is_touched = not self._changed.isdisjoint(step.inputs)
        if not is_touched and self._resized.isdisjoint(self._graph.among(step.outputs)):
            return
        read, made = self._graph.crossing(step)
        across = read & self._changed_axes
        if is_per_group(step):
            self._update_groups(step)
        elif not across and made.isdisjoint(self._resized):
            self._changed.update(step.outputs)
        elif not across or self._lists_other_entries(step):
            self._refuse(step, step.outputs)
        elif step.name == "gather":
            self._look_up(step, across)
        else:
            rowwise = [slot for slot in step.outputs if self._has_rows(step, slot, across, made)]
            if rowwise and self._may_run_across(step, across, made):
                self._run(step, made | {self._graph.of(slot)[0] for slot in rowwise})
            else:
                self._refuse(step, rowwise)
                for slot in set(step.outputs).difference(rowwise):
                    self._summarise(step, slot, across)

    def _run(self, step: Step, moved: Collection[Axis]) -> None:
        self._changed.update(step.outputs)
        self._changed_axes.update(axis for axis in moved if self._graph.size(axis) > 1)

    def _lists_other_entries(self, step: Step) -> bool:
        """Whether it lists rows by number, or distinct values among which some are now missing."""
        name = _name_of(step)
        if step.name != HOST.name or not name.startswith("unique"):
            return step.name == HOST.name and name in _LISTING_ROWS
        try:
            values = self._plan().run({}, {})[step.inputs[0]]
        except (DataError, ModelError, KeyError):  # They are absent, or are drawn.
            return False
        return not np.isin(values, self._structure.evaluate(step.inputs[0])).all()

    def _has_rows(
        self, step: Step, output: Slot, across: frozenset[Axis], made: frozenset[Axis]
    ) -> bool:
        """Whether the entries that a step reads across go on, one by one, in its output."""
        own = frozenset(axis for axis in self._graph.of(output) if self._graph.size(axis) > 1)
        if across <= self._levels:
            passed_on = own & made & self._cut_into_levels
            return bool(own & (self._axes.rows | self._levels) or passed_on)
        passed_on = own & made & (self._axes.rows | self._derived_axes) - self._levels
        return bool(
            own & self._changed_axes - self._levels or (self._graph.passes_on(step) and passed_on)
        )

    def _may_run_across(self, step: Step, across: frozenset[Axis], made: frozenset[Axis]) -> bool:
        """Rows that are only altered are still a series, or a map, in which each has its place."""
        if not self._resized.isdisjoint(across | made):
            return False
        if self._from_new_data.isdisjoint(step.inputs) or self._graph.is_serial(step, across):
            return True
        if step.name in CUSTOM_CALLS:
            return step.outputs[0] in self._random and normalises(self._flow, step)
        if step.name != "dot_general":
            return False
        # In a kernel between rows, one side is the centres, which would move with the other.
        computed = self._changed.intersection(step.inputs) - self._values.keys()
        if any(self._graph.of(slot).count(axis) > 1 for slot in computed for axis in across):
            return False
        return across <= self._levels or not self._changed.issuperset(step.inputs)

    def _look_up(self, step: Step, across: frozenset[Axis]) -> None:
        """Decide for an indexing step, whose array has changed along the axes `across`."""
        index, [output] = step.inputs[1], step.outputs
        own = frozenset(self._graph.of(index))
        if across & self._changes.fresh:
            # Only row numbers that came with the new rows can refer to them.
            if index in self._changed and self._kept.isdisjoint(self._flow.upstream([index])):
                self._run(step, ())
            elif index in self._changed:
                self._refuse(step, step.outputs)
            else:
                self._summarise(step, output, across)
            return
        series = self._axes.rows | self._levels if across <= self._levels else self._axes.rows
        if index in self._changed or own & series:
            self._run(step, own & series)
        else:
            self._summarise(step, output, across)

    def _summarise(self, step: Step, output: Slot, across: frozenset[Axis]) -> None:
        """Decide for a result that reduces the changed axes: keep it, recompute it or refuse it."""
        is_resized = not self._resized.isdisjoint(self._graph.of(output))
        same_rows = not is_resized and self._resized.isdisjoint(across)
        is_random = output in self._random
        feeds_rows = output in self._feeding_rows
        # Shares must add up to 1, and an average effect is wanted for the rows as altered.
        is_shares = is_random and feeds_rows and normalises(self._flow, step)
        if same_rows and (is_shares or (is_random and not feeds_rows)):
            self._changed.add(output)
        elif (is_shares and across & self._changes.fresh) or (is_resized and is_random):
            self._refuse(step, [output])
        elif not across <= self._levels and self._is_new(output):
            self._fail(output, self._no_fitted_rows(step))
        elif is_resized:
            self._refuse(step, [output])
        else:
            self._kept.add(output)

    def _is_new(self, slot: Slot) -> bool:
        """Whether it has an entry for an unseen label."""
        return not self._changes.labels.keys().isdisjoint(self._graph.of(slot))

    def _update_groups(self, step: Step) -> None:
        """`per_group` has its fitted value for each group, unless the new rows give another."""
        [output] = step.outputs
        fitted = self._structure.evaluate(output)
        shape = self._plan().shape(output)
        if step.inputs[1] not in self._changed and shape == fitted.shape:
            return
        try:
            codes, values = self._plan().run({}, {}).read(step.inputs)
        except (DataError, ModelError) as error:
            if shape != fitted.shape:
                self._fail(output, error)
            return
        axis = self._graph.of(output)[0]
        levels = self._axes.levels[axis]
        key = Groups(codes, self._changes.labels.get(axis, levels.labels), levels.columns[0].name)
        merged = np.resize(fitted, shape)
        merged[codes] = by_group(key, values)[codes]
        if not np.array_equal(merged, fitted):
            self._values[output] = merged
            self._run(step, [axis])

    def _refuse(self, step: Step, outputs: Sequence[Slot]) -> None:
        """Mark these results as ones that can be neither computed again nor kept."""
        name = _name_of(step)
        operation = "shares of a total" if normalises(self._flow, step) else _OPERATIONS.get(name)
        columns = names_of(self._structure.columns_behind(step.inputs))
        origin = f" of {list_some(columns)}" if columns else ""
        is_random = not self._structure.program.varying.isdisjoint(step.outputs)
        cure = "Compute that outside the function, and pass it in as a column."
        refusal = CannotReplay(
            f"The model takes {operation or repr(name)} across the rows{origin}, so its "
            "answer for a new row would depend on which other rows come with it. "
            + (TO_A_PROCESS if is_random else cure)
        )
        # The first refusal is the one to name, unless this one cannot be moved out of the model.
        is_named = is_random or self._past_refusal.isdisjoint(step.inputs)
        for slot in outputs:
            self._changed.add(slot)
            self._refused_steps.add(name)
            if is_named:
                self._fail(slot, refusal)
        self._past_refusal.update(outputs)
        # A summary further on still has its fitted value.
        made = self._graph.crossing(step).made & self._graph.among(outputs)
        self._changed_axes.update(axis for axis in made if self._graph.size(axis) > 1)

    def _no_fitted_rows(self, step: Step) -> Unpredictable:
        axis = next(a for a in self._graph.among(step.outputs) if a in self._changes.labels)
        levels = self._axes.levels[axis]
        unseen = self._changes.labels[axis][len(levels.labels) :]
        return Unpredictable(
            f"The model summarises the fitted rows of each group of {levels.columns[0].name!r}, "
            f"and there are none for {list_some(map(repr, unseen))}. Compute the summary outside "
            "the function, and pass it in as a column."
        )

    def _fail(self, slot: Slot, fault: Exception) -> None:
        self._changed.add(slot)
        self._faults[slot] = fault

    @functools.cached_property
    def _feeding_rows(self) -> frozenset[Slot]:
        """The slots that go into something with an entry for each row."""
        rowlike = self._axes.rows - self._levels or self._axes.rows
        inputs = statement_inputs(self._structure.program)
        rowwise = [slot for slot in inputs if not rowlike.isdisjoint(self._graph.of(slot))]
        return self._flow.upstream([*rowwise, *self._structure.slots.inspection.escaped])

    @functools.cached_property
    def _derived_axes(self) -> frozenset[Axis]:
        """Those that derived quantities alone have, and any that are cut or shifted into them."""
        structure, graph = self._structure, self._graph
        derived = graph.among(structure.slot(s.name) for s in structure.having(Role.DERIVED))
        derived -= graph.among(map(structure.slot, structure.target.layout.names))
        derived -= {axis for column in structure.columns for axis in self._axes.of(column)[1:]}
        return graph.cut_into(derived)

    @functools.cached_property
    def _cut_into_levels(self) -> frozenset[Axis]:
        return self._graph.cut_into(self._levels)


def _name_of(step: Step) -> str:
    return step.params["function"].name if step.name == HOST.name else step.name
