"""A model on mini-batches of its rows, and a fit's head start from an optax optimiser on those."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax import Array

from probjax.fit.joint import Joint
from probjax.fit.units import row_counts
from probjax.modeling.analysis import target_of
from probjax.modeling.columns import with_values
from probjax.modeling.discrete import discrete_names
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.optimize.function import Point, lower
from probjax.optimize.minibatch import begin, descend
from probjax.runtime.errors import ModelError, require_count

if TYPE_CHECKING:
    from optax import GradientTransformation

_MOST_EPOCHS = 20
_FIRST_RATE = 0.05  # Adam's, by default. It falls as one over the root of the steps.
_DECAY_STEPS = 100

Batch = Mapping[int, Array | np.ndarray]  # Some rows of each column, by its place among the data.


class RowBatches(NamedTuple):
    """A model's `columns` of so many `rows`, and its target for the first `size` of them."""

    part: Target
    columns: dict[int, np.ndarray]
    rows: int
    size: int


def row_batches(structure: Structure, whole: Target, batch_size: int) -> RowBatches:
    """Trace the model on one batch. Raises `ModelError` if it is then not like the `whole`."""
    if discrete := discrete_names(structure.target):
        raise ModelError(f"batch_size= cannot be used with the discrete unknown {discrete[0]!r}.")
    rows = max((count or 0 for count in row_counts(whole).values()), default=0)
    size = min(batch_size, rows)
    by_row = {
        number: column
        for number, column in enumerate(structure.columns)
        if structure.is_traced and structure.axes.has_rows(column)
    }
    columns = {number: column.array for number, column in by_row.items()}
    cut = {column.path: column.holding(column.array[:size]) for column in by_row.values()}
    model = replace(structure.model, data=with_values(structure.model.data, cut))
    is_batched = {len(array) for array in columns.values()} == {rows}
    part = target_of(model) if is_batched else whole
    if not is_batched or part.layout != whole.layout or set(row_counts(part).values()) != {size}:
        raise ModelError(
            "batch_size= needs a model that works, in jax.numpy, on any choice of its data's rows, "
            "with one log likelihood a row and the same parameters. Leave it out for this model."
        )
    return RowBatches(part, columns, rows, size)


def on_batch(part: Target, batch: Batch) -> Target:
    """The target of a `RowBatches`, with other rows."""
    bound = [batch.get(i, leaf) for i, leaf in enumerate(part.program.bound)]
    return part.with_program(part.program.with_bound(bound))


def run_batches(
    structure: Structure,
    objective: Joint,
    best: Point,
    optimizer: "GradientTransformation | None",
    batch_size: int,
    seed: int,
) -> np.ndarray:
    """The best point after each pass, until a pass gains less than 1 for each parameter."""
    import optax

    batches = row_batches(structure, objective.target, require_count(batch_size, "batch_size"))

    def loss(x: Array, batch: Batch) -> Array:
        target = on_batch(batches.part, batch)
        run = target.evaluate(x)
        log_prior = target.log_prior(run, objective.loss.with_priors, ())
        return -sum(run.log_likelihoods.values()) - log_prior / batches.rows

    if optimizer is None:
        optimizer = optax.adam(lambda step: _FIRST_RATE / (1 + step / _DECAY_STEPS) ** 0.5)
    first = begin(best.x, optimizer)
    epochs = descend(
        loss, first, batches.columns, optimizer=optimizer, batch_size=batches.size, seed=seed
    )
    for epoch in itertools.islice(epochs, _MOST_EPOCHS):
        point = objective.at(np.asarray(epoch.params, float))
        gain = best.value - point.value
        best = lower(best, point)
        if gain < len(point.x):
            break
    return best.x
