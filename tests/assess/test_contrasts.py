"""Means and contrasts, of formulas and of hand-written models."""

import functools

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import probjax as pj
from tests.formulas.tables import survey

pytestmark = pytest.mark.slow

T = survey(200)
T["yes"] = 1 * (T.use == "yes")
BOTH = ["estimate", "se"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pj.model
def logistic(m, X, flag, yes):
    eta = m.param("a") + X @ m.param("b", over=X.columns) + m.param("c") * flag
    m.observe("yes", pj.Bernoulli(logits=eta), yes)


@pytest.mark.parametrize("written", ["formula", "by hand"])
def test_a_fits_contrasts_are_statsmodels_marginal_effects(written):
    if written == "formula":
        model = pj.formula("use ~ x + z + flag", T, family="bernoulli")
    else:
        model = logistic(T[["x", "z"]], T.flag, T.yes)
    fit = pj.fit_mle(model)
    theirs = smf.logit("yes ~ x + z + flag", T.astype({"flag": int})).fit(disp=False)
    margins = theirs.get_margeff(dummy=True)
    ours = pd.concat([pj.contrast(fit, name) for name in ("x", "z", "flag")])
    assert ours.index.tolist() == ["slope", "slope", "True - False"]
    assert list(ours.columns) == ["estimate", "se", "lower", "upper"]
    assert_allclose(ours[BOTH].T, [margins.margeff, margins.margeff_se], rtol=1e-5)
    assert_allclose(ours[["lower", "upper"]], margins.conf_int(), rtol=1e-4)
    typical = {"x": T.x.mean(), "z": T.z.mean(), "flag": T.flag.mean()}
    at_mean = theirs.get_margeff("mean")
    found = pj.contrast(fit, "x", table=typical)[BOTH].iloc[0]
    assert_allclose(found, [at_mean.margeff[0], at_mean.margeff_se[0]], rtol=1e-4)


def test_a_slope_goes_through_transforms_and_a_ratio_is_the_rate_ratio():
    model = pj.formula("count ~ arm + log(z) + offset(log(n))", T, family="poisson")
    fit, theirs = (
        pj.fit_mle(model),
        smf.poisson("count ~ arm + np.log(z)", T, offset=np.log(T.n)).fit(disp=False),
    )
    ratios = pj.contrast(fit, "arm", kind="ratio", level=0.9)
    assert ratios.index.tolist() == ["b / a", "c / a"]
    assert_allclose(ratios["estimate"], np.exp(theirs.params[1:3]), rtol=1e-6)
    assert_allclose(ratios[["lower", "upper"]], np.exp(theirs.conf_int(0.1)[1:3]), rtol=1e-5)
    slopes = theirs.predict() * theirs.params.iloc[3] / T.z
    by_arm = pj.contrast(fit, "z", by="arm")
    assert_allclose(by_arm["estimate"], slopes.groupby(T.arm).mean(), rtol=1e-5)
    by_site = pj.contrast(fit, "z", table=T, by=["site", "flag"])
    assert_allclose(by_site["estimate"], slopes.groupby([T.site, T.flag]).mean(), rtol=1e-5)
    assert by_site.index.names == ["site", "flag", "z"]

    ax = pj.plot.contrast(ratios)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b / a", "c / a"]
    assert ax.lines[0].get_xdata()[0] == 1
    assert_allclose(ax.lines[1].get_xdata(), ratios["estimate"])
    assert pj.plot.contrast(fit, "z", by="arm").get_title() == "z: slope"


def test_rows_count_by_their_frequencies():
    formula = "use ~ x * flag"
    weighted = pj.fit_mle(pj.formula(formula, T, family="bernoulli", weights="n"))
    repeated = pj.fit_mle(pj.formula(formula, T.loc[T.index.repeat(T.n)], family="bernoulli"))
    expected = pj.contrast(repeated, "flag")
    assert_allclose(pj.contrast(weighted, "flag"), expected, rtol=1e-5)
    assert_allclose(pj.contrast(weighted, "flag", table=T), expected, rtol=1e-5)
    unweighted = pj.contrast(repeated, "flag", table=T)
    assert_allclose(pj.contrast(weighted, "flag", table=T[["x"]]), unweighted, rtol=1e-5)


@pj.model
def sites(m, site, arm, x, y, centred):
    sd = m.param("sd", pj.HalfNormal(2))
    mu = m.param("mu", pj.Normal(0, 10))
    if centred:
        level = m.param("level", pj.Normal(mu, sd), over=site)
    else:
        level = mu + sd * m.param("level", pj.Normal(0, 1), over=site)
    slope = m.param("slope", pj.Normal(0, 1), over=arm)  # Labelled, but no group effect.
    m.observe("y", pj.Normal(level[site.codes] + slope[arm.codes] * x, 0.5), y)


@functools.cache
def posterior(centred):
    return pj.sample(sites.from_table(T, centred=centred))


@pytest.mark.parametrize("centred", [True, False])
def test_group_effects_are_fitted_zero_or_new(centred):
    post = posterior(centred)
    mu, sd, slope = (post[name].reshape(4000, -1) for name in ("mu", "sd", "slope"))
    new = {"x": [2.0, 2.0, 0.0], "arm": ["b", "b", "a"]}
    typical = mu + slope[:, [1, 1, 0]] * new["x"]
    assert_allclose(pj.expected(post, new, effects="zero"), typical)
    with pytest.raises(pj.DataError, match="no 'site'"):
        pj.expected(post, new)
    with pytest.raises(pj.DataError, match="no 'arm'"):
        pj.expected(post, {"x": [1.0]}, effects="zero")
    fresh = (pj.expected(post, new | {"site": ["s00", "s01", "s00"]}, effects="new") - typical) / sd
    assert_allclose(fresh[:, 0], fresh[:, 2])
    assert stats.kstest(fresh[:, :2].ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(fresh[:, 0], fresh[:, 1])[0, 1]) < 4 / np.sqrt(4000)
    assert_allclose(
        pj.expected(post, new, effects={"level": "zero", "slope": "zero"}), np.tile(mu, 3)
    )


def test_a_posteriors_contrast_summarises_its_draws():
    post = posterior(True)
    slope = post["slope"].reshape(4000, 3)
    change = (slope[:, 1:] - slope[:, :1]) * T.x.mean()
    expected = [change.mean(0), change.std(0, ddof=1), *np.quantile(change, [0.1, 0.9], axis=0)]
    assert_allclose(pj.contrast(post, "arm", level=0.8).T, expected, rtol=1e-9)
    assert_allclose(pj.contrast(post, "x", [1, 3], by="arm")["estimate"], 2 * slope.mean(axis=0))

    ax = pj.plot.predictive_check(post, draws=7)
    x, density = ax.lines[-1].get_data()
    assert len(ax.lines) == 8 and np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(x * density, x) == pytest.approx(T.y.mean(), abs=0.03)


def test_a_fit_carries_the_uncertainty_of_its_integrated_effects():
    model = sites.from_table(T, centred=True).fix(sd=0.8)
    fit = pj.fit_map(model, integrate=["level", "mu"])
    X = np.c_[np.zeros(200), pd.get_dummies(T.site), pd.get_dummies(T.arm).mul(T.x, axis=0)].astype(
        float
    )
    deviations = np.c_[-np.ones(12), np.eye(12), np.zeros((12, 3))]
    prior = np.diag([0.01, *[0] * 12, 1, 1, 1]) + deviations.T @ deviations / 0.8**2
    cov = np.linalg.inv(prior + X.T @ X / 0.25)
    mean = cov @ X.T @ T.y / 0.25
    means = pj.expected(fit)
    assert_allclose(means.mean(axis=0), X @ mean, atol=1e-6)
    assert_allclose(means.var(axis=0), np.diag(X @ cov @ X.T), rtol=1e-5)

    gap = np.eye(16)[2] - np.eye(16)[1]
    exact = pj.contrast(fit, "site", ["s00", "s01"])
    assert_allclose(exact[BOTH].iloc[0], [gap @ mean, np.sqrt(gap @ cov @ gap)], rtol=1e-5)
    unseen = pj.contrast(fit, "site", ["s00", "another"])
    gap = np.eye(16)[0] - np.eye(16)[1]
    assert unseen.attrs["method"] == "simulation" and exact.attrs["method"] == "delta"
    assert unseen["se"].item() == pytest.approx(
        np.sqrt(gap @ cov @ gap + 0.64), rel=4 / np.sqrt(2000)
    )

    many = pj.contrast(fit, "site", ["s00", "s01"], table=survey(1001), by=np.arange(1001))
    assert many.attrs["method"] == "simulation"
    assert_allclose(many[BOTH], np.tile(exact[BOTH], (1001, 1)), rtol=1e-3)


def test_a_singular_fit_still_has_contrasts_but_a_separated_one_has_none():
    table = T.assign(y=T.y - T.y.groupby(T.site).transform("mean"))
    with pytest.warns(pj.InferenceWarning, match="boundary"):
        fit = pj.fit_mle(pj.formula("y ~ flag + (1 | site)", table))
    ols = smf.ols("y ~ flag", table).fit()
    expected = [ols.params.iloc[1], ols.bse.iloc[1] * np.sqrt(198 / 200)]
    assert_allclose(pj.contrast(fit, "flag")[BOTH].iloc[0], expected, rtol=1e-4)
    with pytest.warns(pj.InferenceWarning, match="runaway"):
        fit = pj.fit_mle(pj.formula("I(x > 0) ~ x", T, family="bernoulli"))
    with pytest.raises(pj.ModelError, match="needs the estimates' standard errors"):
        pj.contrast(fit, "x")


def test_a_residual_sd_of_zero_leaves_a_contrast_its_value():
    rng = np.random.default_rng(0)
    t, x = np.arange(60), rng.normal(size=60)
    table = {"t": t, "x": x, "y": x + 5 * np.sin(t / 5)}  # So smooth that no noise is left.
    with pytest.warns(pj.InferenceWarning, match="boundary"):
        fit = pj.fit_mle(pj.formula("y ~ x + rw(t)", table))
    assert fit.params["sigma"] == 0
    slope = [fit.params["coef"][1], fit.se["coef"][1]]
    assert_allclose(pj.contrast(fit, "x", [0, 1])[BOTH].iloc[0], slope, rtol=1e-4)
    with pytest.warns(pj.InferenceWarning, match="starts from 0"):
        pj.formula("y ~ 0 + x + rw(t)", table)
    pj.formula("y ~ 0 + C(t < 30) + rw(t)", table)  # Its levels hold the intercept.


def test_a_coefficient_that_is_held_at_its_boundary_is_warned_of():
    model = pj.formula("y ~ I(-x) + z", T, priors={"coef[I(-x)]": pj.HalfNormal(1)})
    with pytest.warns(pj.InferenceWarning, match="boundary"):
        fit = pj.fit_mle(model)
    with pytest.warns(pj.InferenceWarning, match="'coef' is on a boundary, and taken as known"):
        pj.expected(fit)


def test_what_has_no_slope_or_no_effect_is_not_passed_off_as_one():
    fit = pj.fit_mle(pj.formula("y ~ I(n > 3) + I(x > 0.1) + C(year)", T, weights=T.z))
    with pytest.raises(pj.ModelError, match="jumps as 'n' changes"):
        pj.contrast(fit, "n")
    with pytest.warns(pj.InferenceWarning, match="exactly no difference"):
        pj.contrast(fit, "x")
    with pytest.raises(pj.ModelError, match="does not depend on 'y'"):
        pj.contrast(fit, "y")
    with pytest.raises(pj.ModelError, match="Did you mean 'year'"):
        pj.contrast(fit, "Year")
    with pytest.raises(ValueError, match="A slope has no ratio"):
        pj.contrast(fit, "n", kind="ratio")
    with pytest.raises(ValueError, match="two or more values"):
        pj.contrast(fit, "n", [1])
    assert pj.contrast(fit, "year", [2000, 2001]).index.tolist() == ["2001 - 2000"]


def test_a_mediator_is_held_and_warned_of():
    @pj.model
    def chain(m, data, dose):
        z = m.observe("z", pj.Normal(m.param("a") * data["x"], 1), data["z"])
        mean = m.param("b") * z + m.param("c") * data["x"] + jnp.log(dose)
        m.observe("y", pj.Normal(mean, 1), data["y"])

    fit = pj.fit_mle(chain(T[["x", "z", "y"]].to_dict("list"), 2.0))
    with pytest.warns(pj.InferenceWarning, match="through 'z'.*direct effect"):
        direct = pj.contrast(fit, "x", term="y")
    assert_allclose(direct[BOTH].iloc[0], [fit.params["c"], fit.se["c"]], rtol=1e-6)
    assert pj.contrast(fit, "z", [0, 1], term="y")["estimate"].item() == pytest.approx(
        fit.params["b"]
    )
    assert pj.contrast(fit, "dose", term="y")["estimate"].item() == pytest.approx(1 / 2)
    with pytest.raises(pj.ModelError, match="term="):
        pj.expected(fit)


def test_a_slope_keeps_its_digits_at_zeros_under_a_large_mean_and_for_a_skewed_log():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"b": np.arange(5000) % 2, "q": np.exp(4 * rng.normal(size=5000))})
    table["pay"] = rng.lognormal(10, 1, 5000) * (rng.random(5000) < 0.8)
    table["y"] = 1e6 + np.log(table.q) + np.log1p(table.pay) + rng.normal(size=5000)
    fit = pj.fit_mle(pj.formula("y ~ b + log(q) + log1p(pay)", table))
    coef = fit.summary(names="coef")[BOTH]
    assert_allclose(pj.contrast(fit, "b")[BOTH].iloc[0], coef.iloc[1], rtol=1e-4)
    assert_allclose(pj.contrast(fit, "q")[BOTH].iloc[0], coef.iloc[2] * np.mean(1 / table.q), 1e-3)
    slope = coef.iloc[3] * np.mean(1 / (1 + table.pay))
    assert_allclose(pj.contrast(fit, "pay")[BOTH].iloc[0], slope, 1e-3)


