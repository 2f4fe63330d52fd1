"""A formula's model works with every tool, and its answers follow the data's units."""

import pickle
import re
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probjax as pj
from tests.assess.exact import posterior_of
from tests.formulas.tables import survey

pytestmark = pytest.mark.slow

T = survey()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def assert_same_posterior(one, other):
    """Two arrays of (chain, draw, ...), within Monte Carlo error."""
    error = np.hypot(pj.mcse(one), pj.mcse(other))
    assert np.all(np.abs(one.mean((0, 1)) - other.mean((0, 1))) < 4 * error)
    least = np.minimum(pj.ess(one**2), pj.ess(other**2))
    assert np.all(np.abs(np.log(one.std((0, 1)) / other.std((0, 1)))) < 5 / np.sqrt(least))


def test_rescaling_a_column_rescales_the_posterior_and_nothing_else():
    formula, a, b = "y ~ x + z + (x || site)", 1e6, 1e-5
    plain = pj.sample(pj.formula(formula, T))
    scaled = pj.sample(pj.formula(formula, T.assign(y=a * T.y, x=b * T.x, z=T.z + 1e4)))
    coef = scaled["coef"] / [a, a / b, a]
    assert_same_posterior(coef + 1e4 * coef[..., 2:] * [1, 0, 0], plain["coef"])
    assert_same_posterior(scaled["sd_site"] / [a, a / b], plain["sd_site"])
    assert_same_posterior(scaled["sigma"] / a, plain["sigma"])


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_rescaling_a_predictor_of_counts_rescales_its_coefficient_exactly(factor):
    def mode(table):
        return pj.fit_map(pj.formula("count ~ x * arm", table, family="poisson"))

    plain, scaled = mode(T), mode(T.assign(x=factor * T.x))
    units = np.where([0, 1, 0, 0, 1, 1], factor, 1)
    assert_allclose(scaled.params["coef"] * units, plain.params["coef"], atol=1e-6)
    assert_allclose(scaled.se["coef"] * units, plain.se["coef"], rtol=1e-6)


@pytest.mark.parametrize("terms", ["year * flag", "year + I(year ** 2)", "0 + arm", "0 + z"])
def test_default_priors_stay_weak_where_independent_ones_would_not(terms):
    """Each of these has a coefficient of many times 2.5 sd(y) / sd(its column)."""
    table = T.assign(y=T.y + 500 + (T.year - 2010) * (T.flag + 0.1 * (T.year - 2010)))
    mode = pj.fit_map(pj.formula(f"y ~ {terms}", table))
    ols = smf.ols(f"y ~ {terms}", table.astype({"flag": float})).fit()
    assert np.all(np.abs(mode.params["coef"] - ols.params) < 0.05 * ols.bse)


def test_a_skewed_predictor_leaves_the_prior_weak_and_a_conflict_with_it_is_reported():
    rng = np.random.default_rng(0)
    x, noise = rng.lognormal(0, 2, 500), rng.logistic(size=500)
    model = pj.formula("y ~ x", {"x": x, "y": noise < x - 1}, family="bernoulli")
    mode, fit = pj.fit_map(model), pj.fit_mle(model)
    assert np.all(np.abs(mode.params["coef"] - fit.params["coef"]) < 0.5 * fit.se["coef"])

    steep = {"x": (x := rng.normal(size=500)), "y": noise < 12 * x}
    with pytest.warns(pj.InferenceWarning, match=r"prior_conflict: The data put coef\[x\]"):
        assert pj.sample(pj.formula("y ~ x", steep, family="bernoulli")).converged
    chosen = pj.formula("y ~ x", steep, family="bernoulli", priors={"coef[x]": pj.Normal(0, 2)})
    assert not pj.fit_map(chosen).problems


def test_known_errors_keep_the_prior_weak_when_studies_happen_to_agree():
    y, se = np.array([0.31, 0.29, 0.35]), np.array([0.2, 0.3, 0.25])
    mode = pj.fit_map(pj.formula("y ~ 1", {"y": y, "se": se}, sigma="~ 0 + offset(log(se))"))
    assert 0.97 < mode.se["coef"][0] * np.sqrt(np.sum(se**-2)) < 1


