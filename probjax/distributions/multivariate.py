"""Families of vectors and matrices."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, every, lgamma, log, precision
from probjax.distributions.base import derived, is_built_in
from probjax.distributions.composed_supports import real_vector
from probjax.distributions.declarations import LocationScale, TypicalStart
from probjax.distributions.draws import log_gamma_draws
from probjax.distributions.family import Family
from probjax.distributions.supports import correlation_cholesky, positive, simplex, slack
from probjax.runtime.errors import ShapeError, require_count

# Above this sum of concentrations, the terms of a Dirichlet's textbook density cancel too much.
_LARGE_TOTAL = 1000


def diagonal(matrix: Any) -> Any:
    """The diagonal of each matrix in a batch."""
    return matrix.diagonal(axis1=-2, axis2=-1)


def whiten(chol: Any, x: Any) -> Array:
    """chol⁻¹ x for each vector. Vectors that share a matrix share one solve."""
    solve = jax.tree_util.Partial(jax.scipy.linalg.solve_triangular, lower=True)
    return jnp.vectorize(solve, signature="(n,n),(n)->(n)")(chol, x)


class MultivariateNormal(Family):
    """The normal distribution of vectors of K real numbers.

    Args:
        loc: The mean, of shape `(..., K)`, or one number for every element.
        cov: The covariance matrix, of shape `(..., K, K)`, symmetric and positive definite.
        chol: Its lower-triangular Cholesky factor, with a positive diagonal, in place of `cov`. The
            covariance is then `chol @ chol.T`.

    Attributes:
        cov: The covariance matrix, whichever form was given.
        chol: Its Cholesky factor, whichever form was given.

    Raises:
        ModelError: Unless exactly one of `cov` and `chol` is given, with at least two axes. Also if
            that matrix is not square, with a row for each element of `loc`.

    Examples:
        >>> pair = pj.MultivariateNormal([0, 0], [[4, 1], [1, 9]])
        >>> print(pair.event_shape, pair.variance)
        (2,) [4. 9.]
    """

    loc: Any
    support = real_vector
    chol = derived(lambda self: jnp.linalg.cholesky(self.cov))
    cov = derived(lambda self: self.chol @ self.chol.mT)
    _matrix = derived(lambda self: self.cov if self._given("cov") else self.chol)

    def __init__(
        self, loc: ArrayLike, cov: ArrayLike | None = None, *, chol: ArrayLike | None = None
    ) -> None:
        self._set(loc=loc, **self._one_of(cov=cov, chol=chol))
        self._require_axes(cov=2, chol=2)
        rows, columns = self._matrix.shape[-2:]
        if rows != columns or np.shape(self.loc)[-1:] not in ((), (1,), (rows,)):
            raise ShapeError(
                f"MultivariateNormal needs a square matrix with a row for each element of loc, "
                f"but their shapes are {self._matrix.shape} and {np.shape(self.loc)}."
            )

    def _location_scale(self) -> LocationScale | None:
        return LocationScale(self.loc, None, (self._matrix,)) if is_built_in(self) else None

    def _scale_factor(self) -> Array:
        return self.chol

    def _typical_start(self) -> TypicalStart | None:
        if not self._keeps_meaning_of(MultivariateNormal, "loc"):
            return None
        return TypicalStart(self.loc, None)

    def _parameter_shape(self) -> Shape:
        return np.broadcast_shapes(np.shape(self.loc), self._matrix.shape[:-1])

    def _valid(self) -> Any:
        """A covariance must be symmetric, and a factor lower triangular."""
        matrix, sizes = self._matrix, diagonal(self._matrix)
        if self._given("cov"):
            error = abs(matrix - matrix.mT) - slack(matrix) * (
                sizes[..., None] + sizes[..., None, :]
            )
            return every(every(error <= 0))
        return every(every((matrix == 0) | np.tri(sizes.shape[-1], dtype=bool)) & (sizes > 0))

    def _log_prob(self, x: Array) -> Array:
        chol = jnp.asarray(self.chol, x.dtype)
        squares = lax.square(whiten(chol, x - self.loc)).sum(-1)
        return -0.5 * squares - (log(diagonal(chol)) + sp.LOG_ROOT_2PI).sum(-1)

    def _factor_of_known(self, is_known: Array) -> Array:
        """The Cholesky factor of the known entries' covariance, with the identity for the rest."""
        are_known = is_known[..., :, None] & is_known[..., None, :]
        return jnp.linalg.cholesky(jnp.where(are_known, self.cov, np.eye(is_known.shape[-1])))

    def _log_prob_of_known(self, x: Array) -> Array:
        is_known = ~jnp.isnan(x)
        chol = self._factor_of_known(is_known)
        z = whiten(chol, jnp.where(is_known, x - self.loc, 0.0))
        each = -0.5 * lax.square(z) - log(diagonal(chol)) - sp.LOG_ROOT_2PI
        return jnp.where(is_known, each, 0.0).sum(-1)

    def _complete(self, key: Array, x: Array) -> Array:
        """Matheron's rule: a free draw, plus the regression on its errors in the known entries."""
        is_known = ~jnp.isnan(x)
        free = self.sample_like(key, np.broadcast_shapes(x.shape, self._parameter_shape()))
        chol = self._factor_of_known(is_known)
        solve = jnp.vectorize(
            lambda factor, b: jax.scipy.linalg.cho_solve((factor, True), b),
            signature="(n,n),(n)->(n)",
        )
        weights = solve(chol, jnp.where(is_known, x - free, 0.0))
        return jnp.where(is_known, x, free + jnp.einsum("...ij,...j->...i", self.cov, weights))

    def _sample(self, key: Array, shape: Shape) -> Array:
        z = jax.random.normal(key, (*shape, *self.event_shape), precision(self))
        return self.loc + jnp.einsum("...ij,...j->...i", self.chol, z)

    def _moments(self) -> tuple[Any, Any]:
        return self.loc, diagonal(self.cov)

    def _entropy(self) -> Array:
        return (log(diagonal(self.chol)) + (sp.LOG_ROOT_2PI + 0.5)).sum(-1)


