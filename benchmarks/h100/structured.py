"""The cases of models with structure: their gradients in the sampler, fits, and approximations."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import probjax as pj
from benchmarks.h100 import models
from benchmarks.h100.recording import Recorded, as_on_a_gpu, record, trace
from benchmarks.h100.sampling import gradients
from probjax.mcmc.centring import Density

_CHAINS = 64
_MODELS = {
    "hierarchy": partial(models.hierarchy, 100_000),
    "crossed": partial(models.crossed, 10_000),
    "walk": partial(models.walk, 10_000),
    "ar2": partial(models.ar2, 10_000),
    "seasonal": partial(models.seasonal, 2400),
    "spline": partial(models.spline, 10_000),
    "gp": partial(models.gp, 200),
    "bym2": partial(models.bym2, 2500),
    "change-point": partial(models.change_point, 10_000),
    "mixture": partial(models.mixture, 10_000),
}
_EFFECTS = {"hierarchy": ["a"], "crossed": ["a", "b"], "walk": ["f"], "bym2": ["f"]}


def in_a_loop(density: Density, points: jax.Array, turns: jax.Array) -> object:
    """The chains' gradients, in a loop as in a sampler, so that indices are sorted outside it."""
    start = (points[:, 0], points)
    return jax.lax.fori_loop(0, turns, lambda _, last: gradients(density, last[1]), start)


def gradient_in_sampler(model: Callable[[], pj.Model]) -> list[Recorded]:
    """In the coordinates that the sampler chooses."""
    job = partial(pj.sample, model(), method="hmc", chains=_CHAINS, draws=10, progress=False)
    step = record(job, until=("probe_points", "report", "fill_pages"))[
        -1
    ]  # Each takes the density.
    density = step.arguments[0]
    points = jax.ShapeDtypeStruct((_CHAINS, density.target.layout.size), np.float64)
    turns = jax.ShapeDtypeStruct((), np.int32)
    with as_on_a_gpu():
        return [trace(in_a_loop, (density, points, turns), step.options)]


def _laplace(name: str) -> list[Recorded]:
    """Those of a Newton step for the effects, and of the selected inverse."""
    job = partial(pj.fit_map, _MODELS[name](), integrate=_EFFECTS[name], progress=False)
    programs = record(job)
    wanted = ("_second_order", "read_entries", "factorise", "_solve", "invert")
    return [next(each for each in programs if each.name == name) for name in wanted]


def _approximation(method: str, hot: str) -> list[Recorded]:
    job = partial(pj.approximate, models.hierarchy(2000), method=method, draws=100)
    return [each for each in record(job) if each.name == hot][:1]


def _training() -> list[Recorded]:
    rng = np.random.default_rng(0)
    images = rng.normal(size=(256, 28, 28, 1)).astype(np.float32)
    network = pj.nn.cnn((28, 28, 1), [16, 32], [64], 10)
    job = partial(pj.nn.train, network, images, rng.integers(10, size=256))
    return record(partial(job, progress=False), until="_run_block")[-1:]


STRUCTURED = {
    **{f"gradient-{name}": partial(gradient_in_sampler, model) for name, model in _MODELS.items()},
    **{f"laplace-{name}": partial(_laplace, name) for name in _EFFECTS},
    "approximate-laplace": partial(_approximation, "laplace", "_at_each"),
    "approximate-pathfinder": partial(_approximation, "pathfinder", "_map"),
    "approximate-advi": partial(_approximation, "advi", "_run_block"),
    "training-cnn": _training,
}
