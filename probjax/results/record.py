"""The fields of a `Posterior`, apart from its methods, so that their modules can import it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from probjax.modeling.dimensions import SharedDimensions
from probjax.modeling.identity import ModelResult, Origin
from probjax.modeling.layout import Quantity
from probjax.modeling.model import Model
from probjax.runtime.problems import Problem


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorRecord(ModelResult):
    """The fields of a `Posterior`."""

    draws: Mapping[str, np.ndarray]
    stats: Mapping[str, np.ndarray]
    problems: tuple[Problem, ...]
    gradient_count: int
    info: Mapping[str, Any]
    model: Model | None
    _quantities: tuple[Quantity, ...]
    _mixing: np.ndarray  # Bulk ESS, tail ESS and R-hat of each scalar.
    _origin: Origin | None = None
    _dimensions: SharedDimensions | None = None  # None in older files.

    def __post_init__(self) -> None:
        for array in (*self.draws.values(), *self.stats.values()):
            array.flags.writeable = False

    def _title(self) -> str:
        chains, draws = self.stats["steps"].shape
        if "pareto_k" in self.info:
            method, k = self.info["method"], self.info["pareto_k"]
            return f"Posterior: {draws} approximate draws by {method}, Pareto k {k:.2f}"
        return f"Posterior: {chains} chain{'s' * (chains > 1)} of {draws} draws"

    def _pooled(self) -> dict[str, np.ndarray]:
        total = self.stats["steps"].size
        return {name: x.reshape(total, *x.shape[2:]) for name, x in self.draws.items()}
