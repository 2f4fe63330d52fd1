"""`pj.bootstrap`, of a fit or of a plain statistic."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from probjax.fit.bootstrap_result import Bootstrap
from probjax.fit.coverage import LEAST_COVERAGE, coverage
from probjax.fit.rebuilding import reduced_of, revisit
from probjax.fit.replicas import Outcome, refit
from probjax.fit.reporting import by_name, joined
from probjax.fit.result import Fit
from probjax.fit.schemes import resample, reweighting, simulating
from probjax.fit.units import cluster_units, count_included, find_units
from probjax.modeling.identity import require_all_rows, structure_of
from probjax.modeling.layout import Quantity
from probjax.modeling.model import Model
from probjax.runtime.arrays import UserArray, as_numbers, is_table, table_columns, unmasked
from probjax.runtime.devices import current_place
from probjax.runtime.errors import DataError, ModelError, ShapeError, require_count, require_known
from probjax.runtime.placement import placed, settle_place
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.progress import progress_bar

Statistic = Callable[..., UserArray | Mapping[str, UserArray]]


class _Replicas(NamedTuple):
    """The outcomes to come, each with a number for every scalar of the `quantities`."""

    outcomes: Iterable[Outcome]
    quantities: tuple[Quantity, ...]
    estimates: dict[str, np.ndarray]  # Of the quantities that are kept.
    groups: int | None  # How many are resampled, if whole groups are.


@placed
def bootstrap(
    fit: Fit | Statistic,
    replicas: int = 1000,
    *,
    kind: str = "rows",
    by: UserArray = None,
    data: UserArray = None,
    seed: int = 0,
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Repeat a fit, or a statistic, on resampled or simulated data.

    Each repetition is a *replica*. The replicas' spread gives standard errors and percentile
    intervals that do not rest on a normal approximation. A replica that has no estimate is left
    out, counted and warned of.

    Args:
        fit: A `Fit`. Or a statistic: a function of `data` that returns a number, an array or a dict
            of these.
        replicas: The number of replicas, at least 2.
        kind: `"rows"` resamples the rows with replacement, taking any weights as frequencies.
            `"parametric"` simulates new responses from the fit, and is the only choice for a fit
            that integrates effects out.
        by: To resample whole groups in place of rows: the name of one of the model's arguments or
            of a table's columns, or a label for each row.
        data: For a statistic only: an array or a table. A tuple of these is resampled row by row
            together, and passed as several arguments.
        seed: The same seed gives the same replicas.
        device: `"cpu"`, `"gpu"` or one JAX device. By default, where the fit ran.
        progress: Whether to show a progress bar. By default it appears after two seconds.

    Returns:
        A `Bootstrap`. A statistic that does not return a dict is named `"statistic"` in it.

    Raises:
        DataError: If `by` or the parts of `data` do not match the rows, or if the statistic of the
            original data is not finite.
        ModelError: If the fit did not converge, or its model does not allow this `kind`. Weighted
            and censored terms, and those from `m.add`, cannot be simulated.
        ValueError: If an argument is out of range, or two arguments cannot be combined.

    Warns:
        InferenceWarning: If some replicas had no estimate, or `by` has fewer than seven groups.

    Examples:
        >>> heights = [172, 165, 181, 158, 176, 169, 174, 190, 163, 171]
        >>> boot = pj.bootstrap(np.median, 200, data=heights)
        >>> lower, upper = boot.interval(level=0.9)
        >>> print(boot.estimates["statistic"], lower < 171.5 < upper)
        171.5 True
    """
    if kind not in ("rows", "parametric"):
        raise ValueError(f'kind must be "rows" or "parametric", not {kind!r}.')
    if kind == "parametric" and (by is not None or not isinstance(fit, Fit)):
        raise ValueError('kind="parametric" simulates from a fit, and takes no by=.')
    if isinstance(fit, Fit) != (data is None) or not (data is None or callable(fit)):
        raise ValueError("Give bootstrap a fit, or a function and data=, as (np.median, data=x).")
    count = require_count(replicas, "replicas", 2)
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    settle_place(lambda: 0, several=False)  # A fit has its place, and a statistic is NumPy's work.
    if not isinstance(fit, Fit):
        return _collect(_of_statistic(fit, data, by, count, rng), count, None, progress)

    require_all_rows(fit, "A bootstrap")
    if not fit.converged or fit._root is None:
        raise ModelError(
            f"A bootstrap needs an estimate to vary about, but this is a {fit._title()}."
        )
    if kind == "rows" and fit.settings["integrate"]:
        raise ModelError(
            "Integrated effects tie rows together, and imputed values belong to particular rows. "
            'Use kind="parametric".'
        )
    if by is None:
        fit._warn_if_clustered("This bootstrap", "Resample the clusters, with by=.")
    with revisit(fit, "A bootstrap") as (objective, x):
        assert fit.model is not None
        written, sums, _ = reduced_of(fit)
        groups = None
        if kind == "rows":
            units = find_units(fit.model, written, sums, by, "Resampling")
            groups = None if by is None else int(count_included(objective.target, units))
            scheme = reweighting(objective.target, units, rng)
        else:
            unread = fit.settings.get("unread", ())
            scheme = simulating(structure_of(fit), unread, sums, objective, x, rng)
        # REML's coefficients are estimates, unlike the effects, which each replica draws afresh.
        names = (*fit.settings.get("reml", ()), *objective.determined_names(x))
        estimates = {name: fit.params[name] for name in names}
        outcomes = refit(fit, objective, x, scheme, count)
        found = _Replicas(outcomes, objective.target.layout.quantities, estimates, groups)
        return _collect(found, count, fit.model, progress)


