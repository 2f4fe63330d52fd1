"""NumPyro's NUTS, a chain on each of four host devices."""

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS

from benchmarks.sampling.libraries import Result, Sampler, numpyro_models
from benchmarks.sampling.posteriors import CHAINS, DRAWS, Data, prepare

numpyro.enable_x64()


def build(posterior: str, raw: Data, draws: int = DRAWS, accept: float = 0.8) -> Sampler:
    model, data = getattr(numpyro_models, posterior), prepare(posterior, raw)

    # With num_chains=4 NumPyro would compile again at every run; one pmap compiles once.
    @jax.pmap
    def chains(key: jax.Array) -> dict[str, jax.Array]:
        kernel = NUTS(model, target_accept_prob=accept)
        mcmc = MCMC(kernel, num_warmup=1000, num_samples=draws, progress_bar=False)
        mcmc.run(key, **data)
        return mcmc.get_samples()

    def keys(seed: int) -> jax.Array:
        return jax.random.split(jax.random.PRNGKey(seed), CHAINS)

    compiled = chains.lower(keys(0)).compile()

    def sample(seed: int) -> Result:
        values = compiled(keys(seed))
        return Result({name: np.asarray(value) for name, value in values.items()}, {})

    return sample
