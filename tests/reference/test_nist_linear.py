"""NIST's certified linear regressions."""

import json

import numpy as np
import pytest

import probjax as pj

NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NAMES += [f"Wampler{i}" for i in range(1, 6)]


@pytest.mark.parametrize("name", NAMES)
def test_certified_digits(reference_data, name):
    case = json.loads((reference_data / "nist" / f"{name}.json").read_text())
    intercept = not name.startswith("NoInt")
    if name == "Longley":
        X = {f"x{j}": case[f"x{j}"] for j in range(1, 7)}
    else:
        X = pj.learn.polynomial_features(case["x"], len(case["certified"]) - intercept)
    fit = pj.learn.least_squares(X, case["y"], intercept=intercept)
    rtol = 1e-5 if name == "Wampler5" else 1e-7
    np.testing.assert_allclose(fit.params, case["certified"], rtol=rtol)
    np.testing.assert_allclose(fit.r_squared, case["r_squared"], rtol=1e-7)
    if case["residual_sd"]:
        np.testing.assert_allclose(fit.se, case["certified_sd"], rtol=1e-7)
        np.testing.assert_allclose(fit.sigma, case["residual_sd"], rtol=1e-7)
    else:
        assert fit.sigma < 1e-14 * max(case["y"])
