"""Posteriors in closed form, and empirical Bayes by moments.

Each update takes a prior and data and returns the posterior, a distribution of the prior's family.
With `by=`, a group label for each row, every group is updated apart: the posterior then has a
leading axis in the order of `pj.groups(by).labels`.
"""

from typing import Any, TypeVar

import numpy as np
import pandas as pd

from probjax.distributions import Beta, Dirichlet, Distribution, Gamma, Normal
from probjax.modeling.groups import groups
from probjax.modeling.labels import in_order_of
from probjax.runtime.arrays import as_numbers
from probjax.runtime.errors import DataError, ModelError, ShapeError, list_rows

__all__ = [
    "bayes_rule",
    "beta_binomial",
    "dirichlet_categorical",
    "gamma_exponential",
    "gamma_poisson",
    "match_moments",
    "normal_normal",
]

Family = TypeVar("Family", Beta, Gamma, Normal)

_KINDS: dict[str, Any] = {
    "a finite number": np.isfinite,
    "0 or more": lambda x: np.isfinite(x) & (x >= 0),
    "above 0": lambda x: np.isfinite(x) & (x > 0),
    "between 0 and 1": lambda x: (x >= 0) & (x <= 1),
    "a whole number, 0 or more": lambda x: np.isfinite(x) & (x >= 0) & (np.floor(x) == x),
    "a number or -inf": lambda x: x < np.inf,
}
_COUNT = "a whole number, 0 or more"


def beta_binomial(prior: Beta, successes: Any, trials: Any = 1, *, by: Any = None) -> Beta:
    """The posterior of a probability, given each row's `successes` in its `trials`."""
    _require_family(prior, Beta)
    k, n = _columns(successes=(successes, _COUNT), trials=(trials, _COUNT))
    if np.any(k > n):
        raise DataError(f"There are more successes than trials in {list_rows(k > n)}.")
    return Beta(_add(prior.alpha, k, by), _add(prior.beta, n - k, by))


def gamma_poisson(prior: Gamma, counts: Any, exposure: Any = 1.0, *, by: Any = None) -> Gamma:
    """The posterior of a rate, given counts that are Poisson with mean rate × `exposure`."""
    alpha, rate = _shape_and_rate(prior)
    k, t = _columns(counts=(counts, _COUNT), exposure=(exposure, "0 or more"))
    if np.any(impossible := (k > 0) & (t == 0)):
        raise DataError(f"There are counts but no exposure in {list_rows(impossible)}.")
    return Gamma(_add(alpha, k, by), _add(rate, t, by))


def gamma_exponential(prior: Gamma, waits: Any, *, by: Any = None) -> Gamma:
    """The posterior of a rate, given exponential waiting times."""
    alpha, rate = _shape_and_rate(prior)
    (t,) = _columns(waits=(waits, "0 or more"))
    return Gamma(_add(alpha, np.ones_like(t), by), _add(rate, t, by))


def normal_normal(prior: Normal, values: Any, scale: Any, *, by: Any = None) -> Normal:
    """The posterior of a mean, given normal `values` whose standard deviation `scale` is known."""
    _require_family(prior, Normal)
    y, sd = _columns(values=(values, "a finite number"), scale=(scale, "above 0"))
    known = np.asarray(prior.scale) ** -2.0
    precision = _add(known, sd**-2, by)
    return Normal(_add(known * np.asarray(prior.loc), y / sd**2, by) / precision, precision**-0.5)


def dirichlet_categorical(prior: Dirichlet, outcomes: Any, *, by: Any = None) -> Dirichlet:
    """The posterior of the categories' probabilities, given each row's category, from 0."""
    _require_family(prior, Dirichlet)
    (k,) = _columns(outcomes=(outcomes, _COUNT))
    size = np.shape(prior.alpha)[-1]
    if np.any(k >= size):
        raise DataError(
            f"outcomes must be categories from 0 to {size - 1}, but is not in "
            f"{list_rows(k >= size)}."
        )
    return Dirichlet(_add(prior.alpha, k[:, None] == np.arange(size), by))


