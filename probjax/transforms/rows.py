"""What merging and reducing share: which terms repay them, and their rows' weights."""

import jax
import numpy as np

from probjax.modeling.target import Target

SHRINKAGE = 0.5  # A rewrite must leave no more than this share of a term's work.
# Below this, a whole run's gradients take no longer than the rewrite would.
_LEAST_WORK = 30_000


def large_terms(target: Target) -> list[str]:
    """The observed terms, with rows and known responses, that take much work."""
    program = target.program
    flow, slots = program.flow, program.outputs

    def work(name: str) -> int:
        steps = flow.arithmetic(flow.upstream([slots.log_likelihoods[name]]) & program.varying)
        return sum(flow.size(slot) for step in steps for slot in step.inputs)

    if program.work < _LEAST_WORK:
        return []
    return [
        name
        for name, term in slots.observations.items()
        if program.shape(term.value)
        and program.varying.isdisjoint(jax.tree.leaves(term.data))
        and work(name) >= _LEAST_WORK
    ]


def row_weights(target: Target, name: str) -> np.ndarray | None:
    """How many times each row, or entry, counts; None if a weight is negative or not finite."""
    term = target.program.outputs.observations[name]
    where, weights = target.program.evaluate((term.where, term.weights))
    ndim = max(1, np.ndim(where), np.ndim(weights))
    counts = np.ones(target.program.shape(term.value)[:ndim]).T  # So that leading axes line up.
    if weights is not None:
        counts = counts * weights.T
    if where is not None:
        counts = np.where(where.T != 0, counts, 0.0)
    return counts.T if np.all((counts >= 0) & np.isfinite(counts)) else None
