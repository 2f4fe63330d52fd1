"""The error of Laplace's approximation, against exact integrals; and responses in odd units."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj

pytestmark = pytest.mark.slow


def assert_error_found(fit, exact):
    error = exact - fit.log_likelihood
    assert abs(fit.info["integration_error"] - error) < 4 * fit.info["integration_error_se"]


@pj.model
def humps(m, group, y, form):
    distance = m.param("distance", pj.positive, start=1.0)
    prior = pj.Mixture([0.5, 0.5], pj.Normal(jnp.stack([-distance, distance]), 0.3))
    if form == "one sum":
        u = m.param("u", over=group, start=0.1)
        m.add("prior", prior.log_prob(u).sum(), prior_of="u")
    else:
        u = m.param("u", prior, over=group)
    shift = m.param("shift", pj.Normal(0, 1e-4)) if form == "coupled" else 0.0
    m.observe("y", pj.Normal(shift + u[group.codes], 1.5), y)


@pytest.mark.parametrize("form", ["plain", "one sum", "coupled"])
def test_a_second_mode_is_found(form):
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(30), 2)
    y = rng.normal(rng.normal(rng.choice([-1.2, 1.2], 30), 0.3)[group], 1.5)
    integrate = ["u", "shift"] if form == "coupled" else "u"
    with pytest.warns(pj.InferenceWarning, match="poor_approximation"):
        fit = pj.fit_mle(humps(pj.groups(group), y, form), integrate=integrate)
    means = np.outer([-1, 1], [fit.params["distance"]] * 2)
    parts = [stats.multivariate_normal(mean, 0.09 + 2.25 * np.eye(2)) for mean in means]
    assert_error_found(fit, np.log(sum(part.pdf(y.reshape(30, 2)) for part in parts) / 2).sum())
    assert fit.converged and fit.info["integration_checked"] == 1


@pj.model
def binary(m, group, y):
    u = m.param("u", pj.Normal(m.param("a"), m.param("tau", pj.positive)), over=group)
    m.observe("y", pj.Bernoulli(logits=u[group.codes]), y)


def binary_data(groups, rows, tau):
    rng = np.random.default_rng(0)
    y = rng.random((groups, rows)) < special.expit(rng.normal(0, tau, (groups, 1)))

    def exact(fit):
        nodes, weights = np.polynomial.hermite_e.hermegauss(150)
        logits = fit.params["a"] + fit.params["tau"] * nodes
        logs = -np.logaddexp(0, (1 - 2 * y)[..., None] * logits).sum(axis=1)
        return special.logsumexp(logs, b=weights / weights.sum(), axis=1).sum()

    return binary(pj.groups(np.repeat(np.arange(groups), rows)), y.ravel()), exact


def test_pairs_of_binary_rows_bias_the_scale_until_quadrature_is_used():
    model, exact = binary_data(200, 2, 2.0)
    with pytest.warns(pj.InferenceWarning, match="exact estimate of tau"):
        fit = pj.fit_mle(model, integrate="u")
    assert_error_found(fit, exact(fit))
    better = pj.fit_mle(model, integrate="u", quadrature=25)
    assert_error_found(better, exact(better))
    assert better.params["tau"] - fit.params["tau"] > 0.5 * fit.se["tau"]
    assert len(fit.draws(3)["tau"]) == 3


def test_a_slight_error_is_recorded_and_matters_only_where_it_does_not_cancel():
    model, exact = binary_data(200, 20, 1.0)
    fit = pj.fit_mle(model, integrate="u")
    assert_error_found(fit, exact(fit))
    assert not fit.problems and fit.info["integration_error"] > 1
    smaller = pj.fit_mle(model.fix(a=0), integrate="u")
    assert pj.likelihood_ratio_test(smaller, fit).df == 1
    with pytest.warns(pj.InferenceWarning, match="same quadrature"):
        pj.likelihood_ratio_test(smaller, pj.fit_mle(model, integrate="u", quadrature=9))


def test_effects_in_pairs():
    """Rotated, the effects are independent Poisson-gamma ones, whose error is Stirling's."""

    @pj.model
    def pairs(m, y):
        u = m.param("u", shape=(len(y), 2)) @ np.array([[0.8, 0.6], [-0.6, 0.8]])
        m.add("prior", jnp.sum(pj.Gamma(2.0, 1.0).log_prob(jnp.exp(u)) + u, axis=1), prior_of="u")
        m.observe("y", pj.Poisson(log_rate=m.param("a") + u), y)

    y = stats.nbinom.rvs(2, 0.4, size=(10, 2), random_state=0)
    fit = pj.fit_mle(pairs(y), integrate="u")
    assert_error_found(fit, stats.nbinom.logpmf(y, 2, special.expit(-fit.params["a"])).sum())
    assert 0.2 < fit.info["integration_error"] < 1


@pj.model
def mixed(m, x, group, y):
    u = m.param("u", pj.Normal(0, m.param("tau", pj.positive)), over=group)
    mean = m.param("a") + m.param("b") * x + u[group.codes]
    m.observe("y", pj.Normal(mean, m.param("sigma", pj.positive)), y)


@pytest.mark.parametrize(
    ("unit", "offset"), [(1e9, 0), (1e20, 0), (1e-15, 0), (1e-22, 0), (1, 1e9)]
)
def test_the_units_of_a_response_change_no_verdict(unit, offset):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=60), np.arange(60) % 10
    y = 2 * x + rng.normal(size=10)[group] + rng.normal(size=60)
    usual = pj.fit_mle(mixed(x, pj.groups(group), y), integrate="u")
    fit = pj.fit_mle(mixed(x, pj.groups(group), unit * y + offset), integrate="u")
    for name in ("b", "tau", "sigma"):
        assert fit.params[name] / unit == pytest.approx(usual.params[name], rel=1e-4)
    assert usual.info["integration_error"] == usual.info["integration_error_se"] == 0
    if not offset:
        with warnings.catch_warnings(action="ignore"):
            exact = pj.fit_mle(mixed(x, pj.groups(group), unit * (x + group)), integrate="u")
        assert [problem.kind for problem in exact.problems] == ["unbounded"]


def test_heavy_tailed_effects_in_large_units():
    @pj.model
    def robust(m, group, y):
        u = m.param("u", pj.StudentT(4, m.param("mu"), m.param("tau", pj.positive)), over=group)
        m.observe("y", pj.Normal(u[group.codes], m.param("precision", pj.positive) ** -0.5), y)

    rng = np.random.default_rng(0)
    group = np.arange(100) % 20
    y = 10 + 1.5 * rng.normal(size=20)[group] + rng.normal(size=100)
    usual, large = (pj.fit_mle(robust(pj.groups(group), k * y), integrate="u") for k in (1, 1e8))
    assert large.params["tau"] / 1e8 == pytest.approx(usual.params["tau"], rel=1e-5)
