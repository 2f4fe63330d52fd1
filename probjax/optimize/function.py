"""A function to minimise, as the optimisers see it: from the host, in NumPy.

The function is taken for a negative log density, so that tolerances can be free of units:

- A *standard error* is the step that the Hessian predicts to raise the function by 1/2.
- The *squared Newton decrement* gᵀH⁻¹g is the squared distance to the minimum, in standard errors.
- A bounded parameter's coordinate is a logarithm or a logit. An *e-fold* is a step of 1 in it.
- A *root* of a covariance matrix C is any R with R Rᵀ = C.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

Product = Callable[[np.ndarray], np.ndarray]  # Multiplies a matrix by some columns.
Traceable = Callable[[Array], Array]  # A callable pytree, whose leaves are its data.
Observer = Callable[[float], None]  # Hears of each evaluation: its value, or inf if it has none.

# The most that one step changes a logarithm or a logit: further out, all slopes look like 0.
LONGEST_LOG_STEP = 3.0
# Armijo's condition: a step must gain this share of what its slope promises.
SUFFICIENT_DECREASE = 1e-4
# Wolfe's condition: over a step, the slope must flatten to this share of its first value.
WOLFE_CURVATURE = 0.9


class Point(NamedTuple):
    """A position. Its `value` is inf where the function or its gradient fails."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    noise: float = 0.0
    """See `Function.noise`."""


def lower(*points: Point) -> Point:
    """The first of the lowest."""
    return min(points, key=lambda point: point.value)


class Function(ABC):
    """A function of a flat, unconstrained vector, in the units of a log density."""

    ends: np.ndarray
    """`ends[0, i]` and `ends[1, i]` say whether coordinate `i`, going to -inf or to inf, stands
    for something that approaches a bound."""
    costly: bool = True
    """Whether a Hessian is worth so many gradients that BFGS should travel between Hessians."""
    loss: Traceable | None = None
    """The function itself, if JAX can trace it."""
    observer: Observer | None = None
    """For a progress bar. It has no say in any result."""

    @abstractmethod
    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The function and its exact gradient."""

    @abstractmethod
    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The Hessian times each column of `directions`."""

    def gauss_newton(self, x: np.ndarray) -> Product | None:
        """A stand-in for a Hessian that is not positive definite, if the function has one."""
        return None

    def collapsing(self, x: np.ndarray) -> np.ndarray:
        """Which coordinates lead into a spike that the Hessian does not show."""
        return np.zeros(len(x), bool)

    def noise(self, x: np.ndarray) -> float:
        """How far rounding may have changed the value, beyond its effect on a plain sum."""
        return 0.0

    def near(self, point: Point) -> Self:
        """The same function, made quicker to evaluate about a point that it has just given."""
        return self

    @property
    def is_log(self) -> np.ndarray:
        """Which coordinates are logarithms or logits, whose natural unit is one e-fold."""
        return np.asarray(self.ends.any(axis=0))

    def at(self, x: np.ndarray) -> Point:
        """The point at `x`."""
        value, gradient = self.value_and_gradient(x)
        usable = math.isfinite(value) and np.isfinite(gradient).all()
        point = Point(x, float(value) if usable else math.inf, gradient, self.noise(x))
        self.notify(point.value)
        return point

    def notify(self, value: float = math.inf) -> None:
        """Tell the observer of one more evaluation."""
        if self.observer is not None:
            self.observer(value)


class Restricted(Function):
    """A function of the `free` coordinates only; the others stay as they are in `x`."""

    def __init__(self, whole: Function, x: np.ndarray, free: np.ndarray) -> None:
        self.whole = whole
        self.x = x
        self.free = free
        self.ends = whole.ends[:, free]
        self.costly = whole.costly
        self.observer = whole.observer

    def embed(self, part: np.ndarray) -> np.ndarray:
        """The whole vector, with the free coordinates at `part`."""
        x = self.x.copy()
        x[self.free] = part
        return x

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.whole.value_and_gradient(self.embed(x))
        return value, gradient[self.free]

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        product = functools.partial(self.whole.hessian_times, self.embed(x))
        return restrict(product, self.free)(directions)

    def gauss_newton(self, x: np.ndarray) -> Product | None:
        product = self.whole.gauss_newton(self.embed(x))
        return None if product is None else restrict(product, self.free)

    def collapsing(self, x: np.ndarray) -> np.ndarray:
        return self.whole.collapsing(self.embed(x))[self.free]

    def noise(self, x: np.ndarray) -> float:
        return self.whole.noise(self.embed(x))


def restrict(product: Product, free: np.ndarray) -> Product:
    """The product with the block of a matrix whose rows and columns are `free`."""

    def block(directions: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(free), directions.shape[1]))
        padded[free] = directions
        return product(padded)[free]

    return block


def precision() -> float:
    """The relative spacing of the floats that JAX computes with."""
    return float(np.finfo(jax.dtypes.canonicalize_dtype(float)).eps)
