"""Each process's covariance by dense algebra, and ways to ask the library for the same."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg
from scipy.sparse import csgraph
from statsmodels.tsa.arima_process import arma_acovf

import probjax as pj
from probjax.processes.base import Points
from tests.compiling import quick

# A ring with a chord, a path, and an island.
PAIRS = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3), (5, 7), (7, 8)]
AREAS = 9


def recursion(size, coefficients, scale, initial):
    """The mean and covariance of a series whose first values are independent."""
    order = len(coefficients)
    weights = linalg.toeplitz(np.r_[1, -np.array(coefficients), np.zeros(size)][:size], [0] * size)
    weights[:order] = np.eye(order, size)
    inverse = np.linalg.inv(weights)
    is_first = np.arange(size) < order
    root = inverse * np.where(is_first, initial[1], scale)
    return inverse @ (is_first * initial[0]), root @ root.T


def autoregression(size, coefficients, scale, loc):
    acov = arma_acovf(np.r_[1, -np.array(coefficients)], [1], size, sigma2=scale**2)
    return np.full(size, loc), linalg.toeplitz(acov)


def icar(pairs=PAIRS, size=AREAS):
    """Of scale 1."""
    links = np.zeros((size, size))
    links[tuple(np.transpose(pairs))] = 1
    links = np.maximum(links, links.T)
    covariance = np.eye(size)
    count, part = csgraph.connected_components(links)
    for own in (np.ix_(part == k, part == k) for k in range(count) if np.sum(part == k) > 1):
        inverse = np.linalg.pinv(csgraph.laplacian(links[own]), hermitian=True, rcond=1e-10)
        covariance[own] = inverse / np.exp(np.log(np.diag(inverse)).mean())
    return covariance


def conditional(mean, covariance, known, values):
    """The mean and covariance of every entry, given these."""
    gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known]).T
    return mean + gain @ (values - mean[known]), covariance - gain @ covariance[known]


def model_of(process, at, **options):
    def function(m, at):
        m.derive("rows", m.process("x", process, at=at, **options))

    return pj.model(function)(at)


def draws_given(process, fitted, values, new, count):
    """Of a process at new points, given its values at the fitted ones."""
    domain = process._survey(Points(np.asarray(fitted), None, "x"))

    def draw(key):
        found = process._extend(domain, jnp.asarray(values), Points(np.array(new), None, "x"), key)
        return process._read(found.value, found.design, None)

    return np.asarray(quick(jax.vmap(draw))(jax.random.split(jax.random.key(0), count)))


def assert_drawn_from(draws, mean, covariance):
    """Every mean and covariance is within 4.5 Monte Carlo errors."""
    variances, count = np.maximum(np.diag(covariance), 0), len(draws)
    assert np.all(np.abs(draws.mean(axis=0) - mean) <= 4.5 * np.sqrt(variances / count) + 1e-6)
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / count)
    assert np.all(np.abs(np.cov(draws.T) - covariance) <= 4.5 * errors + 1e-6)
