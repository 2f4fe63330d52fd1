"""The target: a model as pure functions of one flat, unconstrained vector.

This is all that kernels and optimisers see. It is a pytree whose leaves are the data, so it is
passed *into* compiled code, which then serves any model with the same operations.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from probjax.distributions.supports import Support
from probjax.modeling.layout import Layout
from probjax.modeling.sites import Site
from probjax.modeling.terms import Observation, Prior
from probjax.processes.base import Process
from probjax.program.core import Program
from probjax.program.running import Run, bind
from probjax.runtime.pytree import Pytree

# In a run of the program these records hold arrays. In `Program.outputs` they hold slots.
Value = Any


class Reading(NamedTuple):
    """How `m.process` gets its `output` from the parameter: by a `design`, and a row's `copy`."""

    process: Process
    at: Value
    copy: Value
    design: Value
    output: Value
    requirements: dict[str, Value]  # Whether the hyperparameters meet each, by its description.


class Inspection(NamedTuple):
    """What a model computes only to be checked and read, by the name of a statement."""

    usable: dict[str, Value]  # Observed values, less the rows left out.
    supports: dict[str, Support]
    in_support: dict[str, Value]  # Of observed and of fixed values.
    responses: dict[str, Value]  # What `m.observe` returned.
    added: dict[str, Value]  # What `m.add` was given.
    fixed_values: dict[str, Value]
    fixed_priors: dict[str, Prior]
    fixed_log_priors: dict[str, Value]  # They pair a fixed value's axes with its prior's.
    codes: dict[str, list[Value]]  # For each axis in `over=`; None unless it is `Groups`.
    processes: dict[str, Reading]
    from_numpy: tuple[Value, ...] = ()  # What NumPy calls handed to JAX.
    escaped: tuple[Value, ...] = ()  # What left for code in which it cannot be followed.


class Evaluation(NamedTuple):
    """Everything that one run of a model computes, by name. XLA drops what goes unused."""

    values: dict[str, Value]  # Parameters and derived quantities, on the natural scale.
    priors: dict[str, Prior]
    observations: dict[str, Observation]
    log_priors: dict[str, Value]  # Element by element; a flat prior has no entry.
    log_jacobians: dict[str, Value]  # Element by element.
    log_likelihoods: dict[str, Value]  # Row by row, or a scalar.
    inspection: Inspection


class Target(Pytree):
    """A `program` from the parameters' blocks to an `Evaluation`, its `sites` and its `layout`."""

    def __init__(self, program: Program, sites: tuple[Site, ...], layout: Layout) -> None:
        self.program = program
        self.sites = sites
        self.layout = layout

    def with_program(self, program: Program) -> "Target":
        """The same statements, computed in another way or from other data."""
        return Target(program, self.sites, self.layout)

    def evaluate(
        self, x: Array | Mapping[str, Array], pick: Callable[[Evaluation], Any] | None = None
    ) -> Any:
        """The `Evaluation` at a flat vector or its blocks, or the parts of it that `pick` takes."""
        program = self.program if pick is None else self.program.only(pick)
        return program(dict(x) if isinstance(x, Mapping) else self.layout.split(x))

    def reader(self, blocks: Mapping[str, Array]) -> Callable[[Any], Any]:
        """A function from a pytree of slots to their values, which works each step out only once.

        A block is looked up when it is first needed, so the caller may change it until then.
        """
        marks = self.layout.marks(self.program.free_slots)
        free = {slot: functools.partial(blocks.__getitem__, name) for slot, name in marks.items()}
        return Run(self.program.flow, self.program.whole().known, bind, free).read

    def log_density(
        self,
        x: Array | Mapping[str, Array],
        priors: Collection[str] | None = None,
        jacobians: Collection[str] | None = None,
    ) -> Array:
        """Log likelihood, plus the priors and Jacobians of the named parameters (None: all)."""
        unused = dict.fromkeys(["values", "priors", "observations", "inspection"])
        run = self.evaluate(x, lambda run: run._replace(**unused))  # type: ignore[arg-type]
        return total(run.log_likelihoods.values()) + self.log_prior(run, priors, jacobians)

    def log_prior(
        self,
        run: Evaluation,
        priors: Collection[str] | None = None,
        jacobians: Collection[str] | None = None,
    ) -> Array:
        """The part of `log_density` that is not likelihood."""
        kept = [
            run.log_priors[term]
            for term, owners in self.layout.prior_of
            if priors is None or any(owner in priors for owner in owners)
        ]
        names = self.layout.names if jacobians is None else jacobians
        return total([*kept, *(run.log_jacobians[name] for name in names)])


def total(terms: Collection[Array]) -> Array:
    """The sum of every element of every term."""
    return sum((jnp.sum(term) for term in terms), start=jnp.zeros(()))
