"""Families of vectors and matrices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.distributions import special as sp
from probjax.distributions.arrays import Shape, every, lgamma, log, precision
from probjax.distributions.base import derived, is_built_in
from probjax.distributions.composed_supports import real_vector
from probjax.distributions.declarations import LocationScale, TypicalStart
from probjax.distributions.draws import log_gamma_draws
from probjax.distributions.family import Family
from probjax.distributions.supports import correlation_cholesky, simplex, slack
from probjax.runtime.errors import ShapeError, require_count


def diagonal(matrix: Any) -> Any:
    """The diagonal of each matrix in a batch."""
    return matrix.diagonal(axis1=-2, axis2=-1)


def whiten(chol: Any, x: Any) -> Array:
    """chol⁻¹ x for each vector. Vectors that share a matrix share one solve."""
    solve = jax.tree_util.Partial(jax.scipy.linalg.solve_triangular, lower=True)
    return jnp.vectorize(solve, signature="(n,n),(n)->(n)")(chol, x)


class MultivariateNormal(Family):
    """The normal distribution of vectors with covariance `cov`, or chol @ chol.T."""

    loc: Any
    support = real_vector
    chol = derived(lambda self: jnp.linalg.cholesky(self.cov))
    cov = derived(lambda self: self.chol @ self.chol.mT)
    _matrix = derived(lambda self: self.cov if self._given("cov") else self.chol)

    def __init__(self, loc: Any, cov: Any = None, *, chol: Any = None) -> None:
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
        """That of the known entries' covariance, with the identity in the places of the others."""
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
    """The density of probability vectors proportional to the product of x^(alpha - 1)."""

    alpha: Any
    support = simplex

    def __init__(self, alpha: Any) -> None:
        self._set(alpha=alpha)
        self._require_axes(alpha=1)

    def _valid(self) -> Any:
        return every(self.alpha > 0)

    def _log_prob(self, x: Array) -> Array:
        alpha, total, log_x = self.alpha, self.alpha.sum(-1), sp.safe_log(x)
        plain = sp.times(alpha - 1, log_x).sum(-1) + (lgamma(total) - lgamma(alpha).sum(-1))
        if not isinstance(alpha, jax.Array) and np.all(total < 1000):
            return plain
        # Independent gamma variables, given that their sum is at its mean.
        a, n, y, log_y = lax.stop_gradient((alpha, jnp.expand_dims(total, -1), x, log_x))
        parts = sp.log_gamma_kernel(a, n * y, log(n) + log_y) - log_y
        accurate = parts.sum(-1) - sp.log_gamma_kernel(n, n, log(n))[..., 0]
        return sp.refined(plain, jnp.where((total > 1000) & every(x > 0), accurate, plain))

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
    """Cholesky factors of `dim` × `dim` correlation matrices R, with density ∝ det(R)^(eta - 1)."""

    eta: Any
    support = correlation_cholesky
    _positive = ("eta",)

    def __init__(self, dim: int, eta: Any = 1.0) -> None:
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
