"""Find faults in the data before any long work, by reading the traced model in NumPy."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import jax
import numpy as np

from probjax.distributions.supports import Interval
from probjax.modeling.columns import Column, with_values
from probjax.modeling.discrete import discrete_names
from probjax.modeling.encoded import in_users_table
from probjax.modeling.incomplete_checks import check_intervals, check_weights_of_gaps
from probjax.modeling.index_checks import check_indices
from probjax.modeling.label_checks import check_labels
from probjax.modeling.layout import arbitrary_point
from probjax.modeling.left_out import left_out_rows
from probjax.modeling.process_checks import check_processes
from probjax.modeling.record import ModelRecord
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure, names_of
from probjax.modeling.target import Target
from probjax.program.flow import Slot
from probjax.runtime.errors import DataError, ModelError, list_rows, list_some
from probjax.runtime.problems import Problem, warn

Analyse = Callable[[ModelRecord], Structure]

_JUST_POSITIVE = 1e-3  # Tried in place of a fixed 0, to see whether that is what breaks a density.


def check(structure: Structure, analyse: Analyse) -> None:
    """Raise for the first fault found. `analyse` may be asked about variants of the model."""
    require_responses(structure)
    for site in structure.having(Role.OBSERVED):
        check_intervals(structure, site.name)
    _check_gaps(structure, analyse)
    for site in structure.having(Role.OBSERVED):
        _check_row_options(structure, site.name)
        check_weights_of_gaps(structure, site.name)
        _check_support(structure, site.name)
    for site in structure.having(Role.FIXED):
        _check_fixed_value(structure, site.name)
    check_processes(structure, {})
    check_indices(structure)
    check_labels(structure)


def require_responses(structure: Structure) -> None:
    """Refuse a term whose value is None, since there is then no density."""
    for name in structure.unobserved:
        absent = [repr(name) for name, value in structure.model.data.items() if value is None]
        which = f" No data, or no column, was given for {list_some(absent)}." if absent else ""
        raise DataError(f"The value of {name!r} is None, which only simulation allows.{which}")


def _check_gaps(structure: Structure, analyse: Analyse) -> None:
    """A missing value may reach a term only in a row left out, or if the model tests for it."""
    incomplete = [c for c in structure.columns if c.gaps() and c not in structure.tested_columns]
    reached = {
        c: _term_reached(structure, structure.columns[c], np.isnan(c.array)) for c in incomplete
    }
    needed = {column: term for column, term in reached.items() if term}
    if needed and _numpy_removes_gaps(structure, list(needed)):
        for column in (column for column in needed if column not in structure.escaped_columns):
            _warn_of_compared_gaps(column)
    elif needed:
        terms = list_some(map(repr, dict.fromkeys(needed.values())))
        gaps = "; ".join(column.gaps() for column in needed)
        raise DataError(
            f"The density of {terms} needs values that are missing (NaN, None or NA) from {gaps}. "
            "Drop or fill in those rows, or leave them out with where= in m.observe. Or observe "
            'the column with missing="impute", and use the value that m.observe returns.'
        )
    for name, term in structure.slots.observations.items():
        if term.imputes:
            _check_gaps_left_out(structure, name)
    for column in incomplete:
        if column in structure.escaped_columns and _count_as_numbers(structure, column, analyse):
            _warn_of_compared_gaps(column)


def _check_gaps_left_out(structure: Structure, name: str) -> None:
    """A term that imputes still returns NaN in the rows that it leaves out."""
    value = structure.slots.observations[name].value
    if not structure.is_known(value):
        return
    unfilled = np.isnan(structure.evaluate(value)) & ~structure.gaps(name)
    returned = structure.slots.inspection.responses[name]
    if unfilled.any() and (reader := _term_reached(structure, returned, unfilled)):
        raise DataError(
            f"The density of {reader!r} needs {name!r} in {list_rows(unfilled)}, where that is "
            "missing but not imputed, since where= or weights= leaves it out. Leave those rows "
            "out of both terms, or of neither."
        )


def _warn_of_compared_gaps(column: Column) -> None:
    warn(
        f"Values are missing from {column.gaps()}, and the model turns them into numbers without "
        "testing for them. A comparison, such as x > 0, counts NaN as False. If that is not meant, "
        "drop or fill in those rows."
    )


def _numpy_removes_gaps(structure: Structure, columns: list[Column]) -> bool:
    """Whether no NaN is left in what NumPy makes of these columns, as after `np.fmax(x, 0)`."""
    reached = structure.flow.downstream(structure.columns[column] for column in columns)
    results = [x for slot, x in structure.from_numpy.items() if slot in reached]
    is_gone = not any(np.isnan(x).any() for x in results)
    return not structure.is_traced and is_gone


def _term_reached(structure: Structure, source: Slot, gaps: np.ndarray) -> str | None:
    """The first term in which the `gaps` of an array take part, if any."""
    run = structure.slots
    imputing = {term.value: False for term in run.observations.values() if term.imputes}
    marks = structure.flow.sources(imputing | {source: True})
    reached = {slot for slot, found in marks.items() if True in found}
    masks = left_out_rows(structure)
    for name, slot in (run.log_priors | run.log_likelihoods).items():
        if slot not in reached:
            continue
        if filled := structure.imputed.get(name):  # Its prior is that term's, in the gaps.
            if _only_in_rows(structure, source, gaps, filled, ~structure.gaps(filled)):
                continue
            return filled
        term = run.observations.get(name)
        if term is None or (term.where is None and term.weights is None):
            return name
        if not reached.isdisjoint(jax.tree.leaves((term.where, term.weights))):
            return name
        # The rows of its value that count are checked against its support.
        if reached.isdisjoint(jax.tree.leaves((term.distribution, term.censored))):
            continue
        if name not in masks or not _only_in_rows(structure, source, gaps, name, masks[name]):
            return name
    return None


def _only_in_rows(
    structure: Structure, source: Slot, gaps: np.ndarray, name: str, left_out: np.ndarray
) -> bool:
    """Whether an array's gaps reach a term's distribution only in the rows left out."""
    graph = structure.axes.graph
    term = structure.slots.observations[name]
    own = graph.of(source)
    axes = graph.of(term.value)[: min(len(own), left_out.ndim)]
    if not axes or own[: len(axes)] != axes:
        return False
    between = structure.flow.downstream([source])
    between &= structure.flow.upstream(jax.tree.leaves(term.distribution))
    steps = (step for step in structure.flow.steps if not between.isdisjoint(step.outputs))
    if any(not graph.crossing(step).read.isdisjoint(axes) for step in steps):
        return False
    has_gaps = np.asarray(gaps).any(axis=tuple(range(len(axes), len(own))))
    wholly_left_out = np.asarray(left_out.all(axis=tuple(range(len(axes), left_out.ndim))))
    return bool(wholly_left_out[has_gaps].all())


def _count_as_numbers(structure: Structure, column: Column, analyse: Analyse) -> bool:
    """Whether a column that cannot be followed has its missing values taken as numbers.

    They are if the traced model stays the same with its least or greatest value in their place.
    """
    model, values = structure.model, column.array
    present = values[~np.isnan(values)]
    for extreme in (present.min(), present.max()) if present.size else ():
        filled = column.holding(np.where(np.isnan(values), extreme, values))
        other = analyse(replace(model, data=with_values(model.data, {column.path: filled})))
        if other.target.program.computes_the_same_as(structure.target.program):
            return True
    return False


def _check_row_options(structure: Structure, name: str) -> None:
    term = structure.slots.observations[name]
    for role, slot in (("where", term.where), ("censored", term.censored)):
        if structure.is_known(slot) and (wrong := ~np.isin(structure.evaluate(slot), (0, 1))).any():
            raise DataError(f"{role}= of {name!r} must be true or false; see {list_rows(wrong)}.")
    if structure.is_known(term.weights):
        weights = structure.evaluate(term.weights)
        if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise DataError(
                f"weights= of {name!r} cannot be negative, infinite or missing; see "
                f"{list_rows(wrong)}."
            )
    if not structure.is_share:
        require_rows(name, [has_rows(structure, name)])


def has_rows(structure: Structure, name: str) -> bool:
    """False if an observed term's `where=` leaves out every one."""
    where = structure.slots.observations[name].where
    is_imputed = name in structure.imputed.values()
    return is_imputed or not structure.is_known(where) or bool(structure.evaluate(where).any())


