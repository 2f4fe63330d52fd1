"""Train on rows that several processes hold between them, as one process would on them all."""

from typing import NamedTuple, Self

import numpy as np

from probjax.modeling.common_labels import common_labels
from probjax.nn.likelihoods import Labels, Likelihood, as_column, as_responses, require_likelihood
from probjax.runtime.arrays import UserArray
from probjax.runtime.cluster import exchange, require_other_processes, together
from probjax.runtime.devices import Place


class Part(NamedTuple):
    """This process's part of the rows. With no `place`, it has them all.

    Attributes:
        before: How many rows the earlier processes hold.
        after: How many the later ones hold.
        labels: The classes that occur in any process.
    """

    place: Place | None = None
    before: int = 0
    after: int = 0
    labels: Labels = None

    @classmethod
    def among(cls, place: Place, y: UserArray, likelihood: Likelihood) -> Self:
        """The part of the process that holds the responses `y`. Every process must call this."""
        require_other_processes(place)
        with together(place):
            likelihood = require_likelihood(likelihood)
            own, labels = as_responses("y", y, likelihood, None, None)
            classes = {"y": as_column("y", y, likelihood, has_labels=False)} if labels else {}
        counts = exchange(place, len(own))
        labels = common_labels(classes, place).get("y", labels)
        return cls(place, sum(counts[: place.rank]), sum(counts[place.rank + 1 :]), labels)

    def mean(self, values: np.ndarray, axis: int | None = None) -> np.ndarray:
        """The mean over all the processes' rows, given the values for this one's."""
        if self.place is None:
            return np.mean(values, axis, dtype=float)
        means, counts = zip(
            *exchange(self.place, (values.mean(axis, float), len(values))), strict=True
        )
        return np.average(means, axis=0, weights=counts)
