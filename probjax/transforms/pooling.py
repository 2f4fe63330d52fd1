"""One target for rows that several processes hold between them, each having loaded its own.

Each process checks a model of its own rows. All then trace the function at the size of the whole,
with arrays whose rows stay on their own devices, and XLA adds the sums across those.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probjax.modeling.analysis import checked_structure
from probjax.modeling.checks import has_rows, require_rows
from probjax.modeling.columns import Column, columns_of, with_values
from probjax.modeling.common_labels import common_labels, labelled_columns, with_labels
from probjax.modeling.data import Matrix
from probjax.modeling.identity import Pooling
from probjax.modeling.left_out import sparing_left_out_rows, terms_to_spare
from probjax.modeling.local_rows import (
    LEAST_ROWS,
    LocalRows,
    Table,
    at_other_size,
    blank,
    local_tables,
)
from probjax.modeling.model import Model
from probjax.modeling.starts import NoStartFound, Region, require_finite_terms
from probjax.modeling.structure import Structure, names_of
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Observation
from probjax.runtime.cluster import (
    Shares,
    differing,
    distinct_digests,
    exchange,
    problems_of_all,
    require_other_processes,
    together,
)
from probjax.runtime.devices import Place
from probjax.runtime.digests import digest_of_leaves
from probjax.runtime.errors import DataError, ModelError, list_some
from probjax.runtime.problems import Problem
from probjax.transforms.rewriting import Blocks, Rerun, rewrite


class _Result(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def problems(self) -> tuple[Problem, ...]: ...

    @property
    def info(self) -> Mapping[str, object]: ...


Result = TypeVar("Result", bound=_Result)


class Pooled(NamedTuple):
    """A job's `model` and its `structure`, of this process's rows, and the `target` of all rows.

    Attributes:
        info: For the result. It is empty if the process holds all the rows.
        digests: Of each process's rows.
    """

    model: Model
    structure: Structure
    target: Target
    info: Pooling
    digests: tuple[str, ...] = ()


def pool_rows(model: Model, local_rows: LocalRows, place: Place) -> Pooled:
    """Check a model, and with `local_rows` join it to those of the place's other processes."""
    if not local_rows:
        with together(place):
            structure = checked_structure(model)
        return Pooled(model, structure, structure.target, {})
    require_other_processes(place)
    labels = common_labels(labelled_columns(model) if isinstance(model, Model) else {}, place)
    model = _in_common_types(model, place)
    with together(place):
        model = with_labels(model, labels) if labels else model
        structure = checked_structure(model, is_share=True)
        tables = local_tables(structure, local_rows)
    idle = _require_same_but_for(tables, structure, place)
    for name in structure.slots.observations:
        require_rows(name, exchange(place, has_rows(structure, name)))
    digests = [_digests_of(table, place) for table in tables]
    shares = {table: Shares.among(place, table.rows) for table in tables}
    target = _target_of_all(structure, shares, idle, place)
    info = Pooling(
        local_rows={name: shares[table].counts for table in tables for name in table.terms},
        responses=digest_of_leaves(exchange(place, _digest_of_responses(structure))),
    )
    if labels:
        info["common_labels"] = labels
    return Pooled(model, structure, target, info, tuple(d for one in digests for d in one))


def of_all_processes(result: Result, pooled: Pooled, place: Place) -> Result:
    """A `Fit` or a `Posterior`, with the problems of every process's rows and `pooled.info`."""
    if not pooled.info:
        return result
    problems = problems_of_all(place, result.problems)
    return replace(result, problems=problems, info={**result.info, **pooled.info})


@contextlib.contextmanager
def naming_faulty_rows(pooled: Pooled, region: Region, place: Place) -> Iterator[None]:
    """If no start is found, each process looks for the cause in its own rows."""
    try:
        yield
    except NoStartFound:
        if pooled.info:
            with together(place):
                require_finite_terms(pooled.structure.target, region.centre, pooled.model.data)
        raise


def _in_common_types(model: Model, place: Place) -> Model:
    """Give each column the type that it would have with all the processes' rows joined.

    One process may happen to hold only whole numbers, and would then trace another program.
    """
    columns = columns_of(model.data) if isinstance(model, Model) else ()
    own = {column.name: np.result_type(column.array).name for column in columns}
    found = exchange(place, own)
    promoted = {}
    for column in columns:
        dtype = np.result_type(*(types[column.name] for types in found if column.name in types))
        if dtype != own[column.name]:
            promoted[column.path] = column.holding(np.asarray(column.array, dtype))
    return replace(model, data=with_values(model.data, promoted)) if promoted else model


