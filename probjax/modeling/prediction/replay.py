"""Trace one draw of a model under a plan, as a function of its seed and the stored values.

The seed is two random 32-bit `words`, from which each statement makes a key of its own.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.base import Distribution
from probjax.modeling.imputing import missing_name
from probjax.modeling.labels import Labels
from probjax.modeling.prediction.drawing import draw_from, draw_parameter, key_of, off_the_boundary
from probjax.modeling.prediction.effects import Source
from probjax.modeling.prediction.faults import NoResponse, NotKept, Unpredictable
from probjax.modeling.prediction.filling import may_be_any, may_split_a_value, with_fitted_entries
from probjax.modeling.prediction.plan import Plan, run_everything
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.modeling.terms import Observation, Prior, TermData, sum_by_row
from probjax.processes.base import Points
from probjax.program.core import Program, trace
from probjax.program.flow import Shape, Slot
from probjax.program.running import Run
from probjax.runtime.devices import full_precision
from probjax.runtime.errors import ModelError

Arrays = Mapping[str, Any]
Report = Callable[["Draw", str], Any]  # What is wanted of a draw for the statement of this name.


@dataclass(frozen=True)
class Scenario:
    """All that a draw needs but its random words and the stored values.

    Attributes:
        sources: The parameters that do not simply have their stored values.
        redraw: Whether later terms get a draw of each response, rather than the data.
        moved: The processes that are read at other points, with any labels of those.
        held: The terms whose data later terms get even so, wherever they are not missing.
        tied: The terms that cannot be drawn.
        effects: Those of the `sources` whose fitted values are set aside, in summaries too.
        imputing: The terms whose missing entries are filled here, and not by the model's program,
            with the gaps for which there are fitted draws.
    """

    plan: Plan
    sources: Mapping[str, Source]
    redraw: bool
    moved: Mapping[str, Labels | None] = field(default_factory=dict)
    held: Collection[str] = ()
    tied: Mapping[str, Exception] = field(default_factory=dict)
    effects: Collection[str] = ()
    imputing: Mapping[str, np.ndarray | None] = field(default_factory=dict)


def drawn_slots(
    structure: Structure, sources: Collection[str], redraw: bool, moved: Collection[str]
) -> list[Slot]:
    """The slots in which a `Draw` puts values of its own."""
    responses = structure.slots.inspection.responses.values() if redraw else ()
    outputs = (structure.slots.inspection.processes[name].output for name in moved)
    return [*map(structure.slot, sources), *responses, *outputs]


class Draw:
    """The values of a model's statements, each worked out when a report asks for it.

    Attributes:
        read: The parts that have been asked for, as (method, statement) pairs.
        undefined: For each term that has been drawn, whether its distribution has a NaN.
    """

    def __init__(
        self, scenario: Scenario, words: Array, stored: Arrays, given: Arrays | None = None
    ) -> None:
        self._given = given or {}
        self._scenario = scenario
        self._structure = structure = scenario.plan.structure
        self._words = words
        self._stored = stored
        self._responses: dict[str, Array] = {}
        self.read: set[tuple[str, str]] = set()
        self.undefined: dict[str, Array] = {}
        self.is_random = False
        self._first = self  # The draw that this one is `given` from, which is told what is random.
        names = structure.target.layout.names
        fitted = {structure.slot(name): functools.partial(self._fitted, name) for name in names}
        drawn = {structure.slot(n): functools.partial(self._parameter, n) for n in scenario.sources}
        for name, slot in structure.slots.inspection.responses.items():
            if scenario.redraw or name in scenario.imputing:
                drawn[slot] = functools.partial(self._passed_on, name)
        for name in scenario.moved:
            output = structure.slots.inspection.processes[name].output
            drawn[output] = functools.partial(self._process, name)
        fitted |= {
            structure.slot(n): functools.partial(self._set_aside, n) for n in scenario.effects
        }
        self._run = scenario.plan.run(fitted, drawn)
        self._as_fitted = (
            run_everything(structure, (), {}).run(fitted, {}) if scenario.effects else None
        )

    def given(self, name: str, value: Array) -> "Draw":
        """The same draw, with this value for one of the scenario's `sources`."""
        other = Draw(self._scenario, self._words, self._stored, {**self._given, name: value})
        other.read, other._first = self.read, self._first
        return other

    def prior(self, name: str) -> Prior:
        """That of a parameter."""
        self.read.add(("arguments", name))
        return self._prior(self._run, name)

    def value(self, name: str) -> Array:
        """A parameter, a derived quantity, an added log density, or a new draw of a term."""
        if self._structure.sites[name].role is not Role.OBSERVED:
            self.read.add(("value", name))
            return self._run[self._structure.slot(name)]
        if name not in self._responses:
            self._responses[name] = self.replicates(name, ())
        return self._responses[name]

    def replicates(self, name: str, copies: Shape) -> Array:
        """Draws of every row of a term, uncensored, and those that `where` leaves out included."""
        distribution = self.distribution(name)
        gaps = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(distribution)]
        self.undefined[name] = jnp.any(jnp.array(gaps, bool))
        return draw_from(distribution, (*copies, *self.shape(name)), self._words, name)

    def shape(self, name: str) -> Shape:
        return self._scenario.plan.shape(self._structure.slot(name))

    def distribution(self, name: str) -> Distribution:
        """That of an observed term."""
        if name in self._scenario.tied:
            raise self._scenario.tied[name]
        return self._distribution(name)

    def data(self, name: str) -> TermData:
        """A term's value, `where`, `weights` and censoring."""
        self.read.add(("data", name))
        return self._run.read(self._structure.slots.observations[name].data)

    def weights(self, name: str) -> Array | None:
        """A term's `weights` alone, which new rows may have without a response."""
        self.read.add(("weights", name))
        return self._run.read(self._structure.slots.observations[name].weights)

    def log_likelihood(self, name: str) -> Array:
        """A likelihood term's weighted log density, row by row."""
        slot = self._structure.slots.log_likelihoods[name]
        if self._structure.sites[name].role is not Role.OBSERVED:
            return sum_by_row(self.value(name))
        if self._structure.slots.observations[name].imputes:
            term = Observation(name, self._distribution(name), *self.data(name))
            if may_split_a_value(term.known, term.distribution):
                return term.log_likelihood_of_known()
        if slot not in self._scenario.plan.changed:
            self.read |= {("arguments", name), ("data", name)}
            return self._run[slot]
        return Observation(name, self._distribution(name), *self.data(name)).log_likelihood()

    def arguments(self, name: str) -> list[Array]:
        """The arrays in a term's distribution, or in a parameter's prior."""
        slots = self._structure.slots
        return jax.tree.leaves(
            self._run.read((slots.observations | slots.priors)[name].distribution)
        )

    def is_in_support(self, name: str) -> Array:
        """Whether a parameter's value is."""
        return jnp.all(
            self._run.read(self._structure.prior(name).support).contains(self.value(name))
        )

    def process_at(self, at: Points, copy: np.ndarray | Array | None) -> Array:
        """The process that these points name, in each one's copy, given its fitted value."""
        name, structure = at.name, self._structure
        process = self._run.read(structure.slots.inspection.processes[name].process)
        value = jnp.asarray(self._run[structure.slot(name)])
        key = jax.random.split(key_of(self._words, name))[1]  # Its own key draws any new copies.
        extension = process._extend(structure.placings[name].domain, value, at, key)
        self._first.is_random |= extension.is_random
        return process._read(extension.value, extension.design, copy)

    def _process(self, name: str) -> Array:
        reading = self._structure.slots.inspection.processes[name]
        at, copy = self._run.read((reading.at, reading.copy))
        if isinstance(at, jax.core.Tracer):
            raise Unpredictable(
                f"at= of {name!r} comes from a response that is drawn here, but a process's points "
                "must be known. Give m.process the column itself, not what m.observe returns."
            )
        return self.process_at(Points(at, self._scenario.moved[name], name), copy)

    def _distribution(self, name: str) -> Distribution:
        self.read.add(("arguments", name))
        return self._run.read(self._structure.slots.observations[name].distribution)

    def _fitted(self, name: str) -> Array:
        if name not in self._stored:
            raise NotKept(f"This needs the draws of {name!r}. Sample again with it in keep=.")
        return self._stored[name]

    def _parameter(self, name: str) -> Array:
        if name in self._given:
            return self._given[name]
        source = self._scenario.sources[name]
        shape = self.shape(name)
        if source.at_mean:
            self.read.add(("arguments", name))
            return _mean_of(self._prior(self._run, name), shape)
        unseen = source.unseen(len(shape))
        kept = None
        if not unseen.all():
            kept = self._fitted(name)
            for axis, places in enumerate(source.places):
                kept = jnp.take(kept, np.maximum(places, 0), axis=axis)
        if kept is not None and not unseen.any():
            return kept
        self._first.is_random = True
        self.read.add(("arguments", name))
        prior = self._prior(self._run, name)
        drawn = draw_parameter(prior, shape, self._words, name)
        return drawn if kept is None else jnp.where(unseen, drawn, kept)

    def _prior(self, run: Run, name: str) -> Prior:
        return off_the_boundary(run.read(self._structure.prior(name)))

    def _set_aside(self, name: str) -> Array:
        """What stands for an effect in a summary of the fitted groups, such as `u.mean()`."""
        assert self._as_fitted is not None
        prior = self._prior(self._as_fitted, name)
        shape = self._structure.sites[name].shape
        if self._scenario.sources[name].at_mean:
            return _mean_of(prior, shape)
        return draw_parameter(prior, shape, self._words, name)

    def _passed_on(self, name: str) -> Array:
        """What `m.observe` returns."""
        dtype = self._structure.flow.dtypes[self._structure.slots.inspection.responses[name]]
        if self._scenario.redraw and name not in self._scenario.held:
            return jnp.asarray(self.value(name), dtype)
        given = self._run[self._structure.slot(name)]
        is_lacking = given != given
        if (gaps := self._gaps(name)) is not None:
            entries = functools.partial(self._fitted, missing_name(name))
            given, is_lacking = with_fitted_entries(given, gaps, entries)
        if not may_be_any(is_lacking):
            return given.astype(dtype)
        self._first.is_random = True
        if may_split_a_value(is_lacking, distribution := self.distribution(name)):
            drawn = distribution._complete(key_of(self._words, name), jnp.asarray(given))
        else:
            drawn = self.value(name)
        return jnp.where(is_lacking, drawn, given).astype(dtype)

    def _gaps(self, name: str) -> np.ndarray | None:
        """The entries of a term for which there are fitted draws."""
        if missing_name(name) not in self._stored and not self._structure.is_read(name):
            return None  # No later term informs them, so draws from their own model are right.
        if name in self._scenario.imputing or name not in self._structure.imputed.values():
            return self._scenario.imputing.get(name)
        return self._structure.gaps(name)


