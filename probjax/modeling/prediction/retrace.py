"""Where the fitted program cannot be replayed: trace the function again, on the new data.

The summaries of the fitted rows are put into the new trace. It is then tested, by running the
function on the fitted rows, on the new ones, and on both together. Every row must come out the same
with the others as without them.
"""

import contextlib
import functools
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from probjax.modeling.analysis import analyse
from probjax.modeling.columns import Column, Path, with_values
from probjax.modeling.groups import Groups
from probjax.modeling.labels import UNSEEN
from probjax.modeling.prediction.changes import Changes, following_columns
from probjax.modeling.prediction.effects import Source, by_label, for_new_rows, matched_sites
from probjax.modeling.prediction.plan import run_everything
from probjax.modeling.prediction.planner import absence, make_plan
from probjax.modeling.prediction.processes import every_process, moved_processes
from probjax.modeling.prediction.replay import Arrays, Draw, Scenario, drawn_slots
from probjax.modeling.prediction.stand_ins import alterations, stand_ins
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.axes import Axis
from probjax.program.flow import LOOPS, Slot
from probjax.program.matching import matching_slots
from probjax.runtime.errors import DataError, ModelError, ShapeError
from probjax.runtime.problems import InferenceWarning

Part = tuple[str, str]  # See `Draw.read`.

_RELATIVE_SLACK = {np.dtype(np.float64): 1e-7, np.dtype(np.float32): 1e-3}
_REFUSALS = (DataError, ModelError, TypeError, ValueError, IndexError)  # Of data, by a function.
_REARRANGING = frozenset(["concatenate", "reshape", "stack"])
_STAND_IN = 0.5  # For a parameter whose draws were not kept.