def require_rows(name: str, shares: Iterable[bool]) -> None:
    """Refuse a term unless it `has_rows` in some share of its data."""
    if not any(shares):
        raise DataError(f"{name!r} has no rows: where= leaves out every one.")


def _check_support(structure: Structure, name: str) -> None:
    term, inspection = structure.slots.observations[name], structure.slots.inspection
    is_known, evaluate = structure.is_known, structure.evaluate
    if is_known(inspection.in_support[name]):
        outside = ~evaluate(inspection.in_support[name])
    elif is_known(term.value) and all(x is None for x in (term.where, term.weights, term.upper)):
        outside = ~np.isfinite(evaluate(term.value))  # The support moves with a parameter.
    else:
        return
    if not outside.any():
        return
    found = evaluate(term.value)[outside] if is_known(term.value) else np.zeros(0)
    columns = names_of(
        structure.columns_behind(term.value) or [c for c in structure.columns if c.gaps()]
    )
    origin = f" (from {list_some(columns)})" if set(columns) - {repr(name)} else ""
    outside = in_users_table(structure.model.function, outside)
    if np.isnan(found).any():
        raise DataError(
            f"The value of {name!r}{origin} is missing or NaN in {list_rows(outside)}. "
            'Drop those rows, leave them out with where=, or give m.observe missing="impute".'
        )
    support = jax.tree.map(
        lambda slot: evaluate(slot)[()] if is_known(slot) else np.zeros(1),
        inspection.supports[name],
    )
    raise DataError(
        f"Under {type(term.distribution).__name__}, each value of {name!r}{origin} must be "
        f"{support.description}, but it is {list_some(found.tolist(), 3)} in "
        f"{list_rows(outside)}. Correct the data, or choose a distribution that allows them."
    )


