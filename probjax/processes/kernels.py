"""Covariance functions for `pj.GP`. They add and multiply."""

import math
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from probjax.processes.base import as_hyperparameter
from probjax.runtime.errors import ModelError, ShapeError
from probjax.runtime.pytree import Pytree

__all__ = ["RBF", "Kernel", "Matern", "Periodic"]

# The Matérn correlation is exp(-s) times a polynomial in s = √(2 nu) r, with these coefficients.
_MATERN = {0.5: (1.0,), 1.5: (1.0, 1.0), 2.5: (1 / 3, 1.0, 1.0)}


class Kernel(Pytree):
    """The base class of the stationary covariance functions that `pj.GP` takes.

    The sum of two kernels, `a + b`, is the covariance of the sum of two independent functions.
    Under their product, `a * b`, two points are alike only if they are alike under both. Either is
    again a `Kernel`. Use this class in type hints and with `isinstance`; the methods that a new
    kind of kernel must define are internal.

    Examples:
        >>> trend = pj.kernels.RBF(2.0, 120)
        >>> yearly = pj.kernels.Periodic(1.0, 1.0, 12) * pj.kernels.RBF(1.0, 60)
        >>> isinstance(trend + yearly, pj.kernels.Kernel)
        True
    """

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def _covariance(self, differences: Array) -> Array:
        """The covariance between points that differ by these vectors, along the last axis."""
        raise NotImplementedError

    def _terms(self) -> list["Kernel"]:
        """The kernels whose sum it is."""
        return [self]

    def _parts(self) -> list["Basic"]:
        """The basic kernels in it, through any sums and products."""
        raise NotImplementedError


class Basic(Kernel):
    """A kernel with an amplitude, and with one length or one for each column of the points."""

    def __init__(self, amplitude: ArrayLike, length: ArrayLike) -> None:
        self.amplitude = as_hyperparameter(amplitude, "amplitude", self)
        self.length = as_hyperparameter(length, "length", self)
        if np.ndim(self.amplitude) or np.ndim(self.length) > 1:
            raise ShapeError(
                f"{type(self).__name__} takes one amplitude, and one length or one for each column "
                f"of at=, not shapes {np.shape(self.amplitude)} and {np.shape(self.length)}. "
                "Copies made by by= share a kernel; for an amplitude each, multiply what "
                "m.process returns."
            )

    def _parts(self) -> list["Basic"]:
        return [self]

    def _by_axis(self) -> list[Array]:
        return [self.length]

    def _requirements(self) -> Mapping[str, Array]:
        return {"amplitude": self.amplitude > 0, "length": self.length > 0}


class Decaying(Basic):
    """A kernel that has a spectral density. See Rasmussen and Williams (2006), section 4.2."""

    def _covariance(self, differences: Array) -> Array:
        squares = jnp.sum(jnp.square(differences / self.length), axis=-1)
        return self.amplitude**2 * self._correlation(squares)

    def _spectrum(self, frequencies: np.ndarray) -> Array:
        """The spectral density at these angular frequencies, whose last axis is the points'."""
        axes = frequencies.shape[-1]
        squares = jnp.sum(jnp.square(frequencies * self.length), axis=-1)
        volume = jnp.prod(jnp.broadcast_to(self.length, (axes,)))
        return self.amplitude**2 * volume * self._unit_spectrum(squares, axes)

    def _correlation(self, squares: Array) -> Array:
        """The correlation at these squared distances, for a length of 1."""
        raise NotImplementedError

    def _unit_spectrum(self, squares: Array, axes: int) -> Array:
        """The spectral density at these squared frequencies, for an amplitude and a length of 1."""
        raise NotImplementedError

    def _share_beyond(self, frequency: np.ndarray) -> np.ndarray:
        """The share of the variance beyond this frequency along one axis, for a length of 1."""
        raise NotImplementedError


class RBF(Decaying):
    """The squared exponential kernel, for very smooth functions.

    The covariance at a distance d is amplitude² exp(-d² / (2 length²)).

    Args:
        amplitude: The function's standard deviation, one number above 0.
        length: The distance over which the function changes, in the units of `at`, above 0. A
            vector has one for each column of `at`.

    Raises:
        ModelError: If `amplitude` is not one number, or `length` has more than one axis.

    Examples:
        >>> pj.GP(pj.kernels.RBF(1.0, [2.0, 50.0])).kernel  # For two columns.
        RBF(amplitude=1.0, length=array([ 2., 50.]))
    """

    def _correlation(self, squares: Array) -> Array:
        return jnp.exp(-squares / 2)

    def _unit_spectrum(self, squares: Array, axes: int) -> Array:
        return (2 * math.pi) ** (axes / 2) * jnp.exp(-squares / 2)

    def _share_beyond(self, frequency: np.ndarray) -> np.ndarray:
        return 2 * special.ndtr(-frequency)


