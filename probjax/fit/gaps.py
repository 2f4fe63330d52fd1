"""Missing entries in a fit: those whose integral is known, and those that Laplace's may get wrong.

Entries that no other term reads integrate to 1 if they are whole values, and otherwise to the
marginal density of the rest of their vector. So the fit's target need not have them at all.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from probjax.distributions.location_scale import Normal
from probjax.distributions.mixtures import HiddenMarkov, Mixture
from probjax.distributions.multivariate import MultivariateNormal
from probjax.modeling.discrete import discrete_names
from probjax.modeling.sites import Role, Site
from probjax.modeling.structure import Structure
from probjax.modeling.target import Evaluation, Target
from probjax.modeling.terms import Observation
from probjax.runtime.errors import ModelError, list_some
from probjax.runtime.problems import Problem
from probjax.transforms.rewriting import Blocks, Rerun, block_slots, rewrite


def unread_gaps(structure: Structure, integrated: Collection[str]) -> tuple[str, ...]:
    """The unknowns that a fit leaves out. `integrated` are all that it would otherwise integrate.

    Those stay that it handles exactly, since it can then report them: single discrete values, and
    normal ones that share their integral with nothing else.
    """
    discrete = discrete_names(structure.target)
    terms = {
        name: structure.sites[term]
        for name, term in structure.imputed.items()
        if name in structure.target.layout.names and not structure.is_read(term)
    }
    normal = {name for name, term in terms.items() if term.family in (Normal, MultivariateNormal)}
    kept = {name for name, term in terms.items() if name in discrete and not term.event_ndim}
    if normal >= set(integrated) and _below_discrete(structure).isdisjoint(
        structure.slots.log_priors[name] for name in normal
    ):
        kept |= normal
    return tuple(n for n in terms if n not in kept and _has_marginal(structure, terms[n].name))


def without_gaps(target: Target, structure: Structure, names: Sequence[str]) -> Target:
    """The target with these `unread_gaps` integrated out, and without what is derived from them.

    The density of the known cells of partly missing vectors is a term with the unknown's name.
    """
    if not names:
        return target
    slots, flow, blocks = target.program.outputs, target.program.flow, block_slots(target)
    tainted = flow.downstream(blocks[name] for name in names)
    gone = {q.name for q in target.layout.quantities if slots.values[q.name] in tainted}
    terms = {name: structure.imputed[name] for name in names}
    split = {name: term for name, term in terms.items() if structure.has_split_vectors(term)}

    def rest(field: Mapping[str, Any]) -> dict[str, Any]:
        return {name: slot for name, slot in field.items() if name not in gone}

    kept = slots._replace(
        values=rest(slots.values),
        priors=rest(slots.priors),
        log_priors=rest(slots.log_priors),
        log_jacobians=rest(slots.log_jacobians),
        inspection=slots.inspection._replace(from_numpy=(), escaped=()),
    )

    def evaluate(rerun: Rerun, _: None, free: Blocks) -> Evaluation:
        unused = {n: jnp.zeros(flow.shapes[blocks[n]], flow.dtypes[blocks[n]]) for n in names}
        run = rerun.at({**free, **unused})
        found: Evaluation = run.read(kept)
        # The term's own distribution has stand-ins in its incomplete rows. The prior's has not.
        marginals = {
            name: _of_known_cells(found.observations[term], run.read(slots.priors[name]))
            for name, term in split.items()
        }
        return found._replace(
            log_likelihoods=found.log_likelihoods | marginals,
            inspection=found.inspection._replace(added=found.inspection.added | marginals),
        )

    layout = replace(
        target.layout.without(names),
        derived=tuple(q for q in target.layout.derived if q.name not in gone),
        prior_of=tuple(pair for pair in target.layout.prior_of if pair[0] not in gone),
        likelihoods=(*target.layout.likelihoods, *split),
    )
    program = rewrite(target, evaluate, None, layout).program
    added = (
        Site(n, Role.LIKELIHOOD, program.shape(program.outputs.log_likelihoods[n])) for n in split
    )
    return Target(program, (*(s for s in target.sites if s.name not in gone), *added), layout)


def find_hidden_modes(structure: Structure, integrated: Collection[str]) -> tuple[Problem, ...]:
    """A problem for gaps under a mixture. Importance sampling about one mode cannot see another."""

    def is_mixture(node: object) -> bool:
        return isinstance(node, Mixture | HiddenMarkov)

    def has_states(name: str) -> bool:
        parts = jax.tree.leaves(structure.slots.priors[name].distribution, is_leaf=is_mixture)
        return any(is_mixture(part) or part in _below_discrete(structure) for part in parts)

    names = tuple(name for name in integrated if name in structure.imputed and has_states(name))
    if not names:
        return ()
    message = (
        f"The missing values in {list_some(names)} come from a mixture, so each may have several "
        "modes. The fit integrates about only one, which can bias every estimate. Use pj.sample."
    )
    return (Problem("poor_approximation", names, message),)


def _of_known_cells(term: Observation, prior: Any) -> Array:
    """By row, the marginal log density of the vectors that have gaps."""
    event = tuple(range(-term.distribution.support.event_ndim, 0))
    known = term.known & term.imputed.any(event, keepdims=True)
    data = term.data._replace(known=known)
    return Observation(term.name, prior.distribution.distribution, *data).log_likelihood_of_known()


def _has_marginal(structure: Structure, name: str) -> bool:
    """Whether a term's family has a density for what is known of each of its values."""
    if not structure.has_split_vectors(name):
        return True
    flow = structure.flow
    term = jax.tree.map(
        lambda slot: jax.ShapeDtypeStruct(flow.shapes[slot], flow.dtypes[slot]),
        structure.slots.observations[name],
    )
    try:
        jax.eval_shape(Observation.log_likelihood_of_known, term)
    except ModelError:
        return False
    return True


def _below_discrete(structure: Structure) -> frozenset[int]:
    """The slots that depend on a discrete unknown."""
    return structure.flow.downstream(map(structure.slot, discrete_names(structure.target)))
