"""Pair off the slots of two traces of one function, made with data of different sizes."""

from collections import defaultdict
from collections.abc import Collection, Hashable

from probjax.program.flow import Flow, Slot

_LEFT_OUT_FOR_ONE_ROW = ("broadcast_in_dim", "reshape", "slice")  # They then change nothing.


def matching_slots(one: Flow, other: Flow) -> dict[Slot, Slot]:
    """For slots of `one`, those of `other` that the same steps make from the same inputs.

    Sizes enter literals and steps' parameters, so neither is compared. Slots that differ only in
    those, as `x[0]` and `x[1]` do, are paired in order.
    """
    return _match(one, other, _LEFT_OUT_FOR_ONE_ROW) | _match(one, other, ())


def _match(one: Flow, other: Flow, ignored: Collection[str]) -> dict[Slot, Slot]:
    numbers: dict[Hashable, int] = {}
    ours = _by_derivation(one, numbers, ignored)
    theirs = _by_derivation(other, numbers, ignored)
    return {
        slot: match
        for number, slots in ours.items()
        if len(slots) == len(theirs[number])
        for slot, match in zip(slots, theirs[number], strict=True)
    }


def _by_derivation(
    flow: Flow, numbers: dict[Hashable, int], ignored: Collection[str]
) -> dict[int, list[Slot]]:
    """The steps' outputs, by value numbering. `numbers` gains each derivation that is new."""
    own: dict[Slot, int | None] = {}
    for place, slot in enumerate(flow.inputs):
        own[slot] = numbers.setdefault(place, len(numbers))
    found = defaultdict(list)
    for step in flow.steps:
        inputs = tuple(map(own.get, step.inputs))
        if step.name in ignored:
            own[step.outputs[0]] = inputs[0]
            continue
        for place, slot in enumerate(step.outputs):
            own[slot] = number = numbers.setdefault((step.name, place, inputs), len(numbers))
            found[number].append(slot)
    return found
