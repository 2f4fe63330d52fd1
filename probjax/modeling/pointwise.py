"""A fitted model's terms, row by row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.model import Model
from probjax.modeling.prediction import Fitted, declarations, model_of, rerun
from probjax.modeling.statements import Recorder
from probjax.modeling.terms import sum_by_row
from probjax.runtime.errors import ModelError, list_some, require_known


class Rows(NamedTuple):
    """The data of a likelihood term. `weights` is 0 where a row, or an entry, is left out."""

    value: Any  # None for a term from `m.add`.
    weights: np.ndarray
    censored: np.ndarray


def likelihood_terms(model: Model, term: str | Sequence[str] | None) -> list[str]:
    """The named terms, checked, or else all of them."""
    m = declarations(model)
    known = [n for n in m.names if n in m.observations or (n in m.added and n not in m.prior_of)]
    names = known if term is None else [term] if isinstance(term, str) else list(term)
    require_known(names, known, "term")
    for name in names:
        if name in m.added and not m.added[name].ndim:
            raise ModelError(
                f"The term {name!r} is one number, not one a row. Leave it unsummed, or name "
                "another with term=."
            )
    if not names:
        raise ModelError("The model has no likelihood term.")
    return names


def observed_term(model: Model, term: str | None) -> str:
    """The named `m.observe` term, or else the model's only one."""
    known = list(declarations(model).observations)
    if term is None and len(known) != 1:
        raise ModelError(f"Name an observed term with term=: {list_some(known) or 'it has none'}.")
    require_known([term or known[0]], known, "term")
    return term or known[0]


def log_likelihoods(result: Fitted, names: Sequence[str], table: Any = None) -> dict[str, Any]:
    """Each term's weighted log likelihood, of shape (draw, row)."""

    def report(m: Recorder, words: Array) -> dict[str, Any]:
        terms = {n: m.observations[n].log_likelihood() for n in names if n in m.observations}
        terms |= {n: sum_by_row(m.added[n]) for n in names if n in m.added}
        return {name: jnp.atleast_1d(term) for name, term in terms.items()}

    return rerun(result, report, table)


def rows_of(result: Fitted, names: Sequence[str], table: Any = None) -> dict[str, Rows]:
    """Each term's data, as the model function passes them."""

    def rows(m: Recorder, name: str) -> Rows:
        if name in m.added:
            return Rows(None, np.ones(len(m.added[name])), np.zeros(()))
        term: Any = m.observations[name]
        weights: Any = jnp.ones(term.value.shape)
        for factor in (term.included(), term.weights):
            weights = weights if factor is None else (weights.T * jnp.transpose(factor)).T
        return Rows(term.value, weights, np.zeros(()) if term.censored is None else term.censored)

    found = rerun(result, lambda m, words: {name: rows(m, name) for name in names}, table, draws=1)
    return jax.tree.map(lambda x: x[0], found)


def row_weights(rows: Rows) -> np.ndarray:
    """How many times each row counts."""
    weights = np.atleast_1d(rows.weights)
    return weights.reshape(len(weights), -1).max(axis=1)


def column_of(result: Fitted, name: str) -> Any:
    """The fitted argument of this name, or the column of that name in one that is a table."""
    data = model_of(result).data
    columns = {c: x[c] for x in data.values() for c in getattr(x, "columns", ()) if c == name}
    require_known([name], [*data, *columns], "x")
    return (columns | dict(data))[name]
