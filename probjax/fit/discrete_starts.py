"""Further starts for a fit that sums discrete unknowns out: fits with those unknowns held fixed.

From a start far from the data, one component of a mixture tends to take all the rows. And a change
point, a model indicator or a choice of priors gives a local maximum for each of its values.
"""

from collections.abc import Iterator, Mapping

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
from probjax.transforms.summing.starts import MOST_CASES, prior_switches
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


def discrete_starts(
    written: Target, sums: Plan, objective: Objective, first: Point
) -> Iterator[Point]:
    """A start for each trial of the unknowns' values, unless the data rule that trial out."""
    trials = {name: found for name in sums.summed if (found := _trials(written, sums, name))}
    if not trials or not isinstance(objective, Joint):
        return
    plan = plan_sums(written, sums.priors, held=trials)
    if set(plan.coupled) != trials.keys():
        return
    held = sum_out(written, plan)
    count = max(map(len, trials.values()))
    for number in range(count):
        # A later unknown runs a step ahead, as a second change point must.
        labels = {
            name: own[(number + ahead) % len(own)]
            for ahead, (name, own) in enumerate(trials.items())
        }
        loss = _LabelledLoss(held, objective.priors, objective.layout, labels)
        if (start := descended_start(objective, loss, first)) is not None:
            yield start


def _trials(target: Target, sums: Plan, name: str) -> list[np.ndarray]:
    """The values to hold an unknown at: several of a scalar, or one sorted set of labels."""
    values = sums.ranges[name]
    if values.low.size == 1 or name in prior_switches(target, sums):
        shares = (np.arange(MOST_CASES) + 0.5) / MOST_CASES
        offsets = np.unique(np.floor(shares * values.width))
        return [np.minimum(values.low + offset, values.high) for offset in offsets]
    labels = _sorted_labels(target, sums, name)
    return [] if labels is None else [labels]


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
