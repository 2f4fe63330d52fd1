"""Draw the unknowns that were summed out, given the rest, by going back through the buckets."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.layout import Quantity, named_draws
from probjax.modeling.prediction.batches import run_draws
from probjax.modeling.prediction.drawing import key_of
from probjax.modeling.target import Target
from probjax.program.core import Program
from probjax.program.flow import Slot
from probjax.program.running import Run, bind
from probjax.transforms.at_draws import known_at, trace_draw
from probjax.transforms.rewriting import block_slots
from probjax.transforms.summing.plan import Plan
from probjax.transforms.summing.tables import Known, eliminate, tabulate

Values = Mapping[str, np.ndarray]  # Each of shape (draw, ...).


class Recovery:
    """A model's own `target`, and the `plan` by which its discrete unknowns were summed out."""

    def __init__(self, target: Target, plan: Plan) -> None:
        self.target = target
        self.plan = plan
        self._programs: dict[tuple[tuple[str, ...], bool], Program] = {}

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """The summed unknowns, and the derived quantities that read them."""
        slots = self.target.program.outputs.values
        tainted = self.target.program.flow.downstream(slots[name] for name in self.plan.summed)
        return tuple(q for q in self.target.layout.quantities if slots[q.name] in tainted)

    def draw(
        self, values: Values, names: Sequence[str], draws: int, seed: int, modal: bool = False
    ) -> dict[str, np.ndarray]:
        """Any of the model's quantities, of shape (draw, ...).

        Args:
            values: Of the parameters that are not summed. If there are fewer than `draws`, they
                are used in turn.
            names: Of the quantities.
            draws: How many.
            seed: The same seed gives the same draws.
            modal: Whether to take the most probable joint value in place of a draw.
        """
        key = (tuple(names), modal)
        if key not in self._programs:
            self._programs[key] = self._trace(*key)
        given = given_values(self.target, self.plan, values)
        return run_draws(self._programs[key], given, draws, seed)[0]

    def draw_rows(
        self, given: Sequence[Quantity], rows: np.ndarray, wanted: Sequence[Quantity], seed: int
    ) -> np.ndarray:
        """The same for flat draws: from `rows` of the `given` scalars, to rows of the `wanted`."""
        names = [quantity.name for quantity in wanted]
        drawn = self.draw(named_draws(given, rows), names, len(rows), seed)
        return np.hstack([drawn[name].reshape(len(rows), -1) for name in names], dtype=float)

    def _trace(self, names: Sequence[str], modal: bool) -> Program:
        target, plan = self.target, self.plan

        def quantities(known: Known, words: Array) -> dict[str, Array]:
            blocks = summed_blocks(target, plan, known, None if modal else words)
            run = Run(target.program.flow, {**known, **blocks}, bind)
            return {name: run[target.program.outputs.values[name]] for name in names}

        return trace_at_values(target, plan, quantities)


def given_values(target: Target, plan: Plan, values: Values) -> dict[str, np.ndarray]:
    """The parameters that are not summed, in the types that the program has for them."""
    slots, dtypes = target.program.outputs.values, target.program.flow.dtypes
    names = (name for name in target.layout.names if name not in plan.summed)
    return {name: np.asarray(values[name], dtypes[slots[name]]) for name in names}


def trace_at_values(
    target: Target, plan: Plan, function: Callable[[Known, Array], Mapping[str, Array]]
) -> Program:
    """What `run_draws` takes: a function of two random words, and one draw's `given_values`."""
    program, blocks = target.program, block_slots(target)
    dtypes = program.flow.dtypes

    def at_values(
        bound: list[Array], words: Array, values: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        known = known_at(program.with_bound(bound), values)
        known |= {blocks[name]: values[name].astype(dtypes[blocks[name]]) for name in plan.coupled}
        return function(known, words)

    zeros = {q.name: np.zeros(q.shape) for q in target.layout.parameters}
    example = given_values(target, plan, zeros)
    return trace_draw(at_values, program.bound, example, program)


def summed_blocks(
    target: Target, plan: Plan, known: Known, words: Array | None
) -> dict[Slot, Array]:
    """A joint draw of the summed unknowns; or with no random `words`, their joint mode."""
    totals = eliminate(plan, tabulate(target, plan, known), maximise=words is None).totals
    offsets: dict[str, Array] = {}
    for name, _, links in reversed(plan.buckets):
        logs = totals[name]
        for other, entries in links.items():
            chosen = offsets[other][entries].reshape(*[1] * (logs.ndim - 1), -1)
            logs = jnp.take_along_axis(logs, chosen, axis=1, mode="clip")[:, 0]
        if words is None:
            offsets[name] = jnp.argmax(logs, axis=0)
        else:
            offsets[name] = pick(logs, jax.random.uniform(key_of(words, name), logs.shape[1:]))
    slots = block_slots(target)
    lows = {name: plan.ranges[name].low for name in offsets}
    return {slots[name]: lows[name] + x.reshape(lows[name].shape) for name, x in offsets.items()}


def pick(logs: Array, uniform: Array) -> Array:
    """An index along the first axis, with chances in proportion to exp(logs), by inversion."""
    running = jnp.cumsum(jnp.exp(logs - logs.max(axis=0)), axis=0)
    is_possible = logs > -jnp.inf  # Rounding in the running sum must not choose any other.
    return jnp.argmax(is_possible & (running >= uniform * running[-1]), axis=0)
