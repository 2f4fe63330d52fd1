"""`Plan`: which values of a model's program change under new data, and how to compute them."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from probjax.modeling.index_checks import check_step
from probjax.modeling.structure import Structure
from probjax.program.axes import Axis
from probjax.program.flow import Shape, Slot, Step
from probjax.program.host import HOST
from probjax.program.running import Run, apply
from probjax.runtime.errors import ModelError

Deferred = Mapping[Slot, Callable[[], Any]]


@dataclass(frozen=True)
class Plan:
    """Which slots have `changed`. Some of those have `values`, or `faults`; the rest are run.

    Attributes:
        sizes: Of the axes that have new ones.
        kept: The summaries that keep their fitted values, though their inputs have changed.
        refused_steps: The names of the steps that could be neither run nor kept.
    """

    structure: Structure
    changed: Collection[Slot]
    values: Mapping[Slot, np.ndarray]
    faults: Mapping[Slot, Exception]
    sizes: Mapping[Axis, int]
    kept: Collection[Slot] = ()
    refused_steps: Collection[str] = ()

    def shape(self, slot: Slot) -> Shape:
        """A slot's shape under the new data."""
        shape = self.structure.flow.shapes[slot]
        if not self.sizes:
            return shape
        return tuple(map(self.sizes.get, self.structure.axes.graph.of(slot), shape))  # type: ignore[arg-type]

    def run(self, parameters: Deferred, drawn: Deferred) -> Run:
        """The new values, given the fitted `parameters` and the slots that are `drawn`."""
        structure = self.structure
        flow = structure.flow
        as_fitted = functools.partial(_apply, structure, structure.program.shape)
        fitted = Run(flow, structure.known(), as_fitted, parameters)
        unchanged = (slot for slot in range(len(flow.shapes)) if slot not in self.changed)
        deferred = {slot: functools.partial(fitted.__getitem__, slot) for slot in unchanged}
        deferred |= {slot: functools.partial(_raise, fault) for slot, fault in self.faults.items()}
        rule = functools.partial(_apply, structure, self.shape)
        return Run(flow, self.values, rule, {**deferred, **drawn})


def run_everything(
    structure: Structure,
    drawn: Collection[Slot],
    faults: Mapping[Slot, Exception],
    values: Mapping[Slot, np.ndarray] | None = None,
) -> Plan:
    """The plan in which all that follows the `drawn` slots, and those with `values`, is run."""
    values = values or {}
    replaced = {*drawn, *faults, *values}
    held = {structure.slot(name) for name in structure.target.layout.names} - replaced
    changed = set(replaced)
    for step in structure.flow.steps:
        if not changed.isdisjoint(step.inputs):
            changed.update(set(step.outputs) - held)
    return Plan(structure, changed, values, faults, {})


def _apply(
    structure: Structure, shape_of: Callable[[Slot], Shape], step: Step, inputs: list[Any]
) -> list[Any]:
    known = {s: x for s, x in zip(step.inputs, inputs, strict=True) if _is_concrete(x)}
    if step.name == HOST.name and len(known) < len(set(step.inputs)):
        raise ModelError(
            f"NumPy's {step.params['function'].name} cannot take a response that is drawn. Use "
            "jax.numpy on the value that m.observe returns."
        )
    check_step(structure, step, known.get, shape_of)
    return apply(structure.flow, step, inputs, shape_of)


def _is_concrete(value: Any) -> bool:
    return not isinstance(value, jax.core.Tracer)


def _raise(fault: Exception) -> None:
    raise fault
