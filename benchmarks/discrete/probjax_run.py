"""probjax with its default settings."""

import probjax as pj
from benchmarks.discrete import CHAINS
from models import discrete


def sample(model, data, seed, draws):
    bound = getattr(discrete, model)(**data)
    post = pj.sample(bound, chains=CHAINS, draws=draws, seed=seed, progress=False)
    return post.draws, ", ".join(problem.kind for problem in post.problems)
