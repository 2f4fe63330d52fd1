"""The log density of each prior at each draw, for power-scaling (Kallioinen and others 2024)."""

import numpy as np

from probjax.modeling.identity import structure_of
from probjax.modeling.target import Target
from probjax.results.per_draw import Traced, parameter_draws, per_draw, run_at
from probjax.results.record import PosteriorRecord
from probjax.runtime.errors import ModelError


def log_priors(post: PosteriorRecord) -> dict[str, np.ndarray]:
    """Each prior term on the natural scale, with no Jacobian, of shape (chain, draw, ...)."""
    target = structure_of(post).target
    if not target.layout.prior_of:
        raise ModelError("Every prior is flat, so there is no log prior. Leave log_prior= out.")
    values = parameter_draws(target.layout, post._pooled())
    found = per_draw(_log_priors, target, target, values)(values)
    leading = post.stats["steps"].shape
    names = dict(target.layout.prior_of)
    return {name: found[name].reshape(leading + found[name].shape[1:]) for name in names}


def _log_priors(target: Target, values: Traced) -> Traced:
    slots = target.program.outputs
    run = run_at(target, values)
    # The program has a field's density in terms of its block, which no value determines.
    return {
        name: run.read(slots.priors[name].distribution).log_prob(values[name])
        if name in values
        else run[slot]
        for name, slot in slots.log_priors.items()
    }
