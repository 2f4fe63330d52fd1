"""The bootstrap's ways to vary a model's data: by weights on its rows, or by simulation."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.objective import Objective
from probjax.fit.reporting import by_name
from probjax.fit.units import Units
from probjax.modeling.left_out import evaluation
from probjax.modeling.prediction.simulation import simulate
from probjax.modeling.structure import Structure
from probjax.modeling.target import Evaluation, Target
from probjax.program.core import Program, trace
from probjax.runtime.errors import ModelError
from probjax.transforms.summing.plan import Plan, plan_sums
from probjax.transforms.summing.summed import sum_out

Data = dict[str, np.ndarray]  # By the name of a term.
_Traced = dict[str, Array]


class Scheme(NamedTuple):
    """A way to vary the data, with one program for every replica."""

    program: Program
    """Takes one replica's data and the parameters' blocks, and gives an `Evaluation`."""
    draw: Callable[[int], Data]
    """The data of so many replicas, along a first axis."""
    size: int
    """The numbers in one replica's data."""


def with_data(template: Target, data: Mapping[str, np.ndarray | Array]) -> Target:
    """One replica's target, from a template that has a scheme's program."""
    program = template.program
    return template.with_program(program.with_bound([*program.bound, *jax.tree.leaves(data)]))


def reweighting(target: Target, units: Units, rng: np.random.Generator) -> Scheme:
    """Resampled units, as weights on the rows' log likelihoods."""

    def evaluate(target: Target, weights: _Traced, blocks: _Traced) -> Evaluation:
        run = target.evaluate(blocks)
        terms = run.log_likelihoods
        weighted = {name: w * jnp.where(w > 0, terms[name], 0.0) for name, w in weights.items()}
        return run._replace(log_likelihoods=weighted)

    def draw(count: int) -> Data:
        weights = resample(units, count, rng)
        return {name: weights[:, codes] for name, codes in units.codes.items()}

    ones = {name: np.ones(len(codes)) for name, codes in units.codes.items()}
    program = trace(evaluate, target, ones, _zero_blocks(target), bound=1, of=target.program)
    return Scheme(program, draw, sum(map(len, ones.values())))


def resample(units: Units, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each of `count` replicas, how many times each unit is drawn, over its frequency."""
    weights = np.zeros((count, len(units.frequency)))
    for stratum in np.unique(units.stratum):
        members = np.flatnonzero((units.stratum == stratum) & (units.frequency > 0))
        frequency = units.frequency[members]
        size = len(members)
        if np.all(frequency == 1):  # Counting draws is several times faster than a multinomial.
            drawn = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
            weights[:, members] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(-1, size)
        elif np.all(frequency == np.round(frequency)):
            total = int(frequency.sum())
            weights[:, members] = rng.multinomial(total, frequency / total, count) / frequency
        else:
            raise ModelError("Resampling takes weights= as frequencies, so they must be whole.")
    return weights


def simulating(
    structure: Structure, sums: Plan, objective: Objective, x: np.ndarray, rng: np.random.Generator
) -> Scheme:
    """New responses from the fitted model, with new integrated effects and discrete unknowns."""
    target = structure.target
    layout = target.layout
    for name in layout.likelihoods:
        term = target.program.outputs.observations.get(name)
        if term is None or term.has_censoring or term.weights is not None:
            raise ModelError(
                f"{name!r} cannot be simulated: it is weighted, censored or a plain log density. "
                'Use kind="rows".'
            )
    values = by_name(objective.target.layout.quantities, objective.report(x))
    priors = target.program.outputs.priors
    redrawn = [name for name in objective.integrated if priors[name].distribution is not None]
    for name in (name for name in redrawn if priors[name].lacks):
        raise ModelError(
            f"{name!r} cannot be simulated: without {priors[name].lacks}pj.Normal(...), its prior "
            "is partly flat. Give its process that argument."
        )
    params = {name: values[name] for name in objective.target.layout.names if name not in redrawn}

    imputed = list(structure.imputed.values())

    def draw(count: int) -> Data:
        simulated = simulate(structure, count, params, int(rng.integers(2**63)))
        responses = {name: simulated[name] for name in layout.likelihoods}
        # A replica is missing the same entries as the data are.
        return responses | {
            name: np.where(structure.gaps(name), np.nan, responses[name]) for name in imputed
        }

    def evaluate(responses: _Traced, blocks: _Traced) -> Evaluation:
        returned = structure.slots.inspection.responses
        replaced = {
            slot: value.astype(structure.flow.dtypes[slot])
            for name, value in responses.items()
            for slot in (structure.slot(name), returned[name])
            if not (name in imputed and slot == returned[name])
        }
        return evaluation(structure, blocks, replaced)

    example = {name: value[0] for name, value in draw(1).items()}
    program = trace(evaluate, example, _zero_blocks(target), of=target.program)
    if sums.summed:
        program = _summed(target.with_program(program), sums, example)
    return Scheme(program, draw, sum(value.size for value in example.values()))


def _summed(template: Target, sums: Plan, example: Data) -> Program:
    """A scheme's program, with the sums that the fit did. Responses might decide a switch."""
    written = with_data(template, example)
    summed = sum_out(written, plan_sums(written, sums.priors, switch=False))
    return summed.program.with_bound([])


def _zero_blocks(target: Target) -> Data:
    return target.layout.split(np.zeros(target.layout.size))