def _mean_of(prior: Prior, shape: Shape) -> Array:
    assert prior.distribution is not None
    return jnp.broadcast_to(jnp.asarray(prior.distribution.mean, float), shape)


class Traced(NamedTuple):
    """A `program` from (words, stored values) to (results, undefined), both by name.

    Attributes:
        omitted: Why each of the optional results that it lacks could not be had.
        read: For each result, the parts of the model that it was first to need.
        is_random: Whether any parameter is drawn.
    """

    program: Program
    omitted: Mapping[str, Exception]
    read: Mapping[str, set[tuple[str, str]]]
    is_random: bool


def trace_draw(
    scenario: Scenario,
    report: Report,
    names: Sequence[str],
    optional: Collection[str],
    stored: Arrays,
) -> Traced:
    """Trace `report` for each of `names`. `stored` has an example of each stored value."""
    omitted: dict[str, Exception] = {}
    read: dict[str, set[tuple[str, str]]] = {}
    draws: list[Draw] = []

    def one_draw(words: Array, stored: Arrays) -> tuple[Arrays, Arrays]:
        draws.append(draw := Draw(scenario, words, stored))
        results = {}
        for name in names:
            draw.read = read[name] = set()
            try:
                results[name] = report(draw, name)
            except (NoResponse, NotKept, Unpredictable) as fault:
                if name not in optional:
                    raise
                omitted[name] = fault
        return results, draw.undefined

    try:
        with full_precision():
            words = np.zeros(2, np.uint32)
            program = trace(one_draw, words, dict(stored), of=scenario.plan.structure.program)
    except jax.errors.UnexpectedTracerError:
        raise ModelError(
            "A distribution in the model holds a function that closes over a parameter or the "
            "data, so it cannot be rebuilt for other values. Store those as its attributes."
        ) from None
    return Traced(program, omitted, read, draws[-1].is_random)