class Retraced:
    """A model traced on new data.

    Args:
        fitted: The model as it was fitted.
        base: The same with any new settings, to which `changes` apply.
        changes: The new rows and labels.
        redraw: Whether later terms get a draw of each response.
    """

    def __init__(self, fitted: Structure, base: Structure, changes: Changes, redraw: bool) -> None:
        self._fitted = fitted
        self._base = base
        self._changes = changes
        self._redraw = redraw
        moved = moved_processes(fitted, base, changes, redraw)
        self._plan = make_plan(base, changes, drawn_slots(base, (), redraw, moved))
        self._arrays, self._structure = self._trace_alone()
        try:
            self._joined: Structure | None = self._trace_after_the_fitted_rows()
        except _REFUSALS:
            self._joined = None
        self._afresh = for_new_rows(base, changes.fresh | self._axes_that_grow())

    def scenario(self, effects: Mapping[str, Source]) -> Scenario:
        """How to draw from it, with these parameters from their priors."""
        structure = self._structure
        sources = {**self._sources(structure), **effects}
        faults = {
            slot: error
            for column, error in absence(self._base, self._changes).items()
            for slot in self._slots_from(column)
        }
        values = self._summaries(structure) | self._tests_of_absent_responses()
        moved = every_process(structure)
        drawn = drawn_slots(structure, sources, self._redraw, moved)
        plan = run_everything(structure, [*drawn, *_imputing(structure)], faults, values)
        return Scenario(plan, sources, self._redraw, moved)

    def parts_that_mix_rows(self, parts: Collection[Part], stored: Arrays) -> set[Part]:
        """Those of these parts of the model in which a row depends on the others."""
        changes = self._changes
        is_as_fitted = all(np.array_equal(x, column.array) for column, x in self._arrays.items())
        if is_as_fitted and not self._afresh:
            return set()
        if self._joined is None:
            return set(parts)
        try:
            runs = [self._probe(s, stored) for s in (self._base, self._structure, self._joined)]
            values = {part: [_values(run, part) for run in runs] for part in parts}
        except _REFUSALS:
            return set(parts)
        is_unaffected = functools.partial(_is_unaffected, in_any_order=self._reorders_rows())
        mixing = set()
        for part, (before, alone, together) in values.items():
            site = self._base.sites[part[1]]
            is_summary = [x.shape for x in before] == [x.shape for x in together]
            if site.role is Role.DERIVED and (
                site.dimensions or (is_summary and not changes.fresh)
            ):
                continue
            if site.role is Role.PARAMETER and site.name not in self._afresh:
                continue  # Its entries are in the order of its labels, not of the rows.
            if len(before) != len(together) or not all(map(is_unaffected, before, alone, together)):
                mixing.add(part)
        return mixing

    def is_a_series_of_its_own(self) -> bool:
        """Whether new rows that fail the test may still be meant: as a recursion's whole input."""
        graph = self._base.axes.graph
        series = self._base.axes.series_of(self._changes.fresh)
        steps = self._base.flow.steps
        loops = (step for step in steps if any(inner.name in LOOPS for inner in step.nested()))
        return not self._afresh and any(
            not self._base.is_known(step.outputs[0])
            and not series.isdisjoint(frozenset[Axis]().union(*graph.crossing(step)))
            for step in loops
            if not self._base.relevant.isdisjoint(step.outputs)
        )

    def _trace_alone(self) -> tuple[dict[Column, np.ndarray], Structure]:
        changes = self._changes
        options = stand_ins(self._base, list(changes.lacking), changes.sizes)
        return self._first_to_trace([{**changes.arrays, **option} for option in options])

    def _trace_after_the_fitted_rows(self) -> Structure:
        base, changes = self._base, self._changes
        axes = base.axes
        moved = {axes.of(column)[0] for column in changes.arrays if axes.has_rows(column)}
        moved = (moved | changes.fresh) - axes.levels.keys()
        sizes = {a: axes.graph.size(a) + changes.sizes.get(a, axes.graph.size(a)) for a in moved}
        joined = dict(self._arrays)
        for column in base.columns:
            for number in (n for n, axis in enumerate(axes.of(column)) if axis in moved):
                new = self._arrays.get(column, column.array)
                joined[column] = np.concatenate([column.array, new], axis=number)
        options = list(stand_ins(base, following_columns(base, moved), sizes))
        for column, array in (item for option in options for item in option.items()):
            array[tuple(map(slice, column.shape))] = column.array  # With any gaps.
        return self._first_to_trace([joined | option for option in options])[1]

    def _first_to_trace(
        self, options: list[dict[Column, np.ndarray]]
    ) -> tuple[dict[Column, np.ndarray], Structure]:
        for arrays in options[:-1]:
            with contextlib.suppress(ShapeError):
                return arrays, self._trace(arrays)
        return options[-1], self._trace(options[-1])

    def _trace(self, arrays: Mapping[Column, np.ndarray]) -> Structure:
        base = self._base
        values: dict[Path, Any] = {}
        for column in base.columns:
            if column.is_labels:
                labels = self._changes.labels.get(base.axes.levels_of(column), column.value.labels)
                codes = arrays.get(column, column.array)
                values[column.path] = Groups(codes, labels, column.value.name)
            elif column in arrays:
                values[column.path] = column.holding(arrays[column])
        matched = {site.name for site in matched_sites(self._fitted)}
        fixed = {name: x for name, x in base.model.fixed.items() if name not in matched}
        model = replace(base.model, data=with_values(base.model.data, values), fixed=fixed)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", InferenceWarning)  # As of groups with no new rows.
            return analyse(model, fitted=self._fitted)

    def _sources(self, structure: Structure) -> dict[str, Source]:
        sources = dict.fromkeys(self._afresh, Source())
        for site in structure.having(Role.PARAMETER):
            if site.name not in self._afresh and site.fills is None:
                sources |= by_label(self._fitted, site.name, site.shape, site.quantity.axis_labels)
        return sources

    def _axes_that_grow(self) -> frozenset[Axis]:
        """Those of parameters that are lagged or reshaped into the rows, and grow with them."""
        base = self._base
        series = base.axes.series_of(self._changes.fresh)
        if self._joined is None:
            return series
        grown = set[Axis]()
        for site in (s for s in self._joined.having(Role.PARAMETER) if s.name in base.sites):
            own = zip(base.axes.graph.of(base.slot(site.name)), site.shape, strict=False)
            grown.update(axis for axis, size in own if size != base.axes.graph.size(axis))
        return series & grown

    def _summaries(self, structure: Structure) -> dict[Slot, np.ndarray]:
        """The fitted value of each summary of the data, by its slot in another trace."""
        base = self._base
        frozen = base.flow.downstream(self._plan.kept) & base.relevant
        frozen = frozen.difference(self._plan.changed, base.program.varying)
        pairs = matching_slots(base.flow, structure.flow).items() if frozen else ()
        shapes = structure.flow.shapes
        fitting = {b: a for a, b in pairs if a in frozen and base.flow.shapes[a] == shapes[b]}
        return base.evaluate(fitting)

    def _tests_of_absent_responses(self) -> dict[Slot, np.ndarray]:
        """A model that picks out the rows with a response is to pick every new row."""
        structure = self._structure
        absent = {c.path for c in self._base.response_columns if c in self._changes.lacking}
        tested = structure.tested_columns.items()
        return structure.evaluate({s: s for c, slots in tested if c.path in absent for s in slots})

    def _reorders_rows(self) -> bool:
        """Whether the function puts its rows in an order of its own, by a reshape or a sort."""
        base = self._base
        refused_steps = set(self._plan.refused_steps)
        if refused_steps and refused_steps <= _REARRANGING and not base.escaped_columns:
            return True
        terms = base.slots.observations.values()
        responses = base.evaluate([term.value for term in terms if base.is_known(term.value)])
        return any(_is_shuffled(x, column.array) for x in responses for column in base.columns)

    def _slots_from(self, column: Column) -> list[Slot]:
        """Where a lacking column's stand-in enters. If it escapes, see what changes with it."""
        structure = self._structure
        [slot] = (slot for own, slot in structure.columns.items() if own.path == column.path)
        if slot not in structure.flow.upstream(structure.slots.inspection.escaped):
            return [slot]
        known = structure.program.known
        for other in alterations(column, self._arrays[column]):
            try:
                program = self._trace({**self._arrays, column: other}).program
            except Exception:  # The function may refuse such values in any way.
                continue
            if [s.inputs for s in program.flow.steps] == [s.inputs for s in structure.flow.steps]:
                others = program.known
                return [s for s, x in known.items() if not np.array_equal(x, others[s], True)]
        return list(known)

    def _probe(self, structure: Structure, stored: Arrays) -> Draw:
        """A run in NumPy, with a fitted value in place of each that would be drawn."""
        graph = self._base.axes.graph
        rows = self._base.axes.rows - self._base.axes.levels.keys()
        values = {}
        for site in (s for s in structure.having(Role.PARAMETER) if s.fills is None):
            name = site.name
            value = stored.get(name, np.full(self._fitted.sites[name].shape, _STAND_IN))
            own = graph.of(self._base.slot(name))
            if (not site.dimensions and not rows.isdisjoint(own)) or name in self._afresh:
                value = np.full(site.shape, value.flat[0])
            elif found := by_label(self._fitted, name, site.shape, site.quantity.axis_labels):
                value = value[np.ix_(*(np.where(p == UNSEEN, 0, p) for p in found[name].places))]
            values[name] = value
        given = structure.evaluate(_imputing(structure))
        filled = {
            slot: np.where(np.isnan(x), _STAND_IN, x).astype(structure.flow.dtypes[slot])
            for slot, x in given.items()
        }
        plan = run_everything(structure, (), {}, self._summaries(structure) | filled)
        scenario = Scenario(plan, {}, redraw=False)
        return Draw(scenario, np.zeros(2, np.uint32), values)  # type: ignore[arg-type]


