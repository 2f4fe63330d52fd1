"""What a fit found. The modules that work on a fit take this; `Fit` offers them as methods."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probjax.modeling.identity import ModelResult, Origin
from probjax.modeling.layout import Quantity
from probjax.modeling.model import Model
from probjax.runtime.problems import Problem


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord(ModelResult):
    """The fields of a `Fit`."""

    params: dict[str, Any]
    se: dict[str, Any]
    log_likelihood: float
    converged: bool
    problems: tuple[Problem, ...]
    free: tuple[str, ...]
    """The parameters that are neither integrated nor fixed."""
    parameter_count: int
    observation_count: float
    settings: dict[str, Any]
    """`priors`, `integrate`, `quadrature`, `information` and `device`."""
    model: Model | None
    _quantities: tuple[Quantity, ...]
    _real: tuple[str, ...]  # Those on the whole line, where 0 is a value worth testing.
    _bounds: np.ndarray  # The least and the greatest value (two rows) of each row of the summary.
    _covariance: np.ndarray | None
    _position: np.ndarray  # The model's flat unconstrained vector, integrated parameters included.
    _root: np.ndarray | None  # Times its transpose, the covariance of the free part of that.
    _origin: Origin | None = None

    def _title(self) -> str:
        size = f"{self.parameter_count} parameter{'s' * (self.parameter_count != 1)}"
        state = "; ".join(f"{p.kind} in {', '.join(p.names)}" for p in self.problems)
        return f"Fit of {size}, log likelihood {self.log_likelihood:.6g}, {state or 'converged'}"

    def _pooled(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value)[None] for name, value in self.params.items()}
