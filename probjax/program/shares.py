"""Recognise a sum that turns its own terms into shares, as the denominator of a softmax does."""

from probjax.program.flow import Flow, Slot, Step
from probjax.program.indexing import COPYING

_SUMMED_INPUT = {"reduce_sum": 0, "scatter-add": 2}


def normalises(flow: Flow, step: Step) -> bool:
    """Whether a step sums exponentials, or sums values that are then divided by that sum."""
    if step.name not in _SUMMED_INPUT:
        return False
    terms = _original(flow, step.inputs[_SUMMED_INPUT[step.name]])
    if terms in flow.makers and flow.makers[terms].name == "exp":
        return True
    divisions = (other.inputs for other in flow.steps if other.name == "div")
    return any(
        _original(flow, above) == terms and _original(flow, below) == step.outputs[0]
        for above, below in divisions
    )


def _original(flow: Flow, slot: Slot) -> Slot:
    """The value whose entries a slot only copies."""
    while slot in flow.makers and flow.makers[slot].name in COPYING:
        slot = flow.makers[slot].inputs[0]
    return slot
