"""NumPyro, a chain on each of four host devices, in float64.

It enumerates the change point and the abundances with funsor, and so gives no draws of them. The
inclusions are coupled, so they take `DiscreteHMCGibbs`.
"""

import funsor  # noqa: F401  Imports are not timed.
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs

from benchmarks.discrete import CHAINS

MOST_ANIMALS = 60
ENUMERATED = {"enumerate": "parallel"}

jax.config.update("jax_num_cpu_devices", CHAINS)
numpyro.enable_x64()


def change_point(year, count):
    early = numpyro.sample("early", dist.Exponential(1.0))
    late = numpyro.sample("late", dist.Exponential(1.0))
    uniform = dist.Categorical(np.full(len(year), 1 / len(year)))
    tau = numpyro.sample("tau", uniform, infer=ENUMERATED)
    with numpyro.plate("years", len(year)):
        numpyro.sample("count", dist.Poisson(jnp.where(year < tau, early, late)), obs=count)


def n_mixture(habitat, wind, count):
    abundance = numpyro.sample("abundance", dist.Normal(0, 2).expand([2]).to_event(1))
    detection = numpyro.sample("detection", dist.Normal(0, 2).expand([2]).to_event(1))
    rate = jnp.exp(abundance[0] + abundance[1] * habitat)
    # Only a finite family can be enumerated. This one is the truncated Poisson.
    animals = dist.Categorical(
        logits=dist.Poisson(rate[:, None, None]).log_prob(jnp.arange(MOST_ANIMALS + 1))
    )
    with numpyro.plate("sites", len(habitat), dim=-2):
        N = numpyro.sample("N", animals, infer=ENUMERATED)
        with numpyro.plate("visits", wind.shape[1], dim=-1):
            seen = dist.Binomial(N, logits=detection[0] + detection[1] * wind)
            numpyro.sample("count", seen, obs=jnp.asarray(count))


def spike_and_slab(X, y):
    with numpyro.plate("predictors", X.shape[1]):
        included = numpyro.sample("included", dist.Bernoulli(0.2))
        beta = numpyro.sample("beta", dist.Normal(0, 1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Normal(X @ (included * beta), sigma), obs=y)


def sample(model, data, seed, draws):
    kernel = NUTS(globals()[model])
    diverging = "diverging"
    if model == "spike_and_slab":
        kernel = DiscreteHMCGibbs(kernel)
        diverging = "hmc_state.diverging"
    mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(seed), extra_fields=[diverging], **data)
    has_diverged = bool(mcmc.get_extra_fields()[diverging].any())
    return mcmc.get_samples(group_by_chain=True), "divergences" * has_diverged
