"""Compute each process's design once, where the model would compute it for every gradient."""

import functools
from collections.abc import Mapping

import numpy as np
from jax import Array

from probjax.modeling.target import Evaluation, Target
from probjax.processes.base import Index
from probjax.program.flow import Slot
from probjax.program.running import Run
from probjax.transforms.rewriting import Blocks, Rerun, rewrite


def fold_designs(target: Target) -> Target:
    """The same density, with the designs as data, and no look-up where rows are in order."""
    program = target.program
    slots = program.outputs
    designs: dict[Slot, np.ndarray] = {}
    in_order: dict[Slot, str] = {}
    for name, reading in slots.inspection.processes.items():
        if reading.design in program.varying:
            continue
        design = program.evaluate(reading.design)
        entries = np.arange(program.shape(slots.values.get(name, reading.output))[-1])
        if name in slots.values and reading.copy is None and np.array_equal(design, entries):
            in_order[reading.output] = name
        else:
            designs[reading.design] = design
    if not designs and not in_order:
        return target

    def evaluate(rerun: Rerun, designs: Mapping[Slot, Index], blocks: Blocks) -> Evaluation:
        def value(name: str, run: Run) -> Array:
            return run[slots.values[name]]

        replaced = {slot: functools.partial(value, name) for slot, name in in_order.items()}
        run = Rerun(target, {**rerun.known, **designs}).at(blocks, replaced)
        return rerun.evaluation(run, slots.observations)

    return rewrite(target, evaluate, designs)
