"""NumPyro's NUTS with default settings, flagged by what its `print_summary` would show."""

import jax
import numpy as np
import numpyro
from numpyro.diagnostics import summary
from numpyro.infer import MCMC, NUTS

from benchmarks.reliability import numpyro_models
from benchmarks.sampling.posteriors import CHAINS, DRAWS, Draws
from models.hard import HardTarget

WARMUP = 1000
# The limits of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), for four chains.
MOST_R_HAT = 1.01
LEAST_ESS = 400

numpyro.enable_x64()


def build(target: HardTarget):
    model = getattr(numpyro_models, target.function.__name__)
    arguments = target.arguments()

    # With num_chains=4 NumPyro would compile again at every run; one pmap compiles once.
    @jax.pmap
    def chains(key: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        mcmc = MCMC(NUTS(model), num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, extra_fields=("diverging",), **arguments)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    def sample(seed: int) -> tuple[Draws, list[str]]:
        keys = jax.random.split(jax.random.PRNGKey(seed), CHAINS)
        draws, diverging = jax.device_get(chains(keys))
        return draws, _flags(draws, diverging)

    return sample


def _flags(draws: Draws, diverging: np.ndarray) -> list[str]:
    rows = summary(draws).values()
    # Written so that a NaN, which a reader would notice, fails.
    passed = {
        "divergences": not diverging.any(),
        "r_hat": all(np.all(row["r_hat"] <= MOST_R_HAT) for row in rows),
        "n_eff": all(np.all(row["n_eff"] >= LEAST_ESS) for row in rows),
    }
    return [check for check, ok in passed.items() if not ok]
