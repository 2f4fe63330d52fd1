"""Gaussian processes: exact, or through a basis."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.base import Distribution
from probjax.distributions.location_scale import Normal
from probjax.distributions.multivariate import MultivariateNormal, whiten
from probjax.processes.base import Extension, Index, Points, Process, per_copy
from probjax.processes.bases import Basis, make_basis
from probjax.processes.coordinates import Located, at_each_row, locate, measure, nearest, with_new
from probjax.processes.kernels import Kernel
from probjax.runtime.errors import DataError, ModelError, ShapeError, require_count

MOST_EXACT_POINTS = 3000  # A gradient holds some twenty matrices of this side.
# The share of the variance that is added to the diagonal, so that a smooth kernel has a factor.
_JITTER = {np.dtype(np.float64): 1e-10, np.dtype(np.float32): 1e-4}


class GP(Process[Located | Basis]):
    """A Gaussian process: a smooth unknown function of one column, or of a matrix of columns.

    Pass it to `m.process`. The exact process has a value at each distinct point, and takes time
    that is cubic in their number, which may be 3,000 at most. With `basis` it is the Hilbert-space
    approximation, whose time is linear in the rows, and a result holds the basis functions'
    coefficients.

    Args:
        kernel: The covariance function, from `pj.kernels`.
        loc: The function's prior mean. With `by=`, it may have an entry for each copy.
        basis: The number of basis functions along each column, or None for the exact process. If
            they are too few for the fitted length, the result reports `poor_approximation`.
        boundary: How far the basis reaches from the centre of the fitted points, as a multiple of
            their half-range. It is above 1. New points may lie up to halfway from the fitted ones
            to that limit.

    Raises:
        ModelError: If `kernel` is not a kernel, or `boundary` is not a number above 1.
        ValueError: If `basis` is not a whole number of at least 1.

    Examples:
        >>> @pj.model
        ... def curve(m, x):
        ...     f = m.process("weights", pj.GP(pj.kernels.RBF(1.0, 2.0), basis=20), at=x)
        ...     m.derive("f", f)
        >>> draws = curve(np.linspace(0, 10, 50)).simulate(10)
        >>> draws["weights"].shape, draws["f"].shape
        ((10, 20), (10, 50))
    """

    _settings = ("boundary",)

    def __init__(
        self,
        kernel: Kernel,
        loc: ArrayLike = 0.0,
        *,
        basis: int | None = None,
        boundary: float = 2.0,
    ) -> None:
        if not isinstance(kernel, Kernel) or type(kernel) is Kernel:
            raise ModelError(f"GP needs a kernel, such as pj.kernels.RBF(1, 1), not {kernel!r}.")
        if not isinstance(boundary, int | float) or not 1 < boundary < np.inf:
            raise ModelError(f"boundary of GP must be a number above 1, not {boundary!r}.")
        self.kernel = kernel
        self.loc: Array
        self._set(loc=loc)
        self.basis = None if basis is None else require_count(basis, "basis of GP")
        self.boundary = float(boundary)

    def _survey(self, at: Points) -> Located | Basis:
        if self.basis is not None:
            return make_basis(self.kernel, self.basis, self.boundary, at)
        domain = locate(at)
        _require_room(domain.size, at.name, "distinct points", "Give pj.GP basis=30, say")
        return domain

    def _prior(self, domain: Located | Basis) -> Distribution:
        if isinstance(domain, Basis):
            self._require_lengths(domain.axes)
            return Normal(0.0, jnp.sqrt(domain.variances(self.kernel)))
        self._require_lengths(domain.coordinates[0].size)
        sd, correlations = self._correlations(domain.coordinates)
        return MultivariateNormal(per_copy(self.loc), chol=sd * jnp.linalg.cholesky(correlations))

    def _design(self, domain: Located | Basis, at: Points) -> Array:
        def design(points: Array) -> Array:
            if isinstance(domain, Located):
                return nearest(domain.coordinates, points)
            return domain.functions(self.kernel, points if points.ndim > 1 else points[:, None])

        return at_each_row(design, at, domain.calendar)

    def _read(self, value: Array, design: Index, copy: Index | None) -> Array:
        if self.basis is None:
            return super()._read(value, design, copy)
        loc = jnp.asarray(self.loc)[copy] if np.size(self.loc) > 1 else self.loc
        return loc + super()._read(value, design, copy)

    def _extend(self, domain: Located | Basis, value: Array, at: Points, key: Array) -> Extension:
        if isinstance(domain, Basis):
            domain.require_within(at)
            return Extension(value, self._design(domain, at), False)
        fitted, size = domain.coordinates, domain.size
        new, places = with_new(fitted, measure(at, domain.calendar))
        if not len(new):
            return Extension(value, places, False)
        _require_room(len(new), at.name, "new points", "Predict fewer at a time, or use basis=")
        # The fitted values fix the first of the standard normals behind the joint factor.
        sd, correlations = self._correlations(np.concatenate([fitted, new]))
        factor = jnp.linalg.cholesky(correlations)
        loc = per_copy(self.loc)
        fixed = whiten(factor[:size, :size], value - loc)
        fresh = sd * jax.random.normal(key, (*value.shape[:-1], len(new)))
        drawn = loc + jnp.concatenate([fixed, fresh], axis=-1) @ factor[size:].T
        return Extension(jnp.concatenate([value, drawn], axis=-1), places, True)

    def _requirements(self) -> Mapping[str, Array]:
        found: dict[str, Array] = {}
        for part in self.kernel._parts():
            for name, is_met in part._requirements().items():
                condition = f"the {name} of its kernel must be above 0"
                found[condition] = found.get(condition, True) & jnp.all(is_met)
        return found

    def _by_copy(self) -> list[Array]:
        return [self.loc]

    def _by_lag_or_axis(self) -> list[Array]:
        return [leaf for part in self.kernel._parts() for leaf in part._by_axis()]

    def _shortfall(self, domain: Located | Basis) -> str:
        return domain.shortfall(self.kernel) if isinstance(domain, Basis) else ""

    def _correlations(self, coordinates: np.ndarray) -> tuple[Array, Array]:
        """The function's sd, and its correlations between these points."""
        points = jnp.asarray(coordinates.reshape(len(coordinates), -1))
        covariances = self.kernel._covariance(points[:, None] - points)
        variance = self.kernel._covariance(jnp.zeros(points.shape[1]))
        jitter = _JITTER[covariances.dtype] * jnp.eye(len(points))
        return jnp.sqrt(variance), covariances / jnp.where(variance > 0, variance, 1.0) + jitter

    def _require_lengths(self, axes: int) -> None:
        for leaf in self._by_lag_or_axis():
            if np.shape(leaf) not in ((), (1,), (axes,)):
                raise ShapeError(
                    f"A kernel's length or period has shape {np.shape(leaf)}, but at= has {axes} "
                    "column(s). Give one number, or one for each column."
                )


def _require_room(count: int, name: str, kind: str, advice: str) -> None:
    if count > MOST_EXACT_POINTS:
        raise DataError(
            f"{name!r} has {count:,} {kind}, and an exact Gaussian process takes at most "
            f"{MOST_EXACT_POINTS:,}, as its memory grows with their square. {advice}, for an "
            "approximation whose cost is linear in the rows."
        )
