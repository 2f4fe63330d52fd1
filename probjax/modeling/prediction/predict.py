"""Rerun a model at its fitted values, on its own rows or on new ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions import Normal
from probjax.modeling.data import Data
from probjax.modeling.discrete import discrete_names
from probjax.modeling.encoded import Encoded
from probjax.modeling.identity import Fitted, Origin, origin_with_model
from probjax.modeling.prediction.at_bounds import warn_of_rounded_draws
from probjax.modeling.prediction.batches import run_draws, warn_of_failures
from probjax.modeling.prediction.changes import Changes, line_up
from probjax.modeling.prediction.effects import (
    Source,
    by_label,
    for_new_rows,
    ignored_measurements,
    ignored_predictors,
    matched_sites,
    tied_terms,
)
from probjax.modeling.prediction.encoding import encode
from probjax.modeling.prediction.faults import CannotReplay, Unpredictable
from probjax.modeling.prediction.filling import gaps_that_remain, ignored_covariates
from probjax.modeling.prediction.given import read
from probjax.modeling.prediction.plan import run_everything
from probjax.modeling.prediction.planner import make_plan
from probjax.modeling.prediction.processes import moved_processes
from probjax.modeling.prediction.replay import (
    Arrays,
    Draw,
    Report,
    Scenario,
    Traced,
    drawn_slots,
    trace_draw,
)
from probjax.modeling.prediction.requirements import (
    check_unseen_labels,
    require_followed_responses,
    require_no_gaps,
)
from probjax.modeling.prediction.retrace import Retraced
from probjax.modeling.prediction.settings import with_settings
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.core import Program
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError, ModelError, ShapeError, require_count
from probjax.runtime.problems import warn

DRAWS_OF_A_FIT = 1000


def predict(
    result: Fitted, table: Any, draws: int | None, seed: int, data: Data
) -> dict[str, np.ndarray]:
    """Each observed term, redrawn, and each derived quantity."""
    return rerun(result, Draw.value, None, table, data, draws, seed, redraw=True)


def replicate(
    result: Fitted,
    report: Report = Draw.value,
    names: Sequence[str] | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """Replicates of the fitted rows, to compare with the data.

    A term that imputes is a covariate to later ones, so they get its values and fitted gaps.
    """
    terms = origin_with_model(result).structure().slots.observations
    held = [name for name, term in terms.items() if term.imputes]
    return rerun(result, report, names, draws=draws, seed=seed, redraw=True, held=held)


def expectation(draw: Draw, name: str) -> Array:
    """A report of an observed term's mean."""
    distribution = draw.distribution(name)
    mean = distribution.mean  # type: ignore[attr-defined]
    if type(distribution) is Normal:  # A fit may put its scale at exactly 0.
        mean = jnp.where(distribution.scale == 0, distribution.loc, mean)
    return jnp.broadcast_to(mean, draw.shape(name))


def rerun(
    result: Fitted,
    report: Report,
    names: Sequence[str] | None,
    table: Any = None,
    data: Data | None = None,
    draws: int | None = None,
    seed: int = 0,
    *,
    redraw: bool = False,
    held: Collection[str] = (),
    effects: Mapping[str, Source] | None = None,
) -> dict[str, Any]:
    """What `report` gives for each of some statements, as arrays of shape (draw, ...).

    Args:
        result: A posterior or a fit.
        report: Picks from one run of the model.
        names: Of the statements. None is every observed term, and every derived quantity that can
            be had.
        table: New rows.
        data: New values, by keyword.
        draws: By default one for each that is stored; for a fit, 1,000 if anything is drawn.
        seed: Of whatever is drawn.
        redraw: Whether later terms get draws of the responses, rather than the data.
        held: The terms whose data they get even so, as they do any that are given by keyword.
        effects: The parameters that are taken whole from their priors.
    """
    draws = None if draws is None else require_count(draws, "draws")
    job, stored = _prepare(result, report, names, table, data, draws, redraw, effects)
    job = replace(job, held=held)
    for message in ignored_covariates(job.base, job.changes) if names is None else ():
        warn(message)
    fitted, base, changes, names = job.fitted, job.base, job.changes, job.names
    traced = job.trace()
    for name, fault in traced.omitted.items():
        if len(traced.omitted) == len(names):
            raise fault
        if isinstance(fault, Unpredictable):
            warn(f"{name!r} is left out. {fault}")

    if draws is None:  # One draw of an unseen group would add its noise to a fit's means.
        count = len(next(iter(result._pooled().values())))
        draws = DRAWS_OF_A_FIT if count == 1 and (redraw or traced.is_random) else count
    results, failures = run_draws(traced.program, stored, draws, seed)
    warn_of_failures(failures)
    # An estimate that is reported to be on a boundary is there exactly, and not by rounding.
    if all(problem.kind != "boundary" for problem in getattr(result, "problems", ())):
        warn_of_rounded_draws(fitted, stored, results)
    for message in ignored_measurements(base, changes) if redraw else ():
        warn(message)
    found = (name for name in names if name in results)
    return {name: _for_labels_given(base, changes, name, results[name]) for name in found}


