"""Rerun a model at fitted values, on its own rows or on new ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.groups import Groups
from probjax.modeling.model import Model
from probjax.modeling.newdata import NewData, after_fitted, altered, line_up, refuse_lookalikes
from probjax.modeling.simulation import (
    Arrays,
    Program,
    Report,
    draw_parameter,
    response_shape,
    run_draws,
    stage_draw,
)
from probjax.modeling.statements import Recorder, Unknown, labels_of
from probjax.modeling.tracing import Data
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_some, require_count
from probjax.runtime.flow import Flow, Slot
from probjax.runtime.problems import warn
from probjax.runtime.staging import Staged


class Fitted(Protocol):
    """A `Posterior` or a `Fit`."""

    @property
    def model(self) -> Model | None: ...

    def _pooled(self) -> dict[str, np.ndarray]:
        """The stored values, each of shape (draw, ...). A fit has one draw."""


class _Resized(ShapeError):
    """New data give a parameter another shape, and it has no labels to match by."""


def predict(
    result: Fitted, table: Any, draws: int | None, seed: int, data: Data
) -> dict[str, np.ndarray]:
    """Each observed term, redrawn, and each derived quantity."""

    def report(m: Recorder, words: Array) -> dict[str, Any]:
        return {name: value for name, value in m.values.items() if name not in m.unknowns}

    return rerun(result, report, table, data, draws, seed, redraw=True)


def expectations(m: Recorder, words: Array) -> dict[str, Any]:
    """A report of each observed term's mean, and of the derived quantities."""
    means = {
        name: jnp.broadcast_to(term.distribution.mean, response_shape(term))  # type: ignore[attr-defined]
        for name, term in m.observations.items()
    }
    return means | {name: m.values[name] for name in m.derived}


def model_of(result: Any) -> Model:
    """The model behind a result."""
    if not hasattr(result, "_pooled"):
        raise TypeError(f"Expected a Posterior or a Fit, not {type(result).__name__}.")
    if result.model is None:
        raise ModelError("This needs the result's model. Read it with pj.load(path, model).")
    return result.model


