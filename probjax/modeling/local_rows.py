"""Which of a model's data each process holds only some rows of, and whether that can be right.

The likelihood of all the rows is the product of the processes' own only if every row stands alone.
Then, too, each process's model is a true model of its own rows, and can predict.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import jax
import numpy as np

from probjax.modeling.analysis import with_other_rows
from probjax.modeling.columns import Column
from probjax.modeling.discrete import discrete_names
from probjax.modeling.encoded import Encoded
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure, names_of
from probjax.program.axes import Axis
from probjax.runtime.errors import DataError, ModelError, list_some, require_known

LocalRows = bool | str | Sequence[str]

_LEAST_ROWS = 2  # An axis of one entry cannot be told from one that broadcasts.
_ROWS_COMPARED = 1000
_ROUNDING = 1000  # In units of the last place: a matrix product depends on its size by less.


class Table(NamedTuple):
    """Columns whose rows go together, and the likelihood terms that have those rows."""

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
    _require_same_in_any_company(structure, tables)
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
        names = with_rows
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
    if graph.size(axis) < _LEAST_ROWS:
        raise DataError(f"Each process needs {_LEAST_ROWS} rows of {terms[0]!r} or more.")
    for site in structure.having(Role.PARAMETER, Role.FIXED, Role.DERIVED):
        if axis in graph.of(structure.slot(site.name)):
            _refuse(
                f"{site.name!r} has a value for each row of {terms[0]!r}, and every process holds "
                "every parameter and derived quantity whole",
                "Index a parameter by a column of labels, or leave m.derive out",
            )
    columns = tuple(column for column in structure.columns if axis in structure.axes.of(column))
    for column in columns:
        if axis in structure.axes.of(column)[1:]:
            _refuse(f"{column.name!r} has the rows on a later axis", "Put them on its first")
    for step in structure.flow.steps:
        if axis in graph.crossing(step).read and not structure.relevant.isdisjoint(step.outputs):
            read = list_some(names_of(structure.columns_behind(step.inputs)))
            _refuse_tied_rows(f"reads across the rows of {read or repr(terms[0])} ({step.name})")
    if not columns:
        _refuse_tied_rows(f"does not take the rows of {terms[0]!r} one by one from its arguments")
    return Table(terms, columns)


def _require_same_in_any_company(structure: Structure, tables: Sequence[Table]) -> None:
    """`len(x)` and a row's position leave no mark in the program, so the model is run on less."""
    samples = {table: _spaced(table.rows) for table in tables}
    halves = {table: rows[len(rows) // 2 :] for table, rows in samples.items()}
    try:
        of_samples, of_halves = (_what_it_computes(structure, rows) for rows in (samples, halves))
    except (DataError, ModelError, TypeError, IndexError) as error:
        _refuse_tied_rows(f"works for only one number of rows ({error})")
    local = {name for table in tables for name in table.terms}
    for name, arrays in of_samples.items():
        others = of_halves.get(name, [])
        pairs = zip(arrays, others, strict=False)
        if len(arrays) != len(others) or not all(_agree(*pair, name in local) for pair in pairs):
            _refuse_tied_rows(f"gives {name!r} other values when it has fewer rows")


def _spaced(rows: int) -> np.ndarray:
    return np.linspace(0, rows - 1, min(rows, _ROWS_COMPARED)).astype(int)


def _what_it_computes(
    structure: Structure, rows: Mapping[Table, np.ndarray]
) -> dict[str, list[np.ndarray]]:
    """By statement, on these rows. A density may be infinite, so its arguments are included."""
    cut = {column: column.array[kept] for table, kept in rows.items() for column in table.columns}
    target = with_other_rows(structure, cut).target
    run, layout = target.program.outputs, target.layout
    parts = (run.values, run.log_priors, run.log_likelihoods, run.observations)
    slots = {site.name: jax.tree.leaves([p.get(site.name) for p in parts]) for site in target.sites}
    point = np.sin(1.0 + np.arange(layout.size)) / 4
    found: dict[str, list[np.ndarray]] = target.program.evaluate(slots, layout.split(point))
    return found


def _agree(of_more: np.ndarray, of_fewer: np.ndarray, has_rows: bool) -> bool:
    if has_rows and of_more.ndim == of_fewer.ndim > 0:
        of_more = of_more[len(of_more) - len(of_fewer) :]
    slack = _ROUNDING * np.finfo(jax.dtypes.canonicalize_dtype(float)).eps
    is_alike = of_more.shape == of_fewer.shape
    return is_alike and np.allclose(of_more, of_fewer, slack, slack, equal_nan=True)


def _refuse_tied_rows(fault: str) -> NoReturn:
    _refuse(
        f"each row must stand alone, but the model {fault}, as it does if it uses x.mean(), "
        "len(y), a row's number or a lag",
        "Work such values out beforehand, from all the rows, and pass them as data",
    )


def _refuse(cause: str, cure: str) -> NoReturn:
    raise ModelError(
        f"local_rows= cannot be used: {cause}. {cure}. Or give every process all the rows, and "
        "leave local_rows out."
    ) from None
