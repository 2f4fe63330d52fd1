"""A function that JAX can trace, with its derivatives compiled."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from probjax.optimize.function import Function, Product, Traceable
from probjax.runtime.compiling import compiled, to_host
from probjax.runtime.devices import current_place
from probjax.runtime.padding import padded_batches

Job = Callable[..., Any]  # Takes the loss and arrays, and returns a pytree of arrays.

_BATCH_ELEMENTS = 20_000_000  # A batch of derivatives keeps each intermediate array below this.
_LARGE_ARRAY = 100_000  # From this many elements on, XLA's own settings give the faster code.
# Past either of these a Hessian is costly: in coordinates, and in coordinates times elements.
_CHEAP_SIZE = 100
_CHEAP_WORK = 1_000_000

# Differences of the gradient start from a relative step, and tune it to a length in standard
# errors: shorter ones drown in rounding, and longer ones feel the third derivative.
_FIRST_RELATIVE_STEP = 1e-6
_IDEAL_LENGTH = 1e-4
_ACCEPTED_LENGTHS = (1e-5, 1e-3)
_MOST_GROWTH = 1e3
_MOST_TUNINGS = 4


class Compiled(Function):
    """A traceable `loss`. `work` is the size of its largest array that depends on `x`."""

    loss: Traceable

    def __init__(self, loss: Traceable, ends: np.ndarray, work: int = 1) -> None:
        size = ends.shape[1]
        batches = math.ceil(size * max(work, size) / _BATCH_ELEMENTS)
        self.loss = current_place().put(loss, split_rows=True)
        self.ends = ends
        self.costly = size > _CHEAP_SIZE or size * work > _CHEAP_WORK
        self.batch_size = math.ceil(size / batches) if size else 1
        # A custom_vjp, as in ODE solvers, may have no forward derivative: then differences serve.
        self.has_forward_mode = True
        self._large = work >= _LARGE_ARRAY
        self._programs: dict[Job, Job] = {}

    def run(self, job: Job, *args: object) -> Any:
        """`job(loss, *args)`, compiled. One job's arguments must keep their shapes."""
        if job not in self._programs:
            self._programs[job] = compiled(job, self.loss, *args, large_arrays=self._large)
        result = self._programs[job](self.loss, *args)
        return jax.tree.map(lambda y: np.asarray(y, float), to_host(result))

    def in_batches(self, job: Job, *args: object) -> Product:
        """The product that `job(loss, *args, rows)` computes for a few vectors at a time."""

        def product(directions: np.ndarray) -> np.ndarray:
            # Without any direction, a row of zeros still gives the result's shape.
            rows = directions.T if directions.shape[1] else np.zeros((1, len(directions)))
            results = []
            for batch, _ in padded_batches(rows, self.batch_size):
                results.append(self.run(job, *args, batch))
                self.notify()
            return np.concatenate(results)[: directions.shape[1]].T

        return product

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self.run(value_and_gradient, x)

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        products = np.full(directions.shape, np.nan)
        if self.has_forward_mode:
            try:
                products = self.in_batches(hessian_rows, x)(directions)
            except (TypeError, NotImplementedError):
                self.has_forward_mode = False
        for j in np.flatnonzero(~np.isfinite(products).all(axis=0)):
            products[:, j] = self._gradient_difference(x, directions[:, j])
        return products

    def _gradient_difference(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The Hessian times `direction`, by a central difference."""
        size = np.abs(x) @ np.abs(direction) or 1.0
        step = _FIRST_RELATIVE_STEP * size / (direction @ direction)
        shortest, longest = _ACCEPTED_LENGTHS
        for _ in range(_MOST_TUNINGS):
            ahead = self.at(x + step * direction).gradient
            behind = self.at(x - step * direction).gradient
            slope = np.nan_to_num((ahead - behind) / (2 * step), posinf=0.0, neginf=0.0)
            length = step * math.sqrt(abs(slope @ direction))
            if not length or shortest < length < longest:
                break
            step *= min(_IDEAL_LENGTH / length, _MOST_GROWTH)
        return slope


def hessian_rows(loss: Traceable, x: Array, rows: Array) -> Array:
    """The Hessian of `loss` times each of `rows`."""
    return jax.vmap(lambda row: jax.jvp(jax.grad(loss), (x,), (row,))[1])(rows)


def value_and_gradient(loss: Traceable, x: Array) -> tuple[Array, Array]:
    """`loss` and its gradient."""
    return jax.value_and_grad(loss)(x)
