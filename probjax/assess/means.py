"""`pj.expected`: the mean of a response at each row, draw by draw."""

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.assess.group_effects import Effects, replaced_effects
from probjax.assess.row_unknowns import averaged, row_unknowns, with_shared_unknowns_drawn
from probjax.distributions import Normal
from probjax.distributions.categorical import Categorical
from probjax.fit.draws import with_uncertainty
from probjax.fit.record import FitRecord
from probjax.fit.result import Fit
from probjax.modeling.columns import Column
from probjax.modeling.data import Data
from probjax.modeling.discrete import discrete_names
from probjax.modeling.encoded import Encoded
from probjax.modeling.identity import Fitted, structure_of
from probjax.modeling.labels import UNSEEN, places_of
from probjax.modeling.prediction.effects import Source
from probjax.modeling.prediction.given import columns_of_table
from probjax.modeling.prediction.inputs import altering, columns_read
from probjax.modeling.prediction.pointwise import observed_term
from probjax.modeling.prediction.predict import DRAWS_OF_A_FIT, expectation, gradients, rerun
from probjax.modeling.prediction.replay import Draw
from probjax.modeling.structure import Structure
from probjax.results.posterior import Posterior
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import DataError, ModelError, list_rows, list_some, require_count
from probjax.runtime.placement import placed
from probjax.runtime.problems import warn

_ROUNDING = 1e-12  # Relative, between two ways to the same mean.


@placed
def expected(
    result: Posterior | Fit,
    table: UserArray = None,
    *,
    term: str | None = None,
    effects: Effects = "fitted",
    draws: int | None = None,
    seed: int = 0,
    category: Hashable = None,
) -> np.ndarray:
    """Draw the mean of the response at each row.

    These draws show only the uncertainty about the mean. Those of `predict` also have the noise of
    a new observation. For a fit, they come from the normal approximation to its estimates and its
    integrated effects. A discrete unknown with a value for each row is averaged over its prior.

    Args:
        result: A posterior or a fit, of a formula or of any other model.
        table: New rows, as a data frame or a dict of columns. By default, the fitted rows.
        term: The name of the observed term, if there are several. Terms before it keep their
            observed values.
        effects: What to use for group effects: their `"fitted"` values; `"zero"`, which is their
            prior mean; or `"new"` draws from their prior, one for each label. With the last two,
            the table needs no group labels. A dict such as `{"u": "zero"}` chooses by parameter.
        draws: The number of draws. By default, one for each posterior draw, or 1,000 for a fit.
            For a fit, `draws=1` gives the mean at the estimates, averaged over any discrete
            unknowns.
        seed: The same seed gives the same draws.
        category: A class or a count. If it is given, the result is its probability, not the mean.

    Returns:
        An array of shape (draw, row). Unordered classes have no mean, so for them it holds
        probabilities, and has the shape (draw, row, class).

    Raises:
        DataError: If the table lacks a column that the model needs, or `category` is no class.
        ModelError: If a fit has no standard errors, or `effects` cannot be applied to the model.

    Warns:
        InferenceWarning: If some means are NaN, or depend on an estimate that is on a boundary.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> means = pj.expected(pj.fit_mle(model), {"x": [0, 10]})
        >>> means.shape
        (1000, 2)
        >>> print(means.mean(axis=0).round(2))
        [ 0.14 10.  ]
    """
    means = Means.of(result, table, term, effects, category)
    seed = require_count(seed, "seed", 0)
    if not isinstance(result, FitRecord):
        found = means.draws(result, draws=draws, seed=seed)
    elif draws == 1 and (drawn := with_shared_unknowns_drawn(result, seed)) is not result:
        found = means.draws(drawn, seed=seed).mean(axis=0, keepdims=True)
    else:
        draws = DRAWS_OF_A_FIT if draws is None else require_count(draws, "draws")
        found = means.draws(with_uncertainty(result, draws, seed), draws=draws, seed=seed)
    found = np.asarray(found, float)
    if (undefined := np.isnan(found).any(axis=0)).any():
        warn(
            f"The mean of {means.term!r} is NaN in some draws of {list_rows(undefined)}: a "
            "predictor is missing, an argument is out of range, or the distribution has no mean."
        )
    return found


