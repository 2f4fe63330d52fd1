"""Make one target from another, by tracing its program again with some values replaced."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from probjax.modeling.layout import Layout
from probjax.modeling.target import Evaluation, Target
from probjax.program.core import trace
from probjax.program.flow import Slot
from probjax.program.running import Run, bind

Blocks = Mapping[str, Array]
Arrays = TypeVar("Arrays")


def block_slots(target: Target) -> dict[str, Slot]:
    """Where each parameter's unconstrained block enters the program, in the model's order."""
    slots = {name: slot for slot, name in target.layout.marks(target.program.free_slots).items()}
    return {name: slots[name] for name in target.layout.names}


@dataclass(frozen=True)
class Rerun:
    """A target's program inside a new trace, with its data as that trace has them."""

    target: Target
    known: Mapping[Slot, Any]

    def at(
        self, blocks: Blocks, replaced: Mapping[Slot, Callable[[Run], Array]] | None = None
    ) -> Run:
        """A run at these blocks. Each `replaced` slot gets its value from the rest of that run."""
        replaced = replaced or {}
        slots = block_slots(self.target)
        free = {slots[name]: x for name, x in blocks.items() if slots[name] not in replaced}

        def replacement(slot: Slot) -> Array:
            return replaced[slot](run)

        deferred = {slot: functools.partial(replacement, slot) for slot in replaced}
        run = Run(self.target.program.flow, {**self.known, **free}, bind, deferred)
        return run

    def evaluation(
        self, run: Run, observations: Collection[str] = (), **changes: Mapping[str, Any]
    ) -> Evaluation:
        """What a sampler needs, and some `observations`. `changes` go by field and name."""
        slots = self.target.program.outputs

        def read(field: str) -> dict[str, Any]:
            changed = changes.get(field, {})
            kept = {name: x for name, x in getattr(slots, field).items() if name not in changed}
            return {**run.read(kept), **changed}

        return Evaluation(
            values=read("values"),
            priors=read("priors"),
            observations=run.read({name: slots.observations[name] for name in observations}),
            log_priors=read("log_priors"),
            log_jacobians=read("log_jacobians"),
            log_likelihoods=read("log_likelihoods"),
            inspection=None,  # type: ignore[arg-type]
        )


def rewrite(
    target: Target,
    function: Callable[[Rerun, Arrays, Blocks], Any],
    arrays: Arrays,
    layout: Layout | None = None,
) -> Target:
    """The target whose `Evaluation` this function gives.

    Args:
        target: The one to start from.
        function: Takes that target's program, the `arrays`, and the new target's blocks.
        arrays: A pytree. Its leaves become the last bound arguments, so that other data of the
            same shapes compile nothing.
        layout: The new target's, if it differs.
    """
    program, layout = target.program, layout or target.layout

    def evaluate(bound: list[Array], arrays: Arrays, blocks: Blocks) -> Any:
        known = program.with_bound(bound).known
        return function(Rerun(target, known), arrays, blocks)

    dtype = jax.dtypes.canonicalize_dtype(float)
    blocks = layout.split(np.zeros(layout.size, dtype))
    traced = trace(evaluate, program.bound, arrays, blocks, bound=2, of=program)
    return Target(traced, target.sites, layout)
