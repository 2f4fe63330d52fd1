"""probjax with its default settings, on the gallery's models."""

import timeit

import jax
import numpy as np

import probjax as pj
from benchmarks.sampling.libraries import Result, Sampler
from benchmarks.sampling.posteriors import QUANTITIES, Data
from models import posteriordb, structured
from models.structured_data import STRUCTURED
from probjax.modeling.analysis import target_of
from probjax.runtime.compiling import compiled


def bind(posterior: str, raw: Data) -> pj.Model:
    return (structured if posterior in STRUCTURED else posteriordb).bind(posterior, raw)


def build(posterior: str, raw: Data) -> Sampler:
    def sample(seed: int) -> Result:
        post = pj.sample(bind(posterior, raw), seed=seed, progress=False)
        problems = [problem.kind for problem in post.problems]
        notes = {"gradients": int(post.gradient_count), "problems": problems}
        return Result({name: post[name] for name in QUANTITIES[posterior]}, notes)

    return sample


def gradient_seconds(posterior: str, raw: Data) -> float:
    """The least time of one bare gradient, in a compiled loop that does nothing else."""
    target, count = jax.device_put(target_of(bind(posterior, raw))), 1000

    def loop(target, x):
        return jax.lax.fori_loop(
            0, count, lambda _, x: x + 1e-14 * jax.grad(target.log_density)(x), x
        )

    x = np.full(target.layout.size, 0.1)
    run = compiled(loop, target, x, hot_loop=True)
    return min(timeit.repeat(lambda: np.asarray(run(target, x)), number=1, repeat=20)) / count
