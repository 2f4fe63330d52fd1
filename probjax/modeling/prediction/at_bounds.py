"""Warn of stored draws that were rounded onto a bound, as 1 - 1e-20 is onto 1."""

from collections.abc import Mapping

import jax
import numpy as np

from probjax.distributions.supports import Integers, Interval, Simplex
from probjax.modeling.structure import Structure
from probjax.runtime.errors import list_some
from probjax.runtime.problems import warn


def warn_of_rounded_draws(
    structure: Structure, stored: Mapping[str, np.ndarray], results: Mapping[str, object]
) -> None:
    """Name that as the cause, if some `results` of the `stored` values are not finite."""
    rounded = [name for name, values in stored.items() if _reaches_a_bound(structure, name, values)]
    if not rounded:
        return
    spoiled = [name for name, found in results.items() if not _is_finite(found)]
    if spoiled:
        warn(
            f"Some values of {list_some(map(repr, spoiled))} are not finite, and may be wrong: "
            f"{list_some(map(repr, rounded))} comes so near a bound that it is stored as that. "
            "Make the distance from that bound the parameter, such as 1 - p."
        )


def _reaches_a_bound(structure: Structure, name: str, values: np.ndarray) -> bool:
    prior = structure.slots.priors.get(name)
    support = None if prior is None else prior.support
    if isinstance(support, Integers):  # A whole number is at its bound exactly.
        return False
    if isinstance(support, Simplex):
        return bool(np.any(values == 1))
    ends = (support.low, support.high) if isinstance(support, Interval) else ()
    bounds = (structure.evaluate(end) for end in ends if structure.is_known(end))
    return any(np.any(values == bound) for bound in bounds)


def _is_finite(tree: object) -> bool:
    arrays = (np.asarray(leaf) for leaf in jax.tree.leaves(tree))
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")
