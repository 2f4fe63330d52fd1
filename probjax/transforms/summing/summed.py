"""The target that is left when discrete unknowns are summed out."""

import functools
from collections.abc import Collection
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.modeling.layout import Layout
from probjax.modeling.sites import Role, Site
from probjax.modeling.target import Evaluation, Inspection, Target
from probjax.modeling.terms import Prior
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError, list_some
from probjax.transforms.rewriting import Blocks, Rerun, block_slots, rewrite
from probjax.transforms.summing.plan import Factor, Plan, plan_sums
from probjax.transforms.summing.tables import add_up, eliminate, lowest_blocks, part_of, tabulate
from probjax.transforms.summing.terms import (
    JACOBIAN,
    LIKELIHOOD,
    PRIOR,
    Term,
    rows_of_entries,
    terms_of,
)


def exact_plan(target: Target, job: str, priors: Collection[str] | None = None) -> Plan:
    """`plan_sums`, for a `job` that cannot be done unless every discrete unknown is summed out."""
    plan = plan_sums(target, priors)
    if plan.coupled:
        raise ModelError(
            f"{job} needs every discrete unknown summed out, and {list_some(plan.coupled)} cannot "
            "be. That takes a scalar, or a value for each row or group that only its own rows "
            "read; and no continuous parameter's bounds may depend on it. Use pj.sample, which "
            "takes Gibbs steps, or hold it with Model.fix."
        )
    return plan


def sum_out(target: Target, plan: Plan) -> Target:
    """The density of the other parameters.

    Each sum is a term with the name of the last unknown that went into it, and an entry for each
    of that unknown's. It counts as likelihood, unless only continuous parameters' priors read it.
    Derived quantities that read a summed unknown are left out; `recovery.py` draws them.
    """
    if not plan.summed:
        return target
    slots = target.program.outputs
    blocks = block_slots(target)
    tainted = target.program.flow.downstream(blocks[name] for name in plan.summed)
    results = {_term_of(target, plan, factor): factor for factor in plan.results}
    kept = {term: slot for term, slot in terms_of(target).items() if term not in plan.readings}
    layout = _layout(target, plan, tainted, [*kept, *results])

    def is_clear(tree: object) -> bool:
        return tainted.isdisjoint(jax.tree.leaves(tree))

    def prior_of(name: str) -> Prior:
        prior = slots.priors[name]
        return prior if is_clear(prior.distribution) else _without_distribution(prior)

    observed = {name: term for name, term in slots.observations.items() if is_clear(term)}
    supports = {name: slots.inspection.supports[name] for name in observed}
    inspection = Inspection({}, supports, {}, {}, {}, {}, {}, {}, {}, slots.inspection.processes)

    def evaluate(rerun: Rerun, _: None, free: Blocks) -> Evaluation:
        known = {**rerun.known, **{blocks[name]: x for name, x in free.items()}}
        tables = eliminate(plan, tabulate(target, plan, known)).tables
        run = Rerun(target, {**known, **lowest_blocks(target, plan)}).at({})
        terms = run.read(kept)
        for term, factor in results.items():
            terms[term] = _in_shape(target, plan, factor, part_of(plan, tables, factor, ()))

        def field(name: str) -> dict[str, Array]:
            return {term.name: x for term, x in terms.items() if term.field == name}

        return Evaluation(
            values={q.name: run[slots.values[q.name]] for q in layout.quantities},
            priors={name: run.read(prior_of(name)) for name in layout.names},
            observations=run.read(observed),
            log_priors=field(PRIOR),
            log_jacobians=field(JACOBIAN),
            log_likelihoods=field(LIKELIHOOD),
            inspection=run.read(inspection),
        )

    program = rewrite(target, evaluate, None, layout).program
    return Target(program, _sites(target, layout, program.outputs), layout)


def likelihoods_left(target: Target, plan: Plan) -> tuple[str, ...]:
    """The names of the summed target's likelihood terms."""
    kept = (term for term in terms_of(target) if term not in plan.readings)
    results = (_term_of(target, plan, factor) for factor in plan.results)
    return tuple(term.name for term in (*kept, *results) if term.field == LIKELIHOOD)


def _term_of(target: Target, plan: Plan, factor: Factor) -> Term:
    """What a result is called. Entries of a term that read no unknown stay under its name."""
    if isinstance(factor.source, Term):
        return factor.source
    is_likelihood = any(term.field == LIKELIHOOD for term in plan.terms_behind(factor.source))
    is_prior = not is_likelihood and continuous_priors(target, plan, factor.source)
    return Term(PRIOR if is_prior else LIKELIHOOD, factor.source)


def continuous_priors(target: Target, plan: Plan, name: str) -> tuple[str, ...]:
    """The parameters, other than summed ones, whose priors have gone into a sum."""
    owners = dict(target.layout.prior_of)
    behind = {n for t in plan.terms_behind(name) if t.field == PRIOR for n in owners[t.name]}
    return tuple(n for n in target.layout.names if n in behind and n not in plan.summed)


def _in_shape(target: Target, plan: Plan, factor: Factor, values: Array) -> Array:
    """A result by its term's rows, or its unknown's entries, with 0 for any that it lacks."""
    source = factor.source
    if not isinstance(source, Term):
        shape = plan.ranges[source].low.shape
        return add_up(values, factor.entries, int(np.prod(shape))).reshape(-1 if shape else ())
    shape = target.program.shape(terms_of(target)[source])
    if source.field != LIKELIHOOD or not shape:
        return jnp.sum(values)
    rows = rows_of_entries(target, source, plan.readings[source].slot)
    return add_up(values, rows[factor.entries], shape[0])


def _without_distribution(prior: Prior) -> Prior:
    """A parameter whose prior is in a sum must not be taken for a normal one."""
    leaves, structure = jax.tree.flatten((prior.support, prior.start))
    flat = Prior(None, *jax.tree.unflatten(structure, [0.0] * len(leaves)))
    return jax.tree.unflatten(jax.tree.structure(flat), leaves)


def _layout(
    target: Target, plan: Plan, tainted: Collection[Slot], terms: Collection[Term]
) -> Layout:
    layout, values = target.layout.without(plan.summed), target.program.outputs.values
    owners = dict(layout.prior_of)
    owners |= {name: continuous_priors(target, plan, name) for name in plan.summed}
    priors = [term.name for term in terms if term.field == PRIOR]
    return replace(
        layout,
        derived=tuple(q for q in layout.derived if values[q.name] not in tainted),
        prior_of=tuple((name, owners[name]) for name in priors),
        likelihoods=likelihoods_left(target, plan),
    )


def _sites(target: Target, layout: Layout, slots: Evaluation) -> tuple[Site, ...]:
    """The statements that are left. What was summed is as if it came from `m.add`."""
    owners = dict(layout.prior_of)
    sites = []
    for site in target.sites:
        added = functools.partial(Site, site.name, shape=site.shape, parents=site.parents)
        if site.name in slots.priors:
            is_flat = slots.priors[site.name].distribution is None
            sites.append(replace(site, family=None) if is_flat else site)
        elif site.role is Role.FIXED or site.name in (*slots.values, *slots.observations):
            sites.append(site)
        elif site.name in layout.likelihoods:
            sites.append(added(Role.LIKELIHOOD))
        elif site.name in owners:
            sites.append(added(Role.PRIOR, prior_of=owners[site.name]))
    return tuple(sites)
