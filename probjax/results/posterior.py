"""The result of sampling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from probjax.modeling.layout import Names, scalar_names, select, selected_names, selected_places
from probjax.modeling.prediction.predict import predict, replicate
from probjax.modeling.record import ModelRecord
from probjax.results.arviz import to_arviz
from probjax.results.diagnostics import mcse
from probjax.results.record import PosteriorRecord
from probjax.runtime.errors import ModelError, require_level, suggest
from probjax.runtime.placement import placed
from probjax.runtime.saving import Content

# A deep tree wastes time, an interrupted run is short, and a prior may be ill chosen. None of these
# makes the draws wrong for the model.
_HARMLESS = ("tree_depth", "interrupted", "checkpoint", "prior_conflict")
_DIAGNOSTICS = ("ess_bulk", "ess_tail", "r_hat")
_COLUMNS = ["mean", "sd", "lower", "upper", "mcse", *_DIAGNOSTICS]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(PosteriorRecord):
    """Draws from a posterior: `post[name]` is an array of shape (chain, draw, ...).

    `name` may also be one row of the summary, such as "u[Anoka]", of shape (chain, draw).
    `stats` holds the sampler's own figures for each draw, and `info` says how it ran.
    """

    kind = "posterior"

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.draws:
            return self.draws[name]
        try:
            (selection,) = select(self._quantities, [name])
        except ModelError:
            hint = suggest(name, [*self.draws, *scalar_names(self._quantities)])
            raise KeyError(f"There are no draws of {name!r}. {hint}") from None
        return selection.take(self.draws)

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    @property
    def device(self) -> str:
        """Where the chains ran. `info["execution"]` says how."""
        return self.info["device"]

    @property
    def converged(self) -> bool:
        """Whether the draws passed every check that bears on their being right."""
        return all(problem.kind in _HARMLESS for problem in self.problems)

    def interval(
        self, name: str, level: float = 0.95, method: str = "equal_tailed"
    ) -> tuple[Any, Any]:
        """A credible interval, (lower, upper): "equal_tailed", or the shortest one, "hdi"."""
        level, known = require_level(level), {"equal_tailed": _equal_tailed, "hdi": _shortest}
        if method not in known:
            raise ValueError(f"There is no interval {method!r}. {suggest(method, known)}")
        lower, upper = _in_batches(lambda x: known[method](_sorted(x), level), self[name])
        return lower, upper

    def summary(self, level: float = 0.95, *, names: Names = None) -> pd.DataFrame:
        """A row for each scalar, with an equal-tailed interval and the diagnostics.

        Args:
            level: The probability that each interval covers.
            names: A quantity, a row such as "u[Anoka]", or a list of these. By default, all.

        Returns:
            The rows in the order asked, with the columns mean, sd, lower, upper, mcse,
            ess_bulk, ess_tail and r_hat.
        """
        level = require_level(level)
        chosen = select(self._quantities, names)

        def describe(x: np.ndarray) -> list[np.ndarray]:
            sd = x.std((1, 2), ddof=1) if x[0].size > 1 else np.full(len(x), np.nan)
            error = mcse(np.moveaxis(x, 0, -1))
            return [x.mean((1, 2)), sd, *_equal_tailed(_sorted(x), level), error]

        if not (rows := selected_names(chosen)):
            return pd.DataFrame(columns=_COLUMNS, dtype=float)
        arrays = (selection.take(self.draws) for selection in chosen)
        parts = [_in_batches(describe, x) for x in arrays if x.size]
        figures = np.hstack([part.reshape(len(part), -1) for part in parts])
        table = np.vstack([figures, self._mixing[:, selected_places(chosen)]])
        return pd.DataFrame(table.T, rows, _COLUMNS)

    def to_frame(self) -> pd.DataFrame:
        """The draws as a table.

        Returns:
            A copy with a row for each draw, indexed by `chain` and `draw` (both from 0), and a
            column for each scalar, named as in the summary.
        """
        chains, draws = self.stats["steps"].shape
        index = pd.MultiIndex.from_product([range(chains), range(draws)], names=["chain", "draw"])
        blocks = []  # One for each quantity, so that each keeps its type.
        for quantity in self._quantities:
            values = self.draws[quantity.name].reshape(len(index), quantity.size)
            blocks.append(pd.DataFrame(values, index, quantity.scalar_names(), copy=True))
        return pd.concat(blocks, axis=1)

    @placed
    def predict(
        self, table: Any = None, *, draws: int | None = None, seed: int = 0, **data: Any
    ) -> dict[str, np.ndarray]:
        """Observed terms, redrawn, and derived quantities, of shape (draw, ...).

        Whatever the model computes across its rows, such as a mean, keeps its fitted value.

        Args:
            table: New rows, as a data frame or a dict of columns. By default, the fitted rows.
            draws: How many; by default one for each posterior draw.
            seed: The same seed gives the same draws.
            data: Any of the model's arguments. With no table, values of the fitted length alter the
                fitted rows. One for an observed term is what later terms use.

        Raises:
            DataError: If the new data lack something that the model needs.
            ModelError: If a row's prediction would depend on which other rows are asked for.
        """
        return predict(self, table, draws, seed, data)

    @placed
    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        predictions: bool = False,
        shared_dims: bool = True,
        log_prior: bool = False,
    ) -> Any:
        """The draws, sampler statistics and observed data, for ArviZ.

        Args:
            log_likelihood: Whether to add each row's log likelihood, which ArviZ's LOO needs.
            predictions: Whether to add a draw of each observed term for each posterior draw.
            shared_dims: Whether each `Groups`, and each set of rows, is one dimension. If not,
                every axis has its own: `a_dim_0`, `a_dim_1` and so on.
            log_prior: Whether to add each prior's log density. ArviZ's `psense` needs that for the
                sensitivity to the priors, and `log_likelihood` for that to the data.

        Returns:
            A `DataTree` with ArviZ 1, and an `InferenceData` before.
        """
        draw = (lambda: replicate(self)) if predictions else None
        return to_arviz(self, log_likelihood, draw, shared_dims, log_prior)

    def _to_content(self) -> Content:
        content = super()._to_content()
        content["diagnostics"] = dict(zip(_DIAGNOSTICS, content.pop("mixing"), strict=True))
        return content

    def _place_text(self) -> str:
        return self._place_in({"info": self.info})

    @classmethod
    def _place_in(cls, content: Content) -> str:
        return content["info"].get("device", "cpu:0")  # Draws made elsewhere name none.

    @classmethod
    def _from_content(cls, content: Content, model: ModelRecord | None) -> Self:
        content = dict(content)
        diagnostics = content.pop("diagnostics")
        content["mixing"] = np.stack([diagnostics[name] for name in _DIAGNOSTICS])
        return super()._from_content(content, model)


def _in_batches(statistics: Callable[[np.ndarray], Any], draws: np.ndarray) -> np.ndarray:
    """Stacked statistics of each scalar. Only a batch, (scalar, chain, draw), is ever copied."""
    chains, length, *shape = draws.shape
    columns = np.moveaxis(draws.reshape(chains, length, -1), -1, 0)
    batches = np.array_split(columns, min(len(columns), columns.size // 2**20) or 1)
    with np.errstate(all="ignore"):
        found = np.hstack([statistics(np.ascontiguousarray(x, float)) for x in batches])
    return found.reshape(len(found), *shape)


def _sorted(x: np.ndarray) -> np.ndarray:
    return np.sort(x.reshape(len(x), x.shape[1] * x.shape[2]))


def _equal_tailed(ordered: np.ndarray, level: float) -> np.ndarray:
    return np.quantile(ordered, [(1 - level) / 2, (1 + level) / 2], axis=1)


def _shortest(ordered: np.ndarray, level: float) -> np.ndarray:
    count, rows = ordered.shape[1], np.arange(len(ordered))
    width = int(level * count)
    lengths = ordered[:, width:] - ordered[:, : count - width]
    first = np.argmin(lengths, axis=1)
    last = first + width
    lower, upper = ordered[rows, first], ordered[rows, last]
    return np.array([lower, upper])
