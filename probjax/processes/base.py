"""`Process`: a prior for a vector of unknowns, and a design that gives each row its value."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import as_parameter, require_numbers
from probjax.distributions.base import Distribution
from probjax.runtime.errors import ShapeError
from probjax.runtime.pytree import Pytree

Labels = tuple[Hashable, ...]
Index = np.ndarray | Array


class Points(NamedTuple):
    """Where a process is read: a number or a row of them for each row, or a code into `labels`.

    `name` is that of the process, for messages.
    """

    values: np.ndarray | Array
    labels: Labels | None
    name: str


@dataclass(frozen=True, eq=False)
class Domain:
    """What a process keeps of its fitted points.

    Attributes:
        size: The length of its value.
        labels: Of that value's entries; None for the coefficients of a basis.
    """

    size: int
    labels: Labels | None

    @property
    def unit(self) -> str:
        """The step in which dates are counted, in words; "" if the points are not dates."""
        return ""


class Extension(NamedTuple):
    """A value with entries for any new points, and the design that reads it at the points asked."""

    value: Array
    design: Index
    is_random: bool


OwnDomain = TypeVar("OwnDomain", bound=Domain)


class Process(Pytree, Generic[OwnDomain]):
    """A random function. It is a pytree whose leaves are its hyperparameters.

    Its *value* is the parameter that a model holds: the function at each distinct fitted point, or
    the coefficients of a basis. Those run along the last axis, after any copies made by `by=`.
    A *design* says how to get the function at some points from the value. It is a vector of
    indices into the value, or a matrix with a row of basis functions for each point.

    A subclass defines `_survey`, `_prior`, `_design` and `_extend`. See docs/extending.md.
    """

    scale: Array  # A process that has none overrides `_requirements` and `_by_copy`.
    # Whether its prior's variances span so many orders that plain MCMC steps would crawl.
    _is_stiff: ClassVar[bool] = True

    def _survey(self, at: Points) -> OwnDomain:
        """Check the fitted points, in NumPy, and make the domain. Hyperparameters are None here."""
        raise NotImplementedError

    def _prior(self, domain: OwnDomain) -> Distribution:
        """The prior distribution of the value."""
        raise NotImplementedError

    def _design(self, domain: OwnDomain, at: Points) -> Array:
        """The design at points that may be traced. For an unfitted point any index will do."""
        raise NotImplementedError

    def _read(self, value: Array, design: Index, copy: Index | None) -> Array:
        """The function at each point, in the copy whose number is given for that point."""
        if jnp.ndim(design) == 1:
            return value[design] if copy is None else value[copy, design]
        if copy is None:
            return cast(Array, design @ value)
        return jnp.sum(design * value[copy], axis=-1)

    def _extend(self, domain: OwnDomain, value: Array, at: Points, key: Array) -> Extension:
        """Check these points, which are in NumPy, and draw at the new ones given the value."""
        raise NotImplementedError

    def _requirements(self) -> Mapping[str, Array]:
        """Each condition on the hyperparameters, as an error states it, and whether it is met."""
        return {"its scale cannot be negative": self.scale >= 0}

    def _by_copy(self) -> list[Array]:
        """The hyperparameters that are one number, or one for each copy. Do no arithmetic here."""
        return [self.scale]

    def _by_lag_or_axis(self) -> list[Array]:
        """The hyperparameters whose last axis, if any, runs over lags or over columns of `at`."""
        return []

    def _shortfall(self, domain: OwnDomain) -> str:
        """Why an approximation is poor at these hyperparameters, which are in NumPy; or ""."""
        return ""

    def _doubt(self, domain: OwnDomain) -> str:
        """Why it may have read its fitted points otherwise than the user meant; or ""."""
        return ""

    def _set(self, **hyperparameters: object) -> None:
        for name, value in hyperparameters.items():
            vars(self)[name] = as_hyperparameter(value, name, self)


def as_hyperparameter(value: object, name: str, owner: object) -> Array:
    """The argument `name` of a process or a kernel, checked, as floats."""
    require_numbers(value, name, owner)
    return as_parameter(value)


def per_copy(hyperparameter: ArrayLike) -> Array:
    """A hyperparameter with a new last axis of one entry, so that it broadcasts with a value."""
    return jnp.expand_dims(hyperparameter, -1) if np.ndim(hyperparameter) else hyperparameter  # type: ignore[return-value]


def require_one_column(at: Points, process: Process) -> None:
    """Refuse a matrix of points."""
    if np.ndim(at.values) != 1:
        raise ShapeError(
            f"at= of {at.name!r} has shape {np.shape(at.values)}, but {type(process).__name__} "
            "takes one column. Only pj.GP takes a matrix."
        )


class Static:
    """Holds arrays that decide a program's operations, and is compared and hashed by them."""

    def __init__(self, *arrays: np.ndarray) -> None:
        contents = repr([array.shape for array in arrays]).encode()
        contents += b"".join(array.tobytes() for array in arrays)
        self._digest = hashlib.blake2b(contents, digest_size=16).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._digest})"
