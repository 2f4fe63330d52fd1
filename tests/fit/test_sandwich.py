"""A sandwich needs many units behind each estimate, and says so when it has not."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm

import probjax as pj
from probjax.fit.coverage import coverage

pytestmark = pytest.mark.unoptimised

ROWS = 240


@pj.model
def linear(m, X, y, where=None):
    beta = m.param("beta", shape=X.shape[1])
    m.derive("mean_of_first_two", beta[:2].mean())
    m.observe("y", pj.Normal(X @ beta, 1.0), y, where=where)


def design(*columns):
    return np.column_stack([np.ones(ROWS), *columns]).astype(float)


def robust(X, y, cluster=None):
    return pj.fit_mle(linear(X, y), information="sandwich", cluster=cluster)


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(2, ROWS))


@pytest.mark.slow
def test_one_cluster_an_arm_gives_no_error(noise):
    treated = np.arange(ROWS) < ROWS / 2
    with pytest.warns(pj.InferenceWarning, match=r"No error is given for beta\[0\], beta\[1\]"):
        fit = robust(design(treated), noise[0], treated)
    assert fit.converged and np.isnan(fit.se["beta"]).all() and fit.cov.isna().all(axis=None)
    with pytest.raises(pj.ModelError, match="few_units"):
        fit.draws()


def test_a_row_of_full_leverage_spoils_only_its_own_coefficient(noise):
    X = design(np.arange(ROWS) == 7)
    with pytest.warns(pj.InferenceWarning, match="few_units"):
        fit = robust(X, noise[0])
    assert np.isnan(fit.se["beta"][1])
    assert fit.se["beta"][0] == pytest.approx(sm.OLS(noise[0], X).fit(cov_type="HC0").bse[0])


def test_one_treated_cluster_among_many(noise):
    cluster = np.arange(ROWS) % 40
    with pytest.warns(pj.InferenceWarning, match="few_units"):
        fit = robust(design(cluster == 3), noise[0], cluster)
    assert np.isnan(fit.se["beta"][1]) and fit.se["beta"][0] > 0


@pytest.mark.slow
def test_an_average_of_the_clusters_own_levels(noise):
    """Every cluster informs it equally, yet no residual is left to show its error."""
    cluster = np.arange(ROWS) % 20
    levels = np.eye(20)[cluster]
    with pytest.warns(pj.InferenceWarning, match="few_units"):
        fit = robust(design(*(levels[:, 1:] - levels[:, :1]).T), noise[0], cluster)
    assert np.isnan(fit.se["beta"][0])


@pytest.mark.slow
def test_few_clusters_keep_their_errors_but_are_a_problem(noise):
    X, cluster = design(noise[1]), np.arange(ROWS) % 4
    with pytest.warns(pj.InferenceWarning, match="probably too small"):
        fit = robust(X, noise[0], cluster)
    options = {"groups": cluster, "use_correction": False}
    peer = sm.OLS(noise[0], X).fit(cov_type="cluster", cov_kwds=options)
    np.testing.assert_allclose(fit.se["beta"], peer.bse)
    assert fit.info["sandwich_units"] == 4 and len(fit.draws(5)["beta"]) == 5


@pytest.mark.parametrize("units", [1e-4, 1.0, 1e4])
def test_enough_units_raise_no_alarm_whatever_the_scale(noise, units):
    X, y = design(noise[1]), units * noise[0] * noise[1]
    fit = robust(X, y)
    shares = (X @ np.linalg.inv(X.T @ X)) ** 2
    assert fit.info["effective_units"] <= shares[:, 1].sum() ** 2 / np.sum(shares[:, 1] ** 2) + 1e-6
    assert fit.info["effective_units"] > ROWS / 5
    assert not robust(X, y, np.arange(ROWS) % 20).problems


@pytest.mark.parametrize(("units", "quantities"), [(4, 1), (10, 1), (12, 4)])
def test_the_stated_coverage_is_that_of_simulated_means(units, quantities):
    runs = 20_000
    values = np.random.default_rng(0).normal(size=(runs, units, quantities))
    mean = values.mean(axis=1, keepdims=True)
    covariance = np.swapaxes(values - mean, 1, 2) @ (values - mean) / units**2
    statistic = mean @ np.linalg.solve(covariance, np.swapaxes(mean, 1, 2))
    hits = np.mean(statistic < {1: 3.8415, 4: 9.4877}[quantities])
    assert coverage(units, 1 / units, quantities) == pytest.approx(hits, abs=4 * 0.5 / runs**0.5)


def test_a_joint_test_needs_more_clusters_than_quantities():
    rng = np.random.default_rng(0)
    fit = robust(design(*rng.normal(size=(19, ROWS))), rng.normal(size=ROWS), np.arange(ROWS) % 20)
    few = robust(design(rng.normal(size=ROWS)), rng.normal(size=ROWS), np.arange(ROWS) % 20)
    assert few.wald_test("beta").df == 2
    with pytest.warns(pj.InferenceWarning, match="p-value is too small"):
        fit.wald_test([f"beta[{j}]" for j in range(10)])
    with pytest.raises(pj.ModelError, match="20 clusters cannot test 20"):
        fit.wald_test("beta")


@pytest.mark.slow
def test_a_joint_test_allows_for_leverage_and_for_rows_left_out(noise):
    arms = np.eye(24)[np.arange(ROWS) % 24]
    with pytest.warns(pj.InferenceWarning, match="p-value is too small"):
        robust(arms, noise[0]).wald_test("beta")
    cluster = np.arange(ROWS) % 60
    model = linear(design(noise[1]), noise[0], where=cluster < 20)
    assert pj.fit_mle(model, information="sandwich", cluster=cluster).info["sandwich_units"] == 20


@pytest.mark.slow
def test_the_noisy_hessian_of_a_mixture_is_no_leverage():
    @pj.model
    def mixture(m, y):
        means = m.param("means", pj.ordered, shape=2, start=[0.0, 3.0])
        parts = pj.Normal(means, m.param("scales", pj.positive, shape=2))
        m.observe("y", pj.Mixture(m.param("weights", pj.simplex, shape=2), parts), y)

    rng = np.random.default_rng(0)
    for _ in range(10):
        y = rng.normal(2.5 * (rng.random(1000) < 0.4))
        assert not pj.fit_mle(mixture(y), information="sandwich").problems


def test_work_that_ignores_a_fits_clusters_says_so(noise):
    cluster = np.arange(ROWS) % 20
    fit = robust(design(noise[1]), noise[0], cluster)
    with pytest.warns(pj.InferenceWarning, match="A profile takes the rows as independent"):
        fit.interval("beta[1]", method="profile")
    with pytest.warns(pj.InferenceWarning, match="Resample the clusters"):
        pj.bootstrap(fit, 5)
    assert not pj.bootstrap(fit, 5, by=cluster).problems


def test_a_bootstrap_of_few_clusters_is_a_problem_too(noise):
    with pytest.warns(pj.InferenceWarning, match="few_units.*3 groups"):
        pj.bootstrap(np.mean, 20, data=noise[0], by=np.arange(ROWS) % 3)
    assert not pj.bootstrap(np.mean, 20, data=noise[0], by=np.arange(ROWS) % 20).problems


@pytest.mark.slow
def test_clusters_may_label_the_rows_that_a_formula_drops():
    y = np.random.default_rng(0).normal(size=17)
    y[4] = np.nan
    cluster = np.insert(np.arange(16) // 2, 4, 99)
    with warnings.catch_warnings(action="ignore"):
        model = pj.formula("y ~ 1", {"y": y}, missing="drop")
        fit = pj.fit_mle(model, information="sandwich", cluster=cluster)
    totals = np.delete(y - np.nanmean(y), 4).reshape(8, 2).sum(axis=1)
    assert fit.se["coef"].item() == pytest.approx(np.linalg.norm(totals) / 16)
