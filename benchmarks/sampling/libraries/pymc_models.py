"""The ten posteriors in PyMC. Call each inside a `pm.Model()` block."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy import ndarray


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
