"""One target for rows that several processes hold between them, each having loaded its own.

Each process checks a model of its own rows. All then trace the function at the size of the whole,
with arrays whose rows stay on their own devices, and XLA adds the sums across those.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probjax.modeling.analysis import checked_structure, with_other_rows
from probjax.modeling.columns import Column
from probjax.modeling.common_labels import common_labels, with_labels
from probjax.modeling.data import Matrix
from probjax.modeling.identity import Pooling
from probjax.modeling.left_out import sparing_left_out_rows, terms_to_spare
from probjax.modeling.local_rows import LocalRows, Table, local_tables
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
    require_other_processes,
    together,
)
from probjax.runtime.devices import Place
from probjax.runtime.errors import DataError, ModelError, list_some
from probjax.transforms.rewriting import Blocks, Rerun, rewrite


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
    labels = common_labels(model, place) if isinstance(model, Model) else {}
    with together(place):
        model = with_labels(model, labels) if labels else model
        structure = checked_structure(model)
        tables = local_tables(structure, local_rows)
    _require_same_but_for(tables, structure, place)
    digests = [_digests_of(table, place) for table in tables]
    shares = {table: Shares.among(place, table.rows) for table in tables}
    target = _target_of_all(structure, shares, place)
    info = Pooling(local_rows={name: shares[t].counts for t in tables for name in t.terms})
    if labels:
        info["common_labels"] = labels
    return Pooled(model, structure, target, info, tuple(d for one in digests for d in one))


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


def _require_same_but_for(tables: Sequence[Table], structure: Structure, place: Place) -> None:
    """Whatever is not one of the tables' rows counts once, so all processes must agree on it."""
    names = [[table.terms, names_of(table.columns)] for table in tables]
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
    if others := differing(place, parts):
        terms = list_some(repr(name) for table in tables for name in table.terms)
        raise DataError(
            f"The processes differ in {list_some(others)}, but only the rows of {terms} may be "
            "their own. Give every process the same values there, in the same order."
        )


def _digests_of(table: Table, place: Place) -> list[str]:
    arrays = [column.array for column in table.columns]
    cure = "name only the other terms in local_rows=, or leave it out"
    return distinct_digests(place, arrays, repr(table.terms[0]), cure)


def _target_of_all(structure: Structure, shares: Mapping[Table, Shares], place: Place) -> Target:
    columns = {column: share for table, share in shares.items() for column in table.columns}
    types = _common_types(list(columns), place)
    spared = {name for own in exchange(place, terms_to_spare(structure)) for name in own}
    with together(place):
        # These have the whole's shapes, and take no memory.
        blanks = {c: _blank((s.length, *c.shape[1:]), types[c]) for c, s in columns.items()}
        whole = sparing_left_out_rows(with_other_rows(structure, blanks), sorted(spared)).target
        masks = [_blank((share.length,), np.dtype(bool)) for share in shares.values()]
        target = _without_copies(whole, list(shares), masks)
    _require_same_program(target, structure, place)
    bound = list(target.program.bound)
    with together(place):
        for number, column in enumerate(structure.columns):
            if column in columns:
                own = column.array.astype(types[column], copy=False)
                bound[number] = columns[column].spread(own)
        bound[-len(masks) :] = [share.real_rows() for share in shares.values()]
    return target.with_program(target.program.with_bound(bound))


def _common_types(columns: Sequence[Column], place: Place) -> dict[Column, np.dtype]:
    """A column may happen to hold only whole numbers in one process's file."""
    found = exchange(place, [column.array.dtype.str for column in columns])
    return {c: np.result_type(*types) for c, *types in zip(columns, *found, strict=True)}


def _blank(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _without_copies(whole: Target, tables: Sequence[Table], masks: list[np.ndarray]) -> Target:
    """The target in which only the rows that these masks mark count."""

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
        f"The points of a process, such as {next(iter(structure.placings))!r}, come from the rows, "
        "so every process of the job needs the same ones. Or pass a basis in as data."
        if structure.placings
        else "Give each the same function, the same global variables and the same other arguments, "
        "such as the number of groups."
    )
    raise ModelError(f"The model is not the same in every process, apart from its rows. {cure}")
