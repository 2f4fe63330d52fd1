"""`Structure`: all that is known about a model, from one trace of its function."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from probjax.distributions.base import is_built_in
from probjax.modeling.axes import ModelAxes, statement_inputs, value_slot
from probjax.modeling.columns import Column, columns_of
from probjax.modeling.placing import Placing
from probjax.modeling.record import ModelRecord
from probjax.modeling.sites import Role, Site
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Observation, Prior
from probjax.program.core import Program, trace
from probjax.program.flow import Flow, Slot
from probjax.program.running import Run, apply

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Structure:
    """A model as it was when it was traced. Nothing that it does calls the function again.

    Attributes:
        model: With its data as the function took them.
        target: What is fitted or sampled.
        program: The same computation, to be read. It starts from the data's columns, even where
            NumPy has turned those into the target's constants.
        from_numpy: The values that NumPy gave for some of its slots.
        is_traced: Whether the target's first bound arguments are the columns too.
        unobserved: The terms whose value is None.
        placings: Of the processes.
        is_share: Whether these are only some of a job's rows, so that none of them need count.
    """

    model: ModelRecord
    target: Target
    program: Program
    from_numpy: Mapping[Slot, np.ndarray]
    is_traced: bool
    unobserved: tuple[str, ...]
    placings: Mapping[str, Placing]
    is_share: bool = False

    @functools.cached_property
    def sites(self) -> dict[str, Site]:
        """Every statement by name, in the function's order."""
        return {site.name: site for site in self.target.sites}

    @functools.cached_property
    def columns(self) -> dict[Column, Slot]:
        """Each array in the data, with its slot."""
        return dict(zip(columns_of(self.model.data), self.program.bound_slots, strict=False))

    @functools.cached_property
    def axes(self) -> ModelAxes:
        return ModelAxes(self.program, self.sites, self.columns)

    @functools.cached_property
    def column_sources(self) -> dict[Slot, frozenset[Column]]:
        """For each slot, the columns that it is computed from."""
        return self.flow.sources({slot: column for column, slot in self.columns.items()})

    @functools.cached_property
    def relevant(self) -> frozenset[Slot]:
        """The slots that the function computes for its statements: not those of the densities."""
        return self.flow.upstream(statement_inputs(self.program))

    @functools.cached_property
    def escaped_columns(self) -> frozenset[Column]:
        """Those whose entries have left for code in which they cannot be followed."""
        arrays = [slot for slot in self.slots.inspection.escaped if self.flow.shapes[slot]]
        return self.columns_behind(arrays)

    @functools.cached_property
    def response_columns(self) -> frozenset[Column]:
        """Those that make up the observed values, and their `where`, `weights` and censoring."""
        return self.columns_behind([term.data for term in self.slots.observations.values()])

    @functools.cached_property
    def imputed(self) -> dict[str, str]:
        """Each unknown that `missing="impute"` has made, fixed or not, and the name of its term."""
        return {site.name: site.fills for site in self.target.sites if site.fills is not None}

    @functools.cached_property
    def tested_columns(self) -> dict[Column, list[Slot]]:
        """Those that the function itself tests for missing values, with the tests' results."""
        columns = {slot: column for column, slot in self.columns.items()}
        tested: dict[Column, list[Slot]] = {}
        for step in (step for step in self.flow.steps if step.name in ("ne", "is_finite")):
            if len(set(step.inputs)) == 1 and step.inputs[0] in columns:  # As in x != x.
                tested.setdefault(columns[step.inputs[0]], []).extend(step.outputs)
        return tested

    @property
    def flow(self) -> Flow:
        return self.program.flow

    @property
    def slots(self) -> Evaluation:
        """The program's result, with a slot in place of each array."""
        return self.program.outputs

    @property
    def is_self_contained(self) -> bool:
        """Whether it holds no class or derivative rule of the user's, which might read globals."""
        terms: list[Observation | Prior] = [
            *self.slots.observations.values(),
            *self.slots.priors.values(),
        ]
        families = [term.distribution for term in terms if term.distribution is not None]
        return self.program.code.rules is None and all(map(is_built_in, families))

    def having(self, *roles: Role) -> list[Site]:
        """The statements of these kinds."""
        return [site for site in self.target.sites if site.role in roles]

    def slot(self, name: str) -> Slot:
        """Where a statement's value is: the observed one, or for `m.add` the log density."""
        return value_slot(self.program, self.sites[name])

    def gaps(self, name: str) -> np.ndarray:
        """The entries of a term's value that are imputed. Others may be NaN in rows left out."""
        if name not in self.imputed.values():
            return np.zeros(self.sites[name].shape, bool)
        return self.evaluate(self.slots.observations[name].imputed)

    def has_split_vectors(self, name: str) -> bool:
        """Whether some value of a term has entries that are imputed, and others that are not."""
        event = tuple(range(-self.sites[name].event_ndim, 0))
        gaps = self.gaps(name)
        return bool(np.any(gaps.any(event) != gaps.all(event)))

    def is_read(self, name: str) -> bool:
        """Whether any density depends on what an observed term returns."""
        run = self.slots
        densities = (run.log_priors, run.log_jacobians, run.log_likelihoods)
        readers = self.flow.downstream([run.inspection.responses[name]])
        return not readers.isdisjoint(jax.tree.leaves(densities))

    def prior(self, name: str) -> Prior:
        """The slots of a parameter's prior, fixed or not."""
        return (self.slots.priors | self.slots.inspection.fixed_priors)[name]

    def columns_behind(self, slots: Any) -> frozenset[Column]:
        """The columns that a pytree of slots is computed from."""
        sources = (self.column_sources[slot] for slot in jax.tree.leaves(slots))
        return frozenset[Column]().union(*sources)

    def known(self, replaced: Collection[Slot] = ()) -> dict[Slot, Any]:
        """The values that need no computing, even if those in some slots are `replaced`."""
        stale = self.flow.downstream(replaced) if self.from_numpy else ()
        return self.program.known | {s: x for s, x in self.from_numpy.items() if s not in stale}

    def evaluate(self, slots: Any) -> Any:
        """The values of a pytree of slots that depend on no parameter."""
        return self.program.evaluate(slots, known=self.from_numpy)

    def apply(
        self, function: Callable[..., Result], *slots: object, parameters: float = 0.0
    ) -> Result:
        """A JAX function of pytrees of slots, in NumPy. Only the slots that it reads are computed.

        Every unconstrained parameter has the value `parameters`.
        """
        program, flow = self.program, self.flow

        def stand_in(slot: Slot) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(flow.shapes[slot], flow.dtypes[slot])

        def read(slot: Slot) -> np.ndarray:
            point = [
                np.full(flow.shapes[x], parameters, flow.dtypes[x]) for x in program.free_slots
            ]
            return program.evaluate(slot, point, known=self.from_numpy)

        traced = trace(function, *jax.tree.map(stand_in, slots), of=program)
        inputs = zip(traced.free_slots, jax.tree.leaves(slots), strict=True)
        deferred = {own: functools.partial(read, slot) for own, slot in inputs}
        run = Run(traced.flow, traced.known, functools.partial(apply, traced.flow), deferred)
        return run.read(traced.outputs)

    def is_known(self, slot: Slot | None) -> bool:
        """Whether there is such a slot, and it depends on no parameter."""
        return slot is not None and slot not in self.program.varying


def names_of(columns: Iterable[Column]) -> list[str]:
    """Columns as a message quotes them."""
    return sorted(repr(column.name) for column in columns)
