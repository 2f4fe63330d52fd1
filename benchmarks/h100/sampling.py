"""The vectorised sampler's cases: a leapfrog step of all chains, and the model's part in it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import probjax as pj
from benchmarks.h100.recording import Recorded, as_on_a_gpu, record, trace
from probjax.mcmc.centring import Density

_CHAINS = 1024
_ROWS, _COLUMNS = 200_000, 100


@pj.model
def counts(m, y):
    scale = m.param("scale", pj.HalfNormal(1))
    effect = m.param("effect", pj.Normal(0, 1), shape=len(y))
    m.observe("y", pj.Poisson(jnp.exp(scale * effect)), y)


@pj.model
def logistic(m, X, y):
    beta = m.param("beta", pj.Normal(0, 1), shape=X.shape[1])
    m.observe("y", pj.Bernoulli(logits=X @ beta), y)


def _counts(parameters: int) -> pj.Model:
    return counts(np.random.default_rng(0).poisson(2, parameters - 1))


def _regression() -> pj.Model:
    rng = np.random.default_rng(0)
    return logistic(rng.normal(size=(_ROWS, _COLUMNS)), rng.integers(2, size=_ROWS))


def _step(model: Callable[[], pj.Model], chains: int, method: str) -> list[Recorded]:
    # With no change of coordinates, whose cost would be the model's and not the sampler's.
    settings = {"method": method, "chains": chains, "auto_center": False, "progress": False}
    job = partial(pj.sample, model(), draws=10, **settings)
    program = record(job, until="fill_pages")[-1]
    return [replace(program, steps_a_turn=program.static["loop"].turns_a_round)]


def gradients(density: Density, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.vmap(jax.value_and_grad(density.log_density))(points)


def _gradient(model: Callable[[], pj.Model], chains: int) -> list[Recorded]:
    (step,) = _step(model, chains, "hmc")
    density = step.arguments[0]
    points = jax.ShapeDtypeStruct((chains, density.target.layout.size), jnp.result_type(float))
    with as_on_a_gpu():
        return [trace(gradients, (density, points), step.options)]


def _cases(
    name: str, model: Callable[[], pj.Model], chains: int
) -> dict[str, Callable[[], list[Recorded]]]:
    return {
        f"gradient-{name}": partial(_gradient, model, chains),
        f"nuts-{name}": partial(_step, model, chains, "nuts"),
        f"hmc-{name}": partial(_step, model, chains, "hmc"),
    }


SAMPLING = {
    **_cases("1024x5001", partial(_counts, 5001), _CHAINS),
    **_cases("1024x101", partial(_counts, 101), _CHAINS),
    **_cases("4x100", _regression, 4),
}
