"""probjax with its default settings, on the gallery's models."""

import probjax as pj
from benchmarks.sampling.libraries import Result, Sampler
from benchmarks.sampling.posteriors import QUANTITIES, Data
from models import posteriordb, structured
from models.structured_data import STRUCTURED


def bind(posterior: str, raw: Data) -> pj.Model:
    return (structured if posterior in STRUCTURED else posteriordb).bind(posterior, raw)


def build(posterior: str, raw: Data) -> Sampler:
    def sample(seed: int) -> Result:
        post = pj.sample(bind(posterior, raw), seed=seed, progress=False)
        problems = [problem.kind for problem in post.problems]
        notes = {"gradients": int(post.gradient_count), "problems": problems}
        return Result({name: post[name] for name in QUANTITIES[posterior]}, notes)

    return sample
