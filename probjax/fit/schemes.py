"""The bootstrap's ways to vary a model's data: by weights on its rows, or by simulation."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.gaps import without_gaps
from probjax.fit.objective import Objective
from probjax.fit.reporting import by_name
from probjax.fit.units import Units
from probjax.modeling.left_out import evaluation, terms_to_spare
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
    structure: Structure,
    unread: Sequence[str],
    sums: Plan,
    objective: Objective,
    x: np.ndarray,
    rng: np.random.Generator,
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
    for name in imputed:
        _require_gaps_unmodelled(structure, name)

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
        return evaluation(structure, blocks, replaced, terms_to_spare(structure))

    example = {name: value[0] for name, value in draw(1).items()}
    program = trace(evaluate, example, _zero_blocks(target), of=target.program)
    replica = without_gaps(with_data(target.with_program(program), example), structure, unread)
    if sums.summed:  # They are planned again, since responses might decide a switch.
        replica = sum_out(replica, plan_sums(replica, sums.priors, switch=False))
    return Scheme(
        replica.program.with_bound([]), draw, sum(value.size for value in example.values())
    )


def _require_gaps_unmodelled(structure: Structure, name: str) -> None:
    """Refuse a term that observes which entries are missing: its replicas would contradict them."""
    columns = structure.columns_behind(structure.slot(name))
    tests = [
        step.outputs[0]
        for step in structure.flow.steps
        if step.name in ("ne", "eq", "is_finite") and len(set(step.inputs)) == 1  # As in x != x.
        if not columns.isdisjoint(structure.columns_behind(step.inputs[0]))
    ]
    from_mask = structure.flow.downstream(tests)
    gaps = _by_column(structure.gaps(name))
    masks = [mask for mask in (*gaps, gaps.any(0), gaps.all(0)) if mask.any()]
    for other, term in structure.slots.observations.items():
        if other == name or not structure.is_known(term.value):
            continue
        values = _by_column(structure.evaluate(term.value))
        pairs = ((value, own) for value in values for mask in masks for own in (mask, ~mask))
        if term.value in from_mask or any(np.array_equal(*pair) for pair in pairs):
            raise ModelError(
                f"{other!r} records where {name!r} is missing, but every replica keeps the data's "
                "gaps, so its errors would be too small. Use the fit's own, or pj.sample."
            )


def _by_column(array: np.ndarray) -> np.ndarray:
    array = np.atleast_1d(array)
    return array.reshape(len(array), -1).T


def _zero_blocks(target: Target) -> Data:
    return target.layout.split(np.zeros(target.layout.size))
