"""Mixed models against the fits that lme4 and MixedModels.jl publish."""

import json
from contextlib import nullcontext

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import probjax as pj
from models.hierarchical import sleepstudy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def read(reference_data):
    return lambda name: pd.read_csv(reference_data / "mixed" / f"{name}.csv")


@pytest.fixture(scope="module")
def published(reference_data):
    fits = json.loads((reference_data / "mixed" / "reference.json").read_text())["models"]
    return {fit["id"]: fit for fit in fits}


@pj.model
def mixed(m, X, factors, y, family, slopes=(), trials=None):
    """Independent effects: an intercept for each factor, or a slope on a column of X."""
    eta = X @ m.param("beta", shape=X.shape[1])
    for name, factor in factors.items():
        effects = m.param(name, pj.Normal(0, m.param(f"sd_{name}", pj.positive)), over=factor)
        eta += effects[factor.codes] * (X[:, 1] if name in slopes else 1)
    if family == "gaussian":
        m.observe("y", pj.Normal(eta, m.param("sigma", pj.positive)), y)
    elif family == "binomial":
        m.observe("y", pj.Binomial(trials, logits=eta), y)
    else:
        m.observe("y", pj.Poisson(log_rate=eta), y)


@pj.model
def one_way(m, batch, y):
    mean = m.param("beta", shape=1)
    means = m.param("Batch", pj.Normal(mean, m.param("sd_Batch", pj.positive)), over=batch)
    m.observe("y", pj.Normal(means[batch.codes], m.param("sigma", pj.positive)), y)


def factors(table, *names):
    return {name: pj.groups(table[name]) for name in names}


def with_intercept(table, *columns):
    return np.column_stack([np.ones(len(table)), *columns])


def check(fit, reference, sds=None, digits=None):
    """Within 1e-3 in log likelihood and 0.1% in estimates, or half the last digit printed."""
    for key in ("minus2loglik", "reml_criterion", "minus2loglik_at_these_values"):
        if key in reference:
            assert fit.log_likelihood == pytest.approx(-reference[key] / 2, abs=1e-3)
    if "loglik" in reference:
        assert fit.log_likelihood == pytest.approx(reference["loglik"], abs=1e-3)
    assert fit.converged
    close = {"rtol": 1e-3, "atol": 0 if digits is None else 0.5 * 10.0**-digits}
    np.testing.assert_allclose(fit.params["beta"], list(reference["fixed"].values()), **close)
    if sds is None:
        sds = [fit.params[f"sd_{name}"] for name in reference["re_sd"]]
    expected = [sd for factor in reference["re_sd"].values() for sd in factor.values()]
    np.testing.assert_allclose(sds, expected, **close)
    if "residual_sd" in reference:
        np.testing.assert_allclose(fit.params["sigma"], reference["residual_sd"], **close)
    if "se" in reference:
        np.testing.assert_allclose(fit.se["beta"], list(reference["se"].values()), rtol=1e-3)


def integrated(method, *effects):
    return [*effects, "beta"] if method == "reml" else list(effects)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("name", ["dyestuff", "dyestuff2"])
def test_dyestuff(read, published, name, method):
    table = read(name)
    singular = pytest.warns(pj.InferenceWarning, match="boundary: .* sd_Batch ")
    with singular if name == "dyestuff2" else nullcontext():
        fit = pj.fit_mle(one_way(table.Batch, table.Yield), integrate=integrated(method, "Batch"))
    check(fit, published[f"{name}_{method}"])


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_penicillin_has_crossed_factors(read, published, method):
    table = read("penicillin")
    crossed = factors(table, "plate", "sample")
    model = mixed(with_intercept(table), crossed, table.diameter, "gaussian")
    fit = pj.fit_mle(model, integrate=integrated(method, *crossed))
    check(fit, published[f"penicillin_{method}"])


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_sleepstudy(read, published, method):
    table, reference = read("sleepstudy"), published[f"sleepstudy_{method}"]
    model = sleepstudy(pj.groups(table.Subject), table.Days, table.Reaction)
    fit = pj.fit_mle(model, integrate=integrated(method, "lines"))
    check(fit, reference, fit.params["sd"])
    assert fit.params["correlation"] == pytest.approx(reference["re_corr"]["Subject"], abs=0.005)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_sleepstudy_with_independent_slopes(read, published, method):
    table = read("sleepstudy")
    both = dict.fromkeys(["level", "slope"], pj.groups(table.Subject))
    model = mixed(with_intercept(table, table.Days), both, table.Reaction, "gaussian", ("slope",))
    fit = pj.fit_mle(model, integrate=integrated(method, *both))
    sds = [fit.params["sd_level"], fit.params["sd_slope"]]
    check(fit, published[f"sleepstudy_uncorrelated_{method}"], sds)


def cbpp(table, *names):
    X = with_intercept(table, *(table.period == period for period in (2, 3, 4)))
    effects = factors(table.assign(obs=table.index), *names)
    return mixed(X, effects, table.incidence, "binomial", trials=table["size"])


def test_cbpp(read, published):
    fit = pj.fit_mle(cbpp(read("cbpp"), "herd"), integrate="herd")
    check(fit, published["cbpp_laplace_precise"])
    check(fit, published["cbpp_laplace_lme4"])


def test_cbpp_by_quadrature(read, published):
    table, reference = read("cbpp"), published["cbpp_agq"]
    fit = pj.fit_mle(cbpp(table, "herd"), integrate="herd", quadrature=25)
    saturated = stats.binom.logpmf(table.incidence, table["size"], table.incidence / table["size"])
    check(fit, reference | {"loglik": saturated.sum() - reference["deviance_vs_saturated"] / 2})


def test_cbpp_with_an_effect_for_each_row(read, published):
    fit = pj.fit_mle(cbpp(read("cbpp"), "herd", "obs"), integrate=["herd", "obs"])
    check(fit, published["cbpp_obs_laplace"], digits=3)


def test_grouseticks_has_three_nested_factors(read, published):
    table = read("grouseticks")
    X = with_intercept(table, table.YEAR == 96, table.YEAR == 97, table.HEIGHT)
    nested = factors(table, "INDEX", "BROOD", "LOCATION")
    fit = pj.fit_mle(mixed(X, nested, table.TICKS, "poisson"), integrate=list(nested))
    check(fit, published["grouseticks_laplace"])


def test_rat_tumours_by_quadrature_match_the_beta_binomial(read):
    @pj.model
    def tumour_rates(m, rats, tumours):
        a, b = m.param("a", pj.positive), m.param("b", pj.positive)
        p = m.param("p", pj.Beta(a, b), shape=jnp.shape(rats))
        m.observe("tumours", pj.Binomial(rats, p), tumours)

    table = read("rat_tumours")
    fit = pj.fit_mle(tumour_rates.from_table(table), integrate="p", quadrature=25)
    exact = optimize.minimize(
        lambda ab: -stats.betabinom.logpmf(table.tumours, table.rats, *ab).sum(),
        [2.0, 10.0],
        method="Nelder-Mead",
        options={"xatol": 1e-7},
    )
    assert fit.log_likelihood == pytest.approx(-exact.fun, abs=1e-4)
    assert [fit.params["a"], fit.params["b"]] == pytest.approx(exact.x, rel=1e-4)
