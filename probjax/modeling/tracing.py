"""Trace a model function with its data.

JAX's tracers are tried first, as they show all that is done with the data. A function that needs
the data's values, as for NumPy or pandas, gets the next `Form` that it accepts.
"""

import enum
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.axes import statement_inputs
from probjax.modeling.columns import Column, Path, columns_of, with_values
from probjax.modeling.data import bind
from probjax.modeling.declaring import Unknown
from probjax.modeling.groups import Groups, groups
from probjax.modeling.layout import arbitrary_point
from probjax.modeling.placing import NumberedCopies
from probjax.modeling.record import ModelRecord
from probjax.modeling.statement_log import StatementLog
from probjax.modeling.statements import Recorder
from probjax.modeling.surveying import find_gaps, survey
from probjax.modeling.target import Evaluation
from probjax.modeling.tracing_errors import explain, is_float_index, to_blame
from probjax.processes.base import Domain
from probjax.program.core import Program, trace
from probjax.program.flow import Slot
from probjax.program.followed import CannotFollow, Followed, Lifter, Trail, value_of
from probjax.runtime.devices import full_precision
from probjax.runtime.errors import DataError, ModelError

_LARGEST_INDEX = 2**31
_ROUNDING = 1e-6  # Relative: NumPy and JAX may round a float32 differently.


Domains = Mapping[str, Domain]
Gaps = Mapping[str, np.ndarray]


class _NeedsLabels(Exception):
    """The function must be traced again, with these `Groups` in place of columns of numbers."""

    def __init__(self, columns: Mapping[Path, Groups]) -> None:
        self.columns = columns


class Form(enum.IntEnum):
    """What the function gets for its data. Each form is tried only if those before it fail."""

    TRACED = enum.auto()  # JAX's tracers: the compiled code then serves any data of these shapes.
    FOLLOWED = enum.auto()  # `Followed` arrays, which NumPy can take.
    CODES = enum.auto()  # NumPy arrays, but for the codes of `Groups` and what `observe` returns.
    RESPONSES = enum.auto()  # NumPy arrays, but for what `observe` returns.
    PLAIN = enum.auto()


class Trace(NamedTuple):
    """A traced model. Both programs take the parameters' blocks, and give an `Evaluation`.

    Attributes:
        model: With its data as the function took them.
        log: Of the traced run. Only its names, shapes and labels may be read.
        to_compile: What NumPy has computed from the data is among its constants.
        to_read: It starts from the data themselves: its first bound arguments are the columns.
        from_numpy: The values that NumPy gave for some slots of `to_read`.
    """

    model: ModelRecord
    log: StatementLog
    blocks: dict[str, jax.ShapeDtypeStruct]
    to_compile: Program
    to_read: Program
    from_numpy: dict[Slot, np.ndarray]


def trace_model(model: ModelRecord, floats: Collection[Path], domains: Domains) -> Trace:
    """Trace a model.

    Args:
        model: With its data.
        floats: The columns that must stay floats, though they are whole numbers.
        domains: Those that processes keep from a fit. Any others are found from the data.
    """
    try:
        return _trace_in_any_form(model, floats, domains)
    except Exception as first:
        # A tuple of ints or of text may be a shape or some names. If that fails, it is a column.
        if not (tuples := _tuples_as_columns((), dict(model.data))):
            raise
        try:
            model = replace(model, data=with_values(model.data, tuples))
            return _trace_in_any_form(model, floats, domains)
        except Exception:
            raise first from None


def _trace_in_any_form(model: ModelRecord, floats: Collection[Path], domains: Domains) -> Trace:
    forms = list(Form)
    failures: list[Exception] = []
    while forms:
        try:
            with full_precision():
                return _trace_and_verify(forms[0], model, domains)
        except _NeedsLabels as need:
            model = replace(model, data=with_values(model.data, need.columns))
            continue
        except (DataError, ModelError):
            raise
        except Exception as error:
            failures.append(error)
        if is_float_index(failures[-1]) and (integers := _as_integers(model, floats)):
            model = replace(model, data=with_values(model.data, integers))
        else:
            forms.pop(0)
    raise explain(to_blame(failures), model.data) from None


