"""What Laplace's approximation needs of H. The two routes to it differ in nothing else."""

from abc import ABC, abstractmethod

import numpy as np

from probjax.transforms.laplace.integrand import Gradient
from probjax.transforms.laplace.sparsity import Algebra


class Hessian(ABC):
    """H as a function of x and u. Instances are immutable.

    Attributes:
        algebra: That of the places where it has entries.
        work: Of reading and factorising it, as `Program.work` counts it.
        is_constant: Whether it is known not to depend on u, so that the integral is Gaussian.
        is_convex: Whether f is known to be convex in u, so that it has one mode.
        moves_with: Which of the free parameters may change it, directly or through the mode.
    """

    algebra: Algebra
    work: float
    is_constant: bool
    is_convex: bool
    moves_with: np.ndarray

    @abstractmethod
    def read(self, x: np.ndarray, u: np.ndarray) -> "tuple[Hessian, np.ndarray]":
        """A Hessian that has room for all the entries at this point, and those entries."""

    @abstractmethod
    def pull_back(self, x: np.ndarray, u: np.ndarray, weights: np.ndarray) -> Gradient:
        """The gradient of a weighted sum of the entries."""
