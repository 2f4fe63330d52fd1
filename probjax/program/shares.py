"""Recognise a sum that turns its own terms into shares, as the denominator of a softmax does."""

from probjax.program.flow import CUSTOM_CALLS, Flow, Step
from probjax.program.indexing import original

_SUMMED_INPUT = {"reduce_sum": 0, "scatter-add": 2}


def normalises(flow: Flow, step: Step) -> bool:
    """Whether a step sums exponentials, or sums values that are then divided by that sum."""
    if step.name in CUSTOM_CALLS:  # As `jax.nn.softmax` is.
        return any(normalises(flow, inner) for inner in step.bodies[0].steps)
    if step.name not in _SUMMED_INPUT:
        return False
    terms = original(flow, step.inputs[_SUMMED_INPUT[step.name]])
    divisions = [[original(flow, s) for s in d.inputs] for d in flow.steps if d.name == "div"]
    if terms in flow.makers and flow.makers[terms].name == "exp":
        return all(above != step.outputs[0] for above, _ in divisions)  # Or it is part of a mean.
    return [terms, step.outputs[0]] in divisions