def _trace_and_verify(form: Form, model: ModelRecord, domains: Domains) -> Trace:
    """Raise unless the function does in this form what it does with plain arrays.

    It can tell a `Followed` array from NumPy's own, as by `isinstance` or `str`.
    """
    traced = _trace_in(form, model, domains)
    if form is Form.TRACED:
        # `np.argsort` passes `stable=None` to a tracer, which JAX traces but cannot compile.
        if any(step.params.get("is_stable", True) is None for step in traced.to_read.flow.steps):
            raise CannotFollow("NumPy sorts the data.")
    elif form is not Form.PLAIN and _differs_from_plain(traced, model):
        raise CannotFollow("The function does something else with plain arrays.")
    return traced


def _differs_from_plain(traced: Trace, model: ModelRecord) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # The other trace has given them.
            domains = {name: placing.domain for name, placing in traced.log.placings.items()}
            plain = _trace_in(Form.PLAIN, model, domains)
    except Exception:  # It may need what only JAX's arrays have, such as `.at`.
        return False
    if plain.log.sites != traced.log.sites:
        return True
    point = {
        name: arbitrary_point(block.size).reshape(block.shape).astype(block.dtype)
        for name, block in traced.blocks.items()
    }
    programs = (plain.to_compile, traced.to_compile)
    ours, theirs = (p.evaluate(statement_inputs(p), point) for p in programs)
    return len(ours) != len(theirs) or not all(map(_agree, ours, theirs))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, _ROUNDING, equal_nan=True)


def _trace_in(form: Form, model: ModelRecord, domains: Domains, gaps: Gaps | None = None) -> Trace:
    """Trace the function with its data in this form.

    A first run finds the parameters' shapes. If it meets a term that imputes, or a process, then
    the `gaps` or `domains` are found from the data and the work starts again, since they
    decide shapes.
    """
    columns = columns_of(model.data)
    trail = None if form is Form.TRACED else Trail()
    known = [_as_seen(column, form, trail) for column in columns]
    logs: list[StatementLog] = []

    def run(arrays: Sequence[Any], fixed: Any, choose: Callable[[Unknown], Array]) -> None:
        values = {c.path: c.holding(x) for c, x in zip(columns, arrays or known, strict=True)}
        logs.append(StatementLog(choose, fixed, trail, form is Form.PLAIN, domains, gaps or {}))
        try:
            model.function(Recorder(logs[-1]), **with_values(model.data, values))
        except NumberedCopies as copies:
            raise _as_labels(copies, columns, values) from None
        logs[-1].check_names()

    def evaluate(arrays: Sequence[Any], fixed: Any, blocks: Mapping[str, Array]) -> Evaluation:
        run(arrays, fixed, lambda unknown: unknown.prior.support.constrain(blocks[unknown.name]))
        return logs[-1].evaluation(blocks)

    def dry_run(arrays: Sequence[Any], fixed: Any, unknown: Array) -> StatementLog:
        run(arrays, fixed, lambda own: own.prior.typed(jnp.broadcast_to(unknown, own.shape)))
        return logs[-1]

    def points(*args: Any) -> dict[str, Any]:
        return {name: request.at.values for name, request in dry_run(*args).needs_domain.items()}

    def missing(*args: Any) -> dict[str, Array]:
        return dry_run(*args).needs_gaps

    arrays = known if trail is None else []
    jax.eval_shape(
        lambda arrays, fixed: run(arrays, fixed, _placeholder), arrays, dict(model.fixed)
    )
    if logs[0].needs_gaps:
        searched = trace(missing, arrays, dict(model.fixed), np.zeros((), _float()), bound=2)
        return _trace_in(form, model, domains, find_gaps(searched))
    if logs[0].needs_domain:
        located = trace(points, arrays, dict(model.fixed), np.zeros((), _float()), bound=2)
        return _trace_in(form, model, {**domains, **survey(located, logs[-1].needs_domain)}, gaps)
    blocks = {name: _block(unknown) for name, unknown in logs[0].unknowns.items()}
    if trail is not None:
        trail.forget()
    program = trace(evaluate, arrays, dict(model.fixed), blocks, bound=2)
    if trail is None:
        return Trace(model, logs[-1], blocks, program, program, {})
    to_read = _from_the_data(program, known, trail, blocks)
    followed = [x.value for x in program.constants if isinstance(x, Followed)]
    from_numpy = dict(zip(to_read.outputs.inspection.from_numpy, followed, strict=True))
    to_compile = Program(program.code, list(map(value_of, program.constants)), program.bound)
    return Trace(model, logs[-1], blocks, to_compile, to_read, from_numpy)


