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
    """A stationary covariance function: `RBF`, `Matern`, `Periodic`, or their sum or product."""

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def _covariance(self, differences: Array) -> Array:
        """Between points that differ by these vectors, along the last axis."""
        raise NotImplementedError

    def _terms(self) -> list["Kernel"]:
        """The kernels whose sum it is."""
        return [self]

    def _parts(self) -> list["Basic"]:
        """Those that it is made of."""
        raise NotImplementedError


class Basic(Kernel):
    """One with an amplitude, and a length that is a number or has one for each axis."""

    def __init__(self, amplitude: ArrayLike, length: ArrayLike) -> None:
        owner = type(self).__name__
        self.amplitude = as_hyperparameter(amplitude, "amplitude", owner)
        self.length = as_hyperparameter(length, "length", owner)
        if np.ndim(self.amplitude) or np.ndim(self.length) > 1:
            raise ShapeError(
                f"{owner} takes one amplitude, and one length or one for each column of at=, not "
                f"shapes {np.shape(self.amplitude)} and {np.shape(self.length)}. Copies made by "
                "by= share a kernel; for an amplitude each, multiply what m.process returns."
            )

    def _parts(self) -> list["Basic"]:
        return [self]

    def _by_axis(self) -> list[Array]:
        return [self.length]

    def _requirements(self) -> Mapping[str, Array]:
        return {"amplitude": self.amplitude > 0, "length": self.length > 0}


class Decaying(Basic):
    """One that has a spectral density. See Rasmussen and Williams (2006), section 4.2."""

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
        """At these squared distances, in lengths."""
        raise NotImplementedError

    def _unit_spectrum(self, squares: Array, axes: int) -> Array:
        """At these squared frequencies, for an amplitude and a length of 1."""
        raise NotImplementedError

    def _share_beyond(self, frequency: np.ndarray) -> np.ndarray:
        """Of the variance, beyond this frequency along one axis, for a length of 1."""
        raise NotImplementedError


class RBF(Decaying):
    """Very smooth functions: amplitude² exp(-d² / (2 length²)) at a distance d.

    Args:
        amplitude: The function's sd.
        length: The distance over which it changes. A vector has one for each column of `at`.

    Example:
        >>> kernel = pj.kernels.RBF(1.0, m.param("length", pj.InverseGamma(5, 5)))
    """

    def _correlation(self, squares: Array) -> Array:
        return jnp.exp(-squares / 2)

    def _unit_spectrum(self, squares: Array, axes: int) -> Array:
        return (2 * math.pi) ** (axes / 2) * jnp.exp(-squares / 2)

    def _share_beyond(self, frequency: np.ndarray) -> np.ndarray:
        return 2 * special.ndtr(-frequency)


class Matern(Decaying):
    """Rougher functions, whose correlation falls off as exp(-√(2 nu) d / length).

    Args:
        amplitude: The function's sd.
        length: As for `RBF`.
        nu: 0.5, 1.5 or 2.5, for a function with 0, 1 or 2 derivatives.

    Example:
        >>> kernel = pj.kernels.Matern(1.0, 10.0, nu=1.5)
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
    """Functions that repeat exactly: amplitude² exp(-2 sin²(π d / period) / length²).

    Args:
        amplitude: The function's sd.
        length: How smooth one cycle is, in radians: about 1 for a plain wave.
        period: In the units of `at`. With several columns, the squared sines are added.

    Example:
        >>> yearly = pj.kernels.Periodic(1.0, 1.0, 12) * pj.kernels.RBF(1.0, 120)
    """

    def __init__(self, amplitude: ArrayLike, length: ArrayLike, period: ArrayLike) -> None:
        super().__init__(amplitude, length)
        self.period = as_hyperparameter(period, "period", "Periodic")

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
    """That of the sum of two independent functions."""

    def _covariance(self, differences: Array) -> Array:
        return self.left._covariance(differences) + self.right._covariance(differences)

    def _terms(self) -> list[Kernel]:
        return [*self.left._terms(), *self.right._terms()]


class Product(_Pair):
    """Points are alike only if they are under both kernels."""

    def _covariance(self, differences: Array) -> Array:
        return self.left._covariance(differences) * self.right._covariance(differences)
