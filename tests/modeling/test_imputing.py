"""`missing="impute"`, against the likelihood of what was observed."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import probjax as pj
from probjax.modeling.analysis import analyse, target_of
from probjax.modeling.observations import observations_of
from probjax.modeling.prediction.pointwise import log_likelihoods, rows_of

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
FULL = RNG.normal(2, 1.5, 40)
Y = 1 + 0.8 * FULL + RNG.normal(0, 1, 40)
GAPS = np.arange(40) % 4 == 1
X = np.where(GAPS, np.nan, FULL)


@pj.model
def regression(m, x, y=None, where=None, weights=None):
    covariate = pj.Normal(m.param("mu"), m.param("tau", pj.positive))
    x = m.observe("x", covariate, x, missing="impute", where=where, weights=weights)
    mean = m.param("a") + m.param("b") * x
    m.observe("y", pj.Normal(mean, m.param("sigma", pj.positive)), y)


@pj.model
def single(m, y, family=pj.Normal, missing="impute", **options):
    m.observe("y", family(m.param("mu", pj.positive), 1.0), y, missing=missing, **options)


@pj.model
def pairs(m, Z, weights=None):
    factor = jnp.diag(m.param("sd", pj.positive, shape=2)).at[1, 0].set(m.param("shear"))
    family = pj.MultivariateNormal(m.param("mean", shape=2), chol=factor)
    m.observe("Z", family, Z, missing="impute", weights=weights)


def anderson():
    """The mean, covariance and log likelihood of (x, y), in closed form (Anderson 1957)."""
    slope, intercept = np.polyfit(Y[~GAPS], X[~GAPS], 1)
    residuals = (X - intercept - slope * Y)[~GAPS]
    mean = np.array([intercept + slope * Y.mean(), Y.mean()])
    cov = Y.var() * np.outer([slope, 1], [slope, 1]) + np.diag([residuals.var(), 0])
    logs = [stats.norm(v.mean(), v.std()).logpdf(v).sum() for v in (Y, residuals)]
    return mean, cov, sum(logs)


@pytest.fixture(scope="module")
def fit():
    return pj.fit_mle(regression(X, Y))


def test_a_fit_integrates_a_missing_covariate_out(fit):
    mean, cov, log_likelihood = anderson()
    b = cov[0, 1] / cov[0, 0]
    expected = {"mu": mean[0], "tau": cov[0, 0] ** 0.5, "b": b, "a": mean[1] - b * mean[0]}
    expected["sigma"] = (cov[1, 1] - b * cov[0, 1]) ** 0.5
    expected["x_missing"] = mean[0] + cov[0, 1] / cov[1, 1] * (Y[GAPS] - mean[1])
    for name, value in expected.items():
        np.testing.assert_allclose(fit.params[name], value, 1e-5)
    assert fit.log_likelihood == pytest.approx(log_likelihood)
    assert fit.settings["integrate"] == ("x_missing",)
    assert (fit.info["imputed"], fit.parameter_count, fit.observation_count) == ({"x": 10}, 5, 70)
    assert "x_missing[5]" in fit.summary().index


def test_cells_of_a_multivariate_normal():
    mean, cov, log_likelihood = anderson()
    table = pd.DataFrame({"x": [*X, None], "y": [*Y, None]}, dtype="Float64")
    fit = pj.fit_mle(pairs(table))
    factor = np.diag(fit.params["sd"]) + np.eye(2, k=-1) * fit.params["shear"]
    np.testing.assert_allclose(fit.params["mean"], mean, 1e-5)
    np.testing.assert_allclose(factor @ factor.T, cov, 1e-5)
    assert fit.log_likelihood == pytest.approx(log_likelihood)
    assert fit.observation_count == 40
    assert {"Z_missing[5,x]", "Z_missing[40,y]"} < set(fit.summary().index)
    # A partly missing row has the density of its other cell, and an empty row is no row.
    rows = log_likelihoods(fit, ["Z"])["Z"][0]
    marginal = stats.norm(mean[1], cov[1, 1] ** 0.5).logpdf(Y[GAPS])
    np.testing.assert_allclose(rows[:40][GAPS], marginal, 1e-5)
    assert rows.sum() == pytest.approx(log_likelihood)
    assert rows_of(fit, ["Z"])["Z"].frequencies.tolist() == [1] * 40 + [0]
    assert observations_of(analyse(fit.model)).count == 70
    assert analyse(fit.model).has_split_vectors("Z")


def test_fitted_rows_keep_their_imputations_and_new_rows_draw_theirs(fit):
    a, b, mu, tau, sigma = (fit.params[name] for name in ("a", "b", "mu", "tau", "sigma"))
    filled = X.copy()
    filled[GAPS] = fit.params["x_missing"]
    altered = X + 1
    altered[1] = 10
    filled += ~GAPS
    filled[1] = 10
    drawn = fit.predict(x=altered, draws=2000)["y"]
    assert np.abs(drawn.mean(0) - a - b * filled).max() < 4.5 * sigma / 2000**0.5
    drawn = fit.predict(x=[5.0, None], draws=2000)["y"]
    spread = np.hypot(sigma, b * tau)
    for column, normal in zip(drawn.T, [(a + 5 * b, sigma), (a + b * mu, spread)], strict=True):
        assert stats.kstest(column, stats.norm(*normal).cdf).pvalue > 1e-3
    # As many new rows as fitted ones, with the same gaps, are new all the same.
    logs = log_likelihoods(fit, ["y"], {"x": X, "y": Y})["y"]
    np.testing.assert_allclose(logs[0, ~GAPS], stats.norm(a + b * X, sigma).logpdf(Y)[~GAPS])
    each = np.exp(logs[:, GAPS])
    errors = (each.mean(0) - stats.norm(a + b * mu, spread).pdf(Y[GAPS])) / stats.sem(each)
    assert np.abs(errors).max() < 4


def test_files_pickles_and_refusals(fit, tmp_path):
    fit.save(tmp_path / "fit")
    for copy in (pj.load(tmp_path / "fit", regression(X, Y)), pickle.loads(pickle.dumps(fit))):
        assert copy.summary().equals(fit.summary())
        assert np.array_equal(*(log_likelihoods(own, ["y"])["y"] for own in (copy, fit)))
    with pytest.raises(pj.ModelError, match="other labels"):
        pj.load(tmp_path / "fit", regression(np.roll(X, 1), Y))
    with pytest.raises(pj.ModelError, match="parametric"):
        pj.bootstrap(fit)
    with pytest.raises(pj.DataError, match="missing in rows 1, 5"):
        pj.contrast(fit, "x", term="y")
    with pytest.raises(ValueError, match="imputed values"):
        pj.fit_mle(fit.model, information="sandwich")


def test_replicas_are_missing_the_same_entries():
    y = np.where(np.arange(40) < 4, 20 + Y, np.nan)
    fit = pj.fit_mle(single(y), start={"mu": 20})
    assert fit.se["mu"] == pytest.approx(0.5)
    replicas = pj.bootstrap(fit, 30, kind="parametric").replicas["mu"]
    assert stats.kstest(replicas, stats.norm(np.nanmean(y), 0.5).cdf).pvalue > 1e-3
    # From all 40 rows it would be 0.16, which is five errors away.
    assert abs(replicas.std(ddof=1) - 0.5) < 3.5 * 0.5 / 58**0.5


def test_values_that_nothing_reads_leave_the_likelihood_of_the_others(tmp_path):
    @pj.model
    def skewed(m, y):
        family = pj.Gamma(m.param("shape", pj.positive), 1.0)
        m.derive("filled", m.observe("y", family, y, missing="impute"))

    y = np.where(GAPS, np.nan, np.exp(Y / 4))
    pj.fit_mle(skewed(y)).save(tmp_path / "fit")
    fit = pj.load(tmp_path / "fit", skewed(y))
    shape = stats.gamma.fit(y[~GAPS], floc=0, fscale=1)[0]
    assert fit.params == pytest.approx({"shape": shape}, 1e-4)  # Laplace's is 0.35% too high.
    assert fit.se["shape"] == pytest.approx((30 * special.polygamma(1, shape)) ** -0.5, 1e-4)
    assert fit.settings["unread"] == ("y_missing",)
    filled = fit.predict(y=y)["filled"]
    assert np.all(filled[:, ~GAPS] == y[~GAPS])
    assert stats.kstest(filled[:, GAPS].ravel(), stats.gamma(shape).cdf).pvalue > 1e-3
    replicas = pj.bootstrap(fit, 1000, kind="parametric").replicas["shape"]
    assert replicas.std() == pytest.approx(fit.se["shape"], 3.5 / 2000**0.5)  # All rows: 13% less.


def test_cells_that_nothing_reads_leave_the_marginal_density_of_the_others():
    centres = np.array([[0.0, 0.0], [1.0, 3.0]])

    @pj.model
    def clusters(m, Z):
        parts = pj.MultivariateNormal(centres + m.param("shift"), np.eye(2))
        m.observe("Z", pj.Mixture([0.3, 0.7], parts), Z, missing="impute")

    def loss(shift):
        logs = np.nansum(stats.norm(centres + shift).logpdf(Z[:, None]), axis=-1)
        return -special.logsumexp(logs, 1, b=[0.3, 0.7]).sum()

    Z = np.column_stack([[*Y, np.nan], [*X, np.nan]])
    fit, exact = pj.fit_mle(clusters(Z)), optimize.minimize_scalar(loss)
    assert (fit.params["shift"], -fit.log_likelihood) == pytest.approx((exact.x, exact.fun))


def test_a_mixture_that_is_read_may_hide_a_mode():
    @pj.model
    def bimodal(m, x, y):
        x = m.observe("x", pj.Mixture([0.5, 0.5], pj.Normal([0, 200], 1)), x, missing="impute")
        m.observe("y", pj.Normal(m.param("a") + 1e-3 * x, 1), y)

    with pytest.warns(match="several modes"):
        assert [p.kind for p in pj.fit_mle(bimodal(X, Y)).problems] == ["poor_approximation"]


@pytest.mark.parametrize("is_computed", [True, False])
def test_replicas_cannot_keep_gaps_that_the_model_observes(is_computed):
    @pj.model
    def selective(m, x, seen):
        seen = 2 * np.isnan(x) if is_computed else seen
        x = m.observe("x", pj.Normal(m.param("mu"), 1), x, missing="impute")
        m.observe("seen", pj.Normal(x, 1), seen)

    with pytest.raises(pj.ModelError, match="'seen' records where 'x' is missing"):
        pj.bootstrap(pj.fit_mle(selective(X, 1.0 * ~GAPS)), kind="parametric")


def test_checks_and_scores_take_an_imputing_term_as_a_covariate(fit):
    a, b, sigma = (fit.params[name] for name in ("a", "b", "sigma"))
    filled = X.copy()
    filled[GAPS] = fit.params["x_missing"]
    drawn = pj.predictive_check(fit, lambda y: y, "y").replicated
    assert np.abs(drawn.mean(0) - a - b * filled).max() < 4.5 * sigma / len(drawn) ** 0.5
    assert pj.predictive_check(fit, lambda x: x, "x").replicated.std(0).min() > 0
    table = {"x": FULL, "y": Y}
    assert pj.scores.mse(fit, table) == pytest.approx(np.mean((Y - a - b * FULL) ** 2))
    exact = stats.norm(a + b * FULL, sigma).logpdf(Y).mean()
    assert pj.scores.log_density(fit, table) == pytest.approx(exact)
    with pytest.warns(match="give them by keyword"):
        fit.predict({"x": [0.0, 5.0]}, draws=1)


def test_a_filled_table_keeps_its_columns():
    @pj.model
    def named(m, Z):
        Z = m.observe("Z", pj.Normal(0, 1), Z, missing="impute")
        m.observe("y", pj.Normal(Z["age"] + Z @ np.ones(2), 1), np.zeros(2))

    model = named(pd.DataFrame({"w": [0.0, 1.0], "age": [1.0, None]}))
    exact = stats.norm([2, 7]).logpdf(0).sum()
    assert model.terms({"Z_missing": [3.0]})["y"] == pytest.approx(exact)


def test_draws_respect_each_rows_bounds_and_are_no_observations():
    @pj.model
    def bounded(m, y, low):
        mu = m.param("mu", pj.Normal(0, 1))
        m.observe(
            "z", pj.Normal(mu, 1), np.ma.masked_invalid([0.5, np.nan, 1.5, 1.0]), missing="impute"
        )
        m.observe("y", pj.Uniform(low, low + 1), y, missing="impute")

    post = pj.sample(bounded([0.5, pd.NA, None], [0.0, 10.0, -7.0]), seed=0)
    assert np.all(np.floor(post["y_missing"]) == [10, -7])
    table = post.summary().loc[["mu", "z_missing[1]", "y_missing[1]"]]
    assert np.all(np.abs(table["mean"] - [0.75, 0.75, 10.5]) < 4 * table["mcse"])
    np.testing.assert_allclose(
        table["sd"], [0.5, 1.25**0.5, 12**-0.5], 4 / table["ess_bulk"].min() ** 0.5
    )
    z = np.array([0.5, 1.5, 1.0])
    exact = stats.norm((z.sum() - z) / 3, (4 / 3) ** 0.5).logpdf(z)
    np.testing.assert_allclose(pj.loo(post, "z").pointwise, exact, atol=0.04)


def test_a_missing_category_is_summed_out_and_can_index():
    @pj.model
    def classes(m, kind, y):
        kind = m.observe(
            "kind", pj.Categorical(m.param("p", pj.simplex, shape=3)), kind, missing="impute"
        )
        m.observe("y", pj.Normal(m.param("mu", shape=3)[kind], 1), y)

    kind = np.where(GAPS, np.nan, np.digitize(FULL, [1.5, 2.5]))
    fit = pj.fit_mle(classes(kind, Y))
    shares = np.where(GAPS[:, None], 1 / 3, kind[:, None] == np.arange(3))
    for _ in range(100):  # Expectation and maximisation.
        p, mu = shares.mean(0), Y @ shares / shares.sum(0)
        shares[GAPS] = special.softmax(np.log(p) + stats.norm(mu).logpdf(Y[GAPS, None]), axis=1)
    np.testing.assert_allclose([fit.params["p"], fit.params["mu"]], [p, mu], 1e-6)
    assert np.array_equal(fit.params["kind_missing"], shares[GAPS].argmax(1))
    assert np.array_equal(rows_of(fit, ["kind"])["kind"].frequencies, ~GAPS)


def test_simulation_reads_the_missing_entries_off_the_term():
    params = {"mu": 0, "tau": 1, "a": 0, "b": 1, "sigma": 1e-9}
    drawn = regression(X).simulate(5, params=params)
    assert np.array_equal(drawn["x_missing"], drawn["x"][:, GAPS])
    np.testing.assert_allclose(drawn["y"], drawn["x"], atol=1e-7)


def test_with_nothing_missing_there_is_no_unknown():
    for x in (FULL, np.arange(40)):
        assert "x_missing" not in target_of(regression(x, Y)).layout.names


def test_where_weights_and_censoring():
    options = {"where": [1, 0, 1, 1], "weights": [2, 1, 3, 1], "censored": [0, 0, 1, 1]}
    model = single([1, np.nan, np.nan, 2], **options)
    terms = model.terms({"mu": 1, "y_missing": {2: 3.0}})
    assert terms["y"] == pytest.approx(2 * stats.norm.logpdf(0) + stats.norm.logsf(1))
    assert terms["y_missing"] == pytest.approx(stats.norm.logpdf(2))


def test_any_family_gives_the_density_of_the_filled_value():
    def family(mu, scale):
        return pj.Mixture([0.3, 0.7], [pj.Gamma(mu, scale), pj.LogNormal(0, jnp.arange(1.0, 4))])

    model = single([1, np.nan, 2], family)
    y = np.array([1, 0.4, 2])
    logs = [stats.gamma(2).logpdf(y), stats.lognorm([1, 2, 3]).logpdf(y)]
    expected = special.logsumexp(logs, 0, b=[[0.3], [0.7]]).sum()
    assert model.log_density({"mu": 2, "y_missing": [0.4]}) == pytest.approx(expected)
    assert model.log_density({"mu": 2, "y_missing": [-0.4]}) == -np.inf


@pj.model
def forgetful(m, x, y):
    m.observe("x", pj.Normal(0, 1), x, missing="impute")
    m.observe("y", pj.Normal(m.param("b") * x, 1), y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single(X, missing="raise"), 'missing="impute"'),
        (single(X, missing="drop"), "must be .raise. or .impute."),
        (forgetful(X, Y), "use the value that m.observe returns"),
        (regression(X, Y, where=np.arange(40) > 1), "'y' needs 'x' in row 1"),
        (regression(X, Y, weights=np.full(40, 2)), "repeat the row"),
        (pairs(np.column_stack([X, Y]), np.full(40, 2)), "repeat the row"),
        (single([1, np.nan], lambda mu, _: pj.Poisson(mu)), "where="),
        (single([[0.5, np.nan]], lambda *alpha: pj.Dirichlet(list(alpha))), "ties its entries"),
        (single([-1, np.nan], pj.Gamma), "it is -1.0 in row 0"),
    ],
)
def test_what_cannot_be_imputed_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        target_of(model)


def test_a_response_is_left_out_with_its_imputed_covariates_integrated():
    cov = np.array([[1, 0.5, 0.2], [0.5, 1, 0.3], [0.2, 0.3, 1]])
    slopes = np.array([2, -1, 1.5])

    @pj.model
    def regression(m, X, y):
        X = m.observe("X", pj.MultivariateNormal(np.zeros(3), cov), X, missing="impute")
        m.observe("y", pj.Normal(m.param("level", pj.Normal(0, 1)) + X @ slopes, 0.5), y)

    rng = np.random.default_rng(0)
    X = rng.multivariate_normal(np.zeros(3), cov, 16)
    y = rng.normal(X @ slopes, 0.5)
    X[[0, 1, 1, 2, 2, 2], [0, 1, 2, 0, 1, 2]] = np.nan
    means, variances = [], []
    for row in X:
        seen = ~np.isnan(row)
        gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen]).T
        means.append(slopes @ gain @ row[seen])
        variances.append(0.25 + slopes @ (cov - gain @ cov[seen]) @ slopes)
    precision = np.linalg.inv(np.diag(variances) + 1)
    sd = np.diag(precision) ** -0.5
    exact = stats.norm.logpdf(precision @ (y - means) * sd**2, 0, sd)
    np.testing.assert_allclose(pj.loo(pj.sample(regression(X, y)), "y").pointwise, exact, atol=0.04)
