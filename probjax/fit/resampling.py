"""`pj.bootstrap`, of a fit or of a plain statistic, and what it returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from probjax.fit.rebuilding import revisit
from probjax.fit.replicas import Outcome, refit
from probjax.fit.reporting import by_name, joined
from probjax.fit.result import Fit
from probjax.fit.schemes import resample, reweighting, simulating
from probjax.fit.units import cluster_units, find_units
from probjax.modeling.data import is_table
from probjax.modeling.identity import describe, quantities_from, structure_of
from probjax.modeling.layout import (
    Names,
    Quantity,
    select,
    selected_names,
)
from probjax.modeling.model import Model
from probjax.runtime.devices import current_place, find_place, running_on
from probjax.runtime.errors import (
    DataError,
    ModelError,
    ShapeError,
    require_count,
    require_known,
    require_level,
)
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.progress import progress_bar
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
        """The percentile interval, `(lower, upper)`."""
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


def bootstrap(
    fit: Fit | Callable[..., Any],
    replicas: int = 1000,
    *,
    kind: str = "rows",
    by: Any = None,
    data: Any = None,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Repeat a fit on resampled rows, or on data simulated from it (`kind="parametric"`).

    `by` resamples whole groups: it names an argument of the model, or is a label for each row.
    In place of a fit, give a statistic and its `data`: an array, a table, or a tuple of these,
    whose rows are resampled together. It may return a number, an array or a dict of these.
    """
    if kind not in ("rows", "parametric"):
        raise ValueError(f'kind must be "rows" or "parametric", not {kind!r}.')
    if kind == "parametric" and (by is not None or not isinstance(fit, Fit)):
        raise ValueError('kind="parametric" simulates from a fit, and takes no by=.')
    if isinstance(fit, Fit) != (data is None) or not (data is None or callable(fit)):
        raise ValueError("Give bootstrap a fit, or a function and data=, as (np.median, data=x).")
    count = require_count(replicas, "replicas", 2)
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    if not isinstance(fit, Fit):
        with running_on(find_place(device, lambda: 0, several=False)):
            return _of_statistic(fit, data, by, count, rng, progress)
    if not fit.converged or fit._root is None:
        raise ModelError(
            f"A bootstrap needs an estimate to vary about, but this is a {fit._title()}."
        )
    if kind == "rows" and fit.settings["integrate"]:
        raise ModelError('Integrated effects tie rows together. Use kind="parametric".')
    with revisit(fit, "A bootstrap", device) as (objective, x):
        assert fit.model is not None
        if kind == "rows":
            units = find_units(fit.model, objective.target, by, "Resampling")
            scheme = reweighting(objective.target, units, rng)
        else:
            scheme = simulating(structure_of(fit), objective, x, rng)
        estimates = {name: fit.params[name] for name in objective.determined_names(x)}
        outcomes = refit(fit, objective, x, scheme, count)
        return _collect(outcomes, count, fit._quantities, estimates, fit.model, progress)


def _of_statistic(
    statistic: Callable[..., Any], data: Any, by: Any, count: int, rng: Any, progress: bool | None
) -> Bootstrap:
    data = pd.DataFrame(data) if isinstance(data, Mapping) else data
    several = isinstance(data, tuple) and not all(map(np.isscalar, data))
    parts = [p if is_table(p) else np.asarray(p) for p in (data if several else [data])]
    if len(lengths := {(*part.shape, 0)[0] for part in parts}) > 1 or min(lengths) < 2:
        raise ShapeError(f"data= needs two or more rows, the same in each part, not {lengths}.")
    rows = np.arange(len(parts[0]))
    if isinstance(by, str):
        require_known([by], getattr(parts[0], "columns", ()), "by")
        by = parts[0][by]
    units = cluster_units(rows if by is None else by, {"data": len(rows)})

    def compute(index: np.ndarray) -> Mapping[str, Any]:
        result = statistic(*(getattr(part, "iloc", part)[index] for part in parts))
        return result if isinstance(result, Mapping) else {"statistic": result}

    def replicate() -> Outcome:
        times = resample(units, 1, rng)[0, units.codes["data"]].astype(int)
        values = joined(quantities, compute(rng.permutation(np.repeat(rows, times)))).astype(float)
        return values if np.isfinite(values).all() else {"not finite"}

    estimates = {name: np.asarray(value, float)[()] for name, value in compute(rows).items()}
    quantities = tuple(Quantity(name, value.shape) for name, value in estimates.items())
    if not np.isfinite(joined(quantities, estimates)).all():
        raise DataError("The statistic of the data is not finite. Are some values missing?")
    outcomes = (replicate() for _ in range(count))
    return _collect(outcomes, count, quantities, estimates, None, progress)


def _collect(
    outcomes: Iterable[Outcome],
    count: int,
    quantities: tuple[Quantity, ...],
    estimates: dict[str, Any],
    model: Model | None,
    progress: bool | None,
) -> Bootstrap:
    rows, causes = list[np.ndarray](), Counter[str]()
    with progress_bar(count, "bootstrap", progress) as bar:
        for outcome in outcomes:
            bar.update()
            causes.update(outcome) if isinstance(outcome, set) else rows.append(outcome)
    values = by_name(quantities, np.reshape(rows, (len(rows), sum(q.size for q in quantities))))
    failed, problems = count - len(rows), list[Problem]()
    if failed:
        why = ", ".join(f"{kind} in {times}" for kind, times in causes.most_common())
        message = (
            f"{failed} of {count} replicas gave no estimate ({why}) and are left out. They tend "
            "to be the extreme ones, so errors and intervals may be too narrow."
        )
        problems.append(Problem("failed_replicas", tuple(estimates), message))
    warn_of(problems)
    kept = tuple(quantity for quantity in quantities if quantity.name in estimates)
    replicas = {name: values[name] for name in estimates}
    return Bootstrap(
        replicas, estimates, kept, failed, tuple(problems), str(current_place()), model
    )
