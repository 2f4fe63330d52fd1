"""A head start for large data: passes of an optax optimiser over mini-batches."""

import itertools
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from probjax.fit.joint import Joint
from probjax.fit.units import row_counts
from probjax.modeling.model import Model, target_of
from probjax.modeling.target import Target
from probjax.optimize.function import Point, lower
from probjax.optimize.minibatch import begin, descend
from probjax.runtime.errors import ModelError, require_count
from probjax.runtime.staging import Staged

_MOST_EPOCHS = 20


def run_batches(
    model: Model, objective: Joint, best: Point, optimizer: Any, batch_size: int, seed: int
) -> np.ndarray:
    """The best point after each pass, until a pass gains less than 1 for each parameter."""
    import optax

    whole = objective.target
    rows = max((count or 0 for count in row_counts(whole).values()), default=0)
    size = min(require_count(batch_size, "batch_size"), rows)

    def has_rows(leaf: Any) -> bool:
        return isinstance(leaf, np.ndarray) and leaf.shape[:1] == (rows,)

    columns = {i: leaf for i, leaf in enumerate(whole.staged.bound) if has_rows(leaf)}
    cut = jax.tree.map(lambda leaf: leaf[:size] if has_rows(leaf) else leaf, dict(model.data))
    part = target_of(replace(model, data=cut)) if columns else whole
    if not columns or part.layout != whole.layout or set(row_counts(part).values()) != {size}:
        raise ModelError(
            "batch_size= needs a model that works, in jax.numpy, on any choice of its data's rows, "
            "with one log likelihood a row and the same parameters. Leave it out for this model."
        )

    def loss(x: Array, batch: dict[int, Array]) -> Array:
        bound = [batch.get(i, leaf) for i, leaf in enumerate(part.staged.bound)]
        target = Target(Staged(part.staged.code, part.staged.constants, bound), part.layout)
        run = target.evaluate(x)
        log_prior = target.log_prior(run, objective.loss.priors, ())
        return -sum(run.log_likelihoods.values()) - log_prior / rows

    if optimizer is None:
        optimizer = optax.adam(lambda step: 0.05 / (1 + step / 100) ** 0.5)
    first = begin(best.x, optimizer)
    epochs = descend(loss, first, columns, optimizer=optimizer, batch_size=size, seed=seed)
    for epoch in itertools.islice(epochs, _MOST_EPOCHS):
        point = objective.at(np.asarray(epoch.params, float))
        gain, best = best.value - point.value, lower(best, point)
        if gain < len(point.x):
            break
    return best.x