def _imputing(structure: Structure) -> dict[Slot, Slot]:
    """For each term that imputes, the slot of what it returns, and that of its value."""
    returned = structure.slots.inspection.responses
    terms = structure.slots.observations.items()
    return {returned[name]: term.value for name, term in terms if term.imputes}


def _values(draw: Draw, part: Part) -> list[np.ndarray]:
    method, name = part
    return [np.asarray(leaf) for leaf in jax.tree.leaves(getattr(draw, method)(name))]


def _is_shuffled(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != np.shape(other) or np.array_equal(one, other, equal_nan=True):
        return False
    return np.array_equal(np.sort(one, axis=None), np.sort(other, axis=None), equal_nan=True)


def _is_unaffected(
    before: np.ndarray, alone: np.ndarray, together: np.ndarray, in_any_order: bool
) -> bool:
    """Whether the fitted and the new rows' values are the first and the last of the joined ones."""
    if not before.ndim == alone.ndim == together.ndim:
        return False
    first = together[tuple(slice(size) for size in before.shape)]
    last = together[
        tuple(slice(max(0, whole - size), None) for size, whole in _sizes(alone, together))
    ]
    if _agree(before, first) and _agree(alone, last):
        return True
    return in_any_order and _agree(np.sort(np.append(before, alone)), np.sort(together, axis=None))


def _sizes(one: np.ndarray, other: np.ndarray) -> list[tuple[int, int]]:
    return list(zip(one.shape, other.shape, strict=True))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return False
    slack = _RELATIVE_SLACK.get(one.dtype, 0.0)
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, slack, slack * slack**0.5 * scale, equal_nan=True)
