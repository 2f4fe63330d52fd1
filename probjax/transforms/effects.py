"""Find the parameters that are Gaussian given the rest, but for likelihoods of a linear predictor.

Every term must be quadratic in these *effects*, or else read them through one linear predictor
with an entry for each row. No other parameter's prior may read them.
"""

from collections.abc import Collection, Iterable

import jax

from probjax.distributions.fields import GaussianField
from probjax.distributions.location_scale import Normal
from probjax.distributions.multivariate import MultivariateNormal
from probjax.distributions.supports import Real
from probjax.modeling.sites import Role, Site
from probjax.modeling.target import Target
from probjax.program.degree import CURVED, LINEAR, Degrees, Dependence
from probjax.program.flow import Slot
from probjax.transforms.rewriting import block_slots


def gaussian_effects(target: Target, among: Collection[str]) -> tuple[str, ...]:
    """As many of these parameters as can be effects together. In a conflict the larger stays."""
    names = [
        site.name
        for site in target.sites
        if site.role is Role.PARAMETER and site.name in among and _is_gaussian(site)
    ]
    while names and (unfit := _unfit(target, names)):
        names = [name for name in names if name not in unfit]
    return tuple(names)


def degrees_in(target: Target, names: Iterable[str]) -> Degrees:
    """How each value of the target depends on these parameters."""
    slots = block_slots(target)
    return Degrees(target.program, {slots[name]: name for name in names})


def density_terms(target: Target) -> dict[str, Slot]:
    """Each prior and likelihood, entry by entry: as it is before any last sums."""
    flow, slots = target.program.flow, target.program.outputs

    def unsummed(slot: Slot) -> Slot:
        while slot in flow.makers and flow.makers[slot].name == "reduce_sum":
            slot = flow.makers[slot].inputs[0]
        return slot

    return {name: unsummed(x) for name, x in (slots.log_priors | slots.log_likelihoods).items()}


def multivariate(target: Target, names: Collection[str]) -> list[str]:
    """Those of the effects whose prior is a `MultivariateNormal`."""
    return [s.name for s in target.sites if s.name in names and s.family is MultivariateNormal]


def hierarchical(target: Target, names: Collection[str]) -> frozenset[str]:
    """The effects whose prior, or whose part in a predictor, is scaled by other parameters."""
    degrees, slots = degrees_in(target, names), target.program.outputs
    terms = {n: x for n, x in density_terms(target).items() if n not in slots.observations}
    read = [
        *terms.values(),
        *jax.tree.leaves([t.distribution for t in slots.observations.values()]),
    ]
    found = {name for slot in read for name in degrees[slot].scaled}
    for name in multivariate(target, names):
        if not target.program.varying.isdisjoint(slots.priors[name].location_scale.others):
            found.add(name)
    return frozenset(found)


def is_latent(target: Target, name: str) -> bool:
    """Whether a parameter's prior reads other parameters, or is given by `m.add`."""
    return any(
        name in site.prior_of or (site.name == name and site.parents) for site in target.sites
    )


def _is_gaussian(site: Site) -> bool:
    """Whether a parameter's block has a normal or a flat prior, and gives its value linearly."""
    if site.family is not None and issubclass(site.family, GaussianField):
        return True
    is_free = issubclass(site.support or type(None), Real)
    return is_free and site.family in (None, Normal, MultivariateNormal)


def _unfit(target: Target, names: Collection[str]) -> set[str]:
    """Some of these parameters that cannot be effects beside the others; none if all can."""
    degrees, priors = degrees_in(target, names), target.program.outputs.priors
    joint = multivariate(target, names)
    must_be_constant = [(p.distribution, p.support) for n, p in priors.items() if n not in names]
    must_be_constant += [priors[name].location_scale.others for name in joint]
    if read := {n for slot in jax.tree.leaves(must_be_constant) for n in degrees[slot].sources}:
        return read
    means = (degrees[priors[name].location_scale.loc] for name in joint)
    faulty = [mean for mean in means if mean.degree > LINEAR]
    for name, slot in density_terms(target).items():
        if name not in joint and degrees[slot].degree == CURVED and degrees.predictor(slot) is None:
            faulty.append(degrees[slot])
    return {name for term in faulty for name in _to_give_up(degrees, term)}


def _to_give_up(degrees: Degrees, term: Dependence) -> frozenset[str]:
    """The effects to give up for a term that is not linear in them: the fewest scalars that help.

    That is the smallest group of effects that makes it so, or all the effects but that group.
    """
    culprit = min(sorted(term.culprits, key=sorted), key=degrees.size, default=term.sources)
    return min(culprit, term.sources - culprit or culprit, key=degrees.size)
