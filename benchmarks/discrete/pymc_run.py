"""PyMC's default compound step: NUTS, and Metropolis or Gibbs steps for the discrete unknowns."""

import numpy as np
import pymc as pm

from benchmarks.discrete import CHAINS

MOST_ANIMALS = 60


def change_point(year, count):
    early = pm.Exponential("early", 1.0)
    late = pm.Exponential("late", 1.0)
    tau = pm.DiscreteUniform("tau", 0, len(year) - 1)  # As in PyMC's own example.
    pm.Poisson("count", pm.math.switch(year < tau, early, late), observed=count)


def n_mixture(habitat, wind, count):
    abundance = pm.Normal("abundance", 0, 2, shape=2)
    detection = pm.Normal("detection", 0, 2, shape=2)
    animals = pm.Poisson.dist(pm.math.exp(abundance[0] + abundance[1] * habitat))
    # The default start is below the counts, where the density is 0.
    N = pm.Truncated("N", animals, upper=MOST_ANIMALS, initval=count.max(axis=1) + 1)
    pm.Binomial("count", N[:, None], logit_p=detection[0] + detection[1] * wind, observed=count)


def spike_and_slab(X, y):
    included = pm.Bernoulli("included", 0.2, shape=X.shape[1])
    beta = pm.Normal("beta", 0, 1, shape=X.shape[1])
    sigma = pm.HalfNormal("sigma", 2.0)
    pm.Normal("y", pm.math.dot(X, included * beta), sigma, observed=y)


def sample(model, data, seed, draws):
    with pm.Model():
        globals()[model](**data)
        result = pm.sample(draws, tune=draws, chains=CHAINS, random_seed=seed, progressbar=False)
    has_diverged = bool(np.any(result.sample_stats["diverging"].values))
    found = {name: x.values for name, x in result.posterior.data_vars.items()}
    return found, "divergences" * has_diverged
