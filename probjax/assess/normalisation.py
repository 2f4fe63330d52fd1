"""Whether a model's terms are normalised densities. A posterior is the same either way."""

import numpy as np

from probjax.assess.bridge import LogDensity
from probjax.distributions import Uniform
from probjax.distributions.base import is_built_in
from probjax.modeling.observations import observations_of
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.runtime.errors import ModelError, list_some
from probjax.runtime.problems import Problem

_SHIFTS = (-1.0, 1.0, 3.0)  # A proper prior cannot be the same after all of these.
_ROUNDING = 1e-9
_PROBED_SCALES = 2.0  # From a prior's location: about 2% of a normal one lies beyond.
_PROBED_LOGIT = 4.0  # Likewise for a uniform one.


def require_proper_priors(structure: Structure) -> None:
    """Refuse a prior that is flat, or flat in some direction."""
    added = {name for site in structure.having(Role.PRIOR) for name in site.prior_of}
    parameters = structure.having(Role.PARAMETER)
    if flat := [s.name for s in parameters if s.family is None and s.name not in added]:
        raise ModelError(
            f"The evidence needs proper priors, but that of {list_some(map(repr, flat))} is flat. "
            "Give a distribution that you believe: on a bounded support, pj.Uniform, pj.Dirichlet "
            "and pj.LKJCholesky can be flat and proper. Or compare models by pj.loo."
        )
    for name in (site.name for site in parameters):
        if (lacks := structure.prior(name).lacks) and name not in added:
            raise ModelError(
                f"The evidence needs proper priors, but without {lacks}pj.Normal(...) that of "
                f"{name!r} is partly flat. Give its process that argument, or compare models by "
                "pj.loo."
            )


def require_a_level(target: Target, x: np.ndarray) -> None:
    """Refuse a prior from `m.add` that reads only differences, as a random walk's may."""
    slots = target.program.outputs
    blocks = target.layout.split(x)

    def log_prior(name: str, shift: float) -> float:
        point = blocks | {name: blocks[name] + shift}
        terms = target.program.evaluate((slots.log_priors, slots.log_jacobians), point)
        return sum(float(np.sum(term)) for kind in terms for term in kind.values())

    for name in (name for name in blocks if any(name in s.prior_of for s in target.sites)):
        shifted = [log_prior(name, shift) for shift in _SHIFTS]
        if np.allclose(shifted, log_prior(name, 0.0), _ROUNDING, _ROUNDING):
            raise ModelError(
                f"The evidence needs proper priors, but that of {name!r} stays the same when all "
                "its entries are shifted together. Add a prior for their level."
            )


def find_unknown_constants(structure: Structure) -> tuple[Problem, ...]:
    """The terms that the model does not guarantee to integrate to 1."""
    slots = structure.slots
    counted = slots.log_priors.keys() | slots.log_likelihoods.keys()
    added = [s.name for s in structure.having(Role.PRIOR, Role.LIKELIHOOD) if s.name in counted]
    families = {name: t.distribution for name, t in (slots.priors | slots.observations).items()}
    own = [name for name, family in families.items() if family and not is_built_in(family)]
    moving = [name for name in observations_of(structure).unverified if name not in added]
    fractional = [
        name
        for name, term in slots.observations.items()
        if structure.is_known(term.weights) and np.any(structure.evaluate(term.weights) % 1 > 0)
    ]
    causes = {
        "A term from m.add may lack constants, or be an improper prior": added,
        "A distribution of your own may lack constants": own,
        "A term whose value, rows or weights depend on a parameter is no density of data": moving,
        "A term with fractional weights is no density of data": fractional,
    }
    return tuple(
        Problem(
            "unnormalized",
            tuple(names),
            f"{cause}: {list_some(map(repr, names))}. The evidence takes each as it is written, so "
            "it is right only if they are normalised densities.",
        )
        for cause, names in causes.items()
        if names
    )


def find_undefined_regions(
    target: Target, x: np.ndarray, log_density: LogDensity
) -> tuple[Problem, ...]:
    """Priors that reach where the model is undefined, as a normal one on a scale does.

    The sampler never goes there, so it samples under a truncated prior that is not renormalised.
    Each prior with a known extent is probed at both ends, with the others at the draw `x`.
    """
    blocks = target.layout.split(x)
    owners, probes = [], []
    for name, prior in target.program.outputs.priors.items():
        declared = prior.location_scale
        if isinstance(prior.distribution, Uniform) and not prior.is_ordered:
            centre, reach = 0.0, _PROBED_LOGIT
        elif declared is not None and declared.scale is not None and not prior.support.event_ndim:
            centre, scale = target.program.evaluate((declared.loc, declared.scale), blocks)
            reach = _PROBED_SCALES * scale
        else:
            continue
        for end in (centre - reach, centre + reach):
            owners.append(name)
            probes.append(target.layout.join(blocks | {name: np.full(blocks[name].shape, end)}))
    undefined = np.isnan(log_density(np.array(probes))) if probes else np.zeros(0, bool)
    if not (names := tuple(dict.fromkeys(np.compress(undefined, owners).tolist()))):
        return ()
    message = (
        f"The model is undefined in part of the prior of {list_some(map(repr, names))}, as under a "
        "negative scale. That part counts as a likelihood of 0, which lowers the evidence. If the "
        "prior is meant to exclude it, say so with pj.Truncated or a positive family."
    )
    return (Problem("unnormalized", names, message),)
