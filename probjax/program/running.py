"""Run a flow's steps on demand: as they are, with some values replaced, or at other sizes."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probjax.program.flow import CUSTOM_CALLS, Body, Flow, Shape, Slot, Step
from probjax.program.host import in_numpy
from probjax.runtime.devices import current_place, host_place, running_on
from probjax.runtime.scanning import scan_in_blocks

Rule = Callable[[Step, list[Any]], Sequence[Any]]
ShapeOf = Callable[[Slot], Shape]


class Run:
    """The values of a flow's slots, each worked out when it is first needed.

    Args:
        flow: The steps.
        values: Those known from the start. They hide the steps that would write them.
        rule: Gives a step's outputs from its inputs' values.
        deferred: Functions that give further values, and that hide steps likewise.
    """

    def __init__(
        self,
        flow: Flow,
        values: Mapping[Slot, Any],
        rule: Rule,
        deferred: Mapping[Slot, Callable[[], Any]] | None = None,
    ) -> None:
        self._makers = flow.makers
        self._values = dict(values)
        self._rule = rule
        self._deferred = deferred or {}

    def __getitem__(self, goal: Slot) -> Any:
        values = self._values
        pending = [goal]  # A stack, since an unrolled loop is deeper than Python may recurse.
        while pending:
            slot = pending[-1]
            if slot in values:
                pending.pop()
            elif slot in self._deferred:
                values[slot] = self._deferred[slot]()
            elif missing := [s for s in self._makers[slot].inputs if s not in values]:
                pending.extend(reversed(missing))
            else:
                step = self._makers[slot]
                results = self._rule(step, [values[s] for s in step.inputs])
                for output, result in zip(step.outputs, results, strict=True):
                    values.setdefault(output, result)
        return values[goal]

    def read(self, slots: Any) -> Any:
        """A pytree of slots, with their values in their places."""
        return jax.tree.map(self.__getitem__, slots)


def bind(step: Step, inputs: Sequence[Any], changes: Mapping[str, Any] | None = None) -> list[Any]:
    """Apply a step in JAX, with any custom derivative. `changes` override its parameters."""
    params = step.primitive.get_bind_params({**step.params, **(changes or {})})
    result = step.primitive.bind(*inputs, **params)
    return result if step.primitive.multiple_results else [result]


def apply(
    flow: Flow, step: Step, inputs: Sequence[Any], shape_of: ShapeOf | None = None
) -> list[Any]:
    """Apply a step: at once if its inputs are known, and otherwise as part of the current trace.

    With `shape_of`, slots have those shapes. Only axes that the step keeps may have changed.
    """
    slots = [*step.inputs, *step.outputs]
    if shape_of is not None and all(shape_of(slot) == flow.shapes[slot] for slot in slots):
        shape_of = None
    if any(isinstance(x, jax.core.Tracer) for x in inputs):
        return _apply_in_jax(flow, step, inputs, shape_of)
    if step.name in CUSTOM_CALLS:
        return _run_body(flow, step.bodies[0], inputs, shape_of)
    dtypes = [flow.dtypes[slot] for slot in step.outputs]
    if not all(isinstance(flow.dtypes[slot], np.dtype) for slot in slots):  # Random keys.
        with jax.ensure_compile_time_eval():
            return _apply_in_jax(flow, step, inputs, shape_of)
    arrays = [np.asarray(x) for x in inputs]
    changes = _new_sizes(flow, step, shape_of) if shape_of else {}
    results = in_numpy(step.name, {**step.params, **changes}, arrays)
    if results is None:
        with jax.core.eval_context(), _on_the_host():
            results = _apply_in_jax(flow, step, arrays, shape_of)
    with np.errstate(all="ignore"):
        return [np.asarray(x).astype(t, copy=False) for x, t in zip(results, dtypes, strict=True)]


def scanned(flow: Flow, outer: Iterable[Slot], inner: Iterable[Slot]) -> list[bool]:
    """Which of a scan's inputs, or outputs, have an entry for each turn."""
    return [len(flow.shapes[a]) > len(flow.shapes[b]) for a, b in zip(outer, inner, strict=True)]


