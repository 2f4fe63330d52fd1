"""What to expect of a method before there are data: its errors, and the power of a test."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from probjax.learn.base import response
from probjax.runtime.arrays import UserArray, as_numbers
from probjax.runtime.errors import random_generator, require_count


def error_decomposition(
    learner: Callable[[Any, Any], Any],
    generate: Callable[[np.random.Generator, int], tuple[Any, Any]],
    truth: Callable[[Any], Any],
    n: int,
    *,
    repeats: int = 200,
    test_rows: int = 10_000,
    best: Callable[[Any], Any] | None = None,
    seed: int = 0,
) -> pd.Series:
    """Split a learner's mean squared error into bias and variance, by simulation.

    The learner is fitted to many simulated data sets, and scored on one large test set. Its error
    is split in two ways. The first is squared bias, variance and noise. The second is the
    estimation error (from having only `n` rows), the approximation error (of the best function that
    the learner can express), and the irreducible error, which is the noise again.

    Args:
        learner: A function from `X` and `y` to a result with `predict`.
        generate: `generate(rng, rows)` draws a pair `(X, y)` with a NumPy generator.
        truth: `truth(X)` is the true mean of `y` at each row.
        n: The number of rows in each training set.
        repeats: The number of training sets, at least 2.
        test_rows: The number of rows in the test set.
        best: `best(X)` is the best prediction that the learner can express. By default it is the
            learner's own fit to `test_rows` further rows.
        seed: The same seed gives the same data sets.

    Returns:
        A Series whose `total` equals `bias_squared + variance + noise`, and also
            `estimation + approximation + irreducible`.

    Raises:
        DataError: If `truth`, `best` or a fit does not give one finite number for each row.

    Examples:
        >>> def generate(rng, rows):
        ...     x = rng.uniform(-1, 1, rows)
        ...     return x, x**2 + rng.normal(0, 0.1, rows)
        >>> line = pj.learn.least_squares
        >>> errors = pj.learn.error_decomposition(line, generate, np.square, n=50, repeats=20)
        >>> print(round(errors["bias_squared"], 2))  # A line misses x² by 4/45.
        0.09
    """
    rng = random_generator(seed)
    n = require_count(n, "n")
    repeats = require_count(repeats, "repeats", 2)
    rows = require_count(test_rows, "test_rows")
    X, y = generate(rng, rows)
    target = response(truth(X), rows)
    sums, squares = np.zeros(rows), np.zeros(rows)
    for _ in range(repeats):
        errors = response(learner(*generate(rng, n)).predict(X), rows) - target
        sums, squares = sums + errors, squares + errors**2
    excess = squares.mean() / repeats
    noise = np.mean((response(y, rows) - target) ** 2)
    variance = np.mean(squares - sums**2 / repeats) / (repeats - 1)
    best = best or learner(*generate(rng, rows)).predict
    approximation = np.mean((response(best(X), rows) - target) ** 2)
    first = {"bias_squared": excess - variance, "variance": variance, "noise": noise}
    second = {"estimation": excess - approximation, "approximation": approximation}
    return pd.Series({"total": excess + noise, **first, **second, "irreducible": noise})


def wald_power(
    effect: UserArray, se: UserArray, *, alpha: float = 0.05, sides: int = 2
) -> UserArray:
    """The power of a Wald (z) test, which is the probability that it rejects the null hypothesis.

    Args:
        effect: The true value less the null value: a number or an array.
        se: The estimate's standard error: a positive number or an array.
        alpha: The test's significance level.
        sides: 2 for a two-sided test, or 1 to test for a positive effect.

    Returns:
        The power, in the shape of `effect` and `se`, and with any pandas labels that they have.

    Raises:
        ValueError: If `se`, `alpha` or `sides` is out of range.

    Examples:
        >>> print(round(pj.learn.wald_power(effect=2.8, se=1.0), 2))
        0.8
    """
    from scipy.special import ndtr, ndtri

    effect = _labelled_numbers(effect, "effect")
    se = _labelled_numbers(se, "se")
    if not (0 < alpha < 1 and sides in (1, 2) and np.all(np.greater(se, 0))):
        raise ValueError("wald_power needs se above 0, alpha between 0 and 1, and sides 1 or 2.")
    shift, critical = np.divide(effect, se), -ndtri(alpha / sides)
    return ndtr(shift - critical) + (sides == 2) * ndtr(-shift - critical)


def _labelled_numbers(value: UserArray, name: str) -> UserArray:
    """`as_numbers`, keeping the labels of pandas, such as coefficients' names, for the result."""
    numbers = as_numbers(value, name)
    is_labelled = isinstance(value, pd.Series | pd.DataFrame)
    return type(value)(numbers, *value.axes) if is_labelled else numbers
