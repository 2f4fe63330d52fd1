"""Inputs that users of other libraries have reported as giving wrong answers."""

import json
import re

import jax
import numpy as np
import pytest

import probjax as pj
from tests.compiling import quick

pytestmark = pytest.mark.slow


def make(name, params):
    if name == "TruncatedNormal":
        base = pj.Normal(params["loc"], params["scale"])
        return pj.Truncated(base, params["low"], params["high"])
    return getattr(pj, name)(**{"alpha" if k == "shape" else k: v for k, v in params.items()})


def evaluate(case, values):
    derivative = re.fullmatch(r"grad(2?)(?: of (\w+))? wrt (\w+)", case["method"])
    twice, method, name = derivative.groups() if derivative else ("", case["method"], "x")

    def function(value):
        params = values | {name: value}
        x = params.pop("x")
        return getattr(make(case["distribution"], params), method or "log_prob")(x)

    for _ in range(bool(derivative) + bool(twice)):
        function = jax.grad(function)
    return function(values[name])


@pytest.fixture(scope="module")
def cases(reference_data):
    path = reference_data.parent / "cases" / "distributions.json"
    if not path.exists():
        pytest.skip("The reference data have no cases/distributions.json beside them")
    return json.loads(path.read_text())


def test_reported_cases(cases):
    inputs = [
        {name: np.array(value, float) for name, value in {**case["params"], "x": case["x"]}.items()}
        for case in cases
    ]
    found = quick(lambda inputs: list(map(evaluate, cases, inputs)))(inputs)
    for case, value in zip(cases, found, strict=True):
        expected = float(case["expected"])
        atol = 1e-12 * (expected == 0)
        np.testing.assert_allclose(value, expected, rtol=1e-9, atol=atol, err_msg=str(case))