def test_a_lagged_variable_has_a_slope_and_a_label_has_none():
    @pj.model
    def lagged(m, x, arm, y):
        mean = m.param("a", shape=3)[arm[1:]] + m.param("b") * x[:-1]
        m.observe("y", pj.Normal(mean, 1), y[1:])

    fit = pj.fit_mle(lagged(T.x, pj.groups(T.arm).codes, T.y))
    assert_allclose(pj.contrast(fit, "x")[BOTH].iloc[0], [fit.params["b"], fit.se["b"]], rtol=1e-6)
    with pytest.raises(pj.ModelError, match="only certain values of 'arm'"):
        pj.contrast(fit, "arm")


@pj.model
def stan_style(m, site, x, y, form):
    b, sd = m.param("b", shape=2), m.param("sd", pj.HalfNormal(1), shape=2)
    z = m.param("z", pj.Normal(0, 1), over=(["a", "b"], site))
    u = jnp.diag(sd) @ z
    if form == "sum to zero":
        u = u - u.mean(axis=1, keepdims=True)
    own = u[:, site.codes]
    m.observe("y", pj.Normal(b[0] + own[0] + (b[1] + own[1]) * x, 0.5), y)


@pytest.mark.parametrize("form", ["product", "sum to zero"])
def test_effects_are_set_aside_in_products_and_summaries_too(form):
    model = stan_style.from_table(T, form=form).fix(sd=[0.8, 0.3])
    fit = pj.fit_mle(model, integrate="z")
    for new in ({"x": [0.0]}, {"x": [0.0], "site": ["s01"]}, {"x": [0.0], "site": ["unseen"]}):
        means = pj.expected(fit, new, effects="zero")
        assert_allclose([means.mean(), means.std()], [fit.params["b"][0], fit.se["b"][0]], 1e-6)
    slope = pj.contrast(fit, "x", effects="zero")[BOTH].iloc[0]
    assert_allclose(slope, [fit.params["b"][1], fit.se["b"][1]], rtol=1e-6)
    fresh = pj.expected(fit, {"x": [0.0]}, effects="new")
    variance = fit.se["b"][0] ** 2 + 0.64 * (11 / 12 if form == "sum to zero" else 1)
    assert fresh.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / 1000))


