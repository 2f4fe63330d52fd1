"""A model refitted to many variants of its data, with one set of compiled code for them all."""

import contextlib
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.joint import Joint, Loss
from probjax.fit.objective import Objective, reported
from probjax.fit.rebuilding import build_objective
from probjax.fit.record import FitRecord
from probjax.fit.reporting import by_name
from probjax.fit.units import Units
from probjax.modeling.left_out import evaluation
from probjax.modeling.prediction.simulation import simulate
from probjax.modeling.structure import Structure
from probjax.modeling.target import Evaluation, Target
from probjax.optimize.curvature import hessian_at
from probjax.optimize.function import precision
from probjax.optimize.search import search
from probjax.program.core import Program, trace
from probjax.runtime.compiling import compiled
from probjax.runtime.devices import core_count
from probjax.runtime.errors import ModelError

_PAGE_NUMBERS = 4_000_000  # The replicas' data that are held at one time.
_BATCH = 25  # The replicas in one compiled call.
_NEWTON_STEPS = 10

Data = dict[str, Any]


class Scheme(NamedTuple):
    """`draw(count)` gives replicas' data, with a first axis. `program(data, blocks)` uses one's."""

    program: Program
    draw: Callable[[int], Data]
    size: int


def reweighting(objective: Objective, units: Units, rng: np.random.Generator) -> Scheme:
    """Resampled units, as weights on the rows' log likelihoods."""

    def evaluate(target: Target, weights: Data, blocks: Data) -> Evaluation:
        run = target.evaluate(blocks)
        terms = run.log_likelihoods
        weighted = {name: w * jnp.where(w > 0, terms[name], 0.0) for name, w in weights.items()}
        return run._replace(log_likelihoods=weighted)

    def draw(count: int) -> Data:
        weights = resample(units, count, rng)
        return {name: weights[:, codes] for name, codes in units.codes.items()}

    ones = {name: np.ones(len(codes)) for name, codes in units.codes.items()}
    program = trace(
        evaluate,
        objective.target,
        ones,
        _blocks(objective.target),
        bound=1,
        of=objective.target.program,
    )
    return Scheme(program, draw, sum(map(len, ones.values())))


