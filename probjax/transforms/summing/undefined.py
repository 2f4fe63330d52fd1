"""Name a value of a discrete unknown at which a term is undefined. One such spoils a whole sum."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from probjax.modeling.discrete import ranges_of
from probjax.modeling.starts import NoStartFound, Region
from probjax.modeling.target import Target
from probjax.runtime.errors import ModelError
from probjax.transforms.summing.terms import LIKELIHOOD, terms_of


@contextmanager
def naming_undefined_values(target: Target, region: Region) -> Iterator[None]:
    """If no start is found for a model's own target, say if a discrete value is the cause."""
    try:
        yield
    except NoStartFound:
        require_defined(target, target.layout.split(region.centre))
        raise


def require_defined(target: Target, blocks: Mapping[str, np.ndarray]) -> None:
    """Raise for a term that is NaN with one unknown at a limit, but not at its other limit.

    A negative number of trials is let pass: it rules its value out.
    """
    slots = terms_of(target)
    for name, term in target.program.outputs.observations.items():
        if term.distribution._trial_count() is not None:
            slots = {key: slot for key, slot in slots.items() if key != (LIKELIHOOD, name)}
    for name, limits in ranges_of(target).items():
        ends = [target.program.evaluate(slots, {**blocks, name: end}) for end in limits]
        for term in slots:
            failures = [np.isnan(end[term]).any() for end in ends]
            if sum(failures) == 1:
                value = limits[failures.index(True)].flat[0]
                raise ModelError(
                    f"The density of {term.name!r} is undefined (NaN) when {name!r} is {value:g}, "
                    "as under a scale or a rate of 0, or an empty range. Every value in the range "
                    "must give a distribution: narrow the range, or use a tiny number for the 0."
                ) from None
