"""Models with `m.process`: four of the structured eight again, and the benchmark's fits."""

import jax.numpy as jnp
import numpy as np

import probjax as pj
from models.structured_data import SEASONS, Data


@pj.model
def discoveries(m, x, y):
    """Great discoveries a year, whose log rate is a Gaussian process with a Matérn 5/2 kernel."""
    mean = m.param("mean", pj.Normal(0, 2))
    amplitude = m.param("amplitude", pj.HalfNormal(1))
    length = m.param("length", pj.LogNormal(jnp.log(15), 0.7))
    f = m.process("f", pj.GP(pj.kernels.Matern(amplitude, length, 2.5), mean), at=x)
    m.observe("y", pj.Poisson(log_rate=f), y)


@pj.model
def volatility(m, day, y):
    """Daily returns, whose log variance is a stationary autoregression."""
    mu = m.param("mu", pj.Normal(0, 5))
    phi = m.param("phi", pj.Uniform(-1, 1))
    sigma = m.param("sigma", pj.HalfCauchy(2))
    h = m.process("h", pj.AR(phi, sigma, mu), at=day)
    m.observe("y", pj.Normal(0, jnp.exp(h / 2)), y)


@pj.model
def drivers(m, month, X, y):
    """Drivers hurt a month: a level, a season, the price of petrol and a seat-belt law."""
    s = m.param("s", pj.HalfStudentT(4, 1), shape=3)
    beta = m.param("beta", pj.Normal(0, 10), shape=2)
    level = m.process("level", pj.RandomWalk(s[1]), at=month)
    seasonal = m.process("seasonal", pj.Seasonal(SEASONS, s[0]), at=month)
    m.observe("y", pj.Normal(level + seasonal + X @ beta, s[2]), y)


@pj.model
def accidents(m, tracts, tract, log_exposure, y):
    """Children hurt by traffic in New York's tracts: the BYM2 model of Morris and others (2019)."""
    beta0 = m.param("beta0", pj.Normal(0, 1))
    sigma = m.param("sigma", pj.HalfNormal(1))
    rho = m.param("rho", pj.Beta(0.5, 0.5))
    effect = m.process("effect", pj.BYM2(tracts, sigma, rho), at=tract)
    m.observe("y", pj.Poisson(log_rate=log_exposure + beta0 + effect), y)


@pj.model
def local_level(m, time, y):
    """A random walk, seen through noise."""
    level = m.process("level", pj.RandomWalk(m.param("drift", pj.positive)), at=time)
    m.observe("y", pj.Normal(level, m.param("noise", pj.positive)), y)


@pj.model
def lattice_counts(m, cells, cell, y):
    """Counts whose log rate is an intrinsic autoregression."""
    field = m.process("field", pj.ICAR(cells, m.param("scale", pj.positive)), at=cell)
    m.observe("y", pj.Poisson(log_rate=m.param("intercept") + field), y)


@pj.model
def curve(m, x, y, basis=None):
    """Regression on a Gaussian process."""
    kernel = pj.kernels.RBF(m.param("amplitude", pj.positive), m.param("length", pj.positive))
    f = m.process("f", pj.GP(kernel, basis=basis), at=x)
    m.observe("y", pj.Normal(f, m.param("noise", pj.positive)), y)


def bind(name: str, d: Data) -> pj.Model:
    """The named posterior, from what `structured_data.load_data` gives."""
    rows = np.arange(len(d["y"]))
    if name == "nyc":
        tracts = pj.adjacency(np.column_stack([d["first"], d["second"]]), labels=rows)
        return accidents(tracts, rows, d["log_exposure"], d["y"])
    if name == "discoveries":
        return discoveries(**d)
    return {"volatility": volatility, "uk_drivers": drivers}[name](rows, **d)
