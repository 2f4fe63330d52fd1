"""NumPyro's NUTS, a chain on each of four host devices."""

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS

from benchmarks.sampling.libraries import Result, Sampler, numpyro_models
from benchmarks.sampling.posteriors import CHAINS, DRAWS, Data, prepare

numpyro.enable_x64()


def build(posterior: str, raw: Data) -> Sampler:
    model, data = getattr(numpyro_models, posterior), prepare(posterior, raw)

    # With num_chains=4 NumPyro would compile again at every run; one pmap compiles once.
    @jax.pmap
    def chains(key: jax.Array) -> dict[str, jax.Array]:
        mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, **data)
        return mcmc.get_samples()

    def sample(seed: int) -> Result:
        draws = chains(jax.random.split(jax.random.PRNGKey(seed), CHAINS))
        return Result({name: np.asarray(value) for name, value in draws.items()}, {})

    return sample
