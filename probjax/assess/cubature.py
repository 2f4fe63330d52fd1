"""Rules for the integral of a function that is close to a standard normal density."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from probjax.distributions.special import LOG_ROOT_2PI

MOST_NODES = 4096

# Gauss-Hermite nodes an axis, by the number of axes. Beyond these a product rule costs too much.
_HERMITE_NODES = {1: (7, 15, 31, 63, 127, 255), 2: (5, 9, 15, 25, 41, 63), 3: (3, 5, 7, 11, 15)}
_SOBOL_POWERS = (5, 7, 9, 11, 12)
_SPARE_DEGREES = 4  # Of the t proposal, over its dimension. Its radius then has heavy enough tails.


class Rule(NamedTuple):
    """The integral of f is about the sum of exp(log_weights) f(nodes)."""

    nodes: np.ndarray
    log_weights: np.ndarray


def finer_and_finer(dimension: int) -> Iterator[Rule]:
    """Rules with more and more nodes. Each is exact for a standard normal density."""
    if dimension in _HERMITE_NODES:
        return map(functools.partial(_gauss_hermite, dimension), _HERMITE_NODES[dimension])
    return map(functools.partial(_importance_sampling, dimension), _SOBOL_POWERS)


def _gauss_hermite(dimension: int, count: int) -> Rule:
    points, weights = special.roots_hermitenorm(count)
    grid = np.array(list(itertools.product(range(count), repeat=dimension)))
    return Rule(points[grid], np.sum(np.log(weights[grid]) + points[grid] ** 2 / 2, axis=1))


def _importance_sampling(dimension: int, power: int) -> Rule:
    """Antithetic pairs from a multivariate t, by scrambled Sobol points. No two rules share any."""
    degrees = dimension + _SPARE_DEGREES
    engine = qmc.Sobol(dimension + 1, seed=power)
    uniform = engine.random_base2(power - 1) + 0.5 / engine.maxn  # Never 0.
    spread = np.sqrt(degrees / special.chdtri(degrees, uniform[:, :1]))
    half = spread * special.ndtri(uniform[:, 1:])
    nodes = np.concatenate([half, -half])
    squares = np.sum(nodes**2, axis=1)
    log_weights = (degrees + dimension) / 2 * np.log1p(squares / degrees)
    of_normal = special.logsumexp(log_weights - squares / 2) - dimension * LOG_ROOT_2PI
    return Rule(nodes, log_weights - of_normal)
