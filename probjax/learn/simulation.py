"""What to expect of a method before there are data: its errors, and the power of a test."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from probjax.learn.base import response
from probjax.runtime.arrays import UserArray, as_numbers
from probjax.runtime.errors import require_count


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
    """Split a learner's mean squared error, when trained on `n` rows, in two ways.

    `generate(rng, rows)` draws `(X, y)`, and `truth(X)` is the mean of y. The `total` is
    `bias_squared + variance + noise`, and also `estimation + approximation + irreducible`.
    `best(X)` is the best that the learner's family can do: by default, its fit to `test_rows` rows.
    """
    rng, n = np.random.default_rng(seed), require_count(n, "n")
    repeats, rows = require_count(repeats, "repeats", 2), require_count(test_rows, "test_rows")
    X, y = generate(rng, rows)
    target = response(truth(X), rows)
    sums, squares = np.zeros(rows), np.zeros(rows)
    for _ in range(repeats):
        errors = response(learner(*generate(rng, n)).predict(X), rows) - target
        sums, squares = sums + errors, squares + errors**2
    excess, noise = squares.mean() / repeats, np.mean((response(y, rows) - target) ** 2)
    variance = np.mean(squares - sums**2 / repeats) / (repeats - 1)
    best = best or learner(*generate(rng, rows)).predict
    approximation = np.mean((response(best(X), rows) - target) ** 2)
    first = {"bias_squared": excess - variance, "variance": variance, "noise": noise}
    second = {"estimation": excess - approximation, "approximation": approximation}
    return pd.Series({"total": excess + noise, **first, **second, "irreducible": noise})


def wald_power(effect: Any, se: Any, *, alpha: float = 0.05, sides: int = 2) -> Any:
    """The chance that a Wald test of size `alpha` rejects, if the truth is `effect` from the null.

    Args:
        effect: A number or an array.
        se: The estimate's standard error.
        alpha: The size of the test.
        sides: With 1, the test is for a positive effect.

    Returns:
        The power, in the shape of `effect` and `se`, and with any labels that they have.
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
