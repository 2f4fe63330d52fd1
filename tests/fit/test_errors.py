"""Estimates and the three kinds of standard error, against statsmodels and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import probjax as pj
from probjax.optimize import search

pytestmark = pytest.mark.unoptimised

FAMILIES = {
    "linear": lambda m, eta: pj.Normal(eta, m.param("sigma", pj.positive)),
    "logistic": lambda m, eta: pj.Bernoulli(logits=eta),
    "poisson": lambda m, eta: pj.Poisson(log_rate=eta),
    "negative binomial": lambda m, eta: pj.NegativeBinomial(
        jnp.exp(eta), 1 / m.param("alpha", pj.positive)
    ),
}
ROWS = 200


@pj.model
def regression(m, family, X, y, weights=None):
    beta = m.param("beta", pj.Normal(0, 1), over=X.columns)
    m.observe("y", FAMILIES[family](m, X @ beta), y, weights=weights)


def simulate(family, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"one": 1.0, "a": rng.normal(size=ROWS), "b": rng.normal(5, 20, ROWS)})
    eta = X.to_numpy() @ [0.5, 0.4, -0.02]
    draw = {
        "linear": lambda: rng.normal(eta, 1.5),
        "logistic": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative binomial": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, ROWS)),
    }
    return X, draw[family]()


def peer(family, X, y, **settings):
    if family == "linear":
        return sm.OLS(y, X).fit(**settings)
    kind = {"logistic": sm.Logit, "poisson": sm.Poisson, "negative binomial": sm.NegativeBinomial}
    rough = kind[family](y, X).fit(disp=0).params
    return kind[family](y, X).fit(rough, method="newton", tol=1e-12, disp=0, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_regressions_agree_with_statsmodels(family):
    X, y = simulate(family)
    model, other, groups = regression(family, X, y), peer(family, X, y), np.arange(ROWS) % 25
    size = len(other.params)

    def agree(expected, **settings):
        summary = pj.fit_mle(model, **settings).summary()
        np.testing.assert_allclose(summary["estimate"][:size], other.params, rtol=1e-6)
        np.testing.assert_allclose(summary["se"][: len(expected)], expected, rtol=1e-6)

    observed = other.bse * (np.sqrt(1 - 3 / ROWS) if family == "linear" else 1)
    agree(observed)
    if family == "negative binomial":  # The only one whose link is not canonical.
        known = sm.families.NegativeBinomial(alpha=other.params["alpha"])
        agree(sm.GLM(y, X, known).fit(tol=1e-13).bse, information="expected")
    else:
        agree(observed, information="expected")
    agree(peer(family, X, y, cov_type="HC0").bse, information="sandwich")
    clusters = {"groups": groups, "use_correction": False}
    clustered = peer(family, X, y, cov_type="cluster", cov_kwds=clusters)
    agree(clustered.bse, information="sandwich", cluster=groups)
    assert pj.fit_mle(model).log_likelihood == pytest.approx(other.llf)


def test_the_summary_and_criteria_agree_with_statsmodels():
    X, y = simulate("logistic")
    fit, other = pj.fit_mle(regression("logistic", X, y)), peer("logistic", X, y)
    columns = [other.params, other.bse, *other.conf_int().T.to_numpy(), other.tvalues]
    np.testing.assert_allclose(fit.summary().T, [*columns, other.pvalues], rtol=1e-6)
    np.testing.assert_allclose(fit.cov, other.cov_params(), rtol=1e-6)
    assert list(fit.cov) == list(fit.summary().index) == ["beta[one]", "beta[a]", "beta[b]"]
    assert (fit.aic, fit.bic) == pytest.approx((other.aic, other.bic))
    joint = fit.wald_test(["beta[a]", "beta[b]"])
    expected = other.wald_test(np.eye(3)[1:], scalar=True)
    assert joint == pytest.approx((expected.statistic, 2, expected.pvalue), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("information", ["observed", "expected", "sandwich"])
def test_weights_are_frequencies(information):
    X, y = simulate("logistic")
    weights = np.arange(ROWS) % 3
    fit = pj.fit_mle(regression("logistic", X, y, weights), information=information)
    kind = "HC0" if information == "sandwich" else "nonrobust"
    other = peer("logistic", X.loc[X.index.repeat(weights)], y.repeat(weights), cov_type=kind)
    np.testing.assert_allclose(fit.se["beta"], other.bse, rtol=1e-6)
    assert fit.bic == pytest.approx(other.bic)


@pytest.mark.slow
def test_expected_information_with_no_closed_form_divergence():
    @pj.model
    def heavy(m, y):
        m.observe("y", pj.Logistic(m.param("loc"), m.param("scale", pj.positive)), y)

    fit = pj.fit_mle(heavy(np.random.default_rng(0).logistic(3, 2, 50)), information="expected")
    unit = fit.params["scale"] / np.sqrt(50)
    assert fit.se["loc"] == pytest.approx(unit * np.sqrt(3))
    assert fit.se["scale"] == pytest.approx(unit * 3 / np.sqrt(3 + np.pi**2))


def test_map_keeps_the_prior_and_reports_the_likelihood_alone():
    X, y = simulate("poisson")
    fit = pj.fit_map(regression("poisson", X, y))
    X, beta = X.to_numpy(), fit.params["beta"]
    rate = np.exp(X @ beta)
    np.testing.assert_allclose(X.T @ (y - rate), beta, atol=1e-6)
    np.testing.assert_allclose(fit.cov, np.linalg.inv(X.T * rate @ X + np.eye(3)), rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(y, rate).sum())


@pytest.mark.slow
def test_intervals_cover_and_new_data_compile_nothing(compilations):
    pj.fit_mle(regression("poisson", *simulate("poisson")))
    compilations.clear()
    truth, hits, runs = np.array([0.5, 0.4, -0.02]), [], 150
    for seed in range(1, runs + 1):
        lower, upper = pj.fit_mle(regression("poisson", *simulate("poisson", seed))).interval(
            "beta"
        )
        hits.append((lower < truth) & (truth < upper))
    assert not compilations
    assert np.all(np.abs(np.mean(hits, axis=0) - 0.95) < 3 * np.sqrt(0.95 * 0.05 / runs))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"optimizer": optax.adam(0.01)}, {"batch_size": 32}])
def test_other_first_steps_reach_the_same_answer(settings):
    X, y = simulate("logistic")
    fit = pj.fit_mle(regression("logistic", X, y), **settings)
    np.testing.assert_allclose(fit.params["beta"], peer("logistic", X, y).params, rtol=1e-6)


def test_several_starts_find_the_higher_mode():
    def two_hills(x):
        return jnp.logaddexp(-20 * (x - 1) ** 2, 1 - 20 * (x - 1.9) ** 2)

    model = pj.from_log_density(two_hills, {"x": 1.0})
    assert pj.fit_mle(model).params["x"] == pytest.approx(1, abs=1e-3)
    assert pj.fit_mle(model, starts=20).params["x"] == pytest.approx(1.9, abs=1e-3)


@pytest.mark.slow
def test_too_many_parameters_get_an_estimate_but_no_hessian():
    @pj.model
    def rates(m, y):
        m.observe("y", pj.Poisson(m.param("rate", pj.positive, shape=len(y))), y)

    y = np.arange(search.MOST_DENSE + 1) % 50 + 1
    with pytest.warns(pj.InferenceWarning, match="too_large"):
        fit = pj.fit_mle(rates(y))
    np.testing.assert_allclose(fit.params["rate"], y, rtol=1e-5)
    assert fit.converged and fit.summary()["se"].isna().all()
    with pytest.raises(pj.ModelError, match="3,000"):
        _ = fit.cov


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"information": "robust"}, "information must be"),
        ({"information": "expected"}, "plain log density"),
        ({"information": "sandwich"}, "is one number"),
        ({"cluster": [1, 2]}, "goes with"),
        ({"integrate": ["z"]}, "unknown"),
        ({"starts": 0}, "at least 1"),
        ({"start": {"x": -1.0}}, "No starting point"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        pj.fit_mle(pj.from_log_density(lambda x: jnp.log(x) - x, {"x": 2.0}), **settings)


def test_progress_shows_the_best_log_likelihood_so_far(capsys):
    model = regression("logistic", *simulate("logistic"))
    fit = pj.fit_mle(model, progress=True)
    assert f"log likelihood {fit.log_likelihood:.8g}" in capsys.readouterr().err
    pj.fit_mle(model, progress=False)
    assert not capsys.readouterr().err


def test_a_function_with_only_a_reverse_derivative_has_errors():
    sinh = jax.custom_vjp(jnp.sinh)
    sinh.defvjp(lambda a: (jnp.sinh(a), a), lambda a, slope: (slope * jnp.cosh(a),))
    fit = pj.fit_mle(pj.model(lambda m: m.observe("y", pj.Normal(sinh(m.param("a")), 1), 1.0))())
    assert fit.params["a"] == pytest.approx(np.arcsinh(1))
    assert fit.se["a"] == pytest.approx(0.5**0.5, rel=1e-5)