class Matern(Decaying):
    """The Matérn kernel, for functions that are rougher than those of `RBF`.

    With s = √(2 nu) d / length at a distance d, the covariance is amplitude² exp(-s) times 1, 1 + s
    or 1 + s + s² / 3, for the three values of `nu`.

    Args:
        amplitude: The function's standard deviation, one number above 0.
        length: The distance over which the function changes, in the units of `at`, above 0. A
            vector has one for each column of `at`.
        nu: The smoothness: 0.5, 1.5 or 2.5, for a function with 0, 1 or 2 derivatives. It cannot be
            a parameter.

    Raises:
        ModelError: If `nu` is another number. Also if `amplitude` is not one number, or `length`
            has more than one axis.

    Examples:
        >>> pj.GP(pj.kernels.Matern(1.0, 10.0, nu=1.5)).kernel
        Matern(amplitude=1.0, length=10.0, nu=1.5)
    """

    _settings = ("nu",)

    def __init__(self, amplitude: ArrayLike, length: ArrayLike, nu: float) -> None:
        super().__init__(amplitude, length)
        if not isinstance(nu, float | np.floating) or nu not in _MATERN:
            raise ModelError(f"nu of Matern must be 0.5, 1.5 or 2.5, not {nu!r}.")
        self.nu = float(nu)

    def _correlation(self, squares: Array) -> Array:
        is_apart = squares > 0  # The root has no derivative at 0.
        s = jnp.where(is_apart, jnp.sqrt(2 * self.nu * jnp.where(is_apart, squares, 1.0)), 0.0)
        powers = enumerate(reversed(_MATERN[self.nu]))
        return sum(coefficient * s**power for power, coefficient in powers) * jnp.exp(-s)

    def _unit_spectrum(self, squares: Array, axes: int) -> Array:
        power = self.nu + axes / 2
        constant = (2 * math.pi / self.nu) ** (axes / 2) * math.gamma(power) / math.gamma(self.nu)
        return constant * (1 + squares / (2 * self.nu)) ** -power

    def _share_beyond(self, frequency: np.ndarray) -> np.ndarray:
        return 2 * special.stdtr(2 * self.nu, -frequency)


class Periodic(Basic):
    """The periodic kernel, for functions that repeat exactly.

    The covariance at a distance d is amplitude² exp(-2 sin²(π d / period) / length²). With several
    columns, the squared sines are added. Multiply it by an `RBF` for a cycle that slowly changes.

    Args:
        amplitude: The function's standard deviation, one number above 0.
        length: How smooth one cycle is, in radians: about 1 for a plain wave, and less for more
            detail. A vector has one for each column of `at`.
        period: The length of a cycle, in the units of `at`, above 0.

    Raises:
        ModelError: If `amplitude` is not one number, or `length` has more than one axis.

    Examples:
        >>> pj.GP(pj.kernels.Periodic(1.0, 1.0, period=12)).kernel
        Periodic(amplitude=1.0, length=1.0, period=12.0)
    """

    def __init__(self, amplitude: ArrayLike, length: ArrayLike, period: ArrayLike) -> None:
        super().__init__(amplitude, length)
        self.period = as_hyperparameter(period, "period", self)

    def _by_axis(self) -> list[Array]:
        return [self.length, self.period]

    def _requirements(self) -> Mapping[str, Array]:
        return {**super()._requirements(), "period": self.period > 0}

    def _covariance(self, differences: Array) -> Array:
        sines = jnp.sin(math.pi * differences / self.period) / self.length
        return self.amplitude**2 * jnp.exp(-2 * jnp.sum(jnp.square(sines), axis=-1))


class _Pair(Kernel):
    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left = left
        self.right = right

    def _parts(self) -> list[Basic]:
        return [*self.left._parts(), *self.right._parts()]


class Sum(_Pair):
    """The kernel of the sum of two independent functions."""

    def _covariance(self, differences: Array) -> Array:
        return self.left._covariance(differences) + self.right._covariance(differences)

    def _terms(self) -> list[Kernel]:
        return [*self.left._terms(), *self.right._terms()]


class Product(_Pair):
    """The product of two kernels: points are alike only if they are alike under both."""

    def _covariance(self, differences: Array) -> Array:
        return self.left._covariance(differences) * self.right._covariance(differences)
