"""What `pj.bootstrap` returns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from probjax.modeling.identity import describe, quantities_from
from probjax.modeling.layout import (
    Names,
    Quantity,
    select,
    selected_names,
)
from probjax.modeling.model import Model
from probjax.runtime.errors import (
    require_level,
)
from probjax.runtime.problems import Problem
from probjax.runtime.results import Saved
from probjax.runtime.saving import Content

_COLUMNS = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Saved):
    """`boot[name]` has a row for each replica that succeeded; `failed` counts the others."""

    kind = "bootstrap"

    replicas: dict[str, np.ndarray]
    estimates: dict[str, Any]
    _quantities: tuple[Quantity, ...]
    failed: int
    problems: tuple[Problem, ...]
    device: str
    model: Model | None

    def __getitem__(self, name: str) -> np.ndarray:
        return select(self._quantities, [name], "The call")[0].take(self.replicas)

    @property
    def se(self) -> dict[str, Any]:
        """The standard deviation of the replicas, by name."""
        return {name: np.std(_enough(self[name]), axis=0, ddof=1) for name in self.replicas}

    def interval(self, name: str = "statistic", level: float = 0.95) -> tuple[Any, Any]:
        """The percentile interval.

        Args:
            name: A quantity, or one row of the summary.
            level: The probability that it covers.

        Returns:
            `(lower, upper)`, each of the quantity's shape.
        """
        lower, upper = _percentiles(_enough(self[name]), require_level(level))
        return lower, upper

    def summary(self, level: float = 0.95, *, names: Names = None) -> pd.DataFrame:
        """A row for each scalar: its estimate, standard error and percentile interval.

        Args:
            level: The probability that each interval covers.
            names: A quantity, a row such as "u[Anoka]", or a list of these. By default, all.

        Returns:
            The rows in the order asked, with the columns estimate, se, lower and upper.
        """
        level = require_level(level)
        chosen = select(self._quantities, names)
        blocks = [np.zeros((len(_COLUMNS), 0))]
        for selection in chosen:
            replicas = _enough(selection.take(self.replicas))
            se = np.std(replicas, axis=0, ddof=1)
            figures = [selection.take(self.estimates), se, *_percentiles(replicas, level)]
            blocks.append(np.array([np.ravel(figure) for figure in figures]))
        return pd.DataFrame(np.hstack(blocks).T, selected_names(chosen), _COLUMNS)

    def _to_content(self) -> Content:
        content = super()._to_content()
        del content["model"]  # Nothing that it does needs a model.
        return content | {"quantities": describe(self._quantities)}

    @classmethod
    def _from_content(cls, content: Content, model: object) -> Self:
        rebuilt = {"quantities": quantities_from(content["quantities"]), "model": None}
        return super()._from_content(content | rebuilt, model)

    def _title(self) -> str:
        count = len(next(iter(self.replicas.values())))
        return f"Bootstrap of {', '.join(self.replicas)}: {count} replicas, {self.failed} failed"


def _enough(replicas: np.ndarray) -> np.ndarray:
    """The replicas, or NaNs if they are too few to have a spread."""
    return replicas if len(replicas) > 1 else np.full((2, *replicas.shape[1:]), np.nan)


def _percentiles(replicas: np.ndarray, level: float) -> np.ndarray:
    tail = (1 - level) / 2
    return np.quantile(replicas, [tail, 1 - tail], axis=0)
