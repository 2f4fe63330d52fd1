"""A fitted model's terms, row by row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.identity import Fitted, structure_of
from probjax.modeling.prediction.predict import rerun
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.sites import Role
from probjax.runtime.errors import DataError, ModelError, list_rows, list_some, require_known
from probjax.runtime.problems import warn


class Rows(NamedTuple):
    """The data of a likelihood term.

    Attributes:
        value: None for a term from `m.add`.
        weights: How many times each entry counts: 0 where it is left out, or imputed.
        censored: True where an entry is only a limit, by `censored=` or `upper=`.
        frequencies: How many times each of the term's log likelihoods counts.
    """

    value: Any
    weights: np.ndarray
    censored: np.ndarray
    frequencies: np.ndarray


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


def scored_terms(result: Fitted, names: Sequence[str]) -> list[str]:
    """These terms, less the imputing covariates that others read, if that leaves any."""
    structure = structure_of(result)
    terms = structure.slots.observations
    covariates = [name for name in terms if terms[name].imputes and structure.is_read(name)]
    return [name for name in names if name not in covariates] or list(names)


def scored_term(result: Fitted) -> str:
    """The one `m.observe` term that a score of predicted values is about."""
    names = scored_terms(result, observed_terms(result))
    if len(names) != 1:
        raise ModelError(
            f"This score needs one observed term, but the model has {list_some(names) or 'none'}. "
            "Use log_density, or a score of your own on pj.expected(..., term=)."
        )
    return names[0]


def log_likelihoods(result: Fitted, names: Sequence[str], table: Any = None) -> dict[str, Any]:
    """Each term's weighted log likelihood, of shape (draw, row)."""

    def report(draw: Draw, name: str) -> Array:
        return jnp.atleast_1d(draw.log_likelihood(name))

    return rerun(result, report, names, table)


def rows_of(result: Fitted, names: Sequence[str], table: Any = None) -> dict[str, Rows]:
    """Each term's data, as the model function passes them."""
    observed = observed_terms(result)
    joint = [name for name in names if is_joint(result, name)]

    def report(draw: Draw, name: str) -> tuple[Array | None, ...]:
        if name not in observed:
            return None, jnp.ones(len(draw.value(name))), jnp.zeros(())
        value, where, weights, censored, upper, known, _ = draw.data(name)
        where = where if known is None else known
        counts = jnp.ones(value.shape)
        for factor in (None if where is None else where != 0, weights):
            counts = counts if factor is None else (counts.T * jnp.transpose(factor)).T
        if upper is not None:
            censored = (jnp.transpose(upper) != value.T).T & (counts != 0)
        return value, counts, jnp.zeros(()) if censored is None else censored

    found = jax.tree.map(lambda x: x[0], rerun(result, report, names, table, draws=1))
    rows = {}
    for name in names:
        value, weights, censored = found[name]
        if value is not None and (gaps := np.isnan(value) & (weights != 0)).any():
            raise DataError(f"{name!r} is missing in {list_rows(gaps)}. Drop those rows.")
        count = 1 if name in joint or not weights.ndim else len(weights)
        rows[name] = Rows(value, weights, censored, weights.reshape(count, -1).max(axis=1))
    return rows


def exact_rows_of(result: Fitted, name: str, table: Any, purpose: str) -> Rows:
    """A term's data, for a `purpose` that takes each value for the real one."""
    rows = rows_of(result, [name], table)[name]
    if structure_of(result).slots.observations[name].upper is not None and rows.censored.any():
        raise DataError(
            f"{purpose} needs exact values, but {name!r} is known only to lie in an interval in "
            f"{list_rows(rows.censored)}. Use the log density, which allows for that."
        )
    if rows.censored.any():
        warn(
            f"{purpose} takes the censored values of {name!r} as if they were exact, and so "
            "favours predictions that are too low. Use the log density, which allows for censoring."
        )
    return rows


def is_joint(result: Fitted, name: str) -> bool:
    """Whether a term has one density for all its entries, as one sequence or one vector has."""
    structure = structure_of(result)
    has_rows = bool(structure.program.shape(structure.slots.log_likelihoods[name]))
    return bool(structure.sites[name].shape) and not has_rows
