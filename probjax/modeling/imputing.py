"""The missing entries of an observed value, as an unknown of the model.

The term keeps its complete values, as if `where=` left the others out. The rest of its density is
the unknown's prior. So a fit that integrates the unknown out has the likelihood of what was
observed, and no tool that reads the term's rows takes an imputed entry for an observation.
"""

import math
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.base import Distribution, derived
from probjax.distributions.composed_supports import of_each_number
from probjax.distributions.declarations import TypicalStart
from probjax.modeling.declaring import Unknown, declare_unknown
from probjax.modeling.labels import Labels
from probjax.modeling.terms import Observation
from probjax.runtime.errors import ModelError, list_rows


def missing_name(term: str) -> str:
    """What results call the missing entries of a term."""
    return f"{term}_missing"


def declare_missing(term: Observation, gaps: np.ndarray, columns: Sequence[Hashable]) -> Unknown:
    """A vector with an entry for each of the `gaps`, in C order. `columns` may name a matrix's."""
    _require_imputable(term, gaps)
    distribution = term.distribution
    if distribution._has_elementwise_parameters():
        # The family itself, which transforms and fits then know for what it is.
        prior = jax.tree.map(lambda leaf: _at_gaps(leaf, gaps), distribution)
    else:
        prior = MissingEntries(distribution, term.value, gaps)
    labels = list(_labels(gaps, columns))
    return declare_unknown(missing_name(term.name), prior, (), labels, None, None)


def as_returned(term: Observation, filled: Array) -> Array:
    """Counts and categories as integers, so that they can index, though NaN made them floats."""
    if not term.distribution.support.integer or term.has_censoring:
        return filled
    return jnp.where(jnp.isnan(term.value) & ~term.imputed, 0.0, filled).astype(int)


def _at_gaps(array: ArrayLike, gaps: np.ndarray) -> ArrayLike:
    """The entries of an array, broadcast to the value, that lie in its gaps. A number stays one."""
    if not np.ndim(array):
        return array
    return jnp.broadcast_to(array, gaps.shape).ravel()[np.flatnonzero(gaps)]


def fill(value: ArrayLike, gaps: np.ndarray, entries: Array) -> Array:
    """The value, with these entries in its gaps."""
    return _fill(value, gaps, _numbers_of(gaps), entries)


def _numbers_of(gaps: np.ndarray) -> np.ndarray:
    """The number of each gap, and elsewhere that of a neighbouring one."""
    return np.maximum(np.cumsum(gaps) - 1, 0).reshape(gaps.shape)


def _fill(value: ArrayLike, gaps: ArrayLike, numbers: ArrayLike, entries: Array) -> Array:
    # Unlike a scatter, a look-up and a choice work row by row, which prediction can follow.
    return jnp.where(gaps, entries[numbers], value)


class MissingEntries(Distribution):
    """The density of a term's incomplete values, as a function of their missing entries.

    The gaps of one vector share its joint density equally. That is their conditional density times
    the marginal one of the entries that are there, so the term must not count those again.
    """

    batch_shape = derived(lambda self: np.shape(self.owners))

    def __init__(self, distribution: Distribution, value: Array, gaps: np.ndarray) -> None:
        support = distribution.support
        entry = of_each_number(support)
        self.distribution = distribution
        self.support = jax.tree.map(lambda bound: _at_gaps(bound, gaps), entry)
        self.gaps = gaps
        self.numbers = _numbers_of(gaps)
        event = tuple(range(-support.event_ndim, 0))
        self.owners = np.flatnonzero(gaps) // math.prod(gaps.shape[gaps.ndim - len(event) :])
        self.shares = 1 / np.bincount(self.owners)[self.owners]
        # The other values may be NaN or out of the support, which would spoil the gradient.
        is_needed = gaps.any(axis=event, keepdims=True) & ~gaps
        stand_in = jax.lax.stop_gradient(support).inner_point(gaps.shape)
        self.rest = jnp.where(is_needed, value, stand_in)
        self.centre = jnp.asarray(_at_gaps(_column_means(value), gaps))

    def _typical_start(self) -> TypicalStart | None:
        return None if self.support.discrete else TypicalStart(self.centre, None)

    def log_prob(self, x: ArrayLike) -> Array:
        """Each entry's share of the density of the value that it is in."""
        filled = _fill(self.rest, self.gaps, self.numbers, jnp.asarray(x))
        logs = jnp.asarray(self.distribution.log_prob(filled))
        values = math.prod(filled.shape[: filled.ndim - self.distribution.support.event_ndim])
        # A user's family may give a density for each element of a value.
        return logs.reshape(values, -1).sum(-1)[self.owners] * self.shares


def _column_means(value: Array) -> Array:
    """Of the finite entries; 0 where there are none."""
    is_finite = jnp.atleast_1d(jnp.isfinite(value))
    return jnp.where(is_finite, value, 0.0).sum(0) / jnp.maximum(is_finite.sum(0), 1)


def _labels(gaps: np.ndarray, columns: Sequence[Hashable]) -> Labels:
    """The rows' numbers; for a matrix, text such as "3,age", as in the name of any other cell."""
    if gaps.ndim < 2:
        return tuple(np.flatnonzero(gaps).tolist())
    places = np.argwhere(gaps).tolist()
    named = [(row, columns[column]) for row, column in places] if columns else places
    return tuple(",".join(map(str, place)) for place in named)


def _require_imputable(term: Observation, gaps: np.ndarray) -> None:
    support = term.distribution.support
    lead = (
        f"{term.name!r} is missing in {list_rows(gaps)}, but values of this "
        f"{type(term.distribution).__name__} cannot be imputed:"
    )
    cure = "Leave those rows out with where=; .predict then draws them."
    if (entry := of_each_number(support)) is None:
        raise ModelError(f"{lead} each is {support.description}, which ties its entries. {cure}")
    if entry.discrete and not entry.integer:
        raise ModelError(f"{lead} it has both point masses and a density. {cure}")
    if entry.integer and any(isinstance(x, float) and math.isinf(x) for x in entry.extremes()):
        raise ModelError(
            f"{lead} a sum over them needs a greatest one. {cure} If a later term needs them, "
            "bound the family, as in pj.Truncated(pj.Poisson(rate), high=200)."
        )
