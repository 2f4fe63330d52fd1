"""Evaluate a formula's code on the fitted rows, and then on new ones in the same way.

formulaic's transforms remember their state, and any other summary of a column, such as `x.mean()`,
is kept as a constant. New rows are evaluated together with a few fitted ones, which must come out
as they did: that catches whatever else reads across rows, and a function that has changed.
"""

import ast
import builtins
import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.materializers.types.factor_values import FactorValuesMetadata
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from probjax.formulas.code import R_IDIOMS, Code, idiom_error
from probjax.formulas.table import Table, Values, as_categorical, take
from probjax.modeling.groups import Groups, groups, relabel
from probjax.modeling.labels import unseen_among
from probjax.runtime.arrays import UserArray, as_numbers, holds_labels, is_table
from probjax.runtime.errors import DataError, ModelError, suggest

Scope = Mapping[str, object]  # The variables of the code that called `pj.formula`.


def _log(x: UserArray, base: UserArray = None) -> UserArray:
    """As in R. NumPy's second argument is an array to write into."""
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _as_count(x: UserArray) -> UserArray:
    return x * 1.0 if pd.api.types.is_bool_dtype(getattr(x, "dtype", None)) else x


# formulaic's `lag` reads across rows, and its `exp10` computes x ** 10.
_FUNCTIONS = {name: x for name, x in TRANSFORMS.items() if name not in ("lag", "exp10")}
_FUNCTIONS |= {"log": _log, _as_count.__name__: _as_count}
_FUNCTIONS |= {"sqrt": np.sqrt, "log1p": np.log1p, "sin": np.sin, "cos": np.cos, "pi": np.pi}
_CHECKED_ROWS = 32  # Fitted ones, which are evaluated again beside any new rows.
_ROUNDING = 1e-9  # Relative: vector and scalar arithmetic may differ in the last digits.
_LARGEST_EXACT = 2**53  # Of the integers, in a float.


class Evaluated(NamedTuple):
    """An expression's `values`, with the names of any `fields` and formulaic's notes on them."""

    values: Values
    fields: tuple[object, ...] = ()
    metadata: FactorValuesMetadata | None = None

    def for_formulaic(self) -> object:
        """As its encoder takes a factor."""
        values: object
        if isinstance(self.values, Groups):
            values = as_categorical(self.values)
        elif self.fields:
            values = dict(zip(self.fields, self.values.T, strict=True))
        else:
            values = self.values.astype(float)
        return values if self.metadata is None else FactorValues(values, metadata=self.metadata)


@dataclass(frozen=True)
class Expression:
    """Code as it was fitted.

    Attributes:
        source: Its text, with aliases for the columns and for the summaries.
        constants: The summaries, and what it took from the caller's variables.
        state: That of formulaic's transforms.
        sample: A few fitted rows of its columns.
        sample_values: What it gave for those.
    """

    code: Code
    source: str
    constants: Mapping[str, object]
    state: Mapping[str, object]
    sample: Mapping[str, Values]
    sample_values: Values

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(self.code.columns.values())

    def at(self, table: Table) -> Evaluated:
        """On new rows."""
        if column := self.code.column:
            return Evaluated(table.columns[column])
        joined = {name: _joined(self.sample[name], table.columns[name]) for name in self.columns}
        count = _length(self.sample_values)
        names = {**self.constants, **_as_seen(self.code, joined)}
        value = _run(self.code, self.source, names, copy.deepcopy(dict(self.state)))
        found = _as_evaluated(self.code, value, count + len(table))
        if not _agree(take(found.values, np.arange(count)), self.sample_values):
            raise ModelError(
                f"{self.code.name} gives the fitted rows other values among new ones, so it reads "
                "across rows, or calls a function that has changed. Compute it beforehand, and "
                "make it a column of the table."
            )
        return found._replace(values=take(found.values, count + np.arange(len(table))))


