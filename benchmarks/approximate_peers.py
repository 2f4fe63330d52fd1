"""The peers of `benchmarks.approximate`, on the NumPyro models of `benchmarks.sampling`.

Neither judges its answer unasked. A Pareto k over 0.7 from BlackJAX's weights counts as a problem.
"""

import jax
import numpy as np
import numpyro
from blackjax.vi import multipathfinder
from jax.flatten_util import ravel_pytree
from numpyro.infer import SVI, Trace_ELBO, autoguide
from numpyro.infer.util import initialize_model

from benchmarks.sampling.libraries import numpyro_models
from benchmarks.sampling.posteriors import QUANTITIES, Data, Draws, prepare

numpyro.enable_x64()

DRAWS = 4000
STEPS = 10_000
RATE = 0.01
MOST_FULL_RANK = 300  # Coordinates, as in probjax. Beyond it the guide is mean-field.
PATHS = 4  # As in Stan.
ITERATIONS = 100  # Of L-BFGS. BlackJAX's default is 30.
DRAWS_FOR_AN_ELBO = 25  # As in Stan.


def with_numpyro(posterior: str, raw: Data, seed: int) -> tuple[Draws, list[str]]:
    """Adam on the ELBO, for a fixed number of steps."""
    model, data = getattr(numpyro_models, posterior), prepare(posterior, raw)
    first, second, third = jax.random.split(jax.random.key(seed), 3)
    shapes = initialize_model(first, model, model_kwargs=data, validate_grad=False).param_info.z
    is_small = sum(x.size for x in shapes.values()) <= MOST_FULL_RANK
    guide = (autoguide.AutoMultivariateNormal if is_small else autoguide.AutoDiagonalNormal)(model)
    svi = SVI(model, guide, numpyro.optim.Adam(RATE), Trace_ELBO())
    params = svi.run(second, STEPS, progress_bar=False, stable_update=True, **data).params
    draws = jax.jit(lambda: guide.sample_posterior(third, params, sample_shape=(DRAWS,)))()
    return _named(posterior, draws), []


def with_blackjax(posterior: str, raw: Data, seed: int) -> tuple[Draws, list[str]]:
    """Multi-path Pathfinder, with PSIS resampling."""
    model, data = getattr(numpyro_models, posterior), prepare(posterior, raw)
    info = initialize_model(jax.random.key(seed), model, model_kwargs=data, validate_grad=False)
    flat, unravel = ravel_pytree(info.param_info.z)

    def log_density(x: jax.Array) -> jax.Array:
        return -info.potential_fn(unravel(x))

    def run(key: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        first, second, third, fourth = jax.random.split(key, 4)
        starts = jax.random.uniform(first, (PATHS, len(flat)), minval=-2, maxval=2)
        state, _ = multipathfinder.multi_approximate(
            second, log_density, starts, DRAWS_FOR_AN_ELBO, maxiter=ITERATIONS
        )
        keys = jax.random.split(third, PATHS)
        draw = jax.vmap(lambda key, path: multipathfinder.sample(key, path, DRAWS // PATHS))
        points, log_q = draw(keys, state.path_states)
        log_p = jax.vmap(jax.vmap(log_density))(points)
        log_weights, k = multipathfinder.psis_weights(state._replace(logp=log_p, logq=log_q))
        chosen = jax.random.choice(fourth, DRAWS, (DRAWS,), p=jax.nn.softmax(log_weights))
        points = points.reshape(DRAWS, -1)[chosen]
        return jax.vmap(lambda x: info.postprocess_fn(unravel(x)))(points), k

    draws, k = run(jax.random.key(seed))
    return _named(posterior, draws), [] if k <= 0.7 else ["pareto_k"]


def _named(posterior: str, draws: dict[str, jax.Array]) -> Draws:
    return {name: np.asarray(draws[name])[None] for name in QUANTITIES[posterior]}
