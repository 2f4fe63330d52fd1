"""A model of each structure that the library treats in a way of its own, for any number of rows."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

import probjax as pj

_ROWS_A_GROUP = 20


@pj.model
def _grouped(m, x, y, first, second=None):
    mean = m.param("intercept", pj.Normal(0, 2)) + m.param("slope", pj.Normal(0, 2)) * x
    for name, group in [("a", first), ("b", second)][: 1 if second is None else 2]:
        scale = m.param(f"sd_{name}", pj.HalfNormal(1))
        mean += m.param(name, pj.Normal(0, scale), over=group)[group.codes]
    m.observe("y", pj.Poisson(jnp.exp(mean)), y)


def _of_process(process: Callable[..., object]) -> Callable[..., pj.Model]:
    @pj.model
    def field(m, at, y):
        scale = m.param("scale", pj.LogNormal(-2, 0.5))
        level = m.param("level", pj.Normal(0, 1))
        m.observe("y", pj.Poisson(jnp.exp(level + m.process("f", process(m, scale), at=at))), y)

    return field


@pj.model
def _change_point(m, t, y):
    switch = m.param("switch", pj.DiscreteUniform(0, len(y) - 1))
    rates = m.param("rates", pj.Gamma(2, 1), shape=2)
    m.observe("y", pj.Poisson(jnp.where(t < switch, rates[0], rates[1])), y)


@pj.model
def _mixture(m, y):
    means = m.param("means", pj.Normal(jnp.array([-2.0, 2.0]), 1))
    kind = m.param("kind", pj.Bernoulli(m.param("share", pj.Beta(2, 2))), shape=len(y))
    m.observe("y", pj.Normal(means[kind], 1), y)


def _counts(rows: int) -> np.ndarray:
    return np.random.default_rng(0).poisson(np.exp(1 + np.sin(6 * np.arange(rows) / rows)))


def _effects(rows: int, *counts: int) -> pj.Model:
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    codes = [rng.permutation(rows) % count for count in counts]
    mean = 1 + 0.3 * x + sum(rng.normal(0, 0.5, code.max() + 1)[code] for code in codes)
    return _grouped(x, rng.poisson(np.exp(mean)), *map(pj.groups, codes))


def hierarchy(rows: int) -> pj.Model:
    return _effects(rows, rows // _ROWS_A_GROUP)


def crossed(rows: int) -> pj.Model:
    return _effects(rows, rows // 5, int(np.sqrt(rows)))


def walk(rows: int) -> pj.Model:
    field = _of_process(lambda m, scale: pj.RandomWalk(scale, initial=pj.Normal(0, 1)))
    return field(np.arange(rows), _counts(rows))


def ar2(rows: int) -> pj.Model:
    field = _of_process(
        lambda m, scale: pj.AR(partial=m.param("r", pj.Uniform(-1, 1), shape=2), scale=scale)
    )
    return field(np.arange(rows), _counts(rows))


def seasonal(rows: int) -> pj.Model:
    return _of_process(lambda m, scale: pj.Seasonal(12, scale))(np.arange(rows), _counts(rows))


def spline(rows: int) -> pj.Model:
    return _of_process(lambda m, scale: pj.Spline(scale))(np.linspace(0, 1, rows), _counts(rows))


def gp(rows: int) -> pj.Model:
    field = _of_process(
        lambda m, scale: pj.GP(pj.kernels.Matern(scale, m.param("length", pj.LogNormal(0, 1)), 1.5))
    )
    return field(np.linspace(0, 5, rows), _counts(rows))


def bym2(rows: int) -> pj.Model:
    side = int(np.sqrt(rows))
    grid = np.arange(side**2).reshape(side, side)
    pairs = [np.c_[each[1:].ravel(), each[:-1].ravel()] for each in (grid, grid.T)]
    adjacency = pj.adjacency(np.vstack(pairs).tolist())
    field = _of_process(lambda m, s: pj.BYM2(adjacency, s, m.param("mixing", pj.Beta(2, 2))))
    return field(pj.groups(grid.ravel()), _counts(grid.size))


def change_point(rows: int) -> pj.Model:
    return _change_point(np.arange(rows), _counts(rows))


def mixture(rows: int) -> pj.Model:
    rng = np.random.default_rng(0)
    return _mixture(rng.normal(rng.choice([-2, 2], rows)))
