"""NIST's certified regressions, with default settings."""

import numpy as np
import pytest

import probjax as pj
from models.nist import load

pytestmark = pytest.mark.slow

NONLINEAR = (
    "Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3 Hahn1 Kirby2 "
    "Lanczos1 Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c Misra1d Nelson Rat42 "
    "Rat43 Roszman1 Thurber"
)


def check(problem, fit, errors=True, rtol=1e-6):
    assert fit.converged
    np.testing.assert_allclose(fit.params["b"], problem["certified"], rtol=rtol)
    if errors:
        correction = np.sqrt(1 - len(problem["certified"]) / len(problem["y"]))
        np.testing.assert_allclose(fit.se["b"] / correction, problem["certified_sd"], rtol=1e-4)


@pytest.mark.parametrize("name", NONLINEAR.split())
def test_nonlinear_problems_from_both_starts(reference_data, name):
    problem, model = load(reference_data / "nist" / f"{name}.json")
    for start in (problem["start1"], problem["start2"]):
        fit = pj.fit_mle(model, start={"b": start}, information="expected")
        check(problem, fit, errors=name != "Lanczos1")  # Its residuals are only rounding.


@pytest.mark.parametrize("name", ["Longley", "Filip", "Wampler5"])
def test_ill_conditioned_linear_problems(reference_data, name):
    problem, model = load(reference_data / "nist" / f"{name}.json")
    # Wampler5's residuals of 2e7 dwarf its coefficients of 1, so rounding in the gradient can
    # move their sixth digit, by a negligible part of a standard error.
    check(problem, pj.fit_mle(model), rtol=1e-5 if name == "Wampler5" else 1e-6)