def _require_same_but_for(
    tables: Sequence[Table], structure: Structure, place: Place
) -> list[Column]:
    """Whatever is not one of the tables' rows counts once, so all processes must agree on it.

    Returns:
        The columns that differ all the same, but that the model never reads.
    """
    names = [[table.terms, names_of(table.columns)] for table in tables]
    names += [[list(structure.sites), names_of(structure.columns)]]
    if differing(place, {"tables": names}):
        raise ModelError("The processes differ in their model functions, or in local_rows=.")
    local = {column for table in tables for column in table.columns}
    parts: dict[str, object] = {repr(name): value for name, value in structure.model.fixed.items()}
    for column in structure.columns:
        heads = column.value.columns if isinstance(column.value, Matrix) else ()
        if column in local:
            parts[f"the columns of {column.name!r}"] = (column.shape[1:], heads)
        else:
            parts[repr(column.name)] = (column.shape, heads, np.asarray(column.array, float))
    different = differing(place, parts)
    unread = [c for c in structure.columns if c not in local and not structure.axes.is_used(c)]
    idle = {repr(column.name): column for column in unread if repr(column.name) in different}
    if others := [name for name in different if name not in idle]:
        terms = list_some(repr(name) for table in tables for name in table.terms)
        raise DataError(
            f"The processes differ in {list_some(others)}, but only the rows of {terms} may be "
            "their own. Give every process the same values there, in the same order."
        )
    return list(idle.values())


def _digest_of_responses(structure: Structure) -> str:
    slots = jax.tree.leaves([term.data for term in structure.slots.observations.values()])
    known = (structure.evaluate(slot) for slot in slots if structure.is_known(slot))
    return digest_of_leaves([digest_of_leaves(np.asarray(array, float)) for array in known])


def _digests_of(table: Table, place: Place) -> list[str]:
    arrays = [column.array for column in table.columns]
    cure = "name only the other terms in local_rows=, or leave it out"
    return distinct_digests(place, arrays, repr(table.terms[0]), cure)


def _target_of_all(
    structure: Structure, shares: Mapping[Table, Shares], idle: Sequence[Column], place: Place
) -> Target:
    """Trace the model at the size of all the rows, and bind it to arrays spread over devices."""
    tables = list(shares)
    columns = {column: share for table, share in shares.items() for column in table.columns}
    types = {column: np.result_type(column.array) for column in [*columns, *idle]}
    spared = {name for own in exchange(place, terms_to_spare(structure)) for name in own}
    blanks = {c: blank((share.length, *c.shape[1:]), types[c]) for c, share in columns.items()}
    blanks |= {c: blank((LEAST_ROWS, *c.shape[1:])[: len(c.shape)], types[c]) for c in idle}
    masks = [blank((share.length,), np.dtype(bool)) for share in shares.values()]
    with together(place):
        whole = at_other_size(structure, tables, blanks)
        target = _without_padding(
            sparing_left_out_rows(whole, sorted(spared)).target, tables, masks
        )
    _require_same_program(target, structure, place)
    bound = list(target.program.bound)
    with together(place):
        for number, column in enumerate(structure.columns):
            if column in columns:
                bound[number] = columns[column].spread(column.array)
        bound[-len(masks) :] = [share.real_rows() for share in shares.values()]
    return target.with_program(target.program.with_bound(bound))


def _without_padding(whole: Target, tables: Sequence[Table], masks: list[np.ndarray]) -> Target:
    """The target in which only the rows that these masks mark count. The others fill devices up."""

    def evaluate(rerun: Rerun, masks: Sequence[ArrayLike], blocks: Blocks) -> Evaluation:
        run: Evaluation = rerun.at(blocks).read(whole.program.outputs)
        real = {name: mask for t, mask in zip(tables, masks, strict=True) for name in t.terms}
        densities = {n: jnp.where(mask, run.log_likelihoods[n], 0.0) for n, mask in real.items()}
        terms = {n: _only(term, real[n]) for n, term in run.observations.items() if n in real}
        return run._replace(
            observations=run.observations | terms, log_likelihoods=run.log_likelihoods | densities
        )

    return rewrite(whole, evaluate, masks)


def _only(term: Observation, rows: ArrayLike) -> Observation:
    where = rows if term.where is None else ((term.where != 0).T & rows).T
    return Observation(term.name, term.distribution, *term.data._replace(where=where))


def _require_same_program(target: Target, structure: Structure, place: Place) -> None:
    program = target.program
    labels = [quantity.axis_labels for quantity in target.layout.quantities]
    if not differing(place, {"program": (program.digest, program.constants, labels)}):
        return
    cure = (
        f"m.process takes the points of {next(iter(structure.placings))!r} from the rows, so all "
        "must have the same ones, and for a spline equally often. Or pass a basis in as data."
        if structure.placings
        else "Give each the same function, the same global variables and the same other arguments, "
        "such as the number of groups."
    )
    raise ModelError(f"The model is not the same in every process, apart from its rows. {cure}")
