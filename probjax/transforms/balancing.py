"""Replace `effect[codes]` by a broadcast where the design is balanced and sorted.

A gather's gradient is a scatter, which adds one entry at a time. A broadcast's is a plain sum.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.target import Evaluation, Target
from probjax.program.core import Program
from probjax.program.flow import Step
from probjax.program.running import Run
from probjax.transforms.rewriting import Blocks, Rerun, rewrite

_LEAST_ROWS = 2000


def broadcast_balanced(target: Target) -> Target:
    """The same density, without its long gathers of each level in turn, equally often."""
    program = target.program
    needed = program.flow.upstream(program.outputs.log_likelihoods.values()) & program.varying
    gathers = (s for s in program.flow.steps if s.name == "gather" and s.outputs[0] in needed)
    runs = {step: run for step in gathers if (run := _run_length(program, step))}
    if not runs:
        return target

    def broadcast(step: Step, run: Run) -> Array:
        levels, shape = run[step.inputs[0]], program.shape(step.outputs[0])
        rounds = shape[0] // (len(levels) * runs[step])
        grid = (rounds, len(levels), runs[step], *shape[1:])
        return jnp.broadcast_to(levels[:, None], grid).reshape(shape)

    def evaluate(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Evaluation:
        replaced = {step.outputs[0]: functools.partial(broadcast, step) for step in runs}
        return rerun.evaluation(rerun.at(blocks, replaced), program.outputs.observations)

    return rewrite(target, evaluate, ())


def _run_length(program: Program, step: Step) -> int | None:
    """The k for which the codes are k of each level in turn, perhaps several times over."""
    levels, codes = step.inputs
    shape = program.shape(codes)
    if codes in program.varying or len(shape) != 2 or shape[0] < _LEAST_ROWS:
        return None
    trailing = program.shape(levels)[1:]
    takes_rows = (tuple(range(1, 1 + len(trailing))), (0,), (0,), (), ()), (1, *trailing)
    if (tuple(step.params["dimension_numbers"]), tuple(step.params["slice_sizes"])) != takes_rows:
        return None
    index, count = program.evaluate(codes)[:, 0], program.shape(levels)[0]
    run = int(np.argmax(index != 0))
    if not run or len(index) % (count * run):
        return None
    return run if np.array_equal(index, np.arange(len(index)) // run % count) else None
