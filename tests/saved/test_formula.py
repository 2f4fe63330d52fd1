"""A saved formula's fit opens with the same formula. So its names and default priors must stay."""

from pathlib import Path

import numpy as np
import pytest

import probjax as pj

FILE = Path(__file__).with_name("formula.fit")


def model():
    row = np.arange(48)
    table = {"x": np.sin(row), "t": row // 2, "arm": np.where(row % 3, "b", "a"), "site": row % 8}
    table["y"] = np.round(
        np.exp(1 + np.cos(row % 8) + np.sin(row / 6) + table["x"] * (row % 8) / 6)
    )
    return pj.formula("y ~ x + arm + s(t, k=5) + (x || site)", table, family="poisson")


@pytest.mark.slow
def test_it_opens_whole_and_predicts():
    fit = pj.load(FILE, model())
    assert np.isfinite(fit.summary()["se"]).all()
    means = pj.expected(fit, draws=1)[0]
    # At a Poisson model's mode, the means add up to the counts, but for the intercept's prior.
    assert means.sum() == pytest.approx(fit.model.data["y"].sum(), rel=0.02)
