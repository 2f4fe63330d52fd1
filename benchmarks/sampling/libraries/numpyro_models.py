"""The posteriors in NumPyro, non-centred wherever its users would do that."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpy import ndarray
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints

from benchmarks.sampling.posteriors import seasonal_basis
from models.structured_data import JITTER, SEASONS, SUM_SCALE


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


def _standard(name: str, count: int) -> jax.Array:
    return sample(name, dist.Normal().expand([count]))


def _crossed(
    sd: dist.Distribution, names: list[str], codes: ndarray, levels: list[int]
) -> jax.Array:
    return sum(
        deterministic(name, sample(f"sd_{name}", sd) * _standard(f"z_{name}", count))[index]
        for name, index, count in zip(names, codes, levels, strict=True)
    )


def election88(X: ndarray, y: ndarray, **factors: list) -> None:
    beta = sample("beta", dist.Normal(0, 100).expand(X.shape[1:]))
    sample("y", dist.Bernoulli(logits=X @ beta + _crossed(dist.Uniform(0, 100), **factors)), obs=y)


radon_all = radon


def grouseticks(X: ndarray, y: ndarray, **factors: list) -> None:
    beta = sample("beta", dist.Normal(0, 5).expand(X.shape[1:]))
    sample("y", dist.Poisson(jnp.exp(X @ beta + _crossed(dist.HalfNormal(2), **factors))), obs=y)


def sat(item: ndarray, person: ndarray, y: ndarray) -> None:
    theta = _standard("theta", person.max() + 1)
    mu = sample("mu", dist.Normal(0, jnp.array([1.0, 5.0])))
    tau = sample("tau", dist.Exponential(0.1).expand([2]))
    root = sample("factor", dist.LKJCholesky(2, 4.0))
    deterministic("correlation", root[1, 0])
    population = dist.MultivariateNormal(mu, scale_tril=tau[:, None] * root)
    xi = sample("xi", population.expand([item.max() + 1]))
    a, b = jnp.exp(xi[:, 0]), xi[:, 1]
    sample("y", dist.Bernoulli(logits=a[item] * (theta[person] - b[item])), obs=y)


def discoveries(x: ndarray, y: ndarray) -> None:
    mean = sample("mean", dist.Normal(0, 2))
    amplitude = sample("amplitude", dist.HalfNormal(1))
    r = jnp.sqrt(5) * abs(x[:, None] - x) / sample("length", dist.LogNormal(jnp.log(15), 0.7))
    root = jnp.linalg.cholesky((1 + r + r**2 / 3) * jnp.exp(-r) + JITTER * jnp.eye(len(x)))
    f = deterministic("f", mean + amplitude * (root @ _standard("z", len(x))))
    sample("y", dist.Poisson(jnp.exp(f)), obs=y)


def volatility(y: ndarray) -> None:
    mu = sample("mu", dist.Normal(0, 5))
    phi = sample("phi", dist.Uniform(-1, 1))
    shocks = sample("sigma", dist.HalfCauchy(2)) * _standard("z", len(y))
    shocks = shocks.at[0].divide(jnp.sqrt(1 - phi**2))
    _, path = jax.lax.scan(lambda last, shock: (phi * last + shock,) * 2, 0.0, shocks)
    sample("y", dist.Normal(0, jnp.exp(deterministic("h", mu + path) / 2)), obs=y)


def uk_drivers(X: ndarray, y: ndarray) -> None:
    s = sample("s", dist.FoldedDistribution(dist.StudentT(4)).expand([3]))
    beta = sample("beta", dist.Normal(0, 10).expand([2]))
    steps = [_flat("start", constraints.real, 1), s[1] * _standard("steps", len(y) - 1)]
    level = deterministic("level", jnp.cumsum(jnp.concatenate(steps)))
    first = _flat("first", constraints.real, SEASONS - 1)
    sums = jnp.concatenate([first, s[0] * _standard("sums", len(y) - SEASONS + 1)])
    seasonal = deterministic("seasonal", seasonal_basis(len(y)) @ sums)
    sample("y", dist.Normal(level + seasonal + X @ beta, s[2]), obs=y)


def nyc(first: ndarray, second: ndarray, scaling: float, log_exposure: ndarray, y: ndarray) -> None:
    beta0 = sample("beta0", dist.Normal(0, 1))
    sigma = sample("sigma", dist.HalfNormal(1))
    rho = sample("rho", dist.Beta(0.5, 0.5))
    phi = _flat("phi", constraints.real, len(y))
    factor("neighbours", -0.5 * (phi[first] - phi[second]) ** 2)
    factor("sum", dist.Normal(0, SUM_SCALE * len(y)).log_prob(phi.sum()))
    effect = jnp.sqrt(1 - rho) * _standard("theta", len(y)) + jnp.sqrt(rho / scaling) * phi
    sample("y", dist.Poisson(jnp.exp(log_exposure + beta0 + sigma * effect)), obs=y)