def resample(units: Units, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each of `count` replicas, how many times each unit is drawn, over its frequency."""
    weights = np.zeros((count, len(units.frequency)))
    for stratum in np.unique(units.stratum):
        members = np.flatnonzero((units.stratum == stratum) & (units.frequency > 0))
        frequency, size = units.frequency[members], len(members)
        if np.all(frequency == 1):
            drawn = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
            weights[:, members] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(-1, size)
        elif np.all(frequency == np.round(frequency)):
            total = int(frequency.sum())
            weights[:, members] = rng.multinomial(total, frequency / total, count) / frequency
        else:
            raise ModelError("Resampling takes weights= as frequencies, so they must be whole.")
    return weights


def simulating(
    structure: Structure, objective: Objective, x: np.ndarray, rng: np.random.Generator
) -> Scheme:
    """New responses from the fitted model, with new integrated effects."""
    layout, program = objective.target.layout, objective.target.program
    for name in layout.likelihoods:
        term = program.outputs.observations.get(name)
        if term is None or term.censored is not None or term.weights is not None:
            raise ModelError(
                f"{name!r} cannot be simulated: it is weighted, censored or a plain log density. "
                'Use kind="rows".'
            )
    values = by_name(layout.quantities, objective.report(x))
    drawn = [n for n in objective.integrated if program.outputs.priors[n].distribution is not None]
    params = {name: values[name] for name in layout.names if name not in drawn}

    def draw(count: int) -> Data:
        simulated = simulate(structure, count, params, int(rng.integers(2**63)))
        return {name: simulated[name] for name in layout.likelihoods}

    def evaluate(responses: Data, blocks: Data) -> Evaluation:
        returned = structure.slots.inspection.responses
        replaced = {
            slot: value.astype(structure.flow.dtypes[slot])
            for name, value in responses.items()
            for slot in (structure.slot(name), returned[name])
        }
        return evaluation(structure, blocks, replaced)

    example = {name: value[0] for name, value in draw(1).items()}
    program = trace(evaluate, example, _blocks(objective.target), of=program)
    return Scheme(program, draw, sum(value.size for value in example.values()))


def refit(
    fit: FitRecord, objective: Objective, x: np.ndarray, scheme: Scheme, count: int
) -> Iterator[np.ndarray | set[str]]:
    """For each replica, its reported scalars, or the kinds of problem that it failed with.

    Plain Newton steps, compiled, settle nearly every replica of a small and regular model. The
    rest get the whole search and diagnosis.
    """
    template, careful = objective.target.with_program(scheme.program), None
    quick = isinstance(objective, Joint) and not objective.costly and not fit.problems
    root = hessian_at(objective, objective.at(x)).root if quick else None
    page = int(np.clip(_PAGE_NUMBERS // scheme.size, 1, 500))
    for first in range(0, count, page):
        data = scheme.draw(size := min(page, count - first))
        settled, values = np.zeros(size, bool), np.zeros((size, 0))
        if quick and objective.forward:  # type: ignore[attr-defined]
            loss = Loss(template, fit.settings["priors"])
            settled, values = _settle_quickly(loss, data, x, root, min(_BATCH, page))
        for i in range(size):
            if settled[i]:
                yield values[i]
                continue
            target = _with_data(template, {name: array[i] for name, array in data.items()})
            if careful is None:
                careful = build_objective(target, fit.settings, fit._position)
            yield _settle_carefully(careful.rebind(target), x)


def _settle_carefully(replica: Objective, x: np.ndarray) -> np.ndarray | set[str]:
    with contextlib.suppress(ModelError):  # Its effects cannot be integrated out.
        if (start := replica.at(x)).value < math.inf:
            solution = search(replica, replica.head_start(start), x)
            return replica.report(solution.point.x) if solution.converged else solution.kinds
    return {"not_converged"}


def _blocks(target: Target) -> Data:
    return target.layout.split(np.zeros(target.layout.size))


def _with_data(template: Target, data: Data) -> Target:
    program = template.program
    return template.with_program(program.with_bound([*program.bound, *jax.tree.leaves(data)]))


def _settle_quickly(loss: Loss, data: Data, x: np.ndarray, root: Any, batch: int) -> list[Any]:
    size, loss = len(next(iter(data.values()))), jax.device_put(loss)

    def batch_from(first: int) -> Data:
        rows = np.arange(first, first + batch) % size
        return {name: array[rows] for name, array in data.items()}

    settle = compiled(_newton_batch, loss, batch_from(0), x, root)
    with ThreadPoolExecutor(core_count()) as pool:
        results = pool.map(
            lambda first: jax.device_get(settle(loss, batch_from(first), x, root)),
            range(0, size, batch),
        )
        return [np.concatenate(parts)[:size] for parts in zip(*results, strict=True)]


def _newton_batch(template: Loss, batch: Data, start: Array, root: Array) -> tuple[Array, Array]:
    tolerance = max(1e-9, 1e3 * precision())

    def settle(data: Data) -> Any:
        loss = Loss(_with_data(template.target, data), template.priors is None)

        def advance(state: Any) -> Any:
            count, x, first_value, *_ = state
            (value, gradient), push = jax.linearize(jax.value_and_grad(loss), x)
            # In the fit's standard errors, a sound replica's Hessian is near the identity.
            factor = jnp.linalg.cholesky(jax.vmap(lambda v: push(v)[1])(root.T) @ root)
            step = jax.scipy.linalg.cho_solve((factor, True), gradient @ root)
            first_value = jnp.where(count == 0, value, first_value)
            sound = (jnp.diag(factor).min() > 0.03) & (value <= first_value + 1e-6)
            return count + 1, x - root @ step, first_value, step @ (gradient @ root), sound

        _, x, _, decrement, sound = jax.lax.while_loop(
            lambda state: (state[0] < _NEWTON_STEPS) & (state[3] > tolerance),
            advance,
            (0, start, 0.0, jnp.inf, False),
        )
        return sound & (decrement <= tolerance), reported(loss.target, x)

    return jax.lax.map(settle, batch)
