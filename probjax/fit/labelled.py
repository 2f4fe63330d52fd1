"""A start for a mixture that is written with labels: the fit at labels that sort the responses.

From a start far from the data, one component tends to take them all, which is a local maximum.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.joint import Joint, Loss
from probjax.fit.objective import Objective
from probjax.fit.starts import descended_start
from probjax.modeling.layout import Layout
from probjax.modeling.target import Target
from probjax.optimize.function import Point
from probjax.transforms.summing.plan import Plan, plan_sums
from probjax.transforms.summing.summed import sum_out
from probjax.transforms.summing.terms import LIKELIHOOD, rows_of_entries

_ENTRIES_A_LABEL = 5  # With fewer, an unknown is more likely a count than a label.


class _LabelledLoss(Loss):
    """The loss with some discrete unknowns held, as a function of the `free` parameters."""

    def __init__(
        self, target: Target, priors: bool, free: Layout, labels: Mapping[str, np.ndarray]
    ) -> None:
        super().__init__(target, priors)
        self.free = free
        self.labels = dict(labels)

    def __call__(self, x: Array) -> Array:
        held = {name: jnp.asarray(labels) for name, labels in self.labels.items()}
        return -self.target.log_density(self.free.split(x) | held, self.with_priors, ())


def labelled_start(written: Target, sums: Plan, objective: Objective, first: Point) -> Point | None:
    """None if the model has no labels, or if the data rule these ones out."""
    found = {name: _sorted_labels(written, sums, name) for name in sums.summed}
    labels = {name: x for name, x in found.items() if x is not None}
    if not labels or not isinstance(objective, Joint):
        return None
    plan = plan_sums(written, sums.priors, held=labels)
    if set(plan.coupled) != labels.keys():
        return None
    loss = _LabelledLoss(sum_out(written, plan), objective.priors, objective.layout, labels)
    return descended_start(objective, loss, first)


def _sorted_labels(target: Target, sums: Plan, name: str) -> np.ndarray | None:
    """Equal shares of the unknown's entries for each value, by the mean of their responses."""
    program, values = target.program, sums.ranges[name]
    size = values.low.size
    if size < _ENTRIES_A_LABEL * values.width or np.ptp(values.high - values.low):
        return None
    for term, (slot, owners) in sums.readings.items():
        observation = program.outputs.observations.get(term.name)
        if term.field != LIKELIHOOD or observation is None or name not in owners:
            continue
        if observation.value in program.varying:
            continue
        rows, is_read = rows_of_entries(target, term, slot), owners[name] >= 0
        responses = np.nan_to_num(program.evaluate(observation.value).astype(float))
        by_row = responses.reshape(rows[-1] + 1, -1).mean(axis=1)
        counts, totals = (
            np.bincount(owners[name][is_read], x, size) for x in (None, by_row[rows[is_read]])
        )
        ranks = np.argsort(np.argsort(totals / np.maximum(counts, 1), kind="stable"))
        return values.low + (ranks * values.width // size).reshape(values.low.shape)
    return None
