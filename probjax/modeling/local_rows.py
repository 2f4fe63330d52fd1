"""Which of a model's data each process holds only some rows of, and whether that can be right.

The likelihood of all the rows is the product of the processes' own only if no row's density
reads another row. Each process's model is then also a true model of its own rows, and can predict.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from probjax.distributions.base import is_built_in
from probjax.modeling.analysis import with_other_rows
from probjax.modeling.columns import Column
from probjax.modeling.discrete import discrete_names
from probjax.modeling.encoded import Encoded
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure, names_of
from probjax.program.axes import Axes, Axis
from probjax.program.digest import describe
from probjax.program.flow import Shape, Step
from probjax.runtime.errors import DataError, ModelError, list_some, require_known

LocalRows = bool | str | Sequence[str]

LEAST_ROWS = 2  # An axis of one entry cannot be told from one that broadcasts.


class Table(NamedTuple):
    """Columns whose rows go together, and the likelihood terms that have those rows."""

    axis: Axis
    terms: tuple[str, ...]
    columns: tuple[Column, ...]

    @property
    def rows(self) -> int:
        return self.columns[0].shape[0]


def local_tables(structure: Structure, local_rows: LocalRows) -> list[Table]:
    """The tables of the named terms, or of all that have rows. Raises unless they can be split."""
    _require_plain(structure)
    graph = structure.axes.graph
    densities = structure.slots.log_likelihoods
    axes = {name: graph.of(slot)[0] for name, slot in densities.items() if graph.of(slot)}
    tables = []
    for axis in dict.fromkeys(axes[name] for name in _named_terms(structure, local_rows)):
        terms = tuple(name for name in axes if axes[name] == axis)
        tables.append(_table_along(structure, axis, terms))
    longer = {
        column: blank((table.rows + 1, *column.shape[1:]), column.array.dtype)
        for table in tables
        for column in table.columns
    }
    at_other_size(structure, tables, longer)
    return tables


def _require_plain(structure: Structure) -> None:
    if isinstance(structure.model.function, Encoded):
        _refuse(
            "a formula takes its columns, centres and priors from the rows that it is given",
            "Write the model as a function",
        )
    if not structure.is_traced:
        _refuse(
            "the function gives its data to NumPy, pandas or per_group, or branches on them, so it "
            "would see the rows of only one process",
            "Use jax.numpy, and pass anything else in as data",
        )
    if imputed := list(structure.imputed.values()):
        _refuse(f"{imputed[0]!r} imputes, and each gap is a parameter", "Use where= instead")
    if discrete := discrete_names(structure.target):
        _refuse(f"{discrete[0]!r} is a discrete unknown", "Sum it out by hand, as pj.Mixture does")


def _named_terms(structure: Structure, local_rows: LocalRows) -> list[str]:
    densities = structure.slots.log_likelihoods
    with_rows = [name for name, slot in densities.items() if structure.program.shape(slot)]
    if isinstance(local_rows, bool | np.bool_):
        # A term that reads no data is a penalty, which counts once.
        names = [name for name in with_rows if structure.columns_behind(densities[name])]
    else:
        names = [local_rows] if isinstance(local_rows, str) else list(local_rows)
        require_known(names, densities, "local_rows")
    if not names or not set(names) <= set(with_rows):
        _refuse(
            "it needs a term with a log likelihood for each row",
            "Give m.observe or m.add the rows, and not their sum or one joint density",
        )
    return names


def _table_along(structure: Structure, axis: Axis, terms: tuple[str, ...]) -> Table:
    graph = structure.axes.graph
    if graph.size(axis) < LEAST_ROWS:
        raise DataError(f"Each process needs {LEAST_ROWS} rows of {terms[0]!r} or more.")
    for site in structure.having(Role.PARAMETER, Role.FIXED, Role.DERIVED):
        if axis in graph.of(structure.slot(site.name)):
            _refuse(
                f"{site.name!r} has a value for each row of {terms[0]!r}, and every process holds "
                "every parameter and derived quantity whole",
                "Index a parameter by a column of labels, and derive nothing by row. If these are "
                "not rows of data, name only the other terms in local_rows=",
            )
    columns = tuple(column for column in structure.columns if axis in structure.axes.of(column))
    for column in columns:
        if axis in structure.axes.of(column)[1:]:
            _refuse(f"{column.name!r} has the rows on a later axis", "Put them on its first")
    _require_row_by_row(structure, axis, terms)
    if not columns:
        _refuse_tied_rows(f"does not take the rows of {terms[0]!r} one by one from its arguments")
    return Table(axis, terms, columns)


def _require_row_by_row(structure: Structure, axis: Axis, terms: tuple[str, ...]) -> None:
    """No step may read across the rows, or make values that depend on a row's position."""
    graph, run = structure.axes.graph, structure.slots
    observed = (name for name in terms if name in run.observations)
    of_users = [name for name in observed if not is_built_in(run.observations[name].distribution)]
    slots = structure.relevant | structure.flow.upstream(run.log_likelihoods[n] for n in of_users)
    for step in (step for step in structure.flow.steps if not slots.isdisjoint(step.outputs)):
        if axis in graph.crossing(step).read:
            read = list_some(names_of(structure.columns_behind(step.inputs)))
            _refuse_tied_rows(f"reads across the rows of {read or repr(terms[0])} ({step.name})")
        for inner in step.nested():
            if (
                not inner.bodies
                and axis in graph.crossing(inner).made
                and _counts(inner, graph, axis)
            ):
                _refuse_tied_rows(f"gives each row of {terms[0]!r} a value by its position")


