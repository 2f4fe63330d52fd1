"""What a fit minimises, as the optimiser, the diagnosis and the errors see it: from the host.

There are two objectives. `fit.joint` has the model's own negative log density, and `fit.marginal`
integrates some parameters out.
"""

from abc import abstractmethod
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions import supports
from probjax.modeling.layout import scalar_owners
from probjax.modeling.target import Target
from probjax.optimize.function import Function, Point


class IntegrationError(NamedTuple):
    """The exact log likelihood less the objective's, with its Monte Carlo standard error."""

    value: float
    se: float
    slopes: np.ndarray
    """Of the error, along some directions."""
    slopes_se: np.ndarray
    checked: float
    """The share of the integrated scalars that it covers."""


class Objective(Function):
    """A negative log density, with constants, of `x`: the free parameters, unconstrained and flat.

    Everything in and out is NumPy. Where the density fails the value is NaN or inf, never an
    exception. The diagnosis asks for values far from the estimate and then comes back, so a
    result must not depend on earlier calls.

    The *reported* scalars are `target.layout.quantities`, on the natural scale, flat and joined.
    """

    def __init__(self, target: Target, integrated: tuple[str, ...] = ()) -> None:
        self.target = target
        self.integrated = integrated
        self.layout = target.layout.without(integrated)
        priors = target.program.outputs.priors
        ends = [_ends(priors[block.name].support, block.shape) for block in self.layout.blocks]
        self.ends = np.concatenate([np.zeros((2, 0), bool), *ends], axis=1)

    @abstractmethod
    def log_likelihood(self, x: np.ndarray) -> float:
        """Minus the objective, less the priors of the free parameters."""

    @abstractmethod
    def rebind(self, target: Target) -> "Objective":
        """The same objective for a target that differs only in the values of its data."""

    @abstractmethod
    def report(self, x: np.ndarray) -> np.ndarray:
        """The reported scalars."""

    @abstractmethod
    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """The derivative of `report`, with a column for each entry of `x`."""

    def head_start(self, point: Point) -> tuple[Self, Point]:
        """A cheap first search, for an objective whose Hessians are costly.

        Returns:
            The point that it reached, after the objective as it is `near` that point.
        """
        return self, point

    def explain_failure(self, x: np.ndarray) -> None:
        """Raise a ModelError if the objective fails at `x` but the model's density does not."""

    def free_part(self, whole: np.ndarray) -> np.ndarray:
        """The entries of the target's flat vector that belong to the free parameters."""
        return self.layout.join(self.target.layout.split(whole))

    def complete(self, x: np.ndarray) -> np.ndarray:
        """The whole target's flat vector: `x`, and the integrated parameters at their modes."""
        return x

    def positions(self, x: np.ndarray, moves: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The whole flat vector after each move from `x`. Standard `noise` moves any effects."""
        return x + moves

    def conditional_variance(self, x: np.ndarray) -> np.ndarray | float:
        """The variance that each reported scalar would keep even if `x` were known."""
        return 0.0

    def conditional_variance_of(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray | float:
        """The same, for the sum of the reported scalars by each row of weights."""
        return 0.0

    def conditional_covariance(self, x: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The covariance matrix that these reported scalars would keep if `x` were known."""
        return np.zeros((len(places), len(places)))

    def integration_error(self, x: np.ndarray, directions: np.ndarray) -> IntegrationError:
        """The error of the integral at `x`, and its slope along each column of `directions`."""
        level = np.zeros(directions.shape[1])
        return IntegrationError(0.0, 0.0, level, level, 1.0)

    def is_determined(self, x: np.ndarray) -> np.ndarray:
        """Which reported scalars depend on the free parameters alone, and on no integrated one."""
        size = sum(quantity.size for quantity in self.target.layout.quantities)
        return np.broadcast_to(self.conditional_variance(x), size) == 0

    def determined_names(self, x: np.ndarray) -> list[str]:
        """The quantities all of whose scalars depend on the free parameters alone."""
        quantities = self.target.layout.quantities
        unsettled = {*scalar_owners(quantities)[~self.is_determined(x)], *self.integrated}
        return [quantity.name for quantity in quantities if quantity.name not in unsettled]


def reported(target: Target, x: Array) -> Array:
    """The reported scalars at a flat vector of the whole target."""
    values = target.evaluate(x).values
    pieces = [jnp.ravel(values[quantity.name]) for quantity in target.layout.quantities]
    return jnp.concatenate(pieces, dtype=x.dtype)


def _ends(support: supports.Support, shape: supports.Shape) -> np.ndarray:
    """`Function.ends` for one block of the flat vector."""
    ends = np.full((2, *shape), not isinstance(support, supports.Real | supports.SumToZero))
    if isinstance(support, supports.Interval):
        ends[0] = support.low is not None
        ends[1] = support.high is not None
    elif isinstance(support, supports.Ordered):
        ends[1] = False
        ends[..., 0] = _ends(support.first, shape[:-1]).reshape(2, *shape[:-1])
    return ends.reshape(2, -1)
