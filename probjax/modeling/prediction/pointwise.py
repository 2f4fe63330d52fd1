"""A fitted model's terms, row by row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.data import Matrix
from probjax.modeling.identity import Fitted, structure_of
from probjax.modeling.prediction.predict import rerun
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.sites import Role
from probjax.runtime.errors import DataError, ModelError, list_rows, list_some, require_known


class Rows(NamedTuple):
    """The data of a likelihood term. `weights` is 0 where a row, or an entry, is left out."""

    value: Any  # None for a term from `m.add`.
    weights: np.ndarray
    censored: np.ndarray


def likelihood_terms(result: Fitted, term: str | Sequence[str] | None) -> list[str]:
    """The named terms, checked, or else all of them."""
    structure = structure_of(result)
    known = structure.target.layout.likelihoods
    names = list(known if term is None else [term] if isinstance(term, str) else term)
    require_known(names, known, "term")
    for site in structure.having(Role.LIKELIHOOD):
        if site.name in names and not site.shape:
            raise ModelError(
                f"The term {site.name!r} is one number, not one a row. Leave it unsummed, or name "
                "another with term=."
            )
    if not names:
        raise ModelError("The model has no likelihood term.")
    return names


def observed_terms(result: Fitted) -> list[str]:
    """The names of the `m.observe` terms."""
    return [site.name for site in structure_of(result).having(Role.OBSERVED)]


def observed_term(result: Fitted, term: str | None) -> str:
    """The named `m.observe` term, or else the model's only one."""
    known = observed_terms(result)
    if term is None and len(known) != 1:
        raise ModelError(f"Name an observed term with term=: {list_some(known) or 'it has none'}.")
    require_known([term or known[0]], known, "term")
    return term or known[0]


def log_likelihoods(result: Fitted, names: Sequence[str], table: Any = None) -> dict[str, Any]:
    """Each term's weighted log likelihood, of shape (draw, row)."""

    def report(draw: Draw, name: str) -> Array:
        return jnp.atleast_1d(draw.log_likelihood(name))

    return rerun(result, report, names, table)


def rows_of(result: Fitted, names: Sequence[str], table: Any = None) -> dict[str, Rows]:
    """Each term's data, as the model function passes them."""
    observed = observed_terms(result)

    def report(draw: Draw, name: str) -> Rows:
        if name not in observed:
            return Rows(None, np.ones(len(draw.value(name))), np.zeros(()))
        value, where, weights, censored = draw.data(name)
        counts: Any = jnp.ones(value.shape)
        for factor in (None if where is None else where != 0, weights):
            counts = counts if factor is None else (counts.T * jnp.transpose(factor)).T
        return Rows(value, counts, np.zeros(()) if censored is None else censored)  # type: ignore[arg-type]

    found = jax.tree.map(lambda x: x[0], rerun(result, report, names, table, draws=1))
    for name in (name for name in names if name in observed):
        if (gaps := np.isnan(found[name].value) & (found[name].weights != 0)).any():
            raise DataError(f"{name!r} is missing in {list_rows(gaps)}. Drop those rows.")
    return {name: found[name] for name in names}


def row_weights(rows: Rows) -> np.ndarray:
    """How many times each row counts."""
    weights = np.atleast_1d(rows.weights)
    return weights.reshape(len(weights), -1).max(axis=1)


def column_of(result: Fitted, name: str) -> Any:
    """The fitted argument of this name, or the column of that name in a table or a dict."""
    structure = structure_of(result)
    columns: dict[Any, Any] = {}
    for column in structure.columns:
        columns[column.path[-1]] = column.value
        if isinstance(column.value, Matrix):
            columns |= {
                label: column.value[label] for label in column.value.columns if label == name
            }
    columns |= structure.model.data
    require_known([name], columns, "x")
    return columns[name]
