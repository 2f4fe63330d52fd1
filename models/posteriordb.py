"""Thirteen posteriors of posteriordb (Magnusson, Bürkner, Vehtari and contributors)."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import probjax as pj


@pj.model
def eight_schools(m, y, sigma):
    mu = m.param("mu", pj.Normal(0, 5))
    tau = m.param("tau", pj.HalfCauchy(5))
    z = m.param("z", pj.Normal(0, 1), shape=len(y))
    theta = m.derive("theta", mu + tau * z)
    m.observe("y", pj.Normal(theta, sigma), y)


@pj.model
def interaction(m, a, b, y, sigma_prior=pj.positive):
    beta = m.param("beta", shape=4)
    sigma = m.param("sigma", sigma_prior)
    m.observe("y", pj.Normal(beta[0] + beta[1] * a + beta[2] * b + beta[3] * a * b, sigma), y)


@pj.model
def autoregression(m, y, order):
    alpha = m.param("alpha", pj.Normal(0, 10))
    beta = m.param("beta", pj.Normal(0, 10), shape=order)
    sigma = m.param("sigma", pj.HalfCauchy(2.5))
    lags = jnp.stack([y[order - k : -k] for k in range(1, order + 1)])
    m.observe("y", pj.Normal(alpha + beta @ lags, sigma), y[order:])


@pj.model
def garch(m, y, sigma1):
    mu = m.param("mu")
    alpha0 = m.param("alpha0", pj.positive)
    alpha1 = m.param("alpha1", pj.unit_interval)
    beta1 = m.param("beta1", pj.interval(0, 1 - alpha1))

    def step(variance, shock):
        return shock + beta1 * variance, variance

    _, variances = jax.lax.scan(step, sigma1**2, alpha0 + alpha1 * (y - mu) ** 2)
    m.observe("y", pj.Normal(mu, jnp.sqrt(variances)), y)


@pj.model
def two_normals(m, y):
    mu = m.param("mu", pj.Normal(0, 2), shape=2, support=pj.ordered)
    sigma = m.param("sigma", pj.HalfNormal(2), shape=2)
    theta = m.param("theta", pj.Beta(5, 5))
    m.observe("y", pj.Mixture([theta, 1 - theta], pj.Normal(mu, sigma)), y)


@pj.model
def gp_poisson(m, x, k):
    rho = m.param("rho", pj.Gamma(25, 4))
    alpha = m.param("alpha", pj.HalfNormal(2))
    z = m.param("z", pj.Normal(0, 1), shape=len(x))
    kernel = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(len(x))
    f = m.derive("f", jnp.linalg.cholesky(kernel) @ z)
    m.observe("k", pj.Poisson(log_rate=f), k)


@pj.model
def item_response(m, y):
    items, people = y.shape
    sigma_theta = m.param("sigma_theta", pj.HalfCauchy(2))
    sigma_a = m.param("sigma_a", pj.HalfCauchy(2))
    sigma_b = m.param("sigma_b", pj.HalfCauchy(2))
    mu_b = m.param("mu_b", pj.Normal(0, 5))
    theta = m.param("theta", pj.Normal(0, sigma_theta), shape=people)
    a = m.param("a", pj.LogNormal(0, sigma_a), shape=items)
    b = m.param("b", pj.Normal(mu_b, sigma_b), shape=items)
    m.observe("y", pj.Bernoulli(logits=a[:, None] * (theta - b[:, None])), y)


@pj.model
def radon(m, county, floor, log_radon):
    sigma_y = m.param("sigma_y", pj.HalfNormal(1))
    sigma_alpha = m.param("sigma_alpha", pj.HalfNormal(1))
    sigma_beta = m.param("sigma_beta", pj.HalfNormal(1))
    mu_alpha = m.param("mu_alpha", pj.Normal(0, 10))
    mu_beta = m.param("mu_beta", pj.Normal(0, 10))
    z_alpha = m.param("z_alpha", pj.Normal(0, 1), over=county)
    z_beta = m.param("z_beta", pj.Normal(0, 1), over=county)
    alpha = m.derive("alpha", mu_alpha + sigma_alpha * z_alpha, over=county)
    beta = m.derive("beta", mu_beta + sigma_beta * z_beta, over=county)
    mean = alpha[county.codes] + beta[county.codes] * floor
    m.observe("log_radon", pj.Normal(mean, sigma_y), log_radon)


@pj.model
def diamonds(m, X, Y):
    b = m.param("b", pj.Normal(0, 1), shape=X.shape[1])
    intercept = m.param("Intercept", pj.StudentT(3, 8, 10))
    sigma = m.param("sigma", pj.HalfStudentT(3, 10))
    m.observe("Y", pj.Normal(intercept + X @ b, sigma), Y)


@pj.model
def two_state_chain(m, y):
    rows = [m.param(name, pj.simplex, shape=2) for name in ("theta1", "theta2")]
    mu = m.param("mu", pj.Normal([3, 10], 1), support=pj.positive_ordered)
    m.observe("y", pj.HiddenMarkov([0.5, 0.5], jnp.stack(rows), pj.Normal(mu, 1)), y)


@pj.model
def lotka_volterra(m, ts, y_init, y, substeps=4):
    prior = pj.Normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05])
    theta = m.param("theta", pj.Truncated(prior, low=0))
    z_init = m.param("z_init", pj.LogNormal(np.log(10), 1), shape=2)
    sigma = m.param("sigma", pj.LogNormal(-1, 1), shape=2)

    def slope(log_z):  # On the log scale, where populations cannot turn negative.
        prey, predators = jnp.exp(log_z)
        return jnp.stack([theta[0] - theta[1] * predators, theta[3] * prey - theta[2]])

    def runge_kutta(log_z, h):
        k1 = slope(log_z)
        k2 = slope(log_z + h / 2 * k1)
        k3 = slope(log_z + h / 2 * k2)
        k4 = slope(log_z + h * k3)
        log_z = log_z + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return log_z, log_z

    widths = jnp.repeat(jnp.diff(ts, prepend=0) / substeps, substeps)
    _, path = jax.lax.scan(runge_kutta, jnp.log(z_init), widths)
    m.observe("y_init", pj.LogNormal(jnp.log(z_init), sigma), y_init)
    m.observe("y", pj.LogNormal(path[substeps - 1 :: substeps], sigma), y)


@pj.model
def one_compartment(m, times, dose, volume, concentration, substeps=5):
    """A drug absorbed at a first-order rate from time 0, and eliminated by Michaelis-Menten."""
    k_a = m.param("k_a", pj.HalfCauchy(1))
    K_m = m.param("K_m", pj.HalfCauchy(1))
    V_m = m.param("V_m", pj.HalfCauchy(1))
    sigma = m.param("sigma", pj.HalfCauchy(1))
    level = drug_level(times, dose, volume, k_a, K_m, V_m, substeps)
    m.observe("concentration", pj.LogNormal(jnp.log(level), sigma), concentration)


def drug_level(times, dose, volume, k_a, K_m, V_m, substeps=5):
    """The concentration at each time, by `substeps` Runge-Kutta steps from the time before."""

    def slope(time, level):
        absorbed = dose * k_a * jnp.exp(-k_a * time)
        eliminated = V_m * level / (K_m + level)
        return (absorbed - eliminated) / volume

    def runge_kutta(level, interval):
        time, h = interval
        k1 = slope(time, level)
        k2 = slope(time + h / 2, level + h / 2 * k1)
        k3 = slope(time + h / 2, level + h / 2 * k2)
        k4 = slope(time + h, level + h * k3)
        level = level + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return level, level

    widths = jnp.repeat(jnp.diff(times, prepend=0) / substeps, substeps)
    starts = jnp.cumsum(widths) - widths
    _, path = jax.lax.scan(runge_kutta, 0.0, (starts, widths))
    return path[substeps - 1 :: substeps]


def bind(name: str, data: Mapping[str, Any]) -> pj.Model:
    """The named posterior, from the fields of its posteriordb data file."""
    d = data
    return {
        "eight_schools": lambda: eight_schools(d["y"], d["sigma"]),
        "kidscore": lambda: interaction(
            d["mom_hs"], d["mom_iq"], d["kid_score"], pj.HalfCauchy(2.5)
        ),
        "logearn": lambda: interaction(d["height"], d["male"], np.log(d["earn"])),
        "arK": lambda: autoregression(d["y"], d["K"]),
        "garch11": lambda: garch(d["y"], float(d["sigma1"])),
        "gauss_mix": lambda: two_normals(d["y"]),
        "gp_poisson": lambda: gp_poisson(d["x"], d["k"]),
        "irt_2pl": lambda: item_response(d["y"]),
        "radon": lambda: radon(pj.groups(d["county_idx"]), d["floor_measure"], d["log_radon"]),
        "diamonds": lambda: diamonds(d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0), d["Y"]),
        "hmm_example": lambda: two_state_chain(d["y"]),
        "lotka_volterra": lambda: lotka_volterra(d["ts"], d["y_init"], d["y"]),
        "one_compartment": lambda: one_compartment(
            d["times"], float(d["D"]), float(d["V"]), d["C_hat"]
        ),
    }[name]()