def _as_seen(column: Column, form: Form, trail: Trail | None) -> Any:
    """A column's array as the function gets it, unless that is a tracer."""
    if not isinstance(column.array, np.ndarray):
        return column.array
    # A new view, since JAX 0.12 gives an array the precision of any earlier trace that holds it.
    array = column.array.view()
    followed = form is Form.FOLLOWED or (form is Form.CODES and column.is_labels)
    return Followed(array, trail) if followed and trail is not None else array


def _from_the_data(program: Program, known: Sequence[Any], trail: Trail, blocks: Any) -> Program:
    """The program, with the NumPy calls that made its constants put in front of it."""

    def evaluate(arrays: Sequence[Array], bound: Sequence[Array], blocks: Any) -> Evaluation:
        lift = Lifter(known, arrays)
        run = Program(program.code, list(map(lift, program.constants)), bound)(blocks)
        unfollowed = [x for x, y in zip(arrays, known, strict=True) if not isinstance(y, Followed)]
        inspection = run.inspection._replace(
            from_numpy=tuple(lift(x) for x in program.constants if isinstance(x, Followed)),
            escaped=(*unfollowed, *map(lift, list(trail.escaped.values()))),
        )
        return run._replace(inspection=inspection)

    return trace(evaluate, list(map(value_of, known)), program.bound, blocks, bound=2, of=program)


def _as_labels(
    copies: NumberedCopies, columns: Sequence[Column], values: Mapping[Path, object]
) -> Exception:
    for column in (column for column in columns if values[column.path] is copies.column):
        return _NeedsLabels({column.path: groups(column.array, name=column.name)})
    return ModelError(
        f"by= of {copies.name!r} is computed in the function. Pass it in as a column of labels."
    )


def _float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def _placeholder(unknown: Unknown) -> Array:
    zero = jax.lax.iota(_float(), 1).reshape(())
    return unknown.prior.typed(jax.lax.broadcast(zero, unknown.shape))


def _block(unknown: Unknown) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(unknown.prior.support.unconstrained_shape(unknown.shape), _float())


def _as_integers(model: ModelRecord, floats: Collection[Path]) -> dict[Path, Any]:
    """The columns of floats that hold only whole numbers, as integers."""
    integers = {}
    for column in columns_of(model.data):
        x = column.array
        is_float = isinstance(x, np.ndarray) and x.dtype.kind == "f" and column.path not in floats
        if is_float and np.all((np.abs(x) < _LARGEST_INDEX) & (np.floor(x) == x)):
            integers[column.path] = column.holding(x.astype(np.int64))
    return integers


def _tuples_as_columns(path: Path, value: object) -> dict[Path, Any]:
    if isinstance(value, dict):
        parts = (_tuples_as_columns((*path, key), item) for key, item in value.items())
        return {path: column for part in parts for path, column in part.items()}
    if type(value) is tuple and value and all(map(np.isscalar, value)):
        return {path: bind(str(path[-1]), list(value))}
    return {}
