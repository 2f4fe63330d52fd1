"""The target: a model as pure functions of one flat, unconstrained vector.

This is all that kernels and optimisers see. It is a pytree whose leaves are the data, so it is
passed *into* compiled code, which then serves any model with the same operations.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from probjax.modeling import checks
from probjax.modeling.groups import Groups
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.statements import Recorder, Unknown, labels_of
from probjax.modeling.terms import Observation, Prior, sum_by_row
from probjax.modeling.tracing import Arguments, Data, trace_with
from probjax.runtime.errors import require_known
from probjax.runtime.flow import Flow
from probjax.runtime.pytree import Pytree
from probjax.runtime.staging import Staged, stage


class Evaluation(NamedTuple):
    """Everything that one run of a model computes, by name. XLA drops what goes unused."""

    values: dict[str, Array]  # Parameters and derived quantities, on the natural scale.
    priors: dict[str, Prior]
    observations: dict[str, Observation]
    log_priors: dict[str, Array]  # Element by element; a flat prior has no entry.
    log_jacobians: dict[str, Array]  # Element by element.
    log_likelihoods: dict[str, Array]  # Row by row, or a scalar.
    inspection: checks.Inspection


class Target(Pytree):
    """A traced and checked model."""

    def __init__(self, staged: Staged, layout: Layout) -> None:
        self.staged, self.layout = staged, layout

    def evaluate(
        self, x: Array | Mapping[str, Array], pick: Callable[[Evaluation], Any] | None = None
    ) -> Any:
        """The `Evaluation` at a flat vector or its blocks, or the parts of it that `pick` takes."""
        staged = self.staged if pick is None else self.staged.only(pick)
        return staged(dict(x) if isinstance(x, Mapping) else self.layout.split(x))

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


def log_priors(m: Recorder) -> dict[str, Array]:
    """The prior terms of a finished run, less those whose parameters are all fixed."""
    terms = {name: m.added[name] for name in m.prior_of if name in _prior_owners(m)}
    for name, unknown in m.unknowns.items():
        if unknown.prior.distribution is not None:
            terms[name] = unknown.prior.distribution.log_prob(m.values[name])
    return terms


def build_target(function: Callable[..., Any], data: Data, fixed: Mapping[str, Any]) -> Target:
    """Trace `function(m, **data)` twice, for its shapes and then in full, and check it."""

    def attempt(arguments: Arguments) -> tuple[Target, list[str]]:
        def run(arrays: Any, fixed: Any, choose: Callable[[Unknown], Any]) -> Recorder:
            m = Recorder(choose, lambda name, term: checks.require_value(name, term, data), fixed)
            function(m, **arguments.rebuild(arrays))
            return m

        layouts = []

        def survey(arrays: Any, fixed: Any) -> None:
            m = run(arrays, fixed, lambda unknown: _placeholder(unknown.shape))
            layouts.append(_lay_out(m, fixed))

        def evaluate(arrays: Any, fixed: Any, blocks: dict[str, Array]) -> Evaluation:
            m = run(arrays, fixed, lambda u: u.prior.support.constrain(blocks[u.name]))
            return evaluate_run(m, blocks, fixed)

        jax.eval_shape(survey, arguments.arrays, dict(fixed))
        blocks = {b.name: jax.ShapeDtypeStruct(b.shape, _float()) for b in layouts[0].blocks}
        staged = stage(evaluate, arguments.arrays, dict(fixed), blocks, bound=2)
        return Target(staged, layouts[0]), arguments.owners

    target, owners = trace_with(data, attempt)
    checks.check(Flow(target.staged), target.layout, data, owners)
    return target


def _float() -> Any:
    return jax.dtypes.canonicalize_dtype(float)


def _placeholder(shape: tuple[int, ...]) -> Array:
    return jax.lax.broadcast(jax.lax.iota(_float(), 1).reshape(()), shape)


def _prior_owners(m: Recorder) -> dict[str, tuple[str, ...]]:
    owners = {name: (name,) for name, u in m.unknowns.items() if u.prior.distribution is not None}
    for term, names in m.prior_of.items():
        require_known(names, [*m.unknowns, *m.pinned], f"prior_of= of {term!r}")
        if free := tuple(name for name in names if name in m.unknowns):
            owners[term] = free  # type: ignore[assignment]
    return owners  # type: ignore[return-value]


def _lay_out(m: Recorder, fixed: Mapping[str, Any]) -> Layout:
    require_known(fixed, [*m.unknowns, *m.pinned], "fix")
    parameters, blocks = [], []
    for name, unknown in m.unknowns.items():
        free_shape, labels = unknown.prior.support.unconstrained_shape(unknown.shape), unknown.over
        parameters.append(Quantity(name, unknown.shape, labels_of(labels)))
        same_axis = free_shape[:1] == unknown.shape[:1]
        blocks.append(Quantity(name, free_shape, labels_of(labels) if same_axis else None))
    derived = [Quantity(n, m.values[n].shape, labels_of(over)) for n, over in m.derived.items()]
    terms = m.observations.keys() | (m.added.keys() - m.prior_of.keys())
    return Layout(
        tuple(parameters),
        tuple(blocks),
        tuple(derived),
        tuple(_prior_owners(m).items()),
        tuple(name for name in m.names if name in terms),
    )


def evaluate_run(m: Recorder, blocks: Mapping[str, Array], fixed: Mapping[str, Any]) -> Evaluation:
    """What a finished run of the model function comes to, at these unconstrained blocks."""
    usable = {name: term.usable_value() for name, term in m.observations.items()}
    likelihoods = {name: m.observations[name].log_likelihood(usable[name]) for name in usable}
    likelihoods |= {n: sum_by_row(term) for n, term in m.added.items() if n not in m.prior_of}
    groups = {n: u.over.codes for n, u in m.unknowns.items() if isinstance(u.over, Groups)}
    return Evaluation(
        values=m.values,
        priors={name: unknown.prior for name, unknown in m.unknowns.items()},
        observations=m.observations,
        log_priors=log_priors(m),
        log_jacobians={n: u.prior.support.log_jacobian(blocks[n]) for n, u in m.unknowns.items()},
        log_likelihoods=likelihoods,
        inspection=checks.inspect(m, usable, fixed, groups),
    )
