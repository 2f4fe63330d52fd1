"""`Site`: what one statement of a model declares, with no arrays in it."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from probjax.distributions.base import Distribution
from probjax.distributions.supports import Shape, Support
from probjax.modeling.labels import Labels
from probjax.modeling.layout import Quantity


class Role(enum.Enum):
    """Which kind of statement a site is."""

    PARAMETER = enum.auto()
    FIXED = enum.auto()  # A parameter that `Model.fix` holds.
    DERIVED = enum.auto()
    OBSERVED = enum.auto()
    LIKELIHOOD = enum.auto()  # From `m.add`.
    PRIOR = enum.auto()  # From `m.add` with `prior_of`.


class Dimension(NamedTuple):
    """An axis that `over=` labels. `groups` is the name of the `Groups`, if they gave them."""

    labels: Labels
    groups: str | None


@dataclass(frozen=True)
class Site:
    """One statement.

    Attributes:
        shape: Of its value, or of the log density that `m.add` was given.
        family: The class of its prior or likelihood; None if it has none, or a flat one.
        support: The class of its support, if it has one.
        event_ndim: How many of its last axes make up one draw.
        parents: The statements whose values it reads directly.
        prior_of: The parameters that a `PRIOR` belongs to.
        fills: For the unknown that `missing="impute"` makes, the term whose gaps it fills.
        dimensions: Its leading axes, as far as they are labelled.
    """

    name: str
    role: Role
    shape: Shape
    family: type[Distribution] | None = None
    support: type[Support] | None = None
    event_ndim: int = 0
    parents: tuple[str, ...] = ()
    prior_of: tuple[str, ...] = ()
    fills: str | None = None
    # Left out of comparisons, so that other labels find the same compiled code.
    dimensions: tuple[Dimension, ...] = field(default=(), compare=False)

    @property
    def quantity(self) -> Quantity:
        """Its name, shape and labels, as a result keeps them."""
        labels = tuple(dimension.labels for dimension in self.dimensions)
        return Quantity(self.name, self.shape, labels[0] if labels else None, labels[1:])