def test_a_singular_fit_predicts_and_plots_for_new_and_typical_groups():
    table = T.assign(y=T.y - T.y.groupby(T.site).transform("mean"))
    with pytest.warns(pj.InferenceWarning, match="boundary"):
        fit = pj.fit_mle(
            pj.formula("y ~ 1 + (1 | site) + offset(z)", table.assign(y=table.y + T.z))
        )
    x, mean = pj.plot.curve(fit, "z").lines[0].get_data()
    assert_allclose(mean, x, atol=1e-6)
    drawn = fit.predict({"site": "unseen", "z": 0})["y"]
    assert drawn.std() == pytest.approx(table.y.std(ddof=0), rel=4 / np.sqrt(2000))
    own = T.y.groupby(T.site).mean()
    for unpooled in (own, own.to_frame("Intercept"), own.to_numpy()[:, None]):
        ax = pj.plot.shrinkage(fit, "site", unpooled)
        assert_allclose(ax.lines[1].get_xdata(), own.sort_values(ascending=False))


def test_a_curve_holds_a_factor_that_a_process_reads_too():
    scales = {"sd_site": 1.0, "sd_rw(year):site": 0.1, "sigma": 0.5}
    fit = pj.fit_mle(pj.formula("y ~ x + (1 | site) + rw(year, by=site)", T).fix(**scales))
    ax = pj.plot.curve(fit, "x", year=2005)
    x, mean = ax.lines[0].get_data()
    assert ax.get_title() == "site = s00"
    assert_allclose(mean, pj.expected(fit, {"x": x, "site": "s00", "year": 2005}, draws=1)[0])
    with pytest.raises(pj.DataError, match="no 'site'"):
        pj.expected(fit, {"x": 0, "year": 2005}, effects="zero")


# With ten rows a group, one of them may have a Pareto k near the limit.
@pytest.mark.filterwarnings("ignore:pareto_k")
def test_every_tool_takes_a_formulas_posterior(tmp_path):
    model = pj.formula("use ~ center(x) + arm + (1 | site)", T, family="bernoulli")
    post = pj.sample(model)
    assert type(model) is pj.Model and post.info["classes"] == ("no", "yes")
    assert "Success is use = 'yes'" in str(post) and "site[s00" not in str(post)

    coef, effects = post["coef"].reshape(-1, 4), post["site"].reshape(-1, 12)
    eta = coef @ np.c_[np.ones(120), T.x - T.x.mean(), T.arm == "b", T.arm == "c"].T
    p = stats.logistic.cdf(eta + effects[:, np.arange(120) % 12])
    assert_allclose(pj.expected(post), p)
    assert_allclose(pj.expected(post, T.iloc[[9, 4]].assign(use=None)), p[:, [9, 4]])
    drawn = post.predict(T.iloc[9])["use"]
    assert abs(drawn.mean() - p[:, 9].mean()) < 4 * 0.5 / np.sqrt(len(drawn))
    assert_array_equal(post.predict(x=T.x)["use"], post.predict()["use"])
    assert post.predict(x=[0, 1], arm="a", site="unseen")["use"].shape == (4000, 2)

    likely = np.where(T.use == "yes", p, 1 - p)
    assert pj.loo(post).elpd == pytest.approx(-np.log(np.mean(1 / likely, axis=0)).sum(), abs=0.2)
    score = pj.scores.log_density(post, T.drop(columns="use"), T.use)
    assert score == pytest.approx(np.log(likely.mean(axis=0)).mean())

    ax = pj.plot.curve(post, "x", arm="b")
    x, mean = ax.lines[0].get_data()
    typical = coef[:, :1] + coef[:, 2:3] + coef[:, 1:2] * (x - T.x.mean())
    assert_allclose(mean, stats.logistic.cdf(typical[::4]).mean(axis=0))
    assert ax.get_title() == "arm = b, a typical site"
    assert len(ax.lines[1].get_xdata()) == np.sum(T.arm == "b")
    ax = pj.plot.predictive_check(post, draws=5)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["no", "yes"]
    assert_allclose(ax.lines[-1].get_ydata(), T.use.value_counts(normalize=True).sort_index())
    assert "use" in post.to_arviz().observed_data

    post.save(tmp_path / "post")
    rebuilt = pj.formula("use ~ center(x) + arm + (1 | site)", T, family="bernoulli")
    for again in (pj.load(tmp_path / "post", rebuilt), pickle.loads(pickle.dumps(post))):
        assert_allclose(pj.expected(again, T.head(2)), p[:, :2])
    assert pj.load(tmp_path / "post").info["classes"] == ("no", "yes")


