"""Normal vectors that declare a sparse precision, and the one whose entries sum to zero."""

import math
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape, as_parameter, require_numbers, where
from probjax.distributions.base import Distribution, as_shape, require_key
from probjax.distributions.declarations import LocationScale
from probjax.distributions.special import LOG_ROOT_2PI
from probjax.distributions.supports import SumToZero
from probjax.runtime.errors import ModelError, ShapeError


class Sparse(NamedTuple):
    """A field at some coordinates in which its precision is sparse.

    Attributes:
        block: The unconstrained parameter that those coordinates stand for.
        value: The field's value.
        log_density: That of the coordinates themselves, Jacobian included.
    """

    block: Array
    value: Array
    log_density: Array


class Halves(NamedTuple):
    """The value of a field such as BYM2, and the log densities of its two parts."""

    value: Array
    independent: Array
    coupled: Array


class GaussianField(Distribution):
    """A normal vector whose log density is a sum of squares, each of which reads few entries.

    Its support maps the unconstrained block to the value linearly, with a log Jacobian of 0. The
    block may have latent entries, such as the times in a gap, which `log_prob` integrates out.
    """

    # The argument that would make an improper prior proper, such as "initial="; or "" if it is.
    _lacks = ""

    def _log_prob_of_block(self, block: Array) -> Array:
        """The log density of the unconstrained block, which is the one that a model uses."""
        raise NotImplementedError

    def _flat_directions(self) -> np.ndarray:
        """For an improper prior, the directions in which one copy's block is flat, as rows.

        They are scaled so that the flat density is 1 for each unit of their coefficients.
        """
        raise NotImplementedError

    def _has_sparse_form(self, scales_may_vanish: bool) -> bool:
        """Whether `_sparse` gives better coordinates than the block's own."""
        return True

    def _sparse(self, coordinates: Array) -> Sparse:
        """The field at coordinates of the block's shape, few of which affect any one entry."""
        raise NotImplementedError

    def _independent_entries(self) -> int:
        """How many of the block's first entries are independent of all others, if it has halves."""
        return 0

    def _of_halves(self, independent: Array, coupled: Array) -> Halves:
        """The field from those entries and from the rest. Given the rest, it is linear in them."""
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
    parameter's `over=` or `shape=`. With n entries its covariance is scale² (I - J / n), where J is
    a matrix of ones. Having no length of its own, it has no `mean`, `variance` or `entropy`.

    Args:
        scale: The standard deviation before the constraint, above 0. An array gives one for each
            vector of a batch.

    Examples:
        >>> effects = pj.ZeroSumNormal(1.0).sample(jax.random.key(0), 4)
        >>> print(effects.shape, abs(sum(effects.tolist())) < 1e-12)
        (4,) True
    """

    support = ZeroSumPlane()
    event_shape = ()

    def __init__(self, scale: ArrayLike = 1.0) -> None:
        require_numbers(scale, "scale", self)
        self.scale = as_parameter(scale)
        self._loc = 0.0
        self._scales = self.scale[..., None] if np.ndim(self.scale) else self.scale

    @property
    def batch_shape(self) -> Shape:
        """The shape of `scale`."""
        return np.shape(self.scale)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density within the plane of vectors that sum to zero.

        Args:
            x: Vectors, along the last axis.

        Returns:
            An array with one number for each vector, which is -inf if it does not sum to zero.
        """
        x = jnp.asarray(self._as_value(x))
        if not x.ndim:
            raise ShapeError("A value of ZeroSumNormal is a vector, not a single number.")
        size = x.shape[-1]
        squares = jnp.sum(jnp.square(x / self._scales), axis=-1)
        density = -0.5 * squares - (size - 1) * (jnp.log(self.scale) + LOG_ROOT_2PI)
        return jnp.where(self.support.contains(x) | jnp.isnan(density), density, -jnp.inf)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Draw random vectors, whose length is the last entry of `shape`.

        Args:
            key: A JAX random key, such as `jax.random.key(0)`.
            shape: How many vectors to draw, and then their length.

        Returns:
            An array of shape `(*shape[:-1], *batch_shape, shape[-1])`.

        Raises:
            ModelError: If `shape` is empty.
        """
        if not (shape := as_shape(shape)):
            raise ShapeError("ZeroSumNormal has no length of its own. Give it as the last size.")
        return self.sample_like(key, (*shape[:-1], *self.batch_shape, shape[-1]))

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Draw independent vectors to fill an array of a given shape.

        Args:
            key: A JAX random key, such as `jax.random.key(0)`.
            value_shape: The shape of the result, whose last entry is the length of the vectors.

        Returns:
            An array of exactly that shape.

        Raises:
            ModelError: If the batch does not broadcast to the other entries.
        """
        require_key(key)
        self._batch_within(value_shape := as_shape(value_shape))
        noise = jax.random.normal(key, value_shape)
        scales = where(self._scales >= 0, self._scales, math.nan)
        return scales * (noise - jnp.mean(noise, axis=-1, keepdims=True))

    def _refuse_summary(self, *_: object) -> NoReturn:
        raise ModelError(
            "ZeroSumNormal is of vectors with no length of their own, so it has no moments, "
            "entropy, tails or quantiles. Of n entries, each is Normal(0, scale * sqrt(1 - 1 / n))."
        )

    _moments = _average = _log_tails = _invert = _refuse_summary  # type: ignore[assignment]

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
