"""The design X of the coefficients that a restricted likelihood (REML) integrates out.

Integrating them under flat priors leaves the likelihood of the residuals from X, times
det(XᵀX)^(-1/2) (Harville 1974). Two such likelihoods compare only if X spans the same space and has
the same determinant, as after reordering or centring its columns.

X is read from the linear predictors: on the way from the coefficients to the families' arguments,
the last values that are linear in them. So no link, offset or variance function changes it.
"""

import itertools
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import cast

import jax
import numpy as np

from probjax.distributions.fields import GaussianField
from probjax.distributions.supports import Real
from probjax.fit.settings import Settings
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError, list_some
from probjax.runtime.problems import warn

# The limits within which X is formed.
_MOST_COEFFICIENTS = 2000
_MOST_ELEMENTS = 50_000_000

_LINEARITY_TOLERANCE = 1e-9  # Relative.
_LOG_DETERMINANT_TOLERANCE = 1e-3  # It would shift a test's statistic by as much.
_PROJECTION_TOLERANCE = 1e-4  # Relative.
_COLLINEAR = 1e-13  # An eigenvalue of the columns' correlations.
_INVOLVED = 1e-4  # An entry of its unit eigenvector.


@dataclass(frozen=True)
class Design:
    """How the `size` scalars that are integrated under flat priors enter the observed terms.

    `log_determinant` is that of XᵀX, or NaN if X cannot be established. `projections` are the
    squared lengths, in the space that X spans, of two functions of the responses' ranks.
    """

    size: int
    log_determinant: float
    projections: tuple[float, ...]


@np.errstate(all="ignore")
def design_of(structure: Structure, integrate: tuple[str, ...]) -> Design:
    """The design of a fit that integrates these parameters out. It is worked out in NumPy."""
    coefficients = _Coefficients(structure, integrate)
    if not (size := coefficients.size):
        return Design(0, 0.0, ())
    unknown = Design(size, math.nan, ())
    if (products := _products(coefficients)) is None:
        return unknown
    gram, overlaps = products
    scale = np.sqrt(np.diag(gram))
    correlation = gram / scale / scale[:, None]
    sign, log_determinant = np.linalg.slogdet(correlation)
    if not (sign > 0 and np.isfinite(log_determinant)):  # As when they enter by `m.add`.
        return unknown
    overlaps /= scale[:, None]
    projections = np.sum(overlaps * np.linalg.solve(correlation, overlaps), axis=0)
    log_determinant += 2 * np.log(scale).sum()
    return Design(size, float(log_determinant), tuple(projections.tolist()))


@np.errstate(all="ignore")
def require_no_collinear_process(structure: Structure, settings: Settings) -> None:
    """Refuse a coefficient that is collinear with the part of a process that has a flat prior.

    An intercept beside a random walk is one. The likelihood is flat in it but for rounding, which a
    search would follow.
    """
    layout, priors = structure.target.layout, structure.slots.priors
    flat = [name for name in settings["integrate"] if priors[name].lacks]
    with_priors = {name for _, owners in layout.prior_of for name in owners}
    free = [
        name
        for name in layout.names
        if name not in settings["integrate"] and type(priors[name].support) is Real
        if not (settings["priors"] and name in with_priors)
    ]
    if not (flat and free) or structure.having(Role.LIKELIHOOD):
        return
    coefficients = _Coefficients(structure, flat, free)
    if (products := _products(coefficients)) is None:
        return
    scale = np.sqrt(np.diag(products[0]))
    seen = np.flatnonzero(scale > 0)
    values, vectors = np.linalg.eigh((products[0] / scale / scale[:, None])[np.ix_(seen, seen)])
    is_tied = np.abs(vectors[:, values < _COLLINEAR]).max(axis=1, initial=0) > _INVOLVED
    tied = set(coefficients.owners[seen[is_tied]].tolist())
    if (collinear := [n for n in free if n in tied]) and (own := [n for n in flat if n in tied]):
        raise ModelError(
            f"{list_some(map(repr, collinear))} cannot be told from the flat part of {own[0]!r}. A "
            "walk already holds an intercept, a walk of order 2 and a spline a slope, and a season "
            f"its dummies. Remove that term, or give the process {priors[own[0]].lacks}."
        )


def _products(coefficients: "_Coefficients") -> tuple[np.ndarray, np.ndarray] | None:
    """XᵀX, and Xᵀ times two functions of the responses' ranks; None if X is not to be had."""
    structure, size = coefficients.structure, coefficients.size
    terms = structure.slots.observations
    entries = sum(structure.flow.size(term.value) for term in terms.values())
    if size > _MOST_COEFFICIENTS or size * entries > _MOST_ELEMENTS:
        return None
    data = {name: (term.value, term.where, term.weights) for name, term in terms.items()}
    if not (data and all(map(structure.is_known, jax.tree.leaves(data)))):
        return None

    observed = {name: _values_and_weights(*structure.evaluate(x)) for name, x in data.items()}
    counted: list[np.ndarray] = [np.compress(w > 0, values) for values, w in observed.values()]
    levels = np.unique(np.concatenate(counted))
    gram = np.zeros((size, size))
    overlaps = np.zeros((size, 2))
    for name, (values, weights) in observed.items():
        ranks = np.searchsorted(levels, values) + 1.0  # Free of the rows' order and of units.
        probes = np.column_stack([2 * ranks / len(levels) - 1, np.cos(ranks**2)])
        shape = structure.flow.shapes[terms[name].value]
        for slopes in coefficients.slopes(jax.tree.leaves(terms[name].distribution), shape):
            kept = np.where(weights > 0, slopes, 0.0)
            gram += kept * weights @ kept.T
            overlaps += kept * weights @ probes
    return gram, overlaps