def test_a_fit_is_statsmodels_with_clusters_bootstraps_and_folds():
    def learner(table):
        return pj.fit_mle(pj.formula("y ~ x + C(site)", table))

    fit, ols = learner(T), smf.ols("y ~ x + C(site)", T).fit()
    assert_allclose(
        fit.params["coef"], ols.params[fit.summary(names="coef").index.str[5:-1]], atol=1e-7
    )
    boot = pj.bootstrap(fit, 400)
    robust = ols.get_robustcov_results("HC0").bse[-1]
    assert boot.se["coef"][1] == pytest.approx(robust, rel=4 / np.sqrt(2 * 400))

    halves = np.arange(120) // 60
    errors = [
        np.mean(
            (smf.ols("y ~ x + C(site)", T[halves != k]).fit().predict(T) - T.y)[halves == k] ** 2
        )
        for k in (0, 1)
    ]
    assert_allclose(pj.cross_validate(learner, T, score="mse", folds=halves).scores, errors, 1e-6)

    wide = survey(400).assign(school=np.arange(400) % 80)
    model = pj.formula("y ~ x + I(school > 40)", wide)
    named, given = (
        pj.fit_mle(model, information="sandwich", cluster=c) for c in ("school", wide.school)
    )
    assert_array_equal(named.se["coef"], given.se["coef"])


def test_a_restricted_fit_records_its_rows_and_comes_back_from_a_file(tmp_path):
    table = T.assign(x=T.x.mask(T.index < 3))
    with pytest.warns(pj.InferenceWarning, match="left out"):
        model = pj.formula("y ~ x + (1 | site)", table, missing="drop")
    fit = pj.fit_mle(model, reml=True)
    theirs = smf.mixedlm("y ~ x", table.dropna(), groups="site").fit(reml=True)
    assert fit.log_likelihood == pytest.approx(theirs.llf, abs=1e-5)
    assert fit.info["dropped_rows"] == 3 and "3 of 120 rows left out" in str(fit)

    fit.save(tmp_path / "fit")
    again = pj.load(tmp_path / "fit", model)
    slope = pj.contrast(again, "x").iloc[0]
    assert_allclose(slope[["estimate", "se"]], [fit.params["coef"][1], fit.se["coef"][1]], 1e-6)
    assert set(pj.bootstrap(again, 2, kind="parametric").replicas) >= {"coef", "sd_site"}
    assert again.aic == pytest.approx(2 * 4 - 2 * theirs.llf, abs=1e-4)
    with pytest.raises(pj.ModelError, match="reml=True needs a model from"):
        pj.fit_mle(pj.from_log_density(lambda a: -(a**2), {"a": 0.0}), reml=True)


@pytest.mark.parametrize("name", ["coef", "coef[x]"])
def test_a_restricted_fit_refuses_a_bounded_coefficient(name):
    model = pj.formula("y ~ x + (1 | site)", T, priors={name: pj.HalfNormal(1)})
    with pytest.raises(pj.ModelError, match=re.escape(f"the prior of '{name}' bounds it")):
        pj.fit_mle(model, reml=True)


def test_the_band_of_a_spline_that_is_straight_is_that_of_the_least_squares_line():
    x = np.linspace(-1, 1, 60)
    y = 2 * x + np.resize([0.5, -0.5], 60)
    with pytest.warns(pj.InferenceWarning, match="edge of its range"):
        fit = pj.fit_mle(pj.formula("y ~ s(x)", {"x": x, "y": y}))
    line = sm.GLM(y, sm.add_constant(x)).fit(scale=float(fit.params["sigma"]) ** 2)
    band = pj.plot.process(fit, "s(x)").collections[0].get_paths()[0].vertices
    half_width = np.ptp(band[band[:, 0] == 1, 1]) / 2
    # The Monte Carlo error of a 97.5% quantile, in sds, from 250 antithetic pairs.
    error = np.sqrt(0.95 * 0.05 / 250) / (2 * stats.norm.pdf(1.96))
    assert half_width / line.bse[1] == pytest.approx(1.96, abs=4 * error)


