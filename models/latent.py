"""Gaussian effects in the many ways that people write them, on small simulated data."""

import jax
import jax.numpy as jnp
import numpy as np

import probjax as pj

_rng = np.random.default_rng(0)
ROWS, GROUPS, TIMES = 240, 30, 60
_group = _rng.integers(GROUPS, size=ROWS)
_item = _rng.integers(8, size=ROWS)
_x = _rng.normal(size=ROWS)
_eta = 0.5 + 0.4 * _x + 0.7 * _rng.normal(size=GROUPS)[_group] + 0.3 * _rng.normal(size=8)[_item]
_y = _eta + _rng.normal(size=ROWS)
_counts = _rng.poisson(np.exp(_eta))
_walk = np.cumsum(0.3 * _rng.normal(size=TIMES))
_series = _walk + 0.5 * _rng.normal(size=TIMES)
_events = _rng.poisson(np.exp(1 + _walk / 2))

MODELS: dict[str, pj.Model] = {}


def _with(*data):
    def register(function):
        MODELS[function.__name__] = pj.model(function)(*data)

    return register


def _scale(m, name, **options):
    return m.param(name, pj.HalfNormal(1), **options)


@_with(_group, _x, _y)
def centred(m, group, x, y):
    a = m.param("a", pj.Normal(m.param("mu"), _scale(m, "tau")), shape=GROUPS)
    m.observe("y", pj.Normal(a[group] + m.param("b") * x, _scale(m, "sigma")), y)


@_with(_group, _x, _y)
def log_scales(m, group, x, y):
    tau = jnp.exp(m.param("log_tau", pj.Normal(0, 1)))
    mean = m.param("mu") + tau * m.param("z", pj.Normal(0, 1), shape=GROUPS)[group]
    spread = jnp.exp(m.param("log_sigma", pj.Normal(0, 1), shape=2)[(x > 0).astype(int)])
    m.observe("y", pj.Normal(mean, spread), y, where=x < 1.5, weights=1 + group % 2)


@_with(_group, _item, _x, _y)
def correlated_and_crossed(m, group, item, x, y):
    root = _scale(m, "sd", shape=2)[:, None] * m.param("factor", pj.LKJCholesky(2, 2.0))
    beta = m.param("beta", pj.Normal(0, 5), shape=2)
    lines = m.param("lines", pj.MultivariateNormal(beta, chol=root), shape=(GROUPS, 2))
    w = m.param("w", pj.Normal(0, _scale(m, "tau")), shape=8)
    mean = lines[group, 0] + lines[group, 1] * x + w[item]
    m.observe("y", pj.Normal(mean, _scale(m, "sigma")), y)