def rerun(
    result: Fitted,
    report: Report,
    table: Any = None,
    data: Data | None = None,
    draws: int | None = None,
    seed: int = 0,
    *,
    redraw: bool = False,
) -> dict[str, Any]:
    """What `report` picks from each run of the model, as arrays of shape (draw, ...).

    By default there is a run for each stored draw. A fit has 1,000 if anything is drawn.
    A derived quantity is left out if it needs a response that is absent, or a value not kept.
    """
    model, stored = model_of(result), result._pooled()
    count = len(next(iter(stored.values())))
    draws = None if draws is None else require_count(draws, "draws")
    fitted = declarations(model)
    unknowns = fitted.unknowns | fitted.pinned
    given = {name: stored[name] for name in fitted.unknowns if name in stored}
    if draws and draws < count:
        given = {name: x[np.arange(draws) * count // draws] for name, x in given.items()}
    dropped = [name for name in fitted.unknowns if name not in stored]
    given |= {name: np.ones((1, *unknowns[name].shape)) for name in dropped}
    # Values fixed label by label are matched as fitted ones are.
    fixed = dict(model.fixed)
    for name, unknown in fitted.pinned.items():
        if unknown.over is not None and np.shape(fixed[name]) == unknown.shape:
            given[name] = np.asarray(fixed.pop(name))[None]
    one = {name: x[0] for name, x in given.items()}

    def stage(data: Data, report: Report = report, *, probing: bool = False) -> Program:
        def choose(unknown: Unknown, given: Arrays, words: Array) -> Array:
            if unknown.name not in given:
                raise ModelError(f"With the new data, {unknown.name!r} is a new parameter.")
            return _match(unknown, given[unknown.name], fitted, None if probing else words)

        rebound = replace(model, data=data, fixed=fixed)
        return stage_draw(rebound, one, choose, report, redraw=redraw and not probing)

    new = line_up(model.data, table, data or {})
    try:
        program = stage(new.data)
    except (TypeError, ValueError) as error:
        for name, key in new.short.items():
            raise DataError(
                f"{key!r} has new labels, but {name!r} has a value for the fitted groups only. "
                f"Give {name!r} too, with a value for each new row."
            ) from error
        raise
    flow, m = Flow(program.staged), program.declared
    slots = dict(zip(sorted(one), flow.free[1:], strict=True))
    lacking = {name: _downstream(flow, [slots[name]]) for name in dropped}
    lacking |= {name: _influence(flow, stage, new, name) for name in new.absent}
    names = _available(flow, m, lacking, new)
    if new.rows:
        _check_codes_are_used(flow, stage, model.data, new)
        _check_rows_stand_alone(program, flow, stage, one, model.data, new)
    if draws is None:  # One draw of an unseen group would add its noise to a fit's means.
        drawn = _downstream(flow, flow.free[:1]) & set(jax.tree.leaves(flow.outputs.results))
        draws = 1000 if count == 1 and (redraw or drawn) else count
    results = run_draws(program, given, names, draws, seed)
    for name in m.derived.keys() & results.keys():
        places = new.present.get(labels_of(m.derived[name]) or ())
        if places is not None and places != list(range(results[name].shape[1])):
            results[name] = results[name][:, places]
    return results


def declarations(model: Model) -> Recorder:
    """A traced run, from which to read the model's names, shapes and labels."""
    return sketch(model, lambda m, words: {}).declared


def sketch(model: Model, report: Report) -> Program:
    """A trace in which each parameter is a value of its own that means nothing."""

    def choose(unknown: Unknown, given: Arrays, words: Array) -> Array:
        return jax.lax.broadcast(jnp.sum(words, dtype=float), unknown.shape)

    return stage_draw(model, {}, choose, report, redraw=False)


def _match(unknown: Unknown, value: Array, fitted: Recorder, words: Array | None) -> Array:
    """A fitted value in the unknown's own order. Without `words`, unseen labels get a stand-in."""
    name = unknown.name
    known, labels = labels_of((fitted.unknowns | fitted.pinned)[name].over), labels_of(unknown.over)
    value, unseen = jnp.asarray(value, float), []
    if known is not None and labels is not None and known != labels:
        place = {label: i for i, label in enumerate(known)}
        unseen = [label for label in labels if label not in place]
        refuse_lookalikes(name, unseen, known)
        value = value[np.array([place.get(label, 0) for label in labels])]
    if value.shape != unknown.shape:
        raise _Resized(
            f"{name!r} was fitted with shape {value.shape}, but the new data give it shape "
            f"{unknown.shape}. Check the new data's shapes. If it has a value a group, declare it "
            "with over=, so that it can be matched by label."
        )
    if not unseen or words is None:
        return value
    reason = None
    if unknown.prior.distribution is None:
        reason = "is flat"
    elif unknown.prior.support.event_ndim == len(unknown.shape):
        reason = "ties all the groups together"
    elif any(name in owners for owners in fitted.prior_of.values()):
        reason = "comes partly from m.add"
    if reason:
        raise DataError(
            f"{name!r} was not fitted for {list_some(map(repr, unseen))}, and cannot be drawn, as "
            f"its prior {reason}. Give each group a prior of its own, or leave those rows out."
        )
    is_new = np.array([label not in place for label in labels or ()])
    is_new = is_new.reshape(-1, *[1] * (value.ndim - 1))
    return jnp.where(is_new, draw_parameter(unknown, words), value)


def _downstream(flow: Flow, slots: list[Slot]) -> set[Slot]:
    return {slot for slot, marks in flow.sources(dict.fromkeys(slots, "")).items() if marks}


def inputs_from(
    flow: Flow, stage: Callable[[Data], Program], data: Data, name: str
) -> list[Slot] | None:
    """The inputs of a trace that come from an argument; None if its very operations do.

    NumPy calls in the model hide that from the trace, so look at what changes with the argument.
    """
    try:
        with np.errstate(all="ignore"):
            other = Flow(stage({**data, name: altered(data[name])}).staged)
    except Exception:  # The model cannot even be run on other values.
        return None
    if [step.inputs for step in flow.steps] != [step.inputs for step in other.steps]:
        return None
    made = {*flow.free, *(slot for step in flow.steps for slot in step.outputs)}
    inputs = [slot for slot in flow.sources({}) if slot not in made]
    pairs = zip(inputs, flow.evaluate(inputs), other.evaluate(inputs), strict=True)
    return [slot for slot, a, b in pairs if not np.array_equal(a, b, equal_nan=True)]


def _influence(flow: Flow, stage: Callable[..., Program], new: NewData, name: str) -> set[Slot]:
    inputs = inputs_from(flow, stage, new.data, name)
    return set(flow.sources({})) if inputs is None else _downstream(flow, inputs)


def _available(flow: Flow, m: Recorder, lacking: Mapping[str, set[Slot]], new: NewData) -> Any:
    """The results that can be had without the `lacking` values, which must include every term."""
    results = flow.outputs.results
    names = [name for name in m.names if name in results]
    for lack, slots in lacking.items():
        spoilt = {n for n in results if not slots.isdisjoint(jax.tree.leaves(results[n]))}
        names = [name for name in names if name not in spoilt]
        needed = bool(spoilt - m.derived.keys()) or not names
        if lack in new.absent and (needed or slots.isdisjoint(jax.tree.leaves(flow.outputs.terms))):
            raise DataError(
                f"The new data have no {lack!r}, which the model needs for each row. "
                f"Add it as a column of the table, or give {lack}= by keyword."
            )
        if needed:
            raise ModelError(f"This needs the draws of {lack!r}. Sample again with it in keep=.")
    if not names:
        raise ModelError("The model has nothing to predict: no m.observe, and no m.derive.")
    return names


def _check_codes_are_used(flow: Flow, stage: Any, fitted: Data, new: NewData) -> None:
    """With one row a group, in order, a model works without `.codes`; on other rows it does not."""
    for name in new.rows:
        before, now = fitted[name], new.data[name]
        if isinstance(now, Groups) and _in_order(before) and not _in_order(now):
            users = jax.tree.leaves((flow.outputs.terms, flow.outputs.results))
            if _influence(flow, stage, new, name).isdisjoint(users):
                raise ModelError(
                    f"The model never uses {name}.codes, so it cannot tell which group a new row "
                    f"is in. Index each parameter over {name!r} with it."
                )


def _in_order(groups: Groups) -> bool:
    return np.array_equal(groups.codes, np.arange(len(groups)))


def _check_rows_stand_alone(
    program: Program, flow: Flow, stage: Any, one: Arrays, fitted: Data, new: NewData
) -> None:
    """New rows should get the same distributions alone as they do after the fitted rows.

    They do not if the model standardises a column, or numbers groups from the rows at hand.
    """
    summarises = any(
        step.name.startswith(("reduce_", "sort")) and flow.varying.isdisjoint(step.inputs)
        for step in flow.steps
    )
    if program.traced and not summarises:
        return

    def distributions(data: Data) -> list[np.ndarray]:
        staged = stage(data, _distributions, probing=True).staged
        return jax.tree.leaves(call(_results, staged, np.zeros(2, np.uint32), one))

    try:
        pairs = zip(distributions(new.data), distributions(after_fitted(fitted, new)), strict=True)
        if all(np.allclose(a, _last(b, a.shape), 1e-5, 1e-10) for a, b in pairs):
            return
    except _Resized:
        if program.traced:
            return
    except ValueError:  # The two cannot be joined, as when a group's covariate is changed.
        return
    message = (
        "The model's answer for a new row depends on which other rows come with it: the function "
        "takes a mean, a scale or group numbers from the rows at hand. Compute those outside it "
        "and pass them in, and declare parameters by group with over=."
    )
    if not program.traced:
        raise ModelError(message)
    warn(message)


def _distributions(m: Recorder, words: Array) -> dict[str, Any]:
    return {name: jax.tree.leaves(term.distribution) for name, term in m.observations.items()}


def _results(staged: Staged, words: Array, given: Arrays) -> Any:
    return staged(words, given).results


def _last(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array[tuple(slice(-size, None) for size in shape)]
