"""What later terms get for a response that is given, but has missing entries."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.base import Distribution
from probjax.modeling.prediction.changes import Changes
from probjax.modeling.structure import Structure, names_of
from probjax.runtime.errors import list_some

Values = np.ndarray | Array


def gaps_that_remain(
    fitted: Structure, base: Structure, changes: Changes, is_retraced: bool
) -> dict[str, np.ndarray | None]:
    """The imputing terms that the fitted program cannot fill, with the gaps that it had.

    Those are None if the rows are new, or had none. Rows that are only altered keep their draws.
    """
    new_rows = base.axes.series_of(changes.fresh)
    found = {}
    for name, term in base.slots.observations.items():
        is_changed = not base.columns_behind(term.data).isdisjoint(changes.columns)
        if term.imputes and (is_changed or is_retraced):
            is_new = not new_rows.isdisjoint(base.axes.graph.of(term.value))
            has_draws = name in fitted.imputed.values() and not is_new
            found[name] = fitted.gaps(name) if has_draws else None
    return found


def ignored_covariates(structure: Structure, changes: Changes) -> list[str]:
    """Warnings of a table's columns for imputing terms, which a prediction draws afresh."""
    in_table = changes.arrays.keys() - changes.keywords
    messages = []
    for name, term in structure.slots.observations.items():
        given = structure.columns_behind(term.value) & in_table
        if term.imputes and given and structure.is_read(name):
            messages.append(
                f"{name!r} is an observed term, so it is redrawn, and later terms do not get the "
                f"table's {list_some(names_of(given))}. To predict at those values, give them by "
                "keyword, or use pj.expected."
            )
    return messages


def with_fitted_entries(
    given: Values, gaps: np.ndarray, entries: Callable[[], Array]
) -> tuple[Values, Values]:
    """The value with the fitted `entries` where it still has these gaps; and what it still lacks.

    It may have more rows than `gaps`, as unseen groups come after the fitted ones.
    """
    places = np.zeros(given.shape, bool)
    places[tuple(map(slice, gaps.shape))] = gaps
    is_missing = given != given
    if not may_be_any(is_missing & places):
        return given, is_missing
    drawn = jnp.zeros(given.size, given.dtype).at[np.flatnonzero(places)].set(entries())
    return jnp.where(is_missing & places, drawn.reshape(given.shape), given), is_missing & ~places


def may_be_any(mask: Values) -> bool:
    """False only if every entry is known to be."""
    return isinstance(mask, jax.core.Tracer) or bool(np.any(np.asarray(mask)))


def may_split_a_value(mask: Values, distribution: Distribution) -> bool:
    """Whether it may be true of some entries of one vector, and not of others."""
    event = tuple(range(-distribution.support.event_ndim, 0))
    if isinstance(mask, jax.core.Tracer):
        return bool(event)
    return bool(np.any(np.asarray(mask).any(event) != np.asarray(mask).all(event)))
