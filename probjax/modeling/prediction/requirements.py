"""What new data must satisfy before anything is drawn."""

import itertools
from collections.abc import Mapping

import jax
import numpy as np
import pandas as pd

from probjax.modeling.columns import Column
from probjax.modeling.labels import Labels
from probjax.modeling.prediction.changes import Changes
from probjax.modeling.prediction.faults import TO_A_PROCESS
from probjax.modeling.prediction.plan import Plan
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.axes import Axis
from probjax.runtime.errors import DataError, ModelError, list_some
from probjax.runtime.problems import warn

_ORDERED_KINDS = ("integer", "floating", "mixed-integer-float", "date", "datetime", "period")
_UNEVEN = 1.25  # A step this many times the fitted ones' is a gap. Months differ by less.


def require_no_gaps(
    structure: Structure, arrays: Mapping[Column, np.ndarray], sparing_left_out: bool
) -> None:
    """Refuse missing predictors. With `sparing_left_out`, a term that can leave rows out may."""
    read = set[Column]()
    for term in structure.slots.observations.values():
        if not sparing_left_out or (term.where is None and term.weights is None):
            read |= _predictors(structure, term.distribution)
    priors = (p for name, p in structure.slots.priors.items() if name not in structure.imputed)
    read |= _predictors(structure, [prior.distribution for prior in priors])
    columns = (c for c in arrays if c in read and c not in structure.tested_columns)
    if gaps := [where for c in columns if (where := Column(c.path, c.holding(arrays[c])).gaps())]:
        raise DataError(f"Values are missing from {'; '.join(gaps)}. Drop or fill in those rows.")


def require_followed_responses(plan: Plan) -> None:
    """A drawn response cannot go where only plain arrays can."""
    inspection = plan.structure.slots.inspection
    escaped = plan.structure.flow.upstream(s for s in inspection.escaped if s in plan.changed)
    for name in (name for name, slot in inspection.responses.items() if slot in escaped):
        raise ModelError(
            f"The value that m.observe({name!r}, ...) returns is a draw here, which NumPy, SciPy "
            "and pandas cannot take. Use jax.numpy on it."
        )


def check_unseen_labels(structure: Structure, changes: Changes) -> None:
    """An unseen label needs something of its own in the model, or a place in a sequence."""
    axes = structure.axes
    for axis, labels in changes.labels.items():
        known, columns = axes.levels[axis]
        unseen = labels[len(known) :]
        name = next(column.name for column in columns if column in changes.arrays)
        paired = [mismatch for mismatch in axes.mismatches if mismatch.column in columns]
        for mismatch in paired:
            if mismatch.labels[len(known) : len(labels)] != unseen:
                raise DataError(
                    f"{name!r} was not fitted with {list_some(map(repr, unseen))}, and its codes "
                    f"index {mismatch.owner!r} by position. Fit with the same labels on both, by "
                    "pj.groups(column, labels=...)."
                )
        if paired:
            continue
        is_read = any(axes.is_used(c) and c not in structure.escaped_columns for c in columns)
        if any(map(axes.is_arithmetic, columns)) or _is_a_sequence(structure, axis):
            _require_continuation(name, known, unseen)
        elif is_read and axis not in axes.graph.among(structure.relevant):
            warn(
                f"{name!r} was not fitted with {list_some(map(repr, unseen))}. The model only "
                "compares it with other labels, so such a row counts as having none of them."
            )


def _predictors(structure: Structure, slots: object) -> set[Column]:
    """The columns that reach these slots, other than as a response that `m.observe` returns."""
    marks: dict[int, Column | None] = {slot: c for c, slot in structure.columns.items()}
    marks |= dict.fromkeys(structure.slots.inspection.responses.values())
    sources = structure.flow.sources(marks)
    return {c for slot in jax.tree.leaves(slots) for c in sources[slot] if c is not None}


def _is_a_sequence(structure: Structure, axis: Axis) -> bool:
    """Whether a term depends on the order of an axis's entries, as through a running sum."""
    graph = structure.axes.graph
    terms = [term.distribution for term in structure.slots.observations.values()]
    added = [structure.slot(site.name) for site in structure.having(Role.LIKELIHOOD)]
    needed = structure.flow.upstream(jax.tree.leaves((terms, added)))
    for step in structure.flow.steps:
        if graph.passes_on(step) and not needed.isdisjoint(step.outputs):
            read, made = graph.crossing(step)
            is_long = any(graph.size(own) > 1 for own in made)
            if axis in read and is_long and graph.is_serial(step, frozenset([axis])):
                return True
    return False


def _require_continuation(name: str, known: Labels, unseen: Labels) -> None:
    """Unseen labels go after the fitted ones. That is right only if they come next."""
    labels = pd.Index([*known, *unseen])
    listed = list_some(map(repr, unseen))
    if not labels.inferred_type.startswith(_ORDERED_KINDS):
        warn(f"The model uses the order of {name!r}, in which {listed} are taken to come last.")
        return
    if not labels[len(known) - 1 :].is_monotonic_increasing:
        raise DataError(
            f"The model uses the order of {name!r}, so a new label must come after the last fitted "
            f"one, {known[-1]!r}; {listed} do not all do so. Fit with every label, by "
            f"pj.groups(column, labels=...). {TO_A_PROCESS}"
        )
    steps = [later - earlier for earlier, later in itertools.pairwise(labels)]
    fitted = steps[: len(known) - 1]
    if fitted and max(steps[len(fitted) :]) > np.median(fitted) * _UNEVEN:
        warn(
            f"The model uses the order of {name!r}, in which each of {listed} is one step after "
            "the label before, though the gap is longer than most fitted ones. Ask for the labels "
            "between them too."
        )