def fit_expression(code: Code, table: Table, scope: Scope) -> tuple[Expression, Evaluated]:
    """The expression, and its values on the fitted rows."""
    constants = _from_scope(code, scope, table)
    if not code.columns:
        raise ModelError(f"{code.name} in the formula reads no column of the table.")
    state: dict[str, object] = {}
    if code.column:
        source, found = "", Evaluated(table.columns[code.column])
    else:
        columns = _as_seen(code, table.columns)
        summaries = _Summaries(code, {**constants, **columns}, len(table))
        source = ast.unparse(summaries.generic_visit(_Counting().visit(copy.deepcopy(code.tree))))
        constants |= summaries.found
        value = _run(code, source, {**constants, **columns}, state)
        found = _as_evaluated(code, value, len(table))
    count = min(_CHECKED_ROWS, len(table) // 2 + 1)
    rows = np.random.default_rng(0).choice(len(table), count, replace=False)
    sample = {name: take(table.columns[name], rows) for name in code.columns.values()}
    return Expression(code, source, constants, state, sample, take(found.values, rows)), found


def setting(code: Code, scope: Scope, table: Table) -> object:
    """The value of an argument that is no column, such as `k=20`."""
    if code.columns:
        raise ModelError(f"{code.name} is a column, where the formula needs a setting.")
    return _run(code, ast.unparse(code.tree), _from_scope(code, scope, table), {})


def finite(name: str, values: Values, table: Table) -> np.ndarray:
    """Floats, checked."""
    if isinstance(values, Groups):
        values.refuse_as_numbers()
    if (wrong := ~np.isfinite(values)).any():
        raise DataError(
            f"{name} is NaN or infinite in {table.rows(wrong)}, as the log of 0 is, or the start "
            "of a shifted column. Change the term, or compute it beforehand as a column of the "
            'table, and leave those rows out; missing="drop" does that for NaN.'
        )
    return values.astype(float, copy=False)


class _Counting(ast.NodeTransformer):
    """Makes booleans 0 and 1 under + and -. To pandas, `p + q` is `p | q`, and `-p` is `~p`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = self._counted(node.left)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = self._counted(node.operand)
        return node

    @staticmethod
    def _counted(node: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(_as_count.__name__, ast.Load()), [node], [])


class _Summaries(ast.NodeTransformer):
    """Replaces each inner summary of a column, such as `x.mean()` or `t[0]`, by a constant."""

    def __init__(self, code: Code, names: Mapping[str, object], rows: int) -> None:
        self._code = code
        self._names = names
        self._rows = rows
        self.found: dict[str, object] = {}

    def visit_Call(self, node: ast.Call | ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        read = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        if read.isdisjoint(self._code.columns):
            return node
        value = _run(self._code, ast.unparse(node), {**self._names, **self.found}, {})
        is_short = isinstance(value, np.ndarray | pd.Series) and value.shape[:1] != (self._rows,)
        if not (is_short or pd.api.types.is_scalar(value)):
            return node
        self.found[name := f"_summary_{len(self.found)}"] = value
        return ast.Name(name, ast.Load())

    visit_Subscript = visit_Call


def _from_scope(code: Code, scope: Scope, table: Table) -> dict[str, object]:
    """The caller's variables that the code reads, as they are now."""
    called = {node.func for node in ast.walk(code.tree) if isinstance(node, ast.Call)}
    found = {}
    for node in (node for node in ast.walk(code.tree) if isinstance(node, ast.Name)):
        name = node.id
        if name in code.columns or (name in _FUNCTIONS and (node in called or name not in scope)):
            continue
        if name in scope and (node not in called or callable(scope[name])):
            value = scope[name]
            if isinstance(value, pd.Series) or is_table(value):
                raise DataError(
                    f"{code.name} reads the variable {name!r}, whose rows are not the table's. "
                    "Make it a column of the table."
                )
            found[name] = (
                copy.deepcopy(value) if isinstance(value, np.ndarray | list | dict) else value
            )
        elif name in R_IDIOMS:
            raise idiom_error(name)
        elif node in called and not hasattr(builtins, name):
            known = (own for own in _FUNCTIONS if not own.startswith("_"))
            raise ModelError(
                f"The formula calls {name!r}, which is unknown. {suggest(name, known)}"
            )
        elif not hasattr(builtins, name):
            raise UnknownName(name, code)
    return found


class UnknownName(DataError):
    """Code reads a `name` that is neither a column nor a variable."""

    def __init__(self, name: str, code: Code) -> None:
        super().__init__(f"{code.name} names {name!r}, but the table has no such column.")
        self.name = name


def _as_seen(code: Code, columns: Mapping[str, Values]) -> dict[str, pd.Series]:
    """The code's columns by alias. Integers become floats, so that powers cannot overflow."""
    seen = {}
    for alias, name in code.columns.items():
        column = columns[name]
        if isinstance(column, Groups):
            series = as_categorical(column)
            is_factor = name == code.factor_column
            seen[alias] = (
                series if is_factor else pd.Series(series.cat.categories.take(column.codes))
            )
        elif column.dtype.kind == "i" and np.abs(column).max() < _LARGEST_EXACT:
            seen[alias] = pd.Series(column.astype(float))
        else:
            seen[alias] = pd.Series(column, copy=True)
    return seen


def _run(code: Code, source: str, names: Mapping[str, object], state: dict[str, object]) -> object:
    try:
        with np.errstate(all="ignore"):  # What is not finite is reported with its rows.
            return stateful_eval(source, {**_FUNCTIONS, **names}, None, state, None)
    except Exception as error:  # The user's code may fail in any way.
        raise DataError(
            f"{code.name} cannot be evaluated. {type(error).__name__}: {error}"
        ) from error


def _as_evaluated(code: Code, value: object, rows: int) -> Evaluated:
    metadata = getattr(value, "__formulaic_metadata__", None)
    is_factor = getattr(metadata, "kind", None) is Factor.Kind.CATEGORICAL
    parts = as_columns(value)
    parts = getattr(parts, "__wrapped__", parts)
    if isinstance(parts, dict):
        fields = tuple(key for key in parts if not str(key).startswith("__"))
        matrix = np.column_stack([as_numbers(parts[key], code.name) for key in fields])
        found = Evaluated(matrix.astype(float), fields, metadata)
    elif np.ndim(parts) != 1:
        raise DataError(f"{code.name} must give a value for each row, not {parts!r:.60}.")
    elif is_factor or holds_labels(parts, code.name):
        found = Evaluated(groups(parts, name=code.name), (), metadata)
    else:
        found = Evaluated(as_numbers(parts, code.name), (), metadata)
    if _length(found.values) != rows:
        raise DataError(
            f"{code.name} gives {_length(found.values):,} values for {rows:,} rows. Compute it "
            "beforehand, and make it a column of the table."
        )
    return found


def _joined(first: Values, second: Values) -> Values:
    if not isinstance(first, Groups):
        return np.concatenate([first, second])
    assert isinstance(second, Groups)
    labels = (*first.labels, *unseen_among(second.labels, first.labels, first.name))
    codes = np.concatenate([first.codes, relabel(second, labels).codes])
    return replace(first, codes=codes, labels=labels)


def _agree(one: Values, other: Values) -> bool:
    if isinstance(one, Groups) and isinstance(other, Groups):
        return [one.labels[i] for i in one.codes] == [other.labels[i] for i in other.codes]
    if isinstance(one, Groups) or isinstance(other, Groups) or one.shape != other.shape:
        return False
    sizes = np.abs(np.asarray(other, float))
    slack = _ROUNDING * sizes[np.isfinite(sizes)].max(initial=0)
    return np.allclose(one, other, 0, slack, equal_nan=True)


def _length(values: Values) -> int:
    return len(values.codes if isinstance(values, Groups) else values)