def _of_statistic(
    statistic: Statistic, data: UserArray, by: UserArray, count: int, rng: np.random.Generator
) -> _Replicas:
    parts = _parts_of(data)
    rows = np.arange(len(parts[0]))
    if isinstance(by, str):
        columns = table_columns(parts[0]) if is_table(parts[0]) else {}
        require_known([by], columns, "by")
        by = columns[by]
    units = cluster_units(rows if by is None else by, {"data": len(rows)})
    selectors: list[UserArray] = [getattr(part, "iloc", part) for part in parts]

    def compute(index: np.ndarray) -> Mapping[str, UserArray]:
        result = statistic(*(selector[index] for selector in selectors))
        return result if isinstance(result, Mapping) else {"statistic": result}

    def replicate() -> Outcome:
        times = resample(units, 1, rng)[0, units.codes["data"]].astype(int)
        values = joined(quantities, compute(rng.permutation(np.repeat(rows, times)))).astype(float)
        return values if np.isfinite(values).all() else {"not finite"}

    estimates = {name: np.asarray(value, float)[()] for name, value in compute(rows).items()}
    quantities = tuple(Quantity(name, value.shape) for name, value in estimates.items())
    if not np.isfinite(joined(quantities, estimates)).all():
        raise DataError("The statistic of the data is not finite. Are some values missing?")
    groups = None if by is None else len(units.frequency)
    return _Replicas((replicate() for _ in range(count)), quantities, estimates, groups)


def _parts_of(data: UserArray) -> list[UserArray]:
    """A statistic's arguments, as tables and arrays with the same rows."""
    if isinstance(data, Mapping):
        data = pd.DataFrame(data)
    several = isinstance(data, tuple) and not all(map(np.isscalar, data))
    parts = [p if is_table(p) else _as_array(p) for p in (data if several else [data])]
    lengths = {part.shape[0] if part.shape else 0 for part in parts}
    if len(lengths) > 1 or min(lengths) < 2:
        raise ShapeError(f"data= needs two or more rows, the same in each part, not {lengths}.")
    return parts


def _as_array(part: UserArray) -> np.ndarray:
    try:
        return as_numbers(part, "data")
    except DataError:  # A statistic may be of labels or dates too.
        return np.asarray(unmasked(part))


def _collect(
    replicas: _Replicas, count: int, model: Model | None, progress: bool | None
) -> Bootstrap:
    rows: list[np.ndarray] = []
    causes: Counter[str] = Counter()
    with progress_bar(count, "bootstrap", progress) as bar:
        for outcome in replicas.outcomes:
            if isinstance(outcome, set):
                causes.update(outcome)
            else:
                rows.append(outcome)
            bar.update()
    names = tuple(replicas.estimates)
    failed = count - len(rows)
    problems = (*_failures(names, failed, count, causes), *_few_groups(names, replicas.groups))
    warn_of(problems)
    width = sum(quantity.size for quantity in replicas.quantities)
    values = by_name(replicas.quantities, np.reshape(rows, (len(rows), width)))
    return Bootstrap(
        replicas={name: values[name] for name in names},
        estimates=replicas.estimates,
        _quantities=tuple(q for q in replicas.quantities if q.name in names),
        failed=failed,
        problems=problems,
        device=str(current_place()),
        model=model,
    )


def _failures(
    names: tuple[str, ...], failed: int, count: int, causes: Counter[str]
) -> list[Problem]:
    if not failed:
        return []
    why = ", ".join(f"{kind} in {times}" for kind, times in causes.most_common())
    message = (
        f"{failed} of {count} replicas gave no estimate ({why}) and are left out. They tend "
        "to be the extreme ones, so errors and intervals may be too narrow."
    )
    return [Problem("failed_replicas", names, message)]


def _few_groups(names: tuple[str, ...], groups: int | None) -> list[Problem]:
    """Resampling groups gives about the errors of a sandwich, and has the same need of many."""
    if groups is None or (covered := float(coverage(groups, 1 / groups))) >= LEAST_COVERAGE:
        return []
    message = (
        f"Only {groups} groups are resampled, so the errors are probably too small: a 95% interval "
        f"covers about {covered:.0%} of the time. Give the groups an effect in the model instead."
    )
    return [Problem("few_units", names, message)]
