"""One-line formulas give the fits of lme4, glmmTMB, MASS and mgcv, which `formulas.R` records."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probjax as pj

pytestmark = pytest.mark.slow

R = json.loads(Path(__file__).with_name("formulas.json").read_text())
LINEAR = {
    "sleepstudy": ("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    "uncorrelated": ("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
    "cake": ("cake", "angle ~ recipe * C(temperature) + (1 | recipe:replicate)"),
    "penicillin": ("penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    "orthodont": ("orthodont", "distance ~ age * Sex + (age | Subject)"),
}
GENERAL = {
    "cbpp": ("incidence ~ C(period) + (1 | herd)", {"family": "binomial", "trials": "size"}),
    "grouseticks": (
        "TICKS ~ C(YEAR) + cHEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)",
        {"family": "poisson"},
    ),
    "epil": ("y ~ lbase * trt + lage + V4 + (1 | subject)", {"family": "poisson"}),
}


@pytest.fixture
def read(reference_data):
    return lambda name, folder="mixed": pd.read_csv(reference_data / folder / f"{name}.csv")


def assert_is_lme4s(fit, r):
    assert not fit.problems
    assert fit.log_likelihood == pytest.approx(r["log_likelihood"], abs=1e-3)
    assert np.all(np.abs(fit.params["coef"] - r["coef"]) < 1e-3 * np.array(r["se"]))
    # lme4's errors of a linear model hold the variances fixed, and these do not.
    assert_allclose(fit.se["coef"], r["se"], rtol=0.01)
    sds = {}
    for factor, sd in r["sd"].items():  # lme4 lists each uncorrelated column apart.
        sds.setdefault(factor.partition(".")[0], []).extend(np.ravel(sd))
    for factor, sd in sds.items():
        assert_allclose(fit.params[f"sd_{factor}"], sd, rtol=1e-3)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("case", LINEAR)
def test_linear_mixed_models_match_lme4(read, case, method):
    data, formula = LINEAR[case]
    fit, r = pj.fit_mle(pj.formula(formula, read(data)), reml=method == "reml"), R[case][method]
    assert_is_lme4s(fit, r)
    assert fit.params["sigma"] == pytest.approx(r["sigma"], rel=1e-4)
    if r["corr"]:
        assert fit.params["corr_Subject"][0, 1] == pytest.approx(r["corr"], abs=1e-3)
    if case == "sleepstudy":
        assert_allclose(pj.expected(fit).mean(axis=0)[:4], r["fitted"], rtol=1e-5)


@pytest.mark.parametrize("case", GENERAL)
def test_generalised_mixed_models_match_lme4(read, case):
    formula, options = GENERAL[case]
    assert_is_lme4s(pj.fit_mle(pj.formula(formula, read(case), **options)), R[case]["ml"])


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_zero_inflation_matches_glmmtmb(read, family):
    formula = "art ~ fem + mar + kid5 + phd + ment"
    fit = pj.fit_mle(pj.formula(formula, read("biochemists"), family=family, zero="~ ment"))
    r = R["biochemists"][family]
    assert fit.log_likelihood == pytest.approx(r["log_likelihood"], abs=1e-3)
    for name, estimates, se in (("coef", "coef", "se"), ("coef_zero", "zero", "zero_se")):
        assert np.all(np.abs(fit.params[name] - r[estimates]) < 1e-3 * np.array(r[se]))
        assert_allclose(fit.se[name], r[se], rtol=1e-3)
    if family == "negative_binomial":
        assert fit.params["concentration"] == pytest.approx(r["concentration"], rel=1e-4)
    assert_allclose(pj.expected(fit, draws=1)[0, :4], r["fitted"], rtol=1e-4)


def test_an_ordinal_model_matches_polr(read):
    housing, r = read("housing"), R["housing"]
    housing["Sat"] = pd.Categorical(housing["Sat"], ["Low", "Medium", "High"], ordered=True)
    model = pj.formula("Sat ~ Infl + Type + Cont", housing, family="ordinal", weights="Freq")
    fit = pj.fit_mle(model)
    assert fit.log_likelihood == pytest.approx(r["log_likelihood"], abs=1e-3)
    assert_allclose(fit.params["coef"], r["coef"], atol=1e-5)
    assert_allclose(fit.params["cutpoints"], r["cutpoints"], atol=1e-5)
    assert_allclose(np.append(fit.se["coef"], fit.se["cutpoints"]), r["se"], rtol=1e-4)
    assert_allclose(pj.expected(fit, category="High", draws=1)[0, :4], r["high"], rtol=1e-4)


def test_a_smooth_matches_mgcv(read):
    model = pj.formula("accel ~ s(times, k=20)", read("mcycle", "series"))
    new = {"times": [5, 15, 20, 30, 45, 60]}
    fit, r = pj.fit_mle(model, reml=True), R["mcycle"]["reml"]
    means = pj.expected(fit, new)
    assert np.all(np.abs(means.mean(axis=0) - r["mean"]) < 1e-3 * np.array(r["se"]))
    assert fit.params["sigma"] == pytest.approx(r["sigma"], rel=1e-4)
    # mgcv's errors take the smoothness as known, which leaves them a little smaller.
    assert np.all((ratios := means.std(axis=0) / r["se"]) > 0.999) and np.all(ratios < 1.05)

    # ML depends on which line a curve is measured from, and mgcv measures from another.
    fit, r = pj.fit_mle(model), R["mcycle"]["ml"]
    assert np.all(np.abs(pj.expected(fit, new).mean(axis=0) - r["mean"]) < 0.05 * np.array(r["se"]))
