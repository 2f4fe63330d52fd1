"""Conjugate posteriors in closed form, and empirical Bayes by the method of moments.

Each update takes a prior and data, and returns the posterior: a distribution of the prior's family.
With `by=`, a group label for each row, each group is updated separately. The posterior then has a
first axis with an entry for each group, in the order of `pj.groups(by).labels`.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probjax.distributions import Beta, Dirichlet, Distribution, Gamma, Normal
from probjax.modeling.groups import groups
from probjax.modeling.labels import in_order_of
from probjax.runtime.arrays import UserArray, as_numbers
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

# What a column may be required to be, in the words of its error, and the test of that.
_KINDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a finite number": np.isfinite,
    "0 or more": lambda x: np.isfinite(x) & (x >= 0),
    "above 0": lambda x: np.isfinite(x) & (x > 0),
    "between 0 and 1": lambda x: (x >= 0) & (x <= 1),
    "a whole number, 0 or more": lambda x: np.isfinite(x) & (x >= 0) & (np.floor(x) == x),
    "a number or -inf": lambda x: x < np.inf,
}
_COUNT = "a whole number, 0 or more"
_LEAST_BETA_SIZE = 1e-12  # A smaller alpha + beta is 0 but for rounding.


def beta_binomial(
    prior: Beta, successes: ArrayLike, trials: ArrayLike = 1, *, by: UserArray = None
) -> Beta:
    """Update a beta prior for a probability with binomial or Bernoulli data.

    A Beta(a, b) prior becomes Beta(a + successes, b + failures).

    Args:
        prior: A `pj.Beta`.
        successes: The number of successes in each row.
        trials: The number of trials in each row, or one number for all rows.
        by: A group label for each row, to update each group separately. The prior may then also
            have an entry for each group. By default all rows are pooled.

    Returns:
        The posterior `pj.Beta`.
        With `by`, it has an entry for each group, in the order of `pj.groups(by).labels`.

    Raises:
        DataError: If the counts are not whole numbers from 0 to `trials`, or the lengths differ.
        ModelError: If the prior is not a `pj.Beta`.

    Examples:
        >>> posterior = pj.conjugate.beta_binomial(pj.Beta(1, 1), successes=7, trials=10)
        >>> print(posterior.alpha, posterior.beta)
        8.0 4.0
    """
    _require_family(prior, Beta)
    k, n = _columns(successes=(successes, _COUNT), trials=(trials, _COUNT))
    if np.any(k > n):
        raise DataError(f"There are more successes than trials in {list_rows(k > n)}.")
    return Beta(_add(prior.alpha, k, by), _add(prior.beta, n - k, by))


def gamma_poisson(
    prior: Gamma, counts: ArrayLike, exposure: ArrayLike = 1.0, *, by: UserArray = None
) -> Gamma:
    """Update a gamma prior for a rate with Poisson counts.

    Each count has the mean rate × exposure. A Gamma(a, rate b) prior becomes
    Gamma(a + total count, rate b + total exposure).

    Args:
        prior: A `pj.Gamma`, or a special case of it such as `pj.Exponential`.
        counts: The count in each row.
        exposure: The time or size behind each count, or one number for all rows.
        by: A group label for each row, to update each group separately. The prior may then also
            have an entry for each group. By default all rows are pooled.

    Returns:
        The posterior `pj.Gamma`.
        With `by`, it has an entry for each group, in the order of `pj.groups(by).labels`.

    Raises:
        DataError: If a count is not a whole number of 0 or more, an exposure is negative, a
            positive count has no exposure, or the lengths differ.
        ModelError: If the prior is not a `pj.Gamma`.

    Examples:
        >>> posterior = pj.conjugate.gamma_poisson(pj.Gamma(2, 1), [3, 0, 5], by=["a", "a", "b"])
        >>> print(posterior.alpha, posterior.rate)
        [5. 7.] [3. 2.]
    """
    alpha, rate = _shape_and_rate(prior)
    k, t = _columns(counts=(counts, _COUNT), exposure=(exposure, "0 or more"))
    if np.any(impossible := (k > 0) & (t == 0)):
        raise DataError(f"There are counts but no exposure in {list_rows(impossible)}.")
    return Gamma(_add(alpha, k, by), _add(rate, t, by))


def gamma_exponential(prior: Gamma, waits: ArrayLike, *, by: UserArray = None) -> Gamma:
    """Update a gamma prior for a rate with exponential waiting times.

    With n waits, a Gamma(a, rate b) prior becomes Gamma(a + n, rate b + total wait).

    Args:
        prior: A `pj.Gamma`, or a special case of it such as `pj.Exponential`.
        waits: The waiting time in each row. None of them may be censored.
        by: A group label for each row, to update each group separately. The prior may then also
            have an entry for each group. By default all rows are pooled.

    Returns:
        The posterior `pj.Gamma`.
        With `by`, it has an entry for each group, in the order of `pj.groups(by).labels`.

    Raises:
        DataError: If a wait is negative, infinite or missing, or the lengths differ.
        ModelError: If the prior is not a `pj.Gamma`.

    Examples:
        >>> posterior = pj.conjugate.gamma_exponential(pj.Gamma(2, 1), [0.5, 1.5, 3.0])
        >>> print(posterior.alpha, posterior.rate)
        5.0 6.0
    """
    alpha, rate = _shape_and_rate(prior)
    (t,) = _columns(waits=(waits, "0 or more"))
    return Gamma(_add(alpha, np.ones_like(t), by), _add(rate, t, by))


def normal_normal(
    prior: Normal, values: ArrayLike, scale: ArrayLike, *, by: UserArray = None
) -> Normal:
    """Update a normal prior for a mean with normal data of known standard deviation.

    The posterior's precision (one over its variance) is the sum of the prior's and the rows'. Its
    mean is the precision-weighted average of the prior mean and the values.

    Args:
        prior: A `pj.Normal`.
        values: The value in each row.
        scale: The known standard deviation of each value, or one number for all rows.
        by: A group label for each row, to update each group separately. The prior may then also
            have an entry for each group. By default all rows are pooled.

    Returns:
        The posterior `pj.Normal`.
        With `by`, it has an entry for each group, in the order of `pj.groups(by).labels`.

    Raises:
        DataError: If a value is not finite, a scale is not positive, or the lengths differ.
        ModelError: If the prior is not a `pj.Normal`.

    Examples:
        >>> posterior = pj.conjugate.normal_normal(pj.Normal(0, 1), [1.0, 2.0, 3.0], scale=1.0)
        >>> print(posterior.loc, posterior.scale)
        1.5 0.5
    """
    _require_family(prior, Normal)
    y, sd = _columns(values=(values, "a finite number"), scale=(scale, "above 0"))
    known = np.asarray(prior.scale) ** -2.0
    precision = _add(known, sd**-2, by)
    return Normal(_add(known * np.asarray(prior.loc), y / sd**2, by) / precision, precision**-0.5)


def dirichlet_categorical(
    prior: Dirichlet, outcomes: ArrayLike, *, by: UserArray = None
) -> Dirichlet:
    """Update a Dirichlet prior for the probabilities of some categories.

    Each category's count is added to its concentration.

    Args:
        prior: A `pj.Dirichlet` over K categories.
        outcomes: The category of each row, as a whole number from 0 to K - 1.
        by: A group label for each row, to update each group separately. The prior may then also
            have an entry for each group. By default all rows are pooled.

    Returns:
        The posterior `pj.Dirichlet`.
        With `by`, it has an entry for each group, in the order of `pj.groups(by).labels`.

    Raises:
        DataError: If an outcome is not one of the categories, or the lengths differ.
        ModelError: If the prior is not a `pj.Dirichlet`.

    Examples:
        >>> print(pj.conjugate.dirichlet_categorical(pj.Dirichlet([1, 1, 1]), [0, 2, 2]).alpha)
        [2. 1. 3.]
    """
    _require_family(prior, Dirichlet)
    (k,) = _columns(outcomes=(outcomes, _COUNT))
    size = np.shape(prior.alpha)[-1]
    if np.any(k >= size):
        raise DataError(
            f"outcomes must be categories from 0 to {size - 1}, but is not in "
            f"{list_rows(k >= size)}."
        )
    return Dirichlet(_add(prior.alpha, k[:, None] == np.arange(size), by))


def bayes_rule(prior: ArrayLike, log_likelihood: ArrayLike) -> np.ndarray:
    """Compute the posterior probabilities of finitely many hypotheses.

    Args:
        prior: The prior probability of each of K hypotheses, or any weights in proportion to those.
        log_likelihood: The log likelihood under each hypothesis, of shape (K,). Or of shape (n, K),
            with a row for each of n independent observations. If `prior` is a labelled Series, a
            Series or a data frame is matched with it by label.

    Returns:
        An array of K probabilities that sum to 1, in the order of `prior`.

    Raises:
        DataError: If a weight is negative, the shapes or labels do not match, or the data are
            impossible under every hypothesis.

    Examples:
        A test with sensitivity 0.9 and specificity 0.95 is positive, at a prevalence of 1%.

        >>> print(pj.conjugate.bayes_rule([0.01, 0.99], np.log([0.9, 0.05])).round(3))
        [0.154 0.846]
    """
    (weights,) = _columns(prior=(prior, "0 or more"))
    if (
        isinstance(prior, pd.Series)
        and not isinstance(prior.index, pd.RangeIndex)
        and isinstance(log_likelihood, pd.Series | pd.DataFrame)
    ):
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


def match_moments(family: type[Family], estimates: ArrayLike, *, se: ArrayLike = 0.0) -> Family:
    """Estimate a prior from the groups' own estimates, by the method of moments.

    The prior gets the estimates' mean and variance (with divisor n). Using it in an update with
    `by=` is empirical Bayes. The estimates also vary by chance, so the prior is too wide unless
    `se` is given.

    Args:
        family: The class `pj.Beta`, `pj.Gamma` or `pj.Normal`.
        estimates: One estimate for each of at least two groups, such as its share of successes.
        se: Each estimate's standard error, or one for all. Their mean square is subtracted from the
            variance.

    Returns:
        A distribution of that family.

    Raises:
        DataError: If an estimate is outside the family's range, or no member of the family has
            that variance, as when the estimates vary no more than `se` explains.
        ModelError: If `family` is not one of the three.

    Examples:
        >>> prior = pj.conjugate.match_moments(pj.Beta, [0.2, 0.4])
        >>> print(np.round([prior.alpha, prior.beta], 6))
        [ 6. 14.]
    """
    kinds = {Beta: "between 0 and 1", Gamma: "0 or more", Normal: "a finite number"}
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
    if not (size := mean * (1 - mean) / variance - 1) > _LEAST_BETA_SIZE:
        raise DataError("Every estimate is 0 or 1, which is more spread than any Beta has.")
    return family(mean * size, (1 - mean) * size)


def _require_family(prior: Distribution, family: type) -> None:
    if type(prior) is not family:
        raise ModelError(
            f"The conjugate prior here is a pj.{family.__name__}, not {prior!r}. "
            "For any other prior, write a model and use pj.sample."
        )


def _shape_and_rate(prior: Gamma) -> tuple[ArrayLike, ArrayLike]:
    if not isinstance(prior, Gamma):  # An Exponential is one too.
        _require_family(prior, Gamma)
    return prior.alpha, prior.rate


def _checked(name: str, values: ArrayLike, kind: str) -> np.ndarray:
    array = np.atleast_1d(np.asarray(as_numbers(values, name), float))
    if np.any(wrong := ~_KINDS[kind](array)):
        first = array[wrong][0]
        found = "missing" if np.isnan(first) else f"{first:g}"
        raise DataError(f"{name} must be {kind}, but is {found} in {list_rows(wrong)}.")
    return array


def _columns(**given: tuple[ArrayLike, str]) -> list[np.ndarray]:
    """Checked columns, as long as the first. A single number stands for every row."""
    arrays = {name: _checked(name, *pair) for name, pair in given.items()}
    shape = next(iter(arrays.values())).shape
    if len(shape) > 1 or any(array.shape not in (shape, (1,)) for array in arrays.values()):
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ShapeError(f"Expected columns with one number a row, but {shapes}.")
    return [np.broadcast_to(array, shape) for array in arrays.values()]


def _add(parameter: ArrayLike, rows: np.ndarray, by: UserArray) -> np.ndarray:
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
