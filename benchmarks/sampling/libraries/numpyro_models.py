"""The ten posteriors in NumPyro."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpy import ndarray
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints


def _flat(name: str, support: constraints.Constraint, *shape: int) -> jax.Array:
    return sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools(y: ndarray, sigma: ndarray) -> None:
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    z = sample("z", dist.Normal().expand(y.shape))
    sample("y", dist.Normal(deterministic("theta", mu + tau * z), sigma), obs=y)


def kidscore(X: ndarray, y: ndarray) -> None:
    beta = _flat("beta", constraints.real, 4)
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def logearn(X: ndarray, y: ndarray) -> None:
    beta = _flat("beta", constraints.real, 4)
    sample("y", dist.Normal(X @ beta, _flat("sigma", constraints.positive)), obs=y)


def arK(X: ndarray, y: ndarray) -> None:
    alpha = sample("alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand(X.shape[1:]))
    sample("y", dist.Normal(alpha + X @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def garch11(y: ndarray, sigma1: float) -> None:
    mu = _flat("mu", constraints.real)
    alpha0 = _flat("alpha0", constraints.positive)
    alpha1 = _flat("alpha1", constraints.unit_interval)
    share = _flat("share", constraints.unit_interval)
    beta1 = deterministic("beta1", share * (1 - alpha1))
    factor("jacobian", jnp.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (y - mu) ** 2
    _, variance = jax.lax.scan(lambda v, shock: (shock + beta1 * v, v), sigma1**2, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=y)


def gauss_mix(y: ndarray) -> None:
    mu = _flat("mu", constraints.ordered_vector, 2)
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu))
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    first = jnp.log(theta) + dist.Normal(mu[0], sigma[0]).log_prob(y)
    second = jnp.log1p(-theta) + dist.Normal(mu[1], sigma[1]).log_prob(y)
    factor("y", jnp.logaddexp(first, second))


def gp_poisson(x: ndarray, k: ndarray) -> None:
    rho = sample("rho", dist.Gamma(25, 4))
    alpha = sample("alpha", dist.HalfNormal(2))
    z = sample("z", dist.Normal().expand(x.shape))
    cov = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(len(x))
    f = deterministic("f", jnp.linalg.cholesky(cov) @ z)
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def irt_2pl(y: ndarray) -> None:
    items, people = y.shape
    sigma_theta = sample("sigma_theta", dist.HalfCauchy(2))
    sigma_a = sample("sigma_a", dist.HalfCauchy(2))
    sigma_b = sample("sigma_b", dist.HalfCauchy(2))
    mu_b = sample("mu_b", dist.Normal(0, 5))
    theta = sample("theta", dist.Normal(0, sigma_theta).expand([people]))
    a = sample("a", dist.LogNormal(0, sigma_a).expand([items]))
    b = sample("b", dist.Normal(mu_b, sigma_b).expand([items]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def radon(J: int, county: ndarray, x: ndarray, y: ndarray) -> None:
    def effect(name: str) -> jax.Array:
        mu = sample(f"mu_{name}", dist.Normal(0, 10))
        sigma = sample(f"sigma_{name}", dist.HalfNormal(1))
        return deterministic(name, mu + sigma * sample(f"z_{name}", dist.Normal().expand([J])))

    mean = effect("alpha")[county] + effect("beta")[county] * x
    sample("y", dist.Normal(mean, sample("sigma_y", dist.HalfNormal(1))), obs=y)


def diamonds(X: ndarray, y: ndarray) -> None:
    b = sample("b", dist.Normal().expand(X.shape[1:]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(intercept + X @ b, sigma), obs=y)
