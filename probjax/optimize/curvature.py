"""A Hessian in a form that is free of units and keeps its small eigenvalues."""

from typing import NamedTuple

import numpy as np

from probjax.optimize.function import Function, Point, Product, precision, restrict


class Curvature(NamedTuple):
    """A symmetric `matrix`, and its eigenvalues once the coordinates are multiplied by `scale`.

    The eigenvectors are given in the original coordinates: `vectors.T @ matrix @ vectors` is the
    diagonal matrix of `values`.
    """

    matrix: np.ndarray
    scale: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    product: Product

    @property
    def flat(self) -> np.ndarray:
        """Which eigenvalues cannot be told from 0."""
        return np.abs(self.values) < _floor()

    @property
    def root(self) -> np.ndarray:
        """R with R Rᵀ the inverse: its columns are steps of one standard error."""
        return self.vectors / np.sqrt(np.maximum(np.abs(self.values), _floor()))

    def step(self, gradient: np.ndarray, damping: float = 0.0) -> np.ndarray:
        """The damped Newton step, which negative curvature cannot turn uphill."""
        slopes = gradient @ self.vectors
        slopes[self.flat & (np.abs(slopes) < precision() ** 0.5)] = 0.0  # Mere rounding.
        return -self.vectors @ (slopes / (np.maximum(np.abs(self.values), _floor()) + damping))

    def decrement(self, gradient: np.ndarray) -> float:
        """The squared distance to the minimum, in standard errors."""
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


def hessian_at(function: Function, point: Point) -> Curvature:
    """The function's own curvature at a point."""
    return measure(lambda directions: function.hessian_times(point.x, directions), point)


def measure(product: Product, point: Point) -> Curvature:
    """The curvature at a point, scaled to a unit diagonal."""
    matrix = _finite(product(np.eye(len(point.x))))
    # Where the function is nearly straight, only its slope can set a scale.
    slope = np.abs(point.gradient) / np.sqrt(10 * (1 + abs(point.value)))
    # But on a level stretch, as between two middle data, the slope is only rounding.
    change = np.abs(point.gradient * point.x) / (1 + abs(point.value))
    slope[(np.diag(matrix) == 0) & (change > 0) & (change < precision() ** 0.65)] = 0.0
    scale = np.maximum(np.sqrt(np.abs(np.diag(matrix))), slope)
    return decompose(matrix / 2 + matrix.T / 2, np.where(scale > 1e-150, scale, 1.0), product)


def decompose(matrix: np.ndarray, scale: np.ndarray, product: Product) -> Curvature:
    values, vectors = np.linalg.eigh(_finite(matrix / scale / scale[:, None]))
    vectors = vectors / scale[:, None]
    # Forming a matrix such as XᵀX squares its condition number. Fresh products with the weak
    # directions do not, so they recover the digits that the matrix has lost.
    for power in (0.4, 0.9):
        weak = np.abs(values) < precision() ** power * np.abs(values).max(initial=0.0)
        if weak.any():
            strong, products = vectors[:, ~weak], _finite(product(vectors[:, weak]))
            overlap = strong.T @ products
            shares = overlap / values[~weak, None]
            rest = _finite(vectors[:, weak].T @ products - overlap.T @ shares)
            values[weak], rotation = np.linalg.eigh(rest / 2 + rest.T / 2)
            vectors[:, weak] = (vectors[:, weak] - strong @ shares) @ rotation
    return Curvature(matrix, scale, values, vectors, product)


def _floor() -> float:
    return precision() ** 1.45


def _finite(matrix: np.ndarray) -> np.ndarray:
    return np.nan_to_num(matrix, posinf=0.0, neginf=0.0)
