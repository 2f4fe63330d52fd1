"""A linear predictor: coefficients times a design, plus offsets, group effects and processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.formulas.arguments import Arguments, Numbers
from probjax.formulas.designs import (
    REDUNDANT,
    first_redundant,
    fit_design,
    require_independent,
    triangle,
)
from probjax.formulas.group_effects import GroupEffects, fit_group_effects
from probjax.formulas.parsing import Bar, Side
from probjax.formulas.priors import Parameter, joint_normal
from probjax.formulas.scales import WIDTH, Scale, without_leverage
from probjax.formulas.smooths import Smooth, fit_smooth, lines_of, with_slopes
from probjax.modeling.data import Data
from probjax.modeling.labels import Labels
from probjax.modeling.statements import Recorder
from probjax.runtime.problems import warn

Latent = GroupEffects | Smooth

_ROUNDING = 1e-6  # A prior mean below this share of its sd is taken to be 0.


@dataclass(frozen=True)
class Predictor:
    """What one formula's right side computes.

    Attributes:
        coef: None if the design has no columns.
        design: Its key among the arguments.
        offsets: Their keys.
        latent: The group effects and processes: one tuple, or one for each of some classes.
    """

    coef: Parameter | None
    design: str
    offsets: tuple[str, ...]
    latent: tuple[tuple[Latent, ...], ...]

    @property
    def terms(self) -> list[Latent]:
        return [term for terms in self.latent for term in terms]

    def __call__(self, m: Recorder, values: Mapping[str, Array], data: Data) -> Array:
        """A value for each row; or for a categorical response, one for each class but the first."""
        parts = [data[key] for key in self.offsets]
        if self.coef is not None:
            parts.append(data[self.design] @ values[self.coef.name])
        latent = [[term(m, values, data) for term in terms] for terms in self.latent]
        if self.coef is None or len(self.coef.shape) == 1:
            parts += latent[0]
        elif self.terms:
            parts.append(jnp.stack([sum(own[1:], own[0]) for own in latent], axis=1))
        return sum(parts[1:], parts[0]) if parts else jnp.zeros(len(data[self.design]))


def fit_offsets(side: Side, arguments: Arguments) -> tuple[str, ...]:
    """Their keys among the arguments."""
    return tuple(arguments.read(Numbers, [code]) for code in side.offsets)


def fit_predictor(
    side: Side,
    suffix: str,
    scale: Scale,
    arguments: Arguments,
    *,
    has_prior: bool,
    has_cutpoints: bool = False,
    classes: Labels = (),
) -> Predictor:
    """The predictor of one right side, with its default priors.

    Args:
        side: The terms.
        suffix: For the names of its parameters, such as "_sigma".
        scale: Of its values.
        arguments: Gains whatever the terms read.
        has_prior: Whether the user gives the coefficients a prior, which settles redundant ones.
        has_cutpoints: Whether those of an ordinal response take the intercept's place.
        classes: Those of a categorical response but the first, each of which gets its own terms.
    """
    terms = ((), *filter(None, side.fixed)) if has_cutpoints else side.fixed
    design, matrix = fit_design(terms, arguments.table, arguments.scope)
    suffixes = [f"{suffix}_{label}" for label in classes] or [suffix]
    smooths = [
        [fit_smooth(call, own, scale, arguments) for call in side.processes] for own in suffixes
    ]
    lines = [lines_of(smooth, arguments) for smooth in smooths[0]]
    ones = np.ones((len(matrix), 1))
    weights = arguments.weights
    if not scale.is_linear:
        weights = without_leverage(np.hstack([matrix[:, design.main_effects], *lines]), weights)
    upper = triangle(np.hstack([matrix, *lines, ones]), weights)
    count = len(design.names)
    if not has_prior:
        owner = f"the formula for {suffix[1:]}" if suffix else "the formula"
        require_independent(upper[:count, :count], design.names, owner)
    has_level = upper[-1, -1] ** 2 < REDUNDANT or bool(side.offsets)  # The columns span a constant.
    for walk in (own for own in smooths[0] if own.kind == "rw" and not has_level):
        warn(
            f"{walk.name} starts from 0, and the formula has no intercept to hold its level. The "
            "jump from 0 then counts as one of its steps, and inflates its sd. Keep the intercept."
        )
    kept = _independent_columns(upper[:, :-1], count)
    loc, root = _default_prior(upper, kept, scale)

    latent: list[tuple[Latent, ...]] = []
    for own_suffix, own in zip(suffixes, smooths, strict=True):
        sloped = _sloped(own, lines, kept[count:], np.linalg.norm(root[count:], axis=1))
        latent.append((*_group_effects(side.bars, own_suffix, scale, arguments), *sloped))
    first = int(has_cutpoints)
    design = replace(design, names=design.names[first:])
    key = arguments.add("design" + suffix.replace("_", " of ", 1), design, matrix[:, first:])
    coef = None
    if design.names:
        copies = np.eye(len(suffixes))
        prior = joint_normal(
            np.repeat(loc[first:count], len(copies)), np.kron(root[first:count], copies)
        )
        labels = (design.names, classes) if classes else (design.names,)
        coef = Parameter(f"coef{suffix}", prior, labels, is_coefficient=True)
    return Predictor(coef, key, fit_offsets(side, arguments), tuple(latent))


def _independent_columns(upper: np.ndarray, count: int) -> np.ndarray:
    """Which add something to those before them. The lines, after `count`, go from last to first.

    So where a design holds the sum of a spline's lines, the first copy is the reference.
    """
    kept = np.ones(upper.shape[1], bool)
    if first_redundant(upper) is None:
        return kept
    basis = np.zeros((0, len(upper)))
    for place in [*range(count), *range(len(kept) - 1, count - 1, -1)]:
        rest = column = upper[:, place]
        for _ in range(2):  # Gram-Schmidt keeps its digits only if it is done twice.
            rest = rest - basis @ rest @ basis
        kept[place] = np.linalg.norm(rest) > REDUNDANT * np.linalg.norm(column)
        if kept[place]:
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
    return kept


def _default_prior(
    upper: np.ndarray, kept: np.ndarray, scale: Scale
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and a root of the covariance of Zellner's g-prior, about a constant predictor.

    It is worth 1 / WIDTH² of a typical row, however the columns are scaled, centred or coded.
    Independent priors are not: the main effect of a factor that is crossed with a calendar year is
    hundreds of times the response's sd. `upper` is the `triangle` of the columns and a constant.
    """
    columns, constant = upper[:, :-1][:, kept], scale.centre * upper[:, -1]
    basis, factor = np.linalg.qr(columns)
    inverse = np.linalg.inv(factor)
    along = basis.T @ constant
    # Without an intercept, the columns may have to reach a level that they cannot hold exactly.
    unit = np.hypot(scale.unit, np.linalg.norm(constant - basis @ along))
    loc, root = np.zeros(len(kept)), np.eye(len(kept))
    loc[kept] = inverse @ along
    root[np.ix_(kept, kept)] = WIDTH * unit * inverse
    is_rounding = np.abs(loc) < _ROUNDING * np.linalg.norm(root, axis=1)
    return np.where(is_rounding, 0.0, loc), root


def _sloped(
    smooths: Sequence[Smooth], lines: Sequence[np.ndarray], kept: np.ndarray, sds: np.ndarray
) -> list[Smooth]:
    """With coefficients for the `kept` ones among their lines, which have these prior sds."""
    result, first = [], 0
    for smooth, own in zip(smooths, lines, strict=True):
        places = slice(first, first := first + own.shape[1])
        result.append(with_slopes(smooth, kept[places], sds[places][kept[places]]))
    return result


def _group_effects(
    bars: Sequence[Bar], suffix: str, scale: Scale, arguments: Arguments
) -> list[GroupEffects]:
    by_factor: dict[frozenset[object], list[Bar]] = {}
    for bar in dict.fromkeys(bars):
        by_factor.setdefault(frozenset(bar.factors), []).append(bar)
    return [
        fit_group_effects(own, own[0].name + suffix, scale, arguments) for own in by_factor.values()
    ]