def _check_fixed_value(structure: Structure, name: str) -> None:
    """It must be in its support. A scale may be 0 in `sd * z`, but not in a distribution."""
    inside = structure.slots.inspection.in_support[name]
    if structure.is_known(inside) and not structure.evaluate(inside).all():
        raise ModelError(f"The value that {name!r} is fixed at is outside its support.")
    slot, support = structure.slot(name), structure.prior(name).support
    if not isinstance(support, Interval) or not structure.is_known(support.low):
        return
    value, low = structure.evaluate((slot, support.low))
    if not np.any((value == 0) & (low == 0)):
        return
    run, layout = structure.slots, structure.target.layout
    point = layout.split(arbitrary_point(layout.size))
    affected = structure.flow.downstream([slot])

    def is_undefined(density: Slot, fixed: np.ndarray) -> bool:
        known = {**structure.from_numpy, slot: fixed}
        return bool(np.isnan(structure.program.evaluate(density, point, known=known)).any())

    for term, density in (run.log_priors | run.log_likelihoods).items():
        if density not in affected or not is_undefined(density, value):
            continue
        if not is_undefined(density, np.where(value == 0, _JUST_POSITIVE, value)):
            raise ModelError(
                f"{name!r} is fixed at 0, where the distribution of {term!r} has no density. To "
                "remove an effect or a source of noise, leave it out of the model instead."
            )


def find_jumps(target: Target) -> tuple[Problem, ...]:
    """The problem of parameters that the observed terms see only in steps, as a change point."""
    program, layout = target.program, target.layout
    marks, run = layout.marks(program.free_slots), program.outputs
    felt, sloped = (
        {name for term in run.observations for name in sources[run.log_likelihoods[term]]}
        for sources in (program.sources(marks), program.sources(marks, smooth=True))
    )
    jumping = felt - sloped - set(discrete_names(target))
    names = tuple(name for name in layout.names if name in jumping)
    message = (
        f"The likelihood depends on {list_some(names)} only through a comparison or rounding, so "
        "it jumps, and no gradient leads to better values. Give it a discrete prior, such as "
        'pj.DiscreteUniform; smooth the step (jax.nn.sigmoid); or sample with method="metropolis".'
    )
    return (Problem("jumps", names, message),) if names else ()
