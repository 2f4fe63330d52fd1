"""A model function whose arguments are encoded from a table's columns, as a formula's are.

Its statements, and so all inference, are those of any other model. What differs is that users speak
of the columns, and not of the arguments: in new data, plots, contrasts and clusters.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probjax.modeling.data import Data
from probjax.modeling.groups import Groups
from probjax.runtime.arrays import UserArray


class Outline(NamedTuple):
    """What such a function declares of itself.

    Attributes:
        reads: For each argument, the columns that it is made from.
        response: The argument that holds the observed values.
        is_transformed: Whether those are on another scale than their column, such as its log.
        optional: The arguments that a prediction can do without.
        classes: The number that stands for each label of the response, if it has labels.
        dropped_rows: How many of the table's rows were left out.
        coefficients: The parameters that REML integrates out.
        integrated: Those that every fit does.
        factors: For each of the group effects among those, the argument that holds its groups.
        processes: The arguments that the processes read.
        default_priors: The mean and the sd of each coefficient's; the sd is infinite under another.
        headline: For the quantities that a result prints, their names or some rows of each.
        bounds: The least and the greatest value of each derived quantity that has them.
    """

    reads: Mapping[str, frozenset[str]]
    response: str
    is_transformed: bool
    optional: tuple[str, ...]
    classes: Mapping[Hashable, int]
    dropped_rows: int
    coefficients: tuple[str, ...]
    integrated: tuple[str, ...]
    factors: Mapping[str, str]
    processes: frozenset[str]
    default_priors: Mapping[str, tuple[np.ndarray, np.ndarray]]
    headline: Mapping[str, Sequence[str]]
    bounds: Mapping[str, tuple[float, float]]

    @property
    def info(self) -> dict[str, Any]:
        """What a result records of how the table was read."""
        found = {"dropped_rows": self.dropped_rows, "classes": tuple(self.classes)}
        return {key: value for key, value in found.items() if value}

    def only_labelling(self, effects: Collection[str]) -> set[str]:
        """The columns that do nothing but label the groups of these effects."""
        kept = (key for name, key in self.factors.items() if name not in effects)
        keys = {self.factors[name] for name in effects}.difference(kept, self.processes)
        others = (columns for key, columns in self.reads.items() if key not in keys)
        return set[str]().union(*(self.reads[key] for key in keys)).difference(*others)


class Encoded(ABC):
    """The function. Call it as any other, with `m` and its arguments."""

    @abstractmethod
    def __call__(self, m: Any, /, **data: Any) -> None: ...

    @property
    @abstractmethod
    def columns(self) -> Mapping[str, np.ndarray | Groups]:
        """The fitted rows of the columns that it uses."""

    @property
    @abstractmethod
    def outline(self) -> Outline: ...

    @property
    def kept_rows(self) -> np.ndarray | None:
        """Which rows of the user's table were fitted; None if they all were."""
        return None

    def complete_rows(
        self, table: Mapping[Any, UserArray]
    ) -> tuple[Mapping[Any, UserArray], np.ndarray | None]:
        """The rows that fitting would have kept, and their mask; None if they are all the rows."""
        return table, None

    @abstractmethod
    def encode(self, key: str, columns: Mapping[str, UserArray], rows: int) -> np.ndarray | Groups:
        """One argument, from new rows of the columns that it reads."""

    @abstractmethod
    def restricted(self) -> "Encoded":
        """The same, with flat priors on its coefficients."""

    @abstractmethod
    def notes(self) -> list[str]:
        """Sentences on how the table was read, which results print too."""

    @abstractmethod
    def describe(self, fixed: Data) -> str:
        """The model and its priors, with some parameters `fixed`."""


def kept_rows_of(function: object) -> np.ndarray | None:
    """`Encoded.kept_rows`, for any model function."""
    return function.kept_rows if isinstance(function, Encoded) else None


def in_users_table(function: object, marked: np.ndarray) -> np.ndarray:
    """A mask of the fitted rows as one of the user's table, so that a message names those rows."""
    if (kept := kept_rows_of(function)) is None or marked.shape != (kept.sum(),):
        return marked
    whole = np.zeros(len(kept), bool)
    whole[kept] = marked
    return whole