@_with(_group, _x, _counts)
def nested_counts(m, group, x, y):
    top = m.param("top", pj.Normal(m.param("mu", pj.Normal(0, 5)), _scale(m, "s1")), shape=10)
    low = m.param("low", pj.Normal(top[np.arange(GROUPS) // 3], _scale(m, "s2")))
    mean = jnp.exp(low[group] + m.param("b", pj.StudentT(3, 0, 2)) * x)
    m.observe("y", pj.NegativeBinomial(mean, m.param("size", pj.Gamma(2, 0.1))), y)


@_with(_group, _x, _y > 0.5)
def slopes_by_factor(m, group, x, y):
    root = _scale(m, "sd", shape=2)[:, None] * m.param("factor", pj.LKJCholesky(2, 2.0))
    lines = (root @ m.param("z", pj.Normal(0, 1), shape=(2, GROUPS))).T + m.param("beta", shape=2)
    logits = jnp.sum(lines[group] * jnp.stack([jnp.ones(len(x)), x], axis=1), axis=1)
    m.observe("y", pj.Bernoulli(jax.nn.sigmoid(logits)), y)


@_with(_group, _x, _y)
def censored(m, group, x, y):
    a = m.param("a", pj.Normal(m.param("mu"), _scale(m, "tau")), shape=GROUPS)
    m.observe("y", pj.Normal(a[group], _scale(m, "sigma")), jnp.minimum(y, 2), censored=y > 2)


@_with(_series)
def summed_walk(m, y):
    steps = _scale(m, "s") * m.param("z", pj.Normal(0, 1), shape=TIMES - 1)
    level = m.derive("level", jnp.cumsum(jnp.concatenate([m.param("first")[None], steps])))
    m.observe("y", pj.Normal(level, _scale(m, "sigma")), y)


@_with(_events)
def walk_from_zero(m, y):
    steps = m.param("steps", pj.Normal(m.param("drift"), _scale(m, "s")), shape=TIMES - 1)
    level = jnp.cumsum(jnp.concatenate([jnp.zeros(1), steps]))
    m.observe("y", pj.Poisson(log_rate=m.param("mu") + level), y)


@_with(_series)
def twice_summed(m, y):
    z = m.param("z", pj.Normal(0, 1), shape=TIMES)
    trend = jnp.cumsum(m.param("slope") + jnp.cumsum(0.1 * _scale(m, "s") * z))
    m.observe("y", pj.Normal(m.param("mu") + trend, _scale(m, "sigma")), y)


@_with(_series.reshape(3, -1))
def several_walks(m, y):
    z = m.param("z", pj.Normal(0, 1), shape=y.shape)
    walks = _scale(m, "s", shape=3)[:, None] * jax.lax.cumsum(z, axis=1, reverse=True)
    m.observe("y", pj.Normal(m.param("mu") + walks, _scale(m, "sigma")), y)


@_with(_events)
def scanned_autoregression(m, y):
    mu, phi = m.param("mu", pj.Normal(0, 2)), m.param("phi", pj.Uniform(-1, 1))
    s, z = _scale(m, "s"), m.param("z", pj.Normal(0, 1), shape=TIMES)

    def step(last, shock):
        return mu + phi * (last - mu) + s * shock, last

    last, path = jax.lax.scan(step, mu + s * z[0] / jnp.sqrt(1 - phi**2), z[1:])
    m.observe("y", pj.Poisson(jnp.exp(jnp.append(path, last))), y)


@_with(_events)
def penalised(m, y):
    f, precision = m.param("f", shape=TIMES), m.param("precision", pj.Gamma(2, 0.05))
    bends = np.diff(np.eye(TIMES), 2, axis=0)
    penalty = f @ (bends.T @ bends) @ f
    m.add("smooth", ((TIMES - 2) * jnp.log(precision) - precision * penalty) / 2, prior_of="f")
    m.observe("y", pj.Poisson(log_rate=f), y)


@_with(np.arange(20.0), _events[:20])
def gp_by_factor(m, x, y):
    length = m.param("length", pj.LogNormal(1, 0.5))
    kernel = jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + 1e-6 * jnp.eye(len(x))
    f = (
        _scale(m, "amplitude")
        * jnp.linalg.cholesky(kernel)
        @ m.param("z", pj.Normal(0, 1), shape=20)
    )
    m.observe("y", pj.Poisson(log_rate=m.param("mu", pj.Normal(0, 2)) + f), y)


@_with(np.arange(20.0), _series[:20])
def gp_by_family(m, x, y):
    kernel = jnp.exp(-jnp.abs(x[:, None] - x) / m.param("length", pj.LogNormal(1, 0.5)))
    f = m.param("f", pj.MultivariateNormal(m.param("mu"), _scale(m, "amplitude") ** 2 * kernel))
    m.observe("y", pj.Normal(f, _scale(m, "sigma")), y)


@_with(_group, _y)
def totals(m, group, y):
    a = m.param("a", pj.Normal(0, _scale(m, "tau")), shape=GROUPS)
    pooled = jnp.zeros(10).at[np.arange(GROUPS) % 10].add(a)
    m.observe("y", pj.Normal(a.at[0].set(0.0)[group] - pooled[group % 10] / 3, 1.0), y)
