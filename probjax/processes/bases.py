"""Basis functions that approximate a stationary Gaussian process.

See Solin and Särkkä (2020), and Riutort-Mayol and others (2023), "Practical Hilbert space
approximate Bayesian Gaussian processes for probabilistic programming".
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from probjax.processes.base import Points
from probjax.processes.coordinates import Measured, calendar_of, label_of, measure
from probjax.processes.kernels import Decaying, Kernel, Periodic
from probjax.program.core import on_host
from probjax.runtime.errors import DataError, ModelError, list_rows

MOST_FUNCTIONS = 4000
# Riutort-Mayol's rules for the number of functions leave out about this share of the variance.
_MOST_LEFT_OUT = 0.01
_MOST_LOST_AT_EDGE = 0.2  # Of the variance at the outermost fitted point.
_LEAST_VARIANCE = 1e-14  # Relative. It keeps a high frequency's prior from underflowing.
_ANGLES_A_FUNCTION = 8  # For a periodic kernel's Fourier coefficients.


@dataclass(frozen=True, eq=False)
class Basis(Measured):
    """A domain of functions, of points with some `axes`, with independent normal coefficients."""

    axes: int

    def functions(self, kernel: Kernel, points: Array) -> Array:
        """The basis functions, of shape (point, function), for points of shape (point, axis)."""
        raise NotImplementedError

    def variances(self, kernel: Kernel) -> Array:
        """The prior variances of the coefficients."""
        raise NotImplementedError

    def shortfall(self, kernel: Kernel) -> str:
        """Why the basis is a poor approximation to this kernel; "" if it is a good one."""
        raise NotImplementedError

    def require_within(self, at: Points) -> None:
        """Refuse new points at which the approximation fails."""


@dataclass(frozen=True, eq=False)
class Box(Basis):
    """`count` sines along each axis, which vanish at `reach` either side of the `centre`.

    The fitted points lie within `extent` of it.
    """

    count: int
    centre: np.ndarray
    extent: np.ndarray
    reach: np.ndarray

    def functions(self, kernel: Kernel, points: Array) -> Array:
        product = jnp.ones((len(points), 1))
        for axis, (centre, reach) in enumerate(zip(self.centre, self.reach, strict=True)):
            frequencies = np.arange(1, self.count + 1) * math.pi / (2 * reach)
            sines = jnp.sin((points[:, axis, None] - (centre - reach)) * frequencies)
            product = (product[:, :, None] * sines[:, None]).reshape(len(points), -1)
        return product

    def variances(self, kernel: Kernel) -> Array:
        numbers = itertools.product(range(1, self.count + 1), repeat=self.axes)
        frequencies = np.array(list(numbers)) * math.pi / (2 * self.reach)
        terms = cast(list[Decaying], kernel._terms())
        variances = sum(term._spectrum(frequencies) for term in terms) / np.prod(self.reach)
        return variances + _LEAST_VARIANCE * sum(term.amplitude**2 for term in terms)

    def shortfall(self, kernel: Kernel) -> str:
        terms = cast(list[Decaying], kernel._terms())
        if not (total := sum(float(term.amplitude) ** 2 for term in terms)):
            return ""

        def left_out(count: int) -> float:
            highest = (count + 0.5) * math.pi / (2 * self.reach)
            kept = (np.prod(1 - term._share_beyond(highest * term.length)) for term in terms)
            return 1 - sum(t.amplitude**2 * k for t, k in zip(terms, kept, strict=True)) / total

        if cause := _too_few(self.count, left_out):
            return cause
        # By the method of images, the boundary subtracts a point's covariance with its reflection.
        to_images = np.diag(2 * (self.reach - self.extent))
        lost = on_host(lambda kernel: kernel._covariance(to_images), kernel).max() / total
        if lost > _MOST_LOST_AT_EDGE:
            return (
                f"its fitted length is so long that the basis loses {lost:.0%} of the variance at "
                "the outermost points. Double both boundary= and basis=, or use the exact process"
            )
        return ""

    def require_within(self, at: Points) -> None:
        points = measure(at, self.calendar).reshape(len(at.values), -1)
        limit = (self.extent + self.reach) / 2
        if (wrong := np.any(np.abs(points - self.centre) > limit, axis=1)).any():
            needed = np.max(2 * np.abs(points - self.centre) / self.extent - 1)
            raise DataError(
                f"The point {label_of(at, int(np.argmax(wrong)))} ({list_rows(wrong)}) is too far "
                f"from the fitted ones for the basis of {at.name!r}, which fades to 0 out there. "
                f"Fit with boundary={math.ceil(10 * needed) / 10} or more and a larger basis=, or "
                "use the exact process."
            )


@dataclass(frozen=True, eq=False)
class Harmonics(Basis):
    """A constant, and then a cosine and a sine for each multiple of a periodic kernel's cycle."""

    def functions(self, kernel: Kernel, points: Array) -> Array:
        angles = 2 * math.pi * points / cast(Periodic, kernel).period
        is_sine = np.arange(self.size) % 2 == 0
        is_sine[0] = False
        return jnp.cos(angles * self._multiples - is_sine * math.pi / 2)

    def variances(self, kernel: Kernel) -> Array:
        periodic = cast(Periodic, kernel)
        turns = np.linspace(0, 1, _ANGLES_A_FUNCTION * self.size, endpoint=False)
        covariances = periodic._covariance(periodic.period * turns[:, None])
        cosines = np.cos(2 * math.pi * self._multiples[:, None] * turns)
        variances = np.where(self._multiples > 0, 2, 1) * (cosines @ covariances) / len(turns)
        return jnp.maximum(variances, _LEAST_VARIANCE * periodic.amplitude**2)

    def shortfall(self, kernel: Kernel) -> str:
        concentration = float(np.ravel(cast(Periodic, kernel).length)[0]) ** -2

        def left_out(count: int) -> float:
            return 1 - special.ive((np.arange(count) + 1) // 2, concentration).sum()

        return _too_few(self.size, left_out)

    @property
    def _multiples(self) -> np.ndarray:
        return (np.arange(self.size) + 1) // 2


def make_basis(kernel: Kernel, count: int, boundary: float, at: Points) -> Basis:
    """The basis for a kernel at these fitted points. The kernel's leaves are not read."""
    calendar = calendar_of(at)
    points = measure(at, calendar).reshape(len(at.values), -1)
    axes = points.shape[1]
    if count**axes > MOST_FUNCTIONS:
        raise ModelError(
            f"{at.name!r} would have {count}^{axes} = {count**axes:,} basis functions, and the "
            f"limit is {MOST_FUNCTIONS:,}. Lower basis=, or give each column a process of its own."
        )
    if isinstance(kernel, Periodic) and axes == 1:
        return Harmonics(count, None, calendar, axes)
    if not all(isinstance(term, Decaying) for term in kernel._terms()):
        raise ModelError(
            f"basis= of {at.name!r} takes a sum of RBF and Matern kernels, or one Periodic kernel "
            "of one column. Give a periodic term an m.process of its own. A product of kernels "
            "needs the exact process."
        )
    low, high = points.min(axis=0), points.max(axis=0)
    if np.any(low == high):
        raise DataError(f"A column in at= of {at.name!r} is constant, so it can have no basis.")
    extent = (high - low) / 2
    centre, reach = low + extent, boundary * extent
    return Box(count**axes, None, calendar, axes, count, centre, extent, reach)


def _too_few(count: int, left_out: Callable[[int], float]) -> str:
    """Why so many functions are too few, given the share of variance that any number leave out."""
    if not (share := left_out(count)) > _MOST_LEFT_OUT:
        return ""
    enough = count
    while left_out(enough) > _MOST_LEFT_OUT and enough < MOST_FUNCTIONS:
        enough = math.ceil(1.25 * enough)
    return (
        f"at its fitted length, {count} basis functions leave out {share:.0%} of the variance, so "
        f"fine detail is lost and that length is unreliable. Raise basis= to {enough} or more"
    )
