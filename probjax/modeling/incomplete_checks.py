"""Find faults in the ends of intervals, and weights that imputation cannot honour."""

import jax
import numpy as np

from probjax.modeling.structure import Structure
from probjax.modeling.terms import Observation, broadcast_rows
from probjax.runtime.errors import DataError, list_rows


def check_intervals(structure: Structure, name: str) -> None:
    """Each row that counts must have both ends, in order, or if it is imputed, neither."""
    term = structure.slots.observations[name]
    given = jax.tree.leaves(term.data)
    if term.upper is None or not all(map(structure.is_known, given)):
        return
    value, upper, imputed = structure.evaluate((term.value, term.upper, term.imputed))
    upper = broadcast_rows(upper, value.shape)
    included = structure.apply(Observation.included, term)
    counts = broadcast_rows(True if included is None else included, value.shape)
    lacks_an_end = counts & (np.isnan(value) | np.isnan(upper))
    if imputed is not None:
        lacks_an_end |= imputed & ~np.isnan(upper)
    if lacks_an_end.any():
        raise DataError(
            f"The value or upper= of {name!r} is missing in {list_rows(lacks_an_end)}. For an open "
            "end give -inf or inf, and for an exact value give it as both. A row with neither end "
            'needs where= or missing="impute".'
        )
    if (is_reversed := counts & (upper < value)).any():
        raise DataError(
            f"upper= of {name!r} is below its value in {list_rows(is_reversed)}. The value is the "
            "lower end: the real one lies in (value, upper]."
        )
    allowed = structure.slots.inspection.in_support[name]
    if not structure.is_known(allowed):
        return
    if (is_empty := counts & (value < upper) & ~structure.evaluate(allowed)).any():
        raise DataError(
            f"Under {type(term.distribution).__name__}, {name!r} has no possible value in (value, "
            f"upper] in {list_rows(is_empty)}. The lower end is not included. Correct the data, or "
            "choose a distribution that allows them."
        )


def check_weights_of_gaps(structure: Structure, name: str) -> None:
    """The copies of a row would each need a missing value of their own, but it has only one.

    That makes no difference to a single number that no other term reads, which integrates to 1.
    """
    site = structure.sites[name]
    term = structure.slots.observations[name]
    if term.weights is None or not term.imputes:
        return
    if not site.event_ndim and not structure.is_read(name):
        return
    weights = broadcast_rows(structure.evaluate(term.weights), site.shape)
    if (is_repeated := structure.gaps(name) & (weights != 1)).any():
        raise DataError(
            f"{name!r} is imputed in {list_rows(is_repeated)}, where weights= is not 1. Each copy "
            "of such a row needs a missing value of its own, so repeat the row instead."
        )
