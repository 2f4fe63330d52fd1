"""The model function of a formula."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from probjax.distributions import Categorical, Distribution, ZeroInflated
from probjax.distributions.categorical import Numbered
from probjax.formulas.arguments import Reader
from probjax.formulas.families import FAMILIES
from probjax.formulas.group_effects import GroupEffects
from probjax.formulas.predictors import Latent, Predictor
from probjax.formulas.priors import Parameter
from probjax.formulas.responses import Response
from probjax.formulas.smooths import Smooth
from probjax.formulas.table import Table, as_columns, find_gaps, read_table
from probjax.modeling.data import Data, bind
from probjax.modeling.encoded import Encoded, Outline
from probjax.modeling.groups import Groups
from probjax.modeling.prediction.given import is_single
from probjax.modeling.statements import Recorder
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import list_some

_MOST_PRIORS_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class FormulaFunction(Encoded):
    """Makes a formula's statements from arguments that its `readers` take from a table.

    Attributes:
        texts: The formula, under "", and those of the parts.
        table: The fitted rows.
        drops_incomplete: Whether rows with a missing value are left out, or are an error.
        response: The key of the observed values, which is the term's name too.
        options: The keys of any `trials`, `weights` and `censored`.
        predictors: The mean's, under "", and those of the parts.
        parameters: All but the group effects and the processes.
    """

    texts: Mapping[str, str]
    family: str
    link: str
    table: Table
    drops_incomplete: bool
    readers: Mapping[str, Reader]
    response: str
    options: Mapping[str, str]
    predictors: Mapping[str, Predictor]
    parameters: tuple[Parameter, ...]

    __name__ = "formula"

    def __call__(self, m: Recorder, /, **data: Any) -> None:
        values: dict[str, Array] = {}
        for parameter in self.parameters:
            values[parameter.name] = parameter.declare(m, values)
        etas = {part: predictor(m, values, data) for part, predictor in self.predictors.items()}
        options = {role: data[key] for role, key in self.options.items()}
        distribution = self._distribution(values, etas, options.pop("trials", None))
        m.observe(self.response, distribution, data[self.response], **options)

    def _distribution(
        self, values: Mapping[str, Array], etas: Mapping[str, Array], trials: Array | None
    ) -> Distribution:
        family = FAMILIES[self.family]
        others = {n: jnp.exp(etas[n]) if n in etas else values[n] for n in family.arguments}
        others |= {} if trials is None else {"trials": trials}
        others |= {"cutpoints": values["cutpoints"]} if self.family == "ordinal" else {}
        distribution = family.distribution(self.link, etas[""], **others)
        numbers = self._response.numbers
        if isinstance(distribution, Categorical) and numbers != tuple(range(len(numbers))):
            return Numbered(distribution, numbers)
        return ZeroInflated(distribution, logits=etas["zero"]) if "zero" in etas else distribution

    @property
    def _response(self) -> Response:
        reader = self.readers[self.response]
        assert isinstance(reader, Response)
        return reader

    @property
    def _latent(self) -> list[Latent]:
        return [term for predictor in self.predictors.values() for term in predictor.terms]

    @property
    def columns(self) -> Mapping[str, np.ndarray | Groups]:
        return self.table.columns

    @functools.cached_property
    def outline(self) -> Outline:
        effects = [term for term in self._latent if isinstance(term, GroupEffects)]
        coefficients = [p for p in self.parameters if p.is_coefficient]
        smooths = [term for term in self._latent if isinstance(term, Smooth)]
        shown = {p.name: [p.name] for p in self.parameters if p.alias is None}
        response = self._response
        return Outline(
            reads={key: reader.columns for key, reader in self.readers.items()},
            response=self.response,
            is_transformed=response.is_transformed,
            optional=(self.response, *(k for role, k in self.options.items() if role != "trials")),
            classes=dict(zip(response.labels, response.numbers, strict=True)),
            dropped_rows=len(self.table.kept) - len(self.table),
            coefficients=tuple(p.name for p in coefficients),
            integrated=tuple(term.name for term in self._latent),
            factors={term.name: term.factor for term in effects},
            processes=frozenset(key for term in smooths for key in (term.at, term.by) if key),
            default_priors={p.name: p.default_moments() for p in coefficients if p.is_default},
            headline=shown | {f"corr_{term.name}": term.correlations for term in effects},
            bounds={f"corr_{term.name}": (-1.0, 1.0) for term in effects if any(term.blocks)},
        )

    @property
    def kept_rows(self) -> np.ndarray | None:
        return None if self.table.kept.all() else self.table.kept

    def complete_rows(
        self, table: Mapping[Any, UserArray]
    ) -> tuple[Mapping[Any, UserArray], np.ndarray | None]:
        if not self.drops_incomplete:
            return table, None
        constants = {name: x for name, x in table.items() if is_single(x)}
        used = (name for name in table if str(name) in self.columns and name not in constants)
        series = as_columns({name: table[name] for name in used})
        if not (gaps := find_gaps(series)):
            return table, None
        dropped = np.any(list(gaps.values()), axis=0)
        return constants | {name: x[~dropped] for name, x in series.items()}, ~dropped

    def encode(self, key: str, columns: Mapping[str, UserArray], rows: int) -> np.ndarray | Groups:
        reader = self.readers[key]
        is_optional = key in self.outline.optional
        labels = [name for name in columns if isinstance(self.columns[name], Groups)]
        series = {name: _like(self.columns[name], x) for name, x in as_columns(columns).items()}
        table = read_table(series, rows, labels, drop=is_optional)
        # A column that was fitted as numbers may now be categories, or text that raises here.
        numbers = {n: _as_numbers(x) for n, x in table.columns.items() if n not in labels}
        table = replace(table, columns={**table.columns, **numbers})
        if len(table) == rows:
            return reader(table)
        values = np.full(rows, np.nan)  # A new row's response need not be known.
        if len(table):
            values[table.kept] = reader(table)
        return values

    def restricted(self) -> "FormulaFunction":
        return replace(self, parameters=tuple(p.flattened() for p in self.parameters))

    def notes(self) -> list[str]:
        notes = []
        labels, name = self._response.labels, self.response
        if self.family == "bernoulli":
            notes.append(f"Success is {name} = {labels[1]!r}.")
        elif labels:
            pairs = zip(labels, self._response.numbers, strict=True)
            listed = (repr(a) if a == number else f"{a!r} ({number})" for a, number in pairs)
            order = ", from the lowest" if self.family == "ordinal" else ", the reference first"
            notes.append(f"The classes of {name}{order}: {', '.join(listed)}.")
        if dropped := self.outline.dropped_rows:
            notes.append(
                f"{dropped:,} of {len(self.table.kept):,} rows left out for missing values."
            )
        return notes

    def describe(self, fixed: Data) -> str:
        free = (parameter for parameter in self.parameters if parameter.name not in fixed)
        priors = [line for parameter in free for line in parameter.described()]
        priors += [(t.name, t.described()) for t in self._latent if t.name not in fixed]
        priors += [(name, "fixed") for name in fixed]
        width = max((len(name) for name, _ in priors), default=0)
        lines = [f"  {name:{width}}  {prior}" for name, prior in priors]
        if len(lines) > _MOST_PRIORS_SHOWN:
            half = _MOST_PRIORS_SHOWN // 2
            lines[half:-half] = [f"  ... and {len(lines) - 2 * half:,} more"]
        sources = {role: self.readers[key].columns or [key] for role, key in self.options.items()}
        options = "".join(f", {role} = {list_some(own)}" for role, own in sources.items())
        return "\n".join(
            [
                f"Model: {self.texts['']}",
                *(f"  {part} {text}" for part, text in self.texts.items() if part),
                f"Family: {self.family}, {self.link} link, {len(self.table):,} rows{options}",
                *self.notes(),
                "Priors:",
                *lines,
            ]
        )


def _like(fitted: np.ndarray | Groups, column: pd.Series) -> pd.Series:
    """New dates may be text, where the fitted ones were not."""
    is_dates = isinstance(fitted, Groups) and isinstance(fitted.labels[0], pd.Timestamp)
    if is_dates and pd.api.types.infer_dtype(column) == "string":
        return pd.to_datetime(column, format="ISO8601")
    return column


def _as_numbers(column: np.ndarray | Groups) -> np.ndarray:
    if not isinstance(column, Groups):
        return column
    labels = bind(column.name, list(column.labels))
    if isinstance(labels, Groups):
        column.refuse_as_numbers()
    return labels[column.codes]