def gradients(
    fit: Fitted, report: Report, name: str, table: Any, data: Data, effects: Mapping[str, Source]
) -> dict[str, np.ndarray] | None:
    """Of each number that `report` gives, in each parameter: arrays of shape (number, ...).

    It is None if something is drawn, as for an unseen group or a discrete unknown. The arguments
    are those of `rerun`.
    """
    job, _ = _prepare(fit, report, [name], table, data, 1, False, effects)
    if discrete_names(job.fitted.target):
        return None
    traced = job.trace()
    return None if traced.is_random else call(_pull_back, traced.program, dict(job.example))


def _pull_back(program: Program, stored: dict[str, Array]) -> dict[str, Array]:
    def numbers(stored: dict[str, Array]) -> Array:
        [value] = program(np.zeros(2, np.uint32), stored)[0].values()
        return jnp.ravel(value)

    value, pull = jax.vjp(numbers, stored)
    return jax.lax.map(lambda unit: pull(unit)[0], jnp.eye(len(value), dtype=value.dtype))


def _prepare(
    result: Fitted,
    report: Report,
    names: Sequence[str] | None,
    table: Any,
    data: Data | None,
    draws: int | None,
    redraw: bool,
    effects: Mapping[str, Source] | None,
) -> tuple["_Job", dict[str, np.ndarray]]:
    """The job, with its new data checked; and the stored values to run it on."""
    origin = origin_with_model(result)
    fitted = origin.structure()
    if isinstance(function := fitted.model.function, Encoded) and (table is not None or data):
        table, data = encode(function, table, data or {})
    given = read(fitted, table, data or {})
    base = with_settings(origin, fitted, given) if given else fitted
    changes = line_up(base, given)
    if changes.arrays:
        require_no_gaps(base, changes.arrays, sparing_left_out=not redraw)
        check_unseen_labels(base, changes)

    pooled = result._pooled()
    stored = _stored_values(fitted, pooled, len(next(iter(pooled.values()))), draws)
    optional = [site.name for site in base.having(Role.DERIVED)] if names is None else []
    if names is None:
        names = [site.name for site in base.having(Role.OBSERVED, Role.DERIVED)]
    if not names:
        raise ModelError("The model has nothing to predict: no m.observe, and no m.derive.")
    example = {name: value[0] for name, value in stored.items()}
    job = _Job(
        origin, fitted, base, changes, report, names, optional, example, redraw, effects or {}
    )
    return job, stored


