"""Pair off the slots of two traces of one function, made with data of different sizes."""

from collections import defaultdict
from collections.abc import Hashable

from probjax.program.flow import Flow, Slot


def matching_slots(one: Flow, other: Flow) -> dict[Slot, Slot]:
    """For slots of `one`, those of `other` that the same steps make from the same inputs.

    Sizes enter literals and steps' parameters, so neither is compared. Slots that differ only in
    those, as `x[0]` and `x[1]` do, are paired in order.
    """
    numbers: dict[Hashable, int] = {}
    ours = _by_derivation(one, numbers)
    theirs = _by_derivation(other, numbers)
    return {
        slot: match
        for number, slots in ours.items()
        if len(slots) == len(theirs[number])
        for slot, match in zip(slots, theirs[number], strict=True)
    }


def _by_derivation(flow: Flow, numbers: dict[Hashable, int]) -> dict[int, list[Slot]]:
    """The steps' outputs, by value numbering. `numbers` gains each derivation that is new."""
    own = {slot: numbers.setdefault(place, len(numbers)) for place, slot in enumerate(flow.inputs)}
    found = defaultdict(list)
    for step in flow.steps:
        inputs = tuple(map(own.get, step.inputs))
        for place, slot in enumerate(step.outputs):
            own[slot] = numbers.setdefault((step.name, place, inputs), len(numbers))
            found[own[slot]].append(slot)
    return found
