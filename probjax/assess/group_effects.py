"""Which of a model's parameters are group effects, for means that set them aside."""

import math
from collections.abc import Mapping

import jax
import numpy as np

from probjax.modeling.discrete import discrete_names
from probjax.modeling.encoded import Encoded
from probjax.modeling.prediction.effects import Source
from probjax.modeling.sites import Role, Site
from probjax.modeling.structure import Structure
from probjax.program.degree import PRODUCTS
from probjax.runtime.errors import ModelError, list_some, require_known
from probjax.runtime.problems import warn

Effects = str | Mapping[str, str]

_SOURCES = {"fitted": None, "zero": Source(at_mean=True), "new": Source()}


def replaced_effects(structure: Structure, effects: Effects) -> dict[str, Source]:
    """The parameters that `effects=` takes from their priors, and not from the fit."""
    choices = list(effects.values()) if isinstance(effects, Mapping) else [effects]
    for choice in (x for x in choices if not isinstance(x, str) or x not in _SOURCES):
        raise ValueError(f'effects must be "fitted", "zero" or "new", not {choice!r}.')
    if not isinstance(effects, Mapping):
        effects = {} if effects == "fitted" else dict.fromkeys(_group_effects(structure), effects)
    unknowns = [site.name for site in structure.having(Role.PARAMETER, Role.FIXED)]
    for name in (name for name in effects if name in structure.placings):
        raise ModelError(f"effects= names {name!r}, but a process always keeps its fitted values.")
    require_known(
        effects, [name for name in unknowns if name not in structure.placings], "effects="
    )
    sources = {name: own for name, choice in effects.items() if (own := _SOURCES[choice])}
    for name in sources:
        is_added = any(name in term.prior_of for term in structure.having(Role.PRIOR))
        if structure.sites[name].family is None or is_added:
            raise ModelError(
                f"{name!r} cannot be taken from its prior, which is flat or comes partly from "
                'm.add. Name the others, as in effects={"name": "zero"}.'
            )
    return sources


def _group_effects(structure: Structure) -> list[str]:
    """Those with a value for each group, whose population the model describes by other unknowns."""
    if isinstance(function := structure.model.function, Encoded):
        return list(function.outline.factors)
    axes = structure.axes
    indexed = axes.levels.keys() | axes.looked_up
    arrays = [s for s in structure.having(Role.PARAMETER) if math.prod(s.shape) > 1]
    arrays = [site for site in arrays if site.name not in structure.placings and not site.fills]
    arrays = [s for s in arrays if s.dimensions or s.name not in discrete_names(structure.target)]
    by_group = [
        s.name for s in arrays if not indexed.isdisjoint(axes.graph.of(structure.slot(s.name)))
    ]
    hierarchical = [s.name for s in arrays if s.parents or _is_non_centred(structure, s)]
    found = [name for name in hierarchical if name in by_group]
    doubtful = [name for name in hierarchical if name not in by_group]
    if not found and (candidates := doubtful or by_group):
        raise ModelError(
            "No parameter is known to be a group effect: one that labels index, and whose prior "
            f"depends on other parameters. If {list_some(map(repr, candidates))} may be, say so, "
            f'as in effects={{{candidates[0]!r}: "zero"}}.'
        )
    if doubtful:
        warn(
            f"The group effects are taken to be {list_some(map(repr, found))}, and not "
            f"{list_some(map(repr, doubtful))}, which no labels index. To choose, give effects= a "
            "dict by name."
        )
    return found


def _is_non_centred(structure: Structure, site: Site) -> bool:
    """Whether it has a standard prior, and is multiplied by another unknown, as in `sd * z`."""
    declared = structure.prior(site.name).location_scale
    if declared is None or not all(map(structure.is_known, jax.tree.leaves(declared))):
        return False
    loc, scale, others = structure.evaluate(declared)
    is_unit = (
        np.all(scale == 1) if scale is not None else np.all(others[0] == np.eye(site.shape[-1]))
    )
    if np.any(loc) or not is_unit:
        return False
    unknowns = structure.having(Role.PARAMETER, Role.FIXED)
    sources = structure.flow.sources({structure.slot(own.name): own.name for own in unknowns})
    for step in structure.flow.steps:
        if step.name in (*PRODUCTS, "div") and not structure.relevant.isdisjoint(step.outputs):
            # The first time that it meets another unknown, which is before any sum with them.
            sides = [sources[slot] for slot in step.inputs]
            if {site.name} in sides and any(side and site.name not in side for side in sides):
                return True
    return False
