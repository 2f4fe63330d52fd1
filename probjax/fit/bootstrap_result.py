"""What `pj.bootstrap` returns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from probjax.modeling.fingerprint import describe, quantities_from
from probjax.modeling.layout import Names, Quantity, select, selected_names
from probjax.modeling.model import Model
from probjax.runtime.errors import require_level
from probjax.runtime.problems import Problem
from probjax.runtime.results import Saved
from probjax.runtime.saving import Content

_COLUMNS = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Saved):
    """The result of `pj.bootstrap`: the replicas of each estimate.

    `boot[name]` gives the replicas of a quantity, or of one row of the summary such as
    `"beta[0]"`. A fit's integrated effects and discrete unknowns are not among the quantities, and
    nor is anything derived from them. The coefficients of a REML fit are.

    Attributes:
        replicas: For each quantity, an array of shape (replica, ...), with a row for each replica
            that had an estimate.
        estimates: For each quantity, its estimate from the original data.
        failed: The number of replicas that had no estimate, and are left out.
        problems: A `Problem` if any replica failed, and one if too few groups were resampled.
        device: Where the replicas were computed, such as `"cpu:0"`.
        model: The fit's model. It is None for a statistic, and after loading from a file.

    Examples:
        >>> def both(x):
        ...     return {"mean": x.mean(), "range": np.array([x.min(), x.max()])}
        >>> boot = pj.bootstrap(both, 100, data=np.arange(20.0))
        >>> boot["range"].shape
        (100, 2)
        >>> list(boot.summary().index)
        ['mean', 'range[0]', 'range[1]']
    """

    kind = "bootstrap"

    replicas: dict[str, np.ndarray]
    estimates: dict[str, np.ndarray]
    _quantities: tuple[Quantity, ...]
    failed: int
    problems: tuple[Problem, ...]
    device: str
    model: Model | None

    def __getitem__(self, name: str) -> np.ndarray:
        return select(self._quantities, [name], "The call")[0].take(self.replicas)

    @property
    def se(self) -> dict[str, np.ndarray]:
        """For each quantity, its standard error: the standard deviation of its replicas."""
        return {name: np.std(_enough(self[name]), axis=0, ddof=1) for name in self.replicas}

    def interval(
        self, name: str = "statistic", level: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give a percentile interval: the replicas' quantiles, with equal tails.

        Args:
            name: A quantity, or one row of the summary. The default suits a statistic that does not
                return a dict.
            level: The confidence level, between 0 and 1.

        Returns:
            `(lower, upper)`, each of the quantity's shape. NaN if under two replicas succeeded.

        Raises:
            ModelError: If the name is unknown.
            ValueError: If `level` is not between 0 and 1.
        """
        lower, upper = _percentiles(_enough(self[name]), require_level(level))
        return lower, upper

    def summary(self, level: float = 0.95, *, names: Names = None) -> pd.DataFrame:
        """Tabulate the estimates, with their standard errors and percentile intervals.

        Args:
            level: The confidence level of the intervals, between 0 and 1.
            names: A quantity, a row such as `"beta[0]"`, or a list of these. By default, all.

        Returns:
            A data frame with a row for each scalar, in the order asked, and the columns `estimate`,
            `se`, `lower` and `upper`.

        Raises:
            ModelError: If a name is unknown.
            ValueError: If `level` is not between 0 and 1.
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
