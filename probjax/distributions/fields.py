"""Normal vectors that declare a sparse precision, and the one whose entries sum to zero."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape, as_parameter
from probjax.distributions.base import Distribution, as_shape
from probjax.distributions.declarations import LocationScale
from probjax.distributions.special import LOG_ROOT_2PI
from probjax.distributions.supports import SumToZero
from probjax.runtime.errors import ShapeError


class Sparse(NamedTuple):
    """What some coordinates stand for, and their own log density."""

    block: Array
    value: Array
    log_density: Array


class Halves(NamedTuple):
    """A value, and the log densities of the two halves of the block behind it."""

    value: Array
    independent: Array
    coupled: Array


class GaussianField(Distribution):
    """A normal vector whose log density is a sum of squares, each of which reads few entries.

    Its support maps the unconstrained block to the value linearly, with a log Jacobian of 0. The
    block may have latent entries, such as the times in a gap, which `log_prob` integrates out.
    """

    # If the density is flat in some direction: what a user must give to make it proper.
    _lacks = ""

    def _log_prob_of_block(self, block: Array) -> Array:
        """The log density of the unconstrained block, which is the one that a model uses."""
        raise NotImplementedError

    def _flat_directions(self) -> np.ndarray:
        """If it `_lacks` something: as rows, the moves of one copy's block that have unit mass."""
        raise NotImplementedError

    def _has_sparse_form(self, scales_may_vanish: bool) -> bool:
        """Whether `_sparse` gives better coordinates than the block's own."""
        return True

    def _sparse(self, coordinates: Array) -> Sparse:
        """The coordinates have the block's shape, and an entry of the value reads few of them."""
        raise NotImplementedError

    def _independent_entries(self) -> int:
        """How many of the block's first entries are independent of all others, if it has halves."""
        return 0

    def _of_halves(self, independent: Array, coupled: Array) -> Halves:
        """The value is linear in the first, whatever the second is."""
        raise NotImplementedError


def normal_log_density(residual: Array, scale: ArrayLike) -> Array:
    """Summed along the last axis, and with no guard on the value, so that it stays quadratic."""
    terms = -0.5 * jnp.square(residual / scale) - (jnp.log(scale) + LOG_ROOT_2PI)
    return jnp.sum(terms, axis=-1)


class ZeroSumPlane(SumToZero):
    """Vectors that sum to zero, with volume measured within their plane."""

    def log_jacobian(self, u: ArrayLike) -> Array:
        u = as_parameter(u)
        return jnp.zeros_like(u, shape=np.shape(u)[:-1])


class ZeroSumNormal(GaussianField):
    """Independent normals of mean 0, given that they sum to zero along the last axis.

    It is a prior for group effects beside an intercept. A vector takes its length from the
    parameter's `over=` or `shape=`. With n entries its covariance is scale² (I - 1/n).

    Args:
        scale: The sd before the constraint. An array gives one for each vector of a batch.

    Example:
        >>> effect = m.param("effect", pj.ZeroSumNormal(1.0), over=field)
    """

    support = ZeroSumPlane()
    event_shape = ()

    def __init__(self, scale: ArrayLike = 1.0) -> None:
        self.scale = as_parameter(scale)
        self._loc = 0.0
        self._scales = self.scale[..., None] if np.ndim(self.scale) else self.scale

    @property
    def batch_shape(self) -> Shape:
        return np.shape(self.scale)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density within the plane of vectors that sum to zero; -inf off it."""
        x = jnp.asarray(self._as_value(x))
        size = x.shape[-1]
        squares = jnp.sum(jnp.square(x / self._scales), axis=-1)
        density = -0.5 * squares - (size - 1) * (jnp.log(self.scale) + LOG_ROOT_2PI)
        return jnp.where(self.support.contains(x), density, -jnp.inf)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Draws of shape `(*shape[:-1], *batch_shape, shape[-1])`: the last size is the length."""
        if not (shape := as_shape(shape)):
            raise ShapeError("ZeroSumNormal has no length of its own. Give it as the last size.")
        return self.sample_like(key, (*shape[:-1], *self.batch_shape, shape[-1]))

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Independent draws of exactly this shape."""
        noise = jax.random.normal(key, value_shape)
        return self._scales * (noise - jnp.mean(noise, axis=-1, keepdims=True))

    def _log_prob_of_block(self, block: Array) -> Array:
        return normal_log_density(block, self._scales)

    def _location_scale(self) -> LocationScale:
        return LocationScale(self._loc, self._scales)  # type: ignore[arg-type]

    def _sparse(self, coordinates: Array) -> Sparse:
        """The coordinates are the running totals of the standardised value."""
        ends = [(0, 0)] * (coordinates.ndim - 1) + [(1, 1)]
        standard = jnp.diff(jnp.pad(coordinates, ends))
        size = standard.shape[-1]
        log_constant = math.log(size) / 2 - (size - 1) * LOG_ROOT_2PI
        density = log_constant - 0.5 * jnp.sum(jnp.square(standard), axis=-1)
        value = self._scales * standard
        return Sparse(self.support.unconstrain(value), value, density)
