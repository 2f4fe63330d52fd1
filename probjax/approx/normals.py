"""Normals whose covariance is a diagonal plus a low rank, and mixtures of their t's."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import special


class Normal(NamedTuple):
    """The distribution of `mean` + `scale` × z, with z stretched along some orthonormal `axes`.

    Attributes:
        mean: Of shape (size,).
        scale: Of shape (size,).
        axes: Of shape (size, rank).
        stretch: The factor along each axis.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    stretch: np.ndarray

    @classmethod
    def of(cls, mean: np.ndarray, root: np.ndarray) -> Self:
        """From a vector of standard deviations, or a matrix whose Gram matrix is the covariance."""
        if root.ndim == 1:
            return cls(mean, root, np.zeros((len(mean), 0)), np.zeros(0))
        scale = np.linalg.norm(root, axis=1)
        axes, stretch, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
        return cls(mean, scale, axes, np.maximum(stretch, np.finfo(float).eps))

    @property
    def root(self) -> np.ndarray:
        """A square matrix whose Gram matrix is the covariance."""
        return self.deviations(np.eye(len(self.mean))).T

    @property
    def sd(self) -> np.ndarray:
        """Each coordinate's standard deviation."""
        outside = np.maximum(1 - np.sum(self.axes**2, axis=1), 0)
        return self.scale * np.sqrt(outside + self.axes**2 @ self.stretch**2)

    @property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        log_root = np.log(self.scale).sum() + np.log(self.stretch).sum()
        return float(log_root + len(self.mean) * math.log(2 * math.pi) / 2)

    def deviations(self, noise: np.ndarray) -> np.ndarray:
        """Rows of standard normals, turned into draws less the mean."""
        return self.scale * (noise + (noise @ self.axes * (self.stretch - 1)) @ self.axes.T)

    def times_covariance(self, vector: np.ndarray) -> np.ndarray:
        """The covariance times a vector."""
        scaled = self.scale * vector
        return self.scale * (scaled + self.axes @ (scaled @ self.axes * (self.stretch**2 - 1)))

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """The rows of noise that give these points."""
        scaled = (points - self.mean) / self.scale
        return scaled + (scaled @ self.axes * (1 / self.stretch - 1)) @ self.axes.T


class Mixture(NamedTuple):
    """Student t's with the centres and shapes of some normals. Infinite `df` gives the normals."""

    normals: Sequence[Normal]
    shares: np.ndarray
    df: float

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, one a row."""
        points = rng.standard_normal((count, len(self.normals[0].mean)))
        if math.isfinite(self.df):
            points *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        owners = rng.choice(len(self.normals), count, p=self.shares)
        for number, normal in enumerate(self.normals):
            points[owners == number] = normal.mean + normal.deviations(points[owners == number])
        return points

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """The log of each component's share times its density, as (component, point)."""
        size, df = points.shape[1], self.df
        whitened = (normal.whitened(points) for normal in self.normals)
        squares = np.array([np.vecdot(z, z) for z in whitened])
        heights = np.log(self.shares) - [normal.log_volume for normal in self.normals]
        if not math.isfinite(df):
            return heights[:, None] - squares / 2
        heights += math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size * math.log(df / 2) / 2
        return heights[:, None] - (df + size) / 2 * np.log1p(squares / df)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row."""
        return special.logsumexp(self.log_parts(points), axis=0)


class Candidate(NamedTuple):
    """A normal that resembles some part of a density, and the log of that part's rough mass."""

    normal: Normal
    log_mass: float