@dataclass(frozen=True)
class _Job:
    """`base` is the `fitted` model with any new settings; `example`, one draw's stored values."""

    origin: Origin
    fitted: Structure
    base: Structure
    changes: Changes
    report: Report
    names: Sequence[str]
    optional: Collection[str]
    example: Arrays
    redraw: bool
    effects: Mapping[str, Source]
    held: Collection[str] = ()

    def trace(self) -> Traced:
        """One draw: by the plan if that can be followed, and otherwise by tracing again."""
        try:
            traced = self._trace(self._planned())
        except CannotReplay as refusal:
            return self._retrace(refusal)
        refusals = [fault for fault in traced.omitted.values() if isinstance(fault, CannotReplay)]
        if not refusals:
            return traced
        try:  # Only derived quantities are lacking, so a failure here is no error.
            again = self._retrace(refusals[0])
        except (DataError, ModelError):
            return traced
        return again if set(again.omitted) < set(traced.omitted) else traced

    def _planned(self) -> Scenario:
        """How to replay the fitted program on the new data."""
        base, changes = self.base, self.changes
        sources = for_new_rows(base, changes.fresh)
        is_as_fitted = base.target.layout.names == self.fitted.target.layout.names
        for site in (site for site in matched_sites(base) if site.name not in sources):
            labels = site.quantity.axis_labels
            is_as_fitted &= not by_label(self.fitted, site.name, site.shape, labels)
            if changes.labels:
                own = base.axes.graph.of(base.slot(site.name))
                shape = tuple(map(changes.sizes.get, own, site.shape))
                labels = tuple(map(changes.labels.get, own, labels))
                sources |= by_label(self.fitted, site.name, shape, labels)  # type: ignore[arg-type]
        sources |= self.effects
        for message in ignored_predictors(base, changes, sources):
            warn(message)
        # Broadcasting hides whether an axis of one entry is that of the rows.
        if not is_as_fitted or any(base.axes.graph.size(axis) == 1 for axis in changes.sizes):
            raise CannotReplay(
                "The model's answer for a new row depends on which other rows come with it. "
                "Compute any mean or scale outside the function, and pass it in."
            )
        moved = moved_processes(self.fitted, base, changes, self.redraw)
        drawn = drawn_slots(base, sources, self.redraw, moved)
        if drawn or changes.columns or changes.sizes:
            return Scenario(make_plan(base, changes, drawn), sources, self.redraw, moved)
        return Scenario(run_everything(base, (), {}), sources, self.redraw)

    def _retrace(self, refusal: CannotReplay) -> Traced:
        """Trace the function on the new data. If its rows depend on each other, raise `refusal`."""
        for fault in tied_terms(self.base, self.changes).values() if self.redraw else ():
            raise fault
        self.origin.require_unchanged()
        try:
            retraced = Retraced(self.fitted, self.base, self.changes, self.redraw)
        except (ShapeError, np.linalg.LinAlgError) as error:  # It cannot take the new rows alone.
            raise refusal from error
        scenario = retraced.scenario(self.effects)
        traced = self._trace(scenario)
        kept = {name: parts for name, parts in traced.read.items() if name not in traced.omitted}
        mixing = retraced.parts_that_mix_rows(set().union(*kept.values()), self.example)
        failed = [name for name, parts in kept.items() if parts & mixing]
        if failed and retraced.is_a_series_of_its_own():
            warn(
                "The model runs a recursion along its rows, so the new rows are a series of their "
                "own, begun afresh, and each depends on which other rows come with it."
            )
            return traced
        is_shared = any(self.base.sites[name].role is not Role.DERIVED for _, name in mixing)
        if is_shared or any(name not in self.optional for name in failed):
            raise refusal
        if failed:
            others = replace(self, names=[name for name in self.names if name not in failed])
            traced = others._trace(scenario)
        return traced._replace(omitted={**traced.omitted, **dict.fromkeys(failed, refusal)})

    def _trace(self, scenario: Scenario) -> Traced:
        if self.redraw:
            require_followed_responses(scenario.plan)
        tied = tied_terms(self.base, self.changes)
        is_retraced = scenario.plan.structure is not self.base
        imputing = gaps_that_remain(self.fitted, self.base, self.changes, is_retraced)
        scenario = replace(
            scenario, held=self._held(), tied=tied, effects=self.effects, imputing=imputing
        )
        return trace_draw(scenario, self.report, self.names, self.optional, self.example)

    def _held(self) -> list[str]:
        """The `held` terms, and those whose values were given by keyword."""
        held = list(self.held)
        for site in self.base.having(Role.OBSERVED) if self.changes.keywords else ():
            columns = {c for c in self.base.columns_behind(self.base.slot(site.name)) if c.shape}
            if columns and columns <= self.changes.keywords:
                held.append(site.name)
        return held


def _stored_values(
    fitted: Structure, pooled: Mapping[str, np.ndarray], count: int, draws: int | None
) -> dict[str, np.ndarray]:
    """The draws of each parameter, thinned evenly; and values fixed by label, as one draw."""
    rows = np.arange(draws) * count // draws if draws and draws < count else slice(None)
    stored = {}
    for site in matched_sites(fitted):
        dtype = fitted.flow.dtypes[fitted.slot(site.name)]
        if site.role is Role.FIXED:
            stored[site.name] = np.asarray(fitted.model.fixed[site.name], dtype)[None]
        elif site.name in pooled:
            stored[site.name] = np.asarray(pooled[site.name][rows], dtype)
    return stored


def _for_labels_given(base: Structure, changes: Changes, name: str, value: Any) -> Any:
    """A derived quantity over groups has those of the new data, in their order."""
    site = base.sites[name]
    if site.role is not Role.DERIVED or not changes.present:
        return value
    for number, axis in enumerate(base.axes.graph.of(base.slot(name))[: len(site.dimensions)]):
        places = changes.present.get(axis)
        if places is not None and not np.array_equal(places, np.arange(value.shape[number + 1])):
            value = value.take(places, axis=number + 1)
    return value