def bayes_rule(prior: Any, log_likelihood: Any) -> np.ndarray:
    """The posterior probability of each of finitely many hypotheses.

    Args:
        prior: Their probabilities, or any weights in proportion.
        log_likelihood: An entry for each, or a row of such entries for each independent
            observation. A Series or a table is matched by label with a `prior` that is a Series.

    Returns:
        The probabilities, in the order of `prior`.
    """
    (weights,) = _columns(prior=(prior, "0 or more"))
    is_labelled = isinstance(prior, pd.Series) and not isinstance(prior.index, pd.RangeIndex)
    if is_labelled and isinstance(log_likelihood, pd.Series | pd.DataFrame):
        log_likelihood = in_order_of(log_likelihood, [None, tuple(prior.index)], "log_likelihood")
    logs = np.atleast_2d(_checked("log_likelihood", log_likelihood, "a number or -inf"))
    if logs.shape[1:] != weights.shape:
        raise ShapeError(
            f"log_likelihood needs a column for each of the {len(weights)} hypotheses, but has "
            f"shape {logs.shape}."
        )
    with np.errstate(divide="ignore"):
        joint = np.log(weights) + logs.sum(axis=0)
    if not np.isfinite(joint).any():
        raise DataError("The data are impossible under every hypothesis that the prior allows.")
    odds = np.exp(joint - joint.max())
    return odds / odds.sum()


def match_moments(family: type[Family], estimates: Any, *, se: Any = 0.0) -> Family:
    """The Beta, Gamma or Normal with the mean and variance (divisor n) of the groups' estimates.

    It serves as the prior for an update `by` group. The estimates also vary by chance, so the
    prior is too wide unless their standard errors `se` are given, to be taken out of it.
    """
    kinds: dict[Any, str] = {Beta: "between 0 and 1", Gamma: "0 or more", Normal: "a finite number"}
    if not isinstance(family, type) or family not in kinds:
        raise ModelError(f"family must be pj.Beta, pj.Gamma or pj.Normal, not {family!r}.")
    values, errors = _columns(estimates=(estimates, kinds[family]), se=(se, "0 or more"))
    if len(values) < 2:
        raise DataError("Matching a variance needs the estimates of at least two groups.")
    mean, variance = values.mean(), values.var() - np.mean(errors**2)
    if not variance > 0 or np.ptp(values) == 0:
        raise DataError("The estimates vary no more than chance explains, so pool the groups.")
    if family is Normal:
        return family(mean, np.sqrt(variance))
    if family is Gamma:
        return family(mean**2 / variance, mean / variance)
    if not (size := mean * (1 - mean) / variance - 1) > 1e-12:
        raise DataError("Every estimate is 0 or 1, which is more spread than any Beta has.")
    return family(mean * size, (1 - mean) * size)


def _require_family(prior: Distribution, family: type) -> None:
    if type(prior) is not family:
        raise ModelError(
            f"The conjugate prior here is a pj.{family.__name__}, not {prior!r}. "
            "For any other prior, write a model and use pj.sample."
        )


def _shape_and_rate(prior: Any) -> tuple[Any, Any]:
    if not isinstance(prior, Gamma):  # An Exponential is one too.
        _require_family(prior, Gamma)
    return prior.alpha, prior.rate


def _checked(name: str, values: Any, kind: str) -> np.ndarray:
    array = np.atleast_1d(np.asarray(as_numbers(values, name), float))
    if np.any(wrong := ~_KINDS[kind](array)):
        first = array[wrong][0]
        found = "missing" if np.isnan(first) else f"{first:g}"
        raise DataError(f"{name} must be {kind}, but is {found} in {list_rows(wrong)}.")
    return array


def _columns(**given: tuple[Any, str]) -> list[np.ndarray]:
    """Checked columns, as long as the first. A single number stands for every row."""
    arrays = {name: _checked(name, *pair) for name, pair in given.items()}
    shape = next(iter(arrays.values())).shape
    if len(shape) > 1 or any(array.shape not in (shape, (1,)) for array in arrays.values()):
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ShapeError(f"Expected columns with one number a row, but {shapes}.")
    return [np.broadcast_to(array, shape) for array in arrays.values()]


def _add(parameter: Any, rows: np.ndarray, by: Any) -> np.ndarray:
    """A prior's parameter plus the total of the rows, or of each group's."""
    if by is None:
        return np.asarray(parameter) + rows.sum(axis=0)
    by = groups(by, name="by")
    if len(by.codes) != len(rows):
        raise ShapeError(f"by has {len(by.codes)} labels, but the data have {len(rows)} rows.")
    totals = np.zeros((len(by), *rows.shape[1:]))
    np.add.at(totals, by.codes, rows)
    if np.shape(parameter) not in (totals.shape, totals.shape[1:]):
        raise ShapeError(f"The prior has shape {np.shape(parameter)}, for {len(by)} groups.")
    return np.asarray(parameter) + totals