def carries_of(flow: Flow, scan: Step) -> slice:
    """Which of a scan's inputs it carries. Constants come before them, and sequences after.

    Its outputs are the carries' last values, and then the stacked results.
    """
    [body] = scan.bodies
    end = scanned(flow, scan.inputs, body.inputs).count(False)
    return slice(end - scanned(flow, scan.outputs, body.outputs).count(False), end)


@contextlib.contextmanager
def _on_the_host() -> Iterator[None]:
    """For a step from NumPy arrays to NumPy arrays, whose sums a GPU would add in any order."""
    place = current_place()
    with running_on(place if place.is_cpu else host_place()), jax.transfer_guard("allow"):
        yield


def _apply_in_jax(
    flow: Flow, step: Step, inputs: Sequence[Any], shape_of: ShapeOf | None
) -> list[Any]:
    if shape_of is None:
        return bind(step, inputs)
    if step.name == "searchsorted":  # Its operation is built for the traced shapes.
        places = jnp.searchsorted(inputs[0], inputs[1], step.operation.side)
        return [places.astype(flow.dtypes[step.outputs[0]])]
    if not step.bodies:
        return bind(step, inputs, _new_sizes(flow, step, shape_of))

    def function(body: Body) -> Callable[..., list[Any]]:
        return lambda *arguments: _run_body(flow, body, arguments, shape_of)

    if step.name == "scan":
        return apply_scan(flow, step, inputs, shape_of)
    if step.name == "while":
        return _while(step, function(step.bodies[0]), function(step.bodies[1]), inputs)
    if step.name == "cond":
        return lax.switch(inputs[0], list(map(function, step.bodies)), *inputs[1:])
    return function(step.bodies[0])(*inputs)


def _run_body(flow: Flow, body: Body, inputs: Sequence[Any], shape_of: ShapeOf | None) -> list[Any]:
    values = flow.literals | dict(zip(body.inputs, inputs, strict=True))
    return Run(flow, values, lambda step, x: apply(flow, step, x, shape_of)).read(body.outputs)


def apply_scan(
    flow: Flow,
    step: Step,
    inputs: Sequence[Any],
    shape_of: ShapeOf | None = None,
    block: int | None = None,
) -> list[Any]:
    """Trace a scan again, at other sizes or a `block` of turns at a time."""
    carries = carries_of(flow, step)
    constants = inputs[: carries.start]
    first = list(inputs[carries])
    sequences = list(inputs[carries.stop :])

    def turn(carry: list[Any], entries: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _run_body(flow, step.bodies[0], [*constants, *carry, *entries], shape_of)
        return results[: len(first)], results[len(first) :]

    length = len(sequences[0]) if sequences else step.params["length"]
    reverse = step.params["reverse"]
    last, stacked = scan_in_blocks(turn, first, sequences, length, reverse, block or length)
    return [*last, *stacked]


def _while(
    step: Step, test: Callable[..., Any], body: Callable[..., Any], inputs: Sequence[Any]
) -> list[Any]:
    tested = step.params["cond_nconsts"]
    whole = tested + step.params["body_nconsts"]
    return lax.while_loop(
        lambda carry: test(*inputs[:tested], *carry)[0],
        lambda carry: body(*inputs[tested:whole], *carry),
        list(inputs[whole:]),
    )


def _new_sizes(flow: Flow, step: Step, shape_of: ShapeOf) -> dict[str, Shape]:
    """The parameters in which a primitive spells out the sizes of axes."""
    if step.name in ("broadcast_in_dim", "iota"):
        return {"shape": shape_of(step.outputs[0])}
    if step.name == "reshape":
        return {"new_sizes": shape_of(step.outputs[0])}
    if step.name not in ("slice", "dynamic_slice", "gather"):
        return {}
    key = "limit_indices" if step.name == "slice" else "slice_sizes"
    picked: Shape = ()
    if step.name == "gather":
        numbers = step.params["dimension_numbers"]
        picked = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    before = flow.shapes[step.inputs[0]]
    now = shape_of(step.inputs[0])
    sizes = (
        now[axis] if size == before[axis] and axis not in picked else size
        for axis, size in enumerate(step.params[key])
    )
    return {key: tuple(sizes)}
