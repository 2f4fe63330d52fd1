"""What results share: how they print."""

import dataclasses
import html
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pandas as pd

from probjax.runtime.arrays import UserArray
from probjax.runtime.saving import Storable


class Printed:
    """A result that shows a title, its summary and its problems, in a terminal or a notebook."""

    def _title(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, table, problems = self._parts()
        with _table_style():
            return "\n".join([title, *([] if table is None else [repr(table)]), *problems])

    def _repr_html_(self) -> str:
        title, table, problems = self._parts()
        with _table_style():
            body = "" if table is None else table.to_html(max_rows=60, notebook=True)
        notes = "".join(f"<p>{html.escape(problem)}</p>" for problem in problems)
        # These classes stop a notebook from reading `$` in a label as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{html.escape(title)}</b></p>{body}{notes}</div>"
        )

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        table = self.summary() if hasattr(self, "summary") else None
        return self._title(), table, self._notes()

    def _notes(self) -> list[str]:
        return [str(problem) for problem in getattr(self, "problems", ())]


class Predictions(NamedTuple):
    """What a learner declares of its predictions, so that they can be scored.

    Attributes:
        classes: If it has `probabilities(X)` of classes, the label of each column.
        sigma: If `predict(X)` gives the means of normal responses, their sd.
        is_density: Whether it is a model of X itself, with `log_density(X)`.
        classifies: Whether it has `classify(X)`, which gives labels.
        labels: If `predict(X)` gives a distribution of codes 0, 1, 2, ..., what each stands for.
        responses: The names of the responses, if they came as a table.
    """

    classes: tuple[Hashable, ...] = ()
    sigma: float | None = None
    is_density: bool = False
    classifies: bool = False
    labels: tuple[Hashable, ...] = ()
    responses: tuple[Hashable, ...] = ()


class Predictor:
    """A learner's result, or a trained network."""

    def _predictions(self) -> Predictions:
        return Predictions()

    def _scored_as(self, X: UserArray) -> tuple[Any, UserArray]:
        """The result that makes its predictions, and these rows as that takes them."""
        return self, X


def _table_style() -> AbstractContextManager[None]:
    def brief(x: float) -> str:
        return f"{x:.0f}" if 1e3 <= abs(x) < 1e9 else f"{x:.4g}"

    return pd.option_context(
        *("display.float_format", brief, "display.max_columns", None),
        *("display.expand_frame_repr", False),
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Saved(Printed, Storable):
    """A result that both prints and saves."""
