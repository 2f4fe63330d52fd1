"""A Hessian in a form that is free of units and keeps its small eigenvalues."""

from typing import NamedTuple

import numpy as np

from probjax.optimize.function import Function, Point, Product, precision, restrict

# Tolerances are powers of the floats' precision ε, so that they suit 32 and 64 bits alike.
_FLAT_POWER = 1.45  # After `decompose` has refined them, eigenvalues are told from 0 down to this.
_REFINED_POWERS = (0.4, 0.9)  # Eigenvalues below these shares of the largest are measured anew.
_ROUNDED_SLOPE_POWER = 0.5  # Along a flat direction, a smaller slope is rounding.
_LEVEL_POWER = 0.65  # A smaller relative change of value with a coordinate is rounding.

# Where only the slope sets a scale, this many times (1 + |value|) is the most it may promise.
_PROMISED_FALL = 10
_LEAST_SCALE = 1e-150  # Its square is still a float.


class Curvature(NamedTuple):
    """A symmetric `matrix`, and its eigenvalues once the coordinates are multiplied by `scale`.

    The eigenvectors are given in the original coordinates: `vectors.T @ matrix @ vectors` is the
    diagonal matrix of `values`. `product` multiplies by the matrix without forming it.
    """

    matrix: np.ndarray
    scale: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    product: Product

    @property
    def flat(self) -> np.ndarray:
        """Which eigenvalues cannot be told from 0."""
        return np.abs(self.values) < precision() ** _FLAT_POWER

    @property
    def deficient(self) -> np.ndarray:
        """Which eigenvalues keep the matrix from being positive definite."""
        return (self.values <= 0) | self.flat

    @property
    def root(self) -> np.ndarray:
        """R with R Rᵀ the inverse: its columns are steps of one standard error."""
        return self.vectors / np.sqrt(self._sizes)

    def step(self, gradient: np.ndarray, damping: float = 0.0) -> np.ndarray:
        """The damped Newton step. Eigenvalues count by their size, so it is never uphill."""
        slopes = gradient @ self.vectors
        slopes[self.flat & (np.abs(slopes) < precision() ** _ROUNDED_SLOPE_POWER)] = 0.0
        return -self.vectors @ (slopes / (self._sizes + damping))

    def decrement(self, gradient: np.ndarray) -> float:
        """The squared Newton decrement: the squared distance to the minimum, in standard errors."""
        return float(abs(gradient @ self.step(gradient)))

    def rounding(self, x: np.ndarray) -> np.ndarray:
        """The gap between neighbouring floats at `x`, in conditional standard errors."""
        return precision() * np.abs(x) * np.sqrt(np.abs(np.diag(self.matrix)))

    def block(self, free: np.ndarray) -> "Curvature":
        """The curvature in the `free` coordinates, the others being held."""
        if free.all():
            return self
        matrix = self.matrix[np.ix_(free, free)]
        return decompose(matrix, self.scale[free], restrict(self.product, free))

    @property
    def _sizes(self) -> np.ndarray:
        return np.maximum(np.abs(self.values), precision() ** _FLAT_POWER)


def hessian_at(function: Function, point: Point) -> Curvature:
    """The function's own curvature at a point."""
    return measure(lambda directions: function.hessian_times(point.x, directions), point)


def measure(product: Product, point: Point) -> Curvature:
    """The curvature at a point, scaled to a unit diagonal (Marquardt 1963)."""
    matrix = _finite(product(np.eye(len(point.x))))
    diagonal = np.diag(matrix)
    # Where the function is nearly straight, only its slope can set a scale.
    by_slope = np.abs(point.gradient) / np.sqrt(_PROMISED_FALL * (1 + abs(point.value)))
    # But on a level stretch, as between two middle data, the slope is only rounding.
    change = np.abs(point.gradient * point.x) / (1 + abs(point.value))
    by_slope[(diagonal == 0) & (change > 0) & (change < precision() ** _LEVEL_POWER)] = 0.0
    scale = np.maximum(np.sqrt(np.abs(diagonal)), by_slope)
    scale = np.where(scale > _LEAST_SCALE, scale, 1.0)
    return decompose(matrix / 2 + matrix.T / 2, scale, product)


def decompose(matrix: np.ndarray, scale: np.ndarray, product: Product) -> Curvature:
    """The eigendecomposition of `matrix` in coordinates that are multiplied by `scale`."""
    values, vectors = np.linalg.eigh(_finite(matrix / scale / scale[:, None]))
    vectors = vectors / scale[:, None]
    # Forming a matrix such as XᵀX squares its condition number. Fresh products with the weak
    # directions do not, so their Schur complement recovers the digits that the matrix has lost.
    for power in _REFINED_POWERS:
        weak = np.abs(values) < precision() ** power * np.abs(values).max(initial=0.0)
        if not weak.any():
            continue
        strong = vectors[:, ~weak]
        products = _finite(product(vectors[:, weak]))
        overlap = strong.T @ products
        shares = overlap / values[~weak, None]
        complement = _finite(vectors[:, weak].T @ products - overlap.T @ shares)
        values[weak], rotation = np.linalg.eigh(complement / 2 + complement.T / 2)
        vectors[:, weak] = (vectors[:, weak] - strong @ shares) @ rotation
    return Curvature(matrix, scale, values, vectors, product)


def _finite(matrix: np.ndarray) -> np.ndarray:
    return np.nan_to_num(matrix, posinf=0.0, neginf=0.0)
