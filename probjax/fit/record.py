"""What a fit found. The modules that work on a fit take this; `Fit` offers them as methods."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from probjax.fit.reml import Design, design_of
from probjax.fit.settings import Settings, restricted
from probjax.modeling.identity import ModelResult, Origin, Pooling, structure_of
from probjax.modeling.layout import Quantity, scalar_owners
from probjax.modeling.model import Model
from probjax.modeling.observations import Observations, observations_of
from probjax.modeling.record import ModelRecord
from probjax.runtime.errors import ModelError
from probjax.runtime.placement import placed
from probjax.runtime.problems import Problem, warn
from probjax.runtime.saving import Content

# These problems are with the errors, the integral or a prior. The optimum itself is regular.
NOT_OF_THE_OPTIMUM = ("few_units", "poor_approximation", "prior_conflict", "truncation")


class Info(Pooling, total=False):
    """The dict `Fit.info`: figures from a fit's checks, and notes on how its data were read.

    A key is present only where it applies.

    Attributes:
        clustered: For a sandwich, whether it was given clusters.
        sandwich_units: For a sandwich, the number of independent units: clusters, or else rows
            times their weights. Rows that are left out do not count.
        effective_units: For a sandwich, the smallest effective number of units behind any
            standard error.
        integration_error: With integrated effects, the exact log likelihood minus the fit's, as
            estimated by importance sampling. It is 0 where the integral is exact.
        integration_error_se: The Monte Carlo standard error of `integration_error`.
        integration_checked: The share of the integrated scalars that this estimate covers.
        time_units: For each process at dates, the calendar step in which it counts time.
        imputed: For each observed term with imputed entries, their number.
        dropped_rows: The number of rows that a formula left out for missing values.
        classes: The labels of a formula's categorical response, in order. Of two, the second is
            the success.
        summed: The names of the discrete unknowns that were summed out.
        averaged: The names of the quantities derived from those. Their estimates and errors are
            the means and standard deviations of draws.
    """

    clustered: bool
    sandwich_units: float
    effective_units: float
    integration_error: float
    integration_error_se: float
    integration_checked: float
    time_units: dict[str, str]
    imputed: dict[str, int]
    dropped_rows: int
    classes: tuple[Hashable, ...]
    summed: tuple[str, ...]
    averaged: tuple[str, ...]


@dataclass(frozen=True)
class Likelihood:
    """What a fit's log likelihood is a likelihood of."""

    observations: Observations
    design: Design


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord(ModelResult):
    """The fields of a `Fit`, whose help describes the public ones."""

    _records = (Likelihood, Observations, Design)

    params: dict[str, np.ndarray]
    se: dict[str, np.ndarray]
    log_likelihood: float
    converged: bool
    problems: tuple[Problem, ...]
    free: tuple[str, ...]
    parameter_count: int
    observation_count: float
    settings: Settings
    model: Model | None
    _quantities: tuple[Quantity, ...]
    _real: tuple[str, ...]  # Those on the whole line, where 0 is a value worth testing.
    _bounds: np.ndarray  # The least and the greatest value (two rows) of each row of the summary.
    _covariance: np.ndarray | None
    _position: np.ndarray  # The model's flat unconstrained vector, integrated parameters included.
    _root: np.ndarray | None  # Times its transpose, the covariance of the free part of that.
    _origin: Origin | None = None
    info: Info = field(default_factory=Info)
    _lack: np.ndarray | None = None  # The share of each row's variance that a sandwich lacks.
    _likelihood: Likelihood | None = None  # As read from a file, which holds no data.

    @property
    def _is_regular(self) -> bool:
        """Whether the optimum is a smooth one, with an error for every parameter."""
        has_errors = self._covariance is not None and not np.isnan(self._covariance).any()
        return has_errors and all(p.kind in NOT_OF_THE_OPTIMUM for p in self.problems)

    @placed
    def _what_was_fitted(self) -> Likelihood | None:
        """None for a fit that has no model, and whose file did not record this."""
        if self._likelihood is not None or self.model is None:
            return self._likelihood
        structure = structure_of(self)
        design = design_of(structure, tuple(self.settings["integrate"]))
        return Likelihood(observations_of(structure), design)

    def _require_smooth(self, places: np.ndarray, job: str) -> None:
        """Refuse these rows of the summary if any is a discrete unknown's, or derived from one."""
        drawn = (*self.info.get("summed", ()), *self.info.get("averaged", ()))
        for name in set(scalar_owners(self._quantities)[places].flat).intersection(drawn):
            raise ModelError(
                f"{job} cannot be had for {str(name)!r}, which is a discrete unknown or depends "
                "on one. Use the draws of it from .draws(), or from pj.sample."
            )

    def _warn_if_clustered(self, job: str, cure: str) -> None:
        """For work that rests on the likelihood or the rows, where the errors did not."""
        if self.info.get("clustered"):
            warn(f"{job} takes the rows as independent, though the fit has clusters. {cure}")

    def _to_content(self) -> Content:
        content = super()._to_content()
        with contextlib.suppress(ModelError):  # A function that has changed must not stop a save.
            content["likelihood"] = self._what_was_fitted()
        return content

    @classmethod
    def _place_in(cls, content: Content) -> str:
        return content["settings"]["device"]

    @classmethod
    def _from_content(cls, content: Content, model: ModelRecord | None) -> Self:
        if model is not None and "reml" in content["settings"]:
            model = restricted(model)
        return super()._from_content(content, model)

    def _title(self) -> str:
        size = f"{self.parameter_count} parameter{'s' * (self.parameter_count != 1)}"
        state = "; ".join(f"{p.kind} in {', '.join(p.names)}" for p in self.problems)
        kind = "restricted log likelihood" if "reml" in self.settings else "log likelihood"
        return f"Fit of {size}, {kind} {self.log_likelihood:.6g}, {state or 'converged'}"

    def _pooled(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value)[None] for name, value in self.params.items()}
