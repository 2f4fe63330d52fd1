"""The design X of the coefficients that a restricted likelihood (REML) integrates out.

Integrating them under flat priors leaves the likelihood of the residuals from X, times
det(XᵀX)^(-1/2) (Harville 1974). Two such likelihoods compare only if X spans the same space and has
the same determinant, as after reordering or centring its columns.

X is read from the linear predictors: on the way from the coefficients to the families' arguments,
the last values that are linear in them. So no link, offset or variance function changes it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import jax
import numpy as np

from probjax.modeling.structure import Structure
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError
from probjax.runtime.problems import warn

# The limits within which X is formed.
_MOST_COEFFICIENTS = 2000
_MOST_ELEMENTS = 50_000_000

_LINEARITY_TOLERANCE = 1e-9  # Relative.
_LOG_DETERMINANT_TOLERANCE = 1e-3  # It would shift a test's statistic by as much.
_PROJECTION_TOLERANCE = 1e-4  # Relative.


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
    """That of a fit that integrates these parameters out. It is worked out in NumPy."""
    coefficients = _Coefficients(structure, integrate)
    size = coefficients.layout.size
    if not size:
        return Design(0, 0.0, ())
    unknown = Design(size, math.nan, ())
    terms = structure.slots.observations
    entries = sum(structure.flow.size(term.value) for term in terms.values())
    if size > _MOST_COEFFICIENTS or size * entries > _MOST_ELEMENTS:
        return unknown
    data = {name: (term.value, term.where, term.weights) for name, term in terms.items()}
    if not (data and all(map(structure.is_known, jax.tree.leaves(data)))):
        return unknown

    observed = {name: _values_and_weights(*structure.evaluate(x)) for name, x in data.items()}
    levels = np.unique(np.concatenate([values[w > 0] for values, w in observed.values()]))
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

    scale = np.sqrt(np.diag(gram))
    correlation = gram / scale / scale[:, None]
    sign, log_determinant = np.linalg.slogdet(correlation)
    if not (sign > 0 and np.isfinite(log_determinant)):  # As when they enter by `m.add`.
        return unknown
    overlaps /= scale[:, None]
    projections = np.sum(overlaps * np.linalg.solve(correlation, overlaps), axis=0)
    log_determinant += 2 * np.log(scale).sum()
    return Design(size, float(log_determinant), tuple(projections.tolist()))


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


class _Coefficients:
    """The integrated parameters with flat priors, as the only things in a model that vary."""

    def __init__(self, structure: Structure, integrate: tuple[str, ...]) -> None:
        whole = structure.target.layout
        with_priors = {name for _, owners in whole.prior_of for name in owners}
        self.structure = structure
        self.effects = [name for name in whole.names if name in integrate]
        self.layout = whole.without(
            [n for n in whole.names if n in with_priors or n not in integrate]
        )

    def slopes(self, arguments: Iterable[Slot], shape: tuple[int, ...]) -> list[np.ndarray]:
        """(coefficient, observed value) for each distinct linear predictor behind `arguments`."""
        predictors = self._linear_predictors(arguments)
        at_origin = self._evaluate(predictors, np.zeros(self.layout.size))
        slopes = np.empty((len(predictors), self.layout.size, math.prod(shape)))
        for j, unit in enumerate(np.eye(self.layout.size)):
            for k, moved in enumerate(self._evaluate(predictors, unit)):
                slopes[k, j] = _for_each_value(moved - at_origin[k], shape)
        distinct: list[np.ndarray] = []
        for each in slopes:  # One may serve twice, as the mean and in the variance.
            if not any(np.allclose(each, other, atol=0, equal_nan=True) for other in distinct):
                distinct.append(each)
        return distinct

    def _linear_predictors(self, arguments: Iterable[Slot]) -> list[Slot]:
        flow = self.structure.flow
        move = np.random.default_rng(0).uniform(0.5, 1.5, self.layout.size)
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