def require_same_design(one: Design, other: Design) -> None:
    """Refuse restricted likelihoods that do not compare."""
    cure = (
        "To test coefficients, fit both without reml=True, or leave them out of integrate=. A "
        "process's flat part counts among them, so give a process that only one fit has initial= "
        "or slope=."
    )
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


class _Coefficients:
    """What is integrated under a flat prior, and any `others`, as all that varies in a model.

    The flat part of a process is among them, after the whole parameters.
    """

    def __init__(
        self, structure: Structure, integrate: Collection[str], others: Collection[str] = ()
    ) -> None:
        whole, priors = structure.target.layout, structure.slots.priors
        with_priors = {name for _, owners in whole.prior_of for name in owners}
        self.structure = structure
        self.effects = [name for name in whole.names if name in integrate]
        self.layout = whole.only([*others, *(n for n in self.effects if n not in with_priors)])
        self.directions = {
            name: cast(GaussianField, priors[name].distribution)._flat_directions()
            for name in self.effects
            if priors[name].lacks
        }
        copies = {block.name: math.prod(block.shape[:-1]) for block in whole.blocks}
        parts = ([name] * (copies[name] * len(rows)) for name, rows in self.directions.items())
        self.owners = np.array([*self.layout.owner_of_each, *itertools.chain(*parts)])
        self.size = len(self.owners)

    def slopes(self, arguments: Iterable[Slot], shape: tuple[int, ...]) -> list[np.ndarray]:
        """(coefficient, observed value) for each distinct linear predictor behind `arguments`."""
        predictors = self._linear_predictors(arguments)
        at_origin = self._evaluate(predictors, np.zeros(self.size))
        slopes = np.empty((len(predictors), self.size, math.prod(shape)))
        for j, unit in enumerate(np.eye(self.size)):
            for k, moved in enumerate(self._evaluate(predictors, unit)):
                slopes[k, j] = _for_each_value(moved - at_origin[k], shape)
        distinct: list[np.ndarray] = []
        for each in slopes:  # One may serve twice, as the mean and in the variance.
            if not any(np.allclose(each, other, atol=0, equal_nan=True) for other in distinct):
                distinct.append(each)
        return distinct

    def _linear_predictors(self, arguments: Iterable[Slot]) -> list[Slot]:
        flow = self.structure.flow
        move = np.random.default_rng(0).uniform(0.5, 1.5, self.size)
        pending = list(dict.fromkeys(arguments))
        found = []
        for slot in pending:
            if slot not in self.structure.program.varying or flow.dtypes[slot].kind != "f":
                continue
            behind, here, ahead = (self._evaluate([slot], k * move)[0] for k in (-1, 0, 1))
            if np.array_equal(ahead, here, True) and np.array_equal(behind, here, True):
                continue
            allowed = _LINEARITY_TOLERANCE * (np.abs(here) + np.abs(ahead))
            if not (np.any(np.abs(ahead + behind - 2 * here) > allowed) or np.isinf(allowed).any()):
                found.append(slot)
            elif slot in flow.makers:
                pending += [x for x in dict.fromkeys(flow.makers[slot].inputs) if x not in pending]
        return found

    def _evaluate(self, slots: list[Slot], coefficients: np.ndarray) -> list[np.ndarray]:
        """With the other effects at their priors' centres, and the rest at the origin."""
        program = self.structure.program
        whole = self.structure.target.layout
        blocks = whole.split(np.zeros(whole.size)) | self.layout.split(coefficients)
        for name in self.effects:  # A coefficient may be such a centre, in a centred hierarchy.
            if (declared := program.outputs.priors[name].location_scale) is not None:
                centre = program.evaluate(declared.loc, blocks, known=self.structure.from_numpy)
                blocks[name] = np.broadcast_to(centre, blocks[name].shape)
        for name, rows in self.directions.items():
            own = coefficients[self.owners == name].reshape(*blocks[name].shape[:-1], len(rows))
            blocks[name] = blocks[name] + own @ rows
        values: list[np.ndarray] = program.evaluate(slots, blocks, known=self.structure.from_numpy)
        return values


def _values_and_weights(
    value: np.ndarray, where: np.ndarray | None, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Both flat. A value that is left out has the weight 0."""
    frequency = np.ones(value.shape).T  # Transposed, the row axis broadcasts.
    if weights is not None:
        frequency = frequency * weights.T
    if where is not None:
        frequency = np.where(where.T != 0, frequency, 0.0)
    return value.astype(float).ravel(), frequency.T.ravel()


def _for_each_value(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An axis that the observed value lacks, such as one of categories, is summed unevenly."""

    def broadcasts(own: tuple[int, ...]) -> bool:
        pairs = zip(own[::-1], shape[::-1], strict=False)
        return len(own) <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)

    while not broadcasts(array.shape):
        array = array @ np.sqrt(np.arange(1.0, array.shape[-1] + 1))
    return np.broadcast_to(array, shape).ravel()