def test_a_categorical_fit_and_its_marginal_effects_are_statsmodels():
    fit = pj.fit_mle(pj.formula("arm ~ x + z", T, family="categorical"))
    theirs = sm.MNLogit(T.arm, sm.add_constant(T[["x", "z"]])).fit(disp=False)
    assert_allclose(fit.params["coef"], theirs.params, atol=1e-6)
    assert_allclose(pj.expected(fit, draws=1)[0], theirs.predict(), atol=1e-6)
    ax = pj.plot.curve(fit, "z", held={"x": 1.0})
    assert [line.get_label() for line in ax.lines] == list("abc")
    at = np.c_[np.ones((100, 2)), ax.lines[0].get_xdata()]
    assert_allclose(np.transpose([own.get_ydata() for own in ax.lines]), theirs.predict(at), 1e-5)
    slopes, margins = pj.contrast(fit, "x"), theirs.get_margeff()
    assert slopes.index.tolist() == [("slope", label) for label in "abc"]
    assert_allclose(slopes[["estimate", "se"]].T, [margins.margeff[0], margins.margeff_se[0]], 1e-4)
    assert pj.scores.accuracy(fit, T) == np.mean(
        theirs.predict().argmax(1) == pj.groups(T.arm).codes
    )


def test_ratings_are_predicted_and_scored_in_their_own_numbers():
    fit = pj.fit_mle(pj.formula("rating ~ x", T, family="ordinal"))
    below = stats.logistic.cdf(fit.params["cutpoints"] - np.outer(T.x, fit.params["coef"]))
    p = np.diff(below, prepend=0, append=1)
    assert_allclose(pj.expected(fit, draws=1)[0], p @ [1, 2, 3, 4])
    assert_allclose(pj.expected(fit, draws=1, category=4)[0], p[:, 3])
    assert pj.scores.accuracy(fit, T) == np.mean(p.argmax(axis=1) + 1 == T.rating)


def test_a_walk_by_reml_is_the_kalman_filters_local_level():
    rng = np.random.default_rng(0)
    months = pd.date_range("2020-01-01", periods=60, freq="MS")
    y = 50 + np.cumsum(rng.normal(0, 1, 60)) + rng.normal(0, 1, 60)
    fit = pj.fit_mle(pj.formula("y ~ rw(month)", {"y": y, "month": months}), reml=True)
    kalman = sm.tsa.UnobservedComponents(y, "llevel", use_exact_diffuse=True)
    theirs = kalman.smooth([fit.params["sigma"] ** 2, fit.params["sd_rw(month)"] ** 2])
    assert_allclose(kalman.score(theirs.params, transformed=True), 0, atol=1e-3)
    assert_allclose(pj.expected(fit).mean(axis=0), theirs.smoothed_state[0], atol=1e-6)
    drawn = fit.predict(month=["2025-06-01"], draws=4000)["y"]
    forecast = theirs.get_forecast(6)
    assert abs(drawn.mean() - forecast.predicted_mean[-1]) < 4 * drawn.std() / np.sqrt(4000)
    assert drawn.std() == pytest.approx(forecast.se_mean[-1], rel=4 / np.sqrt(8000))


