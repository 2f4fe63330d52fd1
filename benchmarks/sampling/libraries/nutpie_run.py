"""PyMC models, compiled by Numba and sampled by nutpie."""

import nutpie
import pymc as pm

from benchmarks.sampling.libraries import Result, Sampler, pymc_models
from benchmarks.sampling.posteriors import CHAINS, DRAWS, QUANTITIES, Data, prepare


def build(
    posterior: str, raw: Data, adaptation: str, draws: int = DRAWS, accept: float = 0.8
) -> Sampler:
    with pm.Model() as model:
        getattr(pymc_models, posterior)(**prepare(posterior, raw))
    compiled = nutpie.compile_pymc_model(model)

    def sample(seed: int) -> Result:
        trace = nutpie.sample(
            compiled,
            draws=draws,
            target_accept=accept,
            chains=CHAINS,
            seed=seed,
            adaptation=adaptation,
            progress_bar=False,
        )
        return Result(
            {name: trace.posterior[name].values for name in QUANTITIES[posterior]},
            {"divergences": int(trace.sample_stats["diverging"].sum())},
        )

    return sample
