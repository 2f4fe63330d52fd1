"""Fits that have no ordinary answer say so, name the parameters, and keep what is still right."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import probjax as pj
from models.hidden_states import gaussian_mixture

pytestmark = pytest.mark.unoptimised


def troubled(kind, fit_function, model, **settings):
    """A fit that warns once, of this kind alone, and that problem."""
    with pytest.warns(pj.InferenceWarning, match=kind) as caught:
        fit = fit_function(model, **settings)
    assert len(caught) == 1
    assert [problem.kind for problem in fit.problems] == [kind]
    return fit, fit.problems[0]


@pj.model
def location_and_scale(m, family, y):
    m.observe("y", family(m.param("loc"), m.param("scale", pj.positive)), y)


@pj.model
def coin(m, heads, n):
    m.observe("heads", pj.Binomial(n, m.param("p", pj.Uniform(0, 1))), heads)


@pj.model
def logistic(m, x, y, n):
    logits = m.param("intercept") + m.param("slope") * x
    m.observe("y", pj.Binomial(n, logits=logits), y)


@pj.model
def linear(m, X, y):
    beta = m.param("beta", shape=X.shape[1])
    m.derive("first_half", beta[0] + beta[2])
    m.observe("y", pj.Normal(X @ beta, m.param("sigma", pj.positive)), y)


def test_a_mode_is_on_the_scale_written():
    fit = pj.fit_map(coin(6.0, 9.0))
    assert (fit.params["p"], fit.se["p"]) == pytest.approx((2 / 3, 0.1571348), rel=1e-6)


def test_all_successes_is_a_boundary_with_a_profile_interval():
    fit, problem = troubled("boundary", pj.fit_map, coin(5.0, 5.0))
    assert fit.converged and problem.names == ("p",)
    assert fit.params["p"] == 1 and np.isnan(fit.se["p"])
    lowest = np.exp(-stats.chi2.ppf(0.95, 1) / 10)
    assert fit.interval("p", method="profile") == pytest.approx((lowest, 1))


@pytest.mark.parametrize("rate", [1.0, 1e-9, 1e9])
def test_the_mode_of_an_exponential_is_zero(rate):
    model = pj.model(lambda m, rate: m.param("x", pj.Exponential(rate)))(rate)
    fit, _ = troubled("boundary", pj.fit_map, model)
    assert fit.params["x"] == 0 and np.isnan(fit.se["x"])


def test_an_empty_category_leaves_the_others_their_errors():
    @pj.model
    def die(m, y):
        m.observe("y", pj.Categorical(m.param("p", pj.simplex, shape=3)), y)

    fit, problem = troubled("boundary", pj.fit_mle, die([0] * 30 + [2] * 10))
    assert "p[1]" in problem.message and "p[0]" not in problem.message
    np.testing.assert_allclose(fit.params["p"], [0.75, 0, 0.25], atol=1e-9)
    se = np.sqrt(0.75 * 0.25 / 40)
    np.testing.assert_allclose(fit.se["p"], [se, np.nan, se], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1.0, 1e-6, 1e6])
def test_separation_is_a_runaway(unit):
    model = logistic(unit * np.arange(1.0, 5), [0, 0, 1, 1], [1, 1, 1, 1])
    fit, problem = troubled("runaway", pj.fit_mle, model)
    assert "slope" in problem.names and not fit.converged and np.isnan(fit.se["slope"])


def test_partial_separation_spares_the_intercept():
    model = logistic([0.0, 0, 1, 1], [3, 2, 5, 5], [10, 10, 5, 5])
    fit, problem = troubled("runaway", pj.fit_mle, model)
    assert problem.names == ("slope",)
    assert fit.params["intercept"] == pytest.approx(np.log(1 / 3))
    assert fit.se["intercept"] == pytest.approx(np.sqrt(1 / 5 + 1 / 15))
    lower, upper = fit.interval("slope", method="profile")

    def fall(slope):
        def loss(a):
            return -5 * a + 20 * np.logaddexp(0, a) + 10 * np.logaddexp(0, -a - slope)

        return optimize.minimize_scalar(loss).fun

    assert 2 * (fall(lower) - fall(100)) == pytest.approx(stats.chi2.ppf(0.95, 1))
    assert upper == np.inf


@pytest.mark.parametrize("c", [1, 1e3, 1e6, 1e8, 1e-8])
def test_units_are_no_problem(c):
    fit = pj.fit_mle(logistic([0.0, 0, c, c], [100, 100, 15, 15], [200, 200, 20, 20]))
    assert fit.converged and not fit.problems
    assert (fit.params["slope"] * c, fit.se["slope"] * c) == pytest.approx((1.0986123, 0.3785939))


@pytest.mark.slow
def test_collinear_columns_are_named_and_the_rest_keep_their_errors():
    t = np.arange(1.0, 11)
    X = np.column_stack([np.ones(10), t, t <= 5, t > 5])
    fit, problem = troubled(
        "unidentified", pj.fit_mle, linear(X, [1.0, 2, 1, 4, 6, 1, 7, 8, 1, 10])
    )
    assert problem.names == ("beta",) and "beta[0], beta[2], beta[3]" in problem.message
    assert fit.params["beta"][1] == pytest.approx(1.2)
    np.testing.assert_allclose(fit.se["beta"], [np.nan, 0.5440588, np.nan, np.nan], rtol=1e-6)
    assert fit.params["first_half"] == pytest.approx(-0.8)
    assert fit.se["first_half"] == pytest.approx(0.5440588 * np.sqrt(13))
    assert fit.cov.notna().sum().tolist() == [0, 2, 0, 0, 2]


def test_nearly_collinear_columns_are_still_identified():
    t = np.arange(10.0)
    X = np.column_stack([np.ones(10), 1.7e9 + t, t % 2, t % 3])
    y = np.array([1.0, 2, 1, 4, 6, 1, 7, 8, 1, 10])
    fit, shifted = pj.fit_mle(linear(X, y)), pj.fit_mle(linear(X - [0, 1.7e9, 0, 0], y))
    np.testing.assert_allclose(fit.params["beta"][1:], shifted.params["beta"][1:], rtol=1e-4)
    np.testing.assert_allclose(fit.se["beta"][1:], shifted.se["beta"][1:], rtol=1e-4)


@pytest.mark.slow
def test_curved_ridges_and_unused_parameters_are_unidentified():
    @pj.model
    def redundant(m, x, y):
        m.param("unused")
        slope = m.derive("slope", m.param("a") * m.param("b"))
        scale = jnp.hypot(m.param("s", pj.positive), m.param("t", pj.positive))
        m.observe("y", pj.Normal(m.param("intercept") + slope * x, scale), y)

    rng = np.random.default_rng(0)
    x = rng.normal(size=50)
    y = 1 + 2 * x + rng.normal(size=50)
    fit, problem = troubled("unidentified", pj.fit_mle, redundant(x, y))
    assert set(problem.names) == {"unused", "a", "b", "s", "t"}
    line, shrink = stats.linregress(x, y), np.sqrt(48 / 50)
    assert fit.params["slope"] == pytest.approx(line.slope)
    assert fit.se["slope"] == pytest.approx(line.stderr * shrink)
    assert fit.se["intercept"] == pytest.approx(line.intercept_stderr * shrink)


@pytest.mark.slow
@pytest.mark.parametrize("y", [0.0, 1.3, -2e7])
def test_one_observation_of_a_normal_is_unbounded(y):
    @pj.model
    def normal(m, y):
        m.observe("y", pj.Normal(m.param("mu"), m.param("sigma", pj.positive)), y)

    fit, problem = troubled("unbounded", pj.fit_mle, normal([y]))
    assert problem.names == ("sigma",) and not fit.converged and np.isnan(fit.se["mu"])


@pytest.mark.slow
def test_the_joint_mode_of_a_hierarchy_points_to_integrate():
    @pj.model
    def schools(m, y, sd):
        mu, tau = m.param("mu", pj.Normal(0, 5)), m.param("tau", pj.HalfCauchy(5))
        m.observe("y", pj.Normal(m.param("theta", pj.Normal(mu, tau), shape=8), sd), y)

    model = schools([28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18])
    _, problem = troubled("unbounded", pj.fit_map, model)
    assert problem.names == ("tau",) and "integrate=['theta']" in problem.message


@pytest.mark.parametrize("start", [1.0, 1e-9])
def test_a_small_extra_variance_is_found_though_zero_is_stationary(start):
    @pj.model
    def extra(m, y):
        m.observe("y", pj.Normal(0, jnp.hypot(1, m.param("tau", pj.positive))), y)

    fit = pj.fit_mle(extra(np.sqrt(1.01) * np.array([1.0, -1] * 10)), start={"tau": start})
    assert fit.params["tau"] == pytest.approx(0.1)


@pytest.mark.slow
def test_a_kink_gives_the_right_estimate_and_expected_errors():
    @pj.model
    def robust(m, X, y):
        m.observe("y", pj.Laplace(X @ m.param("beta", shape=3), m.param("b", pj.positive)), y)

    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(41), rng.normal(size=(41, 2)) * [1, 1e3]])
    y = X @ [1, 2, 0.003] + rng.laplace(size=41)
    costs, free = np.r_[np.zeros(3), np.ones(82)], [(None, None)] * 3 + [(0, None)] * 82
    exact = optimize.linprog(costs, A_eq=np.c_[X, np.eye(41), -np.eye(41)], b_eq=y, bounds=free)
    fit, problem = troubled("kink", pj.fit_mle, robust(X, y))
    assert fit.converged and problem.names == ("beta",)
    np.testing.assert_allclose(fit.params["beta"], exact.x[:3], rtol=1e-7)
    expected = pj.fit_mle(robust(X, y), information="expected")
    se = exact.fun / 41 * np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    np.testing.assert_allclose(expected.se["beta"], se, rtol=1e-6)


def test_a_laplace_prior_shrinks_to_zero():
    @pj.model
    def lasso(m, y):
        m.observe("y", pj.Normal(m.param("mu", pj.Laplace(0, 1), shape=4), 1), y)

    fit, _ = troubled("kink", pj.fit_map, lasso([3.0, 0.5, -0.2, -2]))
    np.testing.assert_allclose(fit.params["mu"], [2, 0, 0, -1], atol=1e-6)
    np.testing.assert_allclose(fit.se["mu"], [1, np.nan, np.nan, 1])


@pytest.mark.slow
def test_an_estimate_at_the_edge_of_the_data_is_a_boundary():
    @pj.model
    def shifted(m, y):
        m.observe("y", pj.Pareto(m.param("alpha", pj.positive), m.param("low", pj.positive)), y)

    y = 3 * (1 + np.random.default_rng(2).pareto(2.5, size=40))
    fit, problem = troubled("boundary", pj.fit_mle, shifted(y))
    alpha = 1 / np.mean(np.log(y / y.min()))
    assert fit.converged and problem.names == ("low",)
    assert (fit.params["low"], fit.params["alpha"]) == pytest.approx((y.min(), alpha))
    assert fit.se["alpha"] == pytest.approx(alpha / np.sqrt(40))


def test_stopping_at_a_slanted_wall_is_not_called_converged():
    def log_density(a, b):
        return jnp.where(a + b < 1, -((a - 3) ** 2) - 10 * (b - 1) ** 2, -jnp.inf)

    model = pj.from_log_density(log_density, {"a": 0.0, "b": 0.0})
    fit, _ = troubled("not_converged", pj.fit_mle, model)
    assert not fit.converged


@pytest.mark.slow
def test_counts_with_no_extra_spread_run_to_the_poisson_limit():
    @pj.model
    def counts(m, y):
        mean, k = m.param("mean", pj.positive), m.param("k", pj.positive)
        m.observe("y", pj.NegativeBinomial(mean, k), y)

    fit, problem = troubled("runaway", pj.fit_mle, counts([3, 4, 5, 4, 3, 5, 4, 4]))
    assert problem.names == ("k",)
    assert (fit.params["mean"], fit.se["mean"]) == pytest.approx((4, np.sqrt(0.5)), rel=1e-4)


def test_separation_by_many_columns_together():
    @pj.model
    def wide(m, X, y):
        m.observe("y", pj.Bernoulli(logits=X @ m.param("beta", shape=25)), y)

    rng = np.random.default_rng(0)
    fit, _ = troubled("runaway", pj.fit_mle, wide(rng.normal(size=(40, 25)), rng.random(40) < 0.5))
    assert np.isnan(fit.se["beta"]).all()


@pytest.mark.slow
def test_a_plain_mixture_far_from_the_default_start_keeps_both_components():
    @pj.model
    def mixture(m, y):
        parts = pj.Normal(m.param("mu", shape=2), m.param("sigma", pj.positive, shape=2))
        m.add("y", pj.Mixture(m.param("weights", pj.simplex, shape=2), parts).log_prob(y))

    rng = np.random.default_rng(0)
    low, high = rng.normal(55, 2, 120), rng.normal(80, 3, 80)
    for seed in range(3):
        fit = pj.fit_mle(mixture(np.r_[low, high]), seed=seed)
        assert sorted(fit.params["mu"]) == pytest.approx([low.mean(), high.mean()])


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e4])
def test_a_mixture_finds_three_ordered_components_in_any_units(unit):
    rng = np.random.default_rng(0)
    parts = [unit * rng.normal(mean, 2, size) for mean, size in ((55, 50), (80, 90), (120, 30))]
    fit = pj.fit_mle(gaussian_mixture(3, np.concatenate(parts)))
    assert fit.params["mu"] == pytest.approx([part.mean() for part in parts])


def test_a_start_high_on_an_exponential_wall_is_no_spike():
    y = np.random.default_rng(0).gumbel(-4000, 20, 100)
    fit = pj.fit_mle(location_and_scale(pj.Gumbel, y))
    assert list(fit.params.values()) == pytest.approx(stats.gumbel_r.fit(y))


def test_a_median_between_two_data_is_a_kink_and_no_failure():
    for y in np.sort(np.random.default_rng(1).laplace(300, 4, (4, 100))):
        fit, _ = troubled("kink", pj.fit_mle, location_and_scale(pj.Laplace, y))
        assert y[49] - 1e-6 < fit.params["loc"] < y[50] + 1e-6
        assert fit.params["scale"] == pytest.approx(np.abs(y - y[50]).mean())


@pytest.mark.slow
def test_a_change_point_that_no_gradient_moves_is_reported():
    @pj.model
    def shift(m, t, y, step):
        late = step(t - m.param("change", pj.Normal(20, 10)))
        m.observe("y", pj.Normal(m.param("rise", pj.Normal(0, 10)) * late, 1), y)

    t = np.arange(40.0)
    y = np.random.default_rng(0).normal(5.0 * (t > 12.5))
    for fit_function in (pj.fit_mle, pj.fit_map):
        fit, problem = troubled("jumps", fit_function, shift(t, y, lambda x: x > 0))
        assert problem.names == ("change",) and not fit.converged
    smoothed = pj.fit_map(shift(t, y, lambda x: (1 + jnp.tanh(2 * x)) / 2), starts=5)
    assert smoothed.converged and 12 < smoothed.params["change"] < 13
