"""probjax with default settings. A run is flagged if it has not `converged`."""

import probjax as pj
from models.hard import HardTarget


def build(target: HardTarget):
    model = target.bind()

    def sample(seed: int) -> tuple[pj.Posterior, list[str]]:
        post = pj.sample(model, seed=seed, progress=False)
        flags = [] if post.converged else [problem.kind for problem in post.problems]
        return post, flags

    return sample