@dataclass(frozen=True)
class Means:
    """A request for a term's means: at which rows, and with which effects.

    Attributes:
        table: New rows; None for the fitted ones.
        sources: The parameters that come from their priors.
        number: The value whose probability is wanted, if the mean is not.
        classes: The labels of a last axis of probabilities, if there is one.
        averaged: The discrete unknowns of each row, over whose priors its mean is taken.
    """

    term: str
    table: Mapping[Any, Any] | None
    sources: Mapping[str, Source]
    number: float | None
    classes: tuple[Hashable, ...]
    averaged: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        result: Fitted,
        table: UserArray,
        term: str | None,
        effects: Effects,
        category: Hashable,
    ) -> "Means":
        """The arguments are those of `expected`."""
        structure = structure_of(result)
        name = observed_term(result, term)
        _warn_of_held_estimates(result, name, is_mean=category is None)
        number = None if category is None else _number_of(structure, name, category)
        classes = unordered_classes(structure, name) if number is None else ()
        sources, own = replaced_effects(structure, effects), row_unknowns(structure, name)
        _require_a_mean(structure, {n: x for n, x in sources.items() if n not in own})
        means = cls(name, None, sources, number, classes, own)
        if table is None:
            return means
        columns = columns_of_table(table)
        return replace(means, table={**_stand_in_labels(result, means, columns), **columns})

    def draws(
        self,
        result: Fitted,
        keywords: Data | None = None,
        reduce: Callable[[Array], Array] = jnp.asarray,
        draws: int | None = None,
        seed: int = 0,
    ) -> np.ndarray:
        """What `reduce` makes of the rows' means, in each draw."""
        report, names = functools.partial(self._report, reduce), [self.term]
        sources = {**self.sources, **dict.fromkeys(self.averaged, Source())}
        found = rerun(result, report, names, self.table, keywords, draws, seed, effects=sources)
        return found[self.term]

    def gradients(
        self, fit: Fitted, keywords: Data, reduce: Callable[[Array], Array]
    ) -> dict[str, np.ndarray] | None:
        """Those of the same numbers, in the parameters; None if they are random besides."""
        report = functools.partial(self._report, reduce)
        return gradients(fit, report, self.term, self.table, keywords, self.sources)

    def _report(self, reduce: Callable[[Array], Array], draw: Draw, name: str) -> Array:
        return reduce(averaged(draw, self.averaged, self._mean))

    def _mean(self, draw: Draw) -> Array:
        distribution, shape = draw.distribution(self.term), draw.shape(self.term)
        if self.classes:
            assert isinstance(distribution, Categorical)
            return jnp.broadcast_to(distribution.p, (*shape, len(self.classes)))
        if self.number is None:
            return expectation(draw, self.term)
        return jnp.exp(distribution.log_prob(jnp.full(shape, self.number)))


def _require_a_mean(structure: Structure, sources: Mapping[str, Source]) -> None:
    for name in discrete_names(structure.target):
        if name in sources and sources[name].at_mean:
            raise ModelError(
                f"{name!r} is discrete, so it cannot be set to its prior's mean. Choose for each "
                f'effect, as in effects={{{name!r}: "new"}}.'
            )


def _warn_of_held_estimates(result: Fitted, term: str, is_mean: bool) -> None:
    """A group sd of 0 leaves the mean's error valid. A coefficient on its boundary does not."""
    problems = result.problems if isinstance(result, FitRecord) else ()
    structure = structure_of(result)
    read = structure.sites[term].parents
    if is_mean and type(family := structure.slots.observations[term].distribution) is Normal:
        behind = structure.flow.upstream([family.loc])  # Its scale is no part of its mean.
        read = tuple(name for name in read if structure.slot(name) in behind)
    if held := [n for p in problems if p.kind == "boundary" for n in p.names if n in read]:
        warn(
            f"The estimate of {list_some(map(repr, held))} is on a boundary, and taken as known. "
            "If the mean depends on it, its uncertainty is understated; pj.sample allows for it."
        )


def _labelled_classes(structure: Structure) -> Mapping[Hashable, int]:
    function = structure.model.function
    return function.outline.classes if isinstance(function, Encoded) else {}


def _number_of(structure: Structure, term: str, category: Hashable) -> float:
    """The observed value that stands for a category."""
    support = structure.slots.inspection.supports[term]
    if not support.integer or support.event_ndim:
        raise ModelError(f"category= needs classes or counts, which {term!r} does not hold.")
    if classes := _labelled_classes(structure):
        if (place := places_of([category], tuple(classes))[0]) == UNSEEN:
            known = list_some(map(repr, classes))
            raise DataError(f"{term!r} has no class {category!r}, only {known}.")
        return float(list(classes.values())[place])
    return float(require_count(category, f"category= of {term!r}", 0))


def unordered_classes(structure: Structure, term: str) -> tuple[Hashable, ...]:
    """The labels of a term's classes, if it has classes with no order, and so no mean."""
    distribution = structure.slots.observations[term].distribution
    if not isinstance(distribution, Categorical) or distribution._has_order():
        return ()
    if classes := _labelled_classes(structure):
        return tuple(classes)
    [chances] = (slot for slot in vars(distribution).values())
    return tuple(range(structure.flow.shapes[chances][-1]))


def _stand_in_labels(result: Fitted, means: Means, table: Mapping[Any, Any]) -> dict[str, Any]:
    """One label for each absent column that only picks out effects which are set aside."""
    if not means.sources:
        return {}
    structure = structure_of(result)
    typical = replace(means, sources=dict.fromkeys(means.sources, Source(at_mean=True)))
    found = {}
    for column in columns_read(structure, structure.slots.observations[means.term].distribution):
        name, codes = column.path[-1], column.array
        if name in table or column.path[0] in table or codes.dtype.kind != "i" or not np.ptp(codes):
            continue
        label = column.value.labels[codes[0]] if column.is_labels else codes[0]
        # What a new slope multiplies makes no difference at 0, so that test would not do for it.
        is_tested = means == typical or _only_labels(structure, column, means)
        if is_tested and _is_idle(result, typical, altering(column, name, label)):
            found[name] = label
    return found


def _is_idle(result: Fitted, means: Means, keywords: Data) -> bool:
    """Whether these values leave the fitted rows' means as they are."""
    before, after = (means.draws(result, own, draws=1) for own in (None, keywords))
    return np.isfinite(before).any() and np.allclose(before, after, _ROUNDING, 0, equal_nan=True)


def _only_labels(structure: Structure, column: Column, means: Means) -> bool:
    if isinstance(function := structure.model.function, Encoded):
        outline = function.outline
        return column.name in outline.only_labelling(outline.factors.keys() & means.sources.keys())
    return structure.axes.is_indexed(column) and not structure.axes.is_arithmetic(column)
