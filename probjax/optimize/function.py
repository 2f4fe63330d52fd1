"""A function to minimise, as the optimisers see it: from the host, in NumPy."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from probjax.runtime.compiling import compiled
from probjax.runtime.devices import current_place

# A batch of derivatives keeps each of its intermediate arrays below this many elements.
_BATCH_ELEMENTS = 20_000_000

Product = Callable[[np.ndarray], np.ndarray]  # Multiplies a matrix by some columns.


class Point(NamedTuple):
    """A position. Its `value` is inf where the function or its gradient fails."""

    x: np.ndarray
    value: float
    gradient: np.ndarray


def lower(*points: Point) -> Point:
    """The first of the lowest."""
    return min(points, key=lambda point: point.value)


class Function(ABC):
    """A function of a flat, unconstrained vector, in the units of a log density.

    `ends[0, i]` and `ends[1, i]` say whether coordinate `i`, going to -inf or to inf, stands for
    something that approaches a bound. If either does, it is a logarithm or a logit.
    """

    ends: np.ndarray
    costly = True  # Whether a Hessian is worth so many gradients that BFGS should travel.
    loss: Any = None  # The function as a callable pytree, if JAX can trace it.

    @abstractmethod
    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The function and its exact gradient."""

    @abstractmethod
    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The Hessian times each column of `directions`."""

    def scoring(self, x: np.ndarray) -> Product | None:
        """A stand-in for a Hessian that is not positive definite, such as Gauss-Newton's."""
        return None

    def collapsing(self, x: np.ndarray) -> np.ndarray:
        """Which coordinates lead into a spike that the Hessian does not show."""
        return np.zeros(len(x), bool)

    def at(self, x: np.ndarray) -> Point:
        value, gradient = self.value_and_gradient(x)
        usable = math.isfinite(value) and np.isfinite(gradient).all()
        return Point(x, float(value) if usable else math.inf, gradient)


class Restricted(Function):
    """A function of the `free` coordinates only; the others stay as they are in `x`."""

    def __init__(self, whole: Function, x: np.ndarray, free: np.ndarray) -> None:
        self.whole, self.x, self.free = whole, x, free
        self.ends, self.costly = whole.ends[:, free], whole.costly

    def embed(self, part: np.ndarray) -> np.ndarray:
        x = self.x.copy()
        x[self.free] = part
        return x

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.whole.value_and_gradient(self.embed(x))
        return value, gradient[self.free]

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        product = functools.partial(self.whole.hessian_times, self.embed(x))
        return restrict(product, self.free)(directions)

    def scoring(self, x: np.ndarray) -> Product | None:
        product = self.whole.scoring(self.embed(x))
        return product and restrict(product, self.free)

    def collapsing(self, x: np.ndarray) -> np.ndarray:
        return self.whole.collapsing(self.embed(x))[self.free]


class Compiled(Function):
    """A callable pytree. `work` is the size of its largest array that depends on `x`."""

    def __init__(self, loss: Any, ends: np.ndarray, work: int = 1) -> None:
        self.loss = current_place().put(loss, split_rows=True)
        self.ends, size = ends, ends.shape[1]
        self.costly = size > 100 or size * work > 1_000_000
        batches = math.ceil(size * max(work, size) / _BATCH_ELEMENTS)
        self.width = math.ceil(size / batches) if size else 1
        # A custom_vjp, as in ODE solvers, may have no forward derivative: then differences serve.
        self.forward = True
        self._large = work >= 100_000
        self._programs: dict[Any, Any] = {}

    def run(self, job: Callable[..., Any], *args: Any) -> Any:
        """`job(loss, *args)`, compiled. One job's arguments must keep their shapes."""
        if job not in self._programs:
            self._programs[job] = compiled(job, self.loss, *args, large_arrays=self._large)
        return jax.tree.map(lambda y: np.asarray(y, float), self._programs[job](self.loss, *args))

    def in_batches(self, job: Callable[..., Any], *args: Any) -> Product:
        """The product that `job(loss, *args, rows)` computes for a few vectors at a time."""

        def product(directions: np.ndarray) -> np.ndarray:
            size, count = directions.shape
            rows = np.zeros((math.ceil(count / self.width) or 1, self.width, size))
            rows.reshape(-1, size)[:count] = directions.T
            return np.concatenate([self.run(job, *args, batch) for batch in rows])[:count].T

        return product

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self.run(value_and_gradient, x)

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        exact = np.full(directions.shape, np.nan)
        try:
            exact = self.in_batches(hessian_rows, x)(directions) if self.forward else exact
        except (TypeError, NotImplementedError):
            self.forward = False
        for j in np.flatnonzero(~np.isfinite(exact).all(axis=0)):
            exact[:, j] = self._gradient_difference(x, directions[:, j])
        return exact

    def _gradient_difference(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """A central difference, over a step tuned to about 1e-4 of a standard error."""
        step = 1e-6 * (np.abs(x) @ np.abs(direction) or 1.0) / (direction @ direction)
        for _ in range(4):
            ahead, behind = (self.at(x + h * direction).gradient for h in (step, -step))
            slope = np.nan_to_num((ahead - behind) / (2 * step), posinf=0.0, neginf=0.0)
            length = step * math.sqrt(abs(slope @ direction))
            if not length or 1e-5 < length < 1e-3:
                break
            step *= min(1e-4 / length, 1e3)
        return slope


def restrict(product: Product, free: np.ndarray) -> Product:
    """The product with the block of a matrix whose rows and columns are `free`."""

    def block(directions: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(free), directions.shape[1]))
        padded[free] = directions
        return product(padded)[free]

    return block


def hessian_rows(loss: Any, x: Array, rows: Array) -> Array:
    """The Hessian of `loss` times each of `rows`."""
    return jax.vmap(lambda row: jax.jvp(jax.grad(loss), (x,), (row,))[1])(rows)


def value_and_gradient(loss: Any, x: Array) -> tuple[Array, Array]:
    """`loss` and its gradient."""
    return jax.value_and_grad(loss)(x)


def precision() -> float:
    """The relative spacing of the floats that JAX computes with."""
    return float(np.finfo(jax.dtypes.canonicalize_dtype(float)).eps)
