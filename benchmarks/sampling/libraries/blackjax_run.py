"""BlackJAX's NUTS: warm-up and sampling in one program, a chain on each of four host devices."""

import blackjax
import jax
import numpy as np
from blackjax.adaptation.base import get_filter_adapt_info_fn

from benchmarks.sampling.libraries import Result, Sampler, blackjax_models
from benchmarks.sampling.posteriors import CHAINS, DRAWS, Data, prepare

jax.config.update("jax_enable_x64", True)


def build(posterior: str, raw: Data, adaptation: str) -> Sampler:
    size, model = getattr(blackjax_models, posterior)(**prepare(posterior, raw))

    def log_density(u: jax.Array) -> jax.Array:
        return model(u)[0]

    if adaptation == "low_rank":
        warmup = blackjax.window_adaptation_low_rank(blackjax.nuts, log_density)
    else:
        warmup = blackjax.window_adaptation(
            blackjax.nuts, log_density, adaptation_info_fn=get_filter_adapt_info_fn()
        )

    @jax.pmap
    def chains(seed: jax.Array, start: jax.Array) -> dict[str, jax.Array]:
        warmup_key, key = jax.random.split(jax.random.key(seed))
        (state, parameters), _ = warmup.run(warmup_key, start)
        kernel = blackjax.nuts(log_density, **parameters)

        def step(state: blackjax.mcmc.hmc.HMCState, key: jax.Array) -> tuple:
            state, _ = kernel.step(key, state)
            return state, model(state.position)[1]

        return jax.lax.scan(step, state, jax.random.split(key, DRAWS))[1]

    def sample(seed: int) -> Result:
        # BlackJAX has no default start; this is Stan's and NumPyro's.
        starts = np.random.default_rng(seed).uniform(-2, 2, (CHAINS, size))
        draws = chains(seed * CHAINS + np.arange(CHAINS), starts)
        return Result({name: np.asarray(value) for name, value in draws.items()}, {})

    return sample
