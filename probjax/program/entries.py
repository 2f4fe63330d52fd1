"""Which entries of one array each entry of a program's other values is computed from.

The entries are numbered, and the numbers are followed through the steps in NumPy. A step that
only moves entries moves their numbers. For any other, its `Alignment` says along which axes they
stay apart. Only the least and the greatest number are kept, which tells none, one and several.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from probjax.program.alignment import SCATTERS, align
from probjax.program.core import Program
from probjax.program.flow import CUSTOM_CALLS, Body, Flow, Shape, Slot, Step
from probjax.program.host import in_numpy
from probjax.program.running import Run, apply, bind, carries_of

NONE, SEVERAL = -1, -2

# A span has a first axis of two: the greatest number plus 1, and this less the least number. Both
# are 0 where there is no number, so that the span of a union is a maximum.
_TOP = 2**31 - 1
Span = np.ndarray
_Lookup = Callable[[Slot], np.ndarray | None]

_REARRANGING = (
    *("broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice", "split", "squeeze"),
    *("stack", "tile", "transpose", "unstack"),
)
# For steps that move entries as other inputs direct: which inputs those are.
_DIRECTIONS = {
    "gather": slice(1, None),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    "select_n": slice(0, 1),
    **dict.fromkeys(SCATTERS, slice(1, 2)),
}


def numbered(shape: Shape) -> np.ndarray:
    """The numbers of an array's entries, in C order."""
    return np.arange(int(np.prod(shape))).reshape(shape)


def sources_of_entries(
    program: Program, numbers: Mapping[Slot, np.ndarray], slots: Sequence[Slot]
) -> dict[Slot, np.ndarray]:
    """For each entry of some slots, the one number that it reads; or `NONE`, or `SEVERAL`.

    Args:
        program: The steps, and the data that direct them.
        numbers: For each entry of some other slots, a number from 0, `NONE` or `SEVERAL`. They
            hide whatever is upstream of them.
        slots: Those that are asked about.
    """
    flow = program.flow
    data = Run(flow, program.known, functools.partial(apply, flow))

    def value_of(slot: Slot) -> np.ndarray | None:
        return None if slot in program.varying else np.asarray(data[slot])

    spans = {slot: _as_span(x) for slot, x in numbers.items()}
    needed = flow.upstream(slots)
    steps = [step for step in flow.steps if not needed.isdisjoint(step.outputs)]
    _follow(flow, steps, spans, value_of, in_call=False)
    return {s: _as_numbers(spans.get(s, _blank(flow.shapes[s]))) for s in slots}


def _as_span(numbers: np.ndarray) -> Span:
    ends = np.stack([numbers + 1, _TOP - numbers])
    return np.where(numbers >= 0, ends, _TOP * (numbers == SEVERAL)).astype(np.int32)


def _as_numbers(span: Span) -> np.ndarray:
    greatest, least = span[0] - 1, _TOP - span[1]
    return np.where(greatest < 0, NONE, np.where(greatest == least, least, SEVERAL))


def _blank(shape: Shape) -> Span:
    return np.broadcast_to(np.int32(0), (2, *shape))


def _whole(span: Span) -> Span:
    """The span of all the entries together."""
    return span.max(axis=tuple(range(1, span.ndim)), initial=0)


def _spread(span: Span, shape: Shape) -> Span:
    """The span of some last axes, for an array with more in front."""
    padded = span.reshape(2, *[1] * (len(shape) + 1 - span.ndim), *span.shape[1:])
    return np.broadcast_to(padded, (2, *shape))


def _follow(
    flow: Flow, steps: Sequence[Step], spans: dict[Slot, Span], value_of: _Lookup, in_call: bool
) -> None:
    """Add to `spans` those of every output that reads a number."""
    for step in steps:
        if all(slot not in spans for slot in step.inputs):
            continue
        inputs = [spans.get(slot) for slot in step.inputs]
        if step.bodies:
            outputs = _through_bodies(flow, step, inputs, in_call)
        else:
            outputs = _moved(flow, step, inputs, value_of) or _aligned(flow, step, inputs)
        for slot, span in zip(step.outputs, outputs, strict=True):
            spans.setdefault(slot, span)


def _filled(flow: Flow, slots: Sequence[Slot], spans: Sequence[Span | None]) -> list[Span]:
    pairs = zip(slots, spans, strict=True)
    return [_blank(flow.shapes[slot]) if span is None else span for slot, span in pairs]


