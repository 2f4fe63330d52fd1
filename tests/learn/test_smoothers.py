from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import interpolate
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.stats.power import normal_power

import probjax as pj
from probjax import learn

GRID = np.linspace(0.5, 9.5, 19)


@pytest.fixture
def curve(rng):
    x = np.sort(rng.uniform(0, 10, 80))
    return x, np.sin(x) + rng.normal(0, 0.3, 80)


def test_regression_spline_is_least_squares_on_truncated_powers(curve):
    def powers(x):
        return np.column_stack([np.vander(x, 4), np.maximum(x[:, None] - [3, 5, 8], 0) ** 3])

    fit, wide = learn.regression_spline(*curve, [3, 5, 8]), 1.3 * GRID - 1
    peer = sm.OLS(curve[1], powers(curve[0])).fit().get_prediction(powers(wide))
    assert_allclose(fit.predict(wide), peer.predicted_mean)
    assert_allclose(np.transpose(fit.predict_interval(wide, noise=False)), peer.conf_int())
    with pytest.raises(pj.DataError, match="inside the range"):
        learn.regression_spline(*curve, [3, 11])
    with pytest.raises(pj.DataError, match="too few distinct"):
        learn.polynomial(curve[0] > 5, curve[1], 2)


@pytest.mark.parametrize("degree", [0, 1, 14])
def test_polynomial_agrees_with_numpy(curve, degree):
    expected = np.polynomial.Chebyshev.fit(*curve, degree)(GRID)
    assert_allclose(learn.polynomial(*curve, degree).predict(GRID), expected)


@pytest.mark.parametrize("penalty", [1e-3, 1.0, 1e3])
def test_smoothing_spline_agrees_with_scipy(curve, penalty):
    x, y = curve
    fit, peer = learn.smoothing_spline(x, y, penalty), interpolate.make_smoothing_spline
    assert_allclose(fit.predict(GRID), peer(x, y, lam=penalty)(GRID), atol=1e-6)
    tied = learn.smoothing_spline([*x, *x], [*y + 1, *y - 1], 2 * penalty)
    assert_allclose(tied.predict(GRID), fit.predict(GRID))
    assert np.diff(fit.predict([x[-1], x[-1] + 1, x[-1] + 2]), 2) == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
def test_generalised_cross_validation_agrees_with_scipy_in_any_units(curve):
    x, y = curve
    expected = interpolate.make_smoothing_spline(x, y)(GRID)
    fit = learn.smoothing_spline(1e6 * x + 1e9, y)
    assert_allclose(fit.predict(1e6 * GRID + 1e9), expected, atol=2e-3)


@pytest.mark.slow
def test_a_splines_model_has_its_mode_there(curve):
    fit = learn.smoothing_spline(*curve, 0.5, knots=8)
    mode = pj.fit_map(fit.model.fix(sigma=fit.sigma))
    assert_allclose(mode.params["beta"], fit.coefficients, atol=1e-7)
    assert_allclose(mode.cov, fit._root @ fit._root.T, atol=1e-7)


def test_additive_model_is_the_fixed_point_of_backfitting(rng):
    X = rng.uniform(-2, 2, (60, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.2, 60)
    fit = learn.additive_model(X, y, [0.1, 2.0], knots=60)
    terms = fit.terms(X).to_numpy()
    assert_allclose(y.mean() + terms.sum(axis=1), fit.predict(X))
    for j, order in enumerate(np.argsort(X.T)):
        x, rest = X[order, j], (y - y.mean() - terms[:, 1 - j])[order]
        peer = interpolate.make_smoothing_spline(x, rest, lam=fit.penalties[j])
        assert_allclose(terms[order, j], peer(x), atol=1e-6)


def test_additive_model_finds_its_penalties_and_takes_indicators(rng):
    X = {"wavy": rng.uniform(-2, 2, 400), "line": rng.normal(size=400), "flag": np.arange(400) % 2}
    truth = np.sin(3 * X["wavy"]) + X["line"] + X["flag"]
    fit = learn.additive_model(X, truth + rng.normal(0, 0.3, 400))
    assert 8 < fit.df < 30
    assert np.mean((fit.predict(X) - truth) ** 2) < 2 * 0.3**2 * fit.df / 400
    with pytest.raises(pj.DataError, match="'flat' are constant"):
        learn.additive_model(X | {"flat": np.ones(400)}, truth)


@pytest.mark.parametrize(("degree", "kind"), [(0, "lc"), (1, "ll")])
def test_local_regression_agrees_with_statsmodels(curve, degree, kind):
    peer = KernelReg(curve[1], curve[0], "c", kind, bw=[0.8 / np.sqrt(2)]).fit(GRID)[0]
    assert_allclose(learn.local_regression(*curve, 0.8, degree=degree).predict(GRID), peer)


def test_local_quadratics_on_the_nearest_rows(curve, blobs):
    x, y = curve
    rows = np.argsort(np.abs(x - 4))[:15]
    expected = np.polyval(np.polyfit(x[rows], y[rows], 2), 4)
    assert_allclose(learn.local_regression(x, y, k=15, degree=2).predict([4]), expected)
    bowl = blobs[:, 0] * blobs[:, 1] + blobs[:, 1] ** 2
    assert_allclose(learn.local_regression(blobs, bowl, 2.0, degree=2).predict([[1, 2]]), 6)


def test_a_bandwidth_too_narrow_is_reported(curve):
    with pytest.warns(pj.InferenceWarning, match="Too few distinct training rows are near row 0"):
        assert_allclose(learn.local_regression(*curve, 0.01).predict([50]), curve[1][-1])


def test_local_logistic_agrees_with_statsmodels(rng, curve):
    x = curve[0]
    y = np.sin(x) + rng.logistic(size=80) > 0
    weights = np.exp(-(((x - 4) / 2) ** 2))
    peer = sm.GLM(y * 1.0, sm.add_constant(x), sm.families.Binomial(), var_weights=weights).fit()
    assert_allclose(learn.local_logistic(x, y, 2.0).probabilities([4])[:, 1], peer.predict([1, 4]))
    bands = np.array(["low", "middle", "top"])[np.digitize(x, [3, 7])]
    assert list(learn.local_logistic(x, bands, k=9).predict([1, 5, 9])) == ["low", "middle", "top"]


def test_error_decomposition_of_a_constant_fitted_to_a_line():
    def generate(rng, rows):
        x = rng.normal(size=rows)
        return x, x + rng.normal(0, 2, rows)

    mean = partial(learn.polynomial, degree=0)
    parts = learn.error_decomposition(mean, generate, lambda x: x, 10, repeats=400)
    # Four standard errors: of a variance of 400 fits, and of one of 10,000 rows.
    assert_allclose(parts[["variance", "estimation"]], 5 / 10, rtol=4 * np.sqrt(2 / 400))
    expected = {"bias_squared": 1, "approximation": 1, "noise": 4, "irreducible": 4}
    assert_allclose(parts[list(expected)], list(expected.values()), rtol=4 * np.sqrt(2 / 10_000))
    assert_allclose([parts.iloc[1:4].sum(), parts.iloc[4:].sum()], parts.total)


def test_wald_power_agrees_with_statsmodels():
    effects = np.array([-0.1, 0, 0.3])
    for sides, name in [(1, "larger"), (2, "two-sided")]:
        expected = normal_power(effects, 100, 0.01, alternative=name)
        assert_allclose(learn.wald_power(effects, 0.1, alpha=0.01, sides=sides), expected)


def test_a_constant_has_a_flat_term():
    assert_allclose(learn.polynomial([1, 2, 3], [4, 6, 11], 0).terms([0, 5]), 0)
