import arviz
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from probjax.assess.calibration import _rests_on_untrusted, _test_uniform
from tests.assess.exact import posterior_of

Y = np.random.default_rng(1).normal(1, 1, 12)
ONES = np.ones(12)


@pj.model
def level(m, y, w, prior=1.0, noise=1.0):
    mu = m.param("mu", pj.Normal(0, prior), over=["only"])
    m.observe("y", pj.Normal(mu[0], noise), y, weights=w)


@pytest.fixture(scope="module")
def post():
    return pj.sample(level(Y, ONES))


@pytest.mark.slow
def test_loo_is_exact_with_frequencies_and_rows_left_out():
    w = np.array([0.0, 3.0, 2.0, *ONES[3:]])
    found = pj.loo(pj.sample(level(Y, w)))
    n = w.sum()
    exact = stats.norm.logpdf(Y, (w @ Y - Y) / n, np.sqrt(1 + 1 / n))
    np.testing.assert_allclose(found.pointwise, exact[1:], atol=0.05)
    assert found.elpd == pytest.approx(w @ exact, abs=0.15)


@pytest.mark.slow
def test_loo_and_the_summary_agree_with_arviz(post):
    exported, ours = post.to_arviz(log_likelihood=True, predictions=True), pj.loo(post)
    theirs = arviz.loo(exported, pointwise=True)
    pointwise = theirs.elpd_i if hasattr(theirs, "elpd_i") else theirs.loo_i
    np.testing.assert_allclose(ours.pointwise, pointwise, atol=1e-4)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=0.01)
    divisor = 12 if arviz.__version__.startswith("0.") else 11  # Of its variance; ours is n - 1.
    assert ours.se == pytest.approx(theirs.se * (divisor / 11) ** 0.5, rel=1e-3)
    mean = float(arviz.summary(exported).loc["mu[only]", "mean"])
    assert mean == pytest.approx(post["mu"].mean(), abs=0.01)
    np.testing.assert_array_equal(exported.observed_data["y"], Y)
    assert exported.sample_stats["diverging"].shape == (4, 1000)
    plt.switch_backend("Agg")
    arviz.plot_trace(exported)
    assert plt.gcf().axes
    plt.close("all")


@pytest.mark.slow
def test_arviz_gets_quantities_and_responses_of_several_axes():
    @pj.model
    def pairs(m, g, y):
        mu = m.param("mu", pj.Normal(0, 1), over=g, shape=2)
        m.observe("y", pj.Normal(mu[g.codes], 1), y, where=np.arange(6) > 0)

    post = pj.sample(pairs(list("abc") * 2, Y.reshape(6, 2)))
    exported = post.to_arviz(log_likelihood=True, predictions=True)
    mean = float(arviz.summary(exported).loc["mu[c, 1]", "mean"])
    assert mean == pytest.approx(post["mu"][..., 2, 1].mean(), abs=0.01)
    np.testing.assert_array_equal(exported.observed_data["y"].sel(y_dim_0=5), Y[-2:])
    assert exported.log_likelihood["y"].shape == (4, 1000, 5)
    assert exported.posterior_predictive["y"].shape == (4, 1000, 5, 2)


@pytest.mark.slow
def test_an_influential_row_is_named_and_other_data_are_not_compared(post):
    other = pj.sample(level(np.r_[40.0, Y[1:]], np.r_[1.0, ONES[1:] * 0], prior=10.0))
    with pytest.raises(pj.ModelError, match="single observation"):
        pj.loo(other)
    wild = pj.sample(level(np.r_[40.0, Y[1:]], ONES))
    with pytest.warns(pj.InferenceWarning, match=r"pareto_k.*y\[0\]"):
        pj.loo(wild)
    with pytest.raises(pj.DataError, match="same values"):
        pj.compare({"a": post, "b": wild})


