"""`(terms | factor)`: normal effects for each group, which the rows index by their codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from probjax.distributions import LKJCholesky, MultivariateNormal, Normal
from probjax.formulas.arguments import Arguments, Labelled
from probjax.formulas.designs import (
    INTERCEPT,
    Design,
    fit_design,
    require_independent,
    triangle,
)
from probjax.formulas.parsing import Bar
from probjax.formulas.priors import Parameter
from probjax.formulas.scales import Scale, half_t
from probjax.formulas.table import Table
from probjax.modeling.data import Data
from probjax.modeling.statements import Recorder
from probjax.runtime.errors import DataError


@dataclass(frozen=True)
class GroupEffects:
    """All the effects of one factor.

    Attributes:
        factor: The key of its `Groups` among the arguments.
        design: That of the terms' matrix; None for an intercept alone.
        labels: Of the terms' columns.
        blocks: For each run of columns that are correlated, the name of its correlations' Cholesky
            factor. An uncorrelated column has None.
    """

    name: str
    factor: str
    design: str | None
    labels: tuple[str, ...]
    blocks: tuple[str | None, ...]
    parameters: tuple[Parameter, ...]

    def __call__(self, m: Recorder, values: Mapping[str, Array], data: Data) -> Array:
        factor, sd = data[self.factor], values[f"sd_{self.name}"]
        labels = list(self.labels)
        prior: Normal | MultivariateNormal = Normal(0.0, sd)
        if any(self.blocks):
            parts = [values[name] if name else np.ones((1, 1)) for name in self.blocks]
            chol = block_diag(*parts) if len(parts) > 1 else parts[0]
            prior = MultivariateNormal(np.zeros(len(labels)), chol=sd[:, None] * chol)
            correlations = jnp.where(np.eye(len(labels), dtype=bool), 1.0, chol @ chol.T)
            m.derive(f"corr_{self.name}", correlations, over=(labels, labels))
        effects = m.param(self.name, prior, shape=(), over=(factor, labels))
        if self.design is None:
            return effects[factor.codes, 0]
        return jnp.sum(data[self.design] * effects[factor.codes], axis=1)

    @property
    def correlations(self) -> list[str]:
        """The rows of a summary that hold each estimated correlation once."""
        blocks = (p.labels[0] for p in self.parameters if p.name in self.blocks)
        pairs = ((a, b) for own in blocks for i, a in enumerate(own) for b in own[i + 1 :])
        return [f"corr_{self.name}[{a},{b}]" for a, b in pairs]

    def described(self) -> str:
        spread = f"sd_{self.name}" + f" and corr_{self.name}" * any(self.blocks)
        return f"normal about 0, with {spread}"


@dataclass(frozen=True)
class _SideBySide:
    """The designs of several bars, as one matrix."""

    designs: tuple[Design, ...]

    @property
    def columns(self) -> frozenset[str]:
        return frozenset[str]().union(*(design.columns for design in self.designs))

    def __call__(self, table: Table) -> np.ndarray:
        return np.hstack([design(table) for design in self.designs])


def fit_group_effects(
    bars: Sequence[Bar], name: str, scale: Scale, arguments: Arguments
) -> GroupEffects:
    """The effects of these bars, which share a factor, under this name."""
    factor = arguments.read(Labelled, bars[0].factors)
    if len(groups := arguments.groups(factor)) < 2:
        raise DataError(
            f"The grouping factor {groups.name} has only one level, {groups.labels[0]!r}, so there "
            "is no variation between groups to estimate. Remove its group effect."
        )
    fitted = [fit_design(bar.terms, arguments.table, arguments.scope) for bar in bars]
    designs = tuple(design for design, _ in fitted)
    labels = tuple(label for design in designs for label in design.names)
    if labels.count(INTERCEPT) > 1:
        raise DataError(
            f"The group effects of {groups.name} have two intercepts, as a bar has one unless it "
            "is removed. Write (1 | group) + (0 + x | group), or (x || group)."
        )
    matrix = np.hstack([own for _, own in fitted])
    upper = triangle(matrix, arguments.weights)
    require_independent(upper, labels, f"the group effects of {groups.name}")
    design = None
    if labels != (INTERCEPT,):
        design = arguments.add(f"design of {name}", _SideBySide(designs), matrix)

    sizes = scale.effects * np.linalg.norm(np.linalg.inv(upper), axis=1)
    parameters = [Parameter(f"sd_{name}", half_t(sizes), (labels,))]
    blocks: list[str | None] = []
    for bar, own in zip(bars, (design.names for design in designs), strict=True):
        if not bar.is_correlated or len(own) == 1:
            blocks += [None] * len(own)
            continue
        number = f"_{len(parameters)}" * (len(parameters) > 1)
        chol, alias = f"chol_{name}{number}", f"corr_{name}{number}"
        parameters.append(Parameter(chol, LKJCholesky(len(own)), (own, own), alias=alias))
        blocks.append(chol)
    return GroupEffects(name, factor, design, labels, tuple(blocks), tuple(parameters))
