"""The models of models/hard.py in NumPyro, with the same names and arguments."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from models.posteriordb import drug_level


def two_modes(left_share, centres, scales):
    shares = dist.Categorical(jnp.array([left_share, 1 - left_share]))
    numpyro.sample("x", dist.MixtureSameFamily(shares, dist.Normal(centres, scales).to_event(1)))


def trilateration(stations, distance, error):
    east = numpyro.sample("east", dist.Normal(0, 3))
    north = numpyro.sample("north", dist.Normal(0, 3))
    true_distance = jnp.hypot(stations[:, 0] - east, stations[:, 1] - north)
    numpyro.sample("distance", dist.Normal(true_distance, error), obs=distance)


def funnel(scale, size):
    v = numpyro.sample("v", dist.Normal(0, scale))
    with numpyro.plate("elements", size - 1):
        numpyro.sample("x", dist.Normal(0, jnp.exp(v / 2)))


def centred_schools(y, sigma):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("schools", len(y)):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def cauchy(size):
    with numpyro.plate("elements", size):
        numpyro.sample("x", dist.Cauchy(0, 1))


def student_t(df, size):
    numpyro.sample("x", dist.MultivariateStudentT(df, jnp.zeros(size), jnp.eye(size)))


def one_compartment(times, dose, volume, concentration):
    k_a = numpyro.sample("k_a", dist.HalfCauchy(1))
    K_m = numpyro.sample("K_m", dist.HalfCauchy(1))
    V_m = numpyro.sample("V_m", dist.HalfCauchy(1))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(1))
    level = drug_level(times, dose, volume, k_a, K_m, V_m)
    numpyro.sample("concentration", dist.LogNormal(jnp.log(level), sigma), obs=concentration)
