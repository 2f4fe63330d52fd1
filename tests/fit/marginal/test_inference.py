"""Intervals and tests of fits with integrated effects, against closed forms."""

import numpy as np
import pytest
from scipy import linalg, stats

import probjax as pj

pytestmark = pytest.mark.unoptimised

GROUP = np.repeat(np.arange(8), 5)
X = np.tile(np.arange(-2.0, 3.0), 8)


def slopes_fit(intercepts, slopes, noise=None):
    """Every group has the same x, so generalised least squares is ordinary least squares."""
    noise = np.random.default_rng(0).normal(size=40) if noise is None else noise
    y = intercepts[GROUP] + slopes[GROUP] * X + noise
    model = pj.formula("y ~ x + (1 + x | g)", {"x": X, "g": GROUP, "y": y})
    return y, pj.fit_mle(model, reml=True)


@pytest.fixture(scope="module")
def slopes():
    return slopes_fit(np.array([-3, -2, -1, 0, 1, 2, 3, 4]), np.array([-1, 0, -2, 1, 0, 2, 0, 2]))


@pytest.mark.slow
def test_a_correlation_has_fishers_interval(slopes):
    _, fit = slopes
    name = "corr_g[Intercept,x]"
    r, se = fit.summary(names=name).iloc[0, :2]
    assert r + 1.96 * se > 1
    expected = np.tanh(stats.norm.interval(0.95, np.arctanh(r), se / (1 - r**2)))
    assert fit.interval(name) == pytest.approx(expected)
    assert fit.interval("corr_g[x,x]") == (1, 1)


@pytest.mark.slow
def test_the_profile_of_a_correlation_on_its_bound():
    a = np.arange(-3.0, 5.0)
    bend = np.outer(np.random.default_rng(0).normal(size=8), [2, -1, -2, -1, 2]).ravel()
    with pytest.warns(pj.InferenceWarning, match="boundary"):
        _, fit = slopes_fit(a, 0.3 * a, noise=bend / 2)  # It changes no group's line.
    # The same number is an entry of the Cholesky factor, which is a parameter.
    derived, own = (fit.profile(f"{name}_g[x,Intercept]", [0.97]) for name in ("corr", "chol"))
    np.testing.assert_allclose(derived["deviance"], own["deviance"], atol=1e-4)


@pytest.mark.slow
def test_a_joint_test_of_coefficients_after_reml(slopes):
    y, fit = slopes
    own = np.array([np.polyfit(X[:5], rows, 1)[::-1] for rows in y.reshape(8, 5)])
    mean = own.mean(axis=0)
    hotelling = 8 * mean @ np.linalg.solve(np.cov(own.T), mean)
    assert fit.wald_test("coef")[:2] == pytest.approx((hotelling, 2), rel=1e-5)
    with pytest.raises(pj.ModelError, match="'g' is integrated out under a prior"):
        fit.wald_test("g")


@pj.model
def trend(m, t, y):
    level = m.process("level", pj.RandomWalk(m.param("scale", pj.positive), order=2), at=t)
    m.observe("y", pj.Normal(level, m.param("sigma", pj.positive)), y)


def trend_log_likelihood(y, scale, sigma):
    """Less a constant. The second differences are a moving average, with a banded covariance."""
    changes = np.diff(y, 2)
    bands = np.array([scale**2 + 6 * sigma**2, -4 * sigma**2, sigma**2])[:, None] + 0 * changes
    factor = linalg.cholesky_banded(bands, lower=True)
    return -np.log(factor[0]).sum() - changes @ linalg.cho_solve_banded((factor, True), changes) / 2


def long_walk(seed):
    steps, noise = np.random.default_rng(seed).normal(size=(2, 5000))
    return steps.cumsum().cumsum(), noise


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "unit", "sd"), [(3, 1e4, 1), (4, 1, 0)])
def test_a_long_walk_of_second_order_has_accurate_errors(seed, unit, sd):
    walk, noise = long_walk(seed)
    y = unit * (walk + sd * noise)
    fit = pj.fit_mle(trend(np.arange(len(y)), y), integrate="level")
    assert not fit.problems
    estimate = np.array([fit.params["scale"], fit.params["sigma"]])
    root = np.linalg.cholesky(fit.cov.to_numpy())
    step = 0.01  # In standard errors, in which the slope is 0 and every curvature is -1.
    for direction in ([1, 0], [0, 1], [0.6, 0.8]):
        moves = (k * step * root @ direction for k in (-1, 0, 1))
        behind, here, ahead = (trend_log_likelihood(y, *estimate + move) for move in moves)
        assert abs(ahead - behind) / (2 * step) < 1e-3
        assert (ahead + behind - 2 * here) / step**2 == pytest.approx(-1, abs=1e-3)


@pytest.mark.slow
def test_a_long_walk_without_noise_has_only_that_on_the_boundary():
    y, _ = long_walk(3)
    with pytest.warns(pj.InferenceWarning, match="boundary"):
        fit = pj.fit_mle(trend(np.arange(len(y)), y), integrate="level")
    assert [(p.kind, p.names) for p in fit.problems] == [("boundary", ("sigma",))]
    scale = np.sqrt(np.mean(np.diff(y, 2) ** 2))
    assert fit.params["scale"] == pytest.approx(scale)
    assert fit.se["scale"] == pytest.approx(scale / np.sqrt(2 * 4998), rel=1e-4)
