"""The posteriors in PyMC, as in NumPyro. Call each inside a `pm.Model()` block."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy import ndarray

from benchmarks.sampling.posteriors import seasonal_basis
from models.structured_data import JITTER, SEASONS, SUM_SCALE


def eight_schools(y: ndarray, sigma: ndarray) -> None:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=len(y)))
    pm.Normal("y", theta, sigma, observed=y)


def kidscore(X: ndarray, y: ndarray) -> None:
    pm.Normal("y", pt.dot(X, pm.Flat("beta", shape=4)), pm.HalfCauchy("sigma", 2.5), observed=y)


def logearn(X: ndarray, y: ndarray) -> None:
    pm.Normal("y", pt.dot(X, pm.Flat("beta", shape=4)), pm.HalfFlat("sigma"), observed=y)


def arK(X: ndarray, y: ndarray) -> None:
    alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", alpha + pt.dot(X, beta), pm.HalfCauchy("sigma", 2.5), observed=y)


def garch11(y: ndarray, sigma1: float) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat", pt.log1p(-alpha1))  # cancels that uniform's normalising constant
    first = pt.constant(sigma1**2, dtype="float64")
    rest = pytensor.scan(
        lambda shock, variance, beta1: shock + beta1 * variance,
        sequences=alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], rest])), observed=y)


def gauss_mix(y: ndarray) -> None:
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=np.array([-1.0, 1.0]))
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=y)


def gp_poisson(x: ndarray, k: ndarray) -> None:
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    cov = alpha**2 * pt.exp(-0.5 * (x[:, None] - x) ** 2 / rho**2) + 1e-10 * np.eye(len(x))
    f = pm.Deterministic("f", pt.linalg.cholesky(cov) @ pm.Normal("z", shape=len(x)))
    pm.Poisson("k", pt.exp(f), observed=k)


def irt_2pl(y: ndarray) -> None:
    items, people = y.shape
    theta = pm.Normal("theta", 0, pm.HalfCauchy("sigma_theta", 2), shape=people)
    a = pm.LogNormal("a", 0, pm.HalfCauchy("sigma_a", 2), shape=items)
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=items)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)


def radon(J: int, county: ndarray, x: ndarray, y: ndarray) -> None:
    def effect(name: str) -> pt.TensorVariable:
        mu, sigma = pm.Normal(f"mu_{name}", 0, 10), pm.HalfNormal(f"sigma_{name}", 1)
        return pm.Deterministic(name, mu + sigma * pm.Normal(f"z_{name}", shape=J))

    mean = effect("alpha")[county] + effect("beta")[county] * x
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=y)


def diamonds(X: ndarray, y: ndarray) -> None:
    b, intercept = pm.Normal("b", shape=X.shape[1]), pm.StudentT("Intercept", 3, mu=8, sigma=10)
    pm.Normal("y", intercept + pt.dot(X, b), pm.HalfStudentT("sigma", 3, sigma=10), observed=y)


def _crossed(
    sd: Callable, names: list[str], codes: ndarray, levels: list[int]
) -> pt.TensorVariable:
    return sum(
        pm.Deterministic(name, sd(f"sd_{name}") * pm.Normal(f"z_{name}", shape=count))[index]
        for name, index, count in zip(names, codes, levels, strict=True)
    )


def election88(X: ndarray, y: ndarray, **factors: list) -> None:
    effects = _crossed(lambda name: pm.Uniform(name, 0, 100), **factors)
    beta = pm.Normal("beta", 0, 100, shape=X.shape[1])
    pm.Bernoulli("y", logit_p=pt.dot(X, beta) + effects, observed=y)


radon_all = radon


def grouseticks(X: ndarray, y: ndarray, **factors: list) -> None:
    effects = _crossed(lambda name: pm.HalfNormal(name, 2), **factors)
    beta = pm.Normal("beta", 0, 5, shape=X.shape[1])
    pm.Poisson("y", pt.exp(pt.dot(X, beta) + effects), observed=y)


def sat(item: ndarray, person: ndarray, y: ndarray) -> None:
    theta = pm.Normal("theta", shape=int(person.max()) + 1)
    mu, tau = pm.Normal("mu", 0, [1, 5]), pm.Exponential("tau", 0.1, shape=2)
    # LKJ(4) in two dimensions.
    r = pm.Deterministic("correlation", 2 * pm.Beta("half", 4, 4) - 1)
    root = tau[:, None] * pt.stack([pt.stack([1.0, 0.0]), pt.stack([r, pt.sqrt(1 - r**2)])])
    xi = pm.MvNormal("xi", mu, chol=root, shape=(int(item.max()) + 1, 2))
    a, b = pt.exp(xi[:, 0]), xi[:, 1]
    pm.Bernoulli("y", logit_p=a[item] * (theta[person] - b[item]), observed=y)


def discoveries(x: ndarray, y: ndarray) -> None:
    mean, amplitude = pm.Normal("mean", 0, 2), pm.HalfNormal("amplitude", 1)
    r = np.sqrt(5) * abs(x[:, None] - x) / pm.LogNormal("length", np.log(15), 0.7)
    root = pt.linalg.cholesky((1 + r + r**2 / 3) * pt.exp(-r) + JITTER * np.eye(len(x)))
    f = pm.Deterministic("f", mean + amplitude * (root @ pm.Normal("z", shape=len(x))))
    pm.Poisson("y", pt.exp(f), observed=y)


def volatility(y: ndarray) -> None:
    mu, phi = pm.Normal("mu", 0, 5), pm.Uniform("phi", -1, 1)
    shocks = pm.HalfCauchy("sigma", 2) * pm.Normal("z", shape=len(y))
    path = pytensor.scan(
        lambda shock, last, phi: phi * last + shock,
        sequences=pt.set_subtensor(shocks[0], shocks[0] / pt.sqrt(1 - phi**2)),
        outputs_info=pt.constant(0.0, dtype="float64"),
        non_sequences=phi,
        return_updates=False,
    )
    pm.Normal("y", 0, pt.exp(pm.Deterministic("h", mu + path) / 2), observed=y)


def uk_drivers(X: ndarray, y: ndarray) -> None:
    s, beta = pm.HalfStudentT("s", 4, sigma=1, shape=3), pm.Normal("beta", 0, 10, shape=2)
    steps = [pm.Flat("start", shape=1), s[1] * pm.Normal("steps", shape=len(y) - 1)]
    level = pm.Deterministic("level", pt.cumsum(pt.concatenate(steps)))
    first = pm.Flat("first", shape=SEASONS - 1)
    sums = pt.concatenate([first, s[0] * pm.Normal("sums", shape=len(y) - SEASONS + 1)])
    seasonal = pm.Deterministic("seasonal", pt.dot(seasonal_basis(len(y)), sums))
    pm.Normal("y", level + seasonal + pt.dot(X, beta), s[2], observed=y)


def nyc(first: ndarray, second: ndarray, scaling: float, log_exposure: ndarray, y: ndarray) -> None:
    beta0, sigma = pm.Normal("beta0", 0, 1), pm.HalfNormal("sigma", 1)
    rho, phi = pm.Beta("rho", 0.5, 0.5), pm.Flat("phi", shape=len(y))
    pm.Potential("neighbours", -0.5 * (phi[first] - phi[second]) ** 2)
    pm.Potential("sum", pm.logp(pm.Normal.dist(0, SUM_SCALE * len(y)), phi.sum()))
    effect = pt.sqrt(1 - rho) * pm.Normal("theta", shape=len(y)) + pt.sqrt(rho / scaling) * phi
    pm.Poisson("y", pt.exp(log_exposure + beta0 + sigma * effect), observed=y)
