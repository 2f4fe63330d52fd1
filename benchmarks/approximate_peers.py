"""The peers of `benchmarks.approximate`, on the NumPyro models of `benchmarks.sampling`.

Neither judges its answer unasked. A Pareto k over 0.7 from BlackJAX's weights counts as a problem.
"""

import jax
import numpy as np
import numpyro
from blackjax.vi import pathfinder
from jax.flatten_util import ravel_pytree
from numpyro.infer import SVI, Trace_ELBO, autoguide
from numpyro.infer.util import initialize_model

from benchmarks.sampling.libraries import numpyro_models
from benchmarks.sampling.posteriors import QUANTITIES, Data, Draws, prepare
from probjax.results.psis import smooth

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
    """Multi-path Pathfinder, with PSIS resampling in NumPy, which compiles nothing."""
    model, data = getattr(numpyro_models, posterior), prepare(posterior, raw)
    info = initialize_model(jax.random.key(seed), model, model_kwargs=data, validate_grad=False)
    flat, unravel = ravel_pytree(info.param_info.z)

    def log_density(x: jax.Array) -> jax.Array:
        return -info.potential_fn(unravel(x))

    # One path is compiled, and run four times. BlackJAX's own loop over paths compiles more slowly.
    @jax.jit
    def one_path(key: jax.Array, start: np.ndarray) -> tuple[jax.Array, jax.Array]:
        state, _ = pathfinder.approximate(
            key, log_density, start, DRAWS_FOR_AN_ELBO, maxiter=ITERATIONS
        )
        points, log_q = pathfinder.sample(jax.random.fold_in(key, 1), state, DRAWS // PATHS)
        return points, jax.vmap(log_density)(points) - log_q

    rng = np.random.default_rng(seed)
    starts = rng.uniform(-2, 2, (PATHS, len(flat)))
    paths = map(one_path, jax.random.split(jax.random.key(seed), PATHS), starts)
    points, log_ratios = map(np.concatenate, zip(*paths, strict=True))
    (log_weights,), (k,) = smooth(np.where(np.isnan(log_ratios), -np.inf, log_ratios)[None], 1.0)
    chosen = rng.choice(points, DRAWS, p=np.exp(log_weights))
    draws = jax.jit(jax.vmap(lambda x: info.postprocess_fn(unravel(x))))(chosen)
    return _named(posterior, draws), [] if k <= 0.7 else ["pareto_k"]


def _named(posterior: str, draws: dict[str, jax.Array]) -> Draws:
    return {name: np.asarray(draws[name])[None] for name in QUANTITIES[posterior]}