def test_a_new_slope_needs_the_column_that_it_multiplies():
    slopes = np.random.default_rng(0).normal(size=12)[pj.groups(T.site).codes]
    fit = pj.fit_mle(pj.formula("y ~ x + (0 + n | site)", T.assign(y=T.y + slopes * T.n)))
    assert_allclose(pj.expected(fit, {"x": 0}, effects="zero", draws=1), fit.params["coef"][0])
    with pytest.raises(pj.DataError, match="no 'n'"):
        pj.expected(fit, {"x": 0}, effects="new")


def test_effects_that_no_labels_index_must_be_named():
    @pj.model
    def dummies(m, Z, y):
        u = m.param("u", pj.Normal(0, m.param("sd", pj.positive)), shape=12)
        m.observe("y", pj.Normal(m.param("mu") + Z @ u, 0.5), y)

    fit = pj.fit_mle(dummies(pd.get_dummies(T.site), T.y), integrate="u")
    with pytest.raises(pj.ModelError, match=r"effects=\{'u'"):
        pj.expected(fit, effects="zero")
    assert_allclose(pj.expected(fit, effects={"u": "zero"}, draws=1), fit.params["mu"])


def test_a_ratio_of_a_transformed_response_warns():
    table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
    with pytest.warns(pj.InferenceWarning, match=r"ratio of means of log\(y\)"):
        pj.contrast(pj.fit_mle(pj.formula("log(y) ~ x", table)), "x", [2, 4], kind="ratio")
    # A change of units leaves a ratio as it is.
    found = pj.contrast(pj.fit_mle(pj.formula("I(y / 10) ~ x", table)), "x", [2, 4], kind="ratio")
    first, second = np.polyval(np.polyfit(table["x"], table["y"], 1), [2, 4])
    assert_allclose(found.estimate, second / first, rtol=1e-5)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_items_are_labelled_by_the_columns_of_a_response_as_it_was_given(order):
    @pj.model
    def items(m, x, Y):
        m.observe("Y", pj.Normal(x[:, None] * m.param("b", pj.real, shape=2), 1), Y[:, order])

    x = np.arange(4.0)
    fit = pj.fit_mle(items(x, pd.DataFrame({"pain": 2 * x, "mood": -x})))
    found = pj.contrast(fit, "x", [0, 1]).estimate.droplevel("x").round(4).to_dict()
    assert found == ({0: -1, 1: 2} if order.step else {"pain": 2, "mood": -1})


def test_items_with_classes_have_a_contrast_for_each_pair():
    @pj.model
    def items(m, x, Y):
        logits = x[:, None, None] * m.param("b", pj.real) * np.array([[0, 1, 1], [0, 0, 0]])
        m.observe("Y", pj.Categorical(logits=logits), Y)

    answers = pd.DataFrame({"pain": [0, 0, 1, 2], "mood": [0, 1, 2, 0]})
    found = pj.contrast(pj.fit_mle(items(np.ones(4), answers)), "x", [0, 1]).estimate["1 - 0"]
    assert_allclose(found["pain"], np.array([2, 1, 1]) / 4 - 1 / 3, atol=1e-5)
    assert_allclose(found["mood"], [0, 0, 0], atol=1e-12)
