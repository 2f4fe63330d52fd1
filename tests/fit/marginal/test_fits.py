"""`integrate=` as users meet it."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import probjax as pj
from models import posteriordb
from models.hierarchical import SCHOOLS, archers, eight_schools, simulate_archers
from probjax.fit.draws import conditional_draws

BATCH = np.repeat(list("abcd"), 3)
SPREAD = np.array([9, 10, 11, 8, 10, 12, 7, 10, 13, 10, 9, 11.0])


@pj.model
def one_way(m, batch, y=None):
    mean, sd = m.param("mean", pj.Normal(0, 20)), m.param("sd", pj.HalfNormal(2))
    means = m.param("means", pj.Normal(mean, sd), over=batch)
    m.observe("y", pj.Normal(means[batch.codes], m.param("sigma", pj.HalfNormal(5))), y)


def shifted(size):
    """Balanced data, whose ML variance between batches is size² - 1.25 if that is positive."""
    return SPREAD + size * np.repeat([-1, -1, 1, 1], 3)


def exact_log_likelihood(y, mean, sd, sigma):
    cov = sd**2 * (BATCH[:, None] == BATCH) + sigma**2 * np.eye(12)
    return stats.multivariate_normal.logpdf(y - mean, cov=cov)


def assert_normal(draws, mean, variance):
    """Each column has that mean and variance, to 4.5 Monte Carlo errors."""
    z = (draws - mean) / np.sqrt(variance)
    assert np.abs(z.mean(axis=0)).max() < 4.5 / np.sqrt(len(z))
    assert np.abs(z.var(axis=0) - 1).max() < 4.5 * np.sqrt(2 / len(z))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "effects"), [(eight_schools, "theta"), (posteriordb.eight_schools, "z")]
)
def test_eight_schools_centred_or_not(function, effects):
    with pytest.warns(pj.InferenceWarning, match="boundary: .* tau "):
        fit = pj.fit_mle(function(**SCHOOLS), integrate=[effects])
    assert fit.converged and [(p.kind, p.names) for p in fit.problems] == [("boundary", ("tau",))]
    assert fit.params["tau"] == 0 and np.isnan(fit.se["tau"])
    assert fit.params["mu"] == pytest.approx(7.6856167)
    assert fit.se["mu"] == pytest.approx(4.0719192)
    assert fit.log_likelihood == pytest.approx(-29.6742437, abs=1e-7)
    assert fit.interval("tau", method="profile") == pytest.approx((0, 13.0175), abs=1e-4)
    np.testing.assert_allclose(fit.params["theta"], 7.6856167, rtol=1e-6)
    np.testing.assert_allclose(fit.se["theta"], 4.0719192, rtol=1e-6)


@pytest.mark.slow
def test_equal_group_means_give_a_zero_variance():
    with pytest.warns(pj.InferenceWarning, match="boundary: .* sd "):
        fit = pj.fit_mle(one_way(BATCH, SPREAD), integrate="means")
    assert fit.converged and fit.params["sd"] == 0
    assert (fit.params["mean"], fit.se["mean"]) == pytest.approx((10, 0.4564355))
    assert fit.params["sigma"] ** 2 == pytest.approx(2.5)
    assert fit.log_likelihood == pytest.approx(-22.5250068, abs=1e-7)
    assert fit.aic == pytest.approx(2 * 3 + 2 * 22.5250068)


@pytest.mark.slow
@pytest.mark.parametrize("start", [None, {"sd": 1e-9}])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_small_variance_is_found_in_any_units(start, unit):
    y = unit * shifted(np.sqrt(1.25 + 0.05**2))  # The variance within batches is 30/8 = 3 × 1.25.
    fit = pj.fit_mle(one_way(BATCH, y), integrate="means", start=start)
    assert not fit.problems
    assert fit.params["sd"] == pytest.approx(0.05 * unit, rel=1e-4)


def test_shrunken_estimates_and_their_errors():
    y = shifted(3.0)
    fit = pj.fit_mle(one_way(BATCH, y), integrate="means")
    own = y.reshape(4, 3).mean(axis=1)

    def shrunk(mean, sd, sigma):
        return mean + (own - mean) * sd**2 / (sd**2 + sigma**2 / 3)

    estimate = np.array([10, np.sqrt(9 - 1.25), np.sqrt(3.75)])
    slopes = optimize.approx_fprime(estimate, lambda x: shrunk(*x))
    variance = 1 / (1 / 7.75 + 1 / 1.25) + np.diag(slopes @ fit.cov.to_numpy() @ slopes.T)
    np.testing.assert_allclose(fit.params["means"], shrunk(*estimate), rtol=1e-7)
    np.testing.assert_allclose(fit.se["means"], np.sqrt(variance), rtol=1e-5)
    assert "means[c]" in fit.summary().index
    assert_normal(fit.draws(4000)["means"], shrunk(*estimate), variance)

    held = one_way(BATCH, y).fix(**{name: fit.params[name] for name in fit.free})
    given = pj.fit_mle(held, integrate="means")
    assert given.log_likelihood == pytest.approx(exact_log_likelihood(y, *estimate))
    np.testing.assert_allclose(given.se["means"], (1 / 7.75 + 1 / 1.25) ** -0.5, rtol=1e-6)


@pytest.mark.slow
def test_fit_map_keeps_the_priors_but_reports_the_likelihood():
    y = shifted(3.0)
    fit = pj.fit_map(one_way(BATCH, y), integrate="means")
    exact = optimize.minimize(
        lambda x: np.sum((x / [20, 2, 5]) ** 2) / 2 - exact_log_likelihood(y, *x), [10, 2, 2.0]
    ).x
    assert [fit.params[name] for name in fit.free] == pytest.approx(exact, rel=1e-4)
    assert fit.log_likelihood == pytest.approx(exact_log_likelihood(y, *exact), abs=1e-4)


@pytest.mark.slow
def test_the_parametric_bootstrap_draws_new_groups():
    fit = pj.fit_mle(one_way(BATCH, shifted(3.0)), integrate="means")
    boot = pj.bootstrap(fit, 30, kind="parametric")
    # Each replica's mean is normal, with the variance 9/4 that the fit implies.
    low, high = stats.chi2.interval(0.999, 30)
    assert not boot.failed and low < np.sum((boot["mean"] - 10) ** 2) / (9 / 4) < high


def test_new_data_of_the_same_shape_compile_nothing(compilations):
    pj.fit_mle(one_way(BATCH, shifted(3.0)), integrate="means")
    compilations.clear()
    fit = pj.fit_mle(one_way(BATCH, shifted(4.0)), integrate="means")
    assert fit.params["sd"] == pytest.approx(np.sqrt(16 - 1.25)) and not compilations


@pytest.mark.slow
def test_pooling_beats_each_archers_own_estimate():
    truth, shots = simulate_archers()
    fit = pj.fit_mle(archers(**shots), integrate="mu")
    codes = shots["archer"].codes
    own = np.sqrt(np.pi / 4 * np.bincount(codes, shots["distance"] ** 2) / np.bincount(codes))
    assert np.mean((fit.params["mu"] - truth) ** 2) < np.mean((own - truth) ** 2)


@pj.model
def lines(m, X, group, y):
    beta = m.param("beta", shape=X.shape[1])
    u = m.param("u", pj.Normal(0, m.param("sd", pj.positive)), over=group)
    m.observe("y", pj.Normal(X @ beta + u[group.codes], 1), y)


@pytest.mark.slow
def test_flat_effects_that_the_data_do_not_determine_are_named():
    X = np.column_stack([np.ones(12), np.arange(12), np.full(12, 3.0)])
    with pytest.raises(pj.ModelError, match=r"Cannot integrate out beta\[0\], beta\[2\]: "):
        pj.fit_mle(lines(X, BATCH, SPREAD), integrate=["beta", "u"])


def test_quadrature_is_refused_for_effects_that_depend_on_each_other():
    model = lines(np.vander(np.arange(12.0), 3), BATCH, SPREAD)
    with pytest.raises(pj.ModelError, match=r"one effect a group.* beta\[0\] and beta\[1\]"):
        pj.fit_mle(model, integrate=["beta", "u"], quadrature=9)
    for nodes in (0, 2.5, 1000):
        with pytest.raises(ValueError, match="quadrature"):
            pj.fit_mle(model, integrate="u", quadrature=nodes)


def test_no_spread_within_groups_is_unbounded():
    with pytest.warns(pj.InferenceWarning, match="unbounded"):
        fit = pj.fit_mle(one_way(BATCH, np.repeat([1.0, 4, 2, 7], 3)), integrate="means")
    assert not fit.converged and fit.problems[0].names == ("sigma",)


@pytest.mark.slow
def test_restricted_and_full_likelihoods_are_not_compared():
    @pj.model
    def flat_mean(m, batch, y):
        means = m.param("means", pj.Normal(m.param("mean"), 2.0), over=batch)
        m.observe("y", pj.Normal(means[batch.codes], m.param("sigma", pj.positive)), y)

    model = flat_mean(BATCH, shifted(3))
    fits = [pj.fit_mle(model, integrate=names) for names in (["means"], ["means", "mean"])]
    with pytest.raises(pj.ModelError, match="REML"):
        pj.likelihood_ratio_test(*fits)


def test_a_likelihood_with_corners_in_the_effects_is_refused():
    @pj.model
    def robust(m, batch, y):
        means = m.param("means", pj.Normal(0, m.param("sd", pj.positive)), over=batch)
        m.observe("y", pj.Laplace(means[batch.codes], m.param("scale", pj.positive)), y)

    with pytest.raises(pj.ModelError, match="has a corner"):
        pj.fit_mle(robust(BATCH, shifted(3) - 9.7), integrate="means")


@pj.model
def local_level(m, y):
    level = m.param("level", shape=len(y))
    m.add(
        "walk",
        pj.Normal(0, m.param("step", pj.positive)).log_prob(jnp.diff(level)),
        prior_of="level",
    )
    m.observe("y", pj.Normal(level, m.param("noise", pj.positive)), y)


@pytest.mark.slow
def test_a_loaded_fit_draws_the_smoothed_states(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=40).cumsum())
    pj.fit_mle(local_level(y), integrate="level").save(tmp_path / "fit")
    fit = pj.load(tmp_path / "fit", local_level(y))
    step, noise = fit.params["step"], fit.params["noise"]
    differences = np.diff(np.eye(40), axis=0)
    cov = np.linalg.inv(differences.T @ differences / step**2 + np.eye(40) / noise**2)
    draws = conditional_draws(fit, 4000, seed=0)
    np.testing.assert_allclose(draws["step"], step)
    for rows in (np.eye(40), differences):
        assert_normal(
            draws["level"] @ rows.T, rows @ cov @ y / noise**2, np.diag(rows @ cov @ rows.T)
        )


@pytest.mark.slow
def test_a_walk_that_does_not_move_is_on_the_boundary():
    y = np.resize([1.0, -1.0], 40) + 5
    with pytest.warns(pj.InferenceWarning, match="boundary: .* step "):
        fit = pj.fit_mle(local_level(y), integrate="level")
    assert fit.converged and fit.params["step"] == 0
    assert fit.params["noise"] == pytest.approx(y.std(ddof=1), rel=1e-5)
    assert_normal(conditional_draws(fit, 4000, seed=0)["level"], 5, y.var(ddof=1) / 40)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::probjax.InferenceWarning")
def test_rounding_decides_neither_a_boundary_nor_the_other_estimates():
    # A shift changes nothing but the rounding, which swamps the slope as the step nears zero.
    for shift in range(30):
        y = np.resize([1.0, -1.0], 40) + shift
        fit = pj.fit_mle(local_level(y), integrate="level")
        assert [(p.kind, p.names) for p in fit.problems] == [("boundary", ("step",))]
        assert fit.params["noise"] == pytest.approx(y.std(ddof=1), rel=1e-6)


@pytest.mark.slow
def test_a_search_in_the_wrong_units_does_not_stop_at_a_lower_maximum_on_the_boundary():
    @pj.model
    def trend(m, t, y):
        f = m.process("f", pj.RandomWalk(m.param("s", pj.positive), order=2), at=t)
        m.observe("y", pj.Normal(f, m.param("noise", pj.positive)), y)

    millions = sm.datasets.macrodata.load_pandas().data["pop"].to_numpy()
    fit = pj.fit_mle(trend(np.arange(len(millions)), 1e6 * millions), integrate="f")
    # From statsmodels' smooth trend model, fitted in millions.
    assert [fit.params["s"], fit.params["noise"]] == pytest.approx([26371, 52903], rel=2e-3)