class Dirichlet(Family):
    """The Dirichlet distribution of K probabilities that sum to 1.

    Its density is proportional to the product of `x[k] ** (alpha[k] - 1)`.

    Args:
        alpha: The concentrations, above 0, of shape `(..., K)`. The mean is `alpha` over its sum,
            and all ones give the uniform distribution.

    Raises:
        ModelError: If `alpha` is a single number, and not a vector.

    Examples:
        >>> print(pj.Dirichlet([1, 1, 2]).mean)
        [0.25 0.25 0.5 ]
    """

    _ranges: ClassVar = {"alpha": positive}

    alpha: Any
    support = simplex

    def __init__(self, alpha: ArrayLike) -> None:
        self._set(alpha=alpha)
        self._require_axes(alpha=1)

    def _valid(self) -> Any:
        return every(self.alpha > 0)

    def _log_prob(self, x: Array) -> Array:
        alpha, total, log_x = self.alpha, self.alpha.sum(-1), sp.safe_log(x)
        plain = sp.times(alpha - 1, log_x).sum(-1) + (lgamma(total) - lgamma(alpha).sum(-1))
        if not isinstance(alpha, jax.Array) and np.all(total < _LARGE_TOTAL):
            return plain
        # Independent gamma variables, given that their sum is at its mean.
        a, n, y, log_y = lax.stop_gradient((alpha, jnp.expand_dims(total, -1), x, log_x))
        parts = sp.log_gamma_kernel(a, n * y, log(n) + log_y) - log_y
        accurate = parts.sum(-1) - sp.log_gamma_kernel(n, n, log(n))[..., 0]
        return sp.refined(plain, jnp.where((total > _LARGE_TOTAL) & every(x > 0), accurate, plain))

    def _sample(self, key: Array, shape: Shape) -> Array:
        draws = jax.nn.softmax(log_gamma_draws(key, self.alpha, (*shape, *self.event_shape)))
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)

    def _moments(self) -> tuple[Any, Any]:
        total = self.alpha.sum(-1, keepdims=True)
        mean = self.alpha / total
        return mean, mean * (1 - mean) / (total + 1)

    def _entropy(self) -> Array:
        return sp.dirichlet_entropy(self.alpha)


class LKJCholesky(Family):
    """The LKJ prior for a correlation matrix, as a distribution of its Cholesky factor.

    One value is a lower-triangular matrix L. The correlation matrix R = L Lᵀ has a density
    proportional to det(R)^(eta - 1). With standard deviations `sd`, pass `chol=sd[:, None] * L` to
    `MultivariateNormal`.

    Args:
        dim: The number of rows and columns, a fixed whole number.
        eta: The shape, above 0. At 1 every correlation matrix is equally likely, and a greater one
            favours weaker correlations.

    Raises:
        ValueError: If `dim` is not a whole number of at least 1.

    Examples:
        >>> prior = pj.LKJCholesky(3, eta=2)
        >>> print(prior.event_shape, prior.support.description)
        (3, 3) a lower-triangular matrix with rows of length 1 and a positive diagonal
    """

    eta: Any
    support = correlation_cholesky
    _positive = ("eta",)

    def __init__(self, dim: int, eta: ArrayLike = 1.0) -> None:
        self.dim = require_count(dim, "dim of LKJCholesky")
        self._set(eta=eta)

    def _parameter_shape(self) -> Shape:
        return (*np.shape(self.eta), self.dim, self.dim)

    def _shapes(self, index: np.ndarray, dtype: Any) -> Any:
        """Partial correlations in column `index` are symmetric betas on (-1, 1) with this shape."""
        eta = self.eta[..., None] if np.ndim(self.eta) else self.eta
        return eta + ((self.dim - 2 - index) / 2).astype(dtype)

    def _log_prob(self, x: Array) -> Array:
        shapes = self._shapes(np.arange(self.dim - 1), x.dtype)
        counts = np.arange(self.dim - 1, 0, -1, dtype=x.dtype)
        terms = (2 * shapes - 2) * log(diagonal(x)[..., 1:]) - counts * sp.log_beta(shapes, 0.5)
        return terms.sum(-1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        columns = np.tril_indices(self.dim, -1)[1]
        logs = log_gamma_draws(
            key, self._shapes(columns, self.eta.dtype), (2, *shape, len(columns))
        )
        return self.support.constrain((logs[0] - logs[1]) / 2)

    def _moments(self) -> tuple[Any, Any]:
        """Of the factor: each row's squares are Dirichlet, and only its last sign is fixed."""
        row = np.arange(self.dim, dtype=self.eta.dtype)
        total = self.eta[..., None] + (self.dim - 1) / 2
        last = total - row / 2
        mean = jnp.exp(sp.log_beta(total, 0.5) - sp.log_beta(last, 0.5))
        eye, below = np.eye(self.dim, dtype=bool), np.tri(self.dim, k=-1, dtype=bool)
        spread = jnp.where(eye, (last / total - mean**2)[..., None], below / (2 * total[..., None]))
        return eye * mean[..., None], spread
