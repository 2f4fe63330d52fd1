"""Models with discrete unknowns, written as in a textbook, and simulated data for each."""

import jax.numpy as jnp
import numpy as np
from scipy import special

import probjax as pj

MOST_ANIMALS = 60  # At a site.
INCLUSION = 0.2  # The prior probability that a predictor has an effect.


@pj.model
def change_point(m, year, count=None):
    """A Poisson rate that changes once, in the year `tau`. Years count from 0."""
    early = m.param("early", pj.Exponential(1.0))
    late = m.param("late", pj.Exponential(1.0))
    tau = m.param("tau", pj.Categorical(np.full(len(year), 1 / len(year))))
    m.observe("count", pj.Poisson(jnp.where(year < tau, early, late)), count)


@pj.model
def n_mixture(m, habitat, wind, count=None):
    """Royle's (2004) model: each of a site's `N` animals may be seen on each visit."""
    abundance = m.param("abundance", pj.Normal(0, 2), shape=2)
    detection = m.param("detection", pj.Normal(0, 2), shape=2)
    animals = pj.Poisson(log_rate=abundance[0] + abundance[1] * habitat)
    N = m.param("N", pj.Truncated(animals, high=MOST_ANIMALS))
    m.observe("count", pj.Binomial(N[:, None], logits=detection[0] + detection[1] * wind), count)


@pj.model
def spike_and_slab(m, X, y=None):
    """Kuo and Mallick's (1998) selection: a predictor counts only if it is `included`."""
    included = m.param("included", pj.Bernoulli(INCLUSION), shape=X.shape[1])
    beta = m.param("beta", pj.Normal(0, 1), shape=X.shape[1])
    sigma = m.param("sigma", pj.HalfNormal(2.0))
    m.observe("y", pj.Normal(X @ (included * beta), sigma), y)


def change_point_data(years=110, seed=0):
    """The rate falls from 3 to 1, as that of British coal-mining disasters did."""
    year = np.arange(years)
    rate = np.where(year < 0.37 * years, 3.0, 1.0)
    return {"year": year, "count": np.random.default_rng(seed).poisson(rate)}


def n_mixture_data(sites=200, visits=4, seed=0):
    """About five animals a site, of which about half are seen on a visit."""
    rng = np.random.default_rng(seed)
    habitat = rng.normal(size=sites)
    wind = rng.normal(size=(sites, visits))
    animals = rng.poisson(np.exp(1.5 + 0.5 * habitat))
    count = rng.binomial(animals[:, None], special.expit(-0.8 * wind))
    return {"habitat": habitat, "wind": wind, "count": count}


def spike_and_slab_data(rows=200, predictors=20, seed=0):
    """Predictors with correlations of 0.3. Four have effects, from clear to doubtful."""
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(rows, 1))
    X = np.sqrt(0.3) * common + np.sqrt(0.7) * rng.normal(size=(rows, predictors))
    return {"X": X, "y": rng.normal(X[:, :4] @ [1.0, -0.7, 0.4, 0.2])}