def test_process_terms_are_the_processes_of_a_hand_written_model():
    sites = sorted(set(T.site))
    ring = pj.adjacency(list(zip(sites, np.roll(sites, 1).tolist(), strict=True)))
    model = pj.formula("y ~ gp(x, z, basis=3, nu=2.5) + ar(year, by=arm) + icar(site, ring)", T)

    @pj.model
    def by_hand(m, points, year, arm, site, y):
        kernel = pj.kernels.Matern(0.7, np.array([1.0, 2.0]), 2.5)
        mean = 3 + m.process("gp(x, z)", pj.GP(kernel, basis=3), at=points)
        mean += m.process("ar(year):arm", pj.AR(0.5, 0.3), at=year, by=arm)
        mean += m.process("icar(site)", pj.ICAR(ring, 0.4), at=site)
        m.observe("y", pj.Normal(mean, 1), y)

    hand = by_hand(T[["x", "z"]].to_numpy(), T.year, T.arm, T.site, T.y)
    effects = {name: x[0] for name, x in hand.simulate(1).items() if name != "y"}
    scales = {"sd_gp(x, z)": 0.7, "length_gp(x, z)": [1.0, 2.0], "sd_icar(site)": 0.4, "sigma": 1.0}
    scales |= {"sd_ar(year):arm": 0.3, "phi_ar(year):arm": 0.5, "coef": [3.0]}
    found = model.terms(scales | effects)
    for name, total in hand.terms(effects).items():
        assert found[name] == pytest.approx(total)
    assert "mixing_bym2(site)" in str(pj.formula("y ~ bym2(site, areas)", T, areas=ring))


@pytest.mark.parametrize(
    ("terms", "slopes"),
    [
        ("s(x)", ["slope_s(x)"]),
        ("x + s(x)", []),
        ("x * arm + s(x, by=arm)", []),
        ("x + arm + s(x, by=arm)", ["slope_s(x):arm[b]", "slope_s(x):arm[c]"]),
    ],
)
def test_a_splines_line_is_left_out_only_where_the_design_has_it(terms, slopes):
    lines = str(pj.formula(f"y ~ {terms}", T)).splitlines()
    assert [line.split()[0] for line in lines if "slope_" in line] == slopes


def test_straight_splines_by_group_are_the_lines_of_an_interaction():
    model = pj.formula("y ~ x + arm + s(x, by=arm, k=4)", T).fix(
        **{"s(x):arm": 0.0, "sd_s(x):arm": 1.0}
    )
    fit, ols = pj.fit_mle(model), smf.ols("y ~ x * arm", T).fit()
    assert fit.log_likelihood == pytest.approx(ols.llf)
    new = pd.DataFrame({"x": [9.0, -9.0], "arm": ["c", "a"]})
    assert_allclose(pj.expected(fit, new, draws=1)[0], ols.predict(new), rtol=1e-6)
    with pytest.raises(pj.DataError, match="'d' in the new data"):
        pj.expected(fit, {"x": 0, "arm": "d"})


def test_dropped_rows_keep_their_numbers_and_are_not_scored():
    table = T.assign(x=T.x.mask(T.index < 30))
    complete = table.dropna()

    def model(rows, **options):
        with warnings.catch_warnings(action="ignore", category=pj.InferenceWarning):
            return pj.formula("y ~ x", rows, missing="drop", **options)

    with pytest.raises(pj.DataError, match="in row 100"):
        pj.fit_mle(model(table.assign(y=np.where(T.index == 100, -1, 2)), family="poisson"))

    noise = np.random.default_rng(0).normal(0, 0.05, (1000, 3))
    draws = {"coef": [3, 0.5] + noise[:, :2], "sigma": 1 + noise[:, 2]}
    post = posterior_of(model(table.assign(y=T.y.mask(T.index == 100, 50))), draws)
    with pytest.warns(pj.InferenceWarning, match=re.escape("y[100]")):
        assert pj.loo(post).to_frame().elpd.idxmin() == 100
    pd.testing.assert_frame_equal(
        *(pj.contrast(post, "x", [0, 1], by=rows.arm) for rows in (table, complete))
    )

    def learner(rows):
        return pj.fit_mle(model(rows.fillna({"x": 0})))  # So that every fold has one size.

    folds = np.arange(120) // 20 % 3
    with pytest.warns(pj.InferenceWarning, match="not scored"):
        found = pj.cross_validate(learner, table, score="mse", folds=folds)
    filled = table.fillna({"x": 0})
    lines = [smf.ols("y ~ x", filled[folds != fold]).fit() for fold in range(3)]
    predicted = np.choose(folds, [line.predict(filled) for line in lines])
    assert found.mean == pytest.approx(np.mean((T.y - predicted)[30:] ** 2))