def _counts(step: Step, graph: Axes, axis: Axis) -> bool:
    """Whether a step that lays out this axis may give its entries different values."""
    if step.name == "iota":
        return graph.of(step.outputs[0])[step.params["dimension"]] == axis
    return step.name != "broadcast_in_dim"


def at_other_size(
    structure: Structure, tables: Sequence[Table], arrays: Mapping[Column, np.ndarray]
) -> Structure:
    """Trace the model with other numbers of rows. Raises if anything but those then changes.

    Only so does `len(y)` show, which Python has worked out before the program begins.
    """
    try:
        other = with_other_rows(structure, arrays)
    except (DataError, ModelError, TypeError, IndexError) as error:
        _refuse_tied_rows(f"works for only one number of rows ({error})")
    if not _differ_only_along({table.axis for table in tables}, structure, other):
        _refuse_tied_rows("computes something else for another number of rows")
    return other


def blank(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array to trace with, which takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _differ_only_along(axes: Collection[Axis], structure: Structure, other: Structure) -> bool:
    flow, graph = structure.flow, structure.axes.graph
    steps = [
        [inner.name for step in s.flow.steps for inner in step.nested()] for s in (structure, other)
    ]
    if steps[0] != steps[1] or len(flow.shapes) != len(other.flow.shapes):
        return False
    # A column that the model ignores may have any size.
    inner = [slot for step in flow.steps for part in step.nested() for slot in part.outputs]
    for slot in inner:
        sizes = zip(graph.of(slot), flow.shapes[slot], other.flow.shapes[slot], strict=False)
        if any(one != another and axis not in axes for axis, one, another in sizes):
            return False
    ours, theirs = structure.program.known, other.program.known
    constants = ours.keys() - structure.program.bound_slots
    return all(_are_alike(ours[slot], theirs.get(slot)) for slot in constants)


def _are_alike(one: np.ndarray, other: np.ndarray | None) -> bool:
    """Equal; or, as `np.ones(len(y))` is, the same all along each axis that has changed."""
    if other is None or np.ndim(one) != np.ndim(other):
        return False
    if np.shape(one) == np.shape(other):
        return describe(one) == describe(other)
    sizes = zip(np.shape(one), np.shape(other), strict=True)
    first = one[tuple(slice(None if size == then else 1) for size, then in sizes)]
    return bool(np.all(one == first) and np.all(other == first))


def _refuse_tied_rows(fault: str) -> NoReturn:
    _refuse(
        f"each row must stand alone, but the model {fault}, as it does if it uses x.mean(), "
        "len(y), a row's number or a lag",
        "Work such values out beforehand, from all the rows, and pass them as data. To pick an "
        "entry from each row, use jnp.take_along_axis",
    )


def _refuse(cause: str, cure: str) -> NoReturn:
    raise ModelError(
        f"local_rows= cannot be used: {cause}. {cure}. Or give every process all the rows, and "
        "leave local_rows out."
    ) from None
