"""What a fit's log likelihood is a likelihood of: its observations and, under REML, its design.

Integrating coefficients out under flat priors leaves the likelihood of the residuals from their
design X, times det(XᵀX)^(-1/2) (Harville 1974). Two such likelihoods compare only if X spans the
same space and has the same determinant, as after reordering or centring its columns.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from probjax.modeling.observations import Observations, observations_of
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.modeling.terms import Observation
from probjax.runtime.compiling import call
from probjax.runtime.errors import ModelError
from probjax.runtime.problems import warn

_MOST_COEFFICIENTS = 2000  # For which XᵀX is formed.
_LOG_DETERMINANT_TOLERANCE = 1e-3  # It would shift a test's statistic by as much.
_PROJECTION_TOLERANCE = 1e-4  # Relative.


@dataclass(frozen=True)
class Design:
    """How the `size` scalars that are integrated under flat priors enter the observed terms.

    `log_determinant` is that of XᵀX. `projections` are the squared lengths, in the space that X
    spans, of two functions of the responses' ranks. They are NaN if X cannot be established.
    """

    size: int
    log_determinant: float
    projections: tuple[float, ...]


@dataclass(frozen=True)
class Likelihood:
    """The observations, and the design of any restricted likelihood."""

    observations: Observations
    design: Design


def likelihood_of(structure: Structure, integrate: tuple[str, ...]) -> Likelihood:
    """The record for a fit that integrates these parameters out."""
    return Likelihood(observations_of(structure), _design(structure, integrate))


def require_same_design(one: Design, other: Design) -> None:
    """Refuse restricted likelihoods that do not compare."""
    cure = "To test coefficients, leave them out of integrate= in both fits."
    same = "Restricted likelihoods (REML) compare only if the same coefficients are integrated out"
    if one.size != other.size:
        raise ModelError(f"{same}, but these integrate {one.size} and {other.size}. {cure}")
    if math.isnan(one.log_determinant + other.log_determinant):
        warn(f"{same}. These fits have as many, but their designs could not be compared. {cure}")
    elif not np.allclose(one.projections, other.projections, _PROJECTION_TOLERANCE):
        raise ModelError(f"{same}, but these multiply different predictors. {cure}")
    elif abs(one.log_determinant - other.log_determinant) > _LOG_DETERMINANT_TOLERANCE:
        raise ModelError(
            f"{same}, in the same units, but these scale or code their predictors differently. "
            "Give both the same design."
        )


def _design(structure: Structure, integrate: tuple[str, ...]) -> Design:
    target = structure.target
    with_priors = {name for _, owners in target.layout.prior_of for name in owners}
    flat = tuple(name for name in integrate if name not in with_priors)
    size = sum(block.size for block in target.layout.blocks if block.name in flat)
    if not size:
        return Design(0, 0.0, ())
    unknown = Design(size, math.nan, ())
    terms = structure.slots.observations
    if size > _MOST_COEFFICIENTS or not all(structure.is_known(t.value) for t in terms.values()):
        return unknown
    gram, overlaps = call(_cross_products, target, _probes(structure), flat=flat, effects=integrate)
    scale = np.sqrt(np.diag(gram))
    if not (np.isfinite(gram).all() and np.all(scale > 0)):  # As when they enter by `m.add`.
        return unknown
    correlation = gram / scale / scale[:, None]
    sign, log_determinant = np.linalg.slogdet(correlation)
    if sign <= 0:
        return unknown
    overlaps = overlaps.T / scale[:, None]
    projections = np.sum(overlaps * np.linalg.solve(correlation, overlaps), axis=0)
    log_determinant += 2 * np.log(scale).sum()
    return Design(size, float(log_determinant), tuple(projections.tolist()))


def _probes(structure: Structure) -> dict[str, np.ndarray]:
    """Two numbers (first axis) for each observed value, whatever its row, term and units."""
    values = {}
    for name, term in structure.slots.observations.items():
        value, where, weight = structure.evaluate((term.value, term.where, term.weights))
        for mask in (where, weight):
            value = value if mask is None else np.where(mask.T != 0, value.T, np.nan).T
        values[name] = value
    pooled = pd.Series(np.concatenate([np.zeros(0), *(x.ravel() for x in values.values())]))
    ranks = pooled.rank(method="dense").fillna(0.0).to_numpy()
    both = np.stack([2 * ranks / ranks.max(initial=1.0) - 1, np.cos(ranks**2)])
    pieces = np.split(both, np.cumsum([x.size for x in values.values()]), axis=1)
    return {
        name: piece.reshape(2, *value.shape)
        for (name, value), piece in zip(values.items(), pieces, strict=False)
    }


def _cross_products(
    target: Target, probes: dict[str, Array], *, flat: tuple[str, ...], effects: tuple[str, ...]
) -> tuple[Array, Array]:
    """XᵀX, and the probes times X. X is the slope of the families' arguments, at the origin."""
    layout = target.layout.without([name for name in target.layout.names if name not in flat])

    def design(coefficients: Array) -> dict[str, list[Array]]:
        blocks = target.layout.split(jnp.zeros(target.layout.size)) | layout.split(coefficients)
        # A coefficient may act through the mean of other effects, as in a centred hierarchy.
        for name in target.layout.names:
            declared = target.evaluate(blocks).priors[name].location_scale
            if name in effects and declared is not None:
                blocks[name] = jnp.broadcast_to(declared.loc, blocks[name].shape)
        terms = target.evaluate(blocks).observations
        return {name: _arguments(term) for name, term in terms.items()}

    origin = jnp.zeros(layout.size)
    terms = target.evaluate(jnp.zeros(target.layout.size)).observations
    arguments, pull = jax.vjp(design, origin)

    def times_design(vectors: dict[str, list[Array]]) -> Array:
        weighted = {n: [_weighted(terms[n], v) for v in parts] for n, parts in vectors.items()}
        return pull(weighted)[0]

    def column(unit: Array) -> Array:
        return times_design(jax.jvp(design, (origin,), (unit,))[1])

    def overlap(probe: dict[str, Array]) -> Array:
        return times_design({n: [probe[n]] * len(parts) for n, parts in arguments.items()})

    return jax.lax.map(column, jnp.eye(layout.size)), jax.vmap(overlap)(probes)


def _arguments(term: Observation) -> list[Array]:
    """Each of the family's arguments as a number for each observed value."""
    shape = term.value.shape
    arguments = []
    for leaf in jax.tree.leaves(term.distribution):
        leaf = jnp.asarray(leaf, float)
        # An axis that the value lacks, such as one of categories, is summed with unlike weights.
        while leaf.ndim > len(shape) or not _broadcasts(leaf.shape, shape):
            leaf = leaf @ np.sqrt(np.arange(1.0, leaf.shape[-1] + 1))
        arguments.append(jnp.broadcast_to(leaf, shape))
    return arguments


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return all(own in (1, other) for own, other in zip(shape[::-1], to[::-1], strict=False))


def _weighted(term: Observation, values: Array) -> Array:
    """Times the rows' frequencies, and 0 where they are left out."""
    values = values.T.astype(float)
    if (included := term.included()) is not None:
        values = jnp.where(included.T, values, 0.0)
    return (values if term.weights is None else values * term.weights.T).T
