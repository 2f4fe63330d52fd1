"""Past an obstacle: trace the function again on the new data, and test that rows stand alone.

The test runs it on the fitted rows, on the new ones, and on both together. Every row must come out
the same with the others as without them.
"""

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
from probjax.modeling.prediction.changes import Changes
from probjax.modeling.prediction.effects import Source, by_label, matched_sites
from probjax.modeling.prediction.plan import run_everything
from probjax.modeling.prediction.planner import absence
from probjax.modeling.prediction.replay import Arrays, Draw, Scenario, drawn_slots
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.axes import Axis
from probjax.program.flow import LOOPS, Slot
from probjax.runtime.errors import DataError, ModelError
from probjax.runtime.problems import InferenceWarning

Part = tuple[str, str]  # See `Draw.read`.

_RELATIVE_SLACK = {np.dtype(np.float64): 1e-7, np.dtype(np.float32): 1e-3}
_STAND_IN = 0.5  # For a parameter whose draws were not kept.


class Retraced:
    """A model traced on new data.

    Args:
        fitted: The model as it was fitted.
        base: The same with any new settings, to which `changes` apply.
        changes: The new rows and labels.
        afresh: The parameters that have a value for each new row.
    """

    def __init__(
        self, fitted: Structure, base: Structure, changes: Changes, afresh: Collection[str]
    ) -> None:
        self._fitted = fitted
        self._base = base
        self._changes = changes
        self._afresh = afresh
        stand_ins = {column: self._stand_in(column) for column in changes.lacking}
        self._arrays = {**changes.arrays, **stand_ins}
        self._structure = self._trace(self._arrays)

    def scenario(self, redraw: bool) -> Scenario:
        """How to draw from it."""
        structure = self._structure
        sources = self._sources(structure)
        faults = {
            slot: error
            for column, error in absence(self._base, self._changes).items()
            for slot in self._slots_from(column)
        }
        plan = run_everything(structure, drawn_slots(structure, sources, redraw), faults)
        return Scenario(plan, sources, redraw)

    def unsound(self, parts: Collection[Part], stored: Arrays) -> set[Part]:
        """Those of these parts of the model in which a row depends on the others."""
        changes = self._changes
        is_as_fitted = all(np.array_equal(x, column.array) for column, x in self._arrays.items())
        if is_as_fitted and not self._afresh:
            return set()
        try:
            joined = self._trace(self._after_the_fitted_rows())
            runs = [self._probe(s, stored) for s in (self._base, self._structure, joined)]
            values = {part: [_values(run, part) for run in runs] for part in parts}
        except (DataError, ModelError, TypeError, ValueError, IndexError):
            return set(parts)
        unsound = set()
        for part, (before, alone, together) in values.items():
            site = self._base.sites[part[1]]
            is_summary = [x.shape for x in before] == [x.shape for x in together]
            if site.role is Role.DERIVED and (
                site.dimensions or (is_summary and not changes.fresh)
            ):
                continue
            if site.role is Role.PARAMETER and site.name not in self._afresh:
                continue  # Its entries are in the order of its labels, not of the rows.
            if len(before) != len(together) or not all(map(_stands_alone, before, alone, together)):
                unsound.add(part)
        return unsound

    def is_a_series_of_its_own(self) -> bool:
        """Whether new rows that fail the test may still be meant: as a recursion's whole input."""
        graph = self._base.axes.graph
        series = self._base.axes.series_of(self._changes.fresh)
        loops = (step for step in self._base.flow.steps if step.name in LOOPS)
        return not self._afresh and any(
            not self._base.is_known(step.outputs[0])
            and not series.isdisjoint(frozenset[Axis]().union(*graph.crossing(step)))
            for step in loops
            if not self._base.relevant.isdisjoint(step.outputs)
        )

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
            return analyse(model)

    def _sources(self, structure: Structure) -> dict[str, Source]:
        sources = dict.fromkeys(self._afresh, Source())
        for site in structure.having(Role.PARAMETER):
            if site.name not in self._afresh:
                sources |= by_label(self._fitted, site.name, site.shape, site.quantity.axis_labels)
        return sources

    def _stand_in(self, column: Column) -> np.ndarray:
        array = column.array
        for number, axis in enumerate(self._base.axes.of(column)):
            size = self._changes.sizes.get(axis, array.shape[number])
            array = array.take(np.arange(size), axis=number, mode="wrap")
        return np.nan_to_num(array, nan=1.0)

    def _slots_from(self, column: Column) -> list[Slot]:
        """Where a lacking column's stand-in enters. If it escapes, see what changes with it."""
        structure = self._structure
        [slot] = (slot for own, slot in structure.columns.items() if own.path == column.path)
        if slot not in structure.flow.upstream(structure.slots.inspection.escaped):
            return [slot]
        known = structure.program.known
        for other in _alterations(column, self._arrays[column]):
            try:
                program = self._trace({**self._arrays, column: other}).program
            except Exception:  # The function may refuse such values in any way.
                continue
            if [s.inputs for s in program.flow.steps] == [s.inputs for s in structure.flow.steps]:
                others = program.known
                return [s for s, x in known.items() if not np.array_equal(x, others[s], True)]
        return list(known)

    def _after_the_fitted_rows(self) -> dict[Column, np.ndarray]:
        axes = self._base.axes
        moved = {axes.of(column)[0] for column in self._changes.arrays if axes.has_rows(column)}
        moved = (moved | self._changes.fresh) - axes.levels.keys()
        joined = dict(self._arrays)
        for column in self._base.columns:
            for number in (n for n, axis in enumerate(axes.of(column)) if axis in moved):
                new = self._arrays.get(column, column.array)
                joined[column] = np.concatenate([column.array, new], axis=number)
        return joined

    def _probe(self, structure: Structure, stored: Arrays) -> Draw:
        """A run in NumPy, with a fitted value in place of each that would be drawn."""
        graph = self._base.axes.graph
        rows = self._base.axes.rows - self._base.axes.levels.keys()
        values = {}
        for site in structure.having(Role.PARAMETER):
            name = site.name
            value = stored.get(name, np.full(self._fitted.sites[name].shape, _STAND_IN))
            own = graph.of(self._base.slot(name))
            if (not site.dimensions and not rows.isdisjoint(own)) or name in self._afresh:
                value = np.full(site.shape, value.flat[0])
            elif found := by_label(self._fitted, name, site.shape, site.quantity.axis_labels):
                value = value[np.ix_(*(np.where(p == UNSEEN, 0, p) for p in found[name].places))]
            values[name] = value
        scenario = Scenario(run_everything(structure, (), {}), {}, redraw=False)
        return Draw(scenario, np.zeros(2, np.uint32), values)  # type: ignore[arg-type]


