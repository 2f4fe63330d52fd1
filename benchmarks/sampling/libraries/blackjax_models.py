"""The ten posteriors as plain JAX, for BlackJAX.

Each function returns the dimension, and a function from an unconstrained vector to its log density
(Jacobian included, constants dropped) and the named values.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import log_sigmoid, sigmoid, softplus
from jax.typing import ArrayLike
from numpy import ndarray

Point = tuple[Array, dict[str, Array]]
Model = tuple[int, Callable[[Array], Point]]


def _normal(x: Array | ndarray, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> Array:
    return jnp.sum(-0.5 * ((x - loc) / scale) ** 2 - jnp.log(scale))


def _student(x: Array, df: float, scale: float) -> Array:
    return -(df + 1) / 2 * jnp.sum(jnp.log1p((x / scale) ** 2 / df))


def eight_schools(y: ndarray, sigma: ndarray) -> Model:
    def model(u: Array) -> Point:
        mu, tau, z = u[0], jnp.exp(u[1]), u[2:]
        theta = mu + tau * z
        prior = _normal(mu, 0, 5.0) + _student(tau, 1, 5) + u[1] + _normal(z)
        return prior + _normal(y, theta, sigma), {"mu": mu, "tau": tau, "theta": theta}

    return 2 + len(y), model


def kidscore(X: ndarray, y: ndarray) -> Model:
    size, flat = logearn(X, y)

    def model(u: Array) -> Point:
        density, values = flat(u)
        return density + _student(values["sigma"], 1, 2.5), values

    return size, model


def logearn(X: ndarray, y: ndarray) -> Model:
    def model(u: Array) -> Point:
        sigma, beta = jnp.exp(u[0]), u[1:]
        return u[0] + _normal(y, X @ beta, sigma), {"beta": beta, "sigma": sigma}

    return 1 + X.shape[1], model


def arK(X: ndarray, y: ndarray) -> Model:
    def model(u: Array) -> Point:
        sigma, alpha, beta = jnp.exp(u[0]), u[1], u[2:]
        prior = _student(sigma, 1, 2.5) + u[0] + _normal(u[1:], 0, 10.0)
        values = {"alpha": alpha, "beta": beta, "sigma": sigma}
        return prior + _normal(y, alpha + X @ beta, sigma), values

    return 2 + X.shape[1], model


def garch11(y: ndarray, sigma1: float) -> Model:
    def model(u: Array) -> Point:
        mu, alpha0, alpha1 = u[0], jnp.exp(u[1]), sigmoid(u[2])
        beta1 = (1 - alpha1) * sigmoid(u[3])
        jacobian = u[1] + jnp.sum(log_sigmoid(u[2:]) + log_sigmoid(-u[2:])) + log_sigmoid(-u[2])
        shocks = alpha0 + alpha1 * (y - mu) ** 2
        _, variance = jax.lax.scan(lambda v, shock: (shock + beta1 * v, v), sigma1**2, shocks)
        values = {"mu": mu, "alpha0": alpha0, "alpha1": alpha1, "beta1": beta1}
        return jacobian + _normal(y, mu, jnp.sqrt(variance)), values

    return 4, model


def gauss_mix(y: ndarray) -> Model:
    def model(u: Array) -> Point:
        mu, sigma = jnp.stack([u[0], u[0] + jnp.exp(u[1])]), jnp.exp(u[2:4])
        log_weights = log_sigmoid(jnp.stack([u[4], -u[4]]))
        prior = _normal(mu, 0, 2.0) + _normal(sigma, 0, 2.0) + u[1:4].sum() + 5 * log_weights.sum()
        first, second = (
            log_weights[i] - u[2 + i] - 0.5 * ((y - mu[i]) / sigma[i]) ** 2 for i in range(2)
        )
        values = {"mu": mu, "sigma": sigma, "theta": sigmoid(u[4])}
        return prior + jnp.logaddexp(first, second).sum(), values

    return 5, model


def gp_poisson(x: ndarray, k: ndarray) -> Model:
    def model(u: Array) -> Point:
        rho, alpha, z = jnp.exp(u[0]), jnp.exp(u[1]), u[2:]
        cov = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(len(x))
        f = jnp.linalg.cholesky(cov) @ z
        prior = 25 * u[0] - 4 * rho + _normal(alpha, 0, 2.0) + u[1] + _normal(z)
        return prior + jnp.sum(k * f - jnp.exp(f)), {"rho": rho, "alpha": alpha, "f": f}

    return 2 + len(x), model


def irt_2pl(y: ndarray) -> Model:
    items, people = y.shape

    def model(u: Array) -> Point:
        scales, mu_b = jnp.exp(u[:3]), u[3]
        log_a, b, theta = jnp.split(u[4:], [items, 2 * items])
        a = jnp.exp(log_a)
        prior = _student(scales, 1, 2) + u[:3].sum() + _normal(mu_b, 0, 5.0)
        prior += _normal(theta, 0, scales[0]) + _normal(log_a, 0, scales[1])
        prior += _normal(b, mu_b, scales[2])
        logits = a[:, None] * (theta - b[:, None])
        values = {"sigma_theta": scales[0], "sigma_a": scales[1], "sigma_b": scales[2]}
        values |= {"mu_b": mu_b, "theta": theta, "a": a, "b": b}
        return prior + jnp.sum(y * logits - softplus(logits)), values

    return 4 + 2 * items + people, model


def radon(J: int, county: ndarray, x: ndarray, y: ndarray) -> Model:
    def model(u: Array) -> Point:
        scales, means, z = jnp.exp(u[:3]), u[3:5], u[5:]
        alpha, beta = means[0] + scales[1] * z[:J], means[1] + scales[2] * z[J:]
        prior = _normal(scales) + u[:3].sum() + _normal(means, 0, 10.0) + _normal(z)
        values = {"sigma_y": scales[0], "sigma_alpha": scales[1], "sigma_beta": scales[2]}
        values |= {"mu_alpha": means[0], "mu_beta": means[1], "alpha": alpha, "beta": beta}
        return prior + _normal(y, alpha[county] + beta[county] * x, scales[0]), values

    return 5 + 2 * J, model


def diamonds(X: ndarray, y: ndarray) -> Model:
    def model(u: Array) -> Point:
        sigma, intercept, b = jnp.exp(u[0]), u[1], u[2:]
        prior = _student(sigma, 3, 10) + u[0] + _student(intercept - 8, 3, 10) + _normal(b)
        values = {"b": b, "Intercept": intercept, "sigma": sigma}
        return prior + _normal(y, intercept + X @ b, sigma), values

    return 2 + X.shape[1], model