def test_compare_ranks_models(post):
    wide = pj.sample(level(Y, ONES, noise=5.0))
    table = pj.compare({"wide": wide, "right": post})
    difference = pj.loo(wide).pointwise - pj.loo(post).pointwise
    assert list(table.index) == ["right", "wide"]
    expected = [difference.sum(), difference.std(ddof=1) * 12**0.5]
    np.testing.assert_allclose(table.loc["wide", ["elpd_diff", "se_diff"]], expected)


def test_a_statistic_must_be_a_function_of_one_shape(post):
    with pytest.raises(TypeError, match="such as np"):
        pj.predictive_check(post, "std")
    with pytest.raises(ValueError, match="one shape"):
        pj.predictive_check(post, lambda y: y[y > 1])


@pytest.mark.slow
def test_a_matrix_keeps_its_shape_in_a_check_though_a_cell_is_missing():
    @pj.model
    def items(m, Y):
        m.observe("Y", pj.Normal(m.param("mu", shape=3), 1), Y, missing="impute")

    gappy = np.where(np.arange(12) == 4, np.nan, Y).reshape(4, 3)
    post = posterior_of(items(gappy), {"mu": np.zeros((50, 3)), "Y_missing": np.zeros((50, 1))})
    check = pj.predictive_check(post, lambda Y: np.nanmean(Y, axis=0))
    np.testing.assert_allclose(check.observed, np.nanmean(gappy, axis=0))
    assert np.all(pj.predictive_check(post, np.isnan).replicated == np.isnan(gappy))
    with pytest.raises(ValueError, match="nanmean"):
        pj.predictive_check(post, np.mean)


def test_a_squared_error_warns_of_censored_rows():
    @pj.model
    def life(m, y, alive):
        m.observe("y", pj.Normal(m.param("mu"), 1), y, censored=alive)

    post = posterior_of(life(Y, Y > 1), {"mu": np.zeros(50)})
    with pytest.warns(pj.InferenceWarning, match="as if they were exact"):
        assert pj.scores.mse(post, {"y": Y, "alive": Y > 1}) == pytest.approx(np.mean(Y**2))


def test_a_predictive_check_draws_each_copy_of_a_row_anew():
    w = np.array([0.0, 5.0, *ONES[2:]])
    check = pj.predictive_check(pj.sample(level(Y, w)), lambda y: np.var(y, ddof=1))
    assert check.observed == pytest.approx(np.repeat(Y, w.astype(int)).var(ddof=1))
    assert check.p_value == pytest.approx(stats.chi2.sf(14 * check.observed, 14), abs=0.032)


@pj.model
def plain(m, noise, y=None):
    m.observe("y", pj.Normal(m.param("mu", pj.Normal(0, 1)), noise), y, shape=5)


@pytest.mark.slow
def test_calibration_passes_a_right_model_and_fails_a_wrong_one():
    assert pj.calibrate(plain(1.0), 30).passed
    with pytest.warns(pj.InferenceWarning, match="miscalibrated"):
        assert not pj.calibrate(plain(0.25), 30, generator=plain(1.0)).passed


@pytest.mark.slow
def test_calibration_cannot_pass_on_runs_that_did_not_converge():
    with pytest.warns(pj.InferenceWarning, match="10 of the 10 runs did not converge"):
        found = pj.calibrate(plain(1.0), 10, draws=20)
    assert [problem.kind for problem in found.problems] == ["untrusted_runs"]
    assert not found.passed and not found.converged.any()


def test_unconverged_runs_matter_only_if_they_could_change_the_verdict():
    even, order = (np.arange(100)[:, None] + 0.5) / 100, np.arange(100)
    assert not _rests_on_untrusted(even, order % 20 > 0, 0.01, has_failed=False)
    assert _rests_on_untrusted(even, order % 4 > 0, 0.01, has_failed=False)
    biased = np.where(order[:, None] < 85, even * 0.9, even)  # The last 15 hide a bias.
    assert _test_uniform(biased) > 0.01
    assert _rests_on_untrusted(biased, order < 85, 0.01, has_failed=False)