def _values(draw: Draw, part: Part) -> list[np.ndarray]:
    method, name = part
    return [np.asarray(leaf) for leaf in jax.tree.leaves(getattr(draw, method)(name))]


def _alterations(column: Column, array: np.ndarray) -> list[np.ndarray]:
    """Arrays of the same shape and type, with every entry changed."""
    if column.is_labels:
        return [(array + 1) % len(column.value)]
    return [~array] if array.dtype == bool else [-1 - array, 2 * np.abs(array) + 1]


def _stands_alone(before: np.ndarray, alone: np.ndarray, together: np.ndarray) -> bool:
    """Whether the fitted and the new rows' values are the first and the last of the joined ones."""
    if not before.ndim == alone.ndim == together.ndim:
        return False
    first = together[tuple(slice(size) for size in before.shape)]
    last = together[
        tuple(slice(max(0, whole - size), None) for size, whole in _sizes(alone, together))
    ]
    if _agree(before, first) and _agree(alone, last):
        return True
    # The function may put the rows in an order of its own.
    return _agree(np.sort(np.append(before, alone)), np.sort(together, axis=None))


def _sizes(one: np.ndarray, other: np.ndarray) -> list[tuple[int, int]]:
    return list(zip(one.shape, other.shape, strict=True))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return False
    slack = _RELATIVE_SLACK.get(one.dtype, 0.0)
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, slack, slack * slack**0.5 * scale, equal_nan=True)