def _moved(
    flow: Flow, step: Step, inputs: Sequence[Span | None], value_of: _Lookup
) -> list[Span] | None:
    """The step applied to the spans themselves; None unless only data decide where entries go."""
    if step.name not in _REARRANGING and step.name not in _DIRECTIONS:
        return None
    places = range(len(inputs))[_DIRECTIONS.get(step.name, slice(0))]
    directions = {place: x for place in places if (x := value_of(step.inputs[place])) is not None}
    if len(directions) < len(places):
        return None
    spans = _filled(flow, step.inputs, inputs)

    def move(end: int) -> Sequence[np.ndarray]:
        arrays = [directions.get(place, span[end]) for place, span in enumerate(spans)]
        changes = {"fill_value": 0} if step.name == "gather" else {}
        if (moved := in_numpy(step.name, {**step.params, **changes}, arrays)) is not None:
            return moved
        with jax.core.eval_context():
            if step.name in SCATTERS:
                operand, indices, updates = arrays
                numbers = step.params["dimension_numbers"]
                return [np.asarray(jax.lax.scatter_max(operand, indices, updates, numbers))]
            return bind(step, arrays, changes)

    return [np.stack(ends).astype(np.int32) for ends in zip(move(0), move(1), strict=True)]


def _aligned(flow: Flow, step: Step, inputs: Sequence[Span | None]) -> list[Span]:
    """Each output reads all of each input, but along the axes that the step keeps."""
    shapes = [flow.shapes[slot] for slot in (*step.inputs, *step.outputs)]
    alignment = align(step.name, step.params, shapes, len(inputs))
    groups = [dict(group) for group in alignment.kept] if alignment else []

    def passed(span: Span, source: int, output: int) -> Span:
        pairs = sorted((g[output], g[source]) for g in groups if source in g and output in g)
        kept = [1 + axis for _, axis in pairs]
        crossed = [axis for axis in range(1, span.ndim) if axis not in kept]
        if crossed:
            span = span.max(axis=tuple(crossed), keepdims=True, initial=0)
        places = {axis for axis, _ in pairs}
        thin = [size if axis in places else 1 for axis, size in enumerate(shapes[output])]
        return _spread(span.transpose(0, *kept, *crossed).reshape(2, *thin), shapes[output])

    marked = [(source, span) for source, span in enumerate(inputs) if span is not None]
    return [
        functools.reduce(np.maximum, (passed(span, source, output) for source, span in marked))
        for output in range(len(inputs), len(shapes))
    ]


def _through_bodies(
    flow: Flow, step: Step, inputs: Sequence[Span | None], in_call: bool
) -> list[Span]:
    def through(body: Body, given: Sequence[Span | None]) -> list[Span]:
        spans = {slot: x for slot, x in zip(body.inputs, given, strict=True) if x is not None}
        _follow(flow, body.steps, spans, lambda _: None, in_call or step.name in CUSTOM_CALLS)
        return _filled(flow, body.outputs, list(map(spans.get, body.outputs)))

    if step.name in CUSTOM_CALLS:
        return through(step.bodies[0], inputs)
    spans = _filled(flow, step.inputs, inputs)
    if step.name == "scan":
        return _through_scan(flow, step, spans, through)
    if step.name == "cond":
        branches = zip(*(through(body, inputs[1:]) for body in step.bodies), strict=True)
        return [_with(functools.reduce(np.maximum, each), spans[0]) for each in branches]
    tested = step.params["cond_nconsts"]
    whole = tested + step.params["body_nconsts"]

    def turn(carry: list[Span]) -> list[Span]:
        [test] = map(_whole, through(step.bodies[0], [*spans[:tested], *carry]))
        carry = through(step.bodies[1], [*spans[tested:whole], *carry])
        # A special function iterates until all its entries have converged, which couples none.
        if in_call and _as_numbers(test) == SEVERAL:
            return carry
        return [_with(span, test) for span in carry]

    return _settled(turn, spans[whole:])


def _through_scan(
    flow: Flow, step: Step, spans: list[Span], through: Callable[[Body, list[Span]], list[Span]]
) -> list[Span]:
    """Every turn is taken to read what any does."""
    [body] = step.bodies
    carries = carries_of(flow, step)
    count = len(spans[carries])
    entries = [span.max(axis=1, initial=0) for span in spans[carries.stop :]]

    def turn(carry: list[Span]) -> list[Span]:
        return through(body, [*spans[: carries.start], *carry, *entries])

    last = _settled(lambda carry: turn(carry)[:count], spans[carries])
    stacked = zip(turn(last)[count:], step.outputs[count:], strict=True)
    return [*last, *(_spread(span, flow.shapes[slot]) for span, slot in stacked)]


def _settled(turn: Callable[[list[Span]], list[Span]], carry: list[Span]) -> list[Span]:
    """What a loop's carries may read after any number of turns."""
    while True:
        wider = list(map(np.maximum, carry, turn(carry)))
        if all(map(np.array_equal, carry, wider)):
            return carry
        carry = wider


def _with(span: Span, scalar: Span) -> Span:
    return np.maximum(span, _spread(scalar, span.shape[1:]))
