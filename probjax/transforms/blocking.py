"""Run a model's long scans in blocks, so that ten times the rows take ten times as long."""

import functools

from jax import Array

from probjax.modeling.target import Evaluation, Target
from probjax.program.flow import Flow, Step
from probjax.program.running import Run, apply_scan
from probjax.runtime.devices import current_place
from probjax.transforms.rewriting import Blocks, Rerun, rewrite

# That a block's turns work out, any of which the gradient may have to store.
_NUMBERS_A_BLOCK = 2**16
_LEAST_TURNS = 16  # Larger turns than these dwarf the cost of dispatching them.


def block_scans(target: Target) -> Target:
    """The same density, from loops that XLA can compile whole. It does that only for a CPU."""
    if not current_place().is_cpu:
        return target
    program, flow = target.program, target.program.flow
    scans = (s for s in flow.steps if s.name == "scan" and not program.varying.isdisjoint(s.inputs))
    turns = {step: _NUMBERS_A_BLOCK // max(_numbers_a_turn(flow, step), 1) for step in scans}
    long = [step for step in turns if _LEAST_TURNS <= turns[step] < step.params["length"]]
    if not long:
        return target

    def evaluate(rerun: Rerun, _: tuple[()], blocks: Blocks) -> Evaluation:
        @functools.cache
        def results(step: Step, run: Run) -> list[Array]:
            return apply_scan(flow, step, run.read(step.inputs), block=turns[step])

        def result(step: Step, place: int, run: Run) -> Array:
            return results(step, run)[place]

        replaced = {
            slot: functools.partial(result, step, place)
            for step in long
            for place, slot in enumerate(step.outputs)
        }
        return rerun.evaluation(rerun.at(blocks, replaced), program.outputs.observations)

    return rewrite(target, evaluate, ())


def _numbers_a_turn(flow: Flow, step: Step) -> int:
    inner = [each for body in step.bodies for each in body.steps]
    own = sum(flow.size(slot) for each in inner for slot in each.outputs)
    return own + sum(_numbers_a_turn(flow, each) for each in inner)
